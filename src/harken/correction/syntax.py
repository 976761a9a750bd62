"""Shallow syntax of a caption: its clauses, events and verbs.

The analysis is heuristic: it uses closed word classes, suffixes and the tagger's vocabulary.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from harken.correction.tagger import TaggerVocabulary
from harken.correction.tokens import (
    ADJECTIVES,
    AUXILIARIES,
    CONJUNCTIONS,
    DETERMINERS,
    FUNCTION_WORDS,
    PAUSE,
    PREPOSITIONS,
    Tokens,
    parse_words,
    strip_pauses,
)

# Prepositions that need an object. The others can be particles: "rain pours down".
TRANSITIVE_PREPOSITIONS = parse_words(
    "of at to with for from into onto against during alongside beside between among amid amidst "
    "toward towards upon via until without"
)
_OPEN_WORDS = AUXILIARIES | CONJUNCTIONS | TRANSITIVE_PREPOSITIONS
_OPEN_WORDS |= parse_words("a an the its their")
# Complete phrases that end in a function word.
_CLOSED_IDIOM = re.compile(
    r"\b((a|little|short) while|now and then|human being|than before|(talked|spoken|listened) to"
    r"|(to play|played|messed|fiddled|tinkered) with|(turn|switch)(s|es|ed|ing) on"
    r"|over and over|on and on|in between|(pass|driv|fly|flie|go|speed|walk|rush|zoom)\w* by)$"
)
_ADVERBS = parse_words("nearby overhead somewhat twice once away together hard fast")
_NUMERALS = parse_words("two three four five several multiple many")
_ANTECEDENTS = {"he": "man", "she": "woman"}
FINITE_AUXILIARIES = AUXILIARIES - {"being"}
# Heuristic: a stem is a verb's if its -ing form is within this factor of its best frequency rank.
_MAX_GERUND_RANK_RATIO = 8
_MAX_SHIFT = 3  # Heuristic, in words. An end of a range can also move to a clause boundary.


def get_inflection(word: str) -> str:
    """Return "s", "ing", "participle", or "" for a base form."""
    if word.endswith(("ed", "ung", "own")):
        return "participle"
    return next((suffix for suffix in ("s", "ing") if word.endswith(suffix)), "")


class Lexicon:
    """The stems and probable verbs of a tagger's vocabulary."""

    def __init__(self, vocabulary: TaggerVocabulary) -> None:
        self.stems = vocabulary.stems
        best_ranks: dict[str, int] = {}
        self._verb_stems: set[str] = set()
        for rank, (word, stem) in enumerate(self.stems.items(), start=1):
            max_rank = _MAX_GERUND_RANK_RATIO * best_ranks.setdefault(stem, rank)
            if word.endswith("ing") and not stem.endswith(("ing", "th")) and rank <= max_rank:
                self._verb_stems.add(stem)

    def get_stem(self, word: str) -> str:
        """Return the stem of `word`, or `word` if it is unknown."""
        return self.stems.get(word, word)

    def complete_final_word(self, tokens: Tokens) -> Tokens:
        """Return `tokens` with a word that a length limit cut short restored from an earlier copy.

        For example, "a bell jingles and a bell jing" ends in "jingles".
        """
        if len(tokens) > 1 and tokens[-1] not in self.stems:
            for previous, token in pairwise(tokens[:-2]):
                if previous == tokens[-2] and token.startswith(tokens[-1]):
                    return *tokens[:-1], token
        return tokens

    def is_verb(self, word: str) -> bool:
        """Return whether `word` is probably a form of a verb other than an auxiliary."""
        return self.get_stem(word) in self._verb_stems and word not in FUNCTION_WORDS

    def is_inflected_verb(self, word: str) -> bool:
        """Return whether `word` is a verb in another form than its base form."""
        return self.is_verb(word) and self.get_stem(word) != word and bool(get_inflection(word))


