"""Generating one caption from a sound classifier's scores."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from harken.captioning.decoding import search_captions
from harken.captioning.grounding import select_supported_caption
from harken.captioning.vocabulary import CaptionVocabulary
from harken.errors import UsageError
from harken.runtime.graphs import NetworkSpec
from harken.runtime.inference import load_network
from harken.runtime.weights import Checkpoint, find_weight_file, read_weight_file

# Heuristics.
_BEAM_COUNT = 3
_GROUNDED_BEAM_COUNTS = (1, 16)  # The wide search runs only if the greedy caption is unsupported.
_MAX_MISSING_LABEL_FRACTION = 0.2


class Captioner:
    """Runs the `captioner.safetensors` in `directory`."""

    def __init__(self, directory: Path, device: str) -> None:
        specs = make_captioner_specs(directory)
        self._settings = settings = specs[0].options
        self.labels: list[str] = settings["labels"]
        self.vocabulary, shape = CaptionVocabulary(settings["words"]), settings["shape"]
        self._encoder, self._decoder = (load_network(spec, device) for spec in specs)
        # A GRU starts from zeros in each layer, and a Transformer from an empty sequence.
        state_length = shape["layers"] if shape["decoder"] == "gru" else 0
        self._initial_state = np.zeros((1, state_length, shape["width"]), np.float32)

    def generate_caption(self, labels: Sequence[str], step_scores: np.ndarray) -> str:
        """Return a lower-case caption of [L, labels]. Raise UsageError if `labels` are too few."""
        resampled = resample_scores(step_scores, self._settings["steps"])
        features = np.pad(resampled, ((0, 0), (0, 1)))[:, self._match_columns(labels)]
        (memory,) = self._encoder(features[None].astype(np.float32))
        if not self._settings["grounded"]:
            return self._generate_candidates(memory, _BEAM_COUNT)[0]
        scores = dict(zip(self.labels, features.max(0).tolist(), strict=True))
        searches = (self._generate_candidates(memory, count) for count in _GROUNDED_BEAM_COUNTS)
        candidates = chain.from_iterable(searches)
        return select_supported_caption(candidates, scores, self._settings["rare"])

    def _generate_candidates(self, memory: np.ndarray, beam_count: int) -> list[str]:
        def decode_step(tokens: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            logits, state = self._decoder(tokens, memory.repeat(len(tokens), axis=0), state)
            return logits, state

        beams = search_captions(decode_step, self._initial_state, beam_count)
        return list(map(self.vocabulary.decode, beams))

    def _match_columns(self, classifier_labels: Sequence[str]) -> list[int]:
        """Return the index in `classifier_labels` of each of `self.labels`, or -1 if absent."""
        columns_by_name = {name: column for column, name in enumerate(classifier_labels)}
        columns = [columns_by_name.get(name, -1) for name in self.labels]
        if columns.count(-1) > _MAX_MISSING_LABEL_FRACTION * len(columns):
            raise UsageError(
                f"The sound classifier lacks {columns.count(-1)} of the {len(columns)} labels that "
                "the captioner reads. Set --ear to the classifier that it was trained with."
            )
        return columns


def resample_scores(step_scores: np.ndarray, step_count: int) -> np.ndarray:
    """Return [L, labels] max-pooled or repeated to [step_count, labels], preserving each peak."""
    return np.maximum.reduceat(step_scores, np.arange(step_count) * len(step_scores) // step_count)


def make_captioner_specs(directory: Path) -> list[NetworkSpec]:
    """Return the specifications of the encoder and the decoder of the captioner in `directory`."""
    settings = read_weight_file(directory, "captioner", "numpy")[0]["settings"]
    architecture = "{decoder}-{width}x{layers}x{steps}".format(**settings["shape"], **settings)
    return [
        NetworkSpec(
            f"caption {part}",
            f"{architecture}-caption-{part}",
            f"harken.captioning.network:Caption{part.title()}Network",
            Checkpoint(None, find_weight_file(directory, "captioner")),
            settings,
        )
        for part in ("encoder", "decoder")
    ]
