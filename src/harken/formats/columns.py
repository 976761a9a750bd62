"""Selection of the columns or JSON fields that hold captions, for both `fix` and `score`."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from harken.errors import FormatError
from harken.formats.tables import normalize_name

Role = Literal["hypotheses", "references"]
Purpose = Role | Literal["correction"]

# All patterns match normalised names.
_PREDICTION = "caption_?predicted|predicted_?captions?|hypothes[ie]s|predictions?|candidates?"
# pandas renames a repeated column to "caption.1".
_REFERENCE = r"references?[_.]?\d*"
_CAPTION = r"captions?[_.]?\d*"
_GENERIC_TEXT = "text|description|sentence"
# In order of precedence: the first pattern that matches any name supplies the candidates.
_PATTERNS: dict[Purpose, tuple[str, ...]] = {
    "correction": (_PREDICTION, f"{_CAPTION}|answer", _GENERIC_TEXT),
    "hypotheses": (_PREDICTION, f"{_CAPTION}|answer", _GENERIC_TEXT),
    "references": (_REFERENCE, f"{_CAPTION}|answer", _GENERIC_TEXT, _PREDICTION),
}
# Names that suggest a role without being standard. They are never selected, but beside one of
# them a role-neutral name such as "caption" could hold the other role.
_TEXT_NOUN = "(?:caption|answer|text|output)s?"
_ROLE_HINTS: dict[Purpose, str] = {
    "hypotheses": (
        rf"(?:{_PREDICTION})[_.]?\d+|(?:preds?|predicted|predictions?|generated|hyps?|hypothesis|output|response)_?\d*"
        rf"|(?:pred|predicted|generated|model|system)_{_TEXT_NOUN}(?:_.*)?"
        rf"|{_TEXT_NOUN}_(?:pred|generated)|(?:model|system)_(?:prediction|response)s?"
    ),
    "references": (
        rf"(?:ground_?truth|gt|gold|refs?)(?:_{_TEXT_NOUN})?_?\d*"
        rf"|(?:reference|true|target|human)_{_TEXT_NOUN}_?\d*|{_TEXT_NOUN}_(?:reference|gt)"
    ),
}
COLUMN_OPTIONS: dict[Purpose, str] = {
    "correction": "--column",
    "hypotheses": "--column",
    "references": "--refs-column",
}

_STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_START = re.compile(r"""\s*[\[(]\s*['"]""")
# The comma is optional, because NumPy prints arrays without one.
_LIST_LITERAL = re.compile(rf"\s*[\[(]\s*(?:(?:{_STRING_LITERAL.pattern})\s*+,?\s*+)*+[\])]\s*")


def find_candidate_columns(
    names: Iterable[str], purpose: Purpose, requested: Sequence[str] = ()
) -> list[str]:
    """Return the `names` that could hold the texts: the `requested` ones, or else by convention."""
    names = list(names)
    if requested:
        expected = set(map(normalize_name, requested))
        matches = [name for name in names if normalize_name(name) in expected]
        return matches if set(map(normalize_name, matches)) == expected else []
    return next(filter(None, (_match_names(p, names) for p in _PATTERNS[purpose])), [])


def select_text_columns(
    names: Iterable[str], purpose: Purpose, source: str, requested: Sequence[str] = ()
) -> list[str]:
    """Return the `names` that hold the texts for `purpose`, or an empty list if none does.

    A numbered series is in numeric order, whatever the order of the file's columns. Raises
    `FormatError` if the selection is ambiguous and `requested` is empty.
    """
    names = list(names)
    candidates = find_candidate_columns(names, purpose, requested)
    if candidates and not requested and (conflict := _find_conflict(names, candidates, purpose)):
        kind = "captions to correct" if purpose == "correction" else purpose
        raise FormatError(
            f"{source}: either {conflict[0]!r} or {conflict[1]!r} could hold the {kind}. "
            f"Select with {COLUMN_OPTIONS[purpose]}, or rename one."
        )
    return candidates if requested else sorted(candidates, key=_get_series_number)


def _get_series_number(name: str) -> float:
    return float(match[0]) if (match := re.search(r"\d+$", normalize_name(name))) else -1


def _match_names(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, normalize_name(name))]


def _find_conflict(
    names: list[str], candidates: list[str], purpose: Purpose
) -> tuple[str, str] | None:
    """Return two conflicting names, or None if `candidates` is unambiguous."""
    first, other_names = candidates[0], [name for name in names if name not in candidates]
    series = _match_names(_CAPTION, candidates) or _match_names(_REFERENCE, candidates)
    if len(candidates) > 1 and (purpose == "hypotheses" or not series):
        return first, candidates[1]
    if series and (outside_series := [name for name in candidates if name not in series]):
        return series[0], outside_series[0]
    is_prediction = bool(_match_names(_PREDICTION, candidates))
    alternatives = []
    if purpose == "hypotheses" and not is_prediction:
        alternatives = _match_names(_ROLE_HINTS[purpose], other_names)
    elif purpose == "references" and _match_names(_REFERENCE, candidates):
        alternatives = _match_names(r"caption_?\d+", other_names)
    elif purpose == "references":
        # "caption" before "caption_2" starts a series. Before "caption_1" it may be a prediction.
        unnumbered = _match_names("caption", candidates)
        series_start = _match_names("caption_?0*[01]", candidates)
        if unnumbered and series_start and not _match_names(_PREDICTION, other_names):
            return unnumbered[0], series_start[0]
        if not _match_names(r"caption_?\d+", candidates):
            alternatives = _match_names(_ROLE_HINTS[purpose], other_names)
        if is_prediction:
            alternatives += _match_names("targets?|labels?|truth", other_names)
    return (first, alternatives[0]) if alternatives else None


def find_list_items(cell: str) -> list[re.Match[str]] | None:
    """Return the string literals of a cell that holds a Python or JSON list, or else None."""
    return list(_STRING_LITERAL.finditer(cell)) if _LIST_LITERAL.fullmatch(cell) else None


def parse_text_cell(cell: str, location: str) -> list[str]:
    """Return the items of a cell that holds a list, as pandas writes one, or else `[cell]`.

    Raises `FormatError` if the cell is enclosed like a list of strings but is not a valid one.
    """
    items = find_list_items(cell)
    if items is None and not (_LIST_START.match(cell) and cell.rstrip().endswith("]")):
        return [cell]
    try:
        if items is not None:
            return [_parse_string_literal(item[0]) for item in items]
    except SyntaxError, ValueError:
        pass
    raise FormatError(f"{location} holds {cell!r:.40}, which is not a valid list of strings.")


def _parse_string_literal(literal: str) -> str:
    try:
        return json.loads(literal, strict=False)
    except ValueError:
        return ast.literal_eval(literal)
