from pathlib import Path

import pytest

from harken.errors import UsageError
from harken.training.recipe import load_recipe


@pytest.mark.parametrize("override", ["data.root=~/my data", ' data.root = "~/my data" '])
def test_override_strips_spaces_and_quotes_and_expands_home(override):
    recipe = load_recipe("corrector", [override, "train.decay = 'exponential'"])
    assert (recipe.data.root, recipe.train.decay) == (Path.home() / "my data", "exponential")


@pytest.mark.parametrize("rate", ["inf", "nan", "0,001"])
def test_invalid_learning_rate_is_rejected(rate):
    with pytest.raises(UsageError, match=r"train\.learning_rate"):
        load_recipe("corrector", ["data.root=data", f"train.learning_rate={rate}"])
