"""The MCP tools. Their names, parameters and docstrings are what an assistant reads."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from harken.analysis.spans import parse_span
from harken.assistant.engine import Harken
from harken.assistant.input_validation import MAX_QUESTION_CHARACTERS, validate_text
from harken.errors import HarkenError
from harken.formats.timestamps import parse_timestamp
from harken.media.directories import DirectoryScan
from harken.records import Failure, Hearing, Moment, Sound
from harken.web import jobs
from harken.web.errors import ApiError
from harken.web.routes.media import (
    MAX_REQUEST_TURNS,
    ExplainedAnswer,
    Turn,
    create_answer_function,
)
from harken.web.routes.search import FindBody, search_library
from harken.web.store import MediaLibrary

_PAGE_SIZE = 200  # Heuristic. About 10,000 tokens of an assistant's context.
_PROGRESS_INTERVAL_SECONDS = 5  # Heuristic. Clients restart their timeout at each notification.
_MediaName = Annotated[str, Field(description="A file's path, relative to the library.")]
_Time = Annotated[float | str | None, Field(description='Seconds, or a time such as "12:30".')]


class SearchResult(BaseModel):
    """The best moments first, and what could not be searched."""

    moments: list[Moment]
    failures: list[Failure]
    warnings: list[str]


class FileList(BaseModel):
    """One page of the library's files, and their total number."""

    media: list[str]
    total: int


class Segment(BaseModel):
    """A transcript segment."""

    start: float
    end: float
    text: str
    speaker: int | None


class Timeline(BaseModel):
    """One page of a file's sound events and transcript."""

    media: str
    duration: float
    language: str | None
    sounds: list[Sound]
    speech: list[Segment]
    next_offset: int | None = Field(description="The `offset` of the next page, if there is one.")
    warnings: list[str]


class LibraryTools:
    """Tools that open only files inside `library`. Each raises ToolError for invalid input."""

    def __init__(self, assistant: Harken, library: MediaLibrary, job_queue: jobs.JobQueue) -> None:
        self._assistant, self._library, self._job_queue = assistant, library, job_queue

    async def search_library(
        self,
        query: Annotated[str, Field(description='A description, such as "a baby laughing".')],
        context: Context,
        top: Annotated[int, Field(ge=1, le=100, description="The most results to return.")] = 10,
    ) -> SearchResult:
        """Find the moments in the library that match a sound, spoken or written words, or a scene.

        New files are indexed first, which can take minutes. No moments means no good match.
        """
        with _convert_errors():
            body = FindBody(query=validate_text(query, "query", "a baby laughing"), top=top)
            found = await self._run_job(
                lambda _: search_library(self._assistant, self._library, body), "search", context
            )
        return SearchResult.model_validate(found.model_dump())

    async def list_files(self, offset: Annotated[int, Field(ge=0)] = 0) -> FileList:
        """List up to 200 of the library's files by name, starting at the index `offset`."""
        directory = self._library.directory
        scan = await asyncio.to_thread(DirectoryScan, [directory], follow_external_links=False)
        paths = [directory / name for name in scan.files_by_input[directory] if name]
        names = [self._library.create_item(path).name for path in paths[offset:][:_PAGE_SIZE]]
        return FileList(media=names, total=len(paths))

    async def ask_question(
        self,
        media: _MediaName,
        question: Annotated[str, Field(max_length=MAX_QUESTION_CHARACTERS)],
        context: Context,
        start: _Time = None,
        end: _Time = None,
        history: Annotated[
            list[Turn] | None, Field(max_length=MAX_REQUEST_TURNS, description="Earlier turns.")
        ] = None,
    ) -> ExplainedAnswer:
        """Answer one English question about a file's sound, speech, picture or on-screen text.

        The result has timed evidence. `cannot_tell` means that the file does not show the answer.
        """
        turns = [(turn.question, turn.answer) for turn in history or ()]
        with _convert_errors():
            item, span = self._library.resolve_item(media), parse_span(start, end)
            function = create_answer_function(self._assistant, item, question, turns, span)
            return await self._run_job(function, item.id, context)

    async def get_timeline(
        self,
        media: _MediaName,
        context: Context,
        start: _Time = None,
        end: _Time = None,
        offset: Annotated[int, Field(ge=0, description="An earlier result's `next_offset`.")] = 0,
    ) -> Timeline:
        """Return the sound events and transcript of a file, or of a span, 200 entries at a time."""

        def analyze_audio(_: jobs.TextCallback) -> Hearing:
            with item.open_recording(self._assistant, span, None) as recording:
                return recording.listen(speech=True)

        with _convert_errors():
            item, span = self._library.resolve_item(media), parse_span(start, end)
            hearing = await self._run_job(analyze_audio, item.id, context)
        entries = sorted([*hearing.sounds, *hearing.speech], key=lambda entry: entry.start)
        page = entries[offset : offset + _PAGE_SIZE]
        return Timeline(
            media=hearing.media,
            duration=hearing.duration,
            language=hearing.language,
            sounds=[entry for entry in page if isinstance(entry, Sound)],
            speech=[Segment(**vars(entry)) for entry in page if not isinstance(entry, Sound)],
            next_offset=offset + _PAGE_SIZE if offset + _PAGE_SIZE < len(entries) else None,
            warnings=hearing.warnings,
        )

    async def get_frame(
        self,
        media: _MediaName,
        time: Annotated[float | str, Field(description='Seconds, or a time such as "12:30".')],
    ) -> Image:
        """Return a video's picture at `time`, as a JPEG of at most 640 pixels a side."""
        with _convert_errors():
            item, seconds = self._library.resolve_item(media), parse_timestamp(time)
            # An assistant would take the last frame for the picture at `time`.
            content = await asyncio.to_thread(item.encode_frame, seconds, clamp_time=False)
            return Image(data=content, format="jpeg")

    async def _run_job(
        self, function: jobs.JobFunction, resource: Hashable, context: Context
    ) -> Any:
        """Return the result of `function`, or raise its ApiError. Cancellation stops the job."""
        loop = asyncio.get_running_loop()
        outcomes: asyncio.Queue[jobs.ResultEvent | ApiError] = asyncio.Queue()

        def handle_event(event: jobs.JobEvent) -> None:
            if isinstance(event, jobs.ResultEvent | ApiError) and not job.is_cancelled:
                loop.call_soon_threadsafe(outcomes.put_nowait, event)

        job, started_at = jobs.Job(function, handle_event, resource), loop.time()
        self._job_queue.submit_job(job)
        try:
            while True:
                try:
                    outcome = await asyncio.wait_for(outcomes.get(), _PROGRESS_INTERVAL_SECONDS)
                    break
                except TimeoutError:  # The value must increase, but each stage starts at 0.
                    message = _format_progress(job.last_progress)
                    await context.report_progress(loop.time() - started_at, message=message)
        finally:
            self._job_queue.cancel_job(job)
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome.value


def _format_progress(event: jobs.ProgressEvent | None) -> str | None:
    if event is None:
        return None
    return event.stage if event.share is None else f"{event.stage}: {event.share:.0%}"


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Raise ToolError for a user's error. The SDK hides the message of any other exception."""
    try:
        yield
    except ApiError as error:
        raise ToolError(error.detail) from None
    except HarkenError as error:
        raise ToolError(str(error)) from None
