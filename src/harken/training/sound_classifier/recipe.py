"""Settings of the `ear` task, which `docs/training.md` documents."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from harken.runtime.hub import SOUND_ENCODER
from harken.settings import Settings
from harken.training.recipe import BaseRecipe

_Layers = Annotated[list[PositiveInt], Field(min_length=1)]


class ClipSettings(Settings):
    """Where the labelled clips are, and which fraction of them is for validation."""

    root: Path | None = None
    isolated: list[str] = Field(default=["sounds"])
    wild: list[str] = Field(default=["wild"])
    own: Path | None = None
    leave_out: list[str] = Field(default=["librispeech_dev"])
    valid_share: float = Field(default=0.05, gt=0, lt=1)


class SceneSettings(ClipSettings):
    """The scenes to mix. The captioner has the same defaults, and so reuses cached scenes."""

    soft_labels: str | None = None
    scenes: int = Field(default=12000, ge=1)
    rough_scenes: int = Field(default=6000, ge=0)
    valid_scenes: int = Field(default=400, ge=1)


class Data(SceneSettings):
    """The `[data]` table."""

    test_fold: str | None = None
    teacher: str | None = None


class Model(Settings):
    """The `[model]` table."""

    whisper: str = SOUND_ENCODER
    members: list[_Layers] = Field(default=[[1, 6], [2, 4], [4, 6]], min_length=1)
    width: int = Field(default=256, ge=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    feature_dropout: float = Field(default=0.3, ge=0, lt=1)
    teacher_power: float = Field(default=0.7, gt=0)
    teacher_doubt: float = Field(default=0.25, ge=0, le=1)
    false_alarms: float = Field(default=0.08, gt=0, lt=1)


class Recipe(BaseRecipe):
    """A recipe with `task = "ear"`."""

    data: Data = Data()
    model: Model = Model()
