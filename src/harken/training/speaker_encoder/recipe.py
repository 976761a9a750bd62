"""Settings of the `speaker_encoder` task, which `docs/training.md` documents."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from harken.settings import Settings
from harken.training.recipe import BaseRecipe


class Data(Settings):
    """The `[data]` table."""

    root: Path
    isolated: list[str] = Field(default=["sounds"])
    speech: list[str] = Field(default=["speech/commonvoice"])
    speech_sets: list[str] = Field(
        default=["commonvoice", "librispeech", "ravdess_speech", "speechocean762"]
    )
    noise_sets: list[str] = Field(default=["ambience", "emotify", "kitchen20", "room_tone"])
    valid_min_clips: int = Field(default=8, ge=2)
    warps: list[PositiveFloat] = Field(default=[0.86, 0.93, 1.0, 1.07, 1.15], min_length=1)
    crops: PositiveInt = 60_000


class Model(Settings):
    """The `[model]` table."""

    teacher: Path
    neighbor_loss_weight: NonNegativeFloat = 0.15


class Recipe(BaseRecipe):
    """A recipe with `task = "speaker_encoder"`."""

    data: Data
    model: Model
