"""Locating the captions in a text, CSV or JSON file, so that a rewrite keeps all other bytes."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, chain, islice, tee
from typing import NamedTuple

from harken.errors import FormatError, UsageError
from harken.formats.columns import find_candidate_columns, find_list_items, select_text_columns
from harken.formats.tables import MAX_HEADER_LINE, find_header, parse_records
from harken.formats.text import BOM, create_encoding_error, is_json_lines, parse_json

FORMATS_BY_EXTENSION = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}
_READ_BLOCK_BYTES = 1 << 18
_FRAGMENTS_PER_BLOCK = 16384
# A delimiter that prose does not use: a tab, a bar, or a comma or semicolon with no space after.
_TABLE_DELIMITER = re.compile(r"[\t|]|[,;](?=\S)")
# Heuristic: a cell of this many words is a clause, as in "A man reads a sign, text".
_MIN_CLAUSE_WORD_COUNT = 4
# This must not match a caption such as "[music] a dog barks".
_JSON_START = re.compile(r'\{\s*("|$)|\[\s*(["{[]|$)')
_JSON_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[][{}]', re.DOTALL)


class CaptionSlot(NamedTuple):
    """A caption, its raw form and line number in the file, and the function that quotes it."""

    caption: str
    raw: str
    line: int
    quote: Callable[[str], str] = str

    def format_caption(self, caption: str) -> str:
        """Return the file's representation of `caption`, which is `raw` if it is unchanged."""
        return self.raw if caption == self.caption else self.quote(caption)


Fragment = str | CaptionSlot


def read_fragment_blocks(
    file: io.BufferedIOBase, source: str, format: str | None, column: str | None = None
) -> Iterator[list[Fragment]]:
    """Yield blocks of fragments that concatenate to `file`. Only a JSON document is fully buffered.

    `format` is "text", "csv", "json", or None to infer it. Raises `FormatError` for malformed
    input or a missing caption column, and `UsageError` for a `column` in plain text.
    """
    blocks = _read_line_blocks(file, source)
    is_format_inferred = format is None
    if format is None:
        blocks, lookahead = tee(blocks)
        format = _infer_format(lookahead, source, column)
        del lookahead  # `tee` would otherwise retain every block.
    if format != "text":
        split_lines = _split_csv if format == "csv" else _split_json
        fragments = split_lines(chain.from_iterable(blocks), source, column)
        yield from map(list, batched(fragments, _FRAGMENTS_PER_BLOCK, strict=False))
        return
    if column is not None:
        raise UsageError("Plain text has no columns. Add --format csv or json.")
    first_line = 1
    for lines in blocks:
        # A slow pipe can deliver a table's title before its header.
        if is_format_inferred and first_line <= MAX_HEADER_LINE and _has_header(lines, column):
            raise _create_table_error(source)
        yield list(_split_text(lines, first_line))
        first_line += len(lines)


def _read_line_blocks(file: io.BufferedIOBase, source: str) -> Iterator[list[str]]:
    """Yield the complete lines available so far, with endings, so that a slow pipe gets output."""
    pending, line_number = bytearray(), 0
    while True:
        pending += (data := file.read1(_READ_BLOCK_BYTES))
        # A final CR may be the first half of CRLF.
        end = max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1)) + 1 if data else len(pending)
        lines = []
        for line in pending[:end].splitlines(keepends=True):
            line_number += 1
            try:
                lines.append(line.decode())
            except UnicodeDecodeError as error:
                raise create_encoding_error(source, error, line_number) from None
        del pending[:end]
        yield lines
        if not data:
            return


def _drop_blank_lines(lines: Iterable[str]) -> Iterator[str]:
    return filter(None, (line.removeprefix(BOM).strip() for line in lines))


def _infer_format(blocks: Iterator[list[str]], source: str, column: str | None) -> str:
    """Return "json", "csv" or "text", reading only as many `blocks` as necessary.

    Raises `FormatError` if the input is delimited like a table but has no caption column:
    correcting it as text would delete a cell that repeats its neighbour.
    """
    lines: list[str] = []
    for block in blocks:
        lines += islice(_drop_blank_lines(block), MAX_HEADER_LINE)
        if lines[1:] or (lines and not _TABLE_DELIMITER.search(lines[0])):
            break
    if lines and _JSON_START.match(lines[0]):
        return "json"
    if _has_header(lines, column):
        return "csv"
    # Test the last two lines, since the first ones may be a title.
    # A single line needs two delimiters, since one may be a comma typed without its space.
    counts = [len(_TABLE_DELIMITER.findall(line)) for line in lines[:MAX_HEADER_LINE][-2:]]
    if all(counts) and sum(counts) > 1:
        if column is None:
            raise _create_table_error(source)
        raise _create_column_error(source, column, "column")
    return "text"


def _has_header(lines: list[str], column: str | None) -> bool:
    """Return whether one of the first `lines` is a table's header with a caption column."""
    header = find_header(lines, lambda names: _find_candidates(names, column))
    if not header or column:
        return bool(header)
    line = lines[header.line_number - 1]
    word_count = max(len(cell.split()) for cell in line.split(header.delimiter))
    is_prose = word_count >= _MIN_CLAUSE_WORD_COUNT and not _TABLE_DELIMITER.search(line)
    return len(header.names) > 1 and not is_prose


def _create_table_error(source: str) -> FormatError:
    return FormatError(
        f"{source} is delimited like a table, but does not start with a header that has a caption "
        "column. Pass --format csv with --column NAME, or --format text for a caption on each line."
    )


