"""The routes that enrol, list and delete the user's own sounds."""

import asyncio
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from harken.analysis.sound.enrollment.registry import MAX_CLIP_COUNT, Example, read_example
from harken.analysis.spans import TimeValue, parse_span
from harken.records import EnrolledSound
from harken.web.context import ContextDependency
from harken.web.jobs import TextCallback
from harken.web.routes import StrictBody
from harken.web.store import MediaItem

router = APIRouter(tags=["Sounds"])


class ExampleSpan(StrictBody):
    """Where a sound is in a file."""

    start: TimeValue = Field(default=None, description="Start at this time: 90 or `1:30`.")
    end: TimeValue = Field(default=None, description="Stop at this time.")
    track: int | None = Field(default=None, ge=1, description="The audio track, from 1.")


class OtherExample(ExampleSpan):
    """An example in another file."""

    id: str


class EnrollBody(ExampleSpan):
    """A sound's name, its span in this file, and any further examples."""

    name: str = Field(examples=["kitchen timer"])
    other_clips: list[OtherExample] = Field([], max_length=MAX_CLIP_COUNT - 1)
    overwrite: bool = Field(default=False, description="Replace an enrolled sound's clips.")


@router.get("/v1/sounds", name="sounds")
async def list_sounds(context: ContextDependency) -> list[EnrolledSound]:
    """Return the enrolled sounds in order of name."""
    return await asyncio.to_thread(context.assistant.list_enrolled)


@router.post("/v1/media/{id}/enroll", name="enroll", response_model=EnrolledSound)
async def enroll_sound(id: str, body: EnrollBody, context: ContextDependency) -> Any:
    """Register a sound, which later results report under its name. Its audio is stored."""
    clips: list[tuple[MediaItem, ExampleSpan]] = [(context.get_item(id), body)]
    clips += [(context.get_item(clip.id), clip) for clip in body.other_clips]

    def store_examples(_: TextCallback) -> EnrolledSound:
        examples: list[Example] = []
        for item, clip in clips:
            span = parse_span(clip.start, clip.end)
            with item.open_recording(context.assistant, span, clip.track) as recording:
                examples.append(read_example(recording.media, recording.span, recording.name))
        registry = context.assistant.models.analysers.sound_registry
        return registry.enroll_sound(body.name, examples, overwrite=body.overwrite)

    return await context.run_job(store_examples, stream=False)


@router.delete("/v1/sounds/{name:path}", name="delete_sound", status_code=204)
async def delete_sound(name: str, context: ContextDependency) -> None:
    """Delete an enrolled sound and its audio."""
    await asyncio.to_thread(context.assistant.delete_enrolled, name)
