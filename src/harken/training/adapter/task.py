"""Training a low-rank adapter on SmolVLM2's language model."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from random import Random
from typing import override

import numpy as np
import torch
from torch import Tensor

from harken.analysis.visual.encoder import VisionEncoder
from harken.assistant.conversation import MAX_HISTORY_TURNS
from harken.generators.dialogue import DialogueBatch, PromptDialogue
from harken.generators.smolvlm.torch_model import SmolVLM
from harken.library.matching import Matcher
from harken.runtime.hub import SMOLVLM
from harken.runtime.lora import add_lora, get_lora_tensors, load_lora_tensors
from harken.runtime.weights import Checkpoint, Weights
from harken.training.adapter.dialogues import DialogueSampler
from harken.training.adapter.images import (
    add_base_answers,
    list_absent_objects,
    load_images,
    make_image_dialogue,
)
from harken.training.adapter.recipe import Recipe
from harken.training.adapter.scenes import RecordingSampler
from harken.training.task import Task, make_length_batches

_MATCHING_AUDIO_RATE = 0.4  # Heuristic: how often a recording has the sound of its image's object.
_logger = logging.getLogger("harken")
type _Example = tuple[PromptDialogue, np.ndarray | None]


class AdapterTask(Task):
    """Generates dialogues with the base model, then trains a LoRA on their answers."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.base = SMOLVLM[recipe.model.size]
        self.backbone = SmolVLM(Checkpoint(self.base), device)
        examples, split = _make_examples(recipe, self.backbone, device), recipe.data.valid_dialogues
        self.valid_examples, self.examples = examples[:split], examples[split:]
        add_lora(self.backbone.reader, recipe.model.rank, recipe.model.layers)
        if path := recipe.model.start_from:
            load_lora_tensors(self.backbone.reader, Weights.load(path, "adapter").tensors)
        # On dialogues this short, eager attention has the faster backward pass.
        self.backbone.reader.set_attn_implementation("eager")

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        encoder = self.backbone.prompt_encoder
        prompts = (encoder.encode_prefix(d) + encoder.encode_turns(d)[0] for d, _ in self.examples)
        return make_length_batches(list(map(len, prompts)), batch_size, rng)

    def _compute_loss(self, examples: Sequence[_Example]) -> Tensor:
        dialogues, frames = zip(*examples, strict=True)
        return self.backbone.compute_answer_loss(DialogueBatch(dialogues, frames))

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        return self._compute_loss([self.examples[index] for index in batch])

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        losses = [self._compute_loss([example]).item() for example in self.valid_examples]
        return {"loss": float(np.mean(losses))}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = get_lora_tensors(self.backbone.reader)
        Weights("adapter", {"base": self.base}, tensors).save(directory)


def _make_examples(recipe: Recipe, base_model: SmolVLM, device: torch.device) -> list[_Example]:
    """Return shuffled audio-only dialogues and two dialogues per image."""
    data, rng = recipe.data, Random(recipe.train.seed)
    _logger.info("Classifying scenes, and generating dialogues about them.")
    recordings = RecordingSampler(data, device)
    matcher = Matcher(recordings.classifier.labels)
    sampler, examples = DialogueSampler(matcher, rng), list[_Example]()
    for _ in range(data.dialogues + data.valid_dialogues):
        exchanges = sampler.sample_audio_dialogue(recordings, MAX_HISTORY_TURNS + 1)
        examples.append((PromptDialogue(sampler.format_turns(exchanges)), None))

    _logger.info("Generating the base model's answers about images.")
    encoder = VisionEncoder(SMOLVLM[recipe.model.size], str(device))
    images = load_images(data.root / "pictures", data.pictures, encoder, rng)
    add_base_answers(images, base_model, rng)
    for image, offset in product(images, (0, 1)):
        label = matcher.find_label(image.labels[0]) if rng.random() < _MATCHING_AUDIO_RATE else None
        recording = recordings.sample_recording(rng, label)
        absent_names = list_absent_objects(image, images)
        base_answers = list(image.base_answers.items())[offset::2]
        exchanges = sampler.sample_image_dialogue(image, recording, absent_names, base_answers)
        dialogue = make_image_dialogue(sampler.format_turns(exchanges), rng.uniform(1, 12))
        examples.append((dialogue, image.features))
    return rng.sample(examples, len(examples))


build_task = AdapterTask
