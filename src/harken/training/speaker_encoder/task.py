"""Distilling a teacher's embedding of a clean voice from short, degraded crops of it.

A voice is a speaker at one frequency warp. Most speakers have one recording, so a contrastive loss
on their identities would reward recognising the microphone, which the teacher mostly ignores.
"""

from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from harken.analysis.sound.encoder_network import PowerSpectrogram, build_mel_filters
from harken.analysis.speakers.encoder import EMBEDDING_SIZE, WEIGHT_KIND
from harken.analysis.speakers.network import BAND_COUNT, MAX_FREQUENCY, SpeakerModel
from harken.runtime.weights import Weights
from harken.training.optimizers import MuonWithAdamW
from harken.training.recipe import Schedule
from harken.training.speaker_encoder import corpus
from harken.training.speaker_encoder.augmentation import augment_crops
from harken.training.speaker_encoder.recipe import Recipe
from harken.training.speaker_encoder.teacher import SpeakerTeacher
from harken.training.task import Task

# These values are heuristic.
_CROP_FRAMES, _VALID_CROP_FRAMES = 120, 160
_LOGIT_SCALE = 12.0
_MAX_NOISE_CLIPS = 300
_WHITENING_FLOOR = 0.02  # Relative to the teacher's largest variance.


def compute_equal_error_rate(same_scores: Tensor, different_scores: Tensor) -> float:
    """Return the error rate at the threshold where misses and false alarms are equally likely."""
    thresholds = same_scores.sort().values
    accepted = len(different_scores) - torch.searchsorted(different_scores.sort()[0], thresholds)
    miss_rates = torch.arange(len(thresholds)) / len(thresholds)
    return float(torch.maximum(miss_rates, accepted / len(different_scores)).min())


def _crop_frames(power: Tensor, start: int, length: int) -> Tensor:
    return power[(start + torch.arange(length)) % len(power)].float()


def _draw_crop(power: Tensor) -> Tensor:
    return _crop_frames(power, int(torch.randint(len(power), ())), _CROP_FRAMES)


def _whiten_targets(targets: Tensor) -> Tensor:
    centered = targets - targets.mean(0)
    variances, axes = torch.linalg.eigh(centered.T.cov())
    scales = (variances + _WHITENING_FLOOR * variances.max()).rsqrt()
    return functional.normalize((centered @ axes * scales)[:, -EMBEDDING_SIZE:], dim=1)


class SpeakerEncoderTask(Task):
    """Trains the speaker encoder. An example is a random crop of one voice."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.recipe, self.device, self.example_count = recipe, device, recipe.data.crops
        self.model = SpeakerModel()
        for layer in self.model.convolutions:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        train_speakers, valid_speakers = corpus.split_speakers(recipe.data)
        spectrogram, filters = PowerSpectrogram(), build_mel_filters(BAND_COUNT, MAX_FREQUENCY)

        def read_speech(path: Path) -> Tensor:
            return corpus.remove_pauses(corpus.read_power(path, spectrogram))

        def warp_filters(filters: Tensor) -> Tensor:
            return torch.stack([corpus.warp_filters(filters, warp) for warp in recipe.data.warps])

        teacher = SpeakerTeacher(recipe.model.teacher)
        student_filters, teacher_filters = warp_filters(filters), warp_filters(teacher.mel_filters)
        self.voices: list[Tensor] = []
        targets = []
        for paths in train_speakers:
            power = torch.cat(list(map(read_speech, paths)))
            self.voices += (power @ student_filters).bfloat16()
            targets.append(teacher.embed_clip(power, teacher_filters))
        self.targets = _whiten_targets(torch.cat(targets)).to(device)
        noise_paths = corpus.list_noise_clips(recipe.data)
        noise_paths = noise_paths[:: len(noise_paths) // _MAX_NOISE_CLIPS + 1]
        self.noises = [corpus.read_power(path, spectrogram) @ filters for path in noise_paths]
        self.noises.append(torch.zeros(1, BAND_COUNT))
        self.valid_ids = torch.tensor([i for i, paths in enumerate(valid_speakers) for _ in paths])
        valid_clips = (read_speech(path) @ filters for paths in valid_speakers for path in paths)
        self.valid_crops = torch.stack(
            [_crop_frames(clip, 0, _VALID_CROP_FRAMES) for clip in valid_clips]
        )

    @override
    def create_optimizer(self, schedule: Schedule) -> Optimizer:
        layers = nn.ModuleList([self.model.projection, self.model.expansion, self.model.blocks])
        matrices = [value for value in layers.parameters() if value.ndim == 2]
        others = [value for value in self.parameters() if value not in set(matrices)]
        return MuonWithAdamW(matrices, others, schedule.weight_decay)

    def _embed_crops(self, crops: Tensor) -> Tensor:
        hidden = self.model(crops.to(self.device)).mean(1)
        return functional.normalize(self.model.output(hidden).float(), dim=1)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        voices = batch % len(self.voices)
        speech = torch.stack([_draw_crop(self.voices[index]) for index in voices])
        noise_indices = torch.randint(len(self.noises), (len(batch),))
        noise = torch.stack([_draw_crop(self.noises[index]) for index in noise_indices])
        embeddings, targets = self._embed_crops(augment_crops(speech, noise)), self.targets[voices]
        # The second loss matches the teacher's distribution over all voices.
        logits, teacher_logits = (_LOGIT_SCALE * x @ self.targets.T for x in (embeddings, targets))
        neighbor_loss = functional.cross_entropy(logits, teacher_logits.softmax(1))
        cosine_loss = 1 - (embeddings * targets).sum(1).mean()
        return cosine_loss + self.recipe.model.neighbor_loss_weight * neighbor_loss

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        embeddings = self._embed_crops(self.valid_crops).cpu()
        first, second = torch.triu_indices(len(embeddings), len(embeddings), 1)
        scores = (embeddings @ embeddings.T)[first, second]
        is_same = self.valid_ids[first] == self.valid_ids[second]
        return {"loss": compute_equal_error_rate(scores[is_same], scores[~is_same])}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = {name: value.half() for name, value in self.model.state_dict().items()}
        Weights(WEIGHT_KIND, {}, tensors).save(directory)


build_task = SpeakerEncoderTask
