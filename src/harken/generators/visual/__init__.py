"""Verified answers about what frames show."""

from harken.generators.visual.answerer import VisualAnswerer

__all__ = ["VisualAnswerer"]
