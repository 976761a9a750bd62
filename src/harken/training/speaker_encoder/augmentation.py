"""Rooms, microphones, telephones and noise, applied to mel power. All ranges are heuristic."""

import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.encoder_network import FFT_LENGTH, PowerSpectrogram, build_mel_filters
from harken.analysis.speakers.network import BAND_COUNT, MAX_FREQUENCY
from harken.media import RATE

_REVERB_PROBABILITY, _NOISE_PROBABILITY, _TELEPHONE_PROBABILITY = 0.3, 0.6, 0.3
_REVERB_FRAMES = (15, 70)  # The time to decay by 60 dB.
_REVERB_DECIBELS = (-15, 3)  # Relative to the direct sound.
_NOISE_DECIBELS = (-35, -8)
_EQUALIZER_DECIBELS, _EQUALIZER_POINTS = 3.0, 7
_LOW_CUTOFFS, _HIGH_CUTOFFS = (100, 350), (3300, 4000)
_HIGH_PASS_EXPONENTS, _LOW_PASS_EXPONENTS = (4, 24), (60, 160)
_HISS_PROBABILITY, _HISS_EXPONENTS = 0.4, (-2, 0.3)

_FILTERS = build_mel_filters(BAND_COUNT, MAX_FREQUENCY)
_BAND_FREQUENCIES = torch.fft.rfftfreq(FFT_LENGTH, 1 / RATE) @ _FILTERS / _FILTERS.sum(0)
_WHITE_SAMPLES = torch.randn(1, 30 * RATE, generator=torch.Generator().manual_seed(0))
_WHITE_NOISE = PowerSpectrogram()(_WHITE_SAMPLES)[0] @ _FILTERS


def _draw_uniform(count: int, bounds: tuple[float, float]) -> Tensor:
    return torch.empty(count, 1, 1).uniform_(*bounds)


def _draw_gains(count: int, decibels: tuple[float, float], probability: float) -> Tensor:
    return 10 ** (_draw_uniform(count, decibels) / 10) * (torch.rand(count, 1, 1) < probability)


def _add_reverb(power: Tensor) -> Tensor:
    count, frame_count, _ = power.shape
    delays = torch.arange(frame_count)[:, None] - torch.arange(frame_count)
    exponents = (-6 * delays / _draw_uniform(count, _REVERB_FRAMES)).clamp(-12, 0)
    decay = 10**exponents * (delays > 0)
    gains = _draw_gains(count, _REVERB_DECIBELS, _REVERB_PROBABILITY)
    return power + (decay @ power) * (gains / decay[:, -1:].sum(2, keepdim=True))


def _draw_equalizers(count: int) -> Tensor:
    points = torch.randn(count, 1, _EQUALIZER_POINTS) * _EQUALIZER_DECIBELS
    decibels = functional.interpolate(points, BAND_COUNT, mode="linear", align_corners=True)
    return 10 ** (decibels / 10)


def _draw_telephone_responses(count: int) -> Tensor:
    low_ratios = _draw_uniform(count, _LOW_CUTOFFS) / _BAND_FREQUENCIES
    high_ratios = _BAND_FREQUENCIES / _draw_uniform(count, _HIGH_CUTOFFS)
    high_pass = 1 + low_ratios.clamp(min=0.5) ** _draw_uniform(count, _HIGH_PASS_EXPONENTS)
    low_pass = 1 + high_ratios.clamp(0.8, 1.2) ** _draw_uniform(count, _LOW_PASS_EXPONENTS)
    is_telephone = torch.rand(count, 1, 1) < _TELEPHONE_PROBABILITY
    return torch.where(is_telephone, (high_pass * low_pass).clamp(max=1e9).reciprocal(), 1)


def _replace_with_hiss(noise: Tensor) -> Tensor:
    """Return `noise` with some crops replaced by stationary noise, from white to brown."""
    count, frame_count, _ = noise.shape
    start = int(torch.randint(len(_WHITE_NOISE) - frame_count, ()))
    spectra = _BAND_FREQUENCIES ** _draw_uniform(count, _HISS_EXPONENTS)
    hiss = _WHITE_NOISE[start : start + frame_count] * spectra
    return torch.where(torch.rand(count, 1, 1) < _HISS_PROBABILITY, hiss, noise)


def augment_crops(speech: Tensor, noise: Tensor) -> Tensor:
    """Return the mel power `speech` [B, T, bands] degraded, and mixed with `noise` of its shape."""
    count, noise = len(speech), _replace_with_hiss(noise)
    speech, noise = (power / (power.mean((1, 2), True) + 1e-12) for power in (speech, noise))
    mixture = _add_reverb(speech) + noise * _draw_gains(count, _NOISE_DECIBELS, _NOISE_PROBABILITY)
    return mixture * (_draw_equalizers(count) * _draw_telephone_responses(count))
