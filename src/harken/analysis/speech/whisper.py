"""Running Whisper's encoder, and its decoder for a batch of windows, on ONNX Runtime."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from harken.analysis.speech.activity import FRAME_SAMPLES
from harken.analysis.speech.config import read_whisper_config
from harken.analysis.speech.merging import Frames, merge_frames
from harken.analysis.speech.spectrogram import compute_spectrogram
from harken.analysis.time_steps import WHISPER_WINDOW_SAMPLES
from harken.environment import ONNX_DEVICE
from harken.files import compute_sha256
from harken.media import RATE
from harken.runtime.graphs import NetworkSpec, fill_graph
from harken.runtime.inference import (
    create_inference_session,
    get_metadata_directory,
    load_converted_model,
    load_network,
)
from harken.runtime.weights import Checkpoint

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

ENCODER_FRAME_SAMPLES = RATE // 50
_MAX_FRAMES = WHISPER_WINDOW_SAMPLES // ENCODER_FRAME_SAMPLES
# Whisper was trained on windows padded to 30 s, and is less accurate if the padding is omitted.
_PADDING_MERGE_RATIO = 10
# The fraction of the encoder's depth at which each stage starts, and its most frames of audio. On
# development speech, these limits change Whisper-small's output about as much as a 10 ms delay.
_STAGE_DEPTHS, _STAGE_FRAME_LIMITS = (0, 0.25, 0.6), (_MAX_FRAMES, 900, 675)
_MIN_MERGING_LAYER_COUNT = 12  # A shallower encoder merges only its padding.
_MASKED_SCORE = -1e4


class Memory(NamedTuple):
    """A window's cross-attention keys and values, each array with a batch axis of 1."""

    arrays: Sequence[np.ndarray]
    sizes: np.ndarray
    """The number of 20 ms frames that each key stands for."""


def convert_mask(mask: np.ndarray) -> np.ndarray:
    """Return `mask`, which is over a window's packed frames, for the 20 ms frames of 30 s."""
    indices = np.arange(_MAX_FRAMES) * ENCODER_FRAME_SAMPLES // FRAME_SAMPLES
    return np.append(mask, True)[np.minimum(indices, len(mask))]


class Whisper:
    """The model `name`, with its encoder on `device` and its decoder on the CPU.

    Raises ModelError if it cannot be downloaded, or is not a Whisper.
    """

    def __init__(self, name: str, device: str) -> None:
        self.metadata_directory = get_metadata_directory(name)
        self.config = config = read_whisper_config(self.metadata_directory, name)
        checkpoint, self._torch_encoder = Checkpoint(name), None
        if device == ONNX_DEVICE:
            self._embedding_session = _load_session("embedding", checkpoint)
            bounds = [round(depth * config.encoder_layer_count) for depth in (*_STAGE_DEPTHS, 1)]
            self._encoder_sessions = [
                _load_session("encoder", checkpoint, config, range(*pair), stage=index)
                for index, pair in enumerate(pairwise(bounds), 1)
            ]
        else:
            self._torch_encoder = load_network(_make_spec("encoder", checkpoint), device)
        self._memory_session = _load_session("memory", checkpoint, config)
        self.decoder_session = _load_session("decoder", checkpoint, config)

    def encode_samples(self, samples: np.ndarray) -> Memory:
        """Return the memory of `samples`, which last at most 30 s."""
        padded = np.pad(samples, (0, WHISPER_WINDOW_SAMPLES - len(samples)))
        spectrogram = compute_spectrogram(padded, self.config.mel_bin_count)[None]
        if self._torch_encoder:
            frames = Frames(self._torch_encoder(spectrogram)[0][0], np.ones(_MAX_FRAMES, int))
        else:
            frames = self._run_stages(spectrogram, math.ceil(len(samples) / ENCODER_FRAME_SAMPLES))
        return Memory(self._memory_session.run(None, {"states": frames.states[None]}), frames.sizes)

    def _run_stages(self, spectrogram: np.ndarray, audio_count: int) -> Frames:
        """Return the encoder's output for `audio_count` frames of audio, followed by padding."""
        states = self._embedding_session.run(None, {"spectrogram": spectrogram})[0][0]
        sizes = np.ones(_MAX_FRAMES, int)
        padding_limit = math.ceil((_MAX_FRAMES - audio_count) / _PADDING_MERGE_RATIO)
        is_deep = self.config.encoder_layer_count >= _MIN_MERGING_LAYER_COUNT
        for session, limit in zip(self._encoder_sessions, _STAGE_FRAME_LIMITS, strict=True):
            audio = Frames(states[:audio_count], sizes[:audio_count])
            audio = merge_frames(audio, limit) if is_deep else audio
            padding = merge_frames(Frames(states[audio_count:], sizes[audio_count:]), padding_limit)
            states, sizes = map(np.concatenate, zip(audio, padding, strict=True))
            biases = np.log(sizes, dtype=np.float32)[None, :, None, None]
            states = session.run(None, {"states": states[None], "biases": biases})[0][0]
            audio_count = len(audio.sizes)
        return Frames(states, sizes)


