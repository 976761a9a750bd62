"""The speaker encoder at inference: streamed samples to one embedding for each step of speech."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from harken.environment import ONNX_DEVICE
from harken.media import RATE
from harken.media.audio import windows
from harken.runtime.graphs import NetworkSpec
from harken.runtime.inference import load_network
from harken.runtime.weights import SHIPPED_WEIGHTS, Checkpoint, find_weight_file

WEIGHT_KIND = "speakers"
EMBEDDING_SIZE = 128
STEP_SAMPLES = 2560
STEP_SECONDS = STEP_SAMPLES / RATE
_CONTEXT_STEPS = 3  # On each side of a chunk. It covers the network's receptive field.
_CHUNK_STEPS = 58
INPUT_SAMPLES = (_CHUNK_STEPS + 2 * _CONTEXT_STEPS) * STEP_SAMPLES


def make_speaker_encoder_spec(directory: Path = SHIPPED_WEIGHTS) -> NetworkSpec:
    """Return the specification of the encoder in `directory`. Raise ModelError if it has none."""
    return NetworkSpec(
        "speaker encoder",
        "speaker-encoder",
        "harken.analysis.speakers.network:SpeakerEncoderNetwork",
        Checkpoint(None, find_weight_file(directory, WEIGHT_KIND)),
    )


class SpeakerEncoder:
    """Runs the `speakers.safetensors` in `directory`. Raises ModelError if it is unreadable."""

    def __init__(self, directory: Path = SHIPPED_WEIGHTS, device: str = ONNX_DEVICE) -> None:
        self._network = load_network(make_speaker_encoder_spec(directory), device)

    def embed_steps(self, blocks: Iterable[np.ndarray], steps: np.ndarray) -> np.ndarray:
        """Return embeddings [len(steps), EMBEDDING_SIZE] for the ascending step indices `steps`.

        `blocks` are consecutive 16 kHz samples from time 0. The embedding of any set of steps is
        the sum of their rows. A step past the end of the audio may be all zeros.
        """
        embeddings = np.zeros((len(steps), EMBEDDING_SIZE), np.float32)
        for first_step, samples in _split_chunks(blocks):
            start, end = np.searchsorted(steps, [first_step, first_step + _CHUNK_STEPS])
            if start < end:
                chunk = self._network(samples[None])[0][0]
                embeddings[start:end] = chunk[steps[start:end] - first_step + _CONTEXT_STEPS]
            if end == len(steps):
                break
        return embeddings


def _split_chunks(blocks: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (first step, INPUT_SAMPLES samples), with context on both sides of each chunk."""
    padding = [np.zeros(_CONTEXT_STEPS * STEP_SAMPLES, np.float32)]
    padded_blocks = chain(padding, blocks, padding)
    for start, samples in windows(padded_blocks, INPUT_SAMPLES, _CHUNK_STEPS * STEP_SAMPLES):
        yield start // STEP_SAMPLES, np.pad(samples, (0, INPUT_SAMPLES - len(samples)))
