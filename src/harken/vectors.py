"""Arithmetic on arrays of embeddings."""

import numpy as np

_MIN_NORM = 1e-9  # Far below any real embedding's norm.


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return float32 `vectors` [..., D] with unit length. A zero vector stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(_MIN_NORM)
