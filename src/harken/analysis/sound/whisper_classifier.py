"""The sound classifier that runs an ensemble of small heads on Whisper's hidden layers."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier, WindowOutputs
from harken.runtime.graphs import NetworkSpec
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.weights import Checkpoint, find_weight_file, read_weight_file


class WhisperSoundClassifier(SoundClassifier):
    """Runs the `ear.safetensors` in `directory`, without torch on the default device."""

    def __init__(self, directory: Path, device: str) -> None:
        header, tensors = read_weight_file(directory, "ear", "numpy")
        settings = header["settings"]
        super().__init__(settings["labels"], settings["thresholds"])
        self._member_layers = settings["members"]
        self._mean, self._scale, self._shift = (tensors[n] for n in ("centre", "scale", "shift"))
        layers = collect_member_layers(self._member_layers)
        self._encoder = load_network(make_sound_encoder_spec(settings["whisper"], layers), device)
        self._members = [
            load_network(make_sound_head_spec(directory, index), device)
            for index in range(len(self._member_layers))
        ]

    @override
    def score_windows(self, windows: np.ndarray) -> WindowOutputs:
        # Unbatched, because int8 quantisation would make a window's scores depend on its batch.
        outputs = zip(*map(self._score_window, windows[:, None]), strict=True)
        return WindowOutputs(*map(np.concatenate, outputs))

    def _score_window(self, window: np.ndarray) -> list[np.ndarray]:
        features = (np.concatenate(self._encoder(window), axis=2) - self._mean) * self._scale
        inputs = select_member_features(features, self._member_layers)
        outputs = (member(columns) for member, columns in zip(self._members, inputs, strict=True))
        step_logits, window_logits = map(np.stack, zip(*outputs, strict=True))
        return [
            average_probabilities(step_logits, self._shift),
            average_probabilities(window_logits, self._shift),
            np.concatenate(step_logits, axis=2),  # A linear map of each member's hidden layer.
        ]


def make_sound_encoder_spec(whisper: str, layers: Sequence[int]) -> NetworkSpec:
    """Return the specification of the ascending `layers`, counted from 1, of `whisper`."""
    config = json.loads((get_metadata_directory(whisper) / "config.json").read_bytes())
    sizes = ("d_model", "encoder_layers", "encoder_attention_heads", "num_mel_bins")
    return NetworkSpec(
        "sound encoder",
        f"whisper-{'x'.join(str(config.get(size)) for size in sizes)}-sound-encoder",
        "harken.analysis.sound.whisper_network:WhisperSoundEncoderNetwork",
        Checkpoint(whisper),
        {"layers": layers},
        tuple(layer - 1 for layer in layers),
    )


def make_sound_head_spec(directory: Path, index: int) -> NetworkSpec:
    """Return the specification of member `index` of the head in `directory`."""
    path = find_weight_file(directory, "ear")
    checkpoint = Checkpoint(None, path, weight_prefix=f"members.{index}.")
    network_class = "harken.analysis.sound.whisper_network:SoundHeadNetwork"
    return NetworkSpec(f"sound head {index}", "sound-head", network_class, checkpoint)


def collect_member_layers(members: Sequence[Sequence[int]]) -> list[int]:
    """Return the encoder layers that any member reads, in ascending order."""
    return sorted({layer for member in members for layer in member})


def select_member_features(features: Any, members: Sequence[Sequence[int]]) -> list[Any]:
    """Return the columns of the array or tensor `features` [B, L, D] that each member reads."""
    layers = collect_member_layers(members)
    by_layer = features.reshape(*features.shape[:2], len(layers), -1)
    indices = ([layers.index(layer) for layer in member] for member in members)
    return [by_layer[:, :, selected].reshape(*features.shape[:2], -1) for selected in indices]


def average_probabilities(member_logits: Any, shift: Any) -> Any:
    """Return the sigmoid of `shift` plus the mean of an array or tensor of logits [M, ...]."""
    return 1 / (1 + math.e ** -(member_logits.mean(0) + shift).clip(min=-80))
