"""The corrector's settings. `docs/correction.md` explains them."""

from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from harken.settings import Settings
from harken.training.recipe import BaseRecipe

_TRAIN_FILES = ["captions/audiocaps/train.csv", "captions/clotho/clotho_captions_development.csv"]
# The files of the data directory that the packaged recipes use besides, by key.
_AUXILIARY_FILES = {
    "valid": ["captions/audiocaps/val.csv", "captions/clotho/clotho_captions_validation.csv"],
    "leave_out": ["captioned_audio/captions.csv", "videos/videos.csv"],
    "reported": [
        "captions/fense/fluency_annotations.csv",
        "captions/fense/detector_scores_audiocaps.csv",
    ],
}


class Data(Settings):
    """The caption files, and the number of examples to generate."""

    root: Path | None = None
    train: list[str] = Field(default=_TRAIN_FILES, min_length=1)
    valid: list[str] = Field(default=_AUXILIARY_FILES["valid"])
    leave_out: list[str] = Field(default=_AUXILIARY_FILES["leave_out"])
    valid_captions: int = Field(default=1000, ge=1)
    mixed: int = Field(default=0, ge=0)
    lookalikes: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _adapt_defaults(cls, values: Any) -> Any:
        """If `train` is not the default, make `root` and the default auxiliary files optional."""
        if not isinstance(values, dict) or values.get("train", _TRAIN_FILES) == _TRAIN_FILES:
            return values
        values = {**values, "root": values.get("root") or "."}
        for key in "train", "valid":
            if isinstance(values.get(key), str):
                values[key] = [values[key]] if values[key] else []
        for key, files in _AUXILIARY_FILES.items():
            if key in cls.model_fields and values.get(key, cls.model_fields[key].default) == files:
                values[key] = [file for file in files if Path(str(values["root"]), file).exists()]
        return values


class Model(Settings):
    """The size, regularisation and input features of the tagger."""

    embedding: int = Field(default=96, ge=1)
    width: int = Field(default=256, ge=1)
    layers: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    word_dropout: float = Field(default=0.0, ge=0, lt=1)
    least_count: int = Field(default=4, ge=1)
    hints: bool = False
    shortcut: bool = False


class Recipe(BaseRecipe):
    """The settings of the "corrector" task."""

    data: Data = Data()
    model: Model = Model()
