"""Terminal output: formatted records, messages, logging and progress bars."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

from harken.formats.timestamps import format_timestamp
from harken.progress import report_progress, watching
from harken.records import (
    INDISTINCT_SPEECH,
    Answer,
    Caption,
    CatalogueRow,
    Failure,
    Hearing,
    Moment,
    Sound,
    Speech,
)

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_MAX_SPANS_PER_LABEL = 6  # Heuristic: keeps a label's evidence on about one line.


def _escape_control_characters(text: str) -> str:
    """Prevent a file name or a transcript from starting a line or sending an escape sequence."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_message(message: str) -> None:
    """Print `message` to stderr as one line, with its control characters escaped."""
    print(_escape_control_characters(message), file=sys.stderr)


def print_error(error: object) -> None:
    """Print `error` with `print_message`, after the program's name."""
    print_message(f"harken: {error}")


def print_failure(failure: Failure, *, include_json: bool) -> None:
    """Print the error of `failure` to stderr and, if `include_json`, the record to stdout."""
    print_error(failure.error)
    if include_json:
        print(format_json(failure), flush=True)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because progress bars and tests replace it."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())
        if record.exc_info:  # A traceback keeps its line breaks.
            for line in logging.Formatter().formatException(record.exc_info).split("\n"):
                print_message(line)


def configure_logging() -> None:
    """Send Harken's log records to stderr, and silence the Hugging Face libraries."""
    logger = logging.getLogger("harken")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def format_json(record: Any) -> str:
    """Return the dataclass `record` as one line of JSON."""
    return json.dumps(asdict(record))


def _format_span(entry: Sound | Speech | Moment) -> str:
    return "-".join(dict.fromkeys(map(format_timestamp, (entry.start, entry.end))))


def _quote_segment(segment: Speech, *, has_speakers: bool) -> str:
    text = segment.text if segment.text == INDISTINCT_SPEECH else f'"{segment.text}"'
    return f"speaker {segment.speaker}: {text}" if has_speakers and segment.speaker else text


def _format_timeline(sounds: Sequence[Sound], speech: Sequence[Speech]) -> list[str]:
    has_speakers = any((segment.speaker or 0) > 1 for segment in speech)
    entries: list[tuple[Sound | Speech, str]] = [
        *((sound, f"{sound.label} ({sound.score:.0%})") for sound in sounds),
        *((segment, _quote_segment(segment, has_speakers=has_speakers)) for segment in speech),
    ]
    entries.sort(key=lambda pair: pair[0].start)
    return [
        _escape_control_characters(f"  {_format_span(entry)}  {text}") for entry, text in entries
    ]


def format_evidence(answer: Answer) -> str:
    """Return a line per sound label, speech segment and on-screen text, and one for frames."""
    lines = []
    for label in dict.fromkeys(sound.label for sound in answer.sounds):
        sounds = [sound for sound in answer.sounds if sound.label == label]
        spans = ", ".join(map(_format_span, sounds[:_MAX_SPANS_PER_LABEL]))
        if len(sounds) > _MAX_SPANS_PER_LABEL:
            spans += f" and {len(sounds) - _MAX_SPANS_PER_LABEL} more"
        lines.append(f"  {spans}  {label} ({max(sound.score for sound in sounds):.0%})")
    lines += _format_timeline((), answer.speech)
    for line in answer.ocr_text:
        text = _escape_control_characters(line.text)
        lines.append(f'  {format_timestamp(line.time)}  on screen: "{text}"')
    if answer.frames:
        lines.append(f"  looked at {', '.join(map(format_timestamp, answer.frames))}")
    return "".join(f"{line}\n" for line in lines)


def format_hearing(hearing: Hearing) -> str:
    """Return a header line, then one line per sound event and speech segment in time order."""
    header = f"{_escape_control_characters(hearing.media)} ({format_timestamp(hearing.duration)})"
    placeholder = "  nothing recognised" if hearing.has_audio else "  no soundtrack"
    lines = _format_timeline(hearing.sounds, hearing.speech) or [placeholder]
    return "\n".join([header, *lines]) + "\n"


def format_moment(moment: Moment) -> str:
    """Return a search result as one line."""
    line = f"{moment.media}  {_format_span(moment)}  {moment.text} ({moment.score:.0%})"
    return _escape_control_characters(line)


def format_caption(caption: Caption, *, include_path: bool) -> str:
    """Return the caption of the file, then one line per timed caption."""
    prefix = f"{_escape_control_characters(caption.media)}: " if include_path else ""
    timed_lines = (
        f"  {format_timestamp(segment.start)}-{format_timestamp(segment.end)}  {segment.caption}"
        for segment in caption.timed
    )
    return "\n".join([prefix + caption.caption, *timed_lines])


def format_catalogue_row(row: CatalogueRow) -> str:
    """Return a header line, then the description and the tags."""
    date = f"modified {row.date}" if row.date_source == "modified" else row.date
    facts = filter(None, [date, row.duration and format_timestamp(row.duration), row.language])
    details = filter(None, [row.description, row.tags and f"Tags: {', '.join(row.tags)}"])
    lines = [f"{row.media} ({', '.join(map(str, facts))})", *(f"  {text}" for text in details)]
    return "\n".join(map(_escape_control_characters, lines))


class _ProgressBars:
    """One bar per active stage. The display stops between stages, so that results can print."""

    def __init__(self) -> None:
        self.task_ids: dict[str, TaskID] = {}

    @cached_property
    def _display(self) -> Progress:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        return Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())

    def update_stage(self, stage: str, fraction: float) -> None:
        if fraction >= 1:
            self.finish_stages(stage)
            return
        if stage not in self.task_ids:
            self.task_ids[stage] = self._display.add_task(stage, total=1)
            self._display.start()
        self._display.update(self.task_ids[stage], completed=fraction)

    def finish_stages(self, *stages: str) -> None:
        for stage in self.task_ids.keys() & stages:
            self._display.remove_task(self.task_ids.pop(stage))
            if not self.task_ids:
                self._display.stop()


@contextmanager
def show_progress(logged_stage: str | None = None) -> Iterator[None]:
    """Show progress bars on stderr. If it is not a terminal, log `logged_stage` at each 10%."""
    bars, logged_deciles = _ProgressBars(), {0}

    def log_progress(stage: str, fraction: float) -> None:
        if stage == logged_stage and (decile := int(10 * fraction)) not in logged_deciles:
            logged_deciles.add(decile)
            print_message(f"{stage}: {fraction:.0%}")

    try:
        with watching(bars.update_stage if sys.stderr.isatty() else log_progress):
            yield
    finally:
        bars.finish_stages(*bars.task_ids)


def track_progress[ItemT](items: Iterable[ItemT], total: int, stage: str) -> Iterator[ItemT]:
    """Yield `items`, with a progress bar for them and for the stages that each one reports."""
    with show_progress():
        if total > 1:
            report_progress(stage, 0)
        for completed_count, item in enumerate(items, 1):
            yield item
            report_progress(stage, completed_count, total)
