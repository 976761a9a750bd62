"""`WhisperSoundClassifier` in torch, for training and for export."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from harken.analysis.sound.classifier import LabelSet
from harken.analysis.sound.detection import combine_scores
from harken.analysis.sound.whisper_classifier import (
    average_probabilities,
    collect_member_layers,
    select_member_features,
)
from harken.analysis.time_steps import WINDOW_SAMPLES, WINDOW_STEPS
from harken.analysis.whisper_encoder import WhisperSoundEncoder
from harken.runtime.kernels import quantize_encoder
from harken.runtime.networks import ExampleInputs, Network, load_module
from harken.runtime.weights import Checkpoint, Weights


class _ContextBlock(nn.Module):
    """Mixes each step with its neighbours (`near`) and with the window's mean (`whole`)."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.near = nn.Linear(3 * width, 2 * width)
        self.whole = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Sequential(nn.GELU(), nn.Dropout(dropout), nn.Linear(2 * width, width))

    def forward(self, states: Tensor) -> Tensor:
        normed = self.norm(states)  # [B, L, D]
        padded = nn.functional.pad(normed, (0, 0, 1, 1))
        neighbours = torch.cat([padded[:, :-2], normed, padded[:, 2:]], dim=2)
        return states + self.out(self.near(neighbours) + self.whole(normed.mean(1, keepdim=True)))


class _EnsembleMember(nn.Module):
    """Returns step logits [B, L, labels], and window logits [B, labels] by attention pooling."""

    def __init__(self, feature_count: int, label_count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(feature_count, width),
            _ContextBlock(width, dropout),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
        )
        self.classify = nn.Linear(width, label_count)
        self.attend = nn.Linear(width, label_count)
        nn.init.constant_(self.classify.bias, -4.0)  # The prior: a label is usually absent.

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        states = self.body(features)
        step_logits = self.classify(states).float()
        attention = (self.attend(states).float() + step_logits.detach()).softmax(dim=1)
        return step_logits, (attention * step_logits).sum(1)


class SoundHead(nn.Module):
    """An ensemble whose members read different layers, and so err differently on quiet sounds."""

    def __init__(
        self,
        feature_count: int,
        label_count: int,
        members: Sequence[Sequence[int]],
        width: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.member_layers = members
        layer_width = feature_count // len(collect_member_layers(members))
        self.centre = nn.Buffer(torch.zeros(feature_count))
        self.scale = nn.Buffer(torch.ones(feature_count))
        self.shift = nn.Buffer(torch.zeros(label_count))
        self.members = nn.ModuleList(
            _EnsembleMember(layer_width * len(layers), label_count, width, dropout)
            for layers in members
        )

    def standardise_features(self, features: Tensor) -> Tensor:
        """Return `features` with the training set's mean and standard deviation removed."""
        return (features - self.centre) * self.scale

    def compute_member_logits(self, standardised: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's step logits [M, B, L, labels] and window logits [M, B, labels]."""
        inputs = select_member_features(standardised, self.member_layers)
        outputs = (member(columns) for member, columns in zip(self.members, inputs, strict=True))
        step_logits, window_logits = map(torch.stack, zip(*outputs, strict=True))
        return step_logits, window_logits

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return step probabilities [B, L, labels] and window probabilities [B, labels]."""
        member_logits = self.compute_member_logits(self.standardise_features(features))
        return [average_probabilities(logits, self.shift) for logits in member_logits]


class TorchWhisperSoundClassifier(nn.Module):
    """The encoder and the head in `directory`, for recipes that score cached encoder features."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        super().__init__()
        weights = Weights.load(directory, "ear")
        settings = weights.settings
        self.labels, members = settings["labels"], settings["members"]
        self.label_set = LabelSet(self.labels, settings["thresholds"])
        layers = collect_member_layers(members)
        self.encoder = WhisperSoundEncoder(settings["whisper"], layers, device)
        self.head = SoundHead(self.encoder.width, len(self.labels), members, settings["width"])
        self.head.load_state_dict(weights.tensors)
        self.head.to(device).eval()

    @torch.no_grad()
    def score_features(self, features: Tensor) -> list[np.ndarray]:
        """Return step probabilities [B, L, labels] and window probabilities [B, labels]."""
        return [scores.cpu().numpy() for scores in self.head(features.to(self.head.centre))]

    def compute_step_scores(self, features: Tensor) -> list[np.ndarray]:
        """Return each window's `Soundtrack.step_scores` [L, labels]."""
        probabilities = zip(*self.score_features(features), strict=True)
        return [combine_scores(self.labels, *pair) for pair in probabilities]


class WhisperSoundEncoderNetwork(Network):
    """The exportable encoder, with one output for each of `layers`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        dtype: torch.dtype,
        layers: Sequence[int],
    ) -> None:
        super().__init__()
        assert checkpoint.base
        self.encoder = WhisperSoundEncoder(checkpoint.base, layers, device, dtype)

    @override
    def forward(self, windows: Tensor) -> tuple[Tensor, ...]:
        return self.encoder.compute_layer_features(windows)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.zeros(1, WINDOW_SAMPLES),), None

    @override
    def quantize(self) -> None:
        # These two projections stay in float32: in int8 they would dominate the error.
        attention = self.encoder.whisper.layers[0].self_attn
        float_projections = attention.v_proj, attention.out_proj
        quantize_encoder(self.encoder.whisper)
        attention.v_proj, attention.out_proj = float_projections


class SoundHeadNetwork(Network):
    """One exportable ensemble member, always in float32."""

    has_variable_widths = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        width, self.feature_count = checkpoint.read_tensor("body.0.weight").shape
        sizes = self.feature_count, len(checkpoint.read_tensor("classify.bias")), width
        self.member = load_module(lambda: _EnsembleMember(*sizes, 0.0), checkpoint, "", device)

    @override
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.member(features)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.zeros(1, WINDOW_STEPS, self.feature_count),), None
