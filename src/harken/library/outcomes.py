"""Turning the notes that are stored with parts into failures and warnings for the user."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import av

from harken.analysis.recording import deduplicate_warnings, format_warning
from harken.errors import MediaError
from harken.library.sources import SourceFile
from harken.library.store import Part
from harken.media import format_media_error
from harken.records import Failure


class OutcomeSummary:
    """The number of readable files among those added, and what went wrong with the others."""

    def __init__(self) -> None:
        self.readable_count = 0
        self.failures: list[Failure] = []
        self.partial_failures: list[Failure] = []
        self.warnings: list[str] = []
        self._omission_counts = Counter[str]()  # Too common to list file by file.

    def add_file(
        self, source: SourceFile, part_notes: Collection[str | None], open_error: str | None
    ) -> None:
        """Count `source`, given its parts' JSON notes and any error from opening it."""
        if not any(part_notes) and open_error is None:
            self.readable_count += 1
            return
        name, notes = source.name, list(map(_parse_notes, part_notes))
        problems = [note["problem"] for note in notes if "problem" in note]
        is_readable = len(problems) < len(notes)
        self.readable_count += is_readable
        if problem := open_error or next(iter(problems), None):
            if is_readable or source.must_be_media or open_error is not None:
                self.failures.append(Failure(name, format_media_error(name, problem)))
            else:
                self._omission_counts["Skipped images that do not decode"] += source.is_image
        elif omissions := _merge_notes(notes, "omissions"):
            self.partial_failures.append(Failure(name, format_warning(name, " ".join(omissions))))
        if any("has_indistinct_speech" in note for note in notes):
            self._omission_counts["Files with speech that could not be transcribed"] += 1
        self.warnings += [format_warning(name, s) for s in _merge_notes(notes, "warnings")]

    def format_omission_counts(self) -> list[str]:
        """Return a sentence for each kind of omission that is counted and not listed."""
        return [f"{reason}: {count}." for reason, count in (+self._omission_counts).items()]


def create_failed_part(source: SourceFile, error: MediaError) -> Part:
    """Return an empty part whose notes record `error`, so that the file is not opened again."""
    return Part(notes={"problem": format_problem(source, error), "av": av.__version__})


def format_problem(source: SourceFile, error: MediaError) -> str:
    """Return the message of `error` without the file's name, since copies share their parts."""
    message = str(error).removeprefix(format_media_error(source.path, ""))
    return message.removeprefix(format_media_error(source.name, ""))


def is_from_another_ffmpeg(notes: str) -> bool:
    """Return whether the JSON `notes` record a problem that this FFmpeg may not have."""
    return _parse_notes(notes).get("av", av.__version__) != av.__version__


def _parse_notes(text: str | None) -> dict[str, Any]:
    return json.loads(text) if text else {}


def _merge_notes(notes: Iterable[dict[str, Any]], name: str) -> list[str]:
    return deduplicate_warnings(sentence for note in notes for sentence in note.get(name, ()))
