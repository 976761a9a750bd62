"""The sufficient statistics that every metric returns, and their aggregation into scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harken.metrics.arrays import FloatArray


class MetricStatistics(NamedTuple):
    """Additive statistics, so that one formula scores an item, a corpus or a resample."""

    names: tuple[str, ...]
    rows: FloatArray  # [items, K]
    formula: Callable[[FloatArray], FloatArray]  # From sums of rows [N, K] to scores [N, names].


def make_mean_statistics(name: str, scores: FloatArray) -> MetricStatistics:
    """Return the statistics of a metric whose corpus score is the mean of the item `scores`."""
    rows = np.column_stack([scores, np.ones(len(scores))])
    return MetricStatistics((name,), rows, lambda sums: sums[:, :1] / sums[:, 1:])


def score_items(metrics: Sequence[MetricStatistics]) -> list[dict[str, float]]:
    """Return each item's scores by name."""
    names = [name for metric in metrics for name in metric.names]
    scores = np.hstack([metric.formula(metric.rows) for metric in metrics])
    return [dict(zip(names, row, strict=True)) for row in scores.tolist()]


def score_corpus(metrics: Sequence[MetricStatistics]) -> dict[str, float]:
    """Return the scores by name of the corpus that consists of all items."""
    return score_items([m._replace(rows=m.rows.sum(axis=0)[None]) for m in metrics])[0]
