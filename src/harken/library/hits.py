"""Arrays of scored intervals on the tables' timeline, and the operations that combine them."""

from collections.abc import Iterable

import numpy as np

HIT_TYPE = np.dtype(
    [
        ("start", "f8"),
        ("end", "f8"),
        ("score", "f8"),
        ("modality", "U6"),
        ("row", "i8"),
        ("phrase", "O"),
    ]
)
"""A match of a `Phrase` with a row of the modality's table."""
# All values are heuristic.
SIMULTANEITY_SECONDS = 1.0  # Intervals this close count as simultaneous.
_MIN_REMAINDER_SECONDS = 1.0  # Of an interval from which an exclusion was cut.


def concatenate_hits(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the hits of all `arrays`, of which there may be none."""
    return np.concatenate([np.empty(0, HIT_TYPE), *arrays])


def scale_scores(hits: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """Return a copy of `hits` whose scores are multiplied by `weights`."""
    scaled_hits = hits.copy()
    scaled_hits["score"] *= weights
    return scaled_hits


def select_best(scores: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the `max_count` highest `scores`, in no particular order."""
    if len(scores) <= max_count:
        return np.arange(len(scores))
    return np.argpartition(scores, -max_count)[-max_count:]


def find_overlaps(
    starts: np.ndarray, ends: np.ndarray, windows: np.ndarray, margin: float = 0
) -> np.ndarray:
    """Return whether each interval comes within `margin` seconds of any of the hits `windows`."""
    order = np.argsort(windows["start"])
    latest_ends = np.r_[-np.inf, np.maximum.accumulate(windows["end"][order] + margin)]
    return latest_ends[np.searchsorted(windows["start"][order] - margin, ends)] > starts


def join_hits(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return each `left` hit that is simultaneous with a `right` one, with their scores' product.

    A shot takes the place and identity of the other hit, which is usually more precise.
    """
    if not len(left) or not len(right):
        return left[:0]
    right = right[np.argsort(-right["score"], kind="stable")]
    overlaps = (left["start"][:, None] < right["end"] + SIMULTANEITY_SECONDS) & (
        right["start"] - SIMULTANEITY_SECONDS < left["end"][:, None]
    )
    is_joined = overlaps.any(1)
    left, partners = left[is_joined], right[overlaps.argmax(1)[is_joined]]
    joined = np.where(left["modality"] == "visual", partners, left)
    joined["score"] = left["score"] * partners["score"]
    start, end = (
        np.maximum(left["start"], partners["start"]),
        np.minimum(left["end"], partners["end"]),
    )
    is_cut = (joined["modality"] == "sound") & (end - start >= _MIN_REMAINDER_SECONDS)
    joined["start"][is_cut], joined["end"][is_cut] = start[is_cut], end[is_cut]
    return joined


def subtract_hits(hits: np.ndarray, exclusions: np.ndarray) -> np.ndarray:
    """Return `hits` outside `exclusions`. A sound or a shot keeps its longest remaining piece."""
    is_affected = find_overlaps(hits["start"], hits["end"], exclusions)
    exclusions = exclusions[np.argsort(exclusions["start"])]
    starts, ends = exclusions["start"], np.maximum.accumulate(exclusions["end"])
    hits, is_retained = hits.copy(), ~is_affected
    first_cuts, end_cuts = (
        ends.searchsorted(hits["start"], "right"),
        starts.searchsorted(hits["end"]),
    )
    hit_starts, hit_ends = hits["start"], hits["end"]
    for index in np.flatnonzero(is_affected & (hits["modality"] != "speech")).tolist():
        cuts = np.s_[first_cuts[index] : end_cuts[index]]
        piece_starts = [hit_starts[index], *ends[cuts].tolist()]
        pieces = zip(piece_starts, [*starts[cuts].tolist(), hit_ends[index]], strict=True)
        start, end = max(pieces, key=lambda piece: piece[1] - piece[0])
        hit_starts[index], hit_ends[index] = start, end
        is_retained[index] = end - start >= _MIN_REMAINDER_SECONDS
    return hits[is_retained]