class Sentence:
    """A tokenised sentence. A range is the token indices from `start` to `end`, exclusive."""

    def __init__(self, tokens: Sequence[str], lexicon: Lexicon) -> None:
        self._tokens, self._words, self._lexicon = tokens, strip_pauses(tokens), lexicon
        # The index of each comma and conjunction, and of both ends of the sentence.
        self._boundaries = [0, *filter(self._is_boundary, range(1, len(tokens))), len(tokens)]

    def is_incomplete(self) -> bool:
        """Return whether the last word requires a complement."""
        return self._requires_complement(len(self._words))

    def is_recognized(self, start: int, end: int) -> bool:
        """Return whether the range has a known word, and its unknown words also occur before it."""
        deleted = set(self._words[start:end])
        unknown = {word for word in deleted if word not in self._lexicon.stems}
        return unknown < deleted and unknown.issubset(self._words[:start])

    def find_nearby_indices(self, index: int) -> set[int]:
        """Return the indices to which an end of a range can move. 0 is never one of them."""
        position = bisect_left(self._boundaries, index)
        indices = {*range(index - _MAX_SHIFT, index + _MAX_SHIFT + 1)}
        indices.update(self._boundaries[max(position - 2, 0) : position + 2])
        return {index for index in indices if 0 < index <= len(self._words)}

    def _is_boundary(self, index: int) -> bool:
        word, next_words = self._words[index], self._words[index + 1 : index + 2]
        is_passive = word in AUXILIARIES and next_words == ("followed",)
        return is_passive or word in CONJUNCTIONS or self._tokens[index][0] == PAUSE

    def _get_clause_start(self, end: int) -> int:
        return self._boundaries[bisect_left(self._boundaries, end) - 1]

    def _get_clause_end(self, start: int) -> int:
        return self._boundaries[bisect_left(self._boundaries, start + 1)]

    def _skip_connective(self, index: int) -> int:
        """Return the index of the first word from `index` that is not part of a connective."""
        words = self._words
        while index < len(words) and (
            words[index] in CONJUNCTIONS or words[index - 1 : index + 1] == ("followed", "by")
        ):
            index += 1
        return index

    def _get_stem(self, index: int) -> str:
        return self._lexicon.get_stem(self._words[index])

    def _get_stems(self, start: int, end: int) -> set[str]:
        """Return the stems of the content words, and of "another", "he", "she" and particles."""
        return {
            self._lexicon.get_stem(_ANTECEDENTS.get(word, word))
            for index, word in enumerate(self._words[start:end], start)
            if word not in FUNCTION_WORDS
            or word in ("another", *_ANTECEDENTS)
            or (word in ("on", "in") and (index + 1 == end or index + 1 in self._boundaries))
        }

    def _has_closed_idiom(self, end: int) -> bool:
        return _CLOSED_IDIOM.search(" ".join(self._words[max(end - 3, 0) : end])) is not None

    def _requires_complement(self, end: int) -> bool:
        """Return whether the tokens before `end` are incomplete without those that follow."""
        previous, word = self._words[end - 2] if end > 1 else "", self._words[end - 1]
        if self._has_closed_idiom(end):
            return False
        if word in _OPEN_WORDS or (previous, word) in (("followed", "by"), ("and", "over")):
            return True
        if word in ADJECTIVES - {"adult", "light"}:
            return previous in ("a", "an", "the")
        if end in self._boundaries or self._words[end] in PREPOSITIONS:
            return False
        is_particle = word in ("up", "down", "off", "out", "around", "outside")
        return word in PREPOSITIONS | DETERMINERS and not is_particle

    def _is_adverbial_start(self, index: int) -> bool:
        word, next_words = self._words[index], self._words[index + 1 : index + 3]
        if word in _NUMERALS or word in ("a", "very"):
            return "times" in next_words or word == "very"
        return word in PREPOSITIONS or word in _ADVERBS or (word.endswith("ly") and word != "fly")

    def _is_adjacent_copy(self, start: int, end: int) -> bool:
        return self._words[max(2 * start - end, 0) : start] == self._words[start:end]

    def _find_clauses(self, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
        """Yield each clause's start, its end, and whether it has its own subject."""
        indices = [start, *(index for index in self._boundaries if start < index < end), end]
        for clause_start, clause_end in pairwise(indices):
            if (index := self._skip_connective(clause_start)) < clause_end:
                word, is_single_word = self._words[index], index + 1 == clause_end
                is_predicate = word in AUXILIARIES or self._lexicon.is_inflected_verb(word)
                is_predicate = is_predicate or (is_single_word and self._lexicon.is_verb(word))
                yield clause_start, clause_end, not is_predicate

    def _find_events(self, end: int) -> list[tuple[int, set[str]]]:
        """Return the start and the stems of each event before `end`.

        An event is a subject with its predicates, so that "a man speaks and a woman laughs" does
        not contain "a woman speaks".
        """
        events = [(0, set[str]())]
        for clause_start, clause_end, has_subject in self._find_clauses(0, end):
            # "a man and a woman talk" has one subject.
            is_coordinated = self._words[clause_start] == "and" and not any(
                word in AUXILIARIES or self._lexicon.is_verb(word)
                for word in self._words[events[-1][0] : clause_start]
            )
            if has_subject and not is_coordinated:
                events.append((clause_start, set()))
            events[-1][1].update(self._get_stems(clause_start, clause_end))
        return events

    def _is_run_on(self, clause: Tokens) -> bool:
        """Detect two clauses with neither a comma nor a conjunction: "rain falls a dog barks"."""
        is_verb = self._lexicon.is_inflected_verb
        verb_indices = [
            index
            for index, word in enumerate(clause)
            if word in FINITE_AUXILIARIES or (word.endswith("s") and is_verb(word))
        ]
        return sum(word in FINITE_AUXILIARIES for word in clause) > 1 or any(
            is_verb(clause[index - 1]) and clause[index] in DETERMINERS
            for index in range(2, max(verb_indices, default=0) - 1)
        )
