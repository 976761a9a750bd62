"""Building torch modules and loading their weights, to run them, train them or export them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import nn

from harken.errors import ModelError
from harken.locking import TRANSFORMERS_LOCK
from harken.runtime.devices import select_device, select_fastest_dtype
from harken.runtime.graphs import NetworkSpec, TensorSource
from harken.runtime.hub import fetch_model
from harken.runtime.weights import Checkpoint

DYNAMIC = torch.export.Dim.DYNAMIC
DYNAMIC_BATCH_AND_LENGTH = {0: DYNAMIC, 1: DYNAMIC}
type ExampleInputs = tuple[tuple[Any, ...], tuple[Any, ...] | None]


class Network(nn.Module):
    """An exportable module, constructed as `(checkpoint, device, dtype, **options)`.

    It loads its weights with `load_module`. Its `forward` maps tensors to a tuple of tensors.
    """

    has_variable_widths = False
    """Whether its graph holds no layer size, and so serves checkpoints of any width."""

    def make_example_inputs(self) -> ExampleInputs:
        """Return inputs for tracing, and their `dynamic_shapes` for `torch.export`."""
        raise NotImplementedError

    def quantize(self) -> None:
        """Replace layers with those of `kernels`, before export."""


def build_network(spec: NetworkSpec, device: torch.device, dtype: torch.dtype) -> Network:
    """Return the frozen torch network of `spec`."""
    network = resolve_name(spec.network_class)(spec.checkpoint, device, dtype, **spec.options)
    return network.eval().requires_grad_(False)


def load_torch_network(spec: NetworkSpec, device_name: str) -> Callable[..., Sequence[np.ndarray]]:
    """Return the network of `spec` as a function of NumPy arrays that runs in torch."""
    device = select_device(device_name)
    network = build_network(spec, device, select_fastest_dtype(device))

    def run_network(*arrays: np.ndarray) -> list[np.ndarray]:
        outputs = network(*(torch.tensor(array, device=device) for array in arrays))
        return [output.float().cpu().numpy() for output in outputs]

    return run_network


def load_module[ModuleT: nn.Module](
    build: Callable[[], ModuleT],
    checkpoint: Checkpoint,
    prefix: str,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> ModuleT:
    """Return the frozen module `build()` with the checkpoint's tensors that start with `prefix`.

    Unlike `from_pretrained`, this reads no other tensors. Raises as `load_parameters` does.
    """
    with TRANSFORMERS_LOCK:
        from transformers.initialization import no_init_weights

        with no_init_weights():
            module = build()
    load_parameters(module, checkpoint, prefix, device, dtype)
    return module.requires_grad_(False).eval()


def load_parameters(
    module: nn.Module,
    checkpoint: Checkpoint,
    prefix: str,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Load each parameter of `module`, and record its `source` for the export's manifest.

    Raises ModelError if a tensor is missing or has another shape.
    """
    parameter: Any
    for name, parameter in module.named_parameters():
        tensor = torch.from_numpy(checkpoint.read_tensor(prefix + name))
        if tensor.shape != parameter.shape:
            raise ModelError(
                f"{checkpoint.weight_file or checkpoint.base}: the tensor {prefix}{name} has "
                f"shape {list(tensor.shape)}, but {list(parameter.shape)} is expected."
            )
        parameter.data = tensor.to(dtype)
    module.to(device)
    for name, parameter in module.named_parameters():
        parameter.source = TensorSource((prefix + name,))


def load_pretrained(model_class: Any, name: str, **config: Any) -> tuple[Any, Path]:
    """Return the trainable fp32 transformers model `name`, and its directory.

    Raises ModelError if it is not a `model_class`, or if any of its weights is missing.
    """
    directory, expected_type = fetch_model(name), model_class.config_class.model_type
    # On short sequences, eager attention has the faster backward pass.
    config |= {"attn_implementation": "eager", "use_safetensors": True, "output_loading_info": True}
    with TRANSFORMERS_LOCK, silence_transformers():  # It would report the unused heads.
        from transformers import AutoConfig
        from transformers.activations import NewGELUActivation

        try:
            model_type = AutoConfig.from_pretrained(directory, trust_remote_code=False).model_type
        except (OSError, ValueError) as error:
            raise ModelError(f"{name} has no config.json that transformers can read.") from error
        if model_type != expected_type:
            raise ModelError(f"{name} is a {model_type} model, not {expected_type}.")
        try:
            model, report = model_class.from_pretrained(directory, dtype=torch.float32, **config)
        except (OSError, RuntimeError, SafetensorError) as error:
            raise ModelError(f"{name} has no safetensors weights that fit its config.") from error
    if missing_keys := sorted(report["missing_keys"]):
        raise ModelError(f"{name} lacks {len(missing_keys)} weights, such as {missing_keys[0]}.")
    for module in list(model.modules()):
        if isinstance(getattr(module, "act", None), NewGELUActivation):
            module.act = nn.GELU("tanh")  # The same function as one kernel instead of eight.
    return model, directory


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Disable transformers' progress bars and warnings within the block."""
    from transformers.utils import logging

    def create_disabled_bar(factory: Any, args: Any, options: Any) -> Any:
        return factory(*args, **options | {"disable": True})

    with ExitStack() as cleanup:
        cleanup.callback(logging.set_verbosity, logging.get_verbosity())
        cleanup.callback(logging.set_tqdm_hook, logging.set_tqdm_hook(create_disabled_bar))
        logging.set_verbosity_error()
        yield
