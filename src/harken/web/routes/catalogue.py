"""The routes that describe a file for a catalogue, and cut a clip from it."""

import tempfile
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from harken.analysis.spans import TimeValue, parse_span
from harken.files import make_temporary_prefix
from harken.media.clips import write_clip
from harken.records import CatalogueRow
from harken.web.context import SSE_RESPONSES, ContextDependency
from harken.web.errors import ApiError
from harken.web.jobs import TextCallback
from harken.web.routes import StrictBody, TranscriptionBody

_MAX_CLIP_SECONDS = 300  # Heuristic; documented in docs/limits.md. A clip is held in memory.

router = APIRouter(prefix="/v1/media", tags=["Files"])


class ClipBody(StrictBody):
    """The span to cut."""

    start: TimeValue = Field(default=None, description="Start at this time: 90 or `1:30`.")
    end: TimeValue = Field(default=None, description="Stop at this time.")
    track: int | None = Field(default=None, ge=1, description="The audio track, from 1.")


@router.post(
    "/{id}/describe", name="catalogue", response_model=CatalogueRow, responses=SSE_RESPONSES
)
async def describe_file(
    id: str, context: ContextDependency, body: TranscriptionBody | None = None
) -> Any:
    """Return the date, duration, language, a verified description and tags."""
    item, options = context.get_item(id), body or TranscriptionBody()
    span, speech_keywords = options.parse_span(), options.parse_speech_keywords()

    def build_row(_: TextCallback) -> CatalogueRow:
        assistant = context.assistant
        with item.open_recording(assistant, span, options.track, **speech_keywords) as recording:
            return assistant.describe_recording(recording)

    return await context.run_job(build_row, stream=options.stream)


@router.post(
    "/{id}/clip",
    name="clip",
    response_class=Response,
    responses={200: {"content": {"video/mp4": {}}}},
)
async def cut_clip(id: str, context: ContextDependency, body: ClipBody) -> Response:
    """Return the span from `start` to `end` as an MP4 file."""
    item, span = context.get_item(id), parse_span(body.start, body.end)

    def encode_clip(_: TextCallback) -> bytes:
        with (
            item.open_recording(context.assistant, span, body.track) as recording,
            tempfile.TemporaryDirectory(prefix=make_temporary_prefix()) as directory,
        ):
            start, end = recording.extent
            if end - start > _MAX_CLIP_SECONDS:
                raise ApiError(400, f"A clip may last {_MAX_CLIP_SECONDS} s. Pass an earlier end.")
            write_clip(recording.media, start, end, path := Path(directory, "clip.mp4"))
            return path.read_bytes()

    return Response(await context.run_job(encode_clip, stream=False), media_type="video/mp4")
