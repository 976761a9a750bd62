"""Whisper's tokens: prompts, the tokens that decoding may choose, and words."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from harken.analysis.speech.config import WhisperConfig
from harken.analysis.speech.transcript import LANGUAGE_NAMES
from harken.errors import ModelError

_UNSPACED_LANGUAGES = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})
# Hindi and Urdu sound alike, and Whisper mixes their scripts. These are the first UTF-8 bytes of
# the other language's letters, as the byte-level vocabulary spells them.
_FOREIGN_BYTES = {"hi": ("Ø", "Ù", "Ú", "Û"), "ur": ("à¤", "à¥")}
_OPENING_PUNCTUATION = ("Ps", "Pi")  # Unicode categories.


class TokenGroup(NamedTuple):
    """A word with its leading space and its punctuation, and the indices of its tokens."""

    text: str
    start: int
    spoken_end: int
    """The index after its last token that is not punctuation."""
    end: int


class Vocabulary:
    """The tokenizer in `directory`."""

    def __init__(self, directory: Path, config: WhisperConfig) -> None:
        self._tokenizer, self._config = (
            Tokenizer.from_file(str(directory / "tokenizer.json")),
            config,
        )
        self.end_token, self.start_token = map(self._get_token, ("endoftext", "startoftranscript"))
        no_timestamps_token = self._get_token("notimestamps")
        self.no_speech_token = no_timestamps_token - 1  # Its name varies.
        self.first_timestamp_token = no_timestamps_token + 1
        tokens = {code: self._tokenizer.token_to_id(f"<|{code}|>") for code in LANGUAGE_NAMES}
        self.language_tokens = {
            code: token
            for code, token in tokens.items()
            if token is not None and (config.is_multilingual or code == "en")
        }
        self.get_suppressed_tokens = cache(self._list_suppressed_tokens)

    def build_prompt(self, language: str, hotwords: str, *, translate: bool) -> list[int]:
        """Return the decoder's first tokens. Their number depends only on `hotwords`."""
        prompt = [self.start_token]
        if hotwords:
            tokens = self._tokenizer.encode(f" {hotwords}", add_special_tokens=False).ids
            tokens = [token for token in tokens if token < self.end_token]
            max_count = self._config.max_token_count // 2 - 1
            prompt[:0] = [self._get_token("startofprev"), *tokens[:max_count]]
        if self._config.is_multilingual:
            task = "translate" if translate and language != "en" else "transcribe"
            prompt += [self.language_tokens[language], self._get_token(task)]
        return prompt

    def group_words(self, tokens: Sequence[int], language: str) -> list[TokenGroup]:
        """Return the words of `tokens`. In a script without spaces, each token is a word."""
        words: list[TokenGroup] = []
        for text, start, end in self._decode_pieces(tokens):
            is_spoken, previous = _is_spoken(text), words[-1] if words else None
            is_opening = unicodedata.category(text.strip()[:1] or " ") in _OPENING_PUNCTUATION
            if previous is None:
                is_new_word = True
            elif not _is_spoken(previous.text):
                is_new_word = False
            elif text[0].isspace():
                is_new_word = (
                    is_spoken or is_opening or text.strip() in ('"', "¿", "¡", "$", "£", "€")
                )
            else:
                is_latin = text[0].isascii() and previous.text[-1].isascii()
                is_mark = unicodedata.category(text[0]).startswith("M")
                is_new_word = language in _UNSPACED_LANGUAGES and (
                    is_opening or (is_spoken and not is_latin and not is_mark)
                )
            if is_new_word or previous is None:
                words.append(TokenGroup(text, start, end, end))
            else:
                spoken_end = end if is_spoken else previous.spoken_end
                words[-1] = TokenGroup(previous.text + text, previous.start, spoken_end, end)
        return [word for word in words if _is_spoken(word.text)]

    def _decode_pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, int, int]]:
        """Yield the text, start and end of the shortest token runs that are whole characters."""
        start = 0
        for end in range(1, len(tokens) + 1):
            text = self._tokenizer.decode(list(tokens[start:end]))
            if not text.endswith("\ufffd"):
                if text := text.replace("\ufffd", ""):
                    yield text, start, end
                start = end

    def _list_suppressed_tokens(self, language: str) -> np.ndarray:
        """Return the tokens below `end_token` that text in `language` must not have."""
        tokens = [token for token in self._config.suppressed_tokens if token < self.end_token]
        if prefixes := _FOREIGN_BYTES.get(language):
            vocabulary = self._tokenizer.get_vocab(with_added_tokens=False).items()
            tokens += [token for text, token in vocabulary if any(p in text for p in prefixes)]
        return np.array(tokens, int)

    def _get_token(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise ModelError(f"The speech model's tokenizer.json has no token <|{name}|>.")
        return token


def _is_spoken(text: str) -> bool:
    return any(unicodedata.category(character)[0] in "LNM" for character in text)
