"""Bootstrap resampling (Koehn, 2004): intervals of a score, and of a paired difference."""

import numpy as np

from harken.evaluation.results import Bounds, Comparison, Interval
from harken.metrics.aggregation import MetricStatistics
from harken.metrics.arrays import FloatArray

RESAMPLE_COUNT = 1000  # From the paper.
SEED = 0
_PERCENTILES = (2.5, 97.5)

type Resamples = dict[str, FloatArray]
"""By metric, the score of the items themselves, then that of each resample."""


def resample_scores(metrics: list[MetricStatistics]) -> Resamples:
    """Return the scores of seeded resamples, which are the same for any system on those items."""
    rows = np.hstack([metric.rows for metric in metrics])
    item_count, rng = len(rows), np.random.default_rng(SEED)
    resamples = (rng.integers(item_count, size=item_count) for _ in range(RESAMPLE_COUNT))
    sums = [rows.sum(axis=0), *(np.bincount(r, minlength=item_count) @ rows for r in resamples)]
    parts = np.hsplit(np.array(sums), np.cumsum([metric.rows.shape[1] for metric in metrics])[:-1])
    scores = np.hstack([metric.formula(part) for metric, part in zip(metrics, parts, strict=True)])
    return dict(zip((name for metric in metrics for name in metric.names), scores.T, strict=True))


def compute_intervals(system: Resamples) -> dict[str, Bounds]:
    """Return each metric's 95% percentile interval."""
    return {
        name: Bounds(*np.percentile(s[1:], _PERCENTILES).tolist()) for name, s in system.items()
    }


def compare_systems(system: Resamples, baseline: Resamples) -> Comparison:
    """Return each metric's interval for `system` minus `baseline`."""
    comparison = {}
    for name, scores in system.items():
        differences = scores - baseline[name]
        observed, resampled = float(differences[0]), differences[1:]
        low, high = np.percentile(resampled, _PERCENTILES).tolist()
        extreme_count = int(np.count_nonzero(np.abs(resampled - resampled.mean()) >= abs(observed)))
        p_value = (extreme_count + 1) / (RESAMPLE_COUNT + 1)
        comparison[name] = Interval(float(baseline[name][0]), observed, low, high, p_value)
    return comparison
