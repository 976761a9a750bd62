"""Whisper's encoder in torch: its hidden layers represent sound events."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad
from transformers import WhisperConfig
from transformers.audio_utils import mel_filter_bank
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from harken.analysis.time_steps import FRAMES_PER_STEP
from harken.errors import ModelError
from harken.media import RATE
from harken.runtime.devices import select_fastest_dtype
from harken.runtime.networks import load_module
from harken.runtime.weights import Checkpoint

_FFT_SIZE, _HOP_SAMPLES, _MEL_BINS = 400, 160, 80  # As in Whisper's feature extractor.


class LogMel(nn.Module):
    """Whisper's log-mel spectrogram, peak-normalised so that it does not depend on gain."""

    def __init__(self) -> None:
        super().__init__()
        # A matrix product, because ONNX Runtime's STFT is slow at this size.
        dft = torch.fft.rfft(torch.hann_window(_FFT_SIZE, dtype=torch.float64).diag())
        self.dft_matrix = nn.Buffer(torch.cat([dft.real, dft.imag], 1).float(), persistent=False)
        filters = mel_filter_bank(dft.shape[1], _MEL_BINS, 0, RATE / 2, RATE, "slaney", "slaney")
        self.mel_filters = nn.Buffer(torch.tensor(filters).float().repeat(2, 1), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Return the spectrogram [B, 80, frames] of `samples` [B, samples]."""
        samples = samples / samples.abs().amax(1, keepdim=True).clamp(min=1e-9)
        frames = pad(samples, (_FFT_SIZE // 2,) * 2, "reflect").unfold(1, _FFT_SIZE, _HOP_SAMPLES)
        power = (frames[:, :-1] @ self.dft_matrix).square() @ self.mel_filters
        log_power = power.clamp(min=1e-10).log10()
        # Whisper keeps the top 80 dB, and ordinary speech peaks near 1.25 on its scale.
        return (log_power - log_power.amax((1, 2), keepdim=True)).clamp(min=-8).mT / 4 + 1.25


class WhisperSoundEncoder(nn.Module):
    """Pooled states of Whisper's 1-based `layers`. The middle ones best represent sound events."""

    def __init__(
        self,
        whisper: str,
        layers: Sequence[int],
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        checkpoint = Checkpoint(whisper)
        config = _read_config(checkpoint)
        if config.num_mel_bins != _MEL_BINS or max(layers) > config.encoder_layers:
            raise ModelError(
                f"{whisper} is not a Whisper with {_MEL_BINS} mel bands and {max(layers)} layers."
            )
        config.encoder_layers = max(layers)
        dtype = dtype or select_fastest_dtype(device)
        self.whisper = _load_encoder(config, checkpoint, device, dtype)
        self.mel = LogMel().to(device)
        self.layers = list(layers)
        self.cache_key = (whisper, self.layers)
        self.width = 2 * len(layers) * config.d_model

    def forward(self, samples: Tensor) -> Tensor:
        """Return the features [B, L, width] of `samples` [B, WINDOW_SAMPLES]."""
        return torch.cat(self.compute_layer_features(samples), dim=2)

    def compute_layer_features(self, samples: Tensor) -> tuple[Tensor, ...]:
        """Return each layer's mean and standard deviation per step, in ascending layer order."""
        whisper = self.whisper
        mel = self.mel(samples.to(whisper.device)).to(whisper.dtype)
        states = gelu(whisper.conv2(gelu(whisper.conv1(mel)))).transpose(1, 2)
        states = (states + whisper.embed_positions.weight[: states.shape[1]]).contiguous()
        features = []
        for layer_number, layer in enumerate(whisper.layers, start=1):
            states = layer(states, None)
            if layer_number in self.layers:
                steps = states.float().unflatten(1, (-1, FRAMES_PER_STEP))
                mean = steps.mean(2)
                deviation = (steps - mean[:, :, None]).square().mean(2).sqrt()
                features.append(torch.cat([mean, deviation], dim=2))
        return tuple(features)


def _read_config(checkpoint: Checkpoint) -> WhisperConfig:
    return WhisperConfig.from_pretrained(checkpoint.base_directory, attn_implementation="sdpa")


def _load_encoder(
    config: WhisperConfig, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype
) -> WhisperEncoder:
    return load_module(lambda: WhisperEncoder(config), checkpoint, "model.encoder.", device, dtype)
