"""Training targets for a scene: its clips' labels, combined with a teacher model's scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier
from harken.analysis.sound.detection import detect_sounds
from harken.analysis.sound.labels import include_ancestors, is_speech
from harken.analysis.time_steps import STEP_SECONDS, WINDOW_STEPS
from harken.errors import FormatError
from harken.training.sound_classifier.bank import Shard
from harken.training.sound_classifier.clips import VOICE_LABELS, LabelledClip, load_label_sources
from harken.training.sound_classifier.recipe import Model, SceneSettings
from harken.training.sound_classifier.scenes import Scene

_YAMNET_WINDOW_SECONDS, _YAMNET_HOP_SECONDS = 0.975, 0.48
# Heuristics. Over each range, a target rises from 0 to its full value.
_UNMASKED_RANGE_DB = -24, -12  # Relative to the mixture.
_LOCAL_PEAK_RANGE_DB = -26, -14  # Relative to the loudest of five adjacent steps.
_AUDIBLE_RANGE_DB, _LOUD_RANGE_DB = (-60, -45), (-27, -15)  # Relative to the source's peak.
_DETECTED_SCORE_THRESHOLD, _SPEECH_TARGET_THRESHOLD = 0.5, 0.4


@dataclass(frozen=True)
class TeacherScores:
    """A teacher's scores [rows, classes] for each clip, or None for a clip without any."""

    classes: Sequence[str]
    scores: Sequence[np.ndarray | None]
    first_row_seconds: float = _YAMNET_WINDOW_SECONDS / 2
    hop_seconds: float = _YAMNET_HOP_SECONDS

    @classmethod
    def from_settings(cls, data: SceneSettings, clips: Sequence[LabelledClip]) -> TeacherScores:
        """Return the scores in `data.soft_labels`, if set. Raise FormatError if it is invalid."""
        if not (data.root and data.soft_labels):
            return cls([], [None] * len(clips))
        try:
            with np.load(path := data.root / data.soft_labels) as arrays:
                scores, offsets = arrays["scores"], arrays["offsets"]
                files, classes = arrays["files"], arrays["labels"]
        except (KeyError, ValueError) as error:
            raise FormatError(f"{path} needs the arrays scores, offsets, files, labels.") from error
        rows = {data.root / f: scores[offsets[i] : offsets[i + 1]] for i, f in enumerate(files)}
        by_clip = [rows[c.path] / np.float32(255) if c.path in rows else None for c in clips]
        return cls([name.lower() for name in classes], by_clip)

    @classmethod
    def from_classifier(
        cls, teacher: SoundClassifier, waveforms: Sequence[np.ndarray]
    ) -> TeacherScores:
        """Return the step scores that `teacher` gives to `waveforms`."""
        scores = [detect_sounds([w.astype(np.float32)], teacher).step_scores for w in waveforms]
        return cls(teacher.labels, scores, STEP_SECONDS / 2, STEP_SECONDS)

    def find_detected_classes(self) -> set[str]:
        """Return the classes that the teacher detects in any clip."""
        masks = (s.max(0) > _DETECTED_SCORE_THRESHOLD for s in self.scores if s is not None)
        return {name for mask in masks for name in compress(self.classes, mask)}


