"""HEAR (Yoon et al., 2023): question-dependent audio gating, and audio reconstruction.

`docs/hear-api.md` documents these names. They are imported on first use, because most need torch,
which the default install lacks.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harken.environment import require_train_extra

if TYPE_CHECKING:
    from harken.generators.dialogue import Decoding, DialogueBatch, Features
    from harken.hear.backbones.interface import Backbone
    from harken.hear.fusion import FeatureFusion, concatenate_padded
    from harken.hear.gating import AudioScorer, apply_gate
    from harken.hear.reconstruction import ReconstructionLoss, compute_mask_distance, sample_mask
    from harken.hear.settings import BackboneSettings, HearSettings

__all__ = [
    "AudioScorer",
    "Backbone",
    "BackboneSettings",
    "Decoding",
    "DialogueBatch",
    "FeatureFusion",
    "Features",
    "HearSettings",
    "ReconstructionLoss",
    "apply_gate",
    "compute_mask_distance",
    "concatenate_padded",
    "sample_mask",
]
_NAMES_BY_MODULE = {
    "generators.dialogue": ("Decoding", "DialogueBatch", "Features"),
    "hear.backbones.interface": ("Backbone",),
    "hear.fusion": ("FeatureFusion", "concatenate_padded"),
    "hear.gating": ("AudioScorer", "apply_gate"),
    "hear.reconstruction": ("ReconstructionLoss", "compute_mask_distance", "sample_mask"),
    "hear.settings": ("BackboneSettings", "HearSettings"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            require_train_extra(f"harken.hear.{name}")
            return getattr(import_module(f"harken.{module}"), name)
    raise AttributeError(f"module 'harken.hear' has no attribute {name!r}")
