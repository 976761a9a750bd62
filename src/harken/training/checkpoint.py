"""The state from which a run resumes, stored without pickles."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from torch import Tensor, nn
from torch.optim import Optimizer

from harken.errors import FormatError, UsageError
from harken.files import FileSignature, check_output_directory, compute_sha256, get_file_signature
from harken.formats.dialogues import read_dialogues
from harken.formats.features import FeatureDirectory
from harken.runtime.weights import Weights
from harken.training.recipe import BaseRecipe

_WEIGHTS_KIND = "resume"
_RUN_FILE_PATTERNS = ("*.safetensors", "metrics.jsonl", "loss.png")
_MAX_REPORTED_CHANGES = 4  # Heuristic: keeps the error to one line.
_NON_DATA_SUFFIXES = (".log", ".out", ".err", ".md", ".py", ".pyc", ".sh", ".toml")


@dataclass
class TrainingProgress:
    """The position of a run. The field names are stored."""

    step: int = 0
    best_loss: float = float("inf")
    data: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file and directory that the recipe names, when the run began."""


def hash_data_files(recipe: BaseRecipe) -> dict[str, str]:
    """Return the SHA-256 of each file and directory that `recipe` reads, by path.

    Hashes depend on content and relative names only, so a copy of the data resumes a run.
    """
    settings = recipe.model_dump()
    data = settings.get("data") or {}
    paths = set(_find_paths(settings))
    if (root := data.get("root")) and (entries := _list_root_entries(root, data)):
        paths = paths - {root} | entries
    hashes = {}
    for path in sorted(paths):
        if path.is_file():
            hashes[str(path)] = _hash_file(path)
        elif path.is_dir():
            is_features = path == data.get("features")
            files = _list_feature_files(path, data) if is_features else _list_data_files(path)
            lines = sorted(f"{file.relative_to(path)}\0{_hash_file(file)}\n" for file in files)
            hashes[str(path)] = compute_sha256(os.fsencode("".join(lines)))
    return hashes


def _find_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _find_paths(member)


def _list_root_entries(root: Path, data: dict[str, Any]) -> set[Path]:
    """Return the paths under `root` that the `data` settings select; none if all of it is read."""
    if data.get("source") in ("audiocaps", "clotho"):
        return set()
    names = [name for value in data.values() if isinstance(value, list) for name in value]
    names += [data.get("soft_labels"), data.get("teachers")]
    # The adapter and the composed captioner read these without a setting that names them.
    names.append("pictures" if data.get("pictures") else None)
    names.append("captions/audiocaps" if data.get("source") == "composed" else None)
    return {root / name for name in names if isinstance(name, str) and name}


def _list_feature_files(directory: Path, data: dict[str, Any]) -> set[Path]:
    """Return the feature files of the recipe's dialogues. Those of other videos may change."""
    features, files = FeatureDirectory(directory), set[Path]()
    for dialogue_path in filter(None, (data.get("train"), data.get("valid"))):
        for dialogue in read_dialogues(dialogue_path):
            with suppress(FormatError):  # The task reports all missing features together.
                files.update(
                    features.find_path(stream, dialogue.video) for stream in features.stream_widths
                )
    return files


