"""The gate's recipe. `docs/training.md` explains its keys."""

from pydantic import Field

from harken.settings import Settings
from harken.training.recipe import BaseRecipe, OptionalPath


class Data(Settings):
    """The public questions, the examples per template with slots, and the fraction held out."""

    root: OptionalPath = None
    questions: list[str] = Field(
        default=["conversations/wordings.tsv", "avsd/valid_set4DSTC7-AVSD.json"]
    )
    """Files under `root`: tables with a `question` column, or AVSD dialogues."""
    fillings: int = Field(default=2, ge=1)
    valid_share: float = Field(default=0.04, gt=0, lt=1)


class Model(Settings):
    """The rank of the text encoder's LoRA."""

    rank: int = Field(default=16, ge=1)


class Recipe(BaseRecipe):
    """The settings of `harken train gate`."""

    data: Data = Data()
    model: Model = Model()
