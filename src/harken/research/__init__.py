"""Feature extraction, answer generation and ablation grids for HEAR data sets."""

from harken.research.extraction import extract
from harken.research.generation import generate

__all__ = ["extract", "generate"]
