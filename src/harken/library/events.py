"""An inverted index of sound events, so that a query reads only the best events of its labels."""

from bisect import bisect_right

import numpy as np

# The maximum discount for a short event, which is harder to hear. Chosen on the development clips.
_SHORT_EVENT_PENALTY = 0.3
_SHORT_EVENT_SECONDS = 2  # Heuristic. The discount falls to 1/e at this duration.


class EventIndex:
    """The rows of events, by label and then by descending score."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray, durations: np.ndarray) -> None:
        discounts = _SHORT_EVENT_PENALTY * np.exp(durations / -_SHORT_EVENT_SECONDS, dtype="f4")
        self.scores = (scores * (1 - discounts)).astype(np.float16)
        """Each row's score, discounted if the event is short."""
        # The bits of a non-negative float have the order of its value.
        keys = labels.astype(np.uint64) << 48 | np.arange(len(labels), dtype=np.uint64)
        keys |= (~self.scores.view(np.uint16)).astype(np.uint64) << 32
        keys.sort()
        rows, boundaries = keys.astype(np.uint32), np.cumsum(np.bincount(labels))
        self._rows_by_label = np.split(rows, boundaries)

    def select_rows(
        self, label_weights: np.ndarray, min_score: float, max_count: int | None
    ) -> np.ndarray:
        """Return each label's best `max_count` rows with a weighted score of at least `min_score`.

        The result is sorted. Labels with the weight 0 are omitted.
        """
        selections = [np.empty(0, np.uint32)]
        for weight, rows in zip(label_weights.tolist(), self._rows_by_label, strict=False):
            if weight:
                count = bisect_right(rows, -min_score / weight, key=lambda row: -self.scores[row])
                selections.append(rows[:count][:max_count])
        return np.sort(np.concatenate(selections)).astype(int)
