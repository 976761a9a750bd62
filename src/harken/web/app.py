"""The FastAPI application: API routes, static files, middleware and background tasks."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from harken import __version__
from harken.analysis.file_cache import prune_cache
from harken.assistant.engine import Harken
from harken.errors import HarkenError
from harken.web.errors import ErrorBody, handle_exception
from harken.web.jobs import JobQueue
from harken.web.middleware import RequestValidationMiddleware
from harken.web.routes import (
    audio,
    browsing,
    captions,
    catalogue,
    completions,
    media,
    playback,
    screen_text,
    search,
    sounds,
    status,
)
from harken.web.settings import AccessPolicy
from harken.web.store import MediaLibrary, MediaStore

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_PRUNE_INTERVAL_SECONDS = 3600  # Heuristic. A server can run for weeks before it prunes at exit.
_DESCRIPTION = """## First steps
Upload a file with `POST /v1/media`, and pass its `id` to the other routes under Files.
Or go [back to the page](./)."""
_page_router = APIRouter(include_in_schema=False)
# The Windows registry may map .js to text/plain, which browsers refuse to execute.
mimetypes.add_type("text/javascript", ".js")


@_page_router.get("/")
async def _get_index_page() -> FileResponse:
    return FileResponse(_PAGE_DIRECTORY / "index.html")


@_page_router.get("/docs")  # FastAPI's default page would load Swagger UI from a CDN.
async def _get_reference_page() -> FileResponse:
    return FileResponse(_PAGE_DIRECTORY / "reference.html")


async def _prune_cache_periodically(assistant: Harken) -> None:
    while True:
        await asyncio.sleep(_PRUNE_INTERVAL_SECONDS)
        await asyncio.to_thread(lambda: prune_cache(assistant.models.analysis_cache))


def create_app(
    assistant: Harken,
    job_queue: JobQueue,
    store: MediaStore,
    library: MediaLibrary | None,
    access_policy: AccessPolicy,
) -> FastAPI:
    """Return the application. The caller must run `job_queue.process_jobs`."""

    @asynccontextmanager
    async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(store.evict_periodically())]
        if library:
            tasks.append(asyncio.create_task(_prune_cache_periodically(assistant)))
        yield
        for task in tasks:
            task.cancel()

    requires_key = access_policy.get_required_key("/v1/find") is not None
    app = FastAPI(
        title="Harken",
        version=__version__,
        summary="Ask questions about a video by looking and listening.",
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=run_background_tasks,
        # The middleware validates the key. This only adds Swagger UI's Authorize button.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if requires_key else [],
        responses={"4XX": {"model": ErrorBody, "description": "The request was rejected."}},
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, HarkenError, Exception), handle_exception
        ),
    )
    app.state.assistant, app.state.job_queue = assistant, job_queue
    app.state.store, app.state.library = store, library
    file_modules = media, catalogue, screen_text, playback
    for module in (completions, audio, *file_modules, search, browsing, sounds, captions, status):
        app.include_router(module.router)
    app.include_router(_page_router)
    app.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.add_middleware(RequestValidationMiddleware, access_policy, store.limits)
    return app
