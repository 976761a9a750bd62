"""Settings of the `sound_encoder` task, which `docs/training.md` documents."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, PositiveInt

from harken.settings import Settings
from harken.training.recipe import BaseRecipe


class Data(Settings):
    """The `[data]` table."""

    root: Path
    isolated: list[str] = Field(default=["sounds"])
    wild: list[str] = Field(default=["wild"])
    teachers: str = "teachers"
    synthetic: bool = True
    leave_out: list[str] = Field(default=["librispeech_dev"])
    test_fold: str | None = None
    valid_share: float = Field(default=0.08, gt=0, lt=1)
    wild_valid_fraction: float = Field(default=0.18, gt=0, lt=1)
    scenes: PositiveInt = 3_000_000
    short_scene_fraction: float = Field(default=0.0, ge=0, le=1)
    valid_scenes: PositiveInt = 4096


class Model(Settings):
    """The `[model]` table."""

    channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 32, 80, 160)
    attention_heads: PositiveInt = 6
    attention_layers: PositiveInt = 3
    window_loss_weight: NonNegativeFloat = 0.4
    step_loss_weight: NonNegativeFloat = 0.4
    hint_loss_weight: NonNegativeFloat = 2.0
    false_alarms: float = Field(default=0.08, gt=0, lt=1)


class Recipe(BaseRecipe):
    """A recipe with `task = "sound_encoder"`."""

    data: Data
    model: Model = Model()
