"""SmolVLM2's language model on ONNX Runtime, with a KV cache that it updates in place."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harken.generators.smolvlm.generation import Prompt
from harken.generators.smolvlm.prompt import PromptEncoder
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import get_smolvlm_architecture
from harken.runtime.inference import get_metadata_directory, load_session
from harken.runtime.weights import Checkpoint, find_weight_file

TEXT_MODEL_PREFIX = "model.text_model."
_SPARE_POSITION_COUNT = 96  # Heuristic. Extra capacity, so that the cache is rarely reallocated.


def make_language_model_spec(base: str, adapter_directory: Path) -> NetworkSpec:
    """Return the specification of the language model of `base`, with an adapter merged in."""
    checkpoint = Checkpoint(base, find_weight_file(adapter_directory, "adapter"), TEXT_MODEL_PREFIX)
    graph_name = f"{get_smolvlm_architecture(base)}-language-model"
    network_class = "harken.generators.smolvlm.step_network:DecoderStep"
    return NetworkSpec("language model", graph_name, network_class, checkpoint)


class OnnxLanguageModel:
    """A `LanguageModel` that runs the exported graph of `DecoderStep`."""

    def __init__(self, spec: NetworkSpec) -> None:
        assert spec.checkpoint.base
        self.prompt_encoder = PromptEncoder(get_metadata_directory(spec.checkpoint.base))
        self.session = load_session(spec)
        inputs = self.session.get_inputs()
        step_inputs, past_inputs = inputs[:4], inputs[4:]
        self.input_names = [value.name for value in step_inputs]
        self.past_names = [value.name for value in past_inputs]
        logits, *present_outputs = self.session.get_outputs()
        self.output_name, self.vocabulary_size = logits.name, logits.shape[1]
        self.present_names = [value.name for value in present_outputs]
        self.width: int = step_inputs[1].shape[2]
        self.kv_head_count: int = past_inputs[0].shape[1]
        self.head_width: int = past_inputs[0].shape[3]

    def create_kv_cache(self) -> _OnnxKVCache:
        """Return an empty cache for one dialogue."""
        return _OnnxKVCache(self, 1)

    def generate_token_batches(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Yield the next token of every prompt, without end."""
        cache = _OnnxKVCache(self, len(prompts))
        lengths = np.array([len(tokens) for tokens, _ in prompts])
        cache.ensure_capacity(int(lengths.max()))
        logits = np.stack([cache.compute_logits(item, 0, row) for row, item in enumerate(prompts)])
        while True:
            tokens = logits.argmax(1)
            yield tokens.tolist()
            lengths += 1
            logits = cache.run_step(tokens[:, None], None, lengths, 0)


class _OnnxKVCache:
    def __init__(self, model: OnnxLanguageModel, row_count: int) -> None:
        self._model = model
        shape = len(model.past_names), row_count, model.kv_head_count, 0, model.head_width
        self._buffer: np.ndarray = np.zeros(shape, np.float32)
        self._bound_rows: slice | None = None
        self._binding: Any = None

    def ensure_capacity(self, length: int) -> None:
        *outer_shape, capacity, width = self._buffer.shape
        if length > capacity:
            buffer = np.zeros((*outer_shape, length + _SPARE_POSITION_COUNT, width), np.float32)
            buffer[..., :capacity, :] = self._buffer
            self._buffer, self._bound_rows = buffer, None

    def compute_logits(self, prompt: Prompt, position: int, row: int = 0) -> np.ndarray:
        tokens, frame_features = prompt
        lengths = np.array([position + len(tokens)])
        return self.run_step(np.array([tokens]), frame_features, lengths, row)[0]

    def run_step(
        self, tokens: np.ndarray, frame_features: Any, lengths: np.ndarray, first_row: int
    ) -> np.ndarray:
        """Append `tokens` [B, L] to the rows from `first_row` on, and return logits [B, V].

        `lengths` [B] includes `tokens`.
        """
        model = self._model
        image_embeddings = np.zeros((*tokens.shape, model.width), np.float32)
        if frame_features is not None:
            is_image = tokens == model.prompt_encoder.image_token
            image_embeddings[is_image] = np.reshape(frame_features, (-1, model.width))
        self.ensure_capacity(int(lengths.max()))
        self._bind_rows(slice(first_row, first_row + len(tokens)))
        lengths = lengths.astype(np.int32)
        inputs = tokens.astype(np.int64), image_embeddings, lengths - 1, lengths.max(keepdims=True)
        for name, array in zip(model.input_names, inputs, strict=True):
            self._binding.bind_cpu_input(name, array)
        logits = np.empty((len(tokens), model.vocabulary_size), np.float32)
        _bind_array(self._binding.bind_output, model.output_name, logits)
        model.session.run_with_iobinding(self._binding)
        return logits

    def _bind_rows(self, rows: slice) -> None:
        """Bind each layer's keys and values as both input and output, for an in-place update."""
        if rows != self._bound_rows:
            model, self._bound_rows = self._model, rows
            self._binding = model.session.io_binding()
            layers = zip(model.past_names, model.present_names, self._buffer[:, rows], strict=True)
            for past_name, present_name, array in layers:
                _bind_array(self._binding.bind_input, past_name, array)
                _bind_array(self._binding.bind_output, present_name, array)


def _bind_array(bind: Callable[..., None], name: str, array: np.ndarray) -> None:
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
