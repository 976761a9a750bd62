"""Training the sound encoder on scenes that are mixed anew at every step."""

import logging
import math
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from harken.analysis.sound.encoder_classifier import ARCHITECTURE
from harken.analysis.sound.encoder_network import (
    MIN_LOGIT,
    Activations,
    EncoderSettings,
    SoundEncoder,
    map_class_scores,
)
from harken.analysis.sound.labels import load_labels
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.media import RATE
from harken.runtime.weights import Weights
from harken.training.optimizers import MuonWithAdamW
from harken.training.recipe import Schedule
from harken.training.sound_classifier.clips import LabelledClip
from harken.training.sound_encoder import calibration
from harken.training.sound_encoder.corpus import Corpus, split_clips
from harken.training.sound_encoder.distillation import (
    HintLoss,
    compute_class_loss,
    compute_divergences,
)
from harken.training.sound_encoder.recipe import Recipe
from harken.training.sound_encoder.sampling import compute_sampling_weights
from harken.training.sound_encoder.scenes import SceneMixer
from harken.training.sound_encoder.targets import SceneTargetBuilder, Targets
from harken.training.sound_encoder.teachers import StepTeacher, WindowTeacher, check_teacher_files
from harken.training.sound_encoder.vocabulary import read_vocabulary
from harken.training.task import Task

_logger = logging.getLogger("harken")
_VALIDATION_SEED = 0
# The fraction of `data.valid_scenes` that gives the loss. Selecting labels needs all of them, which
# takes minutes on a CPU, so only the last validation uses all.
_LOSS_SCENE_FRACTION = 1 / 8


class _Split(NamedTuple):
    corpus: Corpus
    mixer: SceneMixer
    target_builder: SceneTargetBuilder


class _Batch(NamedTuple):
    power: Tensor
    teacher_logits: Tensor
    hints: list[Tensor]
    targets: Targets


