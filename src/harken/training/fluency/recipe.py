"""The error detector's settings. `docs/scoring.md` explains them."""

from pydantic import Field

from harken.settings import Settings
from harken.training.corrector.recipe import Data as CaptionData
from harken.training.recipe import BaseRecipe


class Data(CaptionData):
    """As for the corrector, with the files of `reported` captions to exclude."""

    mixed: int = Field(default=10_000, ge=1)
    reported: list[str] = Field(default=[])


class Model(Settings):
    """The LoRA rank, and the false positive rate to calibrate to."""

    rank: int = Field(default=32, ge=1)
    false_alarms: float = Field(default=0.025, gt=0, lt=1)


class Recipe(BaseRecipe):
    """The settings of the "fluency" task."""

    data: Data = Data()
    model: Model = Model()