def _list_data_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, except hidden ones, logs, documents and nested runs."""
    visited = set()
    for parent, subdirectories, names in directory.walk(follow_symlinks=True):
        is_nested_run = parent != directory and f"{_WEIGHTS_KIND}.safetensors" in names
        if is_nested_run or parent.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(parent.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (parent / name for name in names if not name.startswith(".")):
            if path.suffix not in _NON_DATA_SUFFIXES and path.is_file():
                yield path


def _hash_file(path: Path) -> str:
    return _hash_file_version(path.absolute(), get_file_signature(path))


@cache  # A grid checks the same files for every run.
def _hash_file_version(path: Path, file_signature: FileSignature | None) -> str:
    try:
        return compute_sha256(path)
    except OSError:
        return "unreadable"  # The task reports or skips it.


def _get_running_statistics(task: nn.Module) -> dict[str, Tensor]:
    """Return the buffers that training updates, which are those of batch normalisation."""
    return {
        name: buffer
        for prefix, module in task.named_modules()
        if getattr(module, "track_running_stats", False)
        for name, buffer in module.named_buffers(prefix)
    }


def save_state(
    directory: Path,
    recipe: BaseRecipe,
    progress: TrainingProgress,
    task: nn.Module,
    optimizer: Optimizer,
) -> None:
    """Write the trainable parameters, their optimiser state, batch statistics and `progress`."""
    tensors = _get_running_statistics(task)
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            tensors[name] = parameter.data
            for moment, value in optimizer.state[parameter].items():
                tensors[f"{name}/{moment}"] = value
    _write_state(directory, recipe, progress, tensors)


def save_initial_state(directory: Path, recipe: BaseRecipe, progress: TrainingProgress) -> None:
    """Mark `directory` as resumable from step 0, before any model is written to it."""
    check_run_directory(directory, recipe, resume=False)  # Another run may have claimed it.
    _write_state(directory, recipe, progress, {})


def _write_state(
    directory: Path, recipe: BaseRecipe, progress: TrainingProgress, tensors: dict[str, Tensor]
) -> None:
    settings = {"recipe": recipe.model_dump(mode="json"), "progress": asdict(progress)}
    Weights(_WEIGHTS_KIND, settings, tensors).save(directory)


def check_run_directory(directory: Path, recipe: BaseRecipe, resume: bool) -> Weights | None:
    """Return the state to resume from, if any. Raise UsageError for a conflicting run."""
    is_resumable = (directory / f"{_WEIGHTS_KIND}.safetensors").exists()
    if any(any(directory.glob(name)) for name in _RUN_FILE_PATTERNS) and not (
        resume and is_resumable
    ):
        advice = "Pass --resume, or" if is_resumable else "Pass"
        raise UsageError(f"{directory} already holds a run. {advice} another --out.")
    if not is_resumable:
        check_output_directory(directory)
        return None
    stored = Weights.load(directory, _WEIGHTS_KIND)
    stored_recipe = stored.settings["recipe"]
    # Read as a recipe, so that settings added since take their defaults.
    with suppress(ValidationError):
        stored_recipe = type(recipe).model_validate(stored_recipe).model_dump(mode="json")
    changes = _list_changes(stored_recipe, recipe.model_dump(mode="json"))
    if changed := ", ".join(changes[:_MAX_REPORTED_CHANGES]):
        raise UsageError(
            f"{directory} was started with other settings: {changed}. Use those, or another --out."
        )
    hashes = TrainingProgress(**stored.settings["progress"]).data
    for path, sha256 in hash_data_files(recipe).items():
        # Version 0.1.0 recorded no directories. Such a run is checked from this resume on.
        if hashes.setdefault(path, sha256) != sha256:
            raise UsageError(
                f"{path} has changed since {directory} was started. Use another --out."
            )
    stored.settings["progress"]["data"] = hashes
    return stored


def _list_changes(old: Any, new: Any, key: str = "") -> list[str]:
    """Return the old values of the keys that have changed, as KEY=VALUE."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            change
            for name in {**old, **new}
            for change in _list_changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    return [] if old == new else [f"{key}={old}"]


def restore_state(stored: Weights, task: nn.Module, optimizer: Optimizer) -> TrainingProgress:
    """Load the state and return its progress. Raise UsageError if a tensor's shape changed."""
    parameters = _get_running_statistics(task) | dict(task.named_parameters())
    for key, value in stored.tensors.items():
        name, _, moment = key.partition("/")
        if not moment and value.shape != parameters[name].shape:
            raise UsageError("The data has changed since this run began. Use another --out.")
        if moment:
            optimizer.state[parameters[name]][moment] = value.to(parameters[name].device, copy=True)
        else:
            parameters[name].data.copy_(value)
    return TrainingProgress(**stored.settings["progress"])
