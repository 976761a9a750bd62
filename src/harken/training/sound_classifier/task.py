"""Training the head of `WhisperSoundClassifier` on encoded scenes, and calibrating it."""

from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from harken.analysis.sound.classifier import compute_adjusted_logits
from harken.analysis.sound.labels import is_speech, load_labels, propagate_to_ancestors
from harken.analysis.sound.loading import load_sound_classifier
from harken.analysis.sound.soundtrack import LIKELY_SCORE_THRESHOLD
from harken.analysis.sound.whisper_classifier import collect_member_layers
from harken.analysis.sound.whisper_network import SoundHead
from harken.analysis.whisper_encoder import WhisperSoundEncoder
from harken.errors import UsageError
from harken.runtime.weights import Weights
from harken.training.sound_classifier.bank import SceneBank, Shard
from harken.training.sound_classifier.clips import load_clips, select_validation_clips
from harken.training.sound_classifier.recipe import Recipe
from harken.training.sound_classifier.targets import TargetBuilder, TeacherScores
from harken.training.task import Task

# Heuristics.
_MAX_NEGATIVE_TARGET, _POSITIVE_TARGET_THRESHOLD = 0.25, 0.8
_LIKELY_FALSE_POSITIVE_RATE = 0.01  # Of negative scenes that may reach LIKELY_SCORE_THRESHOLD.
_MAX_LOGIT_SHIFT = 1.5
_UNREACHABLE_THRESHOLD = 99.0  # For a label without negative validation scenes.


class _SceneDataset:
    """Memory-mapped features and precomputed targets of the scenes without an excluded clip."""

    def __init__(self, shards: list[Shard], builder: TargetBuilder, excluded: np.ndarray) -> None:
        rows = [
            (shard, row)
            for shard in shards
            for row, clip_indices in enumerate(shard["clip_indices"].numpy())
            if not excluded[clip_indices[clip_indices >= 0]].any()
        ]
        self.features = [shard["features"][row] for shard, row in rows]
        columns = zip(*(builder.compute_targets(shard, row) for shard, row in rows), strict=True)
        self.targets, self.valid_mask = (torch.from_numpy(np.stack(column)) for column in columns)

    def load_batch(self, batch: np.ndarray, device: torch.device) -> list[Tensor]:
        features = torch.stack([self.features[index].float() for index in batch])
        return [x.to(device) for x in (features, self.targets[batch], self.valid_mask[batch])]


