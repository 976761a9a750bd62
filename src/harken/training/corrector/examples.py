"""The corrector's training data: clean captions, hard negatives and corrupted examples."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from harken.correction.tokens import (
    DETERMINERS,
    FUNCTION_WORDS,
    Tokens,
    strip_pauses,
    tokenize_caption,
)
from harken.errors import UsageError
from harken.files import compute_digest
from harken.formats.captions import read_captions
from harken.formats.text import read_text
from harken.training.corrector.corruption import (
    CONCURRENT,
    CONNECTIVES,
    SUCCESSIVE,
    CaptionCorrupter,
    TaggedCaption,
)
from harken.training.corrector.grammar import Clause
from harken.training.corrector.recipe import Data
from harken.training.splits import read_test_video_ids

type _Event = tuple[Tokens, Clause]

# Heuristic weights of 0 to 3 errors in a mixed example, and of each rule.
_ERROR_COUNT_WEIGHTS = (30, 42, 21, 7)
_RULE_WEIGHTS = {"word": 8, "adverbial": 12, "phrase": 18, "event": 40, "tail": 22}
_MAX_SAMPLING_ATTEMPTS = 10
_VALID_FRACTION = 0.05  # Heuristic: the captions held out if `data.valid` is empty.
_ADVERBIALS = "in the background|in the background|in the distance|nearby|loudly|several times"
_RECURRENCE_ADVERBIALS = "again|again|again|again|once more|some more|back|louder|again and again"
_IDIOMS = (
    "after a while|for a while|for a little while|for a short while|once in a while|one by one|"
    "one after another|one after the other|to one another|with one another|off and on|on and off|"
    "now and then|every now and then|over and over|over and over again|again and again|on and on|"
    "back and forth|up and down|in and out|from time to time|from side to side|more and more|"
    "louder and louder|faster and faster|as time goes on|little by little|day after day|"
    "with a man and a woman|among men and women|as it goes by|as it comes in|before and after|"
    "for a man and a child|near a human being|as a person is spoken to|while a radio is on"
)


def _read_caption_texts(path: Path, excluded_ids: set[str]) -> list[str]:
    if path.suffix.lower() == ".txt":
        return read_text(path).splitlines()
    entries = read_captions(path, "references")
    return [text for entry in entries if entry.id not in excluded_ids for text in entry.texts]


def load_clean_captions(data: Data, files: Sequence[str]) -> list[Tokens]:
    """Return the distinct captions in `files` except the test clips', or raise UsageError."""
    if data.root is None:
        raise UsageError(
            "Name the data directory with --set data.root=DATA, "
            "or a file of your own captions with --set data.train=FILE."
        )
    test_ids = read_test_video_ids(data.root, data.leave_out)
    texts = (text for file in files for text in _read_caption_texts(data.root / file, test_ids))
    if captions := list(dict.fromkeys(filter(None, map(tokenize_caption, texts)))):
        return captions
    raise UsageError(f"{data.root} has no captions in {list(files)}.")


def load_caption_splits(data: Data) -> tuple[list[list[Tokens]], list[list[Tokens]]]:
    """Return the training and the validation captions of each file, or raise UsageError.

    If `data.valid` is empty, a hash of each caption selects the validation captions.
    """
    train_sets = [load_clean_captions(data, [file]) for file in data.train]
    if data.valid:
        return train_sets, [load_clean_captions(data, [file]) for file in data.valid]
    distinct = {strip_pauses(tokens) for captions in train_sets for tokens in captions}
    valid_count = min(math.ceil(_VALID_FRACTION * len(distinct)), data.valid_captions)
    held_out = set(sorted(distinct, key=lambda w: compute_digest(" ".join(w)))[:valid_count])
    return (
        [[t for t in captions if strip_pauses(t) not in held_out] for captions in train_sets],
        [[t for t in captions if strip_pauses(t) in held_out] for captions in train_sets],
    )


def exclude_training_captions(captions: Sequence[Tokens], train: Sequence[Tokens]) -> list[Tokens]:
    """Return the `captions` that are not in `train`. Short ones recur across official splits."""
    train_set = set(map(strip_pauses, train))
    return [tokens for tokens in captions if strip_pauses(tokens) not in train_set]


def generate_mixed_examples(corrupter: CaptionCorrupter, data: Data) -> Iterator[TaggedCaption]:
    """Yield `data.mixed` examples like systems' outputs: 0 to 3 errors, and often no commas."""
    rng, sampler = corrupter.rng, HardNegativeSampler(corrupter)
    for _ in range(data.mixed):
        if corrupter.sample_bool(data.lookalikes):
            tokens, error_count = sampler.sample_caption(), rng.choice((0, 0, 0, 1, 1, 2))
        else:
            tokens = rng.choice(corrupter.captions)
            error_count = rng.choices(range(4), _ERROR_COUNT_WEIGHTS)[0]
        rule_names = rng.choices(list(_RULE_WEIGHTS), list(_RULE_WEIGHTS.values()), k=error_count)
        tokens, keep_mask = corrupter.corrupt_caption(tokens, list(dict.fromkeys(rule_names)))
        tokens = strip_pauses(tokens) if corrupter.sample_bool(0.2) else tokens
        yield TaggedCaption(tokens, keep_mask)


