"""Equation 10: odd steps train answer generation, and even steps audio reconstruction."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor

from harken.files import write_atomically
from harken.formats.features import ClipFeatures, FeatureDirectory
from harken.generators.dialogue import DialogueBatch, Features
from harken.hear.backbones.mtn import build_word_list
from harken.hear.gating import AudioScorer
from harken.hear.model import DialogueModel, estimate_prompt_length
from harken.hear.reconstruction import (
    ReconstructionLoss,
    StepEncoder,
    compute_mask_distance,
    sample_mask,
)
from harken.training.estimator.recipe import make_estimator_recipe
from harken.training.hear.recipe import Recipe
from harken.training.splits import split_turns
from harken.training.task import StageTrainer, Task, make_length_batches

_MIN_VALIDATION_BATCH_SIZE = 32  # Heuristic.
_MAX_CACHE_BYTES = 2**28  # Heuristic. Opening files takes a quarter of a small model's step.
_MIN_STD, _MIN_STD_FRACTION = 1e-6, 0.01  # Heuristic: an absolute floor, plus 1% of the median.


class HearTask(Task):
    """Trains a dialogue model. Validation examples follow the training examples in each list."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.recipe, self.device, self.mask_distance = recipe, device, recipe.hear.n_max
        train_turns, valid_turns = split_turns(recipe.data)
        self.example_count, turns = len(train_turns), train_turns + valid_turns
        self.videos = [turn.video for turn in turns]
        self.features = FeatureDirectory(recipe.data.features) if recipe.data.features else None
        self._clip_cache: dict[str, ClipFeatures] = {}
        self._cached_bytes = 0
        step_counts = self.features.validate_clips(self.videos) if self.features else {}

        texts = (f"{turn.turns[-1].question} {turn.turns[-1].answer}" for turn in train_turns)
        captions = {f"{turn.caption} {turn.summary}" for turn in train_turns}
        words = build_word_list([*texts, *captions]) if recipe.model.backbone == "mtn" else []
        feature_kind = self.features.kind if self.features else None
        self.model = DialogueModel(recipe.model, recipe.hear, feature_kind, words)
        if feature_kind and recipe.model.standardise:
            clips = self._load_clips(dict.fromkeys(self.videos[: self.example_count]))
            mean, std = _compute_mean_and_std(clips)
            self.model.centre, self.model.scale = mean, 1 / std
        if feature_kind and recipe.hear.has_reconstruction_loss:
            width, self.steps_per_batch = self.model.backbone.width, 2
            self.reconstruction = ReconstructionLoss(recipe.hear, width, feature_kind.audio)
        self.model.cast_frozen_parameters(device)
        self.dialogues = [self.model.prepare_dialogue(turn) for turn in turns]
        self.lengths = [
            step_counts.get(video, 0) + estimate_prompt_length(dialogue)
            for video, dialogue in zip(self.videos, self.dialogues, strict=True)
        ]

    @override
    def prepare_dependencies(self, train_stage: StageTrainer) -> None:
        recipe, hear, directory = self.recipe, self.recipe.hear, None
        if hear.gate == "estimator" and hear.estimator == "paper":
            directory = train_stage(make_estimator_recipe(recipe.data, hear, recipe.train))
        scorer = AudioScorer(hear, directory, self.device)
        self.estimator_path = scorer.estimator_path
        questions = [dialogue.turns[-1].question for dialogue in self.dialogues]
        self.audio_scores = torch.tensor(scorer.compute_audio_scores(questions))

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        return make_length_batches(self.lengths[: self.example_count], batch_size, rng)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        hear, epoch_count = self.recipe.hear, self.recipe.train.epochs
        self.mask_distance = compute_mask_distance(hear.schedule, epoch, epoch_count, hear.n_max)
        inputs = self._load_batch(batch)
        if step % 2 or self.steps_per_batch == 1:
            return self._compute_answer_loss(inputs, batch)
        arguments = self._prepare_reconstruction(inputs, batch, step)
        return self.reconstruction(*arguments, self.mask_distance)

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        order = self.example_count + np.argsort(self.lengths[self.example_count :], kind="stable")
        batch_size = max(self.recipe.train.batch_size, _MIN_VALIDATION_BATCH_SIZE)
        means: dict[str, float] = {}
        for indices in np.split(order, range(batch_size, len(order), batch_size)):
            for name, value in self._compute_validation_losses(indices).items():
                means[name] = means.get(name, 0) + value.item() * len(indices) / len(order)
        return means

    @override
    def export_model(self, directory: Path) -> None:
        # A checkpoint keeps the estimator that it was trained with, even if a later one ships.
        if (path := self.estimator_path) and not (target := directory / path.name).exists():
            with write_atomically(target) as temporary_path:
                shutil.copyfile(path, temporary_path)
        self.model.save(directory)

    def _load_clips(self, videos: Iterable[str]) -> Iterable[ClipFeatures]:
        return map(self._load_clip, videos) if self.features else ()

    def _load_clip(self, video: str) -> ClipFeatures:
        """Return the features of `video`, from memory for the clips that fit the cache."""
        assert self.features
        if not (clip := self._clip_cache.get(video)):
            clip = self.features.load_clip(video)
            if (byte_count := self._cached_bytes + sum(a.nbytes for a in clip)) <= _MAX_CACHE_BYTES:
                # Copied, because each memory map holds a file descriptor.
                self._clip_cache[video] = (np.array(clip[0]), clip[1])
                self._cached_bytes = byte_count
        return clip

    def _load_batch(self, indices: np.ndarray) -> DialogueBatch:
        clips = list(self._load_clips(self.videos[index] for index in indices))
        return self.model.make_batch([self.dialogues[index] for index in indices], clips)

    def _compute_answer_loss(self, batch: DialogueBatch, indices: np.ndarray) -> Tensor:
        batch = self.model.gate_batch(batch, self.audio_scores[indices])
        return self.model.backbone.compute_answer_loss(batch)

    def _prepare_reconstruction(
        self, batch: DialogueBatch, indices: np.ndarray, step: int
    ) -> tuple[StepEncoder, Features, Tensor]:
        """Return the encoder of the batch's masked features, its features and their mask."""

        def encode_steps(features: Features) -> Tensor:
            return self.model.backbone.encode_steps(replace(batch, features=features))

        assert batch.features
        # Seeded per example, so that the mask is independent of the process that draws it.
        rngs = [np.random.default_rng([self.recipe.train.seed, step, index]) for index in indices]
        mask = sample_mask(batch.features.valid, self.recipe.hear.mask_share, rngs)
        return encode_steps, batch.features, mask

    def _compute_validation_losses(self, indices: np.ndarray) -> dict[str, Tensor]:
        """Return the losses of the paper's figure 8."""
        batch = self._load_batch(indices)
        losses = {"loss": self._compute_answer_loss(batch, indices)}
        if self.steps_per_batch == 2:
            arguments = self._prepare_reconstruction(batch, indices, 0)
            for name, distance in (("reconstruction_loss", 0), ("bound_loss", self.mask_distance)):
                losses[name] = self.reconstruction.compute_errors(*arguments, distance).mean()
        return losses


def _compute_mean_and_std(clips: Iterable[ClipFeatures]) -> tuple[Tensor, Tensor]:
    """Return each feature's mean, and its standard deviation clamped away from zero."""
    count, total, squares = 0, 0.0, 0.0
    for clip in clips:
        rows = np.concatenate(clip, axis=1, dtype="f8")
        count, total, squares = count + len(rows), total + rows.sum(0), squares + (rows**2).sum(0)
    mean = torch.tensor(total / count)
    std = (torch.tensor(squares / count) - mean**2).clamp(min=0).sqrt()
    return mean.float(), std.clamp(min=_MIN_STD + _MIN_STD_FRACTION * std.median().item()).float()


build_task = HearTask
