"""The routes that search and play the `--library` directory."""

import json
import mimetypes
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from harken.assistant.engine import Harken
from harken.assistant.input_validation import (
    MAX_QUESTION_CHARACTERS,
    replace_surrogates,
    validate_text,
)
from harken.errors import MediaError, StorageError
from harken.files import get_data_directory
from harken.library.exports import format_moments
from harken.records import Failure, IndexReport, Moment
from harken.web.context import SSE_RESPONSES, SSE_TYPE, ContextDependency, RequestContext
from harken.web.errors import ApiError
from harken.web.jobs import TextCallback
from harken.web.routes import StrictBody, TranscriptionBody
from harken.web.store import MediaLibrary

_EXPORT_TYPES = {"csv": "text/csv", "edl": "text/plain", "m3u": "audio/x-mpegurl"}
_MAX_HEADER_WARNINGS = 20  # Heuristic. Clients reject long headers.

router = APIRouter(tags=["Library"])


class LibrarySelection(StrictBody):
    """What to index or search."""

    speech: bool = Field(default=True, description="Include transcripts and subtitles.")
    visual: bool = Field(default=True, description="Include pictures and on-screen text.")


class IndexBody(LibrarySelection):
    """A request to refresh the index."""

    stream: bool = Field(default=False, description="Reply with events, as `/v1/find` does.")


class FindBody(TranscriptionBody, LibrarySelection):
    """A search query. `top` is the maximum number of results."""

    query: str = Field(max_length=MAX_QUESTION_CHARACTERS, examples=["a baby laughing"])
    top: int = Field(10, ge=1, le=100)
    index: bool = Field(default=True, description="Index new and changed files first.")
    format: Literal["json", "csv", "edl", "m3u"] = "json"


@dataclass(frozen=True)
class PlayableMoment(Moment):
    """A search result, with the id of its file."""

    id: str


class Found(BaseModel):
    """The results of a search."""

    moments: list[PlayableMoment] = Field(description="Best first. Empty if none matches well.")
    failures: list[Failure] = Field(description="What could not be read, in whole or in part.")
    warnings: list[str] = Field(
        description="Audio tracks, links and directories that were not searched."
    )


@router.post(
    "/v1/find",
    name="find",
    response_model=Found,
    responses={200: {"content": {key: {} for key in (SSE_TYPE, *_EXPORT_TYPES.values())}}},
)
async def find_moments(body: FindBody, context: ContextDependency) -> Any:
    """Return the moments that match a sound, words or a picture. Their ids work under `/v1/media`.

    Other formats name files relative to the library, and put problems in `Harken-Warnings`.
    """
    body.query = validate_text(body.query, "query", "a baby laughing")
    body.parse_speech_keywords()  # A streaming request still gets an HTTP error status.
    library, warnings = require_library(context), list[str]()

    def run_search(_: TextCallback) -> Found | str:
        found = search_library(context.assistant, library, body)
        if body.format == "json":
            return found
        warnings.extend([failure.error for failure in found.failures] + found.warnings)
        return format_moments(found.moments, body.format, library.directory)

    result = await context.run_job(run_search, stream=body.stream, warnings=warnings)
    if isinstance(result, str):
        header = json.dumps(warnings[:_MAX_HEADER_WARNINGS])
        headers = {"Harken-Warnings": header} if warnings else None
        media_type = f"{_EXPORT_TYPES[body.format]}; charset=utf-8"
        return Response(result, headers=headers, media_type=media_type)
    return result


@router.post("/v1/index", name="index", response_model=IndexReport, responses=SSE_RESPONSES)
async def index_library(context: ContextDependency, body: IndexBody | None = None) -> Any:
    """Index the library's new and changed files, and remove its deleted ones."""
    library, options = require_library(context), body or IndexBody()

    def run_index(_: TextCallback) -> IndexReport:
        try:
            report = context.assistant.index(
                library.directory,
                follow_external_links=False,
                **options.model_dump(exclude={"stream"}),
            )
        except MediaError:
            return IndexReport(0, 0, 0, [_create_missing_failure(library)], [])
        except StorageError as error:
            raise ApiError(507, _redact_paths(library, str(error))) from None
        failures = [_redact_failure(library, failure) for failure in report.failures]
        warnings = [_redact_paths(library, warning) for warning in report.warnings]
        return replace(report, failures=failures, warnings=warnings)

    return await context.run_job(run_index, stream=options.stream)


def require_library(context: RequestContext) -> MediaLibrary:
    """Return the library. Raise ApiError 404 if the server has none."""
    if context.library is None:
        raise ApiError(404, "There is no library. Start the server with --library DIR.")
    return context.library


def search_library(assistant: Harken, library: MediaLibrary, body: FindBody) -> Found:
    """Return the search results, with every path made relative to the library."""
    result = Found(moments=[], failures=[], warnings=[])
    try:
        moments = assistant.find(
            library.directory,
            follow_external_links=False,
            on_failure=lambda failure: result.failures.append(_redact_failure(library, failure)),
            on_warning=lambda warning: result.warnings.append(_redact_paths(library, warning)),
            **body.model_dump(exclude={"stream", "format"}),
        )
    except MediaError:
        moments, result.failures = [], [_create_missing_failure(library)]
    for moment in moments:
        item = library.register_file(Path(moment.media))
        result.moments.append(PlayableMoment(**vars(replace(moment, media=item.name)), id=item.id))
    return result


def _create_missing_failure(library: MediaLibrary) -> Failure:
    message = f"The library {library.name} is missing or has no media files."
    return Failure(library.name, f"{message} Check that its drive is connected.")


def _redact_failure(library: MediaLibrary, failure: Failure) -> Failure:
    if Path(failure.media) == library.directory:
        return _create_missing_failure(library)
    item = library.create_item(Path(failure.media))
    return Failure(item.name, item.redact_path(failure.error))


def _redact_paths(library: MediaLibrary, message: str) -> str:
    for directory in (get_data_directory(), library.directory):
        # A name with unprintable characters appears as its repr.
        for prefix in (f"{directory}{os.sep}", repr(f"{directory}{os.sep}")[1:-1]):
            message = message.replace(prefix, "")
    return replace_surrogates(message.replace(str(library.directory), library.name))


@router.get("/play/{id}", name="play", response_class=FileResponse)
async def play_file(id: str, context: ContextDependency) -> FileResponse:
    """Return a library file, or an upload at its `original_url`. Players cannot send a key."""
    item = context.library.get_item(id) if context.library else None
    if upload := context.store.find_playable_upload(id):
        item = context.pin_item(upload)
    if item is None:
        message = "No file has this id. Search or upload again."
        raise ApiError(404, message, "media_not_found")
    media_type = mimetypes.guess_file_type(Path(item.name))[0] or ""
    if not media_type.startswith(("audio/", "video/", "image/jpeg", "image/png", "image/webp")):
        media_type = "application/octet-stream"  # A browser could run other types as same-origin.
    return FileResponse(item.path, media_type=media_type)
