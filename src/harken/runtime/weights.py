"""Harken's weight files, and reading a base model's tensors with a LoRA merged in NumPy.

A weight file is safetensors, with its kind, format version and settings in the header.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open

from harken.errors import ModelError
from harken.files import compute_digest, write_atomically
from harken.runtime.hub import compute_model_fingerprint, fetch_model

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
SHIPPED_WEIGHTS = Path(__file__).parent.parent / "weights"
_LORA_DOWN, _LORA_UP = ".lora_A", ".lora_B"


def find_weight_file(directory: Path, kind: str) -> Path:
    """Return the path of the `kind` weights in `directory`. Raise ModelError if there are none."""
    path = directory / f"{kind}.safetensors"
    if not path.is_file():
        raise ModelError(f"{directory} has no {path.name}. Name a directory from `harken train`.")
    return path


def read_weight_file(
    directory: Path, kind: str, framework: Literal["pt", "numpy"]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and tensors. Raise ModelError for a missing, damaged or newer file."""
    path = find_weight_file(directory, kind)
    try:
        with safe_open(path, framework) as file:
            header = json.loads((file.metadata() or {})["harken"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{path} is damaged, or was not written by Harken.") from error
    if header["format"] > FORMAT_VERSION:
        raise ModelError(f"{path} was written by a newer Harken. Upgrade to open it.")
    return header, tensors


@dataclass(frozen=True)
class Weights:
    """The content of a weight file, as torch tensors."""

    kind: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]

    def save(self, directory: Path) -> None:
        """Write `<kind>.safetensors` in `directory` atomically. Raise OSError on failure."""
        from safetensors.torch import save_file

        header = {"format": FORMAT_VERSION, "kind": self.kind, "settings": self.settings}
        tensors = {name: value.detach().cpu().contiguous() for name, value in self.tensors.items()}
        with write_atomically(directory / f"{self.kind}.safetensors") as temporary_path:
            temporary_path.touch()
            default_mode = temporary_path.stat().st_mode
            save_file(tensors, temporary_path, metadata={"harken": json.dumps(header)})
            temporary_path.chmod(default_mode)  # safetensors creates its files with mode 600.

    @classmethod
    def load(cls, directory: Path, kind: str) -> Weights:
        """Return the `kind` weights in `directory`. Raise ModelError if they are unreadable."""
        header, tensors = read_weight_file(directory, kind, "pt")
        return cls(header["kind"], header["settings"], tensors)


@dataclass(frozen=True)
class Checkpoint:
    """The source of a network's tensors. They are downloaded and read on first use."""

    base: str | None = None
    """A Hugging Face name or directory."""
    weight_file: Path | None = None
    """A Harken weight file. Its tensors shadow those of `base`, and its LoRA is merged."""
    adapter_prefix: str = ""
    """The prefix that turns a layer's name in the LoRA into its name in `base`."""
    weight_prefix: str = ""
    """Selects the tensors of `weight_file` with this prefix, and names them without it."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever any tensor does."""
        models: list[str | Path] = [model for model in (self.base, self.weight_file) if model]
        return compute_digest(*map(compute_model_fingerprint, models), self.weight_prefix)

    @cached_property
    def base_directory(self) -> Path:
        """The directory of `base`, downloaded if necessary."""
        assert self.base is not None
        return fetch_model(self.base)

    def read_tensor(self, name: str) -> np.ndarray:
        """Return the tensor `name` as a new float32 array. Raise ModelError if it is missing."""
        if (stored := self._stored_tensors.get(self.weight_prefix + name)) is not None:
            return stored.astype(np.float32)
        if self.base is None:
            raise ModelError(f"{self.weight_file} has no tensor {self.weight_prefix}{name}.")
        # Opened for each tensor, so that the whole file is never resident at once.
        with self._open_base_file() as file:
            try:
                tensor = file.get_tensor(name).astype(np.float32, copy=False)
            except SafetensorError as error:
                raise ModelError(f"The model {self.base} has no tensor {name}.") from error
        if factors := self._lora_factors.get(name):
            down, up = factors
            return tensor + up.astype(np.float32) @ down.astype(np.float32)
        return tensor

    def _open_base_file(self) -> Any:
        import ml_dtypes  # noqa: F401 (registers bfloat16 with NumPy)

        path = self.base_directory / "model.safetensors"
        try:
            return safe_open(path, "numpy")
        except (OSError, SafetensorError) as error:
            raise ModelError(f"The model {self.base} has no readable {path.name}.") from error

    @cached_property
    def _stored_tensors(self) -> dict[str, np.ndarray]:
        path = self.weight_file
        return read_weight_file(path.parent, path.stem, "numpy")[1] if path else {}

    @cached_property
    def _lora_factors(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The [rank, inputs] and [outputs, rank] factors, by the name of the weight they update."""
        stored, factors = self._stored_tensors, {}
        with self._open_base_file() as file:
            base_names = set(file.keys())
            for layer in (key.removesuffix(_LORA_DOWN) for key in stored if _LORA_DOWN in key):
                name, down = f"{self.adapter_prefix}{layer}.weight", stored[layer + _LORA_DOWN]
                up = stored.get(layer + _LORA_UP)
                shape = file.get_slice(name).get_shape() if name in base_names else None
                if up is None or shape != [len(up), down.shape[1]]:
                    raise ModelError(
                        f"The adapter {self.weight_file} does not fit {self.base} at {layer}."
                    )
                factors[name] = down, up
        return factors
