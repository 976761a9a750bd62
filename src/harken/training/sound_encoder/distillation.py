"""Losses that make the encoder imitate the window teacher's logits and inner layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.analysis.sound.encoder_network import MIN_LOGIT, Activations, EncoderSettings
from harken.training.sound_encoder.interpolation import resize_axis

# The fraction of the teacher's mel bands, which reach 15 kHz, that lies below 8 kHz.
AUDIBLE_BAND_FRACTION = 13 / 16
TEACHER_CHANNELS = (16, 16, 48, 384, 512)
STAGE_HINT_COUNT = 3
LOGIT_LOSS_WEIGHT = 0.5  # Heuristic.


def compute_divergences(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise KL divergence of Bernoulli `logits` from probabilities `targets`."""
    entropies = torch.special.entr(targets) + torch.special.entr(1 - targets)
    return functional.softplus(logits) - logits * targets - entropies


def compute_class_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return the divergence, and a distance between logits that also trains the rare classes."""
    teacher_logits = teacher_logits.clamp(min=MIN_LOGIT)
    divergence = compute_divergences(logits, teacher_logits.sigmoid()).sum(1).mean()
    return divergence + LOGIT_LOSS_WEIGHT * functional.smooth_l1_loss(logits, teacher_logits)


class HintLoss(nn.Module):
    """Linear probes that predict five of the teacher's layers, standardised, from the encoder's."""

    def __init__(self, settings: EncoderSettings, example_hints: Sequence[Tensor]) -> None:
        """`example_hints` are the teacher's layers for one batch, and fix the standardisation."""
        super().__init__()
        sizes = (*settings.channels[1:], settings.embedding_size, 2 * settings.embedding_size)
        self.probes = nn.ModuleList(map(nn.Linear, sizes, TEACHER_CHANNELS, strict=True))
        self.statistics = []
        for hint in self._select_bands(example_hints):
            deviations, means = torch.std_mean(hint, (0, 2, 3))
            # The floor keeps channels that are nearly constant from dominating.
            self.statistics.append((means, deviations + 0.3 * deviations.mean()))

    @staticmethod
    def _select_bands(hints: Sequence[Tensor]) -> list[Tensor]:
        stages = [
            hint[:, :, : int(hint.shape[2] * AUDIBLE_BAND_FRACTION)].float()
            for hint in hints[:STAGE_HINT_COUNT]
        ]
        return stages + [hint.float().mean(2, keepdim=True) for hint in hints[STAGE_HINT_COUNT:]]

    def forward(self, outputs: Activations, hints: Sequence[Tensor], stage_weight: float) -> Tensor:
        """Return the summed mean squared errors, those of the CNN's stages times `stage_weight`."""
        layers = [stage.permute(0, 2, 3, 1) for stage in outputs.stages[1:]]
        layers += [outputs.embeddings[:, None], outputs.pooled[:, None, None]]
        losses = []
        for probe, layer, hint, (means, deviations) in zip(
            self.probes, layers, self._select_bands(hints), self.statistics, strict=True
        ):
            resized = resize_axis(resize_axis(hint, 2, layer.shape[1]), 3, layer.shape[2])
            targets = (resized.permute(0, 2, 3, 1) - means) / deviations
            losses.append(functional.mse_loss(probe(layer).float(), targets))
        stage_losses, other_losses = torch.stack(losses).tensor_split([STAGE_HINT_COUNT])
        return stage_weight * stage_losses.sum() + other_losses.sum()
