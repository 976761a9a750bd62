"""Search results as tables, edit lists, playlists and media files."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal

from harken.errors import MediaError, UsageError
from harken.files import check_output_directory, write_atomically
from harken.formats.edit_lists import Clip, format_edl, format_m3u
from harken.formats.tables import format_csv_row
from harken.media import Media
from harken.media.clips import write_clip
from harken.media.properties import read_properties
from harken.progress import report_progress
from harken.records import Failure, Moment

_MARGIN_SECONDS = 1.0  # Heuristic. It covers the error of an event's or a word's time.
_STILL_SECONDS = 5.0  # The default length of a photograph in common editors.
_MAX_STEM_BYTES = 150  # File systems allow 255 for the whole name.
_CSV_COLUMNS = "media", "start", "end", "score", "text", "modality", "low_confidence"
type ExportFormat = Literal["csv", "edl", "m3u"]


def format_moments(
    moments: Iterable[Moment], format: ExportFormat, root: Path | None = None
) -> str:
    """Return `moments` as the text of a file. Raise `UsageError`, or `MediaError` for a lost file.

    With `root`, the moments' paths are relative to it, and remain so in the result.
    """
    if format == "csv":
        rows = ([str(getattr(moment, name)) for name in _CSV_COLUMNS] for moment in moments)
        return "".join(map(format_csv_row, [_CSV_COLUMNS, *rows]))
    if format not in ("edl", "m3u"):
        raise UsageError(f"The format {format!r} is not csv, edl or m3u.")
    clips = [_create_clip(moment, root) for moment in moments]
    return format_edl(clips) if format == "edl" else format_m3u(clips)


def export_clips(
    moments: Sequence[Moment], directory: Path, open_media: Callable[[str], Media]
) -> list[Path | Failure]:
    """Write each moment to a new file in `directory`. Raise `UsageError` or OSError."""
    check_output_directory(directory, "directory")
    results: list[Path | Failure] = []
    for rank, moment in enumerate(moments, 1):
        report_progress("Exporting", rank - 1, len(moments))
        try:
            media = open_media(moment.media)
            target = _choose_clip_path(directory, rank, moment, media)
            with write_atomically(target) as temporary_path:
                if media.is_still:
                    shutil.copyfile(moment.media, temporary_path)
                else:
                    write_clip(media, *_add_margins(moment, media), temporary_path)
            results.append(target)
        except MediaError as error:
            results.append(Failure(moment.media, str(error)))
    report_progress("Exporting", 1)
    return results


def _add_margins(moment: Moment, media: Media) -> tuple[float, float]:
    if media.is_still:
        return 0, _STILL_SECONDS
    start, end = (min(time, media.duration) for time in (moment.start, moment.end))
    return max(start - _MARGIN_SECONDS, 0), min(end + _MARGIN_SECONDS, media.duration)


def _create_clip(moment: Moment, root: Path | None) -> Clip:
    path = Path(moment.media)
    media = Media(root / path if root else path, log_warnings=False)
    span, properties = _add_margins(moment, media), read_properties(media)
    clip = Clip(
        path if root else path.absolute(), *span, moment.text, media.has_video, media.has_audio
    )
    if media.is_still:
        return clip
    return replace(clip, frame_rate=properties.frame_rate, timecode=properties.timecode)


def _choose_clip_path(directory: Path, rank: int, moment: Moment, media: Media) -> Path:
    """Return an unused path such as "001-kitchen-0m06s.mp4"."""
    source = Path(moment.media)
    stem = os.fsencode(source.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
    minutes, seconds = divmod(int(moment.start), 60)
    name, suffix = (
        f"{rank:03}-{stem}-{minutes}m{seconds:02}s",
        ".mp4" if media.has_video else ".m4a",
    )
    if media.is_still:
        name, suffix = f"{rank:03}-{stem}", source.suffix
    paths = (directory / f"{name}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))
