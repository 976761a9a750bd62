"""Layers that compute nothing in torch, but export to ONNX Runtime's int8 and fused kernels."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, override

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from harken.runtime.graphs import TensorSource
from harken.runtime.quantization import BLOCK_SIZE, build_rotation_matrix

_INT8_ACTIVATIONS_ACCURACY_LEVEL = 4  # Of MatMulNBits.
_MIN_ROW_MAGNITUDE = 1e-12  # Avoids a division by zero.


def declare_buffer(
    shape: Sequence[int], dtype: torch.dtype, weights: Sequence[Any], transform: str, index: int = 0
) -> Tensor:
    """Return an empty buffer that stands for output `index` of `transform` applied to `weights`."""
    buffer: Any = nn.Buffer(torch.empty(shape, dtype=dtype))
    names = tuple(weight.source.names[0] for weight in weights)
    buffer.source = TensorSource(names, transform, index)
    return buffer


def _call_kernel(
    name: str, states: Tensor, inputs: Sequence[Tensor | None], width: int, **attributes: float
) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"com.microsoft::{name}",
        [states, *inputs],
        {**attributes},
        dtype=torch.float32,
        shape=(*states.shape[:-1], width),
        version=1,
    )


@cache
def _get_rotation() -> Tensor:
    return torch.from_numpy(build_rotation_matrix())


class RotatedLinear(nn.Module):
    """The fastest int8 kernel for many rows, with one scale for the whole input.

    Inputs and weights get the same rotation, which spreads outlier channels over their block.
    """

    def __init__(self, *linears: nn.Linear) -> None:
        """Fuse `linears` into one layer that concatenates their outputs. Several have no bias."""
        super().__init__()
        weights = [linear.weight for linear in linears]
        shape = linears[0].in_features, sum(map(len, weights))
        self.weight = declare_buffer(shape, torch.int8, weights, "int8_rotated")
        self.scale = declare_buffer(shape[1:], torch.float32, weights, "int8_rotated", 1)
        self.bias, self.rotation = linears[0].bias, _get_rotation()

    def _rotate_states(self, states: Tensor) -> Tensor:
        return (states.reshape(-1, BLOCK_SIZE) @ self.rotation).reshape(states.shape)

    @override
    def forward(self, states: Tensor) -> Tensor:
        inputs = [self.weight, self.scale, None, self.bias]
        rotated = self._rotate_states(states)
        return _call_kernel("DynamicQuantizeMatMul", rotated, inputs, len(self.scale))


class RowLinear(RotatedLinear):
    """The same without a bias, and with a scale for each row, so that tokens are independent.

    It is about as accurate as `BlockLinear`, and three times as fast for many rows on AVX2.
    """

    def __init__(self, *linears: nn.Linear) -> None:
        super().__init__(*linears)
        self.unit_scale = nn.Buffer(torch.tensor(1 / 127))
        self.zero_point = nn.Buffer(torch.tensor(128, dtype=torch.uint8))

    @override
    def forward(self, states: Tensor) -> Tensor:
        rotated = self._rotate_states(states)
        magnitudes = rotated.abs().amax(-1, keepdim=True) + _MIN_ROW_MAGNITUDE
        integers = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            [rotated / magnitudes, self.unit_scale, self.zero_point],
            dtype=torch.uint8,
            shape=states.shape,
        )
        inputs = [self.weight, self.unit_scale, self.scale, self.zero_point]
        return magnitudes * _call_kernel("MatMulIntegerToFloat", integers, inputs, len(self.scale))


class BlockLinear(nn.Module):
    """int8 with a scale for each block of weights and of inputs, so tokens are independent."""

    def __init__(self, *linears: nn.Linear) -> None:
        """Fuse bias-free `linears` into one layer that concatenates their outputs."""
        super().__init__()
        weights = [linear.weight for linear in linears]
        row_count, block_count = sum(map(len, weights)), linears[0].in_features // BLOCK_SIZE
        shape = row_count, block_count, BLOCK_SIZE
        self.weight = declare_buffer(shape, torch.uint8, weights, "int8_blocks")
        scale_shape = [row_count * block_count]
        self.scale = declare_buffer(scale_shape, torch.float32, weights, "int8_blocks", 1)

    @override
    def forward(self, states: Tensor) -> Tensor:
        row_count, block_count, _ = self.weight.shape
        attributes = {
            "N": row_count,
            "K": block_count * BLOCK_SIZE,
            "bits": 8,
            "block_size": BLOCK_SIZE,
            "accuracy_level": _INT8_ACTIVATIONS_ACCURACY_LEVEL,
        }
        inputs = [self.weight, self.scale]
        return _call_kernel("MatMulNBits", states, inputs, row_count, **attributes)


def replace_linears(module: nn.Module, build_layer: Callable[[nn.Linear], nn.Module]) -> None:
    """Replace each `nn.Linear` in `module` with `build_layer(linear)`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, build_layer(layer))


def _compute_attention(
    _: nn.Module, *heads: Tensor, scaling: float, **unused: object
) -> tuple[Tensor, None]:
    """Return unmasked attention. The transposes cancel those that split the heads."""
    queries, keys, values = (part.transpose(1, 2).flatten(2) for part in heads[:3])
    sizes = {"num_heads": heads[0].shape[1], "scale": scaling}
    width = queries.shape[2]
    return _call_kernel("MultiHeadAttention", queries, [keys, values], width, **sizes), None


def quantize_encoder(encoder: Any) -> None:
    """Switch a transformers encoder, whose inputs have no padding, to the fused int8 kernels."""
    AttentionInterface.register("onnx", _compute_attention)
    encoder.set_attn_implementation("onnx")
    replace_linears(encoder, RotatedLinear)
