"""NumPy operations on ragged data, stored as concatenated groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
Int16Array = NDArray[np.int16]
HashArray = NDArray[np.uint64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]


def compute_offsets(sizes: IntArray) -> IntArray:
    """Return the start index of each group, given the `sizes` of concatenated groups."""
    return np.cumsum(sizes) - sizes


def expand_groups(sizes: IntArray) -> tuple[IntArray, IntArray]:
    """Return each element's group index and its position in the group, given the group `sizes`."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return groups, np.arange(len(groups)) - compute_offsets(sizes)[groups]


def mark_run_starts(values: NDArray[Any]) -> BoolArray:
    """Return a mask of the first element of each run of equal `values`."""
    mask = np.ones(len(values), bool)
    mask[1:] = values[1:] != values[:-1]
    return mask


def sort_unique(values: IntArray) -> IntArray:
    """Return `np.unique(values)` without its import of `numpy.ma`, which dominates the run time."""
    sorted_values = np.sort(values)
    return sorted_values[mark_run_starts(sorted_values)]


def search_keys(sorted_keys: NDArray[Any], queries: NDArray[Any]) -> tuple[IntArray, IntArray]:
    """Return the indices of the `queries` that are in `sorted_keys`, and their indices there."""
    key_indices = np.searchsorted(sorted_keys, queries)
    in_range = np.flatnonzero(key_indices < len(sorted_keys))
    hits = in_range[sorted_keys[key_indices[in_range]] == queries[in_range]]
    return hits, key_indices[hits]


def join_equal_values(left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
    """Return the index pairs of an inner join, ordered by left index and then by right index."""
    order = np.argsort(right, kind="stable")
    sorted_right = right[order]
    run_starts = np.flatnonzero(mark_run_starts(sorted_right))
    hits, runs = search_keys(sorted_right[run_starts], left)
    groups, positions = expand_groups(np.diff(run_starts, append=len(right))[runs])
    return hits[groups], order[run_starts[runs][groups] + positions]
