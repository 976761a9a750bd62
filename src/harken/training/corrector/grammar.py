"""A heuristic clause parser for the corruption rules, based on word counts from the captions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from harken.correction.tokens import (
    AUXILIARIES,
    CONJUNCTIONS,
    DETERMINERS,
    FUNCTION_WORDS,
    PAUSE,
    PREPOSITIONS,
    REDUPLICATED_WORDS,
    Tokens,
    parse_words,
    strip_pauses,
)
from harken.stemming import stem_word

_SYNONYMS = (
    "talk>speak male>man female>woman infant>baby crowd>group someone>person somebody>person "
    "laughter>laugh applause>applaud blown>blow rung>ring"
)
_QUANTIFIERS = parse_words("several multiple")
_ADVERBS = parse_words("nearby overhead somewhat twice again away outside together") | _QUANTIFIERS
_ING_NOUNS = parse_words("something thing king spring string during morning evening ceiling")
# Heuristics: a verb's fraction of -ing forms, its cap in the score, and an inflection's bonus.
_MIN_GERUND_FRACTION, _MAX_GERUND_SCORE, _INFLECTION_BONUS = 0.04, 0.3, 0.2
_MAX_ADVERBIAL_LENGTH, _MAX_ADVERBIAL_CHAIN_LENGTH = 6, 8  # Heuristics, in words.


class Clause(NamedTuple):
    """Token indices in a caption: `a dog | is barking | a tune | in the distance`."""

    start: int
    verb_start: int
    verb_end: int  # Equal to `verb_start` if there is no verb.
    adverbial_start: int
    end: int


class CaptionGrammar:
    """The word counts, stems and inflections of a set of captions."""

    def __init__(self, captions: Iterable[Sequence[str]]) -> None:
        self.counts = Counter(word for tokens in captions for word in strip_pauses(tokens))
        pairs = (pair.split(">") for pair in _SYNONYMS.split())
        synonyms = {stem_word(word): stem_word(synonym) for word, synonym in pairs}
        stems = ((word, stem_word(word)) for word, _ in self.counts.most_common())
        self.stems = {word: synonyms.get(stem, stem) for word, stem in stems}
        self._variants: dict[str, list[str]] = {}
        for word, stem in self.stems.items():
            if word not in FUNCTION_WORDS:
                self._variants.setdefault(stem, []).append(word)
        self._verb_scores = {word: self._compute_verb_score(word) for word in self.stems}

    def _compute_verb_score(self, word: str) -> float:
        """Score by -ing forms, which are frequent for verbs and rare for nouns such as "train"."""
        if word in FUNCTION_WORDS or word in _ING_NOUNS or word.endswith("ly"):
            return 0
        counts = Counter({form: self.counts[form] for form in self.get_variants(word)})
        fraction = sum(counts[form] for form in counts if form.endswith("ing")) / counts.total()
        score = min(fraction, _MAX_GERUND_SCORE) + _INFLECTION_BONUS * word.endswith(("s", "ing"))
        return score if fraction > _MIN_GERUND_FRACTION else 0

    def get_variants(self, word: str) -> list[str]:
        """Return the inflections and synonyms of `word`, by descending frequency."""
        return self._variants.get(self.stems.get(word, ""), [word])

    def get_content_stems(self, tokens: Iterable[str]) -> set[str]:
        """Return the stems of the tokens that are not function words."""
        return {self.stems.get(w, w) for w in strip_pauses(tokens) if w not in FUNCTION_WORDS}

    def parse_clauses(self, tokens: Tokens) -> list[Clause]:
        """Return the clauses between conjunctions and commas, or else the caption as one clause."""
        words, spans, start = strip_pauses(tokens), [], 0
        for i, word in enumerate(words):
            if word in CONJUNCTIONS or word == "with" or words[i - 1 : i + 1] == ("followed", "by"):
                # In "a bang is followed by", the auxiliary is part of the conjunction.
                is_passive = word == "followed" and i > start and words[i - 1] in AUXILIARIES
                spans.append((start, i - is_passive))
                start = i + 1
            elif tokens[i][0] == PAUSE:
                spans.append((start, i))
                start = i
        stop_words = FUNCTION_WORDS | REDUPLICATED_WORDS | {"forth"}
        spans = [(a, b) for a, b in [*spans, (start, len(words))] if set(words[a:b]) - stop_words]
        return [self._parse_clause(words, *span) for span in spans or [(0, len(words))]]

    def _parse_clause(self, words: Tokens, start: int, end: int) -> Clause:
        indices = range(start + 1, end)
        adverbial = next((i for i in indices if _is_adverbial_start(words, i, end)), end)
        objects = (i for i in indices if words[i] in DETERMINERS and words[i - 1] != "of")
        head = range(start, min(next(objects, end), adverbial))
        if auxiliaries := [i for i in head if words[i] in AUXILIARIES]:
            verb_end = min(auxiliaries[-1] + 2, adverbial)
            return Clause(start, auxiliaries[0], verb_end, adverbial, end)
        candidates = [i for i in head if i == start or words[i - 1] not in DETERMINERS]
        scores = ((self._verb_scores.get(words[i], 0), i) for i in candidates)
        score, verb = max(scores, default=(0, 0))
        verb_start, verb_end = (verb, verb + 1) if score else (adverbial, adverbial)
        return Clause(start, verb_start, verb_end, adverbial, end)


def find_adverbials(tokens: Tokens, clause: Clause) -> Iterator[tuple[int, int]]:
    """Yield the token range of each adverbial: "loudly", "several times", "in the distance"."""
    indices = range(clause.adverbial_start, clause.end)
    starts = [i for i in indices if _is_adverbial_start(tokens, i, clause.end)]
    for start, end in pairwise([*starts, clause.end]):
        if tokens[start] in PREPOSITIONS:
            if end - start <= _MAX_ADVERBIAL_LENGTH:
                yield start, end
            if end < clause.end <= start + _MAX_ADVERBIAL_CHAIN_LENGTH:
                yield start, clause.end
        elif tokens[start] in _QUANTIFIERS and tokens[start + 1 : start + 2] == ("times",):
            yield start, start + 2
        elif tokens[start] not in REDUPLICATED_WORDS | _QUANTIFIERS:
            yield start, start + 1


def _is_adverbial_start(words: Tokens, index: int, end: int) -> bool:
    word = words[index]
    if word in PREPOSITIONS:
        # At the end or before another preposition, it is a particle: "passes by on the road".
        return index + 1 < end and words[index + 1] not in PREPOSITIONS
    is_adverb = word in _ADVERBS or (word.endswith("ly") and word != "fly")
    return is_adverb and words[index - 1] not in FUNCTION_WORDS
