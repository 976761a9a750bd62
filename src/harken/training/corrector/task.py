"""The tagger in torch, and its training with a binary cross-entropy loss for each token."""

import math
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from random import Random
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from harken.correction.tagger import WEIGHTS_KIND, Tagger, TaggerVocabulary
from harken.errors import UsageError
from harken.runtime.weights import Weights
from harken.training.corrector.corruption import CaptionCorrupter, TaggedCaption
from harken.training.corrector.examples import (
    exclude_training_captions,
    generate_mixed_examples,
    load_caption_splits,
)
from harken.training.corrector.grammar import CaptionGrammar
from harken.training.corrector.recipe import Model, Recipe
from harken.training.task import Task

_PROTECTED_WORD_COUNT = 150  # Heuristic: word dropout skips the most frequent, grammatical words.
_DEEP_LOSS_WEIGHT = 0.25  # Heuristic.
_VALIDATION_BATCH_SIZE = 256


class TaggerNetwork(nn.Module):
    """Takes sentences of equal length, because padding alters the states and packing is slow."""

    def __init__(self, row_count: int, model: Model) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(row_count, model.embedding, mode="sum")
        nn.init.normal_(self.embedding.weight, std=0.25)
        widths = [model.embedding] + [2 * model.width] * (model.layers - 1)
        self.layers = nn.ModuleList(
            nn.LSTM(width, model.width, batch_first=True, bidirectional=True) for width in widths
        )
        self.dropout = nn.Dropout(model.dropout)
        self.output = nn.Linear(2 * model.width, 1)
        self.shortcut = nn.Linear(2 * model.width, 1) if model.shortcut else None

    def run_first_layer(self, rows: Tensor) -> Tensor:
        """Return the states [B, L, 2 * width] for the embedding `rows` [B, L, features]."""
        embeddings = self.embedding(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        return self.dropout(self.layers[0](embeddings)[0])

    def run_remaining_layers(self, states: Tensor) -> Tensor:
        """Return the deletion logits [B, L] for the first layer's `states`."""
        for layer in self.layers[1:]:
            states = self.dropout(layer(states)[0])
        return self.output(states)[..., 0].float()


def convert_tagger_to_torch(tagger: Tagger) -> TaggerNetwork:
    """Return the network with the weights of `tagger`, as a reference for tests and timing."""
    row_count, embedding = tagger.tensors["embedding.weight"].shape
    width, layers = tagger.layers[0][0].width, len(tagger.layers)
    model = Model(embedding=embedding, width=width, layers=layers, shortcut=tagger.has_shortcut)
    network = TaggerNetwork(row_count, model)
    network.load_state_dict({name: torch.tensor(value) for name, value in tagger.tensors.items()})
    return network.eval()


class CorrectorTask(Task):
    """Trains the tagger on corrupted captions."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        data, model = recipe.data, recipe.model
        self.device, self.word_dropout = device, model.word_dropout
        captions, valid = (
            list(dict.fromkeys(chain.from_iterable(sets))) for sets in load_caption_splits(data)
        )
        if not captions or not (valid := exclude_training_captions(valid, captions)):
            raise UsageError("data.train and data.valid each need captions that the other lacks.")
        grammar = CaptionGrammar(captions)
        corrupter = CaptionCorrupter(grammar, captions, Random(recipe.train.seed))
        corrupter.rng.shuffle(valid)
        del valid[data.valid_captions :]
        self.valid_examples = [e for tokens in valid for e in corrupter.make_training_pairs(tokens)]
        self.examples = [e for tokens in captions for e in corrupter.make_training_pairs(tokens)]
        self.examples += generate_mixed_examples(corrupter, data)
        word_count = sum(count >= model.least_count for count in grammar.counts.values())
        self.vocabulary = TaggerVocabulary(grammar.stems, word_count, model.hints)
        vocabulary = {"families": grammar.stems, "embedded": word_count, "hints": model.hints}
        self.settings = {"vocabulary": vocabulary, "layers": model.layers}
        self.network = TaggerNetwork(sum(self.vocabulary.feature_sizes), model).to(device)

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        batches = _batch_by_length(self.examples, rng.permutation(len(self.examples)), batch_size)
        return [batches[index] for index in rng.permutation(len(batches))]

    def _encode_batch(self, batch: Sequence[TaggedCaption]) -> tuple[Tensor, Tensor]:
        """Return the embedding rows [B, L, features] and the deletion labels [B, L]."""
        labels = 1 - np.array([list(example.keep_mask) for example in batch], np.float32)
        rows = self.vocabulary.encode_sentences([example.tokens for example in batch])
        rows = rows.reshape(*labels.shape, -1)
        return torch.from_numpy(rows).to(self.device), torch.from_numpy(labels).to(self.device)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        rows, labels = self._encode_batch([self.examples[index] for index in batch])
        word_ids = rows[..., 0]
        is_dropped = torch.rand(word_ids.shape, device=self.device) < self.word_dropout
        word_ids[is_dropped & (word_ids > _PROTECTED_WORD_COUNT)] = 0
        states = self.network.run_first_layer(rows)
        if self.network.shortcut is None:
            return compute_cross_entropy(self.network.run_remaining_layers(states), labels)
        early_logits = self.network.shortcut(states)[..., 0].float()
        # At inference only low-confidence sentences reach the later layers, so these train on the
        # least confident fifth of the batch and a random twentieth.
        order = early_logits.detach().abs().amin(1).argsort()
        hard, easy = order.tensor_split([len(order) // 5 + 1])
        indices = torch.cat([hard, easy[torch.randperm(len(easy))[: len(order) // 20]]])
        logits = self.network.run_remaining_layers(states[indices])
        early_loss = compute_cross_entropy(early_logits, labels)
        return early_loss + _DEEP_LOSS_WEIGHT * compute_cross_entropy(logits, labels[indices])

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        examples, network, results = self.valid_examples, self.network, []
        for batch in _batch_by_length(examples, np.arange(len(examples)), _VALIDATION_BATCH_SIZE):
            rows, labels = self._encode_batch([examples[index] for index in batch])
            logits = network.run_remaining_layers(network.run_first_layer(rows))
            results.append(torch.stack([logits, labels]).flatten(1))
        logits, labels = torch.cat(results, dim=1).cpu()
        scores = compute_tagging_scores(logits.numpy() > 0, labels.numpy() > 0)
        return {"loss": compute_cross_entropy(logits, labels).item(), **scores}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = {}
        for name, value in self.network.state_dict().items():
            if value.ndim == 2 and len(value) > 1:  # Matrices are int8, with a scale for each row.
                scale = tensors[f"{name}.scale"] = value.abs().amax(1, keepdim=True) / 127
                value = (value / scale).round().to(torch.int8)
            tensors[name] = value
        Weights(WEIGHTS_KIND, self.settings, tensors).save(directory)


def _batch_by_length(
    examples: Sequence[TaggedCaption], order: np.ndarray, batch_size: int
) -> list[np.ndarray]:
    lengths = np.array([len(example.tokens) for example in examples])[order]
    groups = (order[lengths == length] for length in np.unique(lengths))
    return [batch for g in groups for batch in np.array_split(g, math.ceil(len(g) / batch_size))]


def compute_tagging_scores(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the token accuracy, and the mean F1 of the keep and delete classes."""
    error_count = int((predictions != labels).sum())
    hit_counts = [int((predictions & labels).sum()), int((~predictions & ~labels).sum())]
    macro_f1 = sum(hit_count / max(2 * hit_count + error_count, 1) for hit_count in hit_counts)
    return {"accuracy": 1 - error_count / len(labels), "macro_f1": macro_f1}


build_task = CorrectorTask
