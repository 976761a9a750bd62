"""The best sequence of speakers when each change of speaker has a cost."""

import numpy as np


def decode_speakers(scores: np.ndarray, change_costs: np.ndarray) -> np.ndarray:
    """Return the column for each row of `scores` [N, speakers] that maximises the total score.

    `change_costs[i]` is subtracted if row i has another column than row i - 1. N is at least 1.
    """
    totals = scores[0]
    leaders, is_change = np.zeros(len(scores), int), np.zeros(scores.shape, bool)
    for index in range(1, len(scores)):
        leaders[index] = totals.argmax()
        total_after_change = totals[leaders[index]] - change_costs[index]
        is_change[index] = total_after_change > totals
        totals = np.maximum(totals, total_after_change) + scores[index]
    columns = np.full(len(scores), totals.argmax())
    for index in range(len(scores) - 1, 0, -1):
        columns[index - 1] = leaders[index] if is_change[index, columns[index]] else columns[index]
    return columns
