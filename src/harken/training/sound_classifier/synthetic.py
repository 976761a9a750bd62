"""Synthesis of underrepresented sounds, without which any unfamiliar tone is classed as music.

All ranges and probabilities are heuristics.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from harken.media import RATE

type _LabelledSound = tuple[np.ndarray, set[str]]
_LENGTH = 6 * RATE
_TIMES = np.arange(_LENGTH) / RATE


def synthesise_sound(index: int) -> tuple[np.ndarray, frozenset[str]]:
    """Return the samples and labels of SYNTHESISERS[index], seeded with `index`."""
    samples, labels = SYNTHESISERS[index](np.random.default_rng(index))
    return samples.astype(np.float32), frozenset(labels)


def generate_noise(length: int, rng: Generator) -> np.ndarray:
    """Return stationary noise of unit power, with a random slope from white to brown."""
    bin_count = length // 2 + 1
    spectrum = rng.standard_normal(2 * bin_count, np.float32).view(np.complex64)
    bins = np.maximum(np.arange(bin_count, dtype=np.float32), bin_count / 200)
    samples = np.fft.irfft(spectrum * bins ** -rng.uniform(0, 1), length)
    return samples / samples.std()


def generate_drift(hertz: float, rng: Generator, length: int = _LENGTH) -> np.ndarray:
    """Return a curve that interpolates `hertz` standard normal values per second."""
    knots = rng.normal(size=int(hertz * length / RATE) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def _sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _generate_tone(pitch: np.ndarray, harmonics: int, falloff: float, rng: Generator) -> np.ndarray:
    """Return a tone of unit power that follows `pitch`, with random harmonic amplitudes."""
    orders = np.arange(1, max(min(harmonics, int(RATE / 2 / pitch.max())), 1) + 1)
    amplitudes = np.exp(rng.normal(0, 0.7, len(orders))) / orders**falloff
    phases = np.exp(1j * rng.uniform(0, 2, len(orders)))
    wavetable = np.fft.irfft([0, *(amplitudes * phases)], 4096)
    return wavetable[(np.cumsum(pitch) / RATE % 1 * 4096).astype(int)] / wavetable.std()


def _generate_impacts(
    onsets: np.ndarray, pitch: float, decay: float, noise_gain: float, rng: Generator
) -> np.ndarray:
    """Return the sound of one resonant object that is struck at `onsets`, in seconds."""
    times = _TIMES[: int(min(6 * decay, 1) * RATE)]
    modes = pitch * np.cumprod([1, *rng.uniform(1.2, 1.7, 3)])
    resonance = sum(np.sin(2 * np.pi * mode * times) / n for n, mode in enumerate(modes, 1))
    samples = np.zeros(_LENGTH + RATE)
    for start in (onsets[(onsets >= 0) & (onsets < _TIMES[-1])] * RATE).astype(int):
        impact = (resonance + noise_gain * rng.normal(size=len(times))) * np.exp(-times / decay)
        samples[start : start + len(times)] += impact * np.exp(rng.normal(0, 0.25))
    return samples[:_LENGTH]


def _synthesise_beeps(rng: Generator) -> _LabelledSound:
    times = np.arange(int(RATE * rng.uniform(2, 7))) / RATE
    pitch = _sample_log_uniform(350, 3800, rng)
    harmonics = [n for n in range(1, rng.integers(2, 8)) if n * pitch < RATE / 2]
    falloff = rng.uniform(1, 3)
    tone = sum(np.sin(2 * np.pi * n * pitch * times) / n**falloff for n in harmonics)
    if rng.random() < 0.4:
        return tone * (times % rng.uniform(1.5, 8) < rng.uniform(0.15, 2.5)), {"beep, bleep"}
    period, burst_length = rng.uniform(0.11, 0.7), rng.integers(3, 6)
    is_on = times % period < period * rng.uniform(0.4, 0.7)
    is_on &= times // period % (burst_length + rng.integers(0, 5)) < burst_length
    return tone * is_on, {"beep, bleep", "alarm"}


def _synthesise_engine(rng: Generator) -> _LabelledSound:
    modulation, base_speed = rng.choice([0.03, 0.1, 0.25, 0.4]), _sample_log_uniform(10, 90, rng)
    speed = base_speed * np.exp(modulation * generate_drift(_sample_log_uniform(0.3, 2, rng), rng))
    speed *= 1 + rng.uniform(0.005, 0.04) * generate_drift(60, rng)
    cylinder_count = rng.choice([1, 2, 4])
    firing = _generate_tone(speed * cylinder_count, 60, rng.uniform(0.4, 1.3), rng)
    samples = firing + 0.5 * _generate_tone(speed, 120, 0.7, rng)
    noise = _sample_log_uniform(0.2, 1.2, rng) * generate_noise(_LENGTH, rng)
    revving = {"accelerating, revving, vroom"} if modulation > 0.2 else set()
    return (samples + noise * (1 + 0.5 * firing)) * speed, {"engine", "vehicle", *revving}


def _synthesise_helicopter(rng: Generator) -> _LabelledSound:
    blades = np.cos(np.pi * _sample_log_uniform(9, 28, rng) * _TIMES) ** (2 * rng.integers(1, 8))
    pitch = _sample_log_uniform(1500, 6000, rng) * (1 + 0.005 * generate_drift(1, rng))
    rotor = generate_noise(_LENGTH, rng) * (blades + _sample_log_uniform(0.1, 0.8, rng))
    turbine = _sample_log_uniform(0.02, 0.3, rng) * _generate_tone(pitch, 3, 1, rng)
    return rotor + turbine, {"helicopter"}


def _synthesise_drill(rng: Generator) -> _LabelledSound:
    elapsed = _TIMES % rng.uniform(1.5, 6)
    release = np.exp(-np.maximum(elapsed - rng.uniform(1, 4), 0) * 4)
    envelope = (1 - np.exp(-elapsed / 0.15)) * release
    speed = _sample_log_uniform(150, 600, rng) * (0.2 + envelope)
    speed *= 1 + 0.04 * generate_drift(4, rng)
    tone = _generate_tone(speed, 40, rng.uniform(-0.2, 0.6), rng)
    return (tone + np.gradient(generate_noise(_LENGTH, rng))) * envelope, {"drill"}


def _synthesise_siren(rng: Generator) -> _LabelledSound:
    sweep = np.sin(2 * np.pi * rng.choice([0.15, 0.25, 0.4, 1, 3, 5]) * _TIMES + rng.normal())
    sweep = np.sign(sweep) * 0.35 if rng.random() < 0.15 else sweep
    pitch = _sample_log_uniform(700, 1100, rng) * (1 + rng.uniform(0.2, 0.45) * sweep)
    return _generate_tone(pitch, 6, rng.uniform(1, 2), rng), {"siren"}


def _synthesise_horn(rng: Generator) -> _LabelledSound:
    is_train = rng.random() < 0.5
    root = _sample_log_uniform(250, 380, rng) if is_train else _sample_log_uniform(280, 520, rng)
    chord = root * np.cumprod([1, *rng.uniform(1.12, 1.3, 3 if is_train else 1)])
    drift = 1 + 0.006 * generate_drift(2, rng)
    tones = sum(_generate_tone(pitch * drift, 25, rng.uniform(0.3, 1), rng) for pitch in chord)
    samples = tones * (generate_drift(0.8 if is_train else 3, rng) > -0.3)
    if not is_train:
        return samples, {"vehicle horn, car horn, honking"}
    return samples + generate_noise(_LENGTH, rng) * _sample_log_uniform(0.2, 1, rng), {"train horn"}


def _synthesise_wind(rng: Generator) -> _LabelledSound:
    rumble = np.convolve(generate_noise(_LENGTH, rng), np.hanning(rng.integers(12, 60)), "same")
    gusts = np.exp(0.5 * generate_drift(1, rng) + 0.45 * generate_drift(14, rng))
    return np.tanh(rumble / rumble.std() * gusts / 3), {"wind"}


def _synthesise_clock(rng: Generator) -> _LabelledSound:
    beat, pitch = rng.choice([0.2, 0.25, 0.4, 0.5, 0.7, 1]), _sample_log_uniform(700, 2500, rng)
    onsets, decay = np.arange(0.1, 6, 2 * beat), _sample_log_uniform(0.003, 0.015, rng)
    ticks = _generate_impacts(onsets, pitch, decay, 1, rng)
    return ticks + _generate_impacts(onsets + beat, pitch / 1.2, decay, 1, rng), {"tick-tock"}


def _synthesise_hooves(rng: Generator) -> _LabelledSound:
    strides = np.cumsum(_sample_log_uniform(0.5, 1.1, rng) * rng.normal(1, 0.03, 14)) - 0.5
    lag, base_pitch = rng.uniform(0.03, 0.16), _sample_log_uniform(450, 1100, rng)
    samples = np.zeros(_LENGTH)
    for offset in np.diff(strides).mean() * np.array([0, lag, 0.5, 0.5 + lag]):
        onsets = strides + offset + rng.normal(0, 0.008, 14)
        pitch = base_pitch * _sample_log_uniform(0.8, 1.25, rng)
        decay = _sample_log_uniform(0.007, 0.018, rng)
        samples += _generate_impacts(onsets, pitch, decay, 0.5, rng)
    return samples + 0.02 * generate_noise(_LENGTH, rng), {"clip-clop"}


def _synthesise_drums(rng: Generator) -> _LabelledSound:
    grid = np.arange(64) * _sample_log_uniform(0.1, 0.2, rng)
    # Pitch, decay, noise gain and onset density of a bass drum, two toms, a snare and a hi-hat.
    kit = [(55, 0.09, 0.03, 0.3), (100, 0.16, 0.08, 0.15), (160, 0.12, 0.1, 0.15)]
    kit += [(200, 0.06, 0.9, 0.25), (1500, 0.03, 1.5, 0.5)]
    samples = np.zeros(_LENGTH)
    for base_pitch, base_decay, noise_gain, density in kit:
        onsets = grid[np.tile(rng.random(8) < density, 8) ^ (rng.random(64) < 0.08)]
        pitch = base_pitch * _sample_log_uniform(0.8, 1.4, rng)
        decay = base_decay * _sample_log_uniform(0.6, 1.6, rng)
        impacts = _generate_impacts(onsets, pitch, decay, noise_gain, rng)
        samples += impacts * _sample_log_uniform(0.2, 1, rng) / (1 + noise_gain)
    return samples, {"drum"}


SYNTHESISERS: list[Callable[[Generator], _LabelledSound]] = [
    *[_synthesise_beeps] * 80,
    *[_synthesise_engine] * 160,
    *[
        _synthesise_helicopter, _synthesise_drill, _synthesise_siren, *[_synthesise_horn] * 2,
        *[_synthesise_wind] * 2, _synthesise_clock, _synthesise_hooves, _synthesise_drums,
    ] * 30,
]  # fmt: skip
