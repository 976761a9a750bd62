"""A classifier's scores over a soundtrack, and the timed sound events derived from them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from harken.analysis.sound.labels import (
    GENERIC_LABELS,
    get_ancestors,
    include_ancestors,
    is_continuous,
    is_sound_event,
    is_speech,
)
from harken.analysis.time_steps import STEP_SECONDS, WINDOW_STEPS
from harken.records import Sound
from harken.runs import find_runs

# Thresholds for answers, chosen on the dev split of the yes/no benchmark (docs/results.md).
CONFIDENT_SCORE_THRESHOLD = 0.6  # The label is stated.
LIKELY_SCORE_THRESHOLD = 0.4  # The label is hedged.
_MIN_QUERIED_SCORE = 0.01  # A label that the question names is hedged, if its margin suffices.
_MIN_SCORE_WITH_CONFIDENT_SIBLING = 0.08
# The rest are heuristics.
ISOLATED_SCORE_THRESHOLD = 0.3  # The label is listed if no other outscores it meanwhile.
GUESS_SCORE_THRESHOLD = 0.15  # The label is offered as a guess when none is likely.
_ACTIVE_PEAK_FRACTION = 0.6
_MIN_LONG_EVENT_SECONDS = 6.0
_MAX_SCENE_STEPS = 3 * WINDOW_STEPS + 3  # About 30 s.
# A label duplicates another above this overlap, if its score and active fraction are below these.
_DUPLICATE_OVERLAP, _DUPLICATE_SCORE, _DUPLICATE_ACTIVE_FRACTION = 0.6, 0.8, 0.6
_SALIENCE_DURATION_WEIGHT, _SALIENCE_GENERIC_PENALTY = 0.1, 0.15
_MAX_GAP_STEPS, _MAX_CONTINUOUS_GAP_STEPS = 1, 4


@dataclass(frozen=True)
class Soundtrack:
    """Label scores per step, for `duration` seconds from the time `start` in a file."""

    labels: Sequence[str]
    margins: np.ndarray
    """[labels]: see `LabelSet.compute_margins`."""
    step_scores: np.ndarray
    """[steps, labels]: the label's score where it is active, and 0 elsewhere."""
    duration: float
    active_window_count: int
    start: float = 0.0
    enrolled_labels: frozenset[str] = frozenset()

    @property
    def is_silent(self) -> bool:
        """Whether every window is silent."""
        return not self.active_window_count

    @cached_property
    def scores(self) -> dict[str, float]:
        """Each label's peak score."""
        peaks = self.step_scores.max(0, initial=0).tolist()
        return {name: round(peak, 4) for name, peak in zip(self.labels, peaks, strict=True)}

    @cached_property
    def events(self) -> list[Sound]:
        """The events to list and to subtitle, in order of time."""
        scene_events = (
            chain(*scene.events_by_label.values(), scene._find_isolated_events())
            for scene in self._split_scenes()
        )
        return [
            event
            for event in _merge_scene_events(scene_events, self.labels)
            if event.score >= CONFIDENT_SCORE_THRESHOLD or event.label not in GENERIC_LABELS
        ]

    @cached_property
    def events_by_label(self) -> dict[str, list[Sound]]:
        """The events of the labels to report, in descending order of salience."""
        if len(self.step_scores) > _MAX_SCENE_STEPS:
            return self._collect_scene_events()
        likely_labels = list(filter(self._is_likely, self.labels))
        reported: dict[str, list[Sound]] = {}
        for name in sorted(likely_labels, key=self._compute_salience, reverse=True):
            events = self._find_parent_only_events(name, likely_labels)
            if events and not self._is_duplicate(name, reported):
                reported[name] = events
        return reported

    @property
    def best_guess(self) -> str | None:
        """The label to offer, hedged, when none is likely."""
        name = max(filter(is_sound_event, self.labels), key=self._compute_salience)
        threshold = GUESS_SCORE_THRESHOLD * self.active_window_count**0.5
        return name if self.scores[name] >= threshold else None

    def may_contain(self, name: str) -> bool:
        """Return whether a question about the label `name` gets at least a hedged Yes."""
        # Each window is another chance of a false positive, so the margin grows with their count.
        if self.margins[self.labels.index(name)] < np.log(max(self.active_window_count, 1)) / 2:
            return self.scores[name] >= LIKELY_SCORE_THRESHOLD
        if self._has_confident_sibling(name):
            return self.scores[name] >= _MIN_SCORE_WITH_CONFIDENT_SIBLING
        return self.scores[name] >= _MIN_QUERIED_SCORE

    def find_events(self, name: str, mask: np.ndarray | None = None) -> list[Sound]:
        """Return an event for each run of `mask`, by default the activity mask of `name`."""
        scores = self._get_label_scores(name)
        mask = self.get_activity_mask(name) if mask is None else mask
        return [
            Sound(name, *self.get_time_span(start, end), round(float(scores[start:end].max()), 3))
            for start, end in find_runs(mask, _get_max_gap(name))
        ]

    def get_activity_mask(self, name: str) -> np.ndarray:
        """Return the boolean mask [steps] of where the label `name` is active."""
        return self._get_label_scores(name) > get_activity_threshold(self.scores[name])

    def get_time_span(self, start_step: int, end_step: int) -> tuple[float, float]:
        """Return the start and end of a range of steps, in seconds into the file."""
        end = min(end_step * STEP_SECONDS, self.duration)
        return round(self.start + start_step * STEP_SECONDS, 2), round(self.start + end, 2)

    def compute_overlap(self, name: str, other_name: str) -> float:
        """Return the intersection over union of two labels' activity masks."""
        mask, other_mask = self.get_activity_mask(name), self.get_activity_mask(other_name)
        return float((mask & other_mask).sum() / (mask | other_mask).sum())

    def restrict_to_spans(self, spans: Iterable[tuple[float, float]]) -> Soundtrack:
        """Return a copy whose scores are zero outside the (start, end) times in `spans`."""
        step_scores = np.zeros(self.step_scores.shape, self.step_scores.dtype)
        for span in spans:
            steps = slice(*(max(round((time - self.start) / STEP_SECONDS), 0) for time in span))
            step_scores[steps] = self.step_scores[steps]
        window_count = math.ceil(step_scores.any(1).sum() / WINDOW_STEPS)
        return replace(self, step_scores=step_scores, active_window_count=window_count)

    def _get_label_scores(self, name: str) -> np.ndarray:
        return self.step_scores[:, self.labels.index(name)]

    def _compute_salience(self, name: str) -> float:
        duration_bonus = _SALIENCE_DURATION_WEIGHT * float(self.get_activity_mask(name).mean())
        penalty = _SALIENCE_GENERIC_PENALTY * (name in GENERIC_LABELS)
        return self.scores[name] + duration_bonus - penalty

    def _is_likely(self, name: str) -> bool:
        # A confident ancestor ("music") is preferred to an uncertain descendant ("flute").
        threshold = CONFIDENT_SCORE_THRESHOLD
        if all(self.scores.get(ancestor, 0) < threshold for ancestor in get_ancestors(name)):
            threshold = LIKELY_SCORE_THRESHOLD
        return self.scores[name] >= threshold and is_sound_event(name)

    def _has_confident_sibling(self, name: str) -> bool:
        # A confident label inflates its siblings' scores. Instruments, however, do co-occur.
        ancestors = get_ancestors(name) - {"music"}
        return any(
            self.scores[other] >= CONFIDENT_SCORE_THRESHOLD and ancestors & get_ancestors(other)
            for other in self.events_by_label.keys() - ancestors
        )

    def _is_duplicate(self, name: str, reported_labels: Iterable[str]) -> bool:
        """Return whether `name` coincides with a reported label. Speech and enrolled sounds may."""
        return (
            self.scores[name] < _DUPLICATE_SCORE
            and not is_speech(name)
            and name not in self.enrolled_labels
            and self.get_activity_mask(name).mean() < _DUPLICATE_ACTIVE_FRACTION
            and any(
                self.compute_overlap(name, other) > _DUPLICATE_OVERLAP
                for other in set(reported_labels) - self.enrolled_labels
                if not is_speech(other) and name not in get_ancestors(other)
            )
        )

    def _find_parent_only_events(self, name: str, likely_labels: Sequence[str]) -> list[Sound]:
        """Return the events of `name`; with likely descendants, only long ones outside theirs."""
        masks = [self.get_activity_mask(n) for n in likely_labels if name in get_ancestors(n)]
        if not masks:
            return self.find_events(name)
        events = self.find_events(name, self.get_activity_mask(name) & ~np.any(masks, axis=0))
        return [e for e in events if _is_long(e) and e.score >= CONFIDENT_SCORE_THRESHOLD]

    def _find_isolated_events(self) -> Iterator[Sound]:
        """Yield events below LIKELY_SCORE_THRESHOLD that no concurrent label outscores."""
        names = [n for n in self.labels if is_sound_event(n) and n not in GENERIC_LABELS]
        min_score = ISOLATED_SCORE_THRESHOLD
        max_scores = self.step_scores[:, np.isin(self.labels, names)].max(1, initial=0)
        is_assigned = np.zeros(len(max_scores), bool)
        candidates = [n for n in names if min_score <= self.scores[n] < LIKELY_SCORE_THRESHOLD]
        # Descendants come first, because their ancestors inherit their scores.
        for name in sorted(candidates, key=lambda name: -len(get_ancestors(name))):
            for start, end in find_runs(self.get_activity_mask(name), _get_max_gap(name)):
                score = float(self._get_label_scores(name)[start:end].max())
                is_highest = score >= max(max_scores[start:end].max(), min_score)
                if is_highest and not is_assigned[start:end].any():
                    is_assigned[start:end] = True
                    yield Sound(name, *self.get_time_span(start, end), round(score, 3))

    def _collect_scene_events(self) -> dict[str, list[Sound]]:
        """Select labels per scene, so that an event never suppresses a distant one."""
        events, weights = defaultdict(list), Counter[str]()
        scene_events = (chain(*scene.events_by_label.values()) for scene in self._split_scenes())
        for event in _merge_scene_events(scene_events, self.labels):
            events[event.label].append(event)
            weights[event.label] += round(100 * event.score * (event.end - event.start))
        return {name: events[name] for name, _ in weights.most_common()}

    def _split_scenes(self) -> Iterator[Soundtrack]:
        """Yield the active parts of up to _MAX_SCENE_STEPS, split at minima of total activity."""
        scores, start = self.step_scores, 0
        activity = np.sum(scores, axis=1, where=scores >= ISOLATED_SCORE_THRESHOLD)
        while start < len(activity):
            end = len(activity)
            if end - start > _MAX_SCENE_STEPS:
                end = start + WINDOW_STEPS
                end += int(activity[end : start + _MAX_SCENE_STEPS].argmin())
            if activity[start:end].any():
                onset, offset = self.get_time_span(start, end)
                yield replace(
                    self, step_scores=scores[start:end], duration=offset - onset, start=onset
                )
            start = end


