"""Checks of a generated sentence: by code, by token probabilities, and by SigLIP."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from harken.generators.visual.words import (
    COLOURS,
    Word,
    find_clause_ends,
    format_sentence,
    truncate_before,
)

# All thresholds were chosen on benchmarks/data/dev_visual_questions.tsv.
_MIN_COLOUR_FRACTION = 0.7  # Of the probability of all colours.
_MIN_GENDER_FRACTION = 0.75  # Of the probability of both genders.
_MAX_SIMILARITY_DROP = 0.001  # In SigLIP's cosine similarity, when a clause is appended.
_MIN_WORD_PROBABILITY = 0.2
_MAX_ACRONYM_LENGTH = 2  # "I" and "TV" are not names.
_SPECULATION_WORDS = frozenset(
    "because creating indicating likely maybe perhaps possibly presumably probably suggesting".split()  # noqa: E501, SIM905
)
_GENDERED_NOUNS = {
    "man": ("woman", "person"),
    "woman": ("man", "person"),
    "boy": ("girl", "child"),
    "girl": ("boy", "child"),
}
"""Each noun's opposite, and its neutral replacement."""
_REFUSAL_PATTERN = re.compile(
    r"(?i)\b(not|no|cannot|can't|doesn't|impossible to|unable to) (explicitly |be |possible to )?"
    r"(provid|specif|mention|determin|tell|information|stated|known|clear\b)"
)
_UNIT_PATTERN = re.compile(
    r"(?i)\w+[- ](dollars|euros|pounds|years?|months?|degrees|miles|kilo\w+|met(er|re)s|inches)\b"
)


def is_refusal(words: Sequence[Word]) -> bool:
    """Return whether the language model gave no answer, or said that the frames have none."""
    return not words or bool(_REFUSAL_PATTERN.search(format_sentence(words)))


def remove_unsupported_clauses(
    words: Sequence[Word],
    known_text: str,
    read_screen_text: Callable[[], str],
    encode_text: Callable[[str], Sequence[int]],
) -> list[Word]:
    """Return the clauses before any speculation, or any literal that no source contains.

    A literal is a name, a number or a quotation. `read_screen_text` runs only for a literal that
    `known_text` lacks. `encode_text` is a tokenizer, whose vocabulary tells names from nouns.
    """
    words = _remove_speculative_aside(words)
    for index, word in enumerate(words):
        if word.key in _SPECULATION_WORDS:
            return truncate_before(words, index)
        literal = _extract_literal(words, index, encode_text)
        if literal and not (
            _contains(known_text, literal) or _contains(read_screen_text(), literal)
        ):
            return truncate_before(words, index)
    return list(words)


def remove_uncertain_clauses(words: Sequence[Word]) -> list[Word]:
    """Return the first clause, and those after it that precede any improbable word."""
    for index in range(next(find_clause_ends(words), len(words)), len(words)):
        if words[index].confidence < _MIN_WORD_PROBABILITY:
            return truncate_before(words, index)
    return list(words)


def remove_uncertain_attributes(words: Sequence[Word]) -> list[Word]:
    """Return `words` without the colours and genders for which the model had a likely rival."""
    result: list[Word] = []
    for index, word in enumerate(words):
        if word.key in _GENDERED_NOUNS:
            opposite, neutral = _GENDERED_NOUNS[word.key]
            if _compute_fraction(word, {word.key, opposite}) < _MIN_GENDER_FRACTION:
                word = replace(word, text=word.text.replace(word.key, neutral))
        elif word.key in COLOURS and _compute_fraction(word, COLOURS) < _MIN_COLOUR_FRACTION:
            neighbours = {other.key for other in words[max(index - 1, 0) : index + 2]}
            if word.text.casefold() != word.key or index + 1 == len(words):
                return truncate_before(result, len(result) - 1)
            if "and" not in neighbours:  # Either colour of "black and white" can come first.
                if result and result[-1].key in ("a", "an"):
                    article = result[-1].text[0] + "n" * (words[index + 1].text[0] in "aeiou")
                    result[-1] = replace(result[-1], text=article)
                continue
        result.append(word)
    return result


def remove_mismatched_clauses(
    words: Sequence[Word], compute_similarities: Callable[[Sequence[str]], np.ndarray]
) -> list[Word]:
    """Return the clauses before the first that makes the sentence less similar to the frames."""
    ends = [*find_clause_ends(words), len(words)]
    if len(ends) > 1:
        similarities = compute_similarities([format_sentence(words[:end]) for end in ends])
        drops = np.maximum.accumulate(similarities)[:-1] - similarities[1:]
        for end, drop in zip(ends[:-1], drops, strict=True):
            if drop > _MAX_SIMILARITY_DROP:
                return list(words[:end])
    return list(words)


def _remove_speculative_aside(words: Sequence[Word]) -> Sequence[Word]:
    """Return `words` without a phrase between commas such as ", likely a sandwich,"."""
    commas = [index for index, word in enumerate(words) if word.text.endswith(",")]
    for start, end in pairwise(commas):
        if words[start + 1].key in _SPECULATION_WORDS:
            last_word = replace(words[start], text=words[start].text.removesuffix(","))
            return [*words[:start], last_word, *words[end + 1 :]]
    return words


def _extract_literal(
    words: Sequence[Word], index: int, encode_text: Callable[[str], Sequence[int]]
) -> str | None:
    """Return the quotation, quantity or name that starts at `words[index]`, if any."""
    rest = " ".join(word.text for word in words[index:])
    if match := re.match(r"""["“]([^"”]*)|['\u2018](.*?)(?:['\u2019](?!\w)|$)""", rest):
        return match[1] or match[2]
    if match := _UNIT_PATTERN.match(rest):
        return match[0]
    text = re.sub(r"^\W+|'\w+\W*$|\W+$", "", words[index].text)
    if any(map(str.isdigit, text)):
        return text
    if text[:1].isupper() and len(text) > _MAX_ACRONYM_LENGTH and "-" not in text[:2]:
        # At the start of a sentence, only a name has fewer tokens with its capital than without.
        is_name = len(encode_text(f" {text}")) < len(encode_text(f" {text.lower()}"))
        return text if index or is_name else None
    return None


def _contains(source: str, literal: str) -> bool:
    """Return whether `source` has the words of `literal` in order, whatever their case."""
    source, literal = (" ".join(re.findall(r"\w+", text.casefold())) for text in (source, literal))
    return f" {literal} " in f" {source} "


def _compute_fraction(word: Word, candidates: set[str] | frozenset[str]) -> float:
    """Return the probability of `word` relative to all `candidates`, or 1 if it has many tokens."""
    if word.key not in word.alternatives:
        return 1.0
    return word.alternatives[word.key] / sum(word.alternatives.get(key, 0) for key in candidates)
