"""Batches of independent questions. Each file is analysed once."""

import io
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harken.analysis.recording import Recording
from harken.assistant.conversation import Conversation
from harken.assistant.models import Models
from harken.errors import MediaError, UsageError
from harken.formats.timestamps import parse_timestamp
from harken.records import Answer, Failure

if TYPE_CHECKING:
    from harken.runtime.devices import ProcessGroup

type _Row = Mapping[str, Any]
type _RowOptions = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, kw_only=True)
class IdentifiedAnswer(Answer):
    """The answer to a row that has an `id`."""

    id: Any


@dataclass(frozen=True, kw_only=True)
class IdentifiedFailure(Failure):
    """The failure of a row that has an `id`."""

    id: Any


def answer_rows(
    rows: Iterable[_Row], open_recording: Callable[..., Recording], models: Models
) -> Iterator[Answer | Failure]:
    """Yield each row's result in order. `open_recording` gets a row's media and options."""
    if models.is_hear_checkpoint:
        _ = models.hear_answerer  # An unusable checkpoint raises here, instead of failing each row.
    rows, buffered_results, next_index = list(rows), {}, 0
    for index, result in _answer_rows_unordered(rows, open_recording, models):
        buffered_results[index] = _attach_id(result, rows[index].get("id"))
        while next_index in buffered_results:
            yield buffered_results.pop(next_index)
            next_index += 1


def answer_rows_sharded(
    rows: Sequence[_Row],
    answer_shard: Callable[[list[_Row]], Iterable[Answer | Failure]],
    process_group: ProcessGroup,
) -> list[Answer | Failure]:
    """Return all results in every process, each of which answers one shard of the files."""
    files = [repr(row.get("media")) for row in rows]
    shard_files = set(process_group.select_shard(list(dict.fromkeys(files))))
    indices = [index for index, file in enumerate(files) if file in shard_files]
    shard_results = zip(indices, answer_shard([rows[index] for index in indices]), strict=True)
    results = dict(process_group.gather_results(list(shard_results)))
    return [results[index] for index in range(len(rows))]


def _answer_rows_unordered(
    rows: Iterable[_Row], open_recording: Callable[..., Recording], models: Models
) -> Iterator[tuple[int, Answer | Failure]]:
    by_file: dict[tuple[Any, _RowOptions], list[tuple[int, Any]]] = defaultdict(list)
    for index, row in enumerate(rows):
        if isinstance(media := row.get("media"), str | os.PathLike | bytes | io.IOBase) and media:
            try:
                by_file[media, _parse_row_options(row)].append((index, row.get("question")))
            except UsageError as error:
                yield index, Failure(_get_source_name(media), str(error))
        else:
            yield index, Failure("", row.get("error") or f'Row {index + 1} has no "media".')
    for (source, options), questions in by_file.items():  # One file at a time bounds the memory.
        recording = None
        for index, question in questions:
            try:
                recording = recording or open_recording(source, **dict(options))
                yield index, Conversation(models, recording).ask(question)
            except (MediaError, UsageError) as error:
                yield index, Failure(_get_source_name(source), str(error))


def _is_missing(value: Any) -> bool:
    """Return whether `value` is an empty cell, as JSON, `csv` or pandas represents one."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def _attach_id(result: Answer | Failure, row_id: Any) -> Answer | Failure:
    if _is_missing(row_id):
        return result
    result_type = IdentifiedAnswer if isinstance(result, Answer) else IdentifiedFailure
    return result_type(**vars(result), id=row_id)


def _parse_row_options(row: _Row) -> _RowOptions:
    """Return the `start`, `end` and `track` that `row` sets. Raise `UsageError` for a bad one."""
    options: dict[str, Any] = {}
    for name in ("start", "end"):
        if not _is_missing(row.get(name)):
            options[name] = parse_timestamp(row[name])
    if not _is_missing(track := row.get("track")):
        if not (match := re.fullmatch(r"([1-9]\d{0,5})(?:\.0)?", str(track).strip())):
            raise UsageError(f"track={track!r:.40} is not an audio track number, counted from 1.")
        options["track"] = int(match[1])
    return tuple(options.items())


def _get_source_name(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else "<file>"
