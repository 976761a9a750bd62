"""The constraints under which deleting a range of tokens leaves a well-formed sentence."""

import re

from harken.correction.syntax import (
    FINITE_AUXILIARIES,
    TRANSITIVE_PREPOSITIONS,
    Sentence,
    get_inflection,
)
from harken.correction.tokens import (
    ADJECTIVES,
    AUXILIARIES,
    CONJUNCTIONS,
    DANGLING_WORDS,
    DETERMINERS,
    FUNCTION_WORDS,
    PAUSE,
    PREPOSITIONS,
    REDUPLICATED_WORDS,
    SEQUENCE_MARKERS,
    parse_words,
)

# Adverbials that need two events before them.
_ADDITIVE_ADVERBIAL = re.compile(
    r"(again|too|also|as well|once (more|again)|in (response|reply|return|turn)"
    r"|(?P<simultaneous>at the same time|simultaneously))\b"
)
_AMBITRANSITIVE_VERBS = parse_words("play ring blow flush sound run honk spray rev")
_REDUPLICATION_LINKS = parse_words("after by to on upon against")  # "wave after wave"
_SUBORDINATORS = parse_words("while as when after before")
_PERSON_PREPOSITIONS = parse_words("with near over to of from behind")
_PHRASE_STARTS = PREPOSITIONS | TRANSITIVE_PREPOSITIONS | DETERMINERS
_PRONOUNS = parse_words("it they he she")
_MAX_NOUN_PHRASE_LENGTH = 7  # Heuristic, in words.


