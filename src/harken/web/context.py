"""The dependency through which a route looks up media, runs a job and streams its events."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, suppress
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import StreamingResponse

from harken.assistant.engine import Harken
from harken.web.errors import ApiError
from harken.web.jobs import Job, JobEvent, JobFunction, ProgressEvent, ResultEvent, TextEvent
from harken.web.store import MediaItem, MediaLibrary, MediaStore

# The HTML standard suggests 15 s for server-sent events, so that proxies keep the connection.
_KEEP_ALIVE_SECONDS = 15
SSE_TYPE = "text/event-stream"
SSE_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {SSE_TYPE: {}}}}


class RequestContext:
    """The server's state for one request. `exit_stack` closes after the response is sent."""

    def __init__(self, request: Request, exit_stack: ExitStack) -> None:
        self.assistant: Harken = request.app.state.assistant
        self.store: MediaStore = request.app.state.store
        self.library: MediaLibrary | None = request.app.state.library
        self._request, self._exit_stack = request, exit_stack
        # Concurrent jobs on one file, or on the library, would repeat the same analysis.
        self._resource = "library"

    def pin_item(self, item: MediaItem) -> MediaItem:
        """Return the store's instance of `item`, protected from eviction during this request."""
        self._resource = item.id
        return self._exit_stack.enter_context(self.store.pin_item(item))

    async def add_temporary_upload(self, content: BinaryIO, name: str) -> MediaItem:
        """Return a pinned item for `content`, which is deleted after the response."""
        item = self.pin_item(await self.store.add_upload(content, name))
        self._exit_stack.callback(self.store.remove_item, item)
        return item

    def get_item(self, item_id: str) -> MediaItem:
        """Return the pinned upload or library file. Raise ApiError 404 for an unknown id."""
        item = self.store.items.get(item_id)
        if self.library and (item is None or item.uploaded_bytes is None):
            item = self.library.get_item(item_id)
        if item is None:
            message = "No file has this id. It may have expired: upload or find it again."
            raise ApiError(404, message, "media_not_found")
        return self.pin_item(item)

    async def stream_events(self, function: JobFunction) -> AsyncIterator[JobEvent]:
        """Yield a job's events up to its result or error. A client disconnect cancels the job."""
        loop, job_queue = asyncio.get_running_loop(), self._request.app.state.job_queue
        events: asyncio.Queue[JobEvent] = asyncio.Queue()

        def enqueue_event(event: JobEvent) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        async def cancel_on_disconnect() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            job_queue.cancel_job(job)
            enqueue_event(ApiError(400, "The client disconnected."))

        job_queue.submit_job(job := Job(function, enqueue_event, self._resource))
        disconnect_task = asyncio.create_task(cancel_on_disconnect())
        try:
            event: JobEvent | None = None
            while not isinstance(event, ResultEvent | ApiError):
                event = job.last_progress or ProgressEvent("Working")  # The keep-alive event.
                with suppress(TimeoutError):
                    event = await asyncio.wait_for(events.get(), _KEEP_ALIVE_SECONDS)
                yield event
        finally:
            disconnect_task.cancel()
            job_queue.cancel_job(job)

    async def run_job(
        self, function: JobFunction, *, stream: bool, warnings: Sequence[str] = ()
    ) -> Any:
        """Return the result of `function` or raise its ApiError; if `stream`, return its events.

        `function` may fill `warnings`, which a stream sends as `warning` events before the result.
        """
        events = self.stream_events(function)
        if stream:
            return create_event_response(_format_events(events, warnings))
        async for event in events:
            last_event = event
        if isinstance(last_event, ApiError):
            raise last_event
        assert isinstance(last_event, ResultEvent)
        return last_event.value


async def _create_context(request: Request) -> AsyncIterator[RequestContext]:
    with ExitStack() as exit_stack:
        yield RequestContext(request, exit_stack)


ContextDependency = Annotated[RequestContext, Depends(_create_context)]


async def _format_events(
    events: AsyncIterator[JobEvent], warnings: Sequence[str]
) -> AsyncIterator[str]:
    async for event in events:
        match event:
            case ProgressEvent():
                yield format_event(event, "progress")
            case TextEvent():
                yield format_event(event, "text")
            case ResultEvent():
                for warning in warnings:
                    yield format_event({"text": warning}, "warning")
                yield format_event(event.value, "result")
            case ApiError():
                yield format_event(event.body, "error")


def format_event(value: Any, name: str | None = None) -> str:
    """Return a server-sent event of type `name` whose data is `value` as JSON."""
    data_field = f"data: {json.dumps(jsonable_encoder(value))}\n\n"
    return f"event: {name}\n{data_field}" if name else data_field


def create_event_response(events: AsyncIterator[str]) -> StreamingResponse:
    """Return a response that streams the formatted `events`, with nginx's buffering disabled."""
    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type=SSE_TYPE, headers=headers)
