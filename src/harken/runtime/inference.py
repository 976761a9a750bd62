"""Running a network for inference: on ONNX Runtime on a CPU, and in torch elsewhere.

Each network is written once, in torch. Its graph is shipped without weights, and filled on first
use, so that inference on a CPU needs no torch.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from harken.cache import get_conversion_cache
from harken.environment import (
    ONNX_DEVICE,
    TORCH_CPU_DEVICE,
    get_thread_count,
    is_train_extra_installed,
    require_train_extra,
)
from harken.errors import ModelError
from harken.locking import TRANSFORMERS_LOCK
from harken.runtime.graphs import FILLED_GRAPH_NAME, NetworkSpec, fill_graph
from harken.runtime.hub import compute_model_fingerprint, fetch_model

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_CONVERSION_VERSION = 2  # Increase it when a transform changes. A graph's hash is in its key.
_METADATA_FILES = ("config.json", "generation_config.json", "tokenizer.json")
_FATAL_LOG_LEVEL = 4  # ONNX Runtime's log_severity_level.
type NetworkFunction = Callable[..., Sequence[np.ndarray]]


def resolve_inference_device(name: str | None) -> str:
    """Return ONNX_DEVICE or a torch device's name. Raise HarkenError if `name` is unavailable."""
    # Only torch knows whether it can use a GPU, and without a driver it need not be imported.
    if name in (None, "auto") and not (shutil.which("nvidia-smi") and is_train_extra_installed()):
        return ONNX_DEVICE
    if name == ONNX_DEVICE:
        return ONNX_DEVICE
    require_train_extra(f"The device {name!r}")
    from harken.runtime.devices import select_device

    device = select_device(name)
    if name == TORCH_CPU_DEVICE:
        return name
    return ONNX_DEVICE if device.type == "cpu" else str(device)


def load_network(spec: NetworkSpec, device: str = ONNX_DEVICE) -> NetworkFunction:
    """Return the network of `spec` as a function of NumPy arrays.

    An architecture without a shipped graph runs in torch. Raises HarkenError if torch is then
    missing, or if the weights cannot be loaded.
    """
    if device == ONNX_DEVICE and spec.graph_path.is_file():
        session = load_session(spec)
        input_names = [value.name for value in session.get_inputs()]
        return lambda *arrays: session.run(None, dict(zip(input_names, arrays, strict=True)))
    require_train_extra(f"A {spec.name} of the architecture {spec.graph_name}")
    with TRANSFORMERS_LOCK:
        from harken.runtime.networks import load_torch_network

        return load_torch_network(spec, device)


def load_session(spec: NetworkSpec) -> InferenceSession:
    """Return a session for the shipped graph of `spec`, which is filled and cached on first use."""
    graph_fingerprint = compute_model_fingerprint(spec.graph_path)
    cache_key = graph_fingerprint, spec.checkpoint.fingerprint, spec.output_indices
    convert = partial(fill_graph, spec, spec.graph_path)
    return load_converted_model(spec.name, cache_key, convert, create_inference_session)


def load_converted_model[ModelT](
    kind: str,
    cache_key: object,
    convert_model: Callable[[Path], None],
    load_model: Callable[[Path], ModelT],
) -> ModelT:
    """Return `load_model(directory)` for the cached conversion identified by `cache_key`.

    Calls `convert_model(directory)` first if the directory is missing or fails checksum
    verification. Raises ModelError if the model cannot be stored or loaded.
    """
    try:
        directory = get_conversion_cache().get_or_create_directory(
            convert_model, _CONVERSION_VERSION, cache_key, group=kind.replace(" ", "-")
        )
    except OSError as error:
        raise ModelError(
            f"The {kind} could not be stored. Set HARKEN_CACHE to a writable directory with free "
            f"space: {error}"
        ) from error
    try:
        return load_model(directory)
    except Exception as error:  # The runtimes' errors have no other common base class.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"The {kind} in {directory} could not be loaded: {reason}") from error


def import_onnxruntime() -> ModuleType:
    """Return ONNX Runtime, imported with its telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import.
    import onnxruntime

    return onnxruntime


def create_inference_session(directory: Path) -> InferenceSession:
    """Return a session for the filled graph in `directory`."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = get_thread_count(), _FATAL_LOG_LEVEL
    # Idle threads that spin would take the cores from the next network.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    path = directory / FILLED_GRAPH_NAME
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def get_metadata_directory(base: str) -> Path:
    """Return a directory with the JSON configuration and any tokenizer.json of the model `base`.

    The files are cached with the converted models, because importing the hub's client to locate
    the originals would add 0.2 s to every command.
    """

    def copy_files(output_directory: Path) -> None:
        for name in _METADATA_FILES:
            if (path := fetch_model(base) / name).is_file():
                shutil.copyfile(path, output_directory / name)

    kind = f"{Path(base).name} metadata"
    return load_converted_model(
        kind, (compute_model_fingerprint(base), _METADATA_FILES), copy_files, Path
    )
