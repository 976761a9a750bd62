"""The tokens of the full-text index, which are equal for different spellings of one word."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import regex
from text_to_num import Token as NumberToken
from text_to_num import find_numbers

from harken.stemming import stem_word

# These scripts have no spaces, or attach particles, so each character is a token.
_UNSEGMENTED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_UNSEGMENTED_PATTERN = regex.compile(_UNSEGMENTED)
_TOKEN_PATTERN = regex.compile(
    rf"{_UNSEGMENTED}\p{{M}}*|\d{{1,3}}(?:[,.]\d{{3}})+(?!\d)|\d+|[[\p{{L}}\p{{M}}]--{_UNSEGMENTED}]+",
    regex.VERSION1,
)
# Accents, and the optional vowel marks of Hebrew and Arabic. Indic vowel signs are kept.
_OPTIONAL_MARKS = re.compile(r"[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670]")
_UNDECOMPOSED_LETTERS = str.maketrans("øłđ\u0131", "oldi")


@dataclass(frozen=True)
class Token(NumberToken):
    """A normalised word at the character `offset` of its text. `term` is its indexed form."""

    word: str
    term: str
    offset: int

    def text(self) -> str:
        """Return `word`, for `find_numbers`."""
        return self.word


def tokenize_text(text: str) -> list[Token]:
    """Return the tokens of `text`. English numerals become digits, and words are stemmed."""
    tokens = [
        Token(word, stem_word(word), match.start())
        for match in _TOKEN_PATTERN.finditer(text)
        if (word := _normalize_word(match[0]))
    ]
    for number in reversed(find_numbers(tokens, "en", threshold=0)):
        offset = tokens[number.start].offset
        parts = re.findall(r"\d+|[a-z]+", number.text)  # As "21st" and "2.5" are split.
        tokens[number.start : number.end] = [Token(part, part, offset) for part in parts]
    return tokens


def is_unsegmented(word: str) -> bool:
    """Return whether `word` starts with a character that is a token by itself."""
    return bool(_UNSEGMENTED_PATTERN.match(word))


@lru_cache(maxsize=1 << 16)
def _normalize_word(word: str) -> str:
    if word[0].isdecimal():
        return "".join(str(int(digit)) for digit in word if digit.isdecimal())
    if is_unsegmented(word):
        return _load_chinese_converter().convert(unicodedata.normalize("NFKC", word))
    decomposed = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", word).casefold())
    return "".join(decomposed.translate(_UNDECOMPOSED_LETTERS).split())


@cache
def _load_chinese_converter() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")
