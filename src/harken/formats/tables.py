"""Reading CSV as spreadsheets save it, and escaping text for CSV, Markdown, LaTeX and terminals."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harken.errors import FormatError
from harken.formats.text import BOM, Row, read_text

MAX_HEADER_LINE = 20  # Heuristic: the last line that can be the header, below a title.
_MAX_HEADER_LENGTH = 9999  # Heuristic, below the csv module's field size limit.
_DELIMITERS = ",;\t|"
_UNIT_SEPARATOR = "\x1f"
# Control characters, the surrogates that stand for a file name's non-UTF-8 bytes, and a
# backslash that would be read as the start of an escape sequence.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]|\\(?=x[0-9a-f]{2})")
_ESCAPE_SEQUENCE = re.compile(rb"\\x([0-9a-f]{2})")
# OWASP's CSV injection triggers, with their full-width forms. Leading apostrophes are included
# so that "=a" and "'=a" stay distinct after escaping.
_FORMULA_START = re.compile(r"'*\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
# CommonMark's inline syntax, and GitHub's cells, mathematics, mentions, emoji and bare links.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&|~$@#:]|(?<=www)\.", re.IGNORECASE)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After a row's \\, these two would be read as its arguments.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


class TableHeader(NamedTuple):
    """A table's header row, with normalised column names."""

    line_number: int
    delimiter: str
    names: list[str]


def normalize_name(name: str) -> str:
    """Return a column name or JSON key in snake case, without quotes or a byte-order mark."""
    return "_".join(name.strip(f'{BOM}" \r\n').lower().replace("-", " ").split())


def find_header(lines: Sequence[str], accepts: Callable[[list[str]], object]) -> TableHeader | None:
    """Return the widest of the first `lines` whose names satisfy `accepts`, or None."""
    candidates = (
        TableHeader(line_number, delimiter, _parse_names(line, delimiter))
        for line_number, line in enumerate(lines[:MAX_HEADER_LINE], start=1)
        for delimiter in _DELIMITERS
    )
    matches = (candidate for candidate in candidates if accepts(candidate.names))
    header = max(matches, key=lambda match: len(match.names), default=None)
    if header and len(header.names) == 1:
        # A single column has no delimiter, and its commas are often unquoted.
        return header._replace(delimiter=_UNIT_SEPARATOR)
    return header


def _parse_names(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[:_MAX_HEADER_LENGTH].lstrip(BOM)], delimiter=delimiter)
    return list(map(normalize_name, next(reader, [])))


def parse_records(
    lines: Iterable[str], header: TableHeader, source: str, *, require_all_cells: bool = False
) -> Iterator[tuple[range, list[str]]]:
    """Yield the line numbers and cells of each record below `header`, or raise `FormatError`."""
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    column_count = len(header.names)
    while True:
        first_line = header.line_number + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise FormatError(
                f"{source}, line {first_line} is not valid CSV: {error}. Check its quotes."
            ) from None
        if cells is None:
            return
        lacks_cells = require_all_cells and len(cells) < column_count and _has_content(cells)
        if lacks_cells or _has_content(cells[column_count:]):
            raise FormatError(
                f"{source}, line {first_line} has {len(cells)} cells where the header has "
                f"{column_count}. Text that holds {header.delimiter!r} or a line break needs "
                "quotes."
            )
        yield range(first_line, header.line_number + reader.line_num + 1), cells


def _has_content(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def read_table(
    path: Path, find_required_names: Callable[[list[str]], Sequence[str]], description: str
) -> Iterator[Row]:
    """Yield the location and the cells by name of each non-blank row, or raise `FormatError`.

    `find_required_names` returns a header's required names, or none if any is missing.
    `description` lists them for the error message.
    """
    lines = io.StringIO(read_text(path)).readlines()
    if not (header := find_header(lines, find_required_names)):
        raise FormatError(f"{path} has no header row with {description}.")
    names, body = header.names, lines[header.line_number :]
    if duplicates := [name for name in find_required_names(names) if names.count(name) > 1]:
        raise FormatError(f"{path} has two columns named {duplicates[0]}.")
    while not names[-1]:
        names.pop()
    for line_numbers, cells in parse_records(body, header, str(path), require_all_cells=True):
        if _has_content(cells):
            yield f"{path}, line {line_numbers[0]}", dict(zip(names, cells, strict=False))


def read_csv_rows(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """Return a table's stripped cells by name. Raise `FormatError` unless it has all `columns`."""
    rows = read_table(
        path, lambda names: columns if {*columns} <= {*names} else (), ", ".join(columns)
    )
    return [{name: cell.strip() for name, cell in row.items()} for _, row in rows]


def escape_unprintable(text: str) -> str:
    r"""Return `text` with each control character and non-UTF-8 byte written as `\xHH` bytes."""

    def escape_match(match: re.Match[str]) -> str:
        return "".join(f"\\x{byte:02x}" for byte in match[0].encode(errors="surrogateescape"))

    return _UNSAFE_CHARACTER.sub(escape_match, text)


def escape_markdown(text: str) -> str:
    """Return printable `text` that renders literally in a cell of a Markdown table."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_unprintable(text))


def escape_latex(text: str) -> str:
    """Return printable `text` that typesets literally in a cell of a LaTeX table."""
    return re.sub("-(?=-)", "-{}", escape_unprintable(text).translate(_LATEX_ESCAPES))


def _escape_cell(text: str) -> str:
    """Return printable `text`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    cell = escape_unprintable(text)
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def unescape_cell(cell: str) -> str:
    """Return the text for which `_escape_cell` gives `cell`."""
    if _FORMULA_START.match(cell):
        cell = cell.removeprefix("'")
    try:
        encoded = cell.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # Other lone surrogates come from JSON, never from `_escape_cell`.
        return cell
    encoded = _ESCAPE_SEQUENCE.sub(lambda match: bytes([int(match[1], 16)]), encoded)
    return encoded.decode(errors="surrogateescape")


def format_csv_row(values: Iterable[str | float | None]) -> str:
    """Return one CSV line, with its newline. Texts are escaped, and None is an empty cell."""
    cells = [_escape_cell(value) if isinstance(value, str) else value for value in values]
    # In many locales a spreadsheet splits at an unquoted ";", and a formula could follow it.
    has_semicolon = any(";" in str(cell) for cell in cells)
    line = io.StringIO()
    csv.writer(
        line, lineterminator="\n", quoting=csv.QUOTE_ALL if has_semicolon else csv.QUOTE_MINIMAL
    ).writerow(cells)
    return line.getvalue()
