"""The sound classifier that the recipe `sound-encoder` trains. It needs no base model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier, WindowOutputs
from harken.runtime.graphs import NetworkSpec
from harken.runtime.inference import load_network
from harken.runtime.weights import Checkpoint, find_weight_file

ARCHITECTURE = "sound-encoder"
"""The weight file's `architecture` setting. Whisper-based classifiers have no such setting."""


class EncoderSoundClassifier(SoundClassifier):
    """Runs the `ear.safetensors` in `directory`, whose header has `settings`."""

    def __init__(self, directory: Path, settings: Mapping[str, Any], device: str) -> None:
        super().__init__(settings["labels"], settings["thresholds"])
        checkpoint = Checkpoint(None, find_weight_file(directory, "ear"))
        self._network = load_network(make_encoder_spec(checkpoint, settings["encoder"]), device)

    @override
    def score_windows(self, windows: np.ndarray) -> WindowOutputs:
        outputs = zip(*map(self._network, windows[:, None]), strict=True)
        return WindowOutputs(*map(np.concatenate, outputs))


def make_encoder_spec(checkpoint: Checkpoint, sizes: Mapping[str, Any]) -> NetworkSpec:
    """Return the specification of an encoder with `sizes`, the fields of `EncoderSettings`."""
    dimensions = (*sizes["channels"], sizes["attention_heads"], sizes["attention_layers"])
    return NetworkSpec(
        "distilled sound encoder",
        f"resnet-{'x'.join(map(str, dimensions))}-sound-encoder",
        "harken.analysis.sound.encoder_network:SoundEncoderNetwork",
        checkpoint,
        sizes,
    )
