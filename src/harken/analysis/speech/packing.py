"""Packing speech into Whisper's 30 s windows, without the silence between it.

A window is a list of the file's 32 ms frames, so every time in it maps back to the file.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from harken.analysis.speech.activity import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    VoiceActivity,
    compute_running_max,
    count_frames,
)
from harken.media import SampleBuffer
from harken.runs import find_runs

# Heuristics, all in frames.
MAX_WINDOW_FRAMES, _MIN_CUT_FRAME = count_frames(29.7), count_frames(24)
_PADDING_FRAMES = count_frames(0.13)  # Always kept on each side of speech.
# Sound this near to speech, and at least this fraction of its peak level, may be missed speech.
_MARGIN_FRAMES, _MAX_BRIDGED_FRAMES, _MIN_RELATIVE_LEVEL = count_frames(0.3), count_frames(2), 0.07
_MIN_PASSAGE_PAUSE_FRAMES, _MAX_PASSAGE_PAUSE_FRAMES = count_frames(0.35), count_frames(1)
_MIN_PASSAGE_FRAMES = count_frames(2)
# Heuristic levels. Whisper skips a passage that is far quieter than its neighbours.
_TARGET_PEAK_LEVEL, _MAX_LEVEL_RATIO, _MIN_LEVEL = 0.2, 2, 1e-7


@dataclass(frozen=True, eq=False)
class Window:
    """Arrays with one entry for each packed frame."""

    frames: np.ndarray
    """Ascending indices of the file's frames."""
    samples: np.ndarray
    probabilities: np.ndarray
    is_speech: np.ndarray

    def select_frames(self, mask: np.ndarray) -> Window:
        """Return the window of the frames for which `mask` is true."""
        return Window(
            self.frames[mask], self.samples[mask], self.probabilities[mask], self.is_speech[mask]
        )

    @cached_property
    def clips(self) -> list[slice]:
        """The runs of frames that are consecutive in the file."""
        joins = np.flatnonzero(np.diff(self.frames) > 1) + 1
        return [slice(*pair) for pair in pairwise([0, *joins.tolist(), len(self.frames)])]

    @cached_property
    def passages(self) -> list[slice]:
        """A partition at the pauses where the speaker or the language may change."""
        starts, speech_frame_count = [0], 0
        for (start, end), (next_start, _) in pairwise(find_runs(self.is_speech)):
            speech_frame_count += end - start
            is_long = speech_frame_count >= _MIN_PASSAGE_FRAMES
            min_pause = _MIN_PASSAGE_PAUSE_FRAMES if is_long else _MAX_PASSAGE_PAUSE_FRAMES
            if self.frames[next_start] - self.frames[end - 1] > min_pause:
                steps = np.diff(self.frames[end - 1 : next_start + 1])
                starts.append(end + int(steps.argmax() if steps.max() > 1 else len(steps) // 2))
                speech_frame_count = 0
        return [slice(*pair) for pair in pairwise([*starts, len(self.frames)])]

    def build_mask(self, parts: Iterable[slice]) -> np.ndarray:
        """Return a mask of the frames in any of `parts`."""
        mask = np.zeros(len(self.frames), bool)
        for part in parts:
            mask[part] = True
        return mask

    def get_times(self, start: int, end: int) -> tuple[float, float]:
        """Return the file's times, in seconds, of the packed frames from `start` to `end`."""
        first, last = self.frames[[start, end - 1]].tolist()
        return round(first * FRAME_SECONDS, 2), round((last + 1) * FRAME_SECONDS, 2)

    def normalize_samples(self) -> np.ndarray:
        """Return the flat samples at a standard level, with quiet passages amplified."""
        centred = self.samples - self.samples.mean()
        levels = np.maximum(centred.std(1), _MIN_LEVEL)
        for passage in self.passages:
            level = min(levels.max(), _MAX_LEVEL_RATIO * levels[passage].max())
            centred[passage] *= _TARGET_PEAK_LEVEL / level
        return centred.ravel()


def plan_windows(activity: VoiceActivity) -> list[np.ndarray]:
    """Return each window's indices into `activity`. Together they hold each speech frame once."""
    if not activity.is_speech.any():
        return []
    indices, windows = np.flatnonzero(_select_frames(activity)), []
    cut_scores = _score_cuts(activity)
    while len(indices) > MAX_WINDOW_FRAMES:
        candidates = indices[_MIN_CUT_FRAME : MAX_WINDOW_FRAMES + 1]
        cut = _MIN_CUT_FRAME + int(cut_scores[candidates].argmax())
        windows.append(indices[:cut])
        indices = indices[cut:]
    return [window for window in (*windows, indices) if activity.is_speech[window].any()]


def read_window(buffer: SampleBuffer, activity: VoiceActivity, indices: np.ndarray) -> Window:
    """Return the window for one result of `plan_windows`. Read the windows in order."""
    frames, samples = activity.first_frame + indices, np.zeros((len(indices), FRAME_SAMPLES), "f4")
    window = Window(frames, samples, activity.probabilities[indices], activity.is_speech[indices])
    for clip in window.clips:
        first, last = frames[clip][[0, -1]].tolist()
        clip_samples = buffer.read(first * FRAME_SAMPLES, (last + 1) * FRAME_SAMPLES)
        samples[clip].flat[: len(clip_samples)] = clip_samples
    return window


def _select_frames(activity: VoiceActivity) -> np.ndarray:
    """Return a mask of the speech, the loud frames near it, and some padding."""
    is_speech, levels = activity.is_speech, activity.levels
    is_near = compute_running_max(is_speech, _MARGIN_FRAMES)
    for start, end in find_runs(is_speech, _MAX_BRIDGED_FRAMES):
        is_near[start:end] = True
    speech_levels = compute_running_max(levels * is_speech, _MAX_BRIDGED_FRAMES // 2)
    is_loud = levels > _MIN_RELATIVE_LEVEL * speech_levels
    return compute_running_max(is_speech | is_near & is_loud, _PADDING_FRAMES)


def _score_cuts(activity: VoiceActivity) -> np.ndarray:
    """Return how suitable each frame is to start a window: best in a long pause, or else quiet."""
    levels = compute_running_max(activity.levels, 1)
    scores = -levels / max(levels.max(), _MIN_LEVEL) - activity.probabilities
    for start, end in find_runs(~activity.is_speech):
        margin = min(_PADDING_FRAMES, (end - start) // 2)
        scores[start + margin : end - margin + 1] += min(end - start, _MAX_PASSAGE_PAUSE_FRAMES)
    return scores
