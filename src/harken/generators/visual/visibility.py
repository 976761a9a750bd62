"""A classifier of whether frames can answer a question. They cannot show a name, price or motive.

It is kernel ridge regression on the sentence embeddings of model-written example questions.
"""

import csv
from pathlib import Path
from random import Random

import numpy as np

from harken.cache import CacheEntry, get_label_cache
from harken.runtime.hub import SENTENCE_ENCODER, compute_model_fingerprint
from harken.runtime.text_embedding import TextEmbedder

_EXAMPLES_PATH = Path(__file__).with_name("visibility_examples.tsv")
# Both classes get the same subjects, so that only what is asked about a subject is predictive.
_SUBJECTS = {
    "person": "man,woman,boy,girl,baby,lady,guy,kid,driver,player,singer,chef,worker,speaker,"
    "man in the red shirt,person wearing black,woman with long hair",
    "animal": "dog,cat,horse,bird,cow,puppy,duck,goat,lion,fish,chicken,sheep",
    "thing": "car,truck,bike,boat,plane,train,guitar,piano,house,machine,phone,clock,cake,bag,toy",
}
_SAMPLES_PER_TEMPLATE = 4  # All three values are heuristic.
_KERNEL_SHARPNESS = 1.0
_REGULARISATION = 0.1


class VisibilityClassifier:
    """Scores questions. It is fitted on first use, and cached."""

    def __init__(self, embedder: TextEmbedder) -> None:
        self._embedder = embedder
        sources: tuple[str | Path, ...] = SENTENCE_ENCODER, _EXAMPLES_PATH
        fingerprints = map(compute_model_fingerprint, sources)
        settings = _SUBJECTS, _SAMPLES_PER_TEMPLATE, _KERNEL_SHARPNESS, _REGULARISATION
        self._model = get_label_cache().get_or_compute(self._fit_model, *fingerprints, settings)

    def score_question(self, question: str) -> float:
        """Return about 1 if frames can answer `question`, and about -1 if they cannot."""
        kernel = _compute_kernel(self._embed_questions([question]), self._model["embeddings"])
        return float(kernel[0] @ self._model["weights"])

    def _embed_questions(self, questions: list[str]) -> np.ndarray:
        return self._embedder([question.rstrip("?.! ") + "?" for question in questions])

    def _fit_model(self) -> CacheEntry:
        rng, targets = Random(0), {}
        with _EXAMPLES_PATH.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                for _ in range(_SAMPLES_PER_TEMPLATE):
                    subjects = {key: rng.choice(text.split(",")) for key, text in _SUBJECTS.items()}
                    targets[row["question"].format(**subjects)] = 2 * int(row["is_visible"]) - 1
        embeddings = self._embed_questions(list(targets))
        kernel = _compute_kernel(embeddings, embeddings) + _REGULARISATION * np.eye(len(targets))
        return {"embeddings": embeddings, "weights": np.linalg.solve(kernel, [*targets.values()])}


def _compute_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the radial basis function kernel between two sets of unit vectors."""
    return np.exp(_KERNEL_SHARPNESS * (first @ second.T - 1))
