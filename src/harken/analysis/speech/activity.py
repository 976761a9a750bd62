"""Voice activity detection: the probability of speech and the level of each 32 ms frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harken.analysis.speech.silero import load_silero_session
from harken.media import RATE, windows
from harken.runs import find_runs

# As in Silero VAD.
FRAME_SAMPLES, _CONTEXT_SAMPLES, _STATE_SHAPE = 512, 64, (1, 1, 128)
_ONSET_PROBABILITY, _OFFSET_PROBABILITY = 0.5, 0.35
FRAME_SECONDS = FRAME_SAMPLES / RATE
# Heuristics.
_BLOCK_FRAMES = 1024
_MIN_SPEECH_FRAMES, _MAX_GAP_FRAMES = 4, 3
# The model misses quiet speech, so each frame gets a gain from the loudest frame near it.
_GAIN_RADIUS_FRAMES, _TARGET_LEVEL, _MAX_GAIN = 24, 0.1, 300


def count_frames(seconds: float) -> int:
    """Return the number of frames that is nearest to `seconds`."""
    return round(seconds / FRAME_SECONDS)


def compute_running_max(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of the non-negative `values` within `radius` indices of each one."""
    return sliding_window_view(np.pad(values, radius), 2 * radius + 1).max(1)


@dataclass(frozen=True, eq=False)
class VoiceActivity:
    """Values for consecutive frames, from the file's frame `first_frame` on."""

    first_frame: int
    probabilities: np.ndarray
    levels: np.ndarray
    """Standard deviations of the samples."""

    @cached_property
    def is_speech(self) -> np.ndarray:
        """A mask of the frames with speech, by hysteresis."""
        mask = np.zeros(len(self.probabilities), bool)
        for start, end in find_runs(self.probabilities >= _OFFSET_PROBABILITY, _MAX_GAP_FRAMES):
            has_onset = self.probabilities[start:end].max() >= _ONSET_PROBABILITY
            mask[start:end] = has_onset and end - start >= _MIN_SPEECH_FRAMES
        return mask

    def list_regions(self) -> list[tuple[float, float]]:
        """Return the start and end of each run of speech, in seconds from the file's start."""
        return [
            ((self.first_frame + start) * FRAME_SECONDS, (self.first_frame + end) * FRAME_SECONDS)
            for start, end in find_runs(self.is_speech)
        ]


class SpeechDetector:
    """Silero VAD. Raises ModelError if it cannot be loaded."""

    def __init__(self) -> None:
        self._session = load_silero_session()

    def detect_activity(self, blocks: Iterable[np.ndarray], first_frame: int = 0) -> VoiceActivity:
        """Return the activity in `blocks` of samples, which start at the frame `first_frame`."""
        probabilities, levels = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
        hidden, cell = np.zeros((2, *_STATE_SHAPE), np.float32)
        context, block_samples = (
            np.zeros(_CONTEXT_SAMPLES, np.float32),
            _BLOCK_FRAMES * FRAME_SAMPLES,
        )
        for _, block in windows(blocks, block_samples, block_samples):
            samples = np.pad(
                np.concatenate([context, block]), (0, -len(block) % FRAME_SAMPLES), "edge"
            )
            context = samples[-_CONTEXT_SAMPLES:]
            frames = sliding_window_view(samples, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
            frames = frames - frames.mean(1, keepdims=True)
            levels.append(frames[:, _CONTEXT_SAMPLES:].std(1))
            peak_levels = compute_running_max(levels[-1], _GAIN_RADIUS_FRAMES)
            gains = _TARGET_LEVEL / np.maximum(peak_levels, _TARGET_LEVEL / _MAX_GAIN)
            inputs = {"input": frames * gains[:, None], "h": hidden, "c": cell}
            block_probabilities, hidden, cell = self._session.run(None, inputs)
            probabilities.append(block_probabilities.ravel())
        return VoiceActivity(first_frame, np.concatenate(probabilities), np.concatenate(levels))
