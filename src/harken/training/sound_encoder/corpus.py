"""The training and validation clips, decoded into one tensor."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.time_steps import STEP_SAMPLES, WINDOW_SAMPLES
from harken.errors import UsageError
from harken.files import compute_digest
from harken.formats.tables import read_csv_rows
from harken.training.sound_classifier.clips import (
    LabelledClip,
    make_synthetic_clips,
    read_public_clips,
)
from harken.training.sound_encoder.recipe import Data
from harken.training.sound_encoder.vocabulary import LabelVocabulary

# The cue benchmark composes its test scenes from half of the groups whose hash is below this.
BENCHMARK_FRACTION = 0.05
PADDING_LENGTH = 1024
"""Zero samples around each clip, so that reading one frame past either end is safe."""


def _hash_group(group: str) -> float:
    return int(compute_digest(group), 16) / 16**16


def is_benchmark_group(group: str) -> bool:
    """Return whether `group` is reserved for testing, and used neither to train nor to validate."""
    return (
        _hash_group(group) < BENCHMARK_FRACTION and int(compute_digest("half", group), 16) % 2 == 0
    )


def _read_clips(data: Data, name: str, vocabulary: LabelVocabulary) -> Iterator[LabelledClip]:
    """Yield the clips of the subdirectory `name`, also with labels named by AudioSet class."""
    clips = read_public_clips(data.root / name, is_isolated=name in data.isolated)
    rows = read_csv_rows(data.root / name / "clips.csv", ("label",))
    for clip, row in zip(clips, rows, strict=True):
        class_names = (part.strip().lower() for part in row["label"].split("|"))
        labels = filter(None, map(vocabulary.label_by_class.get, class_names))
        yield replace(clip, labels=clip.labels.union(labels))


def split_clips(
    data: Data, vocabulary: LabelVocabulary
) -> tuple[list[LabelledClip], list[LabelledClip]]:
    """Return the training and the validation clips, which share no group.

    Raises UsageError if either is empty, or if no clip is in `data.test_fold`.
    """
    clips = [c for name in data.isolated + data.wild for c in _read_clips(data, name, vocabulary)]
    if data.test_fold and all(clip.fold != data.test_fold for clip in clips):
        raise UsageError(
            f"No clip is in data.test_fold={data.test_fold}. Name another, such as esc50/4, or "
            "unset it with --set data.test_fold=."
        )
    excluded = {
        c.group for c in clips if c.fold == data.test_fold or c.collection in data.leave_out
    }
    clips = [c for c in clips if c.group not in excluded and not is_benchmark_group(c.group)]
    held_out = {
        clip.group
        for clip in clips
        if _hash_group(clip.group)
        < (data.valid_share if clip.is_isolated else data.wild_valid_fraction)
    }
    training = [clip for clip in clips if clip.group not in held_out]
    validation = [clip for clip in clips if clip.group in held_out]
    if not training or not validation:
        raise UsageError(
            f"data.valid_share={data.valid_share} leaves {len(training)} training and "
            f"{len(validation)} validation clips in {data.root}. Both need at least one."
        )
    return training + (make_synthetic_clips() if data.synthetic else []), validation


def _load_normalized_clip(clip: LabelledClip) -> tuple[np.ndarray, int]:
    """Return samples whose loudest step has an RMS of 1, and the index of that step's start."""
    samples = clip.decode_samples().astype(np.float32)
    levels = np.pad(samples, (0, -len(samples) % STEP_SAMPLES)).reshape(-1, STEP_SAMPLES).std(1)
    padded = np.pad(samples / max(float(levels.max()), 1e-5), (PADDING_LENGTH, PADDING_LENGTH))
    return padded.astype(np.float16), int(levels.argmax()) * STEP_SAMPLES


class Corpus:
    """Clips on the training device. Each tensor but `samples` has one row for each clip."""

    def __init__(
        self, clips: Sequence[LabelledClip], vocabulary: LabelVocabulary, device: torch.device
    ) -> None:
        def to_device(values: object) -> Tensor:
            return torch.from_numpy(np.asarray(values)).to(device)

        with ThreadPoolExecutor() as pool:
            waveforms, peak_positions = zip(*pool.map(_load_normalized_clip, clips), strict=True)
        self.clips = clips
        self.samples = to_device(np.concatenate(waveforms))
        padded_lengths = to_device([len(waveform) for waveform in waveforms])
        self.starts = padded_lengths.cumsum(0) - padded_lengths + PADDING_LENGTH
        self.lengths = padded_lengths - 2 * PADDING_LENGTH
        self.peak_positions = to_device(peak_positions)
        self.is_isolated = to_device([clip.is_isolated for clip in clips])
        labels = vocabulary.add_ancestors(
            np.stack([vocabulary.encode_labels(c.labels) for c in clips])
        )
        self.labels = to_device(labels)
        self.refinements = to_device(vocabulary.find_refinements(labels))
        # A run is a maximal sequence of clips with one data set and one set of labels.
        runs = groupby(clips, key=lambda clip: (clip.collection, clip.labels))
        run_lengths = to_device([len(list(run)) for _, run in runs])
        self.run_ends = run_lengths.cumsum(0).repeat_interleave(run_lengths)
        self.run_starts = self.run_ends - run_lengths.repeat_interleave(run_lengths)

    def read_windows(self, indices: Tensor) -> Tensor:
        """Return the first window [B, samples] of each clip in `indices`, padded with zeros."""
        positions = torch.arange(WINDOW_SAMPLES, device=indices.device).minimum(
            self.lengths[indices, None]
        )
        return self.samples[self.starts[indices, None] + positions].float()


def compute_step_levels(samples: Tensor) -> Tensor:
    """Return the RMS level in dB [..., steps] of `samples` [..., N]."""
    norms = torch.linalg.vector_norm(samples.unflatten(-1, (-1, STEP_SAMPLES)), dim=-1)
    return 20 * functional.threshold(norms / STEP_SAMPLES**0.5, 1e-6, 1e-6).log10()
