"""The five corruption rules. Each only inserts words, so its labels are exact.

The later of two occurrences is the error, with its conjunction. All probabilities are heuristic.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from harken.correction.tokens import (
    ADJECTIVES,
    AUXILIARIES,
    DETERMINERS,
    FUNCTION_WORDS,
    PAUSE,
    PERSON_NOUNS,
    PREPOSITIONS,
    REDUPLICATED_WORDS,
    SEQUENCE_MARKERS,
    Tokens,
    parse_words,
    strip_pauses,
)
from harken.training.corrector.grammar import CaptionGrammar, Clause, find_adverbials

type _Insertion = tuple[int, Tokens]  # A token index, and the tokens to insert before it.

# Alternatives for `sample_phrase`, separated by "|". Duplicates increase the probability.
CONCURRENT = "and|and|and|and|and|as|as|while|while|,and"
SUCCESSIVE = "followed by|" * 3 + "and then|and then|then|then|,then|,and then|before"
CONNECTIVES = f"{CONCURRENT}|{CONCURRENT}|{SUCCESSIVE}"
_ARTICLES = "a|a|a|a|a|a|a|a|the|the|the|an|an|some"
_AFTER_VERB = "in the|in the|in the|in a|on a|on the|with a|with|with some|into a|into the|to a|to"
_AFTER_VERB += "|at a|from a|from the|through a|through the|for a|against a|over a|of a|of|of the"
_AFTER_VERB += "|in their|on its|with their"
_COLLECTIVES = "a group of|a series of|a crowd of|the sound of|a group of|a series of|a lot of"
_REPEAT_MARKERS = parse_words("again more once back too also louder")
_MAX_SUBJECT_LENGTH, _MAX_ADVERBIAL_GAP = 4, 5  # Heuristics, in words, for a plausible repetition.


class TaggedCaption(NamedTuple):
    """A training example. `keep_mask` has 1 for each token to keep, and 0 for each to delete."""

    tokens: Tokens
    keep_mask: bytes


class CaptionCorrupter:
    """Inserts errors into captions. Incomplete endings take their subjects from `captions`."""

    def __init__(self, grammar: CaptionGrammar, captions: Sequence[Tokens], rng: Random) -> None:
        self.grammar, self.captions, self.rng = grammar, captions, rng
        self._rules: dict[str, Callable[[Tokens, list[Clause]], _Insertion]] = {
            "word": self._repeat_word,
            "adverbial": self._repeat_adverbial,
            "phrase": self._repeat_phrase,
            "event": self._repeat_event,
            "tail": self._add_incomplete_ending,
        }

    def corrupt_caption(self, tokens: Tokens, rule_names: Sequence[str]) -> TaggedCaption:
        """Return `tokens` with the named rules applied, in the order of `_rules` at one index."""
        clauses = self.grammar.parse_clauses(tokens) if rule_names else []
        rule_names = sorted(rule_names, key=list(self._rules).index)
        insertions = [self._rules[name](tokens, clauses) for name in rule_names]
        insertions.sort(key=lambda insertion: insertion[0])
        keep_mask = b"\1" * len(tokens)
        for index, inserted in reversed(insertions):
            tokens = tokens[:index] + inserted + tokens[index:]
            keep_mask = keep_mask[:index] + bytes(len(inserted)) + keep_mask[index:]
        return TaggedCaption(tokens, keep_mask)

    def make_training_pairs(self, tokens: Tokens) -> list[TaggedCaption]:
        """Return the paper's six examples: the clean caption, and one for each rule."""
        return [self.corrupt_caption(tokens, names) for names in ([], *([n] for n in self._rules))]

    def _repeat_word(self, tokens: Tokens, clauses: list[Clause]) -> _Insertion:
        """Insert as in `a man laughing [laughing]`."""
        words = strip_pauses(tokens)
        indices = [i for i, word in enumerate(words) if word not in REDUPLICATED_WORDS] or [0]
        index = indices[-1] if self.sample_bool(0.2) else self.rng.choice(indices)
        return index + 1, (words[index],) * self._sample_repeat_count()

    def _repeat_adverbial(self, tokens: Tokens, clauses: list[Clause]) -> _Insertion:
        """Insert as in `a sheep bleats nearby several times [nearby]`, or else repeat a phrase."""
        if not (spans := [(*span, c.end) for c in clauses for span in find_adverbials(tokens, c)]):
            return self._repeat_phrase(tokens, clauses)
        start, end, clause_end = self.rng.choice(spans)
        copy = self.sample_phrase("|||||and") + tokens[start:end]
        is_delayed = clause_end - end <= _MAX_ADVERBIAL_GAP and self.sample_bool(0.5)
        return clause_end if is_delayed else end, copy * self._sample_repeat_count()

    def _repeat_phrase(self, tokens: Tokens, clauses: list[Clause]) -> _Insertion:
        """Insert as in `water is gurgling [and gurgling]` or `a dog [a dog] barks`."""
        clause = self.rng.choice(clauses)
        subject = strip_pauses(tokens[clause.start : clause.verb_start])
        is_short = 0 < len(subject) <= _MAX_SUBJECT_LENGTH
        if clause.verb_start == clause.verb_end or (is_short and self.sample_bool(0.2)):
            choices = "|and|and|and|with" if clause.verb_start == clause.end else "|||and"
            copy = self.sample_phrase(choices)
            copy += subject[self.rng.choice((0, 0, 0, max(len(subject) - 2, 0))) :]
            return clause.verb_start, copy * self._sample_repeat_count()
        end = self.rng.choice((clause.adverbial_start, clause.end, clause.end))
        start = self.rng.choice((clause.verb_start, clause.verb_end - 1))
        phrase = strip_pauses(tokens[start:end])
        if self.sample_bool(0.25):
            phrase = self.paraphrase_verb(tokens, clause) + tokens[clause.verb_end : end]
        end = clause.end if _REPEAT_MARKERS.intersection(tokens[end : clause.end]) else end
        copy = self.prepend_connective("and|and|and|and|and|and|||,|and then|then|while", phrase)
        return end, copy * self._sample_repeat_count()

    def _repeat_event(self, tokens: Tokens, clauses: list[Clause]) -> _Insertion:
        """Insert as in `a man speaks [and a man is speaking]`."""
        position = self.rng.randrange(len(clauses))
        clause, index, choices = clauses[position], clauses[position].end, CONNECTIVES + "|||,|,"
        next_clauses = clauses[position + 1 : position + self.rng.choice((2, 2, 3))]
        copy = self.paraphrase_clause(tokens, clause, clause.end, is_adjacent=True)
        if next_clauses and self.sample_bool(0.2):
            index = next_clauses[-1].end
            copy = self.paraphrase_clause(tokens, clause, clause.end) + tokens[clause.end : index]
        elif next_clauses and self.sample_bool(0.3):
            # After a sequence marker or a comma, a second occurrence is a separate event.
            between = tokens[clause.start : next_clauses[-1].end]
            if not any(token in SEQUENCE_MARKERS or token[0] == PAUSE for token in between):
                index, choices = next_clauses[-1].end, CONCURRENT.replace(PAUSE, "")
                copy = self.paraphrase_clause(tokens, clause, clause.end)
        elif clause.adverbial_start < clause.end and self.sample_bool(0.45):
            copy = self.paraphrase_clause(tokens, clause, clause.adverbial_start, is_adjacent=True)
            if self.sample_bool(0.6) and _REPEAT_MARKERS.isdisjoint(tokens[clause.start : index]):
                index = clause.adverbial_start
        joined, count = self.prepend_connective(choices, copy), self._sample_repeat_count()
        if count > 1 and index == len(tokens) and self.sample_bool(0.6):
            # A decoding loop that is truncated at the maximum length.
            return index, joined * count + joined[: self.rng.randrange(len(joined))]
        if count > 1 and self.sample_bool(0.5):
            return index, joined + self.prepend_connective(CONNECTIVES, copy)
        return index, joined * count

    def _add_incomplete_ending(self, tokens: Tokens, clauses: list[Clause]) -> _Insertion:
        """Insert as in `a bell rings [followed by a]`."""
        last_word, draw, sample = tokens[-1].lstrip(PAUSE), self.rng.random(), self.sample_phrase
        ending = sample(f"{CONNECTIVES}|with|is followed by|is followed by|followed|when|but|after")
        if draw < 0.13 and last_word not in PREPOSITIONS:
            ending = sample(_AFTER_VERB + ("|by a|by the|by" if last_word.endswith("ed") else ""))
        elif draw < 0.17 and last_word not in PREPOSITIONS - {"by"}:
            ending = sample("a|a|the|an")
        elif draw < 0.22:
            is_noun_phrase = len(clauses) == 1 and clauses[0].verb_start == clauses[0].verb_end
            ending = sample("is|are|and" if is_noun_phrase else "and|and|a")
            for _ in range(self.rng.randint(1, 4)):
                ending += sample("a|a|a|and|the|is|of|in") * self.rng.randint(1, 3)
        elif draw < 0.45:
            ending += self._sample_subject(tokens, clauses, ending)
        elif draw < 0.8 or ending == ("after",):
            ending += sample(_ARTICLES + "|another" * (ending[-1] in ("and", "by")))
        if self.sample_bool(0.06):
            ending += sample("and|and a|followed by a")
        return len(tokens), ending

    def _sample_subject(self, tokens: Tokens, clauses: list[Clause], connective: Tokens) -> Tokens:
        """Return a subject that is incomplete after `connective`."""
        draw = self.rng.random()
        needs_verb = connective[-1].lstrip(PAUSE) in ("and", "as", "while", "then")
        if draw < 0.2:
            return self.sample_phrase(_COLLECTIVES)
        if draw < 0.35:
            return "a", self.rng.choice(sorted(ADJECTIVES - {"light"}))
        # Without a verb, the result could be complete: "laughter from men and women".
        has_verb = clauses[-1].verb_end > clauses[-1].verb_start
        if draw < 0.55 and needs_verb and has_verb and tokens[-1] not in PERSON_NOUNS:
            noun = self.rng.choice(sorted(PERSON_NOUNS))
            return (noun,) if noun in ("men", "women", "people") else ("a", noun)
        is_same_caption = draw > 0.85
        source = tokens if is_same_caption else self.rng.choice(self.captions)
        clause = (clauses if is_same_caption else self.grammar.parse_clauses(source))[0]
        subject = strip_pauses(source[clause.start : clause.verb_start])
        if not (needs_verb and subject and clause.verb_end > clause.verb_start):
            return self.sample_phrase(_ARTICLES)
        is_plural = subject[-1].endswith("s") or subject[-1] == "people"
        auxiliaries = "are|are" if is_plural else "is|is|is|is being"
        return subject + self.sample_phrase(auxiliaries + "||" * is_same_caption)

    def paraphrase_clause(
        self, tokens: Tokens, clause: Clause, end: int, *, is_adjacent: bool = False
    ) -> Tokens:
        """Return `clause` up to the index `end`, verbatim or paraphrased without new content."""
        if self.sample_bool(0.45):
            return strip_pauses(tokens[clause.start : end])
        subject = strip_pauses(tokens[clause.start : clause.verb_start])
        has_verb, draw = clause.verb_end > clause.verb_start, self.rng.random()
        nouns = subject[1:] if subject and subject[0] in DETERMINERS else subject
        if nouns and draw < 0.15:
            subject = self.sample_phrase("a|the|the|") + nouns
        elif nouns and draw < 0.3 and nouns[-1] not in FUNCTION_WORDS:
            subject = self.sample_phrase("a|the|") + nouns[self.rng.choice((-1, -1, -2)) :]
        elif nouns and draw < 0.38:
            subject = (*subject[:-1], self.rng.choice(self.grammar.get_variants(nouns[-1])[:2]))
        elif nouns and draw < 0.44 and has_verb and is_adjacent:
            subject = self.sample_phrase("they" if nouns[-1].endswith("s") else "it|it|it|he|she")
        return subject + self.paraphrase_verb(tokens, clause) + tokens[clause.verb_end : end]

    def paraphrase_verb(self, tokens: Tokens, clause: Clause) -> Tokens:
        """Return the verb of `clause`, usually as a random inflection or synonym."""
        verb = strip_pauses(tokens[clause.verb_start : clause.verb_end])
        if not verb or verb[-1] in AUXILIARIES or self.sample_bool(0.2):
            return verb
        forms = self.grammar.get_variants(verb[-1])[:6]
        form = self.rng.choices(forms, [self.grammar.counts[f] ** 0.5 + 1 for f in forms])[0]
        auxiliaries = "is|is|are||" if form.endswith("ing") else "is" if form.endswith("ed") else ""
        return *self.sample_phrase(auxiliaries), form

    def sample_bool(self, probability: float) -> bool:
        """Return True with the given `probability`."""
        return self.rng.random() < probability

    def sample_phrase(self, choices: str) -> Tokens:
        """Return the tokens of one of the "|"-separated `choices`."""
        return tuple(self.rng.choice(choices.split("|")).split())

    def prepend_connective(self, choices: str, tokens: Tokens) -> Tokens:
        """Return `tokens` after one of the connectives in `choices`."""
        if (connective := self.sample_phrase(choices)) == (PAUSE,):
            return PAUSE + tokens[0].lstrip(PAUSE), *tokens[1:]
        return connective + tokens

    def _sample_repeat_count(self) -> int:
        """Return 1, or sometimes more to imitate a decoding loop."""
        return 1 if self.sample_bool(0.86) else self.rng.choice((2, 2, 2, 2, 2, 3, 3, 4, 6))
