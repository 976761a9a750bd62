"""The speaker encoder: a small CNN and a time-delay network whose outputs add up over time."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.analysis.sound.encoder_network import HOP_LENGTH, PowerSpectrogram, build_mel_filters
from harken.analysis.speakers.encoder import EMBEDDING_SIZE, INPUT_SAMPLES, STEP_SAMPLES
from harken.runtime.networks import ExampleInputs, Network, load_parameters
from harken.runtime.weights import Checkpoint

BAND_COUNT = 80
MAX_FREQUENCY = 7000  # Below the Nyquist frequency, which leaves room to warp it in training.
HIDDEN_SIZE = 768
_WIDTH = 256
_DILATIONS = (1, 2, 2)
_TIME_STRIDE = 4
# Heuristic. The level is the peak within this many 10 ms frames, and the floor is 50 dB below it.
_LEVEL_FRAMES = 49
_RELATIVE_FLOOR = 1e-5


class _TimeDelayBlock(nn.Module):
    """A residual convolution of three taps. Its kernel is stored as a matrix, for Muon."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm, self.linear = nn.LayerNorm(_WIDTH), nn.Linear(3 * _WIDTH, _WIDTH)

    def forward(self, states: Tensor) -> Tensor:
        current, shift = self.norm(states), self.dilation
        padded = functional.pad(current, (0, 0, shift, shift))
        taps = torch.cat([padded[:, : -2 * shift], current, padded[:, 2 * shift :]], 2)
        return states + self.linear(taps).relu()


class SpeakerModel(nn.Module):
    """Maps mel power at any level to hidden states, whose mean `output` turns into an embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, 16, (3, 5), (2, 1), (1, 2)),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, (2, 2), 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, (1, 2), 1),
            nn.ReLU(inplace=True),
        )
        self.projection = nn.Linear(32 * BAND_COUNT // 4, _WIDTH)
        self.blocks = nn.Sequential(*map(_TimeDelayBlock, _DILATIONS), nn.LayerNorm(_WIDTH))
        self.expansion = nn.Linear(_WIDTH, HIDDEN_SIZE)
        self.attention = nn.Linear(_WIDTH, 1)
        self.output = nn.Linear(HIDDEN_SIZE, EMBEDDING_SIZE, bias=False)

    def forward(self, mel_power: Tensor) -> Tensor:
        """Return states [B, T / 4, HIDDEN_SIZE] for `mel_power` [B, T, BAND_COUNT]."""
        frame_power = mel_power.mean(2)[:, None]
        level = functional.max_pool1d(frame_power, _LEVEL_FRAMES, 1, _LEVEL_FRAMES // 2).mT
        features = ((mel_power / (level + 1e-12) + _RELATIVE_FLOOR).log() + 6) / 3
        states = self.convolutions(features[..., None].permute(0, 3, 1, 2))
        states = self.blocks(self.projection(states.permute(0, 2, 3, 1).flatten(2)))
        return self.expansion(states).relu() * self.attention(states).sigmoid()


class SpeakerEncoderNetwork(Network):
    """The exportable encoder, always in float32."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.spectrogram, self.model = PowerSpectrogram(), SpeakerModel()
        self.mel_filters = nn.Buffer(build_mel_filters(BAND_COUNT, MAX_FREQUENCY), persistent=False)
        self.to(device)
        load_parameters(self.model, checkpoint, "", device)

    @override
    def forward(self, samples: Tensor) -> tuple[Tensor]:
        states = self.model(self.spectrogram(samples) @ self.mel_filters)
        states_per_step = STEP_SAMPLES // (HOP_LENGTH * _TIME_STRIDE)
        return (self.model.output(states.unflatten(1, (-1, states_per_step)).mean(2)),)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.zeros(1, INPUT_SAMPLES),), None
