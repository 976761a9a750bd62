"""The interface of a sound classifier, and the calibration of its scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harken.analysis.sound.embedding import SoundProjection
from harken.analysis.sound.labels import get_label

# Heuristics. Stored per-label thresholds are calibrated under these two weights.
_PARENT_LOGIT_WEIGHT = 0.3
_MEAN_LOGIT_WEIGHT = 0.8
_UNCALIBRATED_SCORE_THRESHOLD = 0.1  # Heuristic, for classifiers without thresholds.


@dataclass(eq=False)
class LabelSet:
    """A classifier's labels and calibration, which suffice to interpret its cached scores."""

    labels: list[str]
    thresholds: list[float] | None = None
    """The adjusted logit from which each label may be present, or None if uncalibrated."""

    def compute_margins(self, scores: np.ndarray) -> np.ndarray:
        """Return by how many logits each of `scores` [labels] exceeds its label's threshold."""
        if self.thresholds is None:
            return np.log(np.maximum(scores, 1e-9) / _UNCALIBRATED_SCORE_THRESHOLD)
        return compute_adjusted_logits(self.labels, scores) - self.thresholds


class WindowOutputs(NamedTuple):
    """A classifier's outputs for B windows of L steps."""

    step_scores: np.ndarray
    """Probabilities [B, L, labels]."""
    window_scores: np.ndarray
    """Probabilities [B, labels]."""
    step_features: np.ndarray
    """[B, L, D]"""


class SoundClassifier(LabelSet, ABC):
    """A model that scores every label in a window of audio."""

    projection: SoundProjection | None = None
    """From step features to embeddings. Only the shipped classifier has one."""

    @abstractmethod
    def score_windows(self, windows: np.ndarray) -> WindowOutputs:
        """Return the outputs for `windows` [B, samples]."""


def compute_adjusted_logits(labels: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Return the logits of `scores` [..., labels], adjusted by the parent's and the mean logit.

    A likely parent is evidence (drums imply music), while a dense mixture inflates every score.
    """
    clipped = scores.clip(1e-6, 1 - 1e-4)
    logits = np.log(clipped / (1 - clipped))
    columns = {name: column for column, name in enumerate(labels)}
    parents = [columns.get((*get_label(name).parents, name)[0], columns[name]) for name in labels]
    mean_logit = logits.mean(-1, keepdims=True)
    return logits + _PARENT_LOGIT_WEIGHT * logits[..., parents] - _MEAN_LOGIT_WEIGHT * mean_logit