class SoundEncoderTask(Task):
    """Distillation of the teachers' outputs and hidden layers, with the clips' own labels."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.recipe, self.device, self.example_count = recipe, device, recipe.data.scenes
        self.progress = 0.0
        directory = recipe.data.root / recipe.data.teachers
        check_teacher_files(directory)
        self.vocabulary = read_vocabulary(directory / "class_labels_indices.csv")
        self.window_teacher = WindowTeacher(directory / "mn04_as.onnx", device)
        self.step_teacher = StepTeacher(
            directory / "yamnet.tflite", self.vocabulary.classes, device
        )
        self.settings = EncoderSettings(
            **recipe.model.model_dump(include={*EncoderSettings.model_fields})
        )
        self.encoder = SoundEncoder(self.settings, len(self.vocabulary.labels)).to(device)
        self.encoder.class_mask.copy_(torch.from_numpy(self.vocabulary.class_mask))
        clips = split_clips(recipe.data, self.vocabulary)
        self.training_split, self.validation_split = map(self._load_split, clips)
        corpus, mixer, _ = self.training_split
        short_mixer = SceneMixer(corpus, mixer.weights, WINDOW_SAMPLES // 2)
        self.short_split = self.training_split._replace(mixer=short_mixer)
        example = self._mix_batch(self.training_split, recipe.train.batch_size)
        self.hint_loss = HintLoss(self.settings, example.hints).to(device)

    def _split_indices(self, corpus: Corpus) -> Sequence[Tensor]:
        indices = torch.arange(len(corpus.clips), device=self.device)
        return indices.split(self.recipe.train.batch_size)

    def _compute_clip_power(self, corpus: Corpus, indices: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.encoder.spectrogram(corpus.read_windows(indices))

    def _load_split(self, clips: Sequence[LabelledClip]) -> _Split:
        corpus = Corpus(clips, self.vocabulary, self.device)
        _logger.info("Loaded %d clips, %.1f h", len(clips), corpus.lengths.sum() / RATE / 3600)
        powers = (
            self._compute_clip_power(corpus, indices) for indices in self._split_indices(corpus)
        )
        scores = torch.cat(
            [self.window_teacher.score_classes(power)[0] for power in powers]
        ).sigmoid()
        mixer = SceneMixer(corpus, compute_sampling_weights(corpus, scores, self.vocabulary))
        return _Split(corpus, mixer, SceneTargetBuilder(corpus, scores, self.vocabulary))

    def _mix_batch(self, split: _Split, scene_count: int) -> _Batch:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            scenes, builder = split.mixer.mix_scenes(scene_count), split.target_builder
            power = self.encoder.spectrogram(scenes.samples)
            logits, hints = self.window_teacher.score_classes(power)
            patch_scores = self.step_teacher.score_patches(power)
            scores = builder.combine_teachers(logits, patch_scores, self.step_teacher.has_class)
            return _Batch(power, logits, hints, builder.build_targets(scenes, scores, patch_scores))

    def _compute_losses(self, outputs: Activations, batch: _Batch) -> dict[str, Tensor]:
        model, targets = self.recipe.model, batch.targets
        windows = compute_divergences(outputs.window_logits, targets.windows)
        steps = compute_divergences(outputs.step_logits, targets.steps).mean(1)
        return {
            "class_loss": compute_class_loss(outputs.class_logits, batch.teacher_logits),
            "window_loss": model.window_loss_weight * (windows * targets.is_known).sum(1).mean(),
            "step_loss": model.step_loss_weight * (steps * targets.is_known).sum(1).mean(),
        }

    @override
    def create_optimizer(self, schedule: Schedule) -> Optimizer:
        encoder = self.encoder
        hidden = (encoder.stages[1:], encoder.projection, encoder.transformer, encoder.pooling)
        matrices = [p for module in hidden for p in module.parameters() if p.ndim == 2]
        matrix_ids = set(map(id, matrices))
        other_parameters = [p for p in self.parameters() if id(p) not in matrix_ids]
        return MuonWithAdamW(matrices, other_parameters, schedule.weight_decay)

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        # Only a batch's size matters: the step's seed determines its scenes.
        return [np.arange(batch_size)] * math.ceil(self.example_count / batch_size)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        schedule = self.recipe.train
        scene_count = step * schedule.batch_size * schedule.accumulate
        progress = self.progress = scene_count / (self.example_count * schedule.epochs)
        is_short = progress < self.recipe.data.short_scene_fraction
        mixed = self._mix_batch(self.short_split if is_short else self.training_split, len(batch))
        outputs = self.encoder.compute_activations(mixed.power)
        # The CNN's hints speed up the start, then fade so as not to limit it to the teacher's.
        hint_loss = self.hint_loss(outputs, mixed.hints, max(1 - progress, 0))
        losses = self._compute_losses(outputs, mixed).values()
        return sum(losses, self.recipe.model.hint_loss_weight * hint_loss)

    def _stack_logits(self, outputs: Activations) -> Tensor:
        """Return the label head's and the class head's logits [2, B, labels]."""
        class_logits = map_class_scores(outputs.class_logits, self.encoder.class_mask, MIN_LOGIT)
        return torch.stack([outputs.window_logits, class_logits])

    def _score_validation_clips(self) -> Tensor:
        """Return both heads' logits [2, clips, labels] for the unmixed validation clips."""
        corpus = self.validation_split.corpus
        powers = (
            self._compute_clip_power(corpus, indices) for indices in self._split_indices(corpus)
        )
        outputs = map(self.encoder.compute_activations, powers)
        return torch.cat(list(map(self._stack_logits, outputs)), 1)

    def _score_validation_scenes(self) -> tuple[Tensor, Tensor, Tensor, dict[str, float]]:
        """Return calibrated scores, targets and known labels [scenes, labels], and mean losses."""
        rows, losses, batch_size = [], [], self.recipe.train.batch_size
        torch.manual_seed(_VALIDATION_SEED)
        scene_count = self.recipe.data.valid_scenes
        loss_scene_count = math.ceil(_LOSS_SCENE_FRACTION * scene_count)
        for start in range(0, scene_count if self.progress >= 1 else loss_scene_count, batch_size):
            batch = self._mix_batch(self.validation_split, batch_size)
            outputs = self.encoder.compute_activations(batch.power)
            scores = self.encoder.compute_window_scores(outputs)
            rows.append((scores, batch.targets.windows, batch.targets.is_known))
            if start < loss_scene_count:
                losses.append(self._compute_losses(outputs, batch))
        scores, targets, is_known = (torch.cat(column).cpu() for column in zip(*rows, strict=True))
        mean_losses = {name: fmean(row[name].item() for row in losses) for name in losses[0]}
        return scores, targets, is_known, mean_losses

    def _calibrate_window_scores(self) -> None:
        corpus, encoder = self.validation_split.corpus, self.encoder
        label_logits, class_logits = self._score_validation_clips()
        labels = corpus.labels.cpu().numpy()
        is_known = calibration.find_known_labels(corpus.clips, labels, self.vocabulary)
        weights = torch.from_numpy(is_known).to(self.device).float()
        has_class = encoder.class_mask.any(1)
        encoder.calibration.copy_(
            calibration.fit_calibration(
                label_logits, class_logits, corpus.labels, weights, has_class
            )
        )

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        self._calibrate_window_scores()
        scores, targets, is_known, losses = self._score_validation_scenes()
        is_built_in = torch.from_numpy(self.vocabulary.encode_labels(load_labels()))
        self.is_kept = calibration.select_valid_labels(scores, targets) | is_built_in
        self.kept_labels = list(compress(self.vocabulary.labels, self.is_kept))
        is_negative = is_known & (targets < calibration.POSITIVE_TARGET)
        self.thresholds = calibration.fit_thresholds(
            self.kept_labels,
            scores[:, self.is_kept],
            is_negative[:, self.is_kept],
            self.recipe.model.false_alarms,
        )
        return {"loss": sum(losses.values()), **losses, "label_count": len(self.kept_labels)}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = {}
        for name, tensor in self.encoder.state_dict().items():
            if name.startswith(("step_head.", "window_head.", "class_mask")):
                tensor = tensor[self.is_kept]
            is_matrix = tensor.ndim > 1 and tensor.is_floating_point()
            tensors[name] = tensor.half() if is_matrix else tensor
        tensors["calibration"] = self.encoder.calibration[:, self.is_kept]
        settings = {
            "architecture": ARCHITECTURE,
            "encoder": self.settings.model_dump(),
            "labels": self.kept_labels,
            "thresholds": self.thresholds,
        }
        Weights("ear", settings, tensors).save(directory)


def build_task(recipe: Recipe, device: torch.device) -> SoundEncoderTask:
    """Return the task, after decoding its clips. Raise HarkenError if the data is unusable."""
    torch.backends.cudnn.benchmark = True  # Every batch has the same shape.
    return SoundEncoderTask(recipe, device)
