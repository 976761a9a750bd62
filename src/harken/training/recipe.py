"""Recipes: TOML files that name a task and hold its settings."""

import re
import tomllib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from harken.errors import FormatError, UsageError
from harken.formats.text import read_text
from harken.settings import Settings

RECIPE_DIRECTORY = Path(__file__).parent.parent / "recipes"
# Each is a package with `recipe.Recipe`, which imports no torch, and `task.build_task`.
TASKS = (
    "ear",
    "gate",
    "adapter",
    "hear",
    "estimator",
    "corrector",
    "fluency",
    "captioner",
    "sound_encoder",
    "speaker_encoder",
)
# `--set KEY=` unsets a path that the recipe sets.
OptionalPath = Annotated[Path | None, BeforeValidator(lambda value: value or None)]


class Schedule(Settings):
    """A recipe's `[train]` table."""

    epochs: int = Field(default=1, ge=1)
    max_steps: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=32, ge=1)
    accumulate: int = Field(default=1, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    final_rate: float = Field(default=0.0, ge=0)
    decay: Literal["linear", "exponential"] = "linear"
    warmup: float = Field(default=0.05, ge=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0)
    validate_every: int = Field(default=200, ge=0)
    seed: int = Field(default=0, ge=0)


class BaseRecipe(Settings):
    """The keys that all recipes have."""

    task: str
    train: Schedule = Schedule()


def import_task_module(task: str, name: str) -> ModuleType:
    """Return the module `name` of the package that implements the recipe's `task`."""
    package = "sound_classifier" if task == "ear" else task
    return import_module(f"harken.training.{package}.{name}")


def read_toml(name: str, directory: Path) -> dict[str, Any]:
    """Return the TOML at the path `name` or in `directory`, or raise UsageError or FormatError."""
    path = Path(name) if Path(name).is_file() else directory / f"{name}.toml"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in directory.glob("*.toml")))
        raise UsageError(f"{name} is neither a file nor among the {directory.name} ({names}).")
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{path} is not valid TOML: {error}.") from None


def load_recipe(name: str, overrides: Sequence[str] = ()) -> BaseRecipe:
    """Return the recipe (a path or packaged name) with `overrides`, or raise UsageError."""
    values = read_toml(name, RECIPE_DIRECTORY)
    for override in overrides:
        _apply_override(override, values)
    if values.get("task") not in TASKS:
        raise UsageError(f"{name} must set `task` to one of {', '.join(TASKS)}.")
    recipe_class = import_task_module(values["task"], "recipe").Recipe
    if "data" in recipe_class.model_fields:
        values.setdefault("data", {})  # So that the error names a missing key in it.
    try:
        return recipe_class.model_validate(_expand_home(values))
    except ValidationError as error:
        messages = "; ".join(map(_format_validation_error, error.errors()))
        raise UsageError(f"{name}: {messages}.") from None


def _apply_override(override: str, values: dict[str, Any]) -> None:
    key, equals, text = map(str.strip, override.partition("="))
    *tables, leaf_key = key.split(".")
    for table in tables:
        values = values.setdefault(table, {}) if isinstance(values, dict) else values
    if not equals or not isinstance(values, dict):
        raise UsageError(f"--set {override} is not KEY=VALUE with a key such as train.epochs.")
    # Other values stay text, which the recipe's own types convert.
    if not text.startswith("["):
        values[leaf_key] = re.sub(r"""^(["'])(.*)\1$""", r"\2", text)
        return
    try:
        values[leaf_key] = tomllib.loads(f"v = {text}")["v"]
    except tomllib.TOMLDecodeError:
        raise UsageError(f"""--set {override}: write a list as '{key}=["a", "b"]'.""") from None


def _expand_home(value: Any) -> Any:
    """Return `value` with ~ expanded, which no shell does in a recipe or in `--set KEY=~/data`."""
    if isinstance(value, dict):
        return {key: _expand_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_expand_home, value))
    return str(Path(value).expanduser()) if str(value).startswith("~/") else value


def _format_validation_error(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"{key} is not set"
    return f"unknown key {key}" if error["type"] == "extra_forbidden" else f"{key}: {error['msg']}"
