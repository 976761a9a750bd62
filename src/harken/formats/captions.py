"""Reading captions or answers: AudioCaps, Clotho, DCASE, COCO, AVSD, and rows in CSV or JSON."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from harken.errors import FormatError
from harken.formats.columns import (
    COLUMN_OPTIONS,
    Role,
    find_candidate_columns,
    parse_text_cell,
    select_text_columns,
)
from harken.formats.dialogues import UNDISCLOSED, parse_dialogues
from harken.formats.tables import normalize_name, read_table
from harken.formats.text import (
    Row,
    normalize_id,
    parse_rows,
    read_text,
    require_objects,
    require_text,
)

_ID_COLUMNS = ("youtube_id", "file_name", "image_id", "id", "media")  # In order of precedence.


@dataclass(frozen=True)
class CaptionEntry:
    """The texts that a file gives for one clip, image or dialogue turn."""

    id: str
    texts: tuple[str, ...]
    aliases: tuple[str, ...] = ()
    """Other ids that a system's output can use for it."""
    question: str | None = None
    media: str | None = None
    """The row's media file, if its id is another field."""


def read_captions(
    path: Path, role: Role, *, all_turns: bool = False, columns: Sequence[str] = ()
) -> list[CaptionEntry]:
    """Return the entries of a CSV or JSON file, by its suffix, or raise `FormatError`.

    A dialogue gives only its last turn, unless `all_turns` is set. In a file of rows, `columns`
    names the columns or fields that hold the texts.
    """
    suffix, source = path.suffix.lower(), str(path)
    if suffix in (".csv", ".tsv"):
        return _parse_caption_rows(_read_caption_table(path, role, columns), role, source, columns)
    if suffix not in (".json", ".jsonl", ".ndjson"):
        raise FormatError(f"{path} should be a file that ends in .json, .jsonl, .csv or .tsv.")
    document, rows = parse_rows(read_text(path), path)
    is_mapping = bool(document) and _find_id_column(document) is None
    if columns and is_mapping:
        raise FormatError(f"{path} is not a file of rows, so it has no column {columns[0]!r}.")
    if "dialogs" in document:
        return list(_parse_avsd_answers(document, source, role, all_turns))
    if "annotations" in document:
        return _parse_coco_annotations(document, source)
    if is_mapping:
        rows = [(f"{path}: {key!r}", {"id": key, "caption": document[key]}) for key in document]
    return _parse_caption_rows(rows, role, source, columns)


def _parse_avsd_answers(
    document: dict[str, Any], source: str, role: Role, all_turns: bool
) -> Iterator[CaptionEntry]:
    """Yield answers with the id `<video>_<turn index>`, as in the challenge's references."""
    dialogues = parse_dialogues(document, source)
    # Results that omit the history do not identify the turn that they answer.
    has_turn_ids = role == "references" or any(len(dialogue.turns) > 1 for dialogue in dialogues)
    for dialogue in dialogues:
        last_index = len(dialogue.turns) - 1
        for index in range(0 if all_turns else last_index, last_index + 1):
            turn, turn_id = dialogue.turns[index], f"{dialogue.video}_{index}"
            if turn.answer.strip() == UNDISCLOSED:
                raise FormatError(
                    f"{source} hides the answer to {turn_id}, as a test set does, "
                    f"so it cannot serve as {role}."
                )
            entry_id = turn_id if has_turn_ids else dialogue.video
            aliases = (dialogue.video,) if index == last_index else ()
            yield CaptionEntry(entry_id, (turn.answer,), aliases, turn.question)


def _parse_coco_annotations(document: dict[str, Any], source: str) -> list[CaptionEntry]:
    """Return an entry per image, in the order of "images". AVSD's test references use this too."""
    texts: dict[str, list[str]] = {}
    rows = require_objects(document["annotations"], f'{source}: "annotations"')
    for number, row in enumerate(rows, start=1):
        location = f"{source}: annotation {number}"
        image_id = normalize_id(row.get("image_id"), location)
        texts.setdefault(image_id, []).append(require_text(row.get("caption"), location))
    images = require_objects(document.get("images", []), f'{source}: "images"')
    entries = []
    for number, image in enumerate(images or [{"id": image_id} for image_id in texts], start=1):
        location = f"{source}: image {number}"
        image_id = normalize_id(image.get("id"), location)
        names = [normalize_id(image[k], location) for k in ("name", "file_name") if k in image]
        entry_id = names[0] if "name" in image else image_id
        # AVSD's names are `<video>_<turn>`, and results can give only the video.
        aliases = (image_id, re.sub(r"_\d+$", "", entry_id), *names)
        entries.append(CaptionEntry(entry_id, tuple(texts.pop(image_id, ())), aliases))
    if texts:
        raise FormatError(f'{source} has captions for {next(iter(texts))}, which "images" lacks.')
    return entries


