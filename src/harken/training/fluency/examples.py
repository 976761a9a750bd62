"""The detector's training data: captions with the corrector's insertions, or with omissions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from harken.correction.tokens import (
    AUXILIARIES,
    CONJUNCTIONS,
    PAUSE,
    Tokens,
    join_tokens,
    tokenize_caption,
)
from harken.metrics.fense import split_words_and_pauses
from harken.training.corrector.corruption import CaptionCorrupter
from harken.training.corrector.examples import HardNegativeSampler
from harken.training.corrector.grammar import CaptionGrammar

type _Spans = Iterator[tuple[int, int]]  # Candidate ranges of words to omit.

CLEAN = "clean"
# Heuristic sampling weights. The keys are also those of `metrics.jsonl`.
KIND_WEIGHTS = {CLEAN: 44, "word": 2, "adverbial": 4, "phrase": 5, "event": 13, "tail": 6}
KIND_WEIGHTS |= {"cut_off": 7, "missing_verb": 6, "missing_conjunction": 8, "missing_words": 4}
_END = "."
_CONNECTIVES = CONJUNCTIONS - {"after", "that", "which", "or"} | {"with", PAUSE}
_BOUNDARIES = _CONNECTIVES | {_END}
_LOCATION_PHRASES = (["in", "the", "background"], ["in", "the", "distance"])
# All of these are heuristic.
_COMMA_REMOVAL_PROBABILITY = 0.6
_MIN_NGRAM_COUNT = 15  # Below it, back off to a shorter n-gram.
_MAX_INCOMPLETE_PROBABILITY, _MIN_COMPLETE_PROBABILITY = 0.07, 0.3  # Of a clause boundary.
_MIN_COPULA_COUNT, _MAX_COUNT_PER_COPULA = 3, 50  # How often "is" or "are" follows a subject.
_MIN_EXPECTED_COUNT, _RARE_BIGRAM_FACTOR = 4, 100  # Relative to the count under independence.


class NgramStatistics:
    """Counts of 1- to 3-grams in clean captions, which show where an omission is ungrammatical."""

    def __init__(self, captions: Iterable[list[str]]) -> None:
        self._counts: Counter[Tokens] = Counter()
        self._boundary_counts: Counter[Tokens] = Counter()
        self._word_count = 0
        for words in captions:
            self._word_count += len(words)
            for index, next_word in enumerate([*words[1:], _END], start=1):
                ngrams = _get_preceding_ngrams(words, index)
                self._counts.update(ngrams)
                if next_word in _BOUNDARIES:
                    self._boundary_counts.update(ngrams)

    def estimate_boundary_probability(self, words: list[str], index: int, default: float) -> float:
        """Return the probability that a clause ends before `index`, or `default` if unknown."""
        for ngram in _get_preceding_ngrams(words, index):
            if self._counts[ngram] >= _MIN_NGRAM_COUNT:
                return self._boundary_counts[ngram] / self._counts[ngram]
        return default

    def is_incomplete(self, words: list[str], index: int) -> bool:
        """Return whether a clause cannot end before `index`."""
        probability = self.estimate_boundary_probability(words, index, default=1)
        # The counts are misleading for "and", which often precedes the boundary "then".
        is_connective = words[index - 1] in _CONNECTIVES - {PAUSE}
        return is_connective or probability < _MAX_INCOMPLETE_PROBABILITY

    def is_subject(self, word: str) -> bool:
        """Return whether `word` often precedes "is" or "are"."""
        copula_count = self._counts[word, "is"] + self._counts[word, "are"]
        min_count = max(_MIN_COPULA_COUNT, self._counts[word,] / _MAX_COUNT_PER_COPULA)
        return word not in _CONNECTIVES and copula_count >= min_count

    def is_initial_subject(self, words: list[str], index: int) -> bool:
        """Return whether `words[:index]` is a noun phrase, which is a valid caption by itself."""
        return _CONNECTIVES.isdisjoint(words[:index]) and self.is_subject(words[index - 1])

    def is_rare_bigram(self, first: str, second: str) -> bool:
        """Return whether the bigram is far less frequent than its words' counts predict."""
        expected = self._counts[first,] * self._counts[second,] / self._word_count
        count = self._counts[first, second]
        return expected > _MIN_EXPECTED_COUNT and count < expected / _RARE_BIGRAM_FACTOR


def _get_preceding_ngrams(words: list[str], index: int) -> list[Tokens]:
    return [tuple(words[start:index]) for start in range(max(index - 3, 0), index)]


def _find_ending_spans(words: list[str], ngrams: NgramStatistics) -> _Spans:
    """Yield spans as in `a bell rings in the [distance]`."""
    for start in range(3, len(words)):
        if ngrams.is_incomplete(words, start) and not ngrams.is_initial_subject(words, start):
            yield start, len(words)


