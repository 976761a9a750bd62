"""The routes that list the files of the `--library` directory."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from harken.media import Media
from harken.media.directories import IMAGE_SUFFIXES, RECORDING_SUFFIXES, DirectoryScan, get_suffix
from harken.web.context import ContextDependency
from harken.web.routes.search import require_library
from harken.web.store import MediaLibrary

_MAX_PAGE_SIZE = 100  # The same as the limit on search results.
_MEDIA_SUFFIXES = RECORDING_SUFFIXES | IMAGE_SUFFIXES

router = APIRouter(prefix="/v1/library", tags=["Library"])


class LibraryFile(BaseModel):
    """A file of the library. Its id works under `/v1/media` until the file changes."""

    id: str
    name: str


class LibraryPage(BaseModel):
    """A page of the library's files."""

    total: int = Field(description="The number of files on all pages.")
    files: list[LibraryFile]


@router.get("/files", name="library_files")
async def list_files(
    context: ContextDependency,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = _MAX_PAGE_SIZE,
) -> LibraryPage:
    """Return the files that have a media extension, in order of path."""
    return await asyncio.to_thread(_read_page, require_library(context), offset, limit)


def _read_page(library: MediaLibrary, offset: int, limit: int) -> LibraryPage:
    scan = DirectoryScan([library.directory], follow_external_links=False)
    (all_names,) = scan.files_by_input.values()
    names = [name for name in all_names if get_suffix(name) in _MEDIA_SUFFIXES]
    items = [library.register_file(library.directory / name) for name in names[offset:][:limit]]
    files = [LibraryFile(id=item.id, name=item.name) for item in items]
    return LibraryPage(total=len(names), files=files)


@router.get("/file", name="library_file")
async def resolve_file(name: str, context: ContextDependency) -> LibraryFile:
    """Return the current id of the file whose path in the library is `name`."""
    library = require_library(context)
    item = library.resolve_item(name)
    with item.convert_media_errors():  # An id gives access to the bytes, so only media gets one.
        await asyncio.to_thread(Media, item.path, log_warnings=False)
    item = library.register_file(item.path)
    return LibraryFile(id=item.id, name=item.name)