class DeletionChecker(Sentence):
    """Checks ranges of a sentence. In the examples, brackets mark the range."""

    def can_delete_ending(self, start: int, end: int) -> bool:
        """Return whether the range is an incomplete ending after a complete phrase.

        Only a subject without a predicate may be new information: "a bell rings [and a dog is]".
        """
        words, is_verb = self._words, self._lexicon.is_inflected_verb
        if end < len(words) or words[-1] not in DANGLING_WORDS or self._has_closed_idiom(end):
            return False
        if self._requires_complement(start):
            return False
        if words[start:] in (("it",), ("her",), ("some",), ("another",)):
            return False  # A pronoun that is an object.
        indices = [i for i in range(start, len(words)) if words[i] not in FUNCTION_WORDS]
        if set(map(self._get_stem, indices)) <= self._get_stems(0, start):
            # A complete clause is a repetition, which has further constraints.
            return self.is_incomplete() or not any(map(is_verb, words[start:]))
        last_index = indices[-1]
        clause_start = max(self._get_clause_start(last_index + 1), start)
        if not self.is_incomplete():
            # A final noun can be an object or omit its verb: "a man speaks and then a woman".
            previous_clause = words[self._get_clause_start(clause_start) : clause_start]
            is_object = not _PERSON_PREPOSITIONS.isdisjoint(previous_clause[-4:])
            needs_verb = words[clause_start] in ("as", "while") or (
                words[clause_start] == "and" and words[clause_start + 1] != "then" and not is_object
            )
            if not needs_verb or last_index + 1 < len(words):
                return False
        has_auxiliary = not FINITE_AUXILIARIES.isdisjoint(words[clause_start + 1 : last_index])
        has_predicate = has_auxiliary or (
            is_verb(words[last_index])
            and words[last_index - 1] not in FUNCTION_WORDS
            and words[last_index + 1 : last_index + 2] not in (("is",), ("are",), ("of",))
        )
        is_phrase = clause_start in self._boundaries or words[start] in _PHRASE_STARTS
        return is_phrase and not has_predicate and self._is_repetition(start, clause_start)

    def can_delete_repetition(self, start: int, end: int) -> bool:
        """Return whether the range is a false repetition, and the remainder is well-formed."""
        return (
            self._has_valid_junction(start, end)
            and self._is_repetition(start, end)
            and not self._is_intentional(start, end)
            and not self._has_only_list_conjunction(start, end)
        )

    def find_list_copy(self, start: int, end: int) -> tuple[int, int] | None:
        """Return the range of a list item that the range copies, to delete in its stead.

        This keeps the list's conjunction: "rain falls[, wind blows] and wind blows".
        """
        if not self._has_only_list_conjunction(start, end) or end not in self._boundaries:
            return None
        clause_start = self._get_clause_start(start)
        is_copy = self._words[clause_start:start] == self._words[self._skip_connective(start) : end]
        return (clause_start, start) if is_copy and clause_start > 0 else None

    def find_repeated_head(self, end: int) -> tuple[int, int] | None:
        """Return the range of a head that recurs before `end`: "[the lid of] a tin lid"."""
        words = self._words
        if end not in self._boundaries and not self._is_adverbial_start(end):
            return None
        for start in range(max(end - _MAX_NOUN_PHRASE_LENGTH, 1), end - 4):
            is_match = words[start : start + 3] == ("the", words[end - 1], "of")
            modifiers = words[start + 4 : end - 1]
            if (
                is_match
                and words[start + 3] in ("a", "an")
                and FUNCTION_WORDS.isdisjoint(modifiers)
            ):
                return None if start in self._boundaries else (start, start + 3)
        return None

    def is_evident_ending(self, start: int, end: int) -> bool:
        """Return whether the range is only function words that leave the sentence incomplete."""
        is_final = end == len(self._words) and FUNCTION_WORDS.issuperset(self._words[start:])
        # A final auxiliary can be a main verb: "tells what time it is".
        return is_final and self._words[-1] not in AUXILIARIES and self.is_incomplete()

    def is_evident_repetition(self, start: int, end: int) -> bool:
        """Return whether the range restates the preceding predicate or the subject.

        Such a range is rarely intended: "a cat purrs [as it purrs]", "a radio plays [a radio]".
        """
        words, clause_start = self._words, self._get_clause_start(start)
        if end not in self._boundaries and words[end] not in PREPOSITIONS:
            return False
        if not self._get_stems(start, end) <= self._get_stems(clause_start, start):
            return False
        if words[start] in ("and", "as", "while"):
            has_marker = not SEQUENCE_MARKERS.isdisjoint(words[start:end])
            is_verb = self._lexicon.is_verb(words[end - 1])
            is_adjacent = self._get_stem(start - 1) == self._get_stem(end - 1)
            return is_verb and not has_marker and (is_adjacent or self._has_same_verb(start, end))
        if end - start < 2 or words[start] not in DETERMINERS | {"on", "with"}:
            return False
        return words[start - 1] == words[end - 1] or self._repeats_subject(start, end)

    def is_restated_predicate(self, start: int, end: int) -> bool:
        """Detect a predicate that its subject already has: "men clap and shout [and clap]"."""
        words = self._words
        if words[start] != "and" or end not in self._boundaries:
            return False
        event_start, stems = self._find_events(start)[-1]
        is_sequence = not SEQUENCE_MARKERS.isdisjoint(words[event_start:end]) or any(
            token[0] == PAUSE for token in self._tokens[event_start:end]
        )
        has_verb = any(map(self._lexicon.is_inflected_verb, words[start:end]))
        return has_verb and not is_sequence and self._get_stems(start, end) <= stems

    def _has_valid_junction(self, start: int, end: int) -> bool:
        """Return whether the tokens from `end` can follow those before `start`."""
        words, is_verb = self._words, self._lexicon.is_inflected_verb
        is_conjunct = words[start] in CONJUNCTIONS and self._skip_connective(start) < end
        if self._is_adjacent_copy(start, end) and not is_conjunct:
            return True  # Every remaining bigram occurs in the input.
        if self._requires_complement(start):
            return False
        if not self._get_stems(start, end) and words[start - 1] != words[end - 1]:
            return False  # Function words alone can only be deleted as a copy.
        is_run_on = words[start] in DETERMINERS and all(
            is_verb(words[index - 1]) for index in (start, end)
        )
        is_clause = start in self._boundaries or (
            is_run_on
            and any(map(is_verb, words[start + 2 : min(end, self._get_clause_end(start))]))
        )
        if not is_clause and end > self._get_clause_end(start):
            return False  # The remainder would join parts of two clauses.
        # In a splice, the range ends like the tokens before it: "a dog barks [and barks] loudly".
        is_splice = words[start - 1] == words[end - 1] or (
            self._get_stem(start - 1) == self._get_stem(end - 1)
            and (is_verb(words[start - 1]) or (is_clause and end - start > 2))
            and (is_clause or (end - start <= 2 and words[start] not in AUXILIARIES))
        )
        if not (is_clause or is_splice):
            return self._is_repeated_phrase(start, end)
        if not is_splice and self._has_shared_object(start, end):
            return False
        if end == len(words):
            return True
        if is_splice and self._depends_on_verb_form(start, end):
            return False
        if end in self._boundaries:
            # "a man pats a dog [, the dog] then barks"
            is_subject = words[end] == "then" and words[end - 2] in DETERMINERS
            return (is_splice and not is_subject) or not self._has_dependent_clause(start, end)
        if self._is_adverbial_start(end):
            return is_splice or self._has_same_verb(start, end)
        if not is_splice:
            return False
        return self._can_continue_splice(start, end)

    def _has_shared_object(self, start: int, end: int) -> bool:
        """Detect the object of two coordinated verbs: "a man opens [and closes a door]"."""
        words = self._words
        return (
            end - start > 2
            and words[start] in ("and", "or")
            and words[start + 2] in DETERMINERS | {"it", "them"}
            and all(map(self._lexicon.is_verb, (words[start - 1], words[start + 1])))
            and self._get_stem(start - 1) != self._get_stem(start + 1)
        )

    def _depends_on_verb_form(self, start: int, end: int) -> bool:
        """Detect an agent or a second verb that needs the deleted form: "[is opened] and shut"."""
        words, next_index = self._words, self._skip_connective(end)
        retained_form, deleted_form = map(get_inflection, (words[start - 1], words[end - 1]))
        if retained_form == deleted_form:
            return False
        if words[end] == "by":
            return deleted_form == "participle"
        if words[end] not in ("and", "then", "or", "but") or next_index == len(words):
            return False
        # A finite verb can follow any finite predicate: "is running and stops".
        event_start, _ = self._find_events(start)[-1]
        is_finite = not FINITE_AUXILIARIES.isdisjoint(words[event_start:start])
        forms = (retained_form, "s") if is_finite else (retained_form,)
        verb = words[next_index]
        return self._lexicon.is_inflected_verb(verb) and get_inflection(verb) not in forms

    def _is_repeated_phrase(self, start: int, end: int) -> bool:
        """Detect a whole phrase that repeats one in its clause: "plays a song [on a song]"."""
        if end not in self._boundaries and not self._is_adverbial_start(end):
            return False
        if not self._is_adverbial_start(start):
            return self._words[start] in DETERMINERS and self._repeats_subject(start, end)
        stems = self._get_stems(start, end)
        is_repeated = stems <= self._get_stems(self._get_clause_start(start), start)
        return is_repeated and not stems <= PREPOSITIONS

    def _repeats_subject(self, start: int, end: int) -> bool:
        """Detect the subject's noun after a verb that needs no object: "a bell rings [a bell]"."""
        verb_start = start - 1 - (self._words[start - 2] in AUXILIARIES)
        is_subject = verb_start > 0 and self._words[verb_start - 1] == self._words[end - 1]
        return is_subject and self._get_stem(start - 1) in _AMBITRANSITIVE_VERBS

    def _has_same_verb(self, start: int, end: int) -> bool:
        """Detect a verb with only an adverb after it: "snores loudly [and snores] in bed"."""
        is_before_preposition = end == len(self._words) or self._words[end] in PREPOSITIONS
        has_adverb = start > 1 and self._words[start - 1].endswith("ly") and is_before_preposition
        return has_adverb and self._get_stem(start - 2) == self._get_stem(end - 1)

    def _has_dependent_clause(self, start: int, end: int) -> bool:
        """Return whether the clause at `end` shares a subject or a verb with the deleted one."""
        words, lexicon = self._words, self._lexicon
        first_index, next_index = self._skip_connective(start), self._skip_connective(end)
        if next_index == len(words) or "followed" in words[end:next_index]:
            return False
        is_predicate = words[next_index] in AUXILIARIES | _PRONOUNS or (
            lexicon.is_verb(words[next_index])
        )
        has_subject = first_index < end and not lexicon.is_inflected_verb(words[first_index])
        has_verb = any(map(lexicon.is_verb, words[self._get_clause_start(end) : end]))
        return has_subject and (is_predicate or (words[end] == "and" and not has_verb))

    def _can_continue_splice(self, start: int, end: int) -> bool:
        """Return whether the object, noun or verb at `end` also completes the first occurrence."""
        words, lexicon = self._words, self._lexicon
        previous, last, following = words[start - 1], words[end - 1], words[end]
        remainder = words[end : self._get_clause_end(end)]
        has_predicate = any(w in AUXILIARIES or lexicon.is_inflected_verb(w) for w in remainder[2:])
        is_object = not has_predicate and (following in DETERMINERS or len(remainder) == 1)
        if previous != last:
            is_active = all(word.endswith(("s", "ing")) for word in (previous, last))
            return is_active and is_object and following in DETERMINERS
        if start not in self._boundaries:
            return words[start] not in PREPOSITIONS  # "a box [with a box] open"
        if following == "of":
            return True
        if following not in AUXILIARIES and not lexicon.is_verb(following):
            return is_object
        # A verb needs a retained subject that agrees with it: "a dog [and a dog] barks".
        clause_start = self._get_clause_start(start)
        subject = words[self._skip_connective(clause_start) : start]
        if words[clause_start] in ("as", "while") and subject == (last,):
            return False  # "types while talking [and talking] continues"
        is_singular_verb = following.endswith(("s", "ing"))
        is_copy = subject == words[self._skip_connective(start) : end]
        return is_copy and (is_singular_verb or last.endswith(("s", "people", "children", "men")))

    def _is_repetition(self, start: int, end: int) -> bool:
        """Return whether each clause of the range repeats one event before it."""
        events = [stems for _, stems in self._find_events(start)]
        stems, candidates = set[str](), events[-1:]
        for clause_start, clause_end, has_subject in self._find_clauses(start, end):
            if has_subject:
                stems, candidates = set(), events
            stems |= self._get_stems(clause_start, clause_end)
            if not any(stems <= event for event in candidates):
                return False
        return True

    def _is_intentional(self, start: int, end: int) -> bool:
        """Detect "louder and louder", "wave after wave" and "a bell rings and rings again"."""
        words = self._words
        deleted = set(words[start:end])
        if deleted & REDUPLICATED_WORDS and deleted - {"and"} <= REDUPLICATED_WORDS:
            return True
        is_linked = words[start] in _REDUPLICATION_LINKS
        if is_linked and words[start + 1 : end] == words[start - 1 : start]:
            return words[start] == "after" or not self._is_adjacent_copy(start, end)
        if not SEQUENCE_MARKERS.isdisjoint(words[start : self._skip_connective(start)]):
            # After another event, "then" introduces a second occurrence.
            stems = self._get_stems(self._get_clause_start(end), end)
            if not stems <= self._find_events(start)[-1][1]:
                return True
        match = _ADDITIVE_ADVERBIAL.match(" ".join(words[end : end + 4]))
        if match is None or start not in self._boundaries:
            return False
        # Here the adverbial relates the members of a group: "men talk [and talk] simultaneously".
        return not (match["simultaneous"] and words[start:end] == ("and", words[start - 1]))

    def _has_only_list_conjunction(self, start: int, end: int) -> bool:
        """Detect the conjunction of a list of clauses: "rain falls, wind blows [and blows]"."""
        words = self._words
        if words[start] not in CONJUNCTIONS or not CONJUNCTIONS.isdisjoint(words[end:]):
            return False
        clause_start = self._get_clause_start(start)
        clause = words[clause_start:start]
        if clause_start == 0 or clause[0] in CONJUNCTIONS:
            return clause_start == 0 and self._is_run_on(clause)
        previous_clause = words[self._get_clause_start(clause_start) : clause_start]
        if previous_clause[0] in _SUBORDINATORS | PREPOSITIONS or previous_clause[-1] in ADJECTIVES:
            return False
        has_verbs = all(any(map(self._lexicon.is_verb, c)) for c in (previous_clause, clause[1:]))
        return has_verbs and not self._lexicon.is_inflected_verb(clause[0])
