"""Runs of true values in a boolean mask, such as a sound's time steps or a caption's words."""

import numpy as np
from numpy.typing import ArrayLike


def find_runs(mask: ArrayLike, max_gap: int = 0) -> list[tuple[int, int]]:
    """Return each run's start and exclusive end, merging runs up to `max_gap` indices apart."""
    indices = np.flatnonzero(mask)
    is_start, is_end = np.ones((2, len(indices)), bool)
    is_start[1:] = is_end[:-1] = np.diff(indices) > max_gap + 1
    return list(zip(indices[is_start].tolist(), (indices[is_end] + 1).tolist(), strict=True))