def _create_column_error(source: str, column: str | None, noun: str) -> FormatError:
    if column is not None:
        return FormatError(f"{source} has no {noun} named {column}. Check --column.")
    return FormatError(
        f"{source} has no {noun} named caption, caption_predicted or the like. "
        "Name it with --column, or pass --format text for a caption on each line."
    )


def _find_candidates(names: Iterable[str], column: str | None) -> list[str]:
    return find_candidate_columns(names, "correction", [column] if column else [])


def _select_columns(names: Iterable[str], column: str | None, source: str) -> set[str]:
    return set(select_text_columns(names, "correction", source, [column] if column else []))


def _split_text(lines: list[str], first_line: int) -> Iterator[Fragment]:
    for line_number, line in enumerate(lines, first_line):
        caption = line.rstrip("\r\n")
        yield CaptionSlot(caption, caption, line_number)
        yield line[len(caption) :]


def _split_csv(lines: Iterator[str], source: str, column: str | None) -> Iterator[Fragment]:
    head = list(islice(lines, MAX_HEADER_LINE))
    if not (header := find_header(head, lambda names: _find_candidates(names, column))):
        raise _create_column_error(source, column, "column")
    yield from head[: header.line_number]
    selected_names = _select_columns(header.names, column, source)
    parser_lines, raw_lines = tee(chain(head[header.line_number :], lines))
    for line_numbers, cells in parse_records(parser_lines, header, source):
        record, position, emitted_end = "".join(islice(raw_lines, len(line_numbers))), 0, 0
        for name, cell in zip(header.names, cells, strict=False):
            while record.startswith(" ", position):
                position += 1
            quote = _quote_csv_cell if record.startswith('"', position) else str
            if name in selected_names:
                yield record[emitted_end:position]
                yield from _split_cell(cell, line_numbers[0], quote)
                emitted_end = position + len(quote(cell))
            position += len(quote(cell)) + 1
        yield record[emitted_end:]


def _split_cell(cell: str, line: int, quote: Callable[[str], str]) -> Iterator[Fragment]:
    """Yield one slot for `cell` or, if it holds a list, one for each item."""
    items = find_list_items(cell)
    if items is None:
        yield CaptionSlot(cell, quote(cell), line, quote)
        return
    quotation_mark = "" if quote is str else '"'

    def escape_quotes(text: str) -> str:
        return text.replace('"', '""') if quotation_mark else text

    yield quotation_mark
    position = 0
    for item in items:
        start, end = item.start() + 1, item.end() - 1
        yield escape_quotes(cell[position:start])
        yield CaptionSlot(cell[start:end], escape_quotes(cell[start:end]), line, escape_quotes)
        position = end
    yield escape_quotes(cell[position:]) + quotation_mark


def _quote_csv_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _split_json(lines: Iterator[str], source: str, column: str | None) -> Iterator[Fragment]:
    lines, lookahead = tee(lines)
    if is_json_lines("\n".join(islice(_drop_blank_lines(lookahead), 2))):
        return _split_json_lines(lines, source, column)
    text = "".join(lines)
    content = text.removeprefix(BOM)
    document = parse_json(content, source) if content.strip() else None
    strings = list(_find_json_strings(text))
    selected_keys = _select_columns(dict.fromkeys(key for key, _ in strings), column, source)
    if not selected_keys and column is None and _has_only_captions(document):
        selected_keys = {key for key, _ in strings}
    if document and not selected_keys:
        raise _create_column_error(source, column, "field")
    return _split_at_tokens(text, (token for key, token in strings if key in selected_keys), 1)


def _has_only_captions(document: object) -> bool:
    """Return whether it is a list of strings, or maps ids to strings or to lists of strings."""
    values = document.values() if isinstance(document, dict) else [document]
    groups = (value if isinstance(value, list) else [value] for value in values)
    return all(isinstance(member, str) for group in groups for member in group)


def _split_json_lines(lines: Iterator[str], source: str, column: str | None) -> Iterator[Fragment]:
    has_captions = False
    candidates: list[str] = []
    for line_number, line in enumerate(lines, start=1):
        if row := line.removeprefix(BOM).strip():
            parse_json(row, source, line_number)
        strings = list(_find_json_strings(line))
        keys = dict.fromkeys(key for key, _ in strings)
        # A row that lacks the earlier rows' prediction field must keep its reference.
        candidates = _find_candidates(dict.fromkeys([*candidates, *keys]), column)
        row_candidates = [key for key in keys if key in candidates]
        selected_keys = _select_columns(row_candidates, column, source) or keys.keys() & {""}
        has_captions = has_captions or bool(selected_keys)
        tokens = (token for key, token in strings if key in selected_keys)
        yield from _split_at_tokens(line, tokens, line_number)
    if not has_captions:
        raise _create_column_error(source, column, "field")


def _find_json_strings(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each string value of valid JSON, after the key of its innermost field, or ""."""
    key_stack = [""]
    for token in _JSON_TOKEN.finditer(text):
        if token[2]:
            key_stack[-1] = json.loads(token[1], strict=False)
        elif token[1]:
            yield key_stack[-1], token
        elif token[0] in "[{":
            key_stack.append(key_stack[-1])
        else:
            key_stack.pop()


def _split_at_tokens(text: str, tokens: Iterable[re.Match[str]], line: int) -> Iterator[Fragment]:
    position = 0
    for token in tokens:
        raw = token[0]
        line += text.count("\n", position, token.start())
        quote = partial(json.dumps, ensure_ascii=raw.isascii())
        yield text[position : token.start()]
        yield CaptionSlot(json.loads(raw, strict=False), raw, line, quote)
        position = token.end()
    yield text[position:]
