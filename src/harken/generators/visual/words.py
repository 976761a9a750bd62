"""Generated text as words with their probabilities, and its repair by deleting unverified words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from harken.generators.smolvlm.prompt import PromptEncoder

_ALTERNATIVE_COUNT = 8  # Heuristic, as is the minimum length of a truncated sentence.
_MIN_CLAUSE_WORDS = 4
_ABBREVIATIONS = frozenset({"mr", "mrs", "ms", "dr", "st"})
# A sentence stays grammatical if it ends before one of these words.
_CLAUSE_OPENERS = frozenset("while and with as before then holding wearing which who in".split())  # noqa: SIM905
COLOURS = frozenset(
    "black white grey gray red orange yellow green blue purple pink brown beige tan gold silver".split()  # noqa: E501, SIM905
)


@dataclass(frozen=True)
class Word:
    """A word with its adjacent punctuation."""

    text: str
    alternatives: dict[str, float]
    """The probabilities of the likeliest lower-case first tokens, including the chosen one."""

    @property
    def key(self) -> str:
        """The lower-case word without its punctuation."""
        return re.sub(r"^\W+|\W+$", "", self.text).casefold()

    @property
    def confidence(self) -> float:
        """The probability of the likeliest first token."""
        return max(self.alternatives.values())

    @property
    def is_sentence_end(self) -> bool:
        """Whether the word ends a sentence."""
        return self.text.rstrip('"').endswith((".", "!", "?")) and self.key not in _ABBREVIATIONS


def collect_sentence(
    steps: Iterable[tuple[int, np.ndarray]], encoder: PromptEncoder, max_tokens: int
) -> list[Word]:
    """Return the first sentence of (token, distribution) `steps`, in at most `max_tokens`."""
    words: list[Word] = []
    word_tokens: list[int] = []
    token_count = 0
    for token, probabilities in islice(steps, max_tokens):
        token_count += 1
        if not words or encoder.tokenizer.decode([token])[:1].isspace():
            if words and words[-1].is_sentence_end:
                return words
            words.append(Word("", _list_alternatives(probabilities, encoder)))
            word_tokens = []
        word_tokens.append(token)
        words[-1] = replace(words[-1], text=encoder.tokenizer.decode(word_tokens).strip())
    words = [word for word in words if word.text]
    if token_count < max_tokens or (words and words[-1].is_sentence_end):
        return words
    return truncate_before(words, len(words) - 1) or words


def find_clause_ends(words: Sequence[Word]) -> Iterator[int]:
    """Yield each length, below that of `words`, at which the sentence may end."""
    for length in range(_MIN_CLAUSE_WORDS, len(words)):
        previous, word = words[length - 1], words[length]
        has_comma = previous.text.endswith((",", ";"))
        # "black and white" and "is holding" must not be split.
        is_inside_phrase = previous.key in {*_CLAUSE_OPENERS, *COLOURS, "is", "are", "seen"}
        if has_comma or (word.key in _CLAUSE_OPENERS and not is_inside_phrase):
            yield length


def truncate_before(words: Sequence[Word], index: int) -> list[Word]:
    """Return the complete clauses before `words[index]`, which may be none."""
    return list(words[: max((end for end in find_clause_ends(words) if end <= index), default=0)])


def format_sentence(words: Iterable[Word]) -> str:
    """Return the non-empty `words` with an initial capital and a final full stop."""
    text = " ".join(word.text for word in words).rstrip(",;:")
    return text[0].upper() + text[1:] + "." * (not text.rstrip('"').endswith((".", "!", "?")))


def _list_alternatives(probabilities: np.ndarray, encoder: PromptEncoder) -> dict[str, float]:
    alternatives: dict[str, float] = {}
    for token in np.argpartition(-probabilities, _ALTERNATIVE_COUNT)[:_ALTERNATIVE_COUNT].tolist():
        key = encoder.tokenizer.decode([token]).strip().casefold()
        alternatives[key] = alternatives.get(key, 0) + float(probabilities[token])
    return alternatives
