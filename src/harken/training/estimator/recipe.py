"""The settings of the paper's estimator. `docs/hear.md` explains them."""

from harken.hear.settings import KeywordRule
from harken.settings import Settings
from harken.training.recipe import BaseRecipe, Schedule, load_recipe
from harken.training.splits import DialogueData


class Model(Settings):
    """The `[model]` table."""

    base: str


class Recipe(BaseRecipe):
    """The recipe of the task "estimator"."""

    data: DialogueData
    model: Model
    hear: KeywordRule = KeywordRule()


def make_estimator_recipe(data: DialogueData, rule: KeywordRule, schedule: Schedule) -> BaseRecipe:
    """Return the packaged recipe with a dialogue model's data, keywords, seed and step limit."""
    packaged = load_recipe("estimator", [f"data.train={data.train}"])
    inherited = schedule.model_dump(include={"seed", "max_steps"})
    return packaged.model_copy(
        update={
            "data": DialogueData(**data.model_dump(include=set(DialogueData.model_fields))),
            "hear": KeywordRule(**rule.model_dump(include=set(KeywordRule.model_fields))),
            "train": packaged.train.model_copy(update=inherited),
        }
    )
