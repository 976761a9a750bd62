"""Estimating whether a phrase describes a sound or a picture, from its sentence embedding."""

from pathlib import Path

import numpy as np

from harken.analysis.sound.labels import read_tsv_rows
from harken.cache import CacheEntry, get_label_cache
from harken.runtime.hub import SENTENCE_ENCODER, compute_model_fingerprint
from harken.runtime.text_embedding import TextEmbedder

_RIDGE_PENALTY = 0.5  # Heuristic.
_LOGIT_SCALE = 4.0  # Heuristic. An output of 0.5, between the targets -1 and 1, becomes 0.88.


class IntentClassifier:
    """A ridge regression on the model-written phrases of `intent_examples.tsv`, fitted once."""

    def __init__(self, embedder: TextEmbedder) -> None:
        rows = read_tsv_rows(Path(__file__).with_name("intent_examples.tsv"))

        def fit_weights() -> CacheEntry:
            features = embedder([phrase for row in rows for phrase in row])
            kernel = features @ features.T + _RIDGE_PENALTY * np.eye(len(features))
            return {"weights": features.T @ np.linalg.solve(kernel, np.tile([1, -1], len(rows)))}

        key = "intent", compute_model_fingerprint(SENTENCE_ENCODER), _RIDGE_PENALTY, rows
        self._weights = get_label_cache().get_or_compute(fit_weights, *key)["weights"]

    def compute_sound_probability(self, embedding: np.ndarray) -> float:
        """Return a value near 1 for "a cow mooing", near 0 for "a brown cow", or in between."""
        return float(1 / (1 + np.exp(-_LOGIT_SCALE * embedding @ self._weights)))
