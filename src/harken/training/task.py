"""The interface between the training loop and a trainable model."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from harken.training.recipe import BaseRecipe, Schedule

_LENGTH_JITTER = (0.95, 1.05)  # Heuristic: varies the composition of batches between epochs.
type StageTrainer = Callable[[BaseRecipe], Path]
"""Train a recipe in a subdirectory of the run, unless it is complete, and return that directory."""


class Task(nn.Module):
    """A model with its data. Parameters that require gradients are trained and stored by name."""

    example_count: int
    steps_per_batch = 1
    """The number of consecutive optimiser steps on the same examples, one per objective."""

    def prepare_dependencies(self, train_stage: StageTrainer) -> None:
        """Train or load any other model that this one requires."""

    def create_optimizer(self, schedule: Schedule) -> Optimizer:
        """Return the optimiser of the trainable parameters. The loop sets its learning rate."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)

    def make_batches(self, batch_size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Return one epoch's example indices. Use only `rng`, so that a resumed run is the same."""
        order = rng.permutation(self.example_count)
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]

    def forward(self, batch: np.ndarray, *, step: int, epoch: int) -> Tensor:
        """Return the scalar loss. Steps and epochs count from 1."""
        raise NotImplementedError

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return metrics by name; the lowest "loss" selects the checkpoint."""
        raise NotImplementedError

    def export_model(self, directory: Path) -> None:
        """Write the files for inference. Called directly after `compute_validation_metrics`."""
        raise NotImplementedError


def make_length_batches(
    lengths: Sequence[float], batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return shuffled batches of indices with similar `lengths`, which minimises padding."""
    order = np.argsort(np.array(lengths) * rng.uniform(*_LENGTH_JITTER, len(lengths)))
    starts = rng.permutation(range(0, len(order), batch_size))
    return [order[start : start + batch_size] for start in starts]
