"""Training the captioner: cross-entropy, or self-critical sequence training on CIDEr-D."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence

from harken.analysis.sound.loading import load_sound_classifier
from harken.captioning.decoding import MAX_CAPTION_TOKENS, mask_special_tokens
from harken.captioning.network import CaptionModel
from harken.captioning.vocabulary import PAD, START, CaptionVocabulary
from harken.errors import UsageError
from harken.metrics.cider import DocumentFrequencies
from harken.metrics.protocols import prepare_hypotheses, prepare_references
from harken.metrics.selection import Scorer, document_frequencies
from harken.runtime.weights import Weights
from harken.training.captioner.composition import compose_datasets
from harken.training.captioner.datasets import CaptionDataset, load_recorded_datasets
from harken.training.captioner.recipe import Recipe
from harken.training.task import StageTrainer, Task, make_length_batches

_SAMPLES_PER_CLIP = 4  # Heuristic.


class CaptionerTask(Task):
    """The self-critical stage if the recipe has a `cross_entropy` table, else cross-entropy."""

    def __init__(self, recipe: Recipe, training: CaptionDataset, validation: CaptionDataset):
        super().__init__()
        self.recipe, self.training_set, self.validation_set = recipe, training, validation
        self.is_self_critical, model = recipe.cross_entropy is not None, recipe.model
        self.vocabulary = CaptionVocabulary.from_captions(training.captions, model.least_count)
        shape = model.model_dump(include={"decoder", "width", "layers"})
        self.settings = {
            "labels": training.labels,
            "words": self.vocabulary.words,
            "shape": shape,
            "steps": model.steps,
            "grounded": recipe.data.source == "composed",
            "rare": list(training.rare_labels),
        }
        sizes = len(training.labels), len(self.vocabulary.words)
        # Dropout would make the samples off-policy.
        dropout = 0.0 if self.is_self_critical else model.dropout
        self.network = CaptionModel(*sizes, **shape, dropout=dropout)
        self.lengths = [len(self.vocabulary.encode(caption)) for caption in training.captions]
        # Fixed, so that a reward does not depend on its batch. Each clip counts once.
        clips = dict.fromkeys(tuple(texts) for texts in training.references if texts)
        self.frequencies = document_frequencies(prepare_references(list(clips)))

    @override
    def prepare_dependencies(self, train_stage: StageTrainer) -> None:
        """Load the initial weights, from `start_from` or from a newly trained first stage."""
        if self.recipe.model.start_from:
            self._load_weights(self.recipe.model.start_from)
        elif self.is_self_critical:
            first_stage = {"train": self.recipe.cross_entropy, "cross_entropy": None}
            self._load_weights(train_stage(self.recipe.model_copy(update=first_stage)))

    @override
    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        if self.is_self_critical:
            indices = rng.permutation(np.flatnonzero(list(map(len, self.training_set.references))))
            return np.split(indices, range(batch_size, len(indices), batch_size))
        # Lengths are jittered, because they correlate with a caption's labels.
        lengths = self.lengths + rng.uniform(0, 4, len(self.lengths))
        return make_length_batches(lengths.tolist(), batch_size, rng)

    @override
    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        memory = self._encode_scores(self.training_set, batch, step)
        if self.is_self_critical:
            return self._compute_self_critical_loss(batch, memory)
        tokens = self._tokenize_captions(self.training_set, batch)
        return self._compute_token_losses(tokens, memory).sum() / (tokens != PAD).sum()

    @override
    def compute_validation_metrics(self) -> dict[str, float]:
        dataset, losses = self.validation_set, []
        generated: list[Tensor] = []
        for batch in np.array_split(range(len(dataset.captions)), len(dataset.captions) // 256 + 1):
            tokens = self._tokenize_captions(dataset, batch)
            memory = self._encode_scores(dataset, batch, 0)
            losses.append(self._compute_token_losses(tokens, memory).cpu()[tokens != PAD])
            generated += self.network.generate_tokens(memory)
        greedy = pad_sequence(generated, batch_first=True, padding_value=PAD)
        references = prepare_references(dataset.references)
        cider = float(self._compute_cider(greedy, references, None).mean())
        token_loss = torch.cat(losses).mean().item()
        loss = -cider if self.is_self_critical else token_loss
        return {"loss": loss, "cross_entropy": token_loss, "cider": cider}

    @override
    def export_model(self, directory: Path) -> None:
        tensors = {name: value.half() for name, value in self.network.state_dict().items()}
        Weights("captioner", self.settings, tensors).save(directory)

    def _load_weights(self, directory: Path) -> None:
        weights = Weights.load(directory, "captioner")
        if keys := [key for key, value in self.settings.items() if weights.settings[key] != value]:
            raise UsageError(
                f"{directory} was trained with other {' and '.join(keys)}. "
                "Give both stages the same data and model settings."
            )
        self.network.load_state_dict(weights.tensors)

    def _encode_scores(self, dataset: CaptionDataset, batch: np.ndarray, step: int) -> Tensor:
        rng = np.random.default_rng([self.recipe.train.seed, step, batch[0]])
        scores = torch.from_numpy(dataset.get_scores(batch, rng))
        return self.network.encoder(scores.to(next(self.parameters())))

    def _tokenize_captions(self, dataset: CaptionDataset, batch: np.ndarray) -> Tensor:
        rows = [self.vocabulary.encode(dataset.captions[i])[:MAX_CAPTION_TOKENS] for i in batch]
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=PAD)

    def _compute_token_losses(
        self, tokens: Tensor, memory: Tensor, *, is_sampled: bool = False
    ) -> Tensor:
        """Return each token's cross-entropy [B, T], which is zero in the padding."""
        tokens = tokens.to(memory.device)
        logits, _ = self.network(pad(tokens[:, :-1], (1, 0), value=START), memory)
        # A sample is scored under its sampling distribution. Otherwise the network could avoid a
        # low reward by moving probability to special tokens, which are never sampled.
        logits = mask_special_tokens(logits, is_first=True) if is_sampled else logits
        losses = cross_entropy(
            logits.flatten(0, 1), tokens.flatten(), ignore_index=PAD, reduction="none"
        )
        return losses.view_as(tokens)

    def _compute_cider(
        self, tokens: Tensor, references: list[list[str]], frequencies: DocumentFrequencies | None
    ) -> np.ndarray:
        captions = prepare_hypotheses(list(map(self.vocabulary.decode, tokens.tolist())), "coco")
        return Scorer(captions, references, frequencies).compute_item_scores("cider")

    def _compute_self_critical_loss(self, batch: np.ndarray, memory: Tensor) -> Tensor:
        """Return the REINFORCE loss with the greedy caption as baseline (Rennie et al., 2017)."""
        references = prepare_references([self.training_set.references[i] for i in batch])
        greedy = self.network.generate_tokens(memory)
        baseline = self._compute_cider(greedy, references, self.frequencies)
        memory = memory.repeat(_SAMPLES_PER_CLIP, 1, 1)
        samples = self.network.generate_tokens(memory, torch.default_generator)
        reward = self._compute_cider(samples, references * _SAMPLES_PER_CLIP, self.frequencies)
        losses = self._compute_token_losses(samples, memory, is_sampled=True).sum(1)
        return (losses.new_tensor(reward - np.tile(baseline, _SAMPLES_PER_CLIP)) * losses).mean()


def build_task(recipe: Recipe, device: torch.device) -> CaptionerTask:
    """Return the task, after classifying its audio. Raise HarkenError if the data is unusable."""
    data = recipe.data
    if not data.root or not data.root.is_dir():
        raise UsageError("data.root must be an existing directory: pass --set data.root=DIR.")
    if data.source == "composed":
        if data.ear:
            raise UsageError("data.source=composed uses the shipped classifier. Remove data.ear.")
        return CaptionerTask(recipe, *compose_datasets(data.root, recipe, device))
    classifier = load_sound_classifier(data.ear, str(device))
    datasets = load_recorded_datasets(data.root, data.source, classifier, recipe.model.steps)
    return CaptionerTask(recipe, *datasets)
