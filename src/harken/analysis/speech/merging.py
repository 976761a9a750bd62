"""Merging similar adjacent frames inside Whisper's encoder, whose time grows with their number.

A merged frame is the mean of its parts. Attention adds the logarithm of its size to its score, so
merging equal frames changes nothing (proportional attention, as in Bolya et al.'s Token Merging).
"""

from typing import NamedTuple

import numpy as np

_MIN_MAGNITUDE = 1e-6  # Avoids a division by zero.


class Frames(NamedTuple):
    """Consecutive encoder frames."""

    states: np.ndarray
    """[frames, width]"""
    sizes: np.ndarray
    """The number of 20 ms frames of which each state is the mean."""


def merge_frames(frames: Frames, max_count: int) -> Frames:
    """Return `frames`, reduced to `max_count`, which is positive, if there are more."""
    states, sizes = frames
    while (excess_count := len(sizes) - max_count) > 0:
        firsts = _select_pairs(_compute_merge_costs(states, sizes), excess_count)
        pair_sizes = sizes[firsts] + sizes[firsts + 1]
        fractions = (sizes[firsts + 1] / pair_sizes).astype(states.dtype)[:, None]
        means = states[firsts] + fractions * (states[firsts + 1] - states[firsts])
        states, sizes = np.delete(states, firsts + 1, 0), np.delete(sizes, firsts + 1)
        indices = firsts - np.arange(len(firsts))
        states[indices], sizes[indices] = means, pair_sizes
    return Frames(states, sizes)


def _compute_merge_costs(states: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return Ward's cost for each adjacent pair, by the cosine of the standardized states."""
    vectors = states - states.mean(0)
    vectors /= np.sqrt(np.square(vectors).mean(0)) + _MIN_MAGNITUDE
    norms = np.sqrt(np.vecdot(vectors, vectors)) + _MIN_MAGNITUDE
    cosines = np.vecdot(vectors[:-1], vectors[1:]) / (norms[:-1] * norms[1:])
    return (1 - cosines) * sizes[:-1] * sizes[1:] / (sizes[:-1] + sizes[1:])


def _select_pairs(costs: np.ndarray, max_count: int) -> np.ndarray:
    """Return the ascending first indices of disjoint pairs among the `max_count` cheapest."""
    firsts: set[int] = set()
    for index in np.argsort(costs)[:max_count].tolist():
        if index - 1 not in firsts and index + 1 not in firsts:
            firsts.add(index)
    return np.array(sorted(firsts))
