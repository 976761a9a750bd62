"""The captioner's word-level tokenizer."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

PAD, START, END, UNKNOWN = range(4)
_SPECIAL_TOKENS = ["<pad>", "<start>", "<end>", "<unknown>"]
_WORD_PATTERN = re.compile(r"\w+(?:['-]\w+)*|,")  # Lists of sounds are unreadable without commas.


class CaptionVocabulary:
    """Maps lower-case words to their indices in `words`, and back."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._token_ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_captions(cls, captions: Iterable[str], min_count: int) -> CaptionVocabulary:
        """Return the vocabulary of the words that occur at least `min_count` times."""
        counts = Counter(word for text in captions for word in _WORD_PATTERN.findall(text.lower()))
        return cls(_SPECIAL_TOKENS + sorted(word for word in counts if counts[word] >= min_count))

    def encode(self, caption: str) -> list[int]:
        """Return the token ids of `caption`, followed by END."""
        words = _WORD_PATTERN.findall(caption.lower())
        return [*(self._token_ids.get(word, UNKNOWN) for word in words), END]

    def decode(self, tokens: Iterable[int]) -> str:
        """Return the text of `tokens` up to the first END."""
        words = (self.words[token] for token in takewhile(lambda token: token != END, tokens))
        return " ".join(words).replace(" ,", ",")