class SoundClassifierTask(Task):
    """Binary cross-entropy on every ensemble member's step and window logits."""

    def __init__(
        self, recipe: Recipe, labels: list[str], training: _SceneDataset, validation: _SceneDataset
    ) -> None:
        super().__init__()
        self.settings = model = recipe.model
        self.labels, self.training_set, self.validation_set = labels, training, validation
        self.example_count = len(training.features)
        sample = torch.cat(training.features[:400]).float()
        sizes = sample.shape[1], len(labels)
        self.head = SoundHead(*sizes, model.members, model.width, model.dropout)
        self.head.centre.copy_(sample.mean(0))
        self.head.scale.copy_(1 / sample.std(0).clamp(min=1e-3))

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        return self._compute_loss(self.training_set, batch)[0]

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        dataset, count = self.validation_set, len(self.validation_set.features)
        batches = np.array_split(range(count), count // 50 + 1)
        losses, logits = zip(*(self._compute_loss(dataset, b) for b in batches), strict=True)
        targets = dataset.targets.amax(1)
        is_negative = (targets <= _MAX_NEGATIVE_TARGET) & dataset.valid_mask
        adjusted_logits = self._calibrate_thresholds(torch.cat(logits).cpu(), is_negative)
        is_positive = targets > _POSITIVE_TARGET_THRESHOLD
        recall = ((adjusted_logits >= self.thresholds) & is_positive).sum(0) / is_positive.sum(0)
        return {"loss": torch.stack(losses).mean().item(), "recall": recall.nanmean().item()}

    @override
    def export_model(self, directory: Path) -> None:
        settings = self.settings.model_dump(include={"whisper", "members", "width"})
        settings["labels"] = self.labels
        settings["thresholds"] = [round(threshold, 3) for threshold in self.thresholds.tolist()]
        tensors = self.head.state_dict() | {n: p.half() for n, p in self.head.named_parameters()}
        Weights("ear", settings, tensors).save(directory)

    def _compute_loss(self, dataset: _SceneDataset, batch: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the loss, and the ensemble's window logits [B, labels]."""
        features, targets, mask = dataset.load_batch(batch, self.head.centre.device)
        features = self.head.standardise_features(features)
        if self.training:
            # One mask for all steps, because neighbouring steps would restore dropped features.
            ones = torch.ones_like(features[:, :1])
            features *= torch.nn.functional.dropout(ones, self.settings.feature_dropout)
        steps, windows = self.head.compute_member_logits(features)
        step_loss = cross_entropy(steps, targets.expand_as(steps), mask[:, None].float())
        window_loss = cross_entropy(windows, targets.amax(1).expand_as(windows), mask.float())
        return (2 * step_loss + window_loss) * len(self.labels) / 3, windows.mean(0)

    def _calibrate_thresholds(self, logits: Tensor, is_negative: Tensor) -> Tensor:
        """Set each label's shift and threshold from its negatives. Return the adjusted logits."""

        def compute_threshold(values: Tensor, false_positive_rate: float) -> Tensor:
            negatives = values.masked_fill(~is_negative, torch.nan)
            return negatives.nanquantile(1 - false_positive_rate, dim=0)

        # Unfamiliar sounds inflate labels such as "music" and "animal", so those are shifted down.
        likely_logit = torch.tensor(LIKELY_SCORE_THRESHOLD).logit()
        excess = compute_threshold(logits, _LIKELY_FALSE_POSITIVE_RATE) - likely_logit
        shift = -excess.nan_to_num(0).clamp(0, _MAX_LOGIT_SHIFT)
        # Apparent false positives of speech are usually speech that the teacher missed.
        shift[[is_speech(name) for name in self.labels]] = 0
        self.head.shift.copy_(shift)
        scores = propagate_to_ancestors(self.labels, (logits + shift).sigmoid().numpy())
        adjusted_logits = torch.from_numpy(compute_adjusted_logits(self.labels, scores))
        thresholds = compute_threshold(adjusted_logits, self.settings.false_alarms)
        self.thresholds = thresholds.nan_to_num(_UNREACHABLE_THRESHOLD)
        return adjusted_logits


def build_task(recipe: Recipe, device: torch.device) -> SoundClassifierTask:
    """Return the task, after encoding its scenes. Raise HarkenError if the data is unusable."""
    data, model = recipe.data, recipe.model
    clips = load_clips(data)
    is_validation = select_validation_clips(clips, data.valid_share)
    test_groups = {clip.group for clip in clips if clip.fold == data.test_fold}
    if data.test_fold and not test_groups:
        raise UsageError(f"No clip is in data.test_fold {data.test_fold}. Write it as esc50/4.")
    is_test = np.array([clip.group in test_groups for clip in clips])
    encoder = WhisperSoundEncoder(model.whisper, collect_member_layers(model.members), device)
    bank = SceneBank(clips, encoder)
    if data.teacher:
        name = None if data.teacher == "harken" else data.teacher
        classifier = load_sound_classifier(name, str(device))
        teacher = TeacherScores.from_classifier(classifier, bank.waveforms)
    else:
        teacher = TeacherScores.from_settings(data, clips)
    # A label without training examples is omitted, so that it is reported unknown and not absent.
    covered = load_labels() if data.root else teacher.find_detected_classes()
    labels = [name for name in load_labels() if name in covered]
    labels += sorted({name for clip in clips for name in clip.labels} - set(labels))
    builder = TargetBuilder(labels, clips, teacher, model)
    splits = (
        bank.load_shards(~is_validation, 0, data.scenes, data.rough_scenes),
        bank.load_shards(is_validation, 1, data.valid_scenes, data.valid_scenes),
    )
    training, validation = (_SceneDataset(shards, builder, is_test) for shards in splits)
    return SoundClassifierTask(recipe, labels, training, validation)
