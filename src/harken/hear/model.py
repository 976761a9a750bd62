"""A backbone with its input preprocessing and its weight file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from harken.errors import ModelError, UsageError
from harken.formats.dialogues import UNDISCLOSED, AvsdDialogue
from harken.formats.features import ClipFeatures, FeatureKind
from harken.generators.dialogue import DialogueBatch, Features, PromptDialogue, PromptTurn
from harken.hear.backbones.causal import Gpt2Backbone, SmolVLMBackbone
from harken.hear.backbones.interface import Backbone, import_backbone_class
from harken.hear.backbones.mtn import MtnBackbone
from harken.hear.backbones.t5 import T5Backbone
from harken.hear.gating import apply_gate
from harken.hear.settings import BackboneSettings, HearSettings
from harken.runtime.devices import cast_frozen_parameters, select_fastest_dtype
from harken.runtime.weights import Weights

WEIGHTS_KIND = "dialogue"
BACKBONE_VARIABLE = "HARKEN_BACKBONE"
_CHARACTERS_PER_TOKEN = 4  # Heuristic for English.
_MAX_STEPS = 256  # Four minutes; longer clips are average-pooled to fit GPT-2's context.
_PRETRAINED_BACKBONES = {"t5": T5Backbone, "gpt2": Gpt2Backbone, "smolvlm": SmolVLMBackbone}


def build_backbone(settings: BackboneSettings, feature_width: int, words: list[str]) -> Backbone:
    """Return a backbone in fp32 on the CPU. `feature_width` may be 0; only MTN uses `words`."""
    if settings.backbone == "mtn":
        return MtnBackbone(settings, feature_width, words)
    backbone_class: Callable[..., Backbone] = _PRETRAINED_BACKBONES.get(
        settings.backbone
    ) or import_backbone_class(settings.backbone)
    backbone = backbone_class(settings, feature_width)
    if settings.rank:
        backbone.add_lora(settings.rank)
    return backbone


def normalize_spacing(text: str) -> str:
    """Return `text` without AVSD's space before punctuation, which base models do not expect."""
    return re.sub(r" ([.,?!])(?= |$)", r"\1", " ".join(text.split()))


def estimate_prompt_length(dialogue: PromptDialogue) -> float:
    """Return an approximate token count, for batching by length."""
    history = (turn.question + turn.answer for turn in dialogue.turns[:-1])
    texts = [dialogue.caption, dialogue.turns[-1].question, *history]
    return sum(map(len, texts)) / _CHARACTERS_PER_TOKEN


