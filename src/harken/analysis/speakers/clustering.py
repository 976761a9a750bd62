"""Grouping step embeddings by speaker: average-linkage clustering, then Viterbi resegmentation."""

from itertools import pairwise

import numpy as np

from harken.analysis.speakers.encoder import STEP_SECONDS
from harken.analysis.speakers.viterbi import decode_speakers
from harken.vectors import normalize_rows

# `python -m benchmarks speech.speakers --dev` chose these. Similarities are cosines.
_WINDOW_STEPS = 10
_INITIAL_SIMILARITY = 0.6
# The cost of a change of speaker within speech, and after a pause. The high costs keep noise from
# becoming a speaker. Once the speakers are known, the low ones recover short turns.
_CLUSTERING_COSTS, _REFINING_COSTS, _REFINING_PASSES = (2.0, 0.3), (0.35, 0.15), 2
# Two clusters merge above a similarity that rises with the number of times that they alternate.
# Voices in one room are similar and take turns, whereas one voice in two rooms seldom alternates.
_CHANGE_COUNTS, _MERGE_SIMILARITIES = (2, 6), (0.55, 0.85)
_NOISE_SECONDS = 4.0  # The duration at which half of an embedding's variance is noise.
_MIN_SPEAKER_SECONDS = 4.0
_MAX_CLUSTERS = 256  # Bounds the similarity matrix, however long the recording is.
_MAX_SPEAKERS = 64


def cluster_steps(steps: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return a label for each of the ascending `steps`, which is the same for the same speaker."""
    is_after_pause = np.diff(steps, prepend=steps[0] - 2) > 1
    scale = np.linalg.norm(embeddings, axis=1).mean() + 1e-12

    def assign_steps(centroids: np.ndarray, costs: tuple[float, float]) -> np.ndarray:
        change_costs = np.where(is_after_pause, costs[1], costs[0])
        return decode_speakers(embeddings @ (normalize_rows(centroids).T / scale), change_costs)

    centroids = _cluster_windows(np.add.reduceat(embeddings, _list_window_starts(is_after_pause)))
    while True:
        labels = assign_steps(centroids, _CLUSTERING_COSTS)
        if len(merged := _merge_speakers(labels, embeddings)) == len(centroids):
            break
        centroids = merged
    for _ in range(_REFINING_PASSES):
        labels = assign_steps(_sum_clusters(labels, embeddings), _REFINING_COSTS)
    return labels


def _sum_clusters(labels: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return the sum of `embeddings` for each distinct label, in ascending order."""
    return np.array([embeddings[labels == label].sum(0) for label in np.unique(labels)])


def _list_window_starts(is_after_pause: np.ndarray) -> np.ndarray:
    """Return the rows that divide each run of steps into equal windows of about _WINDOW_STEPS."""
    return np.concatenate(
        [
            np.linspace(start, end, max(round((end - start) / _WINDOW_STEPS), 1), False, dtype=int)
            for start, end in pairwise([*np.flatnonzero(is_after_pause), len(is_after_pause)])
        ]
    )


def _cluster_windows(windows: np.ndarray) -> np.ndarray:
    """Return the sum of each cluster of `windows`. There are usually more than speakers."""
    sums, weights = windows[:0], np.zeros(0, np.float32)
    for start in range(0, len(windows), _MAX_CLUSTERS):
        batch = windows[start : start + _MAX_CLUSTERS]
        sums = np.concatenate([sums, batch])
        weights = np.concatenate([weights, np.linalg.norm(batch, axis=1) + 1e-12])
        sums, weights = _link_clusters(sums, weights, _MAX_CLUSTERS, np.inf)
    return _link_clusters(sums, weights, _MAX_SPEAKERS, _INITIAL_SIMILARITY)[0]


def _link_clusters(
    sums: np.ndarray, weights: np.ndarray, max_count: int, min_similarity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the most similar pair until at most `max_count` remain, none at `min_similarity`.

    The product of two clusters' means is the weighted mean similarity of their windows.
    """
    means, is_active = sums / weights[:, None], np.ones(len(sums), bool)
    similarities = means @ means.T
    np.fill_diagonal(similarities, -np.inf)
    for count in range(len(sums), 1, -1):
        first, second = divmod(int(similarities.argmax()), len(sums))
        if count <= max_count and similarities[first, second] < min_similarity:
            break
        sums[first] += sums[second]
        weights[first] += weights[second]
        means[first], is_active[second] = sums[first] / weights[first], False
        row = np.where(is_active, means @ means[first], -np.inf)
        row[first] = -np.inf
        similarities[first] = similarities[:, first] = row
        similarities[second] = similarities[:, second] = -np.inf
    return sums[is_active], weights[is_active]


def _count_changes(runs: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return how often each pair of clusters alternates in `runs`, ignoring all other clusters."""
    counts, last_indices = np.zeros((cluster_count, cluster_count)), np.full(cluster_count, -1)
    for index, cluster in enumerate(runs):
        counts[cluster] += last_indices > last_indices[cluster]
        last_indices[cluster] = index
    return counts + counts.T


def _merge_speakers(labels: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return each cluster's sum of `embeddings`, after merging those that could be one speaker."""
    labels = np.unique_inverse(labels).inverse_indices
    seconds = np.bincount(labels) * STEP_SECONDS
    sums = _sum_clusters(labels, embeddings)
    runs = labels[np.diff(labels, prepend=-1) != 0]
    while len(sums) > 1:
        # The embedding of little speech is noisy, which lowers its similarity to its own speaker.
        corrected = normalize_rows(sums) * np.sqrt(1 + _NOISE_SECONDS / seconds)[:, None]
        thresholds = np.interp(_count_changes(runs, len(sums)), _CHANGE_COUNTS, _MERGE_SIMILARITIES)
        similarities = corrected @ corrected.T
        np.fill_diagonal(similarities, -np.inf)
        candidates = np.where(similarities >= thresholds, similarities, -np.inf)
        first, second = divmod(int(candidates.argmax()), len(sums))
        if candidates[first, second] == -np.inf:
            if seconds[second := int(seconds.argmin())] >= _MIN_SPEAKER_SECONDS:
                break
            first = int(similarities[second].argmax())
        sums[first] += sums[second]
        seconds[first] += seconds[second]
        sums, seconds = np.delete(sums, second, 0), np.delete(seconds, second)
        runs = np.where(runs == second, first, runs)
        runs -= runs > second
    return sums
