"""Assigning a speaker to each transcript segment, and splitting it where the speaker changes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from harken.analysis.speakers.diarization import SpeakerTurn
from harken.analysis.speakers.viterbi import decode_speakers
from harken.formats.line_breaking import BreakType, classify_break, locate_words
from harken.records import Speech, Word

# Heuristic: the seconds of speech that a change of speaker within a segment must correct.
_CHANGE_COSTS = {BreakType.SENTENCE: 0.1, BreakType.CLAUSE: 0.5}
_DEFAULT_CHANGE_COST = 1.0
_MAX_TURN_DISTANCE = 1.0  # Heuristic: a segment further from every turn has no speaker.


def label_speakers(segments: Sequence[Speech], turns: Sequence[SpeakerTurn]) -> list[Speech]:
    """Return `segments` with speakers, split between words where the speaker changes.

    `turns` are disjoint and in time order. Speakers are numbered from 1 in order of their first
    segment. A segment with no turn nearby keeps the speaker None.
    """
    starts, ends, speakers = np.array(turns).reshape(-1, 3).T
    labelled, numbers = [], dict[float, int]()
    for segment in segments:
        nearby = slice(
            np.searchsorted(ends, segment.start - _MAX_TURN_DISTANCE),
            np.searchsorted(starts, segment.end + _MAX_TURN_DISTANCE),
        )
        if not len(speakers[nearby]):
            labelled.append(segment)
            continue
        for part, speaker in _split_segment(
            segment, starts[nearby], ends[nearby], speakers[nearby]
        ):
            labelled.append(replace(part, speaker=numbers.setdefault(speaker, len(numbers) + 1)))
    return labelled


def _split_segment(
    segment: Speech, starts: np.ndarray, ends: np.ndarray, speakers: np.ndarray
) -> Iterator[tuple[Speech, float]]:
    offsets = locate_words(segment)
    words = segment.words if offsets else [Word(segment.start, segment.end, segment.text)]
    word_starts, word_ends = np.array([(word.start, word.end) for word in words]).T[..., None]
    overlaps = np.minimum(ends, word_ends) - np.maximum(starts, word_starts)
    # A negative overlap is a distance, which only breaks ties in favour of the nearest turn.
    candidates = np.unique(speakers)
    is_speaker = speakers[:, None] == candidates
    nearest = np.where(is_speaker, overlaps[..., None], -np.inf).max(1)
    scores = overlaps.clip(0) @ is_speaker + 1e-3 * nearest
    break_types = [classify_break(segment.text, offset) for offset in offsets]
    costs = np.array([_CHANGE_COSTS.get(kind, _DEFAULT_CHANGE_COST) for kind in break_types])
    labels = candidates[decode_speakers(scores, costs)]
    changes = (np.flatnonzero(np.diff(labels)) + 1).tolist()
    if not changes:
        yield segment, labels[0]
        return
    offsets = [0, *offsets[1:], len(segment.text)]
    for first, last in pairwise([0, *changes, len(words)]):
        part = replace(
            segment,
            start=words[first].start if first else segment.start,
            end=words[last - 1].end if last < len(words) else segment.end,
            text=segment.text[offsets[first] : offsets[last]].strip(),
            words=words[first:last],
        )
        yield part, labels[first]
