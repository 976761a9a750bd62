"""Optimisers that tasks may use in place of AdamW."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from harken.runtime.devices import select_fastest_dtype

# From Jordan et al. (2024), "Muon: an optimizer for hidden layers in neural networks".
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS, MOMENTUM = (3.4445, -4.775, 2.0315), 5, 0.95
# From Liu et al. (2025), "Muon is scalable for LLM training": AdamW's learning rates then apply.
UPDATE_RMS = 0.2


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` [N, rows, columns] with their singular values moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result = nn.functional.normalize(matrices, dim=(1, 2)).to(select_fastest_dtype(matrices.device))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        result = result.baddbmm(polynomial, result, beta=linear)
    return result.to(matrices.dtype)


class Muon(Optimizer):
    """Muon in the device's fastest dtype. torch's always uses bf16, which many CPUs emulate."""

    def __init__(self, matrices: Sequence[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 1e-3, "weight_decay": weight_decay})

    @override
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), by_shape = self.param_groups, defaultdict(list)
        for matrix in group["params"]:
            by_shape[matrix.shape].append(matrix)
            if "momentum" not in self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        for shape, matrices in by_shape.items():
            momenta = [self.state[m]["momentum"].lerp_(m.grad, 1 - MOMENTUM) for m in matrices]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            updates = orthogonalize_matrices(gradients.lerp(torch.stack(momenta), MOMENTUM))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * UPDATE_RMS * max(shape) ** 0.5)


class MuonWithAdamW(Optimizer):
    """Muon for hidden weight matrices and AdamW, without weight decay, for other parameters.

    The two share `state` and `param_groups`, so schedules and checkpoints see one optimiser.
    """

    def __init__(
        self,
        matrices: Sequence[nn.Parameter],
        other_parameters: Sequence[nn.Parameter],
        weight_decay: float,
    ) -> None:
        self.optimizers = [
            Muon(matrices, weight_decay),
            AdamW(other_parameters, weight_decay=0, fused=True),
        ]
        super().__init__([optimizer.param_groups[0] for optimizer in self.optimizers], {})
        for optimizer in self.optimizers:
            optimizer.state = self.state

    @override
    def step(self, closure: Any = None) -> Any:
        for optimizer in self.optimizers:
            optimizer.step()
