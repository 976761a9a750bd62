"""The routes with which a browser plays any format, and downloads a file again."""

import asyncio
import json
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from harken.media import Media
from harken.media.limits import MAX_SECONDS
from harken.media.remuxing import get_remux_type, remux_segment
from harken.media.transcoding import Segment, StreamType, encode_segment, needs_transcoding
from harken.web.context import ContextDependency
from harken.web.store import MediaItem

_MAX_SEGMENT_SECONDS = 10  # Heuristic. A segment is held in memory, and cannot be cancelled.
_MAX_CACHED_READERS = 8  # Heuristic.
_BINARY_TYPE = "application/octet-stream"

router = APIRouter(prefix="/v1/media", tags=["Playback"])


class Playback(BaseModel):
    """How to play a file."""

    is_still: bool = Field(description="The file is one picture: use `/frame`.")
    needs_transcoding: bool = Field(
        description="A browser could mute the original or misread its times: use `/segment`."
    )
    original_url: str = Field(description="A relative URL of the file, which needs no key.")
    remux_type: str | None = Field(
        description="The MIME type of video segments with `remux`. Null if none can be copied."
    )


@lru_cache(_MAX_CACHED_READERS)
def _open_media(item_id: str, path: str) -> Media:
    """Return a cached reader, because measuring the duration can read the whole file."""
    return Media(path, log_warnings=False)


def _read_playback(item: MediaItem) -> Playback:
    with item.convert_media_errors():
        media = _open_media(item.id, str(item.path))
        return Playback(
            is_still=media.is_still,
            needs_transcoding=needs_transcoding(media),
            original_url=f"play/{item.playback_id}",
            remux_type=get_remux_type(media),
        )


@router.get("/{id}/playback", name="playback")
async def get_playback(id: str, context: ContextDependency) -> Playback:
    """Return whether a browser should play the original, segments or a frame."""
    return await asyncio.to_thread(_read_playback, context.get_item(id))


@router.get(
    "/{id}/segment",
    name="segment",
    response_class=Response,
    responses={200: {"content": {"video/mp4": {}, "audio/mp4": {}}}},
)
async def get_segment(
    id: str,
    stream: StreamType,
    start: Annotated[float, Query(ge=0, le=MAX_SECONDS)],
    duration: Annotated[float, Query(gt=0, le=_MAX_SEGMENT_SECONDS)],
    context: ContextDependency,
    *,
    remux: Annotated[bool, Query(description="Copy the video's packets if possible.")] = False,
) -> Response:
    """Return `duration` seconds of H.264 or AAC as fragmented MP4, with timestamps from 0.

    A remuxed segment keeps the video's codec, and extends to the keyframes around the span.
    The header `Harken-Span` has the segment's start and end in the file, as a JSON list.
    """
    item = context.get_item(id)

    def create_segment() -> Segment:
        with item.convert_media_errors():
            media = _open_media(item.id, str(item.path))
            end, may_remux = start + duration, remux and stream == "video"
            segment = remux_segment(media, start, end) if may_remux else None
            return segment or encode_segment(media, stream, start, end)

    segment = await asyncio.to_thread(create_segment)
    headers = {"Harken-Span": json.dumps([segment.start, segment.end])}
    return Response(segment.content, headers=headers, media_type=segment.mime_type)


@router.get(
    "/{id}/content",
    name="content",
    response_class=FileResponse,
    responses={200: {"content": {_BINARY_TYPE: {}}}},
)
async def get_content(id: str, context: ContextDependency) -> FileResponse:
    """Return the file's bytes."""
    return FileResponse(context.get_item(id).path, media_type=_BINARY_TYPE)
