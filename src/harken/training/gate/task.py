"""Training the gate: the paper's L2 loss for r, and cross-entropy for the other outputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from harken.gate import DECISION_THRESHOLD
from harken.gate.network import GateNetwork
from harken.gate.outputs import GATE_VERSION, OUTPUT_WIDTHS, Tag
from harken.generators.answer import AnswerForm
from harken.generators.query import Modality, QuestionType, Relation
from harken.hear.keywords import KEYWORDS, has_keyword
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.lora import add_lora, get_lora_tensors
from harken.runtime.weights import Checkpoint, Weights
from harken.training.gate.augmentation import augment_question, fill_template
from harken.training.gate.labels import Labels, list_public_questions, list_templates, parse_markup
from harken.training.gate.recipe import Recipe
from harken.training.task import Task, make_length_batches

_IGNORED_INDEX = -100  # The default of `cross_entropy`.
# The remaining constants are heuristic.
_MIN_EXAMPLES_PER_CLASS, _MAX_REPEAT_COUNT = 45, 5
_VARIANT_COUNT = 8  # Augmented instances of each example, of which an epoch draws one.
_MIN_NEGATIVE_WORD_COUNT = 5
_NEGATIVE_PROBABILITY = 0.04
_AUDIO_LOSS_WEIGHT, _TAGGING_LOSS_WEIGHT = 3, 6
_LOGIT_SCALE = 3  # Raises the heads' learning rate above the LoRA's. The export folds it in.
# In characters. Length correlates with a question's type, so batches must mix lengths.
_MAX_LENGTH_JITTER = 14


class _Example(NamedTuple):
    question: str
    labels: Labels


class GateTask(Task):
    """Trains the gate's LoRA and heads. Validation holds out entire templates."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.estimator = GateNetwork(Checkpoint(SENTENCE_ENCODER), device)
        add_lora(self.estimator.encoder.bert, recipe.model.rank, r".*\.(query|key|value|dense)")
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0  # It is slow on a CPU, and every epoch has new augmentations.
        rng, data, rows = Random(recipe.train.seed), recipe.data, list_templates()
        if data.root:
            rows += list_public_questions([data.root / name for name in data.questions])
        training_rows: list[_Example] = []
        self.validation_examples: list[_Example] = []
        class_sizes = Counter((labels.question_type, labels.relation) for _, labels in rows)
        for template, labels in rows:
            class_size = class_sizes[labels.question_type, labels.relation]
            if rng.random() < data.valid_share and class_size >= _MIN_EXAMPLES_PER_CLASS / 2:
                self.validation_examples.append(_instantiate_template(template, labels, rng))
                continue
            repeat_count = min(round(_MIN_EXAMPLES_PER_CLASS / class_size), _MAX_REPEAT_COUNT)
            repeat_count = max(repeat_count, data.fillings if "{" in template else 1)
            training_rows += [_Example(template, labels)] * repeat_count
            training_rows += _generate_negative(template, labels, rng)
        self.examples = [
            _instantiate_template(*row, rng) for row in training_rows for _ in range(_VARIANT_COUNT)
        ]

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        indices = np.arange(0, len(self.examples), _VARIANT_COUNT)
        indices += rng.integers(_VARIANT_COUNT, size=len(indices))
        jitters = rng.integers(_MAX_LENGTH_JITTER, size=len(indices))
        lengths = jitters + [len(self.examples[index].question) for index in indices]
        return [indices[batch] for batch in make_length_batches(lengths.tolist(), batch_size, rng)]

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        return self._evaluate_batch([self.examples[index] for index in batch])["loss"]

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        metrics = self._evaluate_batch(self.validation_examples)
        return {name: value.float().mean().item() for name, value in metrics.items()}

    @override
    def export_model(self, directory: Path) -> None:
        heads = {name: _LOGIT_SCALE * x for name, x in self.estimator.heads.state_dict().items()}
        tensors = get_lora_tensors(self.estimator.encoder.bert) | heads
        Weights("gate", {"version": GATE_VERSION}, tensors).save(directory)

    def _evaluate_batch(self, batch: Sequence[_Example]) -> dict[str, Tensor]:
        """Return the loss, and for each output whether each labelled example is correct."""
        texts, spans = zip(*(parse_markup(example.question) for example in batch), strict=True)
        ids, mask, encodings = self.estimator.encoder.tokenize_texts(texts)
        logits, tag_logits = (_LOGIT_SCALE * output for output in self.estimator(ids, mask))
        audio, follow_up, modalities, types, forms, relations = logits.split(OUTPUT_WIDTHS, 1)
        labels, to_tensor = [example.labels for example in batch], logits.new_tensor
        has_audio_score = to_tensor([row.audio_score is not None for row in labels])
        audio_scores = to_tensor([row.audio_score or 0 for row in labels])
        is_labelled = to_tensor([[row.question_type is not None] for row in labels])
        has_weights = to_tensor([[bool(row.modalities)] for row in labels])
        weights = to_tensor([row.weights for row in labels])
        is_follow_up = to_tensor([[row.is_follow_up] for row in labels])
        tags = ids.new_tensor(
            [
                [
                    list(Tag).index(
                        next((s.tag for s in row if s.start <= a < b <= s.end), Tag.NONE)
                    )
                    for a, b in encoding.offsets
                ]
                for row, encoding in zip(spans, encodings, strict=True)
            ]
        ).masked_fill(mask * is_labelled == 0, _IGNORED_INDEX)
        audio_errors = (audio[:, 0].sigmoid() - audio_scores) * has_audio_score
        loss = (
            _AUDIO_LOSS_WEIGHT * audio_errors.square().mean()
            + binary_cross_entropy_with_logits(follow_up, is_follow_up, is_labelled)
            + len(Modality) * binary_cross_entropy_with_logits(modalities, weights, has_weights)
            + _TAGGING_LOSS_WEIGHT
            * cross_entropy(tag_logits.transpose(1, 2), tags, reduction="none").mean()
        )
        is_audio_correct = (audio[:, 0] > 0) == (audio_scores > DECISION_THRESHOLD)
        is_first_correct = weights.gather(1, modalities.argmax(1, keepdim=True)) == 1
        metrics = {
            "r_accuracy": is_audio_correct[has_audio_score > 0],
            "modality_accuracy": is_first_correct[has_weights > 0],
            "tag_accuracy": ((tag_logits.argmax(2) == tags) | (tags == _IGNORED_INDEX)).all(1),
        }
        for name, class_logits, classes in (
            ("question_type", types, QuestionType),
            ("form", forms, AnswerForm),
            ("relation", relations, Relation),
        ):
            targets = ids.new_tensor([_find_index(getattr(row, name), classes) for row in labels])
            loss = loss + cross_entropy(class_logits, targets, reduction="none").mean()
            metrics[f"{name}_accuracy"] = (class_logits.argmax(1) == targets)[targets >= 0]
        return {"loss": loss, **metrics}


def _instantiate_template(template: str, labels: Labels, rng: Random) -> _Example:
    return _Example(augment_question(fill_template(template, labels, rng), labels, rng), labels)


def _find_index(member: StrEnum | None, classes: type[StrEnum]) -> int:
    return _IGNORED_INDEX if member is None else list(classes).index(member)


def _generate_negative(template: str, labels: Labels, rng: Random) -> Iterator[_Example]:
    """Yield, at times, a corrupted question, for which only r is labelled.

    As in the paper, negatives keep the estimator from merely detecting keywords.
    """
    words = parse_markup(fill_template(template, labels, rng))[0].split()
    if len(words) < _MIN_NEGATIVE_WORD_COUNT or rng.random() > _NEGATIVE_PROBABILITY:
        return
    if labels.modalities == (Modality.VISUAL,):
        words[rng.randrange(len(words))] = rng.choice(KEYWORDS)
        yield _Example(" ".join(words), Labels(audio_score=0))
    elif has_keyword(template):
        yield _Example(" ".join(rng.sample(words, len(words))), Labels(audio_score=0))


build_task = GateTask
