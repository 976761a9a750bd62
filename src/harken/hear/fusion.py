"""Feature fusion (equation 1), and joining the fused steps with text embeddings."""

import math

import torch
from torch import Tensor, nn

from harken.generators.dialogue import Features

# Heuristic. It is independent of the feature width, so that one learning rate suits all widths.
_FUSION_WEIGHT_STD = 0.05


class FeatureFusion(nn.Module):
    """Equation 1, [u | v] W. Initially it maps unit-variance features to `embedding_std`."""

    def __init__(
        self, feature_width: int, width: int, embedding_std: float, *, has_time_codes: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, feature_width) * _FUSION_WEIGHT_STD)
        self.gain = embedding_std / _FUSION_WEIGHT_STD / math.sqrt(feature_width)
        self.embedding_std, self.has_time_codes = embedding_std, has_time_codes

    def forward(self, features: Features) -> Tensor:
        """Return one embedding per time step, [B, L, D]."""
        inputs = torch.cat([features.audio, features.video], dim=2).to(self.weight.dtype)
        fused = nn.functional.linear(inputs, self.weight) * self.gain
        if not self.has_time_codes:
            return fused
        _, length, width = fused.shape
        return fused + self.embedding_std * make_time_codes(length, width, fused.device).to(fused)


def make_time_codes(length: int, width: int, device: torch.device) -> Tensor:
    """Return the sinusoidal position encodings of Vaswani et al. (2017), [length, width]."""
    frequencies = 1e-4 ** (torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


def concatenate_padded(*parts: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the (states [B, T, D], mask [B, T]) pairs as one, with all padding at the end."""
    states = torch.cat([states.to(parts[-1][0].dtype) for states, _ in parts], dim=1)
    is_valid = torch.cat([is_valid for _, is_valid in parts], dim=1)
    order = (~is_valid).int().argsort(dim=1, stable=True)[:, : int(is_valid.sum(1).max())]
    return states.take_along_dim(order[..., None], dim=1), is_valid.gather(1, order)
