"""Cues for sound events, placed so that they leave the screen to speech."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from harken.formats.cues import (
    MAX_CUE_MS,
    MIN_CUE_MS,
    Cue,
    CueLine,
    clean_text,
    convert_to_milliseconds,
)
from harken.records import Sound

type CueTextGetter = Callable[[Sound], str | None]
"""Maps a sound event to its cue text, or to None for no cue."""

# These thresholds are heuristic.
_MAX_GAP_MS = 2500  # Repeats of a sound within this gap are merged into one cue.
_MAX_DROPOUT_MS = 10_000  # The classifier can miss a steady sound for one of its windows.
_MIN_CONFIDENT_SCORE = 0.6  # A lower-scoring event is often a second label for another event.
_MAX_WAIT_MS = 3000  # How long a sound that continues may wait for a pause in the speech.
_MIN_REPEAT_PAUSE_MS = 5000  # A sound that has been shown returns only in so long a pause.
_MAX_OVERLAY_MS = 2000  # How long a sound may show together with speech.
_MIN_OVERLAY_INTERVAL_MS = 30_000  # Since the same sound last showed.
_MAX_SIMULTANEOUS_CUES = 2


def build_sound_cues(sounds: Iterable[Sound], get_cue_text: CueTextGetter) -> list[Cue]:
    """Return a cue for each continuous or repeated sound, in time order. They may overlap."""
    cues_by_text: dict[str, list[Cue]] = {}
    for sound in sorted(sounds, key=lambda sound: sound.start):
        if text := get_cue_text(sound):
            start, end = map(convert_to_milliseconds, (sound.start, sound.end))
            cue = Cue(start, end, (CueLine(f"[{clean_text(text)}]"),), sound.score)
            cues_by_text.setdefault(text, []).append(cue)
    cues = [
        replace(cue, end=max(cue.end, cue.start + MIN_CUE_MS))
        for group in cues_by_text.values()
        for cue in _merge_cues(_merge_cues(group, _is_short_gap), _is_dropout)
    ]
    starts, ends, scores = np.array([(c.start, c.end, c.score) for c in cues]).reshape(-1, 3).T

    def is_dominated(cue: Cue) -> bool:
        """Return whether a higher-scoring cue overlaps at least half of `cue`."""
        overlaps = np.minimum(ends, cue.end) - np.maximum(starts, cue.start)
        return bool(np.any((scores > cue.score) & (overlaps >= cue.duration / 2)))

    return _sort_cues(c for c in cues if c.score >= _MIN_CONFIDENT_SCORE or not is_dominated(c))


def place_sound_cues(sound_cues: list[Cue], speech_cues: list[Cue]) -> list[Cue]:
    """Return `sound_cues` moved into the pauses between the disjoint, ordered `speech_cues`.

    A confident sound with no pause near its start shows briefly over speech, one at a time.
    """
    placed, last_ends, overlay_end = [], dict[tuple[CueLine, ...], int](), 0
    for cue in sound_cues:
        parts = [part for part in _subtract_speech(cue, speech_cues) if part.duration >= MIN_CUE_MS]
        first_parts = parts[:1]
        last_end = last_ends.get(cue.lines, -_MIN_OVERLAY_INTERVAL_MS)
        overlay_start = max(cue.start, overlay_end)
        if (
            not (parts and parts[0].start - cue.start <= _MAX_WAIT_MS)
            and cue.score >= _MIN_CONFIDENT_SCORE
            and cue.start - last_end >= _MIN_OVERLAY_INTERVAL_MS
            and overlay_start - cue.start <= _MAX_WAIT_MS
        ):
            overlay_end = overlay_start + min(cue.duration, _MAX_OVERLAY_MS)
            first_parts = [replace(cue, start=overlay_start, end=overlay_end)]
        if first_parts:
            later_parts = (part for part in parts if part.start >= first_parts[0].end)
            placed += first_parts + [p for p in later_parts if p.duration >= _MIN_REPEAT_PAUSE_MS]
            last_ends[cue.lines] = placed[-1].end
    return _limit_simultaneous_cues(_sort_cues(placed))


def _sort_cues(cues: Iterable[Cue]) -> list[Cue]:
    return sorted(cues, key=lambda cue: (cue.start, -cue.score))


def _subtract_speech(cue: Cue, speech_cues: list[Cue]) -> Iterator[Cue]:
    """Yield the parts of `cue` around the speech cues. A part may be empty or reversed."""
    start, index = cue.start, bisect_right(speech_cues, cue.start, key=lambda speech: speech.end)
    while index < len(speech_cues) and speech_cues[index].start < cue.end:
        yield replace(cue, start=start, end=speech_cues[index].start)
        start, index = speech_cues[index].end, index + 1
    yield replace(cue, start=start)


def _limit_simultaneous_cues(cues: list[Cue]) -> list[Cue]:
    """End the oldest cue when one too many would show, once it has had MIN_CUE_MS."""
    finished, visible = [], list[Cue]()
    for cue in cues:
        start = max(cue.start, visible[-1].start if visible else 0)
        finished += [other for other in visible if other.end <= start]
        visible = [other for other in visible if other.end > start]
        if is_full := len(visible) == _MAX_SIMULTANEOUS_CUES:
            start = max(start, visible[0].start + MIN_CUE_MS)
        if cue.end - start >= MIN_CUE_MS:
            if is_full:
                finished.append(replace(visible.pop(0), end=start))
            visible.append(replace(cue, start=start))
    return _sort_cues(finished + visible)


def _merge_cues(cues: list[Cue], should_merge: Callable[[Cue, Cue], bool]) -> list[Cue]:
    merged = cues[:1]
    for cue in cues[1:]:
        if should_merge(last := merged[-1], cue):
            merged[-1] = replace(last, end=max(last.end, cue.end), score=max(last.score, cue.score))
        else:
            merged.append(cue)
    return merged


def _is_short_gap(previous: Cue, cue: Cue) -> bool:
    return cue.start - previous.end <= _MAX_GAP_MS


def _is_dropout(previous: Cue, cue: Cue) -> bool:
    is_steady = min(previous.duration, cue.duration) > MAX_CUE_MS
    return is_steady and cue.start - previous.end <= _MAX_DROPOUT_MS
