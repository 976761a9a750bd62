"""An adapter's settings. `docs/training.md` explains them."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from harken.settings import Settings
from harken.training.recipe import BaseRecipe
from harken.training.sound_classifier.recipe import ClipSettings


class Data(ClipSettings):
    """The `[data]` table."""

    root: Path
    scenes: int = Field(default=1600, ge=1)
    dialogues: int = Field(default=1600, ge=1)
    pictures: int = Field(default=240, ge=0)
    valid_dialogues: int = Field(default=32, ge=1)


class Model(Settings):
    """The `[model]` table."""

    size: Literal["256m", "500m"] = "500m"
    start_from: Path | None = None
    rank: int = Field(default=8, ge=1)
    layers: str = r".*\.(q|k|v|o|down)_proj"


class Recipe(BaseRecipe):
    """The recipe of the task "adapter"."""

    data: Data
    model: Model = Model()
