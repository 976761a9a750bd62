"""The speaker encoder's clips, by speaker, and their spectrograms."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.encoder_network import BIN_COUNT, HOP_LENGTH, PowerSpectrogram
from harken.errors import MediaError, UsageError
from harken.formats.tables import read_csv_rows
from harken.media import Media
from harken.training.speaker_encoder.recipe import Data

# Heuristic: a frame is speech if it is near one within 25 dB of the clip's loud frames.
_MIN_RELATIVE_POWER = 10**-2.5
_LOUD_QUANTILE = 0.95
_PAUSE_FRAMES = 17


def _read_rows(data: Data, sets: list[str]) -> list[tuple[Path, str]]:
    return [
        (data.root / name / row["file"], row["group"])
        for name in data.isolated
        for row in read_csv_rows(data.root / name / "clips.csv", ("file", "set", "group"))
        if row["set"] in sets
    ]


def list_noise_clips(data: Data) -> list[Path]:
    """Return the clips of `data.noise_sets`. Raise FormatError for an invalid table."""
    return [path for path, _ in _read_rows(data, data.noise_sets)]


def split_speakers(data: Data) -> tuple[list[list[Path]], list[list[Path]]]:
    """Return each training speaker's clips, and each validation speaker's.

    Raises UsageError unless both have two speakers, and FormatError for an invalid table.
    """
    speakers = defaultdict(list)
    for path, group in _read_rows(data, data.speech_sets):
        speakers[group.removeprefix("cv-")].append(path)  # Both tables have Common Voice's ids.
    for name in data.speech:
        for row in read_csv_rows(data.root / name / "clips.csv", ("file", "speaker")):
            speakers[row["speaker"]].append(data.root / name / row["file"])
    train = [clips for clips in speakers.values() if len(clips) < data.valid_min_clips]
    valid = [clips for clips in speakers.values() if len(clips) >= data.valid_min_clips]
    if min(len(train), len(valid)) < 2:
        raise UsageError(
            f"data.valid_min_clips = {data.valid_min_clips} leaves {len(train)} speakers for "
            f"training and {len(valid)} for validation. Each needs at least 2."
        )
    return train, valid


def read_power(path: Path, spectrogram: PowerSpectrogram) -> Tensor:
    """Return the power spectrogram [T, BIN_COUNT] of `path`. Raise MediaError without audio."""
    if not (blocks := list(Media(path).sound())):
        raise MediaError(f"{path} has no audio to train on. Remove it.")
    samples = torch.from_numpy(np.concatenate(blocks))
    return spectrogram(functional.pad(samples, (0, -len(samples) % HOP_LENGTH))[None])[0]


def remove_pauses(power: Tensor) -> Tensor:
    """Return the frames of `power` [T, BIN_COUNT] without long pauses."""
    levels = power.sum(1)
    is_loud = levels >= levels.quantile(_LOUD_QUANTILE) * _MIN_RELATIVE_POWER
    is_speech = functional.max_pool1d(is_loud[None].float(), _PAUSE_FRAMES, 1, _PAUSE_FRAMES // 2)
    return power[is_speech[0].bool()]


def warp_filters(filters: Tensor, warp: float) -> Tensor:
    """Return `filters` [BIN_COUNT, bands] for a voice whose frequencies are `warp` times higher."""
    bins = torch.arange(BIN_COUNT)
    targets = bins * warp
    return (1 - (targets[:, None] - bins).abs()).relu() @ filters
