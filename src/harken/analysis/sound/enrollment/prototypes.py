"""An enrolled sound's mean embedding, and the scores that it gives to audio."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harken.analysis.sound.embedding import SEGMENT_STEPS
from harken.analysis.sound.enrollment.store import StoredSound
from harken.analysis.sound.labels import propagate_to_ancestors
from harken.analysis.sound.soundtrack import LIKELY_SCORE_THRESHOLD, Soundtrack
from harken.analysis.time_steps import STEP_SECONDS
from harken.vectors import normalize_rows

# Chosen on development clips (docs/results.md). A score is 0.5 at the similarity
# _BASE_THRESHOLD + _CONSISTENCY_WEIGHT * consistency: similar examples demand a closer match.
_BASE_THRESHOLD = 0.36
_CONSISTENCY_WEIGHT = 0.3
_LOGIT_SLOPE = 16.0
_SINGLE_EXAMPLE_CONSISTENCY = 0.3


@dataclass(frozen=True, eq=False)
class Prototype:
    """The sound `name`, with one unit embedding for each example clip."""

    name: str
    examples: np.ndarray

    @property
    def vector(self) -> np.ndarray:
        """The unit mean of the examples."""
        return normalize_rows(self.examples.mean(0))

    @property
    def consistency(self) -> float:
        """The mean cosine similarity between two different examples."""
        if len(self.examples) == 1:
            return _SINGLE_EXAMPLE_CONSISTENCY
        rows, columns = np.triu_indices(len(self.examples), 1)
        return float((self.examples @ self.examples.T)[rows, columns].mean())

    def score_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the score of each of `vectors` [N, D], or 0 where it is too low to report."""
        threshold = _BASE_THRESHOLD + _CONSISTENCY_WEIGHT * self.consistency
        logits = _LOGIT_SLOPE * (normalize_rows(vectors) @ self.vector - threshold)
        scores = 1 / (1 + np.exp(-logits))
        return np.where(scores >= LIKELY_SCORE_THRESHOLD, scores, 0)


def average_segments(segments: np.ndarray) -> np.ndarray:
    """Return the unit mean embedding of SEGMENT_DTYPE rows, in which loud ones dominate."""
    weights = segments["level"].astype(np.float32) ** 2
    return normalize_rows(weights @ normalize_rows(segments["vector"]))


def add_enrolled_labels(
    labels: Sequence[str], sounds: Sequence[Prototype | StoredSound]
) -> list[str]:
    """Return `labels`, followed by the names of `sounds` that are not among them."""
    return [*labels, *(sound.name for sound in sounds if sound.name not in labels)]


def add_enrolled_scores(
    soundtrack: Soundtrack, segments: np.ndarray, prototypes: Sequence[Prototype]
) -> Soundtrack:
    """Return `soundtrack` with a label for each of `prototypes`, scored on `segments`.

    A sound that is named after an existing label raises that label's scores.
    """
    labels = add_enrolled_labels(soundtrack.labels, prototypes)
    added_count = len(labels) - len(soundtrack.labels)
    step_scores = np.pad(soundtrack.step_scores, ((0, 0), (0, added_count)))
    starts = segments["step"] - round(soundtrack.start / STEP_SECONDS)
    steps = starts[:, None] + np.arange(SEGMENT_STEPS)
    is_inside = (steps >= 0) & (steps < len(step_scores))
    for prototype in prototypes:
        scores = np.broadcast_to(prototype.score_vectors(segments["vector"])[:, None], steps.shape)
        column = step_scores[:, labels.index(prototype.name)]
        np.maximum.at(column, steps[is_inside], scores[is_inside])
    return replace(
        soundtrack,
        labels=labels,
        margins=np.pad(soundtrack.margins, (0, added_count), constant_values=-np.inf),
        step_scores=propagate_to_ancestors(labels, step_scores),
        enrolled_labels=frozenset(prototype.name for prototype in prototypes),
    )
