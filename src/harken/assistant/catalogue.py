"""A recording's catalogue row."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from harken.analysis.recording import Recording
from harken.assistant.caveats import remove_caveat
from harken.assistant.conversation import Conversation
from harken.assistant.models import Models
from harken.files import TEMPORARY_PREFIX
from harken.library.tags import list_tags
from harken.media import Media
from harken.media.properties import read_recording_date
from harken.records import CatalogueRow


def describe_recording(recording: Recording, models: Models) -> CatalogueRow:
    """Return the row. Its description is a verified answer, or empty. Raise `MediaError`."""
    media = recording.media
    subject = "picture" if media.is_still else "video" if media.has_video else "recording"
    answer = Conversation(models, recording).ask(f"Describe this {subject}.")
    return CatalogueRow(
        recording.name,
        *_read_date(media),
        0.0 if media.is_still else round(media.duration, 3),
        recording.transcribe()[1] if media.has_audio else None,
        "" if answer.cannot_tell else remove_caveat(answer.answer),
        list_tags(recording),
        warnings=recording.analysis.report_warnings(),
    )


def _read_date(media: Media) -> tuple[str | None, Literal["metadata", "modified"] | None]:
    if recording_date := read_recording_date(media):
        return recording_date, "metadata"
    # The modification time of bytes, a pipe or an upload would only be that of its copy.
    if not isinstance(path := media.content, Path) or TEMPORARY_PREFIX in str(path):
        return None, None
    modification_time = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
    return modification_time.isoformat(timespec="seconds"), "modified"
