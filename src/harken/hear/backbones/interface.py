"""The interface between HEAR and a dialogue model, and the import of a user's own."""

import sys
from abc import ABC, abstractmethod
from importlib.util import find_spec
from inspect import isabstract
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from harken.errors import UsageError
from harken.generators.dialogue import Decoding, DialogueBatch
from harken.runtime.lora import add_lora


class Backbone(nn.Module, ABC):
    """A dialogue model over audio and video features. It owns its tokenizer and prompt.

    Harken constructs a subclass as `Class(settings, feature_width)`: the recipe's `[model]` table,
    and the sum of the audio and video widths, which is 0 without `data.features`.
    """

    width: int
    """The width D of the states that `encode_steps` returns."""
    lora_pattern = ""
    """A regular expression for the layers of `self.pretrained` that take a LoRA."""

    @abstractmethod
    def compute_answer_loss(self, batch: DialogueBatch) -> Tensor:
        """Return the loss of each dialogue's last answer, averaged over the batch (equation 2)."""

    @abstractmethod
    def generate_answers(self, batch: DialogueBatch, decoding: Decoding) -> list[str]:
        """Return the answer to each dialogue's last question."""

    @abstractmethod
    def encode_steps(self, batch: DialogueBatch) -> Tensor:
        """Return a state [B, L, D] per time step, conditioned on all inputs but the last answer."""

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def add_lora(self, rank: int) -> None:
        """Freeze `self.pretrained` and add a LoRA. Raise UsageError if no layer can take one."""
        if not (self.lora_pattern and isinstance(getattr(self, "pretrained", None), nn.Module)):
            raise UsageError(
                f"model.rank={rank} requires {type(self).__name__} to have a submodule "
                "`pretrained` and a `lora_pattern`. Define both, or set model.rank=0."
            )
        add_lora(self.get_submodule("pretrained"), rank, self.lora_pattern)


def import_backbone_class(name: str) -> type[Backbone]:
    """Return the class `name`, as "module:Class", from `sys.path` or the working directory.

    This executes the module, so `name` must come from the user, never from a checkpoint.
    Raises UsageError if it cannot be imported or is not a complete Backbone.
    """
    if not find_spec(name.partition(":")[0].partition(".")[0]):
        sys.path.append(str(Path.cwd()))  # A console script's `sys.path` lacks it.
    try:
        backbone_class = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"The backbone {name} cannot be imported: {error}. Its module must be installed, "
            "on PYTHONPATH or in the working directory."
        ) from error
    if not (isinstance(backbone_class, type) and issubclass(backbone_class, Backbone)):
        raise UsageError(f"The backbone {name} is not a subclass of harken.hear.Backbone.")
    if isabstract(backbone_class):
        methods = ", ".join(sorted(backbone_class.__abstractmethods__))
        raise UsageError(f"The backbone {name} does not implement {methods}.")
    return backbone_class
