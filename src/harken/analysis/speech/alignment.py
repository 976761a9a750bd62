"""Word times, from the cross-attention that the decoder recorded while it wrote the words."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from harken.analysis.speech.activity import FRAME_SAMPLES
from harken.analysis.speech.decoding import Hypothesis
from harken.analysis.speech.packing import Window
from harken.analysis.speech.segments import SENTENCE_ENDINGS
from harken.analysis.speech.vocabulary import TokenGroup
from harken.analysis.speech.whisper import ENCODER_FRAME_SAMPLES

# Heuristics, in encoder frames. A word lies this near to the frames that its tokens attend to most,
# so speech that the decoder skipped belongs to no word.
_MAX_LEAD_FRAMES, _MAX_LAG_FRAMES, _LETTER_FRAMES = 15, 25, 4
_MIN_ATTENTION = 1e-3
# Heuristics, in packed frames.
_MIN_STRANDED_GAP_FRAMES, _MOVED_WORD_FRAMES, _MIN_WORD_FRAMES = 8, 5, 3


class AlignedWord(NamedTuple):
    """A word with its leading space, and its range of a window's packed frames."""

    text: str
    start: int
    end: int
    log_probabilities: Sequence[float]
    """Of its tokens."""
    first_token_index: int


def find_token_boundaries(attention: np.ndarray) -> np.ndarray:
    """Return the tokens + 1 frame indices of the best monotonic alignment, by dynamic programming.

    `attention` is [tokens, frames], with no more tokens than frames. Each token gets a frame.
    """
    scores = attention / (np.linalg.norm(attention, axis=0) + _MIN_ATTENTION)
    token_count, frame_count = scores.shape
    sums = np.pad(scores.astype(np.float64).cumsum(1), ((0, 0), (1, 0)))
    # gains[i, j] + sums[i, k] is the best total in which token i has the frames from j to k.
    gains, totals = np.empty_like(sums), np.r_[0, np.full(frame_count, -np.inf)]
    for index in range(token_count):
        gains[index] = totals - sums[index]
        totals = np.r_[-np.inf, np.maximum.accumulate(gains[index])[:-1]] + sums[index]
    boundaries = [frame_count]
    for row in gains[::-1]:
        boundaries.append(int(row[: boundaries[-1]].argmax()))
    return np.array(boundaries[::-1])


def align_words(
    window: Window, hypothesis: Hypothesis, groups: Sequence[TokenGroup]
) -> list[AlignedWord]:
    """Return `groups` with ascending, disjoint frame ranges, each within one clip of `window`."""
    if not groups:
        return []
    attention = np.array(hypothesis.attention)
    boundaries = find_token_boundaries(attention)
    peaks = [
        start + int(row[start:end].argmax())
        for row, start, end in zip(attention, boundaries, boundaries[1:], strict=False)
    ]
    words: list[AlignedWord] = []
    for group in groups:
        first_peak, last_peak = peaks[group.start], peaks[group.spoken_end - 1]
        start = _convert_frame(max(boundaries[group.start], first_peak - _MAX_LEAD_FRAMES))
        max_end = max(last_peak + _MAX_LAG_FRAMES, first_peak + _LETTER_FRAMES * len(group.text))
        end = _convert_frame(min(boundaries[group.end], max_end))
        start = min(max(start, words[-1].end if words else 0), len(window.frames) - 1)
        centre = _convert_frame((first_peak + last_peak) / 2)
        start, end = _trim_to_speech(window, start, max(end, start + 1), centre)
        log_probabilities = hypothesis.log_probabilities[group.start : group.end]
        words.append(AlignedWord(group.text, start, end, log_probabilities, group.start))
    return _move_stranded_words(window, words)


def _move_stranded_words(window: Window, words: list[AlignedWord]) -> list[AlignedWord]:
    """Move a sentence's first word up to its second, if it was aligned before a gap.

    The token that starts a sentence also attends to the end of the previous one, and to any speech
    that the decoder skips.
    """
    for index, (word, following) in enumerate(pairwise(words)):
        is_first = index == 0 or words[index - 1].text.endswith(SENTENCE_ENDINGS)
        gap = slice(word.end, following.start)
        has_skipped = window.is_speech[gap].sum() >= 2 * _MIN_STRANDED_GAP_FRAMES
        pause = window.frames[following.start] - window.frames[word.end - 1]
        is_inaudible = window.is_speech[word.start : word.end].sum() < _MIN_WORD_FRAMES
        is_stranded = is_inaudible and pause >= _MIN_STRANDED_GAP_FRAMES
        if is_first and word.text[-1].isalnum() and (has_skipped or is_stranded):
            end = max(following.start, word.start + 1)
            start = max(end - _MOVED_WORD_FRAMES, word.start)
            start, end = _trim_to_speech(window, start, end, end - 1)
            words[index] = word._replace(start=start, end=end)
    return words


def _convert_frame(encoder_frame: float) -> int:
    return round(float(encoder_frame) * ENCODER_FRAME_SAMPLES / FRAME_SAMPLES)


def _trim_to_speech(window: Window, start: int, end: int, centre: int) -> tuple[int, int]:
    """Return the part of a frame range that is in the clip of `centre`, and is speech if any is."""
    centre = min(max(centre, start), end - 1, len(window.frames) - 1)
    clip = next(clip for clip in window.clips if centre < clip.stop)
    start, end = max(start, clip.start), min(end, clip.stop)
    if len(speech_frames := np.flatnonzero(window.is_speech[start:end])):
        return start + int(speech_frames[0]), start + int(speech_frames[-1]) + 1
    return start, end
