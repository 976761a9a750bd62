"""HEAR's settings. `docs/hear.md` explains them."""

from pydantic import model_validator

from harken.hear.settings import BackboneSettings, HearSettings
from harken.training.recipe import BaseRecipe, OptionalPath
from harken.training.splits import DialogueData


class Data(DialogueData):
    """The `[data]` table."""

    features: OptionalPath = None


class Recipe(BaseRecipe):
    """The recipe of the task "hear"."""

    data: Data
    model: BackboneSettings
    hear: HearSettings = HearSettings()

    @model_validator(mode="after")
    def _check_features(self) -> Recipe:
        if self.hear.is_enabled and not self.data.features:
            raise ValueError(
                "HEAR needs --set data.features=DIRECTORY. The recipes that end in -text need none"
            )
        return self
