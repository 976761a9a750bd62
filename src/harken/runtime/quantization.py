"""The NumPy transforms from a checkpoint's float32 tensors to a graph's initializers."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np

BLOCK_SIZE = 64  # Must divide every quantized layer's input width, and be a power of two.
_MIN_MAGNITUDE = 1e-12  # Avoids a division by zero.
_INT8_MAX = 127
# One arbitrary sign bit for each row of the rotation. Changing them changes every int8 weight.
_ROTATION_SIGN_BITS = 0x597AFA6D5E6827F6


@cache
def build_rotation_matrix() -> np.ndarray:
    """Return an orthogonal [BLOCK_SIZE, BLOCK_SIZE] Hadamard matrix with random row signs.

    Without the signs, an offset common to all channels would be concentrated in one channel.
    """
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (BLOCK_SIZE.bit_length() - 1))
    signs = np.array([[(_ROTATION_SIGN_BITS >> row & 1) * 2 - 1] for row in range(BLOCK_SIZE)])
    return (signs * hadamard / BLOCK_SIZE**0.5).astype(np.float32)


def quantize_rotated(*weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 [inputs, outputs] weights and [outputs] scales for `RotatedLinear`.

    `weights` are concatenated along their output axis.
    """
    weight = np.concatenate(weights)
    rotated = (weight.reshape(-1, BLOCK_SIZE) @ build_rotation_matrix()).reshape(weight.shape)
    # Without VNNI, a CPU adds adjacent products in 16 bits, so each pair's sum must fit in int8.
    pair_sums = rotated[:, ::2] + rotated[:, 1::2]
    max_magnitudes = np.maximum(np.abs(rotated).max(1), np.abs(pair_sums).max(1))
    integers, scales = _quantize_last_axis(rotated, max_magnitudes)
    return integers.astype(np.int8).T, scales


def quantize_blocks(*weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 [outputs, blocks, BLOCK_SIZE] weights and flat scales for `BlockLinear`.

    `weights` are concatenated along their output axis. The zero point is 128.
    """
    blocks = np.concatenate(weights).reshape(-1, weights[0].shape[1] // BLOCK_SIZE, BLOCK_SIZE)
    integers, scales = _quantize_last_axis(blocks, np.abs(blocks).max(2))
    integers += _INT8_MAX + 1
    return integers.astype(np.uint8), scales


def _quantize_last_axis(
    values: np.ndarray, max_magnitudes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Scale and round `values` in place, so that `max_magnitudes` map to 127."""
    scales = np.maximum(max_magnitudes, _MIN_MAGNITUDE) / _INT8_MAX
    values /= scales[..., None]
    return np.rint(values, out=values), scales.ravel()


TRANSFORMS: dict[str, Callable[..., tuple[np.ndarray, ...]]] = {
    "copy": lambda tensor: (tensor,),
    "float16": lambda tensor: (tensor.astype(np.float16),),
    "int8_rotated": quantize_rotated,
    "int8_blocks": quantize_blocks,
}
