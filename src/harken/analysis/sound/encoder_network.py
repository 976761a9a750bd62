"""The sound encoder: 16 kHz samples to label scores and one embedding for each 0.24 s step."""

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harken.analysis.sound.encoder_classifier import make_encoder_spec
from harken.analysis.sound.labels import load_labels
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.media import RATE
from harken.runtime.graphs import NetworkSpec
from harken.runtime.networks import ExampleInputs, Network, load_parameters
from harken.runtime.weights import Checkpoint
from harken.settings import Settings

# Both teachers use 25 ms frames, 10 ms apart.
FRAME_LENGTH = 400
HOP_LENGTH = 160
FFT_LENGTH = 512
BIN_COUNT = FFT_LENGTH // 2 + 1
BAND_COUNT = 96
PEAK_AMPLITUDE = 0.5
AUDIOSET_CLASS_COUNT = 527
# Frequency and time strides. The time strides multiply to the 24 frames of one step.
STAGE_STRIDES = ((2, 2), (2, 2), (2, 2), (2, 3))
OUTPUT_BAND_COUNT = BAND_COUNT // 16
ATTENTION_HEAD_SIZE = 64
MIN_LOGIT = -14.0  # Heuristic: a probability of about 1e-6.
INITIAL_LOGIT = -6.0  # The prior: a label is usually absent.


class EncoderSettings(Settings):
    """The layer sizes. Only the defaults have a shipped graph."""

    channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 32, 80, 160)
    attention_heads: PositiveInt = 6
    attention_layers: PositiveInt = 3

    @property
    def embedding_size(self) -> int:
        """The width of the transformer and of the step embeddings."""
        return self.attention_heads * ATTENTION_HEAD_SIZE


class Activations(NamedTuple):
    """The uncalibrated outputs and the inner layers that training reads."""

    stages: list[Tensor]
    embeddings: Tensor
    pooled: Tensor
    class_logits: Tensor
    step_logits: Tensor
    window_logits: Tensor


def build_mel_filters(band_count: int, max_frequency: float) -> Tensor:
    """Return triangular filters [BIN_COUNT, band_count], evenly spaced on the HTK mel scale."""
    mels = (torch.fft.rfftfreq(FFT_LENGTH, 1 / RATE) / 700).log1p()
    spacing = torch.tensor(max_frequency / 700).log1p() / (band_count + 1)
    return (1 - (mels[:, None] / spacing - torch.arange(1, band_count + 1)).abs()).relu()


def _normalize_peak(samples: Tensor) -> Tensor:
    """Return `samples` [B, N], each row scaled to PEAK_AMPLITUDE."""
    return samples * (PEAK_AMPLITUDE / samples.abs().amax(1, keepdim=True).clamp(min=1e-9))


class PowerSpectrogram(nn.Module):
    """A short-time Fourier transform as a matrix product, which ONNX Runtime runs fastest."""

    def __init__(self) -> None:
        super().__init__()
        window = torch.hann_window(FRAME_LENGTH, dtype=torch.float64)
        basis = torch.fft.rfft(window.diag(), FFT_LENGTH)
        self.basis = nn.Buffer(torch.cat([basis.real, basis.imag], 1).float(), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Return the power [B, N / HOP_LENGTH, BIN_COUNT] of peak-normalised `samples` [B, N]."""
        padding = (FRAME_LENGTH // 2, 2 * HOP_LENGTH - FRAME_LENGTH // 2)
        hops = functional.pad(_normalize_peak(samples), padding).unflatten(1, (-1, HOP_LENGTH))
        remainder = FRAME_LENGTH - 2 * HOP_LENGTH
        frames = torch.cat([hops[:, :-2], hops[:, 1:-1], hops[:, 2:, :remainder]], 2)
        real, imaginary = (frames @ self.basis).chunk(2, 2)
        return real * real + imaginary * imaginary


class _NormalizedConvolution(nn.Module):
    """A 3x3 convolution and batch normalisation. The kernel is stored as a matrix, for Muon."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.stride = stride
        self.kernel = nn.Parameter(torch.randn(outputs, 9 * inputs) * (27 * inputs) ** -0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, states: Tensor) -> Tensor:
        kernel = self.kernel.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(states, kernel, None, self.stride, 1))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _NormalizedConvolution(channels, channels),
            nn.ReLU(inplace=True),
            _NormalizedConvolution(channels, channels),
        )

    def forward(self, states: Tensor) -> Tensor:
        return (states + self.branch(states)).relu_()


def _build_stages(channels: tuple[int, ...]) -> nn.ModuleList:
    layouts = zip((1, *channels[:-1]), channels, STAGE_STRIDES, (0, 1, 1, 2), strict=True)
    return nn.ModuleList(
        nn.Sequential(
            _NormalizedConvolution(inputs, outputs, stride),
            nn.ReLU(inplace=True),
            *(_ResidualBlock(outputs) for _ in range(block_count)),
        )
        for inputs, outputs, stride, block_count in layouts
    )


def map_class_scores(class_scores: Tensor, class_mask: Tensor, minimum: float) -> Tensor:
    """Return each label's highest score [B, labels] among its classes in `class_mask`."""
    return torch.where(class_mask.bool(), class_scores[:, None], minimum).amax(2)


