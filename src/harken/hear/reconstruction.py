"""Reconstructive Listening Enhancement (section 4.4): masked audio, and its upper bound."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from harken.errors import UsageError
from harken.generators.dialogue import Features
from harken.hear.settings import HearSettings, ScheduleName

# Heuristic: the paper gives no logistic formula. This one halves after a quarter of the epochs.
_LOGISTIC_SLOPE, _LOGISTIC_MIDPOINT = 12, 0.75
type StepEncoder = Callable[[Features], Tensor]
"""Maps masked features to a state [B, L, D] per time step."""


def compute_mask_distance(schedule: ScheduleName, epoch: int, epoch_count: int, n_max: int) -> int:
    """Return the bound's mask distance: `n_max` in epoch 1, and 1 in the last (figure 11).

    Raises UsageError unless `epoch` is from 1 to `epoch_count`, and `schedule` is a ScheduleName.
    """
    if not 1 <= epoch <= epoch_count:
        raise UsageError(f"epoch={epoch} is outside 1 to {epoch_count}: epochs count from 1.")
    fraction = (epoch_count - epoch) / (epoch_count - 1) if epoch_count > 1 else 1.0
    if schedule == "hyperbolic":  # The paper's name for the square root.
        fraction = math.sqrt(fraction)
    elif schedule == "logistic":
        logits = (_LOGISTIC_SLOPE * (x - _LOGISTIC_MIDPOINT) for x in (1, fraction, 0))
        start, current, end = (1 / (1 + math.exp(-logit)) for logit in logits)
        fraction = (current - end) / (start - end)
    elif schedule != "linear":
        raise UsageError(f"schedule={schedule!r} is not hyperbolic, linear or logistic.")
    return round((n_max - 1) * fraction) + 1


def sample_mask(
    is_valid: Tensor, fraction: float, rngs: Sequence[np.random.Generator] | None = None
) -> Tensor:
    """Return a mask [B, L] of `fraction` of each clip's valid steps, and at least one.

    `rngs` has a generator per clip. By default the mask follows `torch.manual_seed`.
    """
    rngs = rngs or [np.random.default_rng(int(torch.randint(2**62, ())))] * len(is_valid)
    mask = np.zeros(is_valid.shape, dtype=bool)
    for row, step_count, rng in zip(mask, is_valid.sum(1).tolist(), rngs, strict=True):
        row[rng.choice(step_count, max(1, round(fraction * step_count)), replace=False)] = True
    return torch.from_numpy(mask).to(is_valid.device)


def dilate_mask(mask: Tensor, distance: int) -> Tensor:
    """Return `mask` [B, L] extended by `distance` steps on each side."""
    return nn.functional.max_pool1d(mask.float(), 2 * distance + 1, 1, distance) > 0


class ReconstructionLoss(nn.Module):
    """The head that predicts masked audio from a backbone's states, and its losses.

    Raises UsageError if `settings` enables neither loss.
    """

    def __init__(self, settings: HearSettings, width: int, audio_width: int) -> None:
        super().__init__()
        if not settings.has_reconstruction_loss:
            raise UsageError("ReconstructionLoss requires reconstruction=True or upper_bound=True.")
        self.settings = settings
        layers = (nn.Linear(width, width), nn.GELU(), nn.Linear(width, audio_width))
        self.predict = nn.Sequential(*layers)

    def compute_errors(
        self, encode_steps: StepEncoder, features: Features, mask: Tensor, distance: int = 0
    ) -> Tensor:
        """Return each clip's L_ar (equation 6), or with a `distance` its bound (equation 7)."""
        audio_mask = dilate_mask(mask, distance) if distance else mask
        video_mask = audio_mask if distance else torch.zeros_like(mask)
        audio = features.audio.masked_fill(audio_mask[..., None], 0)
        video = features.video.masked_fill(video_mask[..., None], 0)
        states = encode_steps(replace(features, audio=audio, video=video))
        predictions = self.predict(states[mask]).float()
        squares = (predictions - features.audio[mask]).square()  # [M, Da]
        errors = squares.new_zeros(mask.shape).masked_scatter(mask, squares.sum(1)).sum(1)
        return errors if self.settings.l2 == "sum" else errors / mask.sum(1) / squares.shape[1]

    def forward(
        self, encode_steps: StepEncoder, features: Features, mask: Tensor, distance: int
    ) -> Tensor:
        """Return the enabled terms of equation 9, averaged over clips."""
        settings, errors = self.settings, self.compute_errors(encode_steps, features, mask)
        loss = errors * settings.reconstruction
        if settings.upper_bound:
            with torch.set_grad_enabled(settings.bound_gradient and torch.is_grad_enabled()):
                bound = self.compute_errors(encode_steps, features, mask, distance)
            loss = loss + (errors - bound + settings.margin).relu()
        return loss.mean()
