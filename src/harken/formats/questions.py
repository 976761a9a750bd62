"""The question rows of `harken ask --batch`."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Any

from harken.errors import FormatError
from harken.formats.tables import normalize_name
from harken.formats.text import (
    enumerate_lines,
    is_json_lines,
    parse_json_object,
    parse_rows,
    read_text,
)

_ROW_KEYS = ("media", "question", "start", "end", "track", "id")
_LIST_START = re.compile(r"\s*\[\s*\{")


def read_question_rows(path: Path) -> list[dict[str, Any]]:
    """Return the rows of JSON Lines or a JSON list. A malformed line gives a row with "error".

    Raises `FormatError` if there is no row, or if a list is malformed.
    """
    rows = [_normalize_keys(row) for row in _parse_batch(read_text(path), path)]
    if not rows:
        raise FormatError(f'{path} has no rows such as {{"media": "a.mp4", "question": "Who?"}}.')
    for row in rows:
        if isinstance(media := row.get("media"), str) and media.strip():
            row["media"] = _resolve_media_path(media, path.parent)
    return rows


def _parse_batch(text: str, path: Path) -> list[dict[str, Any]]:
    if not is_json_lines(text):
        try:
            return [row for _, row in parse_rows(text, path)[1]]
        except FormatError:
            # It is JSON Lines with a malformed first line only if another line is a complete row.
            rows = (_parse_line(line, path, number) for number, line in enumerate_lines(text))
            if _LIST_START.match(text) or all("error" in row for row in rows):
                raise
    return [_parse_line(line, path, number) for number, line in enumerate_lines(text)]


def _normalize_keys(row: dict[str, Any]) -> dict[str, Any]:
    """Return `row` with keys such as "Start" normalised, so that none is silently ignored."""
    return {normalize_name(k) if normalize_name(k) in _ROW_KEYS else k: v for k, v in row.items()}


def _parse_line(line: str, path: Path, line_number: int) -> dict[str, Any]:
    try:
        return parse_json_object(line, path, line_number)
    except FormatError as error:
        return {"error": str(error)}


def _resolve_media_path(media: str, batch_directory: Path) -> str:
    """Search the working directory and then `batch_directory`: verbatim, then normalised."""
    expanded = os.path.expanduser(media.replace("\xa0", " ").strip())  # noqa: PTH111
    names = (media, *(unicodedata.normalize(form, expanded) for form in ("NFC", "NFD")))
    candidates = (path for name in names for path in (name, str(batch_directory / name)))
    # Path.exists raises for an overlong name or an inaccessible directory.
    return next(filter(os.path.exists, candidates), media)
