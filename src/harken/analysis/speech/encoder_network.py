"""Whisper's encoder in torch, for a GPU."""

from typing import override

import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from harken.runtime.networks import Network, load_module
from harken.runtime.weights import Checkpoint


class SpeechEncoderNetwork(Network):
    """The encoder, for a spectrogram of 30 s."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        config = WhisperConfig.from_pretrained(
            checkpoint.base_directory, attn_implementation="sdpa"
        )
        self.whisper = load_module(
            lambda: WhisperEncoder(config), checkpoint, "model.encoder.", device, dtype
        )

    @override
    def forward(self, spectrogram: Tensor) -> tuple[Tensor]:
        whisper = self.whisper
        states = gelu(whisper.conv2(gelu(whisper.conv1(spectrogram.to(whisper.dtype))))).mT
        states = states + whisper.embed_positions.weight
        for layer in whisper.layers:
            states = layer(states, None)
        return (whisper.layer_norm(states),)
