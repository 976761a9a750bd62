"""ROUGE-L (Lin, 2004), from the maximum precision and the maximum recall over the references."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from harken.metrics.aggregation import MetricStatistics, make_mean_statistics

_BETA_SQUARED = 1.2**2  # From pycocoevalcap.


def compute_rouge(items: Sequence[Sequence[str]]) -> MetricStatistics:
    """Return ROUGE-L's statistics. Each item is a tokenised hypothesis and then its references."""
    return make_mean_statistics("rouge_l", np.array([_score_item(item) for item in items]))


def _score_item(item: Sequence[str]) -> float:
    # As in pycocoevalcap, and unlike the other metrics, a token such as "1 1/2" is not split.
    hypothesis, *references = (sentence.split(" ") for sentence in item)
    lcs_lengths = [LCSseq.similarity(hypothesis, reference) for reference in references]
    if not (precision := max(lcs_lengths) / len(hypothesis)):
        return 0.0
    recall = max(length / len(words) for length, words in zip(lcs_lengths, references, strict=True))
    return (1 + _BETA_SQUARED) * precision * recall / (recall + _BETA_SQUARED * precision)