def _find_verb_spans(words: list[str], ngrams: NgramStatistics) -> _Spans:
    """Yield spans as in `food sizzles and a man [speaks] in the background`."""
    padded = [*words, _END]
    for start, word in enumerate(words[:-1], start=1):
        if (word in AUXILIARIES or ngrams.is_subject(word)) and ngrams.is_incomplete(words, start):
            end = start
            while padded[end] not in _BOUNDARIES and words[end : end + 3] not in _LOCATION_PHRASES:
                end += 1
            needs_verb = padded[end] in ("as", "while")
            if end > start and (needs_verb or not ngrams.is_initial_subject(words, start)):
                yield start, end


def _find_conjunction_spans(words: list[str], ngrams: NgramStatistics) -> _Spans:
    """Yield spans as in `people speaking [and] a horn blows`."""
    padded = [*words, _END]
    for start in range(2, len(words) - 2):
        end = start
        while padded[end] in _CONNECTIVES or words[end - 1 : end + 1] == ["followed", "by"]:
            end += 1
        # Before a later "and", the result would be a valid list without commas.
        if end == start or _BOUNDARIES & set(words[start - 2 : start]) or "and" in words[end:]:
            continue
        has_subject = any(map(ngrams.is_subject, words[end : min(end + 3, len(words) - 1)]))
        probability = ngrams.estimate_boundary_probability(words, start, default=0)
        if has_subject and probability > _MIN_COMPLETE_PROBABILITY:
            yield start, end


def _find_word_spans(words: list[str], ngrams: NgramStatistics) -> _Spans:
    """Yield spans of up to three words, as in `a [group] of people talk`."""
    for start, word in enumerate(words[:-2], start=1):
        for end in range(start + 1, min(start + 4, len(words))):
            if ngrams.is_rare_bigram(word, words[end]) and ngrams.is_incomplete(words, start):
                yield start, end


OMISSION_RULES = {
    "cut_off": _find_ending_spans,
    "missing_verb": _find_verb_spans,
    "missing_conjunction": _find_conjunction_spans,
    "missing_words": _find_word_spans,
}


class FluencyExample(NamedTuple):
    """`error_mask` marks each word, and then the end, that is inserted or follows an omission."""

    kind: str
    words: list[str]
    error_mask: list[bool]


class FluencyExampleSampler:
    """Samples examples, using the statistics and the clauses of the training `captions`."""

    def __init__(self, captions: Sequence[Tokens], rng: Random) -> None:
        self._rng, self._corrupter = rng, CaptionCorrupter(CaptionGrammar(captions), captions, rng)
        self._negatives = HardNegativeSampler(self._corrupter)
        self._ngrams = NgramStatistics(split_words_and_pauses(join_tokens(t)) for t in captions)

    def generate_examples(
        self, datasets: Sequence[Sequence[Tokens]], hard_negative_fraction: float
    ) -> Iterator[FluencyExample]:
        """Yield examples indefinitely. Each dataset is equally probable, whatever its size."""
        while True:
            source = self._rng.choice(self._rng.choice(datasets))
            if self._rng.random() < hard_negative_fraction and self._negatives.events:
                # The other types of hard negative need no deletion, but are not always fluent.
                source = self._negatives.add_similar_event(self._rng.choice(self._negatives.events))
            words = split_words_and_pauses(join_tokens(source))
            if self._rng.random() < _COMMA_REMOVAL_PROBABILITY:
                words = remove_optional_commas(words)
            kind = self._rng.choices(list(KIND_WEIGHTS), list(KIND_WEIGHTS.values()))[0]
            if words and (example := self._make_example(kind, words)):
                yield example

    def _make_example(self, kind: str, words: list[str]) -> FluencyExample | None:
        """Return None if no error of this `kind` applies to `words`."""
        if kind == CLEAN:
            return FluencyExample(kind, words, [False] * (len(words) + 1))
        if kind in OMISSION_RULES:
            if not (spans := list(OMISSION_RULES[kind](words, self._ngrams))):
                return None
            start, end = self._rng.choice(spans)
            words = words[:start] + words[end:]
            return FluencyExample(kind, words, [index == start for index in range(len(words) + 1)])
        corrupted = self._corrupter.corrupt_caption(tokenize_caption(" ".join(words)), [kind])
        words, error_mask = [], []
        for token, is_kept in zip(corrupted.tokens, corrupted.keep_mask, strict=True):
            words += (parts := token.replace(PAUSE, f"{PAUSE} ").split())
            error_mask += [not is_kept] * len(parts)
        return FluencyExample(kind, words, [*error_mask, False]) if any(error_mask) else None


def remove_optional_commas(words: list[str]) -> list[str]:
    """Return `words` without commas, as systems write, except those that replace a conjunction."""
    return [
        word
        for index, word in enumerate(words)
        if word != PAUSE or not (words[index + 1] in _CONNECTIVES or "and" in words[index:])
    ]
