"""The BiLSTM deletion tagger and its input features, in NumPy so that correction needs no torch."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from harken.correction.tokens import FUNCTION_WORDS, PAUSE, strip_pauses
from harken.runtime.weights import read_weight_file

WEIGHTS_KIND = "corrector"
# Heuristic: with a shortcut, a sentence skips the later layers if each |logit| is at least this.
EARLY_EXIT_LOGIT = 5.0
_MAX_BATCH_TOKEN_COUNT = 4096
# These values fix the layout of a trained embedding table.
_MAX_LAG, _MAX_RUN_LENGTH = 15, 4
_SUFFIX_IDS = {"ng": 1, "ly": 2, "ed": 3, "er": 4, "s": 5}
_HINT_SIZES = (2 * (len(_SUFFIX_IDS) + 1), *(_MAX_LAG + 1, 2 * _MAX_RUN_LENGTH + 1) * 4)
_NO_REPETITION = (0, 0, 0, 0)


class TaggerVocabulary:
    """Encodes tokens as embedding rows. The parameter names are keys in the weight file.

    `families` maps each word, by descending frequency, to the stem of it and its synonyms. The
    first `embedded` words have their own rows. `hints` adds suffix, pause and repetition features.
    """

    def __init__(self, families: dict[str, str], embedded: int, hints: bool) -> None:
        self.stems, self._has_hints = families, hints
        self._word_ids = dict(zip(families, range(1, embedded + 1), strict=False))
        self.feature_sizes = (embedded + 1, *(_HINT_SIZES if hints else ()))
        self._offsets = np.array([0, *accumulate(self.feature_sizes[:-1])])

    def get_content_stems(self, words: Sequence[str]) -> list[str]:
        """Return the stem of each word that is not a function word."""
        return [self.stems.get(word, word) for word in words if word not in FUNCTION_WORDS]

    def encode_sentences(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the embedding rows to sum for the concatenated tokens, as [tokens, features]."""
        ids: list[int] = []
        for tokens in sentences:
            words = strip_pauses(tokens)
            if not self._has_hints:
                ids += [self._word_ids.get(word, 0) for word in words]
                continue
            stem_features = iter(compute_repetition_features(self.get_content_stems(words)))
            word_features = compute_repetition_features(words)
            for token, word, features in zip(tokens, words, word_features, strict=True):
                suffix_id = _SUFFIX_IDS.get(word[-2:]) or _SUFFIX_IDS.get(word[-1], 0)
                ids += (self._word_ids.get(word, 0), 2 * suffix_id + (token[0] == PAUSE), *features)
                ids += _NO_REPETITION if word in FUNCTION_WORDS else next(stem_features)
        return np.array(ids).reshape(-1, len(self.feature_sizes)) + self._offsets


def compute_repetition_features(keys: Sequence[str]) -> list[tuple[int, ...]]:
    """Return the lag and run length code of each key's previous occurrence, then of its next."""
    features: list[tuple[int, ...]] = [_NO_REPETITION] * len(keys)
    last_indices: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key in last_indices:
            lag, start, end = index - last_indices[key], index, index + 1
            while end - start < lag and end < len(keys) and keys[end] == keys[end - lag]:
                end += 1
            while end - start < lag < start and keys[start - 1] == keys[start - 1 - lag]:
                start -= 1
            # A run as long as its lag is adjacent to its first occurrence, and has its own codes.
            run_code = min(end - start, _MAX_RUN_LENGTH) + _MAX_RUN_LENGTH * (end - start == lag)
            pair = min(lag, _MAX_LAG), run_code
            features[index], features[index - lag] = (*pair, 0, 0), features[index - lag][:2] + pair
        last_indices[key] = index
    return features


