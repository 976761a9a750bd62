"""The two teachers, evaluated with torch so that they run in batches on the training device."""

import math
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import tflite
import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.encoder_network import BIN_COUNT, FFT_LENGTH, build_mel_filters
from harken.errors import ModelError
from harken.files import compute_sha256

# The code below depends on these files' tensor names, operators and row order.
_SHA256_BY_FILE_NAME = {
    "mn04_as.onnx": "8fc05d32eeb06b50aa539f8e34e22bf38ed992a94baf04db0b9a247702675a15",
    "yamnet.tflite": "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de",
    "class_labels_indices.csv": "cdd1049833c4b86127c2773ac0d14a2754b6a6d0d1798002ed5c66e699708429",
}
# Activations of mn04_as at strides 4, 8, 16 and 32, and of its hidden classifier layer.
HINT_OUTPUTS = ("add_193", "add_522", "add_1116", "hardswish_19", "hardswish_20")
# EfficientAT's front end: 128 bands up to 15 kHz, after pre-emphasis at 32 kHz.
MN04_BAND_COUNT, MN04_MAX_FREQUENCY, MN04_PRE_EMPHASIS = 128, 15_000, 0.97
YAMNET_PATCH_FRAMES, YAMNET_HOP_FRAMES, YAMNET_LOG_OFFSET = 96, 48, 0.001

# Every value is kept as [B, C, H, W], so operators that only add or remove axes are omitted.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Gemm": lambda x, weight, bias: functional.linear(x.flatten(1), weight, bias)[..., None, None],
    "HardSwish": functional.hardswish,
    "Mul": lambda gate, x: x * gate,
    "ReduceMean": lambda x, _axes: x.mean((2, 3), keepdim=True),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
}


def check_teacher_files(directory: Path) -> None:
    """Raise ModelError if a teacher's file in `directory` is missing or is another version."""
    for name, expected_sha256 in _SHA256_BY_FILE_NAME.items():
        path = directory / name
        if not path.is_file() or compute_sha256(path) != expected_sha256:
            raise ModelError(
                f"{path} is missing, or its SHA-256 is not {expected_sha256}. "
                "docs/training.md lists the source of each teacher."
            )


def _select_dtype(device: torch.device) -> torch.dtype:
    return torch.float16 if device.type == "cuda" else torch.float32