class DecoderState:
    """The decoder's state for rows that have the same number of tokens, at most `capacity`.

    Each row has one of `memories`, or all share the only one. A row attends to the 20 ms frames
    for which its entry of `frame_masks` is true.
    """

    def __init__(
        self,
        whisper: Whisper,
        memories: Sequence[Memory],
        frame_masks: Sequence[np.ndarray],
        capacity: int,
    ) -> None:
        self._session, self._config, self.length = whisper.decoder_session, whisper.config, 0
        self._sizes = [memory.sizes for memory in memories] * (len(frame_masks) // len(memories))
        biases = np.full((len(frame_masks), max(map(len, self._sizes))), _MASKED_SCORE, np.float32)
        for row, sizes, mask in zip(biases, self._sizes, frame_masks, strict=True):
            counts = np.add.reduceat(mask, sizes.cumsum() - sizes, dtype=np.float32)
            np.log(counts, out=row[: len(sizes)], where=counts > 0)
        config = whisper.config
        shape = len(frame_masks), config.head_count, capacity, config.head_width
        self._arrays = [
            biases[:, None, None],
            *(np.zeros(shape, np.float32) for _ in range(2 * config.decoder_layer_count)),
            *map(_stack_padded, zip(*(memory.arrays for memory in memories), strict=True)),
        ]
        self._bind_arrays()

    def append_tokens(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits [rows, V] and alignment weights [rows, 20 ms frames] after `tokens`.

        `tokens` is [rows, L], where L must be 1 after the first call.
        """
        positions = np.arange(self.length, self.length + tokens.shape[1])
        self.length += tokens.shape[1]
        inputs = {
            "tokens": tokens,
            "positions": positions,
            "last_positions": np.full(len(tokens), self.length - 1),
            "length": np.array([self.length]),
        }
        inputs = {name: np.ascontiguousarray(array, np.int32) for name, array in inputs.items()}
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        logits = np.empty((len(tokens), self._config.vocabulary_size), np.float32)
        alignment = np.empty((len(tokens), self._arrays[0].shape[-1]), np.float32)
        _bind_array(self._binding.bind_output, "logits", logits)
        _bind_array(self._binding.bind_output, "alignment", alignment)
        self._session.run_with_iobinding(self._binding)
        rows = zip(alignment, self._sizes, strict=True)
        weights = [np.repeat(row[: len(sizes)] / sizes, sizes) for row, sizes in rows]
        return logits, np.array(weights, np.float32)

    def remove_row(self, index: int) -> None:
        """Remove the row `index`, and move the last row to its index."""
        for array in self._arrays if index < len(self._arrays[0]) - 1 else ():
            array[index] = array[-1]
        self._arrays = [array[:-1] for array in self._arrays]
        self._sizes[index] = self._sizes[-1]
        self._sizes.pop()
        self._bind_arrays()

    def _bind_arrays(self) -> None:
        """Bind the self-attention cache as both input and output, for an in-place update."""
        self._binding = self._session.io_binding()
        inputs = self._session.get_inputs()[-len(self._arrays) :]
        for value, array in zip(inputs, self._arrays, strict=True):
            _bind_array(self._binding.bind_input, value.name, array)
            if value.name.startswith("past"):
                _bind_array(self._binding.bind_output, value.name.replace("past", "present"), array)


def _stack_padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return `arrays` joined along their batch axis of 1, padded with zeros on the others."""
    if len(arrays) == 1:
        return arrays[0]
    shape = np.max([array.shape[1:] for array in arrays], axis=0)
    result = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for row, array in zip(result, arrays, strict=True):
        row[tuple(map(slice, array.shape[1:]))] = array[0]
    return result


def _bind_array(bind: Any, name: str, array: np.ndarray) -> None:
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


def _make_spec(part: str, checkpoint: Checkpoint) -> NetworkSpec:
    network_class = "harken.analysis.speech.encoder_network:SpeechEncoderNetwork"
    return NetworkSpec(f"speech {part}", f"whisper-{part}", network_class, checkpoint)


def _load_session(
    part: str, checkpoint: Checkpoint, *arguments: object, stage: int | None = None
) -> InferenceSession:
    """Return a session for `build_{part}_graph(*arguments)`, which is cached on first use."""
    spec = _make_spec(f"{part} {stage}" if stage else part, checkpoint)
    source_hash = compute_sha256(Path(__file__).with_name("graphs.py"))
    cache_key = source_hash, checkpoint.fingerprint, part, repr(arguments)
    convert = partial(_write_graph, part, spec, arguments)
    return load_converted_model(spec.name, cache_key, convert, create_inference_session)


def _write_graph(
    part: str, spec: NetworkSpec, arguments: Sequence[object], directory: Path
) -> None:
    from harken.analysis.speech import graphs

    path = directory / "weightless.onnx"
    path.write_bytes(getattr(graphs, f"build_{part}_graph")(*arguments).SerializeToString())
    fill_graph(spec, path, directory)
    path.unlink()