class SoundEncoder(nn.Module):
    """A residual CNN and a transformer with two heads.

    The class head imitates an AudioSet teacher. The label head also learns from the data sets'
    own labels and from event times. `calibration` [3, labels] holds the weight of the label head's
    logit, the weight of the class head's logit, and the bias of their sum.
    """

    def __init__(self, settings: EncoderSettings, label_count: int) -> None:
        super().__init__()
        size = settings.embedding_size
        self.spectrogram = PowerSpectrogram()
        self.mel_filters = nn.Buffer(build_mel_filters(BAND_COUNT, RATE / 2), persistent=False)
        self.stages = _build_stages(settings.channels)
        self.projection = nn.Linear(settings.channels[-1] * OUTPUT_BAND_COUNT, size)
        layers = (
            nn.TransformerEncoderLayer(
                size, settings.attention_heads, 2 * size, 0, "gelu", 1e-5, True, norm_first=True
            )
            for _ in range(settings.attention_layers)
        )
        self.transformer = nn.Sequential(*layers, nn.LayerNorm(size))
        self.pooling = nn.Sequential(nn.Linear(2 * size, 2 * size), nn.GELU())
        self.class_head = nn.Linear(2 * size, AUDIOSET_CLASS_COUNT)
        self.step_head = nn.Linear(size, label_count)
        self.window_head = nn.Linear(2 * size, label_count)
        nn.init.constant_(self.class_head.bias, INITIAL_LOGIT)
        nn.init.constant_(self.step_head.bias, INITIAL_LOGIT)
        self.class_mask = nn.Buffer(torch.zeros(label_count, AUDIOSET_CLASS_COUNT).bool())
        self.calibration = nn.Buffer(torch.eye(3, 1).repeat(1, label_count))

    def compute_activations(self, power: Tensor) -> Activations:
        """Return the activations for the output of `self.spectrogram`."""
        with torch.autocast(power.device.type, enabled=False):
            log_mel = ((power @ self.mel_filters + 1e-6).log() + 4) / 5
        states, stages = log_mel.mT[:, None].contiguous(), []
        for stage in self.stages:
            states = stage(states)
            stages.append(states)
        embeddings = self.transformer(self.projection(states.permute(0, 3, 2, 1).flatten(2)))
        pooled = self.pooling(torch.cat([embeddings.mean(1), embeddings.amax(1) / 2], 1))
        step_logits = self.step_head(embeddings).float()
        # Softmax pooling lets one step decide the window, so that short events are found.
        peak_logits = (step_logits.detach().softmax(1) * step_logits).sum(1)
        window_logits = self.window_head(pooled).float() + peak_logits
        class_logits = self.class_head(pooled).float()
        return Activations(stages, embeddings, pooled, class_logits, step_logits, window_logits)

    def compute_window_scores(self, outputs: Activations) -> Tensor:
        """Return the calibrated probabilities [B, labels] that both heads give together."""
        class_logits = map_class_scores(outputs.class_logits, self.class_mask, MIN_LOGIT)
        label_weight, class_weight, bias = self.calibration
        return (label_weight * outputs.window_logits + class_weight * class_logits + bias).sigmoid()

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return step scores [B, L, labels], window scores [B, labels] and embeddings [B, L, D].

        `samples` is [B, N] at any level, with N a multiple of the 3840 samples of a step. Window
        scores are calibrated probabilities; step scores give a label's position in the window.
        """
        outputs = self.compute_activations(self.spectrogram(samples))
        return (
            outputs.step_logits.sigmoid(),
            self.compute_window_scores(outputs),
            outputs.embeddings,
        )


class SoundEncoderNetwork(Network):
    """The exportable encoder, always in float32. Its graph serves any number of labels."""

    has_variable_widths = True

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, **sizes: Any
    ) -> None:
        super().__init__()
        label_count = len(checkpoint.read_tensor("step_head.bias"))
        self.encoder = SoundEncoder(EncoderSettings(**sizes), label_count)
        # Only parameters are loaded and listed in the graph's manifest, so stored buffers
        # (batch statistics, the class mask and the calibration) become parameters.
        for name in self.encoder.state_dict().keys() & dict(self.encoder.named_buffers()):
            module_name, _, attribute = name.rpartition(".")
            parameter = nn.Parameter(self.encoder.get_buffer(name).float(), requires_grad=False)
            setattr(self.encoder.get_submodule(module_name), attribute, parameter)
        load_parameters(self.encoder, checkpoint, "", device)

    @override
    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.encoder(windows)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.zeros(1, WINDOW_SAMPLES),), None


class _UntrainedCheckpoint(Checkpoint):
    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return SoundEncoder(EncoderSettings(), len(load_labels())).state_dict()

    @override
    def read_tensor(self, name: str) -> np.ndarray:
        return self._tensors[name].numpy().astype(np.float32)


def make_untrained_encoder_spec() -> NetworkSpec:
    """Return the default encoder with random weights, which suffice to export its graph."""
    return make_encoder_spec(_UntrainedCheckpoint(), EncoderSettings().model_dump())