class Tagger:
    """The trained network in `directory`, dequantised to float32."""

    def __init__(self, directory: Path) -> None:
        header, tensors = read_weight_file(directory, WEIGHTS_KIND, "numpy")
        self.vocabulary = TaggerVocabulary(**header["settings"]["vocabulary"])
        self.tensors = {
            name: value * tensors[f"{name}.scale"] if value.dtype == np.int8 else value
            for name, value in tensors.items()
            if not name.endswith(".scale")
        }
        self.layers = [
            [_Lstm(self.tensors, f"layers.{index}.{{}}_l0{suffix}") for suffix in ("", "_reverse")]
            for index in range(header["settings"]["layers"])
        ]
        self.has_shortcut = "shortcut.weight" in self.tensors

    def predict_deletion_probabilities(
        self, sentences: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        """Return the probability of deletion for each token of each sentence."""
        results = [np.empty(0)] * len(sentences)
        for batch in _batch_by_descending_length(sentences):
            lengths = np.array([len(sentences[index]) for index in batch])
            rows = self.vocabulary.encode_sentences([sentences[index] for index in batch])
            probabilities = 0.5 + 0.5 * np.tanh(self._compute_logits(rows, lengths) / 2)
            for index, end, length in zip(batch, lengths.cumsum(), lengths, strict=True):
                results[index] = probabilities[end - length : end]
        return results

    def _compute_logits(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        # As in torch's PackedSequence, tokens are in time-major order without padding.
        steps, sentences = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        indices = (lengths.cumsum() - lengths)[sentences] + steps
        states = self.tensors["embedding.weight"][rows[indices].T].sum(0)
        logits = np.empty(len(rows), np.float32)
        for depth, (forward, backward) in enumerate(self.layers):
            sizes = np.bincount(steps)
            slices = list(map(slice, sizes.cumsum() - sizes, sizes.cumsum(), strict=True))
            inputs, states = states, np.empty((len(states), 2 * forward.width), np.float32)
            forward.run_steps(inputs, slices, states[:, : forward.width])
            backward.run_steps(inputs, slices[::-1], states[:, forward.width :])
            if self.has_shortcut and depth == 0:
                logits[indices] = early_logits = self._apply_head("shortcut", states)
                mask = np.isin(sentences, sentences[np.abs(early_logits) < EARLY_EXIT_LOGIT])
                states, steps, indices = states[mask], steps[mask], indices[mask]
        logits[indices] = self._apply_head("output", states)
        return logits

    def _apply_head(self, name: str, states: np.ndarray) -> np.ndarray:
        return states @ self.tensors[f"{name}.weight"][0] + self.tensors[f"{name}.bias"]


class _Lstm:
    """One direction. Sigmoid gates are prescaled to use the faster (1 + tanh(x / 2)) / 2."""

    def __init__(self, tensors: dict[str, np.ndarray], key_format: str) -> None:
        self.width = tensors[key_format.format("weight_hh")].shape[1]
        scales = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), self.width)
        self._input_weight = tensors[key_format.format("weight_ih")].T * scales
        self._state_weight = tensors[key_format.format("weight_hh")].T * scales
        bias = tensors[key_format.format("bias_ih")] + tensors[key_format.format("bias_hh")]
        self._bias = bias * scales

    def run_steps(self, inputs: np.ndarray, steps: Sequence[slice], outputs: np.ndarray) -> None:
        """Write the hidden states of the packed `inputs` to `outputs`, in the order of `steps`."""
        projected = inputs @ self._input_weight
        projected += self._bias
        max_size, size = max((step.stop - step.start for step in steps), default=0), 0
        state, cell = np.zeros((2, max_size, self.width), np.float32)
        for step in steps:
            gates = projected[step]
            continued_count, size = min(size, len(gates)), len(gates)
            gates[:continued_count] += state[:continued_count] @ self._state_weight
            np.tanh(gates, out=gates)
            # The input, forget, cell and output gates, named as in torch's documentation.
            i, f, g, o = gates.reshape(size, 4, -1).swapaxes(0, 1)
            cell[:size] = ((f + 1) * cell[:size] + (i + 1) * g) / 2
            outputs[step] = state[:size] = (o + 1) * np.tanh(cell[:size]) / 2


def _batch_by_descending_length(sentences: Sequence[Sequence[str]]) -> Iterator[list[int]]:
    order = sorted((i for i, s in enumerate(sentences) if s), key=lambda i: -len(sentences[i]))
    start = 0
    while start < len(order):
        batch_size = max(_MAX_BATCH_TOKEN_COUNT // len(sentences[order[start]]), 1)
        yield order[start : start + batch_size]
        start += batch_size