class HardNegativeSampler:
    """Composes correct captions that resemble errors, which are rare in human-written data."""

    def __init__(self, corrupter: CaptionCorrupter) -> None:
        self._corrupter, self._rng = corrupter, corrupter.rng
        self._get_stems = corrupter.grammar.get_content_stems
        self.events: list[_Event] = []
        self._events_by_stem: dict[str, list[_Event]] = {}
        for tokens in corrupter.captions:
            for clause in corrupter.grammar.parse_clauses(tokens):
                is_complete = clause.start < clause.verb_start < clause.verb_end
                if is_complete and tokens[clause.end - 1] not in FUNCTION_WORDS - {"by"}:
                    self.events.append((tokens, clause))
                    for stem in self._get_stems(_get_words(tokens, clause)):
                        self._events_by_stem.setdefault(stem, []).append((tokens, clause))

    def sample_caption(self) -> Tokens:
        """Return a hard negative of a random type."""
        if not self.events:
            raise UsageError(
                "data.train has no caption with a recognisable subject and verb. "
                "Add captions, or set data.lookalikes=0."
            )
        event = self._rng.choice(self.events)
        builders = [self.add_similar_event, self._add_recurrence, self._add_marked_repetition]
        builders += [self._truncate_clause, self._add_idiom]
        return self._rng.choices(builders, (11, 4, 3, 3, 1))[0](event)

    def add_similar_event(self, event: _Event) -> Tokens:
        """Return a caption such as `a man speaks and a woman speaks`."""
        corrupter, first = self._corrupter, _get_words(*event)
        stems = self._get_stems(first)
        candidates = self._events_by_stem[self._rng.choice(sorted(stems))] if stems else self.events
        second = self._sample_distinct_event(candidates, stems)
        if corrupter.sample_bool(0.15):
            adverbial = corrupter.sample_phrase(_ADVERBIALS)
            first += adverbial * (adverbial[-1] not in first)
            second += adverbial * (bool(second) and adverbial[-1] not in second)
        elif second and corrupter.sample_bool(0.15):
            # "a man speaks and a woman laughs and speaks"
            second = self._sample_distinct_event(self.events, stems)
            if second and second[0] in DETERMINERS and stems.isdisjoint(self._get_stems(second)):
                second += ("and", corrupter.paraphrase_verb(*event)[-1])
        third = self._sample_distinct_event(self.events, stems | self._get_stems(second))
        for words in self._rng.choice(([second], [second], [second, third], [third, second])):
            first += words and corrupter.prepend_connective(CONNECTIVES + "|,", words)
        return first

    def _add_recurrence(self, event: _Event) -> Tokens:
        """Return a caption such as `a man speaks followed by a bang and then a man speaks`."""
        first, connect = _get_words(*event), self._corrupter.prepend_connective
        if not (between := self._sample_distinct_event(self.events, self._get_stems(first))):
            return first
        pairs = [(SUCCESSIVE, SUCCESSIVE), (SUCCESSIVE, SUCCESSIVE), (SUCCESSIVE, "and|,and")]
        pairs += [(CONCURRENT, SUCCESSIVE), (",", f",|,and|{SUCCESSIVE}")]
        before, after = self._rng.choice(pairs)
        copy = self._corrupter.paraphrase_clause(*event, event[1].end)
        copy += self._corrupter.sample_phrase("|||again|again|once more")
        return first + connect(before, between) + connect(after, copy)

    def _add_marked_repetition(self, event: _Event) -> Tokens:
        """Return `a bell rings and then it rings again` or `a dog barks and another dog barks`."""
        corrupter, first, clause = self._corrupter, _get_words(*event), event[1]
        copy = corrupter.paraphrase_clause(*event, clause.adverbial_start, is_adjacent=True)
        if corrupter.sample_bool(0.4):
            is_singular = first[0] in DETERMINERS
            choices = "another|another|a second|a different" if is_singular else "more|other"
            copy = corrupter.sample_phrase(choices)
            copy += first[is_singular : clause.adverbial_start - clause.start]
        else:
            if corrupter.sample_bool(0.25):
                copy = corrupter.paraphrase_verb(*event)
            copy += corrupter.sample_phrase(_RECURRENCE_ADVERBIALS)
        between = self._sample_distinct_event(self.events, self._get_stems(first))
        if corrupter.sample_bool(0.25) and between:
            first += corrupter.prepend_connective(CONNECTIVES, between)
        return first + corrupter.prepend_connective(CONNECTIVES, copy)

    def _truncate_clause(self, event: _Event) -> Tokens:
        """Return a short caption such as `a car engine`, which is typical of a corrected output."""
        tokens, clause = event
        end = self._rng.choice((clause.verb_start, clause.adverbial_start, clause.end))
        words = strip_pauses(tokens[clause.start : end])
        return _get_words(*event) if words[-1] in FUNCTION_WORDS else words

    def _add_idiom(self, event: _Event) -> Tokens:
        """Return a caption such as `a bell rings now and then`."""
        corrupter, first = self._corrupter, _get_words(*event)
        second = self._sample_distinct_event(self.events, self._get_stems(first))
        second *= corrupter.sample_bool(0.4)
        first += corrupter.sample_phrase(_IDIOMS)
        return first + (second and corrupter.prepend_connective(CONNECTIVES, second))

    def _sample_distinct_event(self, events: Sequence[_Event], stems: set[str]) -> Tokens:
        """Return an event whose stems are neither a subset nor a superset of `stems`, or ()."""
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            words = _get_words(*self._rng.choice(events))
            event_stems = self._get_stems(words)
            if event_stems - stems and stems - event_stems:
                return words
        return ()


def _get_words(tokens: Tokens, clause: Clause) -> Tokens:
    return strip_pauses(tokens[clause.start : clause.end])
