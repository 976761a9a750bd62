"""The `[model]` and `[hear]` tables of a HEAR recipe. `docs/hear.md` documents the keys."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from harken.hear.keywords import KEYWORDS, has_keyword
from harken.settings import Settings

type ScheduleName = Literal["hyperbolic", "linear", "logistic"]
_BUILT_IN_BACKBONES = ("t5", "gpt2", "mtn", "smolvlm")
_CLASS_NAME_PATTERN = r"\w+(\.\w+)*:\w+"


class BackboneSettings(Settings):
    """The `[model]` table: the backbone and its inputs."""

    backbone: str
    base: str = ""
    rank: int = Field(default=0, ge=0)
    blocks: int = Field(default=6, ge=1)
    width: int = Field(default=512, ge=64, multiple_of=64)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    history: int = Field(default=3, ge=0)
    context: tuple[Literal["caption", "summary"], ...] = ("caption",)
    standardise: bool = False
    time_codes: bool = False

    @property
    def is_custom(self) -> bool:
        """Whether `backbone` is a user's class, as "module:Class"."""
        return self.backbone not in _BUILT_IN_BACKBONES

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if self.is_custom and not re.fullmatch(_CLASS_NAME_PATTERN, self.backbone):
            raise ValueError(
                f"model.backbone={self.backbone!r} is neither one of "
                f"{', '.join(_BUILT_IN_BACKBONES)} nor of the form package.module:Class"
            )
        if self.backbone == "mtn" and (self.base or self.rank):
            raise ValueError("MTN is trained from scratch, so it takes no model.base or model.rank")
        if self.backbone != "mtn" and not (self.base or self.is_custom):
            raise ValueError(f"model.base must name a pretrained {self.backbone} model")
        return self


class KeywordRule(Settings):
    """The keyword list, and which inflections match."""

    keywords: tuple[str, ...] = Field(default=KEYWORDS, min_length=1)
    plurals_only: bool = False

    def is_audio_question(self, question: str) -> bool:
        """Return whether `question` contains a keyword."""
        keywords = [word.lower() for word in self.keywords]
        return has_keyword(question, keywords=keywords, plurals_only=self.plurals_only)


class HearSettings(KeywordRule):
    """The `[hear]` table: a setting for each of the paper's ablations."""

    audio: bool = True
    gate: Literal["none", "keywords", "estimator"] = "none"
    estimator: str = "shipped"
    reconstruction: bool = False
    upper_bound: bool = False
    bound_gradient: bool = True
    mask_share: float = Field(default=0.1, gt=0, lt=1)
    l2: Literal["sum", "mean"] = "sum"
    margin: float = Field(default=0.05, ge=0)
    n_max: int = Field(default=4, ge=1)
    schedule: ScheduleName = "hyperbolic"

    @property
    def has_reconstruction_loss(self) -> bool:
        """Whether either term of equation 9 is enabled."""
        return self.reconstruction or self.upper_bound

    @property
    def is_enabled(self) -> bool:
        """Whether any component of HEAR is enabled."""
        return self.has_reconstruction_loss or self.gate != "none"

    @model_validator(mode="after")
    def _check_audio(self) -> Self:
        if self.is_enabled and not self.audio:
            raise ValueError(
                "hear.audio=false requires hear.gate=none, hear.reconstruction=false "
                "and hear.upper_bound=false"
            )
        return self
