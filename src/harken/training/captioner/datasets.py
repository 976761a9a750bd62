"""The captioner's training examples, and loading them from AudioCaps or Clotho with audio."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier
from harken.analysis.sound.detection import detect_sounds
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.cache import CacheEntry, get_training_cache
from harken.captioning.captioner import resample_scores
from harken.errors import FormatError, MediaError
from harken.formats.captions import read_captions
from harken.formats.text import normalize_id
from harken.media import Media, find_media_files
from harken.training.sound_classifier.bank import make_file_key

_logger = logging.getLogger("harken")
_CACHE_VERSION = 1  # Increment it when the cached scores change.
_SHARD_SIZE = 200
# The names and caption tables of the training split and the validation split.
_SPLITS = {
    "audiocaps": [(name, f"{name}.csv") for name in ("train", "val")],
    "clotho": [(name, f"clotho_captions_{name}.csv") for name in ("development", "validation")],
}


@dataclass(frozen=True)
class CaptionDataset:
    """Captions, with the label scores of their audio."""

    labels: list[str]
    captions: list[str]
    references: list[list[str]]
    """For each caption, the equally correct ones. Without any, it gets no reward."""
    get_scores: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    """Maps caption indices [B] to step scores [B, L, labels]."""
    rare_labels: Sequence[str] = ()
    """The labels that annotators' captions seldom name."""


def load_recorded_datasets(
    root: Path, source: str, classifier: SoundClassifier, step_count: int
) -> list[CaptionDataset]:
    """Return a training set with every caption, and a validation set with one for each clip.

    Raise FormatError or MediaError if a split has no usable audio.
    """
    splits = [find_captioned_files(root, *split) for split in _SPLITS[source]]
    # The response to a chirp identifies a classifier, wherever it is stored.
    chirp = np.sin(np.arange(WINDOW_SAMPLES) ** 2 / WINDOW_SAMPLES)[None].astype(np.float32)
    key = classifier.labels, classifier.score_windows(chirp)[1].round(2).tolist(), step_count

    def load_shard(files: Sequence[Path]) -> np.ndarray:
        compute = partial(_classify_files, files, classifier, step_count)
        return get_or_compute_scores(compute, key, *map(make_file_key, files))["step_scores"]

    def load_split(texts: dict[Path, tuple[str, ...]], max_captions: int | None) -> CaptionDataset:
        files, clip_texts = list(texts), list(texts.values())
        scores = np.concatenate(list(map(load_shard, batched(files, _SHARD_SIZE, strict=False))))
        audible_rows = np.flatnonzero(scores.any((1, 2)))
        if not len(audible_rows):
            raise MediaError(f"All clips in the split of {files[0]} are silent or unreadable.")
        rows = np.array([row for row in audible_rows for _ in clip_texts[row][:max_captions]])
        captions = [text for row in audible_rows for text in clip_texts[row][:max_captions]]
        references = [list(clip_texts[row]) for row in rows]
        return CaptionDataset(
            classifier.labels, captions, references, lambda batch, _: scores[rows[batch]]
        )

    return [load_split(splits[0], None), load_split(splits[1], 1)]


def find_captioned_files(root: Path, split: str, table_name: str) -> dict[Path, tuple[str, ...]]:
    """Return captions by audio file under `root`, preferring a directory named `split`.

    Raise FormatError if the table is missing or ambiguous, or if none of its files exists.
    """
    tables = sorted(root.rglob(table_name))
    if not tables:
        raise FormatError(f"There is no {table_name} in {root}. Set data.root to the data set.")
    if tables[1:]:
        raise FormatError(f"Both {tables[0]} and {tables[1]} exist. Set data.root to one version.")
    files_by_id = defaultdict(list)
    for file, relative_path in find_media_files([root]):
        is_outside_split = split not in relative_path.parts
        files_by_id[normalize_id(file.stem, str(file))].append((is_outside_split, file))
    entries, captions = read_captions(tables[0], "references"), {}
    for entry in entries:
        # A longer alias includes the clip's start time, and so is more specific.
        for name in sorted(entry.aliases, key=len, reverse=True) or [Path(entry.id).stem.strip()]:
            if name in files_by_id and entry.texts:
                captions[min(files_by_id[name])[1]] = entry.texts
                break
    if not captions:
        raise FormatError(f"{root} has no sound file for any row of {table_name}.")
    _logger.info("Found audio for %d of %d clips in %s.", len(captions), len(entries), table_name)
    return captions


def get_or_compute_scores(compute: Callable[[], CacheEntry], *key: object) -> CacheEntry:
    """Return `compute()` through the training cache, since classification dominates a run."""
    return get_training_cache().get_or_compute(compute, "captioner", _CACHE_VERSION, *key)


def _classify_files(files: Sequence[Path], classifier: SoundClassifier, steps: int) -> CacheEntry:
    """Return "step_scores" [files, steps, labels], which are zero for an unreadable file."""
    _logger.info("Classifying %d more clips.", len(files))
    scores = np.zeros((len(files), steps, len(classifier.labels)), np.float16)
    for row, file in enumerate(files):
        try:
            soundtrack = detect_sounds(Media(file).sound(), classifier)
            scores[row] = resample_scores(soundtrack.step_scores, steps)
        except MediaError as error:
            _logger.warning("Skipping a clip: %s", error)
    return {"step_scores": scores}
