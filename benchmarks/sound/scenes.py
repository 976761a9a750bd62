"""Held-out recordings, trimmed and mixed so that their onsets are known."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from benchmarks.common import read_csv, read_samples
from harken.analysis.sound.labels import include_ancestors, is_speech
from harken.files import compute_digest
from harken.media import RATE

FRAME_SAMPLES = RATE // 50
NOISE_RMS = 0.001  # About 35 dB below the sounds.


@dataclass(frozen=True)
class Source:
    """A labelled recording."""

    path: Path
    labels: frozenset[str]
    group: str

    @property
    def is_music(self) -> bool:
        """Whether any label is a kind of music."""
        return "music" in include_ancestors(*self.labels)


def list_held_out_sounds(data: Path, *, dev: bool) -> list[Source]:
    """Return the test half, or the `dev` half, of the classifier's clean validation clips."""
    from harken.training.sound_classifier.clips import load_clips, select_validation_clips
    from harken.training.sound_classifier.recipe import ClipSettings

    clips = load_clips(ClipSettings(root=data))
    return [
        Source(clip.path, clip.labels, clip.group)
        for clip in compress(clips, select_validation_clips(clips, ClipSettings().valid_share))
        if clip.is_isolated
        and clip.labels
        and clip.path.is_relative_to(data)
        and not any(map(is_speech, clip.labels))
        and int(compute_digest("half", clip.group), 16) % 2 == dev
    ]


def list_held_out_speech(data: Path) -> list[Path]:
    """Return the LibriSpeech dev-clean utterances that are shorter than 8 s."""
    rows = read_csv(data / "sounds" / "clips.csv")
    short_rows = (
        row for row in rows if row["set"] == "librispeech_dev" and float(row["seconds"]) < 8
    )
    return [data / "sounds" / row["file"] for row in short_rows]


def cut_excerpt(path: Path, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return up to `seconds` from the first frame within 20 dB of the peak, at a random level."""
    samples = read_samples(path)
    levels = (
        samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES).std(1)
    )
    loud_indices = np.flatnonzero(levels >= levels.max() / 10)
    loud_indices = loud_indices[loud_indices < loud_indices[0] + seconds * RATE / FRAME_SAMPLES]
    excerpt = samples[loud_indices[0] * FRAME_SAMPLES : (loud_indices[-1] + 1) * FRAME_SAMPLES]
    return excerpt / levels[loud_indices].max() * 0.1 * 10 ** rng.uniform(-0.6, 0)


def make_background_noise(seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return pink noise."""
    spectrum = np.fft.rfft(rng.normal(size=int(seconds * RATE)))
    noise = np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)) + 20 * seconds))
    return (noise / noise.std() * NOISE_RMS).astype(np.float32)


def add_sound(samples: np.ndarray, sound: np.ndarray, start: float) -> float:
    """Add `sound` to `samples` at `start` seconds, and return its end time."""
    samples[round(start * RATE) :][: len(sound)] += sound
    return start + len(sound) / RATE
