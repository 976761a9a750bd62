"""The routes that upload a file, and then answer questions about, analyse or caption it."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Unpack

from fastapi import APIRouter, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field

from harken.analysis.sound.hedging import format_sound_cue
from harken.analysis.spans import FULL_SPAN, Span
from harken.analysis.speech.options import SpeechKeywords
from harken.assistant.engine import Harken
from harken.assistant.input_validation import MAX_QUESTION_CHARACTERS, validate_text
from harken.formats.subtitles import format_subtitles
from harken.formats.transcripts import format_transcript
from harken.gate import DECISION_THRESHOLD
from harken.media import Media
from harken.media.limits import MAX_SECONDS
from harken.records import Answer, Caption, Hearing
from harken.web.context import SSE_RESPONSES, SSE_TYPE, ContextDependency
from harken.web.jobs import JobFunction, TextCallback
from harken.web.routes import AnalysisBody, StrictBody, TranscriptionBody
from harken.web.store import MediaItem

MAX_REQUEST_TURNS = 200  # Heuristic; documented in docs/limits.md.
_TEXT_TYPES = {"srt": "application/x-subrip", "vtt": "text/vtt", "txt": "text/plain"}

router = APIRouter(prefix="/v1/media", tags=["Files"])


class Description(BaseModel):
    """A file's metadata. `duration` is in seconds."""

    id: str
    name: str
    duration: float
    has_audio: bool
    has_video: bool


class Turn(StrictBody):
    """An earlier question and its answer."""

    question: str = Field(max_length=MAX_QUESTION_CHARACTERS)
    answer: str = Field(max_length=MAX_QUESTION_CHARACTERS)


class AskBody(TranscriptionBody):
    """A question, with the earlier turns of its conversation in order."""

    question: str = Field(max_length=MAX_QUESTION_CHARACTERS, examples=["What do you hear?"])
    history: list[Turn] = Field([], max_length=MAX_REQUEST_TURNS)


class ListenBody(TranscriptionBody):
    """Options for sound event detection and transcription."""

    speech: bool = Field(default=True, description="Transcribe speech.")
    sound_cues: bool = Field(default=True, description="Include sound events.")
    format: Literal["json", "srt", "vtt", "txt"] = "json"


class CaptionBody(AnalysisBody):
    """Options for audio captioning."""

    corrected: bool = Field(default=True, description="Pass the caption through `fix`.")


@dataclass(frozen=True)
class ExplainedAnswer(Answer):
    """An answer, with whether it used the audio (`listened`) and the video (`looked`)."""

    listened: bool
    looked: bool


@router.post("", name="upload")
async def upload_media(
    file: UploadFile, request: Request, context: ContextDependency
) -> Description:
    """Store a video or an audio file, and return its id and metadata."""
    item = context.pin_item(await context.store.add_upload(file.file, file.filename or ""))
    metadata = await asyncio.to_thread(_read_metadata, item)
    if await request.is_disconnected():  # The client cannot learn the id, and so cannot delete it.
        context.store.remove_item(item)
    return metadata


@router.get("/{id}", name="describe")
async def get_metadata(id: str, context: ContextDependency) -> Description:
    """Return a file's name and duration, and whether it has audio and video."""
    return await asyncio.to_thread(_read_metadata, context.get_item(id))


def _read_metadata(item: MediaItem) -> Description:
    with item.convert_media_errors():
        media = Media(item.path, log_warnings=False)
        streams = {"has_audio": media.has_audio, "has_video": media.has_video}
        return Description(id=item.id, name=item.name, duration=round(media.duration, 3), **streams)


@router.delete("/{id}", name="delete", status_code=204)
async def delete_media(id: str, context: ContextDependency) -> None:
    """Delete an upload. A library file is never deleted."""
    context.store.remove_item(context.get_item(id))


@router.post("/{id}/ask", name="ask", response_model=ExplainedAnswer, responses=SSE_RESPONSES)
async def answer_question(id: str, body: AskBody, context: ContextDependency) -> Any:
    """Return an answer, with the sounds, speech and frames that support it."""
    item, history = context.get_item(id), [(turn.question, turn.answer) for turn in body.history]
    generate_answer = create_answer_function(
        context.assistant,
        item,
        body.question,
        history,
        body.parse_span(),
        body.track,
        **body.parse_speech_keywords(),
    )
    return await context.run_job(generate_answer, stream=body.stream)


