"""Score captions and dialogue answers against references."""

from harken.evaluation.reports import format_scores
from harken.evaluation.results import Bounds, Comparison, Interval, ItemScores, Scores, Subset
from harken.evaluation.scoring import score, score_systems, set_up_metric
from harken.metrics.fense import fluency_errors

__all__ = [
    "Bounds",
    "Comparison",
    "Interval",
    "ItemScores",
    "Scores",
    "Subset",
    "fluency_errors",
    "format_scores",
    "score",
    "score_systems",
    "set_up_metric",
]
