"""Settings of the `captioner` task, which `docs/captioning.md` documents."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from harken.settings import Settings
from harken.training.recipe import BaseRecipe, Schedule
from harken.training.sound_classifier.recipe import SceneSettings


class Data(SceneSettings):
    """The `[data]` table."""

    source: Literal["composed", "audiocaps", "clotho"]
    ear: str | None = None
    test_tables: list[str] = Field(default=[])
    plain_captions: int = Field(default=60, ge=0)


class Model(Settings):
    """The `[model]` table."""

    decoder: Literal["gru", "transformer"] = "gru"
    width: int = Field(default=256, ge=8, multiple_of=8)
    layers: int = Field(default=1, ge=1)
    steps: int = Field(default=10, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    least_count: int = Field(default=4, ge=1)
    start_from: Path | None = None


class Recipe(BaseRecipe):
    """With a `cross_entropy` first stage, `train` is the second, self-critical stage."""

    data: Data
    model: Model = Model()
    cross_entropy: Schedule | None = None
