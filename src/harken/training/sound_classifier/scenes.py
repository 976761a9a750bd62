"""Mixing augmented clips into 10 s scenes, with each source's level at every step.

Augmentation stops the head from learning a data set's microphone. All its figures are heuristics.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from harken.analysis.time_steps import STEP_SAMPLES, WINDOW_SAMPLES, WINDOW_STEPS
from harken.media import RATE
from harken.training.sound_classifier.clips import SYNTHETIC_COLLECTION, LabelledClip
from harken.training.sound_classifier.synthetic import generate_drift, generate_noise

_MAX_SOURCES = 4
_MEAN_GAIN_DB = {"event": 0, "background": -7, "speech": 3}
_EQUALISER_HERTZ = np.geomspace(50, RATE / 2, 8)
_FFT_BLOCK_SAMPLES = 3840  # Its multiples have fast transforms.


class Scene(NamedTuple):
    """A mixture of K sources over L steps."""

    samples: np.ndarray
    clip_indices: np.ndarray  # [K], with -1 for an unused source
    source_times: np.ndarray  # [K, L] seconds into the clip
    peak_relative_db: np.ndarray  # [K, L] level relative to the source's peak
    mix_relative_db: np.ndarray  # [K, L] level relative to the mixture


class SceneMixer:
    """Mixes the clips in `clip_mask`, whose samples are `waveforms`.

    Rough scenes simulate outdoor phone video: moving sources, synthetic machines and clipping.
    """

    def __init__(
        self,
        clips: Sequence[LabelledClip],
        waveforms: Sequence[np.ndarray],
        clip_mask: np.ndarray,
        is_rough: bool,
    ) -> None:
        self._waveforms, self._is_rough = waveforms, is_rough
        self._is_speech, self._is_music, is_wind, is_beep = (
            np.array([name in clip.labels for clip in clips])
            for name in ("speech", "music", "wind", "beep, bleep")
        )
        is_isolated = np.array([clip.is_isolated for clip in clips])
        is_machine = ~is_beep & [clip.collection == SYNTHETIC_COLLECTION for clip in clips]
        is_allowed = is_rough | ~is_machine
        counts = Counter(name for clip in compress(clips, is_allowed) for name in clip.labels)
        # Rare labels are oversampled, but not so much that the head memorises their clips.
        min_counts = [min((counts[name] for name in clip.labels), default=100) for clip in clips]
        rarity = np.maximum(min_counts, 15) ** -0.5
        ambience = 0.15 * self._is_music + 1.5 * is_wind if is_rough else 0.5 * self._is_music
        weights = {
            "event": rarity * np.where(is_isolated, 1, 1.5) * (1 + 1.5 * is_machine),
            "background": ~is_isolated + ambience + 0.02,
            "speech": self._is_speech * is_isolated + 1e-9,
        }
        mask = clip_mask & is_allowed
        self._probabilities = {role: w * mask / (w * mask).sum() for role, w in weights.items()}

    def mix_scene(self, rng: Generator) -> Scene:
        """Return a random scene of WINDOW_SAMPLES."""
        roles = ["event"] * rng.choice([0, 1, 2], p=[0.05, 0.6, 0.35])
        roles += ["background"] * (rng.random() < 0.4) + ["speech"] * (rng.random() < 0.35)
        clip_indices = np.full(_MAX_SOURCES, -1)
        tracks = np.zeros((_MAX_SOURCES, WINDOW_SAMPLES), np.float32)
        source_times = np.zeros((_MAX_SOURCES, WINDOW_STEPS), np.float32)
        # Inference pads short files with zeros, so some scenes are padded too.
        length = int(WINDOW_SAMPLES * (1 if rng.random() < 0.85 else rng.uniform(0.1, 1)))
        for k, role in enumerate(roles):
            clip_indices[k] = rng.choice(len(self._waveforms), p=self._probabilities[role])
            source_times[k] = self._render_clip(clip_indices[k], tracks[k, :length], rng)
            gain_db = rng.normal(_MEAN_GAIN_DB[role], 5)
            tracks[k] *= 10 ** (gain_db / 20) / np.sqrt(_compute_step_power(tracks[k]).max())
        samples = tracks.sum(0)
        if not roles or rng.random() < 0.65:
            noise = generate_noise(WINDOW_SAMPLES, rng)
            samples[:length] += noise[:length] * 10 ** rng.uniform(-3, -0.9)
        power = _compute_step_power(tracks)
        peak_relative_db = 10 * np.log10(power / np.maximum(power.max(1, keepdims=True), 1e-3))
        mix_relative_db = 10 * np.log10(power / _compute_step_power(samples))
        if self._is_rough and rng.random() < 0.7:
            samples = _apply_gain_and_clipping(samples, rng)
        return Scene(samples, clip_indices, source_times, peak_relative_db, mix_relative_db)

    def _render_clip(self, index: int, track: np.ndarray, rng: Generator) -> np.ndarray:
        """Write an augmented excerpt into `track`, and return each step's time in the clip."""
        waveform = self._waveforms[index]
        can_distort = self._is_rough and not self._is_speech[index]
        offset = rng.integers(max(len(waveform) - WINDOW_SAMPLES, 0) + 1)
        samples = waveform[offset : offset + WINDOW_SAMPLES].astype(np.float32)
        if can_distort and not self._is_music[index] and rng.random() < 0.6:
            samples = _apply_motion(samples, rng)
        speed: float = np.exp(rng.normal(0, 0.14 if can_distort else 0.06))
        samples, speed = _apply_speed_and_filters(samples, speed, rng)
        if rng.random() < (0.4 if len(samples) > 3 * RATE else 0.15):  # Loop the excerpt.
            start = -int(rng.integers(len(samples)))
            track[:] = np.resize(np.roll(samples, start), len(track))
        else:
            start = int(rng.uniform(0, 1) * (len(track) - len(samples)))
            excerpt = samples[max(-start, 0) :][: len(track) - max(start, 0)]
            track[max(start, 0) :][: len(excerpt)] = excerpt
        step_centres = (np.arange(WINDOW_STEPS) + 0.5) * STEP_SAMPLES
        return (offset + (step_centres - start) % len(samples) * speed) / RATE


