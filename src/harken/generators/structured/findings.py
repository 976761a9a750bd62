"""The sounds that were detected in a recording, and those that a question names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from harken.analysis.sound.hedging import is_confident
from harken.analysis.sound.labels import include_ancestors
from harken.records import Sound, Speech

_MAX_TIMELINE_ONSETS = 6  # Heuristic. The adapters were trained on prompts within it.


@dataclass(frozen=True)
class Finding:
    """A sound, and its events in the recording."""

    phrase: str
    sounds: Sequence[Sound] = ()
    """Empty if it was not detected."""
    has_label: bool = True

    @property
    def score(self) -> float:
        """The highest score of its events, or 0."""
        return max((sound.score for sound in self.sounds), default=0.0)

    @property
    def is_confident(self) -> bool:
        """Whether an event may be stated without a hedge."""
        return any(map(is_confident, self.sounds))

    @property
    def duration(self) -> float:
        """The total duration of its events, in seconds."""
        return sum(sound.end - sound.start for sound in self.sounds)


@dataclass(frozen=True)
class TranscriptExcerpt:
    """The segments that fit the prompt, and the one that best matches the question."""

    segments: Sequence[Speech]
    is_truncated: bool
    best_match: Speech | None
    language: str | None


@dataclass(frozen=True)
class AudioEvidence:
    """The sound events and speech that are relevant to one question."""

    detected: Sequence[Finding] | None = None
    """The most confident first. None if the audio was not analysed, or is absent or silent."""
    queried: Sequence[Finding] = ()
    """The sounds that the question names."""
    excerpt: TranscriptExcerpt | None = None
    no_audio_reason: str | None = None
    lacks_video: bool = False
    relation: str | None = None
    """The temporal relation in the question: "before", "after" or None."""

    @property
    def timeline(self) -> list[tuple[float, str]]:
        """The (start, phrase) of each change of sound; if many, each first onset and the last."""
        onsets = sorted(self._list_onsets(), key=lambda onset: onset[0])
        changes = [next(run) for _, run in groupby(onsets, lambda onset: onset[1])]
        if len(changes) <= _MAX_TIMELINE_ONSETS:
            return changes
        first_onsets = {phrase: (start, phrase) for start, phrase in reversed(changes)}
        return sorted({*first_onsets.values(), changes[-1]}, key=changes.index)

    @property
    def order(self) -> tuple[bool, Finding, Finding] | None:
        """For two detected, queried sounds: whether `relation` holds, and both in time order."""
        if len(self.queried) < 2 or not all(finding.sounds for finding in self.queried[:2]):
            return None
        first, second = self.queried[:2]
        gap = second.sounds[0].start - first.sounds[0].start
        is_true = gap > 0 if self.relation == "before" else gap < 0
        return (is_true, first, second) if gap >= 0 else (is_true, second, first)

    @property
    def sounds(self) -> list[Sound]:
        """The distinct events of all findings, in time order."""
        findings = (*self.queried, *(self.detected or ()))
        events = dict.fromkeys(sound for finding in findings for sound in finding.sounds)
        return sorted(events, key=lambda sound: sound.start)

    @property
    def speech(self) -> list[Speech]:
        """The distinct segments of the excerpt, in time order."""
        segments = {*self.excerpt.segments, self.excerpt.best_match} if self.excerpt else set()
        return sorted(filter(None, segments), key=lambda segment: segment.start)

    def find_adjacent_sound(self, finding: Finding, relation: str) -> tuple[float, str] | None:
        """Return the (start, phrase) of the next other sound "before" or "after" `finding`."""
        event = finding.sounds[0]
        onsets = sorted(self._list_onsets(excluded_label=event.label))
        if relation == "before":
            return next((onset for onset in reversed(onsets) if onset[0] < event.start), None)
        return next((onset for onset in onsets if onset[0] > event.start), None)

    def _list_onsets(self, excluded_label: str | None = None) -> list[tuple[float, str]]:
        return [
            (sound.start, finding.phrase)
            for finding in self.detected or ()
            for sound in finding.sounds
            if excluded_label not in include_ancestors(sound.label)
        ]
