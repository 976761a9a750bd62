"""Compact embeddings of each second of audio, with which enrolled sounds are compared."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harken.analysis.time_steps import STEP_SAMPLES
from harken.runtime.weights import read_weight_file

PROJECTION_KIND = "sound_projection"
EMBEDDING_SIZE = 128
SEGMENT_STEPS = 4
SEGMENT_DTYPE = np.dtype([("step", "<i4"), ("level", "<f2"), ("vector", "i1", EMBEDDING_SIZE)])
"""A segment's first step, its RMS relative to its window's loudest step, and its embedding."""
# Heuristic: -26 dB. The features of a quieter segment mostly describe the rest of its window.
_MIN_RELATIVE_LEVEL = 0.05


def pool_segments(
    samples: np.ndarray, step_features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first steps, relative levels and features of a window's audible segments.

    A segment's features are the mean of `step_features` [L, D], weighted by each step's level.
    """
    padded = np.pad(samples, (0, -len(samples) % STEP_SAMPLES))
    weights = padded.reshape(-1, STEP_SAMPLES).std(1) + 1e-12
    starts = np.arange(0, len(weights), SEGMENT_STEPS)
    features = np.add.reduceat(step_features[: len(weights)] * weights[:, None], starts)
    features /= np.add.reduceat(weights, starts)[:, None]
    levels = np.maximum.reduceat(weights, starts) / weights.max()
    is_audible = levels >= _MIN_RELATIVE_LEVEL
    return starts[is_audible], levels[is_audible], features[is_audible]


@dataclass(frozen=True)
class SoundProjection:
    """A whitening of one classifier's step features: `mean` [D] and `matrix` [D, size]."""

    mean: np.ndarray
    matrix: np.ndarray

    def embed_window(
        self, first_step: int, samples: np.ndarray, step_features: np.ndarray
    ) -> np.ndarray:
        """Return a SEGMENT_DTYPE row for each audible segment of the window at `first_step`."""
        starts, levels, features = pool_segments(samples, step_features)
        vectors = (features - self.mean) @ self.matrix
        segments = np.empty(len(starts), SEGMENT_DTYPE)
        segments["step"], segments["level"] = first_step + starts, levels
        segments["vector"] = (127 * vectors / np.abs(vectors).max(1, keepdims=True)).round()
        return segments


def load_projection(directory: Path) -> SoundProjection:
    """Return the projection in `directory`. Raise ModelError if it is missing or damaged."""
    tensors = read_weight_file(directory, PROJECTION_KIND, "numpy")[1]
    return SoundProjection(tensors["mean"], tensors["matrix"].astype(np.float32))
