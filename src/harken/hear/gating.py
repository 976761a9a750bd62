"""Sensible Audio Listening (section 4.3): a question's audio score r weights the modalities."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor, nn

from harken.errors import UsageError
from harken.gate import Gate
from harken.generators.dialogue import Features
from harken.hear.settings import HearSettings
from harken.runtime.networks import load_pretrained
from harken.runtime.text_embedding import BATCH_SIZE, BertTokenizer
from harken.runtime.text_encoder_network import tokenize_to_tensors
from harken.runtime.weights import SHIPPED_WEIGHTS, Weights

_WEIGHTS_KIND = "estimator"


class BertEstimator(nn.Module):
    """The paper's Semantic Neural Estimator: a sigmoid over BERT's [CLS] state."""

    def __init__(self, base: str) -> None:
        super().__init__()
        from transformers import BertModel

        self.bert, directory = load_pretrained(BertModel, base, add_pooling_layer=False)
        self.head = nn.Linear(self.bert.config.hidden_size, 1)
        self.base, self.tokenizer = base, BertTokenizer(directory)

    def forward(self, questions: Sequence[str]) -> Tensor:
        """Return the audio scores [B]."""
        ids, mask, _ = tokenize_to_tensors(self.tokenizer, questions, self.bert.device)
        states = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0]
        return self.head(states)[:, 0].float().sigmoid()

    @torch.no_grad()
    def compute_audio_scores(self, questions: Sequence[str]) -> list[float]:
        """Return the audio score of each question, computed in batches."""
        batches = batched(questions, BATCH_SIZE, strict=False)
        return [score for batch in batches for score in self(batch).tolist()]

    def save(self, directory: Path) -> None:
        """Write `estimator.safetensors` to `directory`."""
        Weights(_WEIGHTS_KIND, {"base": self.base}, self.state_dict()).save(directory)

    @classmethod
    def load(cls, directory: Path, device: torch.device | str) -> BertEstimator:
        """Return the estimator in `directory`, or raise ModelError."""
        weights = Weights.load(directory, _WEIGHTS_KIND)
        estimator = cls(weights.settings["base"])
        estimator.load_state_dict(weights.tensors)
        return estimator.to(device).eval()


def _find_estimator_file(directory: Path) -> Path:
    """Return the weight file of the paper's estimator if it exists, and otherwise the gate's."""
    path = directory / f"{_WEIGHTS_KIND}.safetensors"
    return path if path.is_file() else directory / "gate.safetensors"


def _get_estimator_directory(settings: HearSettings) -> Path:
    if settings.estimator == "paper":
        raise UsageError(
            'estimator="paper" has no weights until it is trained. Run `harken train estimator`, '
            "and set estimator to its run directory."
        )
    return SHIPPED_WEIGHTS if settings.estimator == "shipped" else Path(settings.estimator)


class AudioScorer:
    """Scores questions with an estimator if `settings.gate` is that, or else with the keywords.

    The estimator is the one in `directory`, by default the one that `settings.estimator` names.
    Raises ModelError if it cannot be loaded, and UsageError if it has yet to be trained.
    """

    def __init__(
        self,
        settings: HearSettings,
        directory: Path | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self._settings = settings
        self._estimator: BertEstimator | Gate | None = None
        self.estimator_path: Path | None = None
        if settings.gate == "estimator":
            directory = directory or _get_estimator_directory(settings)
            self.estimator_path = _find_estimator_file(directory)
            is_bert = self.estimator_path.stem == _WEIGHTS_KIND
            self._estimator = BertEstimator.load(directory, device) if is_bert else Gate(directory)

    def compute_audio_scores(self, questions: Sequence[str]) -> list[float]:
        """Return r for each question. The keyword rule gives 0 or 1."""
        if not self._estimator:
            return [float(self._settings.is_audio_question(question)) for question in questions]
        distinct = sorted(set(questions), key=lambda question: (len(question), question))
        scores = dict(zip(distinct, self._estimator.compute_audio_scores(distinct), strict=True))
        return [scores[question] for question in questions]


def apply_gate(
    features: Features, audio_scores: Sequence[float] | Tensor, settings: HearSettings
) -> Features:
    """Return `features` weighted by `audio_scores` [B]: equation 3 (keywords) or 4 (estimator)."""
    r = torch.as_tensor(audio_scores).to(features.audio)[:, None, None]
    audio = features.audio * (r if settings.gate == "estimator" else float(settings.audio))
    video = features.video * (1.0 if settings.gate == "none" else 1 - r)
    return replace(features, audio=audio, video=video)
