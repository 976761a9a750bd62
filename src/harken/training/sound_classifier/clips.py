"""Labelled training clips: from `clips.csv` tables, per-label subdirectories and synthesis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np

from harken.analysis.sound.labels import load_labels, read_tsv_rows, split_cell
from harken.errors import FormatError, MediaError, UsageError
from harken.files import compute_digest
from harken.formats.tables import read_csv_rows
from harken.media import Media, find_media_files
from harken.training.sound_classifier.recipe import ClipSettings
from harken.training.sound_classifier.synthetic import SYNTHESISERS, synthesise_sound

SYNTHETIC_COLLECTION = "synthetic"
VOICE_LABELS = {"male": "male speech, man speaking", "female": "female speech, woman speaking"}


@dataclass(frozen=True)
class LabelledClip:
    """An audio file and its labels. A synthetic clip's path is its index in SYNTHESISERS."""

    path: Path
    labels: frozenset[str]
    collection: str
    group: str
    """The recording or speaker. A group is never split between training and evaluation."""
    fold: str
    is_isolated: bool
    """Whether its labels apply to the entire clip, and little else is audible."""

    def decode_samples(self) -> np.ndarray:
        """Return peak-normalised float16 samples. Raise MediaError if there is no audio."""
        if self.collection == SYNTHETIC_COLLECTION:
            samples = synthesise_sound(int(self.path.name))[0]
        elif blocks := list(Media(self.path).sound()):
            samples = np.concatenate(blocks)
        else:
            raise MediaError(f"{self.path} has no audio to train on. Remove it.")
        return (samples / max(np.abs(samples).max(), 1e-9)).astype(np.float16)


def load_clips(data: ClipSettings) -> list[LabelledClip]:
    """Return the clips that `data` selects. Raise UsageError if it names no directory."""
    clips = []
    if data.root:
        for name in data.isolated + data.wild:
            clips += read_public_clips(data.root / name, is_isolated=name in data.isolated)
        clips = [clip for clip in clips if clip.collection not in data.leave_out]
        clips += make_synthetic_clips()
    if data.own:
        clips += _read_user_clips(data.own)
    if not clips:
        raise UsageError("No training data: pass --set data.root=DIR or --set data.own=DIR.")
    return clips


def select_validation_clips(clips: Sequence[LabelledClip], fraction: float) -> np.ndarray:
    """Return a mask [clips] of about `fraction` of the groups, or raise UsageError if too few.

    A group that holds over half of any label's clips always stays in the training set.
    """
    totals = Counter(name for clip in clips for name in clip.labels)
    counts = Counter((clip.group, name) for clip in clips for name in clip.labels)
    required = {group for (group, name), count in counts.items() if count > totals[name] / 2}
    groups = {clip.group for clip in clips} - required
    if not groups:
        raise UsageError("Too few clips for a validation split. Provide at least 2 per label.")
    selected = {group for group in groups if int(compute_digest(group), 16) / 16**16 < fraction}
    selected = selected or {min(groups, key=compute_digest)}
    return np.array([clip.group in selected for clip in clips])


def read_public_clips(directory: Path, *, is_isolated: bool) -> list[LabelledClip]:
    """Return the clips in `clips.csv` with built-in labels. Raise FormatError if it is invalid."""
    clips = []
    for row in read_csv_rows(directory / "clips.csv", ("file", "set", "label", "group")):
        names = [name.strip().lower() for name in row["label"].split("|")]
        labels = frozenset().union(*(map_dataset_label(row["set"], name) for name in names))
        if row.get("sex") in VOICE_LABELS and not row["label"].startswith(("child", "teenager")):
            labels |= {VOICE_LABELS[row["sex"]]}
        path, fold = directory / row["file"], f"{row['set']}/{row.get('fold', '')}"
        clips.append(LabelledClip(path, labels, row["set"], row["group"], fold, is_isolated))
    return clips


def make_synthetic_clips() -> list[LabelledClip]:
    """Return one clip for each of SYNTHESISERS."""
    return [
        LabelledClip(Path(str(index)), labels, SYNTHETIC_COLLECTION, f"tones-{index}", "", True)
        for index, (_, labels) in enumerate(map(synthesise_sound, range(len(SYNTHESISERS))))
    ]


@cache
def load_label_sources() -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """Return, for each label, the equivalent teacher classes and data set label patterns."""
    rows = read_tsv_rows(Path(__file__).with_name("label_sources.tsv"))
    return {name: (split_cell(classes), split_cell(patterns)) for name, classes, patterns in rows}


@cache
def map_dataset_label(collection: str, name: str) -> frozenset[str]:
    """Return the built-in labels that correspond to the label `name` of a data set."""
    return frozenset({name} & load_labels().keys()).union(
        label
        for label, (_, patterns) in load_label_sources().items()
        if any(fnmatchcase(f"{collection}/{name}" if "/" in p else name, p) for p in patterns)
    )


def _read_user_clips(directory: Path) -> list[LabelledClip]:
    """Return clips labelled with their subdirectory's name, which may be a new label."""
    clips = []
    for path, relative_path in find_media_files([directory]) if directory.is_dir() else ():
        if len(relative_path.parts) > 1 and Media(path).has_audio:
            labels = frozenset({relative_path.parts[0].lower().replace("_", " ")})
            clips.append(LabelledClip(path, labels, "own", str(relative_path), "", True))
    if not clips:
        raise FormatError(f"{directory} has no clips. Put them in one subdirectory per label.")
    return clips