class TargetBuilder:
    """Computes targets over `labels` for scenes mixed from `clips`."""

    def __init__(
        self,
        labels: Sequence[str],
        clips: Sequence[LabelledClip],
        teacher: TeacherScores,
        model: Model,
    ) -> None:
        self._clips, self._teacher = clips, teacher
        implies = build_implication_matrix(labels)
        direct_labels = np.array([[name in clip.labels for name in labels] for clip in clips])
        self._hard_labels = direct_labels @ implies  # [clips, labels]
        is_exempt = [is_speech(name) or name == "music" for name in labels]
        is_related = self._hard_labels | direct_labels @ implies.T | is_exempt
        self._soft_labels = list(self._map_teacher_scores(labels, implies, model.teacher_power))
        for index, clip in enumerate(clips):
            # On an isolated, labelled clip, the teacher's unrelated detections are usually wrong.
            if clip.is_isolated and clip.labels:
                self._soft_labels[index] *= np.where(is_related[index], 1, 1 - model.teacher_doubt)
        self._voice_columns = [i for i, name in enumerate(labels) if name in VOICE_LABELS.values()]
        self._speech_columns = [i for i, name in enumerate(labels) if name == "speech"]

    def compute_targets(self, shard: Shard, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets [L, labels] of a scene, and a mask [labels] of the valid ones."""
        targets = np.zeros((WINDOW_STEPS, self._hard_labels.shape[1]), np.float32)
        valid_mask = np.ones(targets.shape[1], bool)
        sources = zip(*(shard[name][row].numpy() for name in Scene._fields[1:]), strict=True)
        for clip_index, source_times, peak_relative_db, mix_relative_db in sources:
            if clip_index < 0:
                continue
            scores = self._compute_source_targets(clip_index, source_times, peak_relative_db)
            scores = scores * _apply_ramp(mix_relative_db, *_UNMASKED_RANGE_DB)
            np.maximum(targets, scores, out=targets)
            has_speech = scores[:, self._speech_columns].max(initial=0) > _SPEECH_TARGET_THRESHOLD
            if has_speech and not self._hard_labels[clip_index, self._voice_columns].any():
                valid_mask[self._voice_columns] = False
        return targets, valid_mask

    def _map_teacher_scores(
        self, labels: Sequence[str], implies: np.ndarray, power: float
    ) -> Iterator[np.ndarray]:
        """Yield each clip's scores [rows, labels]: the maximum over the implying classes."""
        equivalents = [{label, *load_label_sources().get(label, [()])[0]} for label in labels]
        matches = [[name in names for names in equivalents] for name in self._teacher.classes]
        class_implies = np.array(matches, bool).reshape(-1, len(labels)) @ implies
        # A final column of zeros serves the labels that the teacher lacks.
        columns = [[*np.flatnonzero(mask), len(class_implies)] for mask in class_implies.T]
        starts, flat_columns = np.cumsum([0, *map(len, columns)])[:-1], np.concatenate(columns)
        for scores in self._teacher.scores:
            if scores is None:
                yield np.zeros((1, len(labels)), np.float32)
            else:
                padded = np.pad(scores, ((0, 0), (0, 1)))
                yield np.maximum.reduceat(padded[:, flat_columns], starts, axis=1) ** power

    def _compute_source_targets(self, index: int, times: np.ndarray, db: np.ndarray) -> np.ndarray:
        soft, mask, teacher = self._soft_labels[index], self._hard_labels[index], self._teacher
        rows = np.round((times - teacher.first_row_seconds) / teacher.hop_seconds).astype(int)
        scores = soft[rows.clip(0, len(soft) - 1)]
        # The teacher's windows are long, so the clip's own level sharpens their boundaries.
        local_peak = np.lib.stride_tricks.sliding_window_view(np.pad(db, 2, "edge"), 5).max(1)
        peak_weight = _apply_ramp(db - local_peak, *_LOCAL_PEAK_RANGE_DB)
        scores *= peak_weight * _apply_ramp(db, *_AUDIBLE_RANGE_DB)
        min_scores = _apply_ramp(db, *_LOUD_RANGE_DB)
        if not self._clips[index].is_isolated:
            # A weak label applies to part of the clip: the steps that the teacher scores highest.
            min_scores = (scores[:, mask] + 0.05 * min_scores) / (soft[:, mask].max(0) + 0.05)
        scores[:, mask] = np.maximum(scores[:, mask], min_scores)
        return scores


def build_implication_matrix(labels: Sequence[str]) -> np.ndarray:
    """Return a boolean matrix whose [i, j] is whether label j is label i or its ancestor."""
    return np.array([[j in include_ancestors(i) for j in labels] for i in labels])


def _apply_ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((values - low) / (high - low)).clip(0, 1)[:, None]
