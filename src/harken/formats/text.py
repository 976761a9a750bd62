"""Reading and validating text and JSON, with errors that name the file and the line."""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harken.errors import FormatError

BOM = "\ufeff"
Row = tuple[str, dict[str, Any]]
"""A row's location, for error messages, and its fields."""


def read_text(path: Path | str) -> str:
    """Return a UTF-8 file without its BOM and with newlines normalised, or raise `FormatError`."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise create_encoding_error(path, error) from None
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror}.") from error


def create_encoding_error(
    path: Path | str, error: UnicodeDecodeError, first_line: int = 1
) -> FormatError:
    """Return a `FormatError` that names the invalid byte, in text that starts at `first_line`."""
    line_number = first_line + error.object.count(b"\n", 0, error.start)
    return FormatError(
        f"{path} is not UTF-8 text: line {line_number} holds the byte "
        f"0x{error.object[error.start]:02x}. Save it as UTF-8."
    )


def parse_json(text: str, path: Path | str, first_line: int = 1) -> Any:
    """Return the value of `text`, which starts at `first_line`, or raise `FormatError`."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise FormatError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno} "
            f"is not valid JSON: {error.msg}, at {text[error.pos : error.pos + 20]!r}."
        ) from None
    except RecursionError, ValueError:
        raise FormatError(f"{path} holds JSON nested too deeply, or a number too long.") from None


def enumerate_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped content of each non-blank line."""
    # `splitlines` would also split at U+2028 and other characters that JSON strings can contain.
    for line_number, line in enumerate(text.split("\n"), start=1):
        # Concatenated files have a byte-order mark at each boundary.
        if line := line.removeprefix(BOM).strip():
            yield line_number, line


def parse_json_object(line: str, path: Path | str, line_number: int) -> dict[str, Any]:
    """Return the JSON object in `line`, or raise `FormatError`."""
    row = parse_json(line, path, line_number)
    if not isinstance(row, dict):
        raise FormatError(f"{path}, line {line_number} is not a JSON object such as {{...}}.")
    return row


def read_json_lines(path: Path | str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the object of each non-blank line, or raise `FormatError`."""
    return _parse_json_lines(read_text(path), path)


def _parse_json_lines(text: str, path: Path | str) -> Iterator[tuple[int, dict[str, Any]]]:
    return ((n, parse_json_object(line, path, n)) for n, line in enumerate_lines(text))


def is_json_lines(text: str) -> bool:
    """Return whether the first line is a complete JSON value, and more lines follow."""
    first_line, _, remainder = text.lstrip(f"{BOM} \t\r\n").partition("\n")
    try:
        return bool(remainder.strip()) and json.loads(first_line, strict=False) is not None
    except RecursionError, ValueError:
        return False


def parse_rows(text: str, path: Path) -> tuple[dict[str, Any], list[Row]]:
    """Return the top-level object, or {}, and the rows: list items, JSON lines or that object.

    Raises `FormatError` if `text` is invalid JSON, or if a row is not an object.
    """
    if not text.strip() or is_json_lines(text):
        return {}, [(f"{path}, line {n}", row) for n, row in _parse_json_lines(text, path)]
    document = parse_json(text, path)
    if isinstance(document, dict):
        return document, [(str(path), document)]
    rows = enumerate(require_objects(document, str(path)), start=1)
    return {}, [(f"{path}, row {number}", row) for number, row in rows]


def normalize_id(value: Any, location: str) -> str:
    """Return a string or integer id as stripped NFC text, or raise `FormatError`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise FormatError(f"{location} has {repr(value)[:40] if value else 'nothing'} for an id.")
    return unicodedata.normalize("NFC", str(value).replace("\xa0", " ").strip())


def require_text(value: Any, location: str) -> str:
    """Return `value` if it is a string, or raise `FormatError`."""
    if not isinstance(value, str):
        raise FormatError(f"{location} has {value!r:.40} where text should be.")
    return value


def require_objects(value: Any, location: str) -> list[dict[str, Any]]:
    """Return `value` if it is a list of JSON objects, or raise `FormatError`."""
    if not isinstance(value, list) or not all(isinstance(member, dict) for member in value):
        raise FormatError(f"{location} should be a list of JSON objects.")
    return value
