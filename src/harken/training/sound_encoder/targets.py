"""The label head's targets: the teachers' scores joined with the clips' labels and event times."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.encoder_network import map_class_scores
from harken.training.sound_classifier.clips import VOICE_LABELS
from harken.training.sound_encoder.corpus import Corpus
from harken.training.sound_encoder.interpolation import resize_axis
from harken.training.sound_encoder.scenes import Scenes
from harken.training.sound_encoder.vocabulary import LabelVocabulary

# All values are heuristics.
STEP_TEACHER_WEIGHT = 0.25
# AudioSet's annotators omit many true labels, so the teachers' odds are too low.
TEACHER_ODDS_FACTOR = 2.0
# Applied to the teachers' other labels in a scene whose sources are all isolated and labelled.
UNRELATED_LABEL_FACTOR = 0.5
# Ranges in dB over which a target rises from 0 to 1.
ACTIVITY_RANGE = (-27, -15)  # Relative to the clip's loudest step.
AUDIBILITY_RANGE = (-20, -11)  # Relative to the scene.
ONSET_RANGE = (-20, -10)  # Relative to the loudest step within 0.48 s.
# A weak label holds for part of its clip, so most of the clip must be played and audible.
MIN_WEAK_COVERAGE = 0.7
# Weak labels are sometimes wrong, so their target grows with the teachers' score.
MIN_WEAK_TARGET, MAX_WEAK_TARGET, WEAK_TARGET_SLOPE = 0.3, 0.95, 4.0
MIN_SPEECH_SCORE = 0.2
_SPEAKER_LABELS = (*VOICE_LABELS.values(), "child speech, kid speaking")


class Targets(NamedTuple):
    """Target probabilities, and the mask of the labels that enter the loss."""

    windows: Tensor
    """[B, labels]"""
    steps: Tensor
    """[B, steps, labels]"""
    is_known: Tensor
    """[B, labels]"""


def _ramp_levels(levels: Tensor, bounds: tuple[float, float]) -> Tensor:
    return ((levels - bounds[0]) / (bounds[1] - bounds[0])).clamp(0, 1)


def _merge_sources(labels: Tensor, is_selected: Tensor) -> Tensor:
    """Return the union [B, labels] of `labels` [B, sources, labels] over the selected sources."""
    return (labels & is_selected[..., None]).any(1)


class SceneTargetBuilder:
    """`class_scores` [clips, 527] are the window teacher's probabilities for each clip."""

    def __init__(self, corpus: Corpus, class_scores: Tensor, vocabulary: LabelVocabulary) -> None:
        device = corpus.samples.device
        self.corpus = corpus
        self.class_mask = torch.tensor(vocabulary.class_mask, device=device)
        self.is_voice = torch.tensor(vocabulary.encode_labels(_SPEAKER_LABELS), device=device)
        self.is_speech_or_music = torch.tensor(
            vocabulary.encode_labels(("speech", "music")), device=device
        )
        self.has_speech = corpus.labels[:, vocabulary.labels.index("speech")] | (
            class_scores[:, vocabulary.classes.index("speech")] > MIN_SPEECH_SCORE
        )
        self.has_voice_label = (corpus.labels & self.is_voice).any(1)

    def combine_teachers(self, logits: Tensor, patch_scores: Tensor, has_class: Tensor) -> Tensor:
        """Return label probabilities [B, labels] from both teachers' outputs."""
        pooled = (patch_scores.mean(1) + patch_scores.amax(1)) / 2
        scores = logits.sigmoid().lerp(pooled, STEP_TEACHER_WEIGHT * has_class)
        scores = TEACHER_ODDS_FACTOR * scores / (1 + (TEACHER_ODDS_FACTOR - 1) * scores)
        return map_class_scores(scores, self.class_mask, 0)

    def _estimate_timing(self, patch_scores: Tensor, levels: Tensor) -> Tensor:
        """Return each label's activity [B, steps, labels], relative to its peak in the window."""
        # The 2-norm over a label's classes stands in for their maximum, as one matrix product.
        scores = (patch_scores**2 @ self.class_mask.T.float()).sqrt() + 1e-5
        shapes = (scores / scores.amax(1, keepdim=True)).sqrt().mT
        shapes = resize_axis(shapes, 2, levels.shape[1] - 2)
        shapes = functional.pad(shapes, (1, 1), "replicate").mT
        # A patch lasts four steps, so the scene's level sharpens the edges.
        nearby_levels = functional.max_pool1d(levels[:, None], 5, 1, 2)[:, 0]
        gates = _ramp_levels(levels - nearby_levels, ONSET_RANGE)
        gates *= _ramp_levels(levels - levels.amax(1, keepdim=True), (-60, -45))
        return shapes * gates[..., None]

    def build_targets(
        self, scenes: Scenes, teacher_scores: Tensor, patch_scores: Tensor
    ) -> Targets:
        """Return the targets, given `combine_teachers`' result and the step teacher's scores."""
        corpus, clips = self.corpus, scenes.clip_indices
        labels, is_isolated = corpus.labels[clips], corpus.is_isolated[clips]
        is_undistorted = ~scenes.is_distorted
        own_activity = _ramp_levels(scenes.clip_levels, ACTIVITY_RANGE)
        activity = own_activity * _ramp_levels(scenes.relative_levels, AUDIBILITY_RANGE)
        is_present = scenes.relative_levels.amax(2) > AUDIBILITY_RANGE[0]
        is_present &= scenes.clip_levels.amax(2) > -100

        is_exact = is_isolated & is_undistorted & labels.any(2)
        exact_steps = ((activity * is_exact[..., None])[..., None] * labels[:, :, None]).amax(1)
        audible_fraction = activity.sum(2) / own_activity.sum(2).clamp(min=1e-3)
        is_weak = ~is_isolated & is_undistorted
        is_weak &= scenes.coverage.clamp(max=1) * audible_fraction > MIN_WEAK_COVERAGE
        weak_labels = _merge_sources(labels, is_weak)

        is_complete = (is_exact | ~is_present).all(1, keepdim=True)
        is_related = _merge_sources(labels | corpus.refinements[clips], is_present)
        is_discounted = is_complete & ~is_related & ~self.is_speech_or_music
        soft = teacher_scores * torch.where(is_discounted, UNRELATED_LABEL_FACTOR, 1)
        weak_targets = (MIN_WEAK_TARGET + WEAK_TARGET_SLOPE * soft).clamp(max=MAX_WEAK_TARGET)
        soft = soft.maximum(weak_labels * weak_targets)
        exact_windows = exact_steps.amax(1)
        soft_steps = soft[:, None] * self._estimate_timing(patch_scores, scenes.foreground_levels)
        soft_steps *= (1 - is_complete * exact_windows)[:, None]

        is_unknown = _merge_sources(labels, is_present & ~is_exact & ~is_weak)
        # The teachers seldom name the speaker's sex, so their low scores for it are no evidence.
        has_unknown_voice = self.has_speech[clips] & ~(self.has_voice_label[clips] & is_undistorted)
        is_unknown |= (has_unknown_voice & is_present).any(1, keepdim=True) & self.is_voice
        windows = soft.maximum(exact_windows)
        return Targets(windows, soft_steps.maximum(exact_steps), ~is_unknown | (windows > 0.8))