def _move_weight(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.tensor(array).to(device, _select_dtype(device))
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class WindowTeacher:
    """EfficientAT's mn04_as (Schmid, Koutini and Widmer, 2023), from its ONNX export."""

    def __init__(self, path: Path, device: torch.device) -> None:
        graph = onnx.load(path).graph
        self.nodes = [
            (node.op_type, list(node.input), node.output[0], self._read_attributes(node))
            for node in graph.node
        ]
        self.weights = {
            tensor.name: _move_weight(onnx.numpy_helper.to_array(tensor), device)
            for tensor in graph.initializer
        }
        # Bins are 31.25 Hz apart at both sample rates, and frames at 32 kHz have 4 times the power.
        phases = torch.arange(BIN_COUNT) * math.pi / FFT_LENGTH
        gains = 4 * (1 + MN04_PRE_EMPHASIS**2 - 2 * MN04_PRE_EMPHASIS * phases.cos())
        filters = build_mel_filters(MN04_BAND_COUNT, MN04_MAX_FREQUENCY)
        self.filters = (filters * gains[:, None]).to(device)

    @staticmethod
    def _read_attributes(node: onnx.NodeProto) -> dict:
        return {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}

    def compute_features(self, power: Tensor) -> Tensor:
        """Return the graph's input [B, 1, 128, frames] for `power` [B, frames, bins]."""
        return (((power @ self.filters + 1e-5).log() + 4.5) / 5).mT[:, None]

    def score_classes(self, power: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return logits [B, 527] and the HINT_OUTPUTS for `power` [B, frames, bins]."""
        features = self.compute_features(power).to(_select_dtype(power.device)).contiguous()
        values = self.weights | {"spec": features}
        for operator, input_names, output_name, attributes in self.nodes:
            inputs = [values[name] for name in input_names]
            if operator == "Conv":
                values[output_name] = functional.conv2d(
                    inputs[0].contiguous(memory_format=torch.channels_last),
                    inputs[1],
                    inputs[2],
                    stride=attributes["strides"],
                    padding=attributes["pads"][:2],
                    groups=attributes["group"],
                )
            else:
                values[output_name] = OPERATORS.get(operator, lambda x, *_: x)(*inputs)
        return values["logits"].flatten(1).float(), [values[name] for name in HINT_OUTPUTS]


class _ConvolutionWeights(NamedTuple):
    kernel: Tensor
    bias: Tensor
    stride: int
    groups: int


def _read_tflite_tensor(model: tflite.Model, index: int) -> np.ndarray:
    """Return a constant tensor as float32. Quantised weights are symmetric, without zero points."""
    tensor = model.Subgraphs(0).Tensors(index)
    types = tflite.TensorType
    dtype = {types.FLOAT32: np.float32, types.INT8: np.int8, types.INT32: np.int32}[tensor.Type()]
    values = model.Buffers(tensor.Buffer()).DataAsNumpy().view(dtype).reshape(tensor.ShapeAsNumpy())
    if dtype is np.float32:
        return values
    quantization, shape = tensor.Quantization(), [1] * values.ndim
    shape[min(quantization.QuantizedDimension(), values.ndim - 1)] = -1
    return (values * quantization.ScaleAsNumpy().reshape(shape)).astype(np.float32)


class StepTeacher:
    """Google's YAMNet, from its TensorFlow Lite file: scores for 0.96 s patches, 0.48 s apart."""

    def __init__(self, path: Path, classes: Sequence[str], device: torch.device) -> None:
        model = tflite.Model.GetRootAs(path.read_bytes())
        graph, dense_layers = model.Subgraphs(0), []
        self.convolutions: list[_ConvolutionWeights] = []
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            name = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
            if name not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
                continue
            weight, bias = (_read_tflite_tensor(model, operator.Inputs(n)) for n in (1, 2))
            if name == "FULLY_CONNECTED":
                dense_layers.append((weight, bias))
                continue
            # TensorFlow pads a strided convolution at the end, torch at the start. Flipping the
            # kernels and the input makes the two equal.
            axes = (0, 3, 1, 2) if name == "CONV_2D" else (3, 0, 1, 2)
            kernel = weight.transpose(axes)[..., ::-1, ::-1].copy()
            input_height = graph.Tensors(operator.Inputs(0)).Shape(1)
            self.convolutions.append(
                _ConvolutionWeights(
                    _move_weight(kernel, device),
                    _move_weight(bias, device),
                    stride=input_height // graph.Tensors(operator.Outputs(0)).Shape(1),
                    groups=1 if name == "CONV_2D" else len(kernel),
                )
            )
        (filters, _), classifier = dense_layers
        self.filters = torch.tensor(filters.T, device=device)
        self.weight, self.bias = (torch.tensor(array, device=device) for array in classifier)
        with zipfile.ZipFile(path) as archive:
            names = archive.read("yamnet_label_list.txt").decode().lower().splitlines()
        # YAMNet lacks six classes, mostly speakers' sexes. They get the scores of "speech".
        self.has_class = torch.tensor([name in names for name in classes], device=device)
        columns = [names.index(name if name in names else "speech") for name in classes]
        self.columns = torch.tensor(columns, device=device)

    def score_patches(self, power: Tensor) -> Tensor:
        """Return probabilities [B, patches, 527] for `power` [B, frames, bins]."""
        log_mel = (power.sqrt() @ self.filters + YAMNET_LOG_OFFSET).log()
        patches = log_mel.unfold(1, YAMNET_PATCH_FRAMES, YAMNET_HOP_FRAMES).mT.flip(2, 3)
        states = patches.flatten(0, 1)[:, None].to(_select_dtype(power.device)).contiguous()
        for kernel, bias, stride, groups in self.convolutions:
            states = functional.conv2d(
                states, kernel, bias, stride, kernel.shape[2] // 2, 1, groups
            )
            states = states.clamp_(0, 6).contiguous(memory_format=torch.channels_last)
        logits = functional.linear(states.mean((2, 3)).float(), self.weight, self.bias)
        return logits[:, self.columns].sigmoid().unflatten(0, (len(power), -1))
