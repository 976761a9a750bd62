"""The training loop, its recipes and one task for each model."""

from collections.abc import Sequence
from pathlib import Path

from harken.environment import require_train_extra
from harken.training.recipe import load_recipe


def train(
    recipe: str | Path,
    settings: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
) -> Path:
    """Train `recipe` with `KEY=VALUE` settings. Return the run directory, or raise UsageError."""
    require_train_extra("Training")
    parsed_recipe = load_recipe(str(recipe), settings)
    directory = Path(out or Path("runs", Path(recipe).stem))
    # Imported here, so that an invalid recipe is rejected before torch loads.
    from harken.training.loop import run_training

    run_training(parsed_recipe, directory, resume=resume, device=device)
    return directory