def _read_caption_table(path: Path, role: Role, columns: Sequence[str]) -> Iterator[Row]:
    def find_required_names(names: list[str]) -> list[str]:
        id_name, text_names = _find_id_column(names), find_candidate_columns(names, role, columns)
        return [id_name, *text_names] if id_name and text_names else []

    for location, row in read_table(path, find_required_names, _describe_columns(role, columns)):
        # Rows are padded with empty cells to the maximum reference count of any clip.
        yield location, {k: v if role == "hypotheses" or v.strip() else [] for k, v in row.items()}


def _find_id_column(names: Iterable[str]) -> str | None:
    original_names = {normalize_name(name): name for name in names}
    return next((original_names[name] for name in _ID_COLUMNS if name in original_names), None)


def _describe_columns(role: Role, columns: Sequence[str]) -> str:
    examples = "caption_predicted" if role == "hypotheses" else "caption_1, references"
    default = f"{examples}, caption, answer, or one named by {COLUMN_OPTIONS[role]}"
    return f"an id ({', '.join(_ID_COLUMNS)}) and a text ({', '.join(columns) or default})"


def _parse_caption_rows(
    rows: Iterable[Row], role: Role, source: str, columns: Sequence[str]
) -> list[CaptionEntry]:
    """Return the entries, grouping references that each have their own row, as in AudioCaps."""
    rows = list(rows)
    all_names = dict.fromkeys(name for _, row in rows for name in row)

    @cache
    def select_columns(names: tuple[str, ...]) -> tuple[str | None, list[str]]:
        text_names = select_text_columns(names, role, source, columns)
        if role == "hypotheses":
            # A row that lacks the file's prediction field must not fall back on its reference.
            candidates = find_candidate_columns(all_names, role, columns)
            text_names = [name for name in text_names if name in candidates]
        return _find_id_column(names), text_names

    entries = []
    for location, row in rows:
        id_name, text_names = select_columns(tuple(row))
        if not text_names and "error" in row:
            raise FormatError(f"{location} is an input that failed. Fix it, or delete the row.")
        if not id_name or not text_names:
            expected = columns or find_candidate_columns(all_names, role)
            raise FormatError(f"{location} needs {_describe_columns(role, expected)}.")
        entries.append(_parse_entry(location, row, role, id_name, text_names))
    if role == "hypotheses" or any(len(entry.texts) > 1 for entry in entries):
        return entries
    groups: dict[tuple[str | None, ...], list[CaptionEntry]] = {}
    for entry in entries:
        groups.setdefault((entry.id, entry.question, *entry.aliases), []).append(entry)
    return [
        replace(group[0], texts=tuple(text for entry in group for text in entry.texts))
        for group in groups.values()
    ]


def _parse_entry(
    location: str, row: dict[str, Any], role: Role, id_name: str, text_names: list[str]
) -> CaptionEntry:
    texts: list[str] = []
    for value in (row[name] for name in text_names):
        if isinstance(value, list):
            texts += (parse_caption(member, location) for member in value)
        else:
            texts += parse_text_cell(require_text(value, location), location)
    entry_id, question = normalize_id(row[id_name], location), row.get("question")
    aliases: tuple[str, ...] = ()
    if id_name == "youtube_id":
        aliases = _list_audiocaps_aliases(entry_id, row.get("start_time"), location)
    # Hypotheses and references that have no ids in common are paired by `media`.
    has_media = id_name != "media" and row.get("media")
    media = normalize_id(row["media"], location) if has_media else None
    if role == "references" and media:
        aliases += (media,)
    question = question if isinstance(question, str) else None
    return CaptionEntry(entry_id, tuple(texts), aliases, question, media)


def parse_caption(member: Any, location: str) -> str:
    """Return the text of a list's member: a string, or pycocoevalcap's `{"caption": text}`.

    Raise `FormatError` for anything else.
    """
    is_annotation = isinstance(member, Mapping) and "caption" in member
    return require_text(member["caption"] if is_annotation else member, location)


def _list_audiocaps_aliases(video: str, start: Any, location: str) -> tuple[str, ...]:
    """Return downloaders' names for a clip, which can have a "Y" prefix or a start-time suffix."""
    try:
        suffixes = [""] if start is None else ["", f"_{int(float(str(start).replace(',', '.')))}"]
    except ValueError, OverflowError:
        raise FormatError(f"{location} has the start_time {start or ''!r}, not a number.") from None
    return tuple(f"{prefix}{video}{suffix}" for prefix in ("", "Y") for suffix in suffixes)
