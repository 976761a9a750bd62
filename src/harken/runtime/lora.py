"""Trainable low-rank adapters (LoRA), through peft. `Checkpoint` merges a saved one without it."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from harken.errors import ModelError, UsageError


def add_lora(module: nn.Module, rank: int, layer_pattern: str) -> None:
    """Add a LoRA to the linear layers that match `layer_pattern`. Raise UsageError if none does."""
    from peft import LoraConfig, inject_adapter_in_model

    if not any(re.fullmatch(layer_pattern, name) for name, _ in module.named_modules()):
        raise UsageError(f"The pattern {layer_pattern} matches no layer. Try .*_proj.")
    # With alpha equal to the rank, `Checkpoint` has no scale to apply.
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=layer_pattern)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # GPT-2's layers, which peft handles.
        inject_adapter_in_model(config, module)
    for parameter in _get_trainable_parameters(module).values():
        parameter.data = parameter.data.float()
    for layer in _get_lora_layers(module).values():
        layer.cast_input_dtype_enabled = False  # Autocast would only cast the input back.


def merge_lora(module: nn.Module) -> None:
    """Replace each LoRA layer in `module` with its base layer, with the update merged in."""
    for name, layer in _get_lora_layers(module).items():
        layer.merge()
        module.set_submodule(name, layer.base_layer)


def get_lora_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the LoRA's tensors in fp16, by their names in a weight file."""
    return {name: parameter.half() for name, parameter in _get_trainable_parameters(module).items()}


def load_lora_tensors(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Copy `tensors` into the LoRA of `module`. Raise ModelError if names or shapes differ."""
    parameters = _get_trainable_parameters(module)
    expected_shapes = {name: parameter.shape for name, parameter in parameters.items()}
    if {name: tensor.shape for name, tensor in tensors.items()} != expected_shapes:
        raise ModelError("The adapter in model.start_from has another size, rank or set of layers.")
    for name, parameter in parameters.items():
        parameter.data.copy_(tensors[name])


def _get_lora_layers(module: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in module.named_modules() if hasattr(layer, "lora_A")}


def _get_trainable_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {
        name.removesuffix(".default.weight"): parameter
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    }
