"""Linear interpolation along one axis."""

import torch
from torch import Tensor
from torch.nn import functional


def resize_axis(values: Tensor, axis: int, size: int) -> Tensor:
    """Return `values` linearly interpolated to `size` along `axis`.

    It is a matrix product because `interpolate`'s CUDA kernel loops serially over the other axes.
    """
    if values.shape[axis] == size:
        return values
    identity = torch.eye(values.shape[axis], device=values.device)
    matrix = functional.interpolate(identity[None], size, mode="linear")[0]
    return (values.movedim(axis, -1) @ matrix).movedim(-1, axis)