def get_activity_threshold(peak_score: float) -> float:
    """Return the step score at which a label with `peak_score` becomes active."""
    return min(LIKELY_SCORE_THRESHOLD, _ACTIVE_PEAK_FRACTION * peak_score)


def _merge_scene_events(scenes: Iterable[Iterable[Sound]], labels: Sequence[str]) -> list[Sound]:
    """Return all events in order of time, merging those that continue across a scene boundary."""
    finished: list[Sound] = []
    previous: list[Sound] = []
    for scene in scenes:
        current = []
        for event in scene:
            for earlier in sorted(previous, key=lambda earlier: earlier.label != event.label):
                if name := _find_merged_label(earlier, event, labels):
                    previous.remove(earlier)
                    event = Sound(name, earlier.start, event.end, max(earlier.score, event.score))
                    break
            current.append(event)
        finished, previous = finished + previous, current
    return sorted(finished + previous, key=lambda event: event.start)


def _find_merged_label(earlier: Sound, later: Sound, labels: Sequence[str]) -> str | None:
    """Return the label of both if they are one event: long "guitar", then "rock", is "music"."""
    if later.start - earlier.end > (_get_max_gap(earlier.label) + 0.5) * STEP_SECONDS:
        return None
    if earlier.label == later.label:
        return earlier.label
    if not (_is_long(earlier) and _is_long(later)) or is_speech(earlier.label):
        return None
    common = include_ancestors(earlier.label).intersection(include_ancestors(later.label), labels)
    return max(sorted(common - GENERIC_LABELS), key=lambda n: len(get_ancestors(n)), default=None)


def _is_long(event: Sound) -> bool:
    return event.end - event.start >= _MIN_LONG_EVENT_SECONDS


def _get_max_gap(name: str) -> int:
    return _MAX_CONTINUOUS_GAP_STEPS if is_continuous(name) else _MAX_GAP_STEPS
