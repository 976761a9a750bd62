"""Whisper's log-mel spectrogram in NumPy."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harken.media import RATE

# As in Whisper's feature extractor.
_FFT_SIZE, _HOP_SAMPLES, _DYNAMIC_RANGE_DECADES = 400, 160, 8
# Slaney's mel scale is linear up to 15 mel at 1 kHz, and then has 27 mel for a ratio of 6.4.
_BREAK_HERTZ, _BREAK_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def compute_spectrogram(samples: np.ndarray, mel_bin_count: int) -> np.ndarray:
    """Return the float32 spectrogram [mel_bin_count, len(samples) // 160] of 16 kHz `samples`."""
    frames = sliding_window_view(np.pad(samples, _FFT_SIZE // 2, "reflect"), _FFT_SIZE)
    window = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)
    spectrum = np.fft.rfft(frames[:-1:_HOP_SAMPLES] * window)
    power = _build_mel_filters(mel_bin_count) @ (spectrum.real**2 + spectrum.imag**2).T
    log_power = np.log10(np.maximum(power, 1e-10))
    return np.maximum(log_power, log_power.max() - _DYNAMIC_RANGE_DECADES) / 4 + 1


@cache
def _build_mel_filters(bin_count: int) -> np.ndarray:
    """Return triangular filters [bin_count, frequencies] of equal area."""
    mels = np.linspace(0, _BREAK_MEL + np.log(RATE / 2 / _BREAK_HERTZ) / _LOG_STEP, bin_count + 2)
    ratios = np.where(mels < _BREAK_MEL, mels / _BREAK_MEL, np.exp((mels - _BREAK_MEL) * _LOG_STEP))
    edges = sliding_window_view(_BREAK_HERTZ * ratios, 3)
    frequencies = np.fft.rfftfreq(_FFT_SIZE, 1 / RATE)
    filters = [np.interp(frequencies, edge, [0, 2 / (edge[2] - edge[0]), 0]) for edge in edges]
    return np.array(filters, np.float32)