class DialogueModel(nn.Module):
    """A backbone, its settings, and the mean (`centre`) and scale that standardise features."""

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        settings: BackboneSettings,
        hear_settings: HearSettings,
        feature_kind: FeatureKind | None,
        words: list[str],
    ) -> None:
        super().__init__()
        self.settings, self.hear_settings = settings, hear_settings
        self.feature_kind, self.words = feature_kind, words
        feature_width = feature_kind.audio + feature_kind.video if feature_kind else 0
        self.backbone = build_backbone(settings, feature_width, words)
        self.register_buffer("centre", torch.zeros(feature_width))
        self.register_buffer("scale", torch.ones(feature_width))

    def prepare_dialogue(self, dialogue: AvsdDialogue) -> PromptDialogue:
        """Return the backbone's input for the last turn, lower-cased except for the last answer."""
        *history, last_turn = dialogue.turns[-self.settings.history - 1 :]
        pairs = [
            (turn.question, turn.answer.lower())
            for turn in history
            if turn.answer.strip() != UNDISCLOSED
        ]
        turns = tuple(
            PromptTurn(normalize_spacing(question or "").lower(), normalize_spacing(answer))
            for question, answer in [*pairs, (last_turn.question, last_turn.answer)]
        )
        caption = " ".join(getattr(dialogue, field) for field in self.settings.context)
        return PromptDialogue(turns, caption=normalize_spacing(caption).lower())

    def make_batch(
        self, dialogues: Sequence[PromptDialogue], clips: Sequence[ClipFeatures]
    ) -> DialogueBatch:
        """Return a batch with padded, standardised features on the model's device."""
        if not self.feature_kind:
            return DialogueBatch(dialogues)
        rows = [torch.from_numpy(np.concatenate(clip, axis=1, dtype="f4")) for clip in clips]
        rows = [
            nn.functional.adaptive_avg_pool1d(row.T, _MAX_STEPS).T if len(row) > _MAX_STEPS else row
            for row in rows
        ]
        values = pad_sequence(rows, batch_first=True).to(self.centre.device)
        step_counts = torch.tensor([len(row) for row in rows], device=values.device)
        is_valid = torch.arange(values.shape[1], device=values.device) < step_counts[:, None]
        values = (values - self.centre) * self.scale * is_valid[..., None]
        audio, video = values.split([self.feature_kind.audio, self.feature_kind.video], dim=2)
        return DialogueBatch(dialogues, features=Features(audio, video, is_valid))

    def gate_batch(
        self, batch: DialogueBatch, audio_scores: Sequence[float] | Tensor
    ) -> DialogueBatch:
        """Return `batch` with its features, if it has any, weighted by `audio_scores` [B]."""
        features = batch.features and apply_gate(batch.features, audio_scores, self.hear_settings)
        return replace(batch, features=features)

    def cast_frozen_parameters(self, device: torch.device) -> None:
        """Cast to the fastest dtype of `device`. A custom backbone may not support it."""
        if not self.settings.is_custom:
            cast_frozen_parameters(self, select_fastest_dtype(device))

    def _get_stored_tensors(self) -> dict[str, Tensor]:
        trainable = {name: p.data for name, p in self.named_parameters() if p.requires_grad}
        # A custom backbone may update its buffers in training, as batch normalisation does.
        persistent_names = self.state_dict().keys()
        buffers = self.named_buffers(recurse=self.settings.is_custom)
        return trainable | {name: value for name, value in buffers if name in persistent_names}

    def save(self, directory: Path) -> None:
        """Write the settings and the trainable tensors to `dialogue.safetensors`."""
        settings = {
            "model": self.settings.model_dump(mode="json"),
            "hear": self.hear_settings.model_dump(mode="json"),
            "features": self.feature_kind and asdict(self.feature_kind),
            "words": self.words,
        }
        Weights(WEIGHTS_KIND, settings, self._get_stored_tensors()).save(directory)

    @classmethod
    def load(
        cls,
        directory: Path,
        overrides: Mapping[str, Tensor] | None = None,
        trusted_backbone: str | None = None,
    ) -> DialogueModel:
        """Return the model, with `overrides` replacing its stored tensors, or raise ModelError.

        Raises UsageError, before any import, for a custom backbone other than `trusted_backbone`.
        """
        weights = Weights.load(directory, WEIGHTS_KIND)
        stored, tensors = weights.settings, {**weights.tensors, **(overrides or {})}
        settings = BackboneSettings(**stored["model"])
        if settings.is_custom and settings.backbone != trusted_backbone:
            raise UsageError(
                f"{directory} needs the backbone {settings.backbone}, and importing it runs its "
                f"code. If you trust that code, set {BACKBONE_VARIABLE}={settings.backbone}, "
                "or pass it to `harken generate` as --backbone."
            )
        feature_kind = stored["features"] and FeatureKind(**stored["features"])
        model = cls(settings, HearSettings(**stored["hear"]), feature_kind, stored["words"])
        for name, value in model._get_stored_tensors().items():
            if name not in tensors or tensors[name].shape != value.shape:
                raise ModelError(
                    f"{directory} does not fit {settings.base or settings.backbone}: "
                    f"expected a tensor {name} of shape {list(value.shape)}."
                )
            value.copy_(tensors[name])
        return model.eval()
