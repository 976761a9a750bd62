"""Inference with a trained HEAR checkpoint."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from harken.errors import UsageError
from harken.formats.features import ClipFeatures, FeatureKind
from harken.generators.dialogue import PAPER_DECODING, Decoding, PromptDialogue
from harken.hear.gating import AudioScorer
from harken.hear.model import BACKBONE_VARIABLE, DialogueModel
from harken.runtime.lora import merge_lora
from harken.runtime.weights import Weights


class HearGenerator:
    """The model in a run directory: by default the checkpoint with the lowest validation loss.

    A custom backbone is imported only if `backbone`, by default $HARKEN_BACKBONE, names it.
    """

    def __init__(
        self,
        directory: Path,
        device: torch.device,
        *,
        use_last_checkpoint: bool = False,
        backbone: str | None = None,
    ) -> None:
        state = Weights.load(directory, "resume").tensors if use_last_checkpoint else {}
        overrides = {name.removeprefix("model."): value for name, value in state.items()}
        backbone = backbone or os.environ.get(BACKBONE_VARIABLE)
        self.directory, self.model = directory, DialogueModel.load(directory, overrides, backbone)
        merge_lora(self.model)
        self.model.requires_grad_(False).cast_frozen_parameters(device)
        self.model.to(device)
        self.scorer = AudioScorer(self.model.hear_settings, directory, device)

    def check_feature_kind(self, feature_kind: FeatureKind | None, source: str) -> None:
        """Raise UsageError unless the model was trained on the features that `source` gives."""
        if self.model.feature_kind != feature_kind:
            kinds = (self.model.feature_kind, feature_kind)
            expected, actual = (f"{kind.name if kind else 'no'} features" for kind in kinds)
            raise UsageError(
                f"{self.directory} was trained on {expected}, but {source} gives {actual}."
            )

    def compute_audio_scores(self, dialogues: Sequence[PromptDialogue]) -> list[float]:
        """Return the audio score of each dialogue's last question."""
        questions = [dialogue.turns[-1].question for dialogue in dialogues]
        return self.scorer.compute_audio_scores(questions)

    def generate_answers(
        self,
        dialogues: Sequence[PromptDialogue],
        clips: Sequence[ClipFeatures],
        audio_scores: Sequence[float],
        decoding: Decoding = PAPER_DECODING,
    ) -> list[str]:
        """Return the answer to each dialogue's last question."""
        # A test file may show its answers, which a custom backbone must not be able to read.
        dialogues = [
            replace(dialogue, turns=(*dialogue.turns[:-1], replace(dialogue.turns[-1], answer="")))
            for dialogue in dialogues
        ]
        batch = self.model.gate_batch(self.model.make_batch(dialogues, clips), audio_scores)
        return self.model.backbone.generate_answers(batch, decoding)
