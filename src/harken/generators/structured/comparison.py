"""Deciding the comparison in a question."""

from harken.generators.query import Relation

# Heuristic. Durations are equal within the larger of these.
_MIN_TOLERANCE_SECONDS, _RELATIVE_TOLERANCE = 0.75, 0.15


def format_verdict(is_true: bool) -> str:
    """Return the opening of a yes/no answer."""
    return "Yes, " if is_true else "No, "


def compare_values(value: float, relation: Relation, other: float, *, is_duration: bool) -> bool:
    """Return whether `value` has `relation` to `other`. No relation means equality."""
    tolerance = max(_MIN_TOLERANCE_SECONDS, _RELATIVE_TOLERANCE * other) if is_duration else 0
    return {
        Relation.LESS: value < other,
        Relation.GREATER: value > other,
        Relation.AT_MOST: value <= other,
        Relation.AT_LEAST: value >= other,
    }.get(relation, abs(value - other) <= tolerance)