def create_answer_function(
    assistant: Harken,
    item: MediaItem,
    question: str,
    history: Sequence[tuple[str, str]],
    span: Span = FULL_SPAN,
    track: int | None = None,
    **speech_keywords: Unpack[SpeechKeywords],
) -> JobFunction:
    """Return a job function that returns an ExplainedAnswer. Raise UsageError for invalid text.

    Validation precedes the job, so that a streaming request still gets an HTTP error status.
    """
    question = validate_text(question)
    turns = tuple((validate_text(text), answer) for text, answer in history[-MAX_REQUEST_TURNS:])

    def generate_answer(emit_text: TextCallback) -> ExplainedAnswer:
        with item.open_recording(assistant, span, track, **speech_keywords) as recording:
            # Reusing the previous request's conversation avoids replaying its turns.
            conversation = item.conversations.pop((span, turns), None)
            conversation = conversation or assistant.start_conversation(recording, turns)
            for chunk in conversation.stream(question):
                emit_text(chunk)
        answer = conversation.last
        assert answer is not None
        item.conversations = {(span, (*turns, (question, answer.answer))): conversation}
        needs_audio = answer.audio_score >= DECISION_THRESHOLD or answer.sounds or answer.speech
        listened = recording.media.has_audio and bool(needs_audio)
        looked = bool(answer.frames or answer.ocr_text)
        return ExplainedAnswer(**vars(answer), listened=listened, looked=looked)

    return generate_answer


@router.post(
    "/{id}/listen",
    name="listen",
    response_model=Hearing,
    responses={200: {"content": {key: {} for key in (SSE_TYPE, *_TEXT_TYPES.values())}}},
)
async def analyze_audio(id: str, context: ContextDependency, body: ListenBody | None = None) -> Any:
    """Return the sound events and the transcript with timestamps, as JSON, subtitles or text."""
    item, options = context.get_item(id), body or ListenBody()
    span, speech_keywords = options.parse_span(), options.parse_speech_keywords()
    warnings: list[str] = []

    def run_analysis(_: TextCallback) -> Hearing | str:
        with item.open_recording(
            context.assistant, span, options.track, **speech_keywords
        ) as recording:
            hearing = recording.listen(speech=options.speech)
        if not options.sound_cues:
            hearing = replace(hearing, sounds=[])
        if options.format == "json":
            return hearing
        warnings.extend(hearing.warnings)  # Subtitles have no field for them.
        if options.format == "txt":
            return format_transcript(hearing, format_sound_cue)
        return format_subtitles(hearing, options.format, format_sound_cue)

    result = await context.run_job(run_analysis, stream=options.stream, warnings=warnings)
    if isinstance(result, str):
        headers = {"Harken-Warnings": json.dumps(warnings)} if warnings else None
        media_type = f"{_TEXT_TYPES[options.format]}; charset=utf-8"
        return Response(result, headers=headers, media_type=media_type)
    return result


@router.post("/{id}/caption", name="caption", response_model=Caption, responses=SSE_RESPONSES)
async def get_caption(id: str, context: ContextDependency, body: CaptionBody | None = None) -> Any:
    """Return a one-sentence description of the audio."""
    item, options = context.get_item(id), body or CaptionBody()
    span = options.parse_span()

    def generate_caption(_: TextCallback) -> Caption:
        with item.open_recording(context.assistant, span, options.track) as recording:
            return context.assistant.caption_recording(recording, corrected=options.corrected)

    return await context.run_job(generate_caption, stream=options.stream)


@router.get(
    "/{id}/frame",
    name="frame",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
async def get_frame(
    id: str, time: Annotated[float, Query(ge=0, le=MAX_SECONDS)], context: ContextDependency
) -> Any:
    """Return the frame at `time` seconds as a JPEG, at most 640 pixels on its longer side."""
    jpeg = await asyncio.to_thread(context.get_item(id).encode_frame, time)
    return Response(jpeg, media_type="image/jpeg")
