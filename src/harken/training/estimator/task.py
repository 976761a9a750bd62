"""L2 loss against the keyword rule, and against two types of negative that contain keywords."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import override

import numpy as np
import torch
from torch import Tensor

from harken.formats.dialogues import AvsdDialogue
from harken.hear.gating import BertEstimator
from harken.hear.model import normalize_spacing
from harken.hear.settings import KeywordRule
from harken.training.estimator.recipe import Recipe
from harken.training.splits import split_turns
from harken.training.task import Task


def _generate_examples(
    turns: Sequence[AvsdDialogue], rule: KeywordRule, rng: Random
) -> Iterator[tuple[str, float]]:
    """Yield (question, label). The paper gives no counts; each positive gets both negatives."""
    questions = [normalize_spacing(turn.turns[-1].question or "").lower() for turn in turns]
    negatives = [question for question in questions if not rule.is_audio_question(question)]
    yield from ((question, 0.0) for question in negatives)
    for question in filter(rule.is_audio_question, questions):
        yield question, 1.0
        words = question.split()
        if (shuffled := rng.sample(words, len(words))) != words:
            yield " ".join(shuffled), 0.0
        if negatives:
            words = rng.choice(negatives).split()
            words[rng.randrange(len(words))] = rng.choice(rule.keywords)
            yield " ".join(words), 0.0


class EstimatorTask(Task):
    """Trains the paper's BERT estimator."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        rng = Random(recipe.train.seed)
        self.examples, self.valid_examples = (
            list(_generate_examples(turns, recipe.hear, rng)) for turns in split_turns(recipe.data)
        )
        self.example_count, self.estimator = len(self.examples), BertEstimator(recipe.model.base)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        questions, labels = zip(*(self.examples[index] for index in batch), strict=True)
        scores = self.estimator(questions)
        return (scores - scores.new_tensor(labels)).square().mean()

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        examples = sorted(self.valid_examples, key=lambda example: len(example[0]))
        questions, labels = zip(*examples, strict=True)
        errors = np.abs(np.array(self.estimator.compute_audio_scores(questions)) - labels)
        return {"loss": float(np.mean(errors**2)), "accuracy": float(np.mean(errors < 0.5))}

    @override
    def export_model(self, directory: Path) -> None:
        self.estimator.save(directory)


build_task = EstimatorTask
