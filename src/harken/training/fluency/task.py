"""Training the detector with a cross-entropy loss for each caption and for each token."""

from collections.abc import Sequence
from itertools import accumulate, batched, islice
from pathlib import Path
from random import Random
from typing import override

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from harken.correction.tokens import Tokens, join_tokens
from harken.errors import UsageError
from harken.formats.tables import read_csv_rows
from harken.metrics.fense import ERROR_THRESHOLD, compute_repetition_codes, normalize_caption
from harken.metrics.fense_network import FluencyNetwork
from harken.runtime.hub import PARAPHRASE_ENCODER
from harken.runtime.lora import add_lora, get_lora_tensors
from harken.runtime.text_embedding import BATCH_SIZE
from harken.runtime.weights import Checkpoint, Weights
from harken.training.corrector.examples import exclude_training_captions, load_caption_splits
from harken.training.fluency.examples import (
    CLEAN,
    KIND_WEIGHTS,
    FluencyExample,
    FluencyExampleSampler,
)
from harken.training.fluency.recipe import Data, Recipe
from harken.training.task import Task, make_length_batches

_TOKEN_LOSS_WEIGHT = 0.25  # Heuristic.


class FluencyTask(Task):
    """Trains a LoRA and a token classifier, and calibrates the classifier's bias."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.examples, self.valid_examples = make_splits(recipe.data, Random(recipe.train.seed))
        self.detector = FluencyNetwork(Checkpoint(PARAPHRASE_ENCODER), device)
        add_lora(self.detector.encoder.bert, recipe.model.rank, r".*\.(query|key|value|dense)")
        # On a CPU, the backward pass of fused attention is slow for short texts.
        self.detector.encoder.bert.set_attn_implementation("eager")
        self.false_positive_rate, self.logit_shift = recipe.model.false_alarms, 0.0

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        # Lengths are jittered, because they correlate with the kind of error.
        lengths = [len(example.words) + int(rng.integers(4)) for example in self.examples]
        return make_length_batches(lengths, batch_size, rng)

    def _compute_losses(self, batch: Sequence[FluencyExample]) -> tuple[Tensor, Tensor]:
        """Return each example's loss [B] and error logit [B]."""
        texts = [" ".join(example.words) for example in batch]
        ids, mask, encodings = self.detector.encoder.tokenize_texts(texts)
        codes = torch.from_numpy(compute_repetition_codes(encodings)).to(ids)
        logits, token_logits = self.detector(ids, mask, codes)
        labels = logits.new_tensor([example.kind != CLEAN for example in batch])
        token_labels = logits.new_tensor(list(map(_label_tokens, batch, encodings, strict=True)))
        token_losses = compute_cross_entropy(token_logits, token_labels, reduction="none").sum(1)
        losses = compute_cross_entropy(logits, labels, reduction="none")
        return losses + _TOKEN_LOSS_WEIGHT * token_losses, logits

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        self.detector.eval()  # No example is repeated, so dropout would only add time.
        return self._compute_losses([self.examples[index] for index in batch])[0].mean()

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        """Calibrate `logit_shift`, and return the fraction of each kind that FENSE penalises."""
        examples = sorted(self.valid_examples, key=lambda example: len(example.words))
        results = map(self._compute_losses, batched(examples, BATCH_SIZE, strict=False))
        losses, logits = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        kinds = np.array([example.kind for example in examples])
        threshold = np.quantile(logits[kinds == CLEAN], 1 - self.false_positive_rate)
        self.logit_shift = float(np.log(ERROR_THRESHOLD / (1 - ERROR_THRESHOLD)) - threshold)
        is_penalized = logits > threshold
        rates = {k: float(is_penalized[kinds == k].mean()) for k in KIND_WEIGHTS if k in kinds}
        return {"loss": float(losses.mean()), "shift": self.logit_shift, **rates}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = get_lora_tensors(self.detector.encoder.bert) | self.detector.own.state_dict()
        tensors["head.bias"] = tensors["head.bias"] + self.logit_shift
        Weights("fluency", {}, tensors).save(directory)


def make_splits(data: Data, rng: Random) -> tuple[list[FluencyExample], list[FluencyExample]]:
    """Return training and validation examples, or raise UsageError if either has no captions.

    A caption in `data.reported` is excluded both as a training source and as a generated example.
    """
    train_sets, valid_sets = load_caption_splits(data)
    assert data.root
    tables = (read_csv_rows(data.root / file, ["caption"]) for file in data.reported)
    reported = {normalize_caption(row["caption"]) for table in tables for row in table}

    def is_allowed(tokens: Sequence[str]) -> bool:
        return normalize_caption(join_tokens(tokens)) not in reported

    def sample_examples(
        datasets: list[list[Tokens]], hard_negative_fraction: float, count: int
    ) -> list[FluencyExample]:
        examples = sampler.generate_examples(list(filter(None, datasets)), hard_negative_fraction)
        return list(islice((example for example in examples if is_allowed(example.words)), count))

    train_sets = [list(filter(is_allowed, captions)) for captions in train_sets]
    train_captions = [tokens for captions in train_sets for tokens in captions]
    valid_sets = [exclude_training_captions(captions, train_captions) for captions in valid_sets]
    if not train_captions or not any(valid_sets):
        raise UsageError("data.train and data.valid each need captions that no other file has.")
    sampler = FluencyExampleSampler(train_captions, rng)
    # Hard negatives are composed of training clauses, so validation has none.
    valid_examples = sample_examples(valid_sets, 0, data.valid_captions)
    return sample_examples(train_sets, data.lookalikes, data.mixed), valid_examples


def _label_tokens(example: FluencyExample, encoding: Encoding) -> list[bool]:
    """Return token labels: a word's is on its first token, and the end's is on [SEP]."""
    offsets = accumulate((len(word) + 1 for word in example.words), initial=0)
    is_error = dict(zip(offsets, example.error_mask, strict=True))
    labels = [start < end and is_error.get(start, False) for start, end in encoding.offsets]
    labels[sum(encoding.attention_mask) - 1] = example.error_mask[-1]
    return labels


build_task = FluencyTask