def _compute_step_power(samples: np.ndarray) -> np.ndarray:
    return np.square(samples).reshape(*samples.shape[:-1], -1, STEP_SAMPLES).mean(-1) + 1e-12


def _apply_speed_and_filters(
    samples: np.ndarray, speed: float, rng: Generator
) -> tuple[np.ndarray, float]:
    """Resample, equalise and reverberate in one FFT. Return the samples and the exact speed."""
    size = (len(samples) // _FFT_BLOCK_SAMPLES + 3) * _FFT_BLOCK_SAMPLES
    new_size = round(size / speed / 160) * 160
    spectrum = np.zeros(new_size // 2 + 1, np.complex64)
    bin_count = min(size, new_size) // 2 + 1
    spectrum[:bin_count] = np.fft.rfft(samples, size)[:bin_count]
    hertz = np.linspace(0, RATE / 2, len(spectrum))
    gains_db = rng.normal(0, rng.uniform(0, 6), len(_EQUALISER_HERTZ))
    spectrum *= (10 ** (np.interp(hertz, _EQUALISER_HERTZ, gains_db) / 20)).astype(np.float32)
    if rng.random() < 0.12:
        spectrum[hertz > rng.uniform(3400, 7500)] *= 1e-3
    if rng.random() < 0.35:
        spectrum *= np.fft.rfft(_generate_impulse_response(rng), new_size)
    length = int(len(samples) * new_size / size) + _FFT_BLOCK_SAMPLES
    return np.fft.irfft(spectrum, new_size)[:length].astype(np.float32), size / new_size


def _generate_impulse_response(rng: Generator) -> np.ndarray:
    times = np.arange(int(RATE * rng.uniform(0.15, 0.7))) / RATE
    response = rng.normal(size=len(times)) * 10 ** (-3 * times / times[-1])
    response *= rng.uniform(0.2, 1.5) / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def _apply_motion(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `samples` with the pitch and gain drift of an accelerating or passing source."""
    rate = np.exp(rng.uniform(0, 0.2) * generate_drift(rng.uniform(0.2, 1.5), rng, len(samples)))
    warped = np.interp(np.cumsum(rate / rate.mean()), np.arange(len(samples)), samples)
    return (warped * np.exp(0.4 * generate_drift(0.4, rng, len(samples)))).astype(np.float32)


def _apply_gain_and_clipping(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `samples` after automatic gain control and soft clipping, as a phone records them."""
    samples = samples / max(np.abs(samples).max(), 1e-9)
    rms = np.sqrt(np.square(samples).reshape(-1, 1280).mean(1)) + 0.01
    envelope = np.interp(np.arange(len(samples)) / 1280, np.arange(len(rms)) + 0.5, rms)
    samples = samples * envelope ** -rng.uniform(0, 0.5)
    drive = np.exp(rng.uniform(-1, 1.8)) / max(np.abs(samples).max(), 1e-9)
    return np.tanh(drive * samples).astype(np.float32)
