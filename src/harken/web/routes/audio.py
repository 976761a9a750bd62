"""The OpenAI-compatible routes for transcription and translation."""

import json
import string
import zlib
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from harken.analysis.sound.hedging import format_sound_cue
from harken.analysis.spans import FULL_SPAN
from harken.analysis.speech.options import MAX_HOTWORD_CHARACTERS, SpeechKeywords, SpeechOptions
from harken.analysis.speech.transcript import LANGUAGE_NAMES
from harken.formats.speech_cues import get_separator
from harken.formats.subtitles import format_subtitles
from harken.records import Hearing, Speech
from harken.web import jobs
from harken.web.context import SSE_TYPE, ContextDependency, create_event_response, format_event
from harken.web.errors import ApiError

_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}, SSE_TYPE: {}}}}
_SEEK_FRAMES_PER_SECOND = 100  # Whisper counts `seek` in spectrogram frames.
type _Granularity = Literal["word", "segment"]

router = APIRouter(prefix="/v1/audio", tags=["OpenAI"])


class TranslationForm(BaseModel):
    """A file to translate into English. Other fields, such as `temperature`, are ignored."""

    file: UploadFile
    model: str = Field("harken", description="Any name. The server's `--speech-model` is used.")
    language: str = Field("", description="The spoken language, such as `de`.")
    prompt: str = Field(
        "", description=f"Names and terms to favour. The last {MAX_HOTWORD_CHARACTERS} characters."
    )
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    granularities: list[_Granularity] = Field([], alias="timestamp_granularities[]")
    timestamp_granularities: list[_Granularity] = Field([], description="The same, as curl has it.")


class TranscriptionForm(TranslationForm):
    """A file to transcribe. Other fields, such as `temperature`, are ignored."""

    languages: list[str] = Field([], alias="languages[]", description="One acts as `language`.")
    keywords: list[str] = Field([], alias="keywords[]", description="Appended to `prompt`.")
    stream: bool = Field(default=False, description="Reply with `transcript.text.*` events.")


class Transcription(BaseModel):
    """A transcript. The formats `verbose_json` and `diarized_json` add OpenAI's other fields."""

    text: str


@router.post(
    "/transcriptions", name="transcriptions", response_model=Transcription, responses=_RESPONSES
)
async def create_transcription(
    form: Annotated[TranscriptionForm, Form(media_type="multipart/form-data")],
    context: ContextDependency,
) -> Any:
    """Return the transcript of an audio or video file, which is not kept."""
    if len(form.languages) == 1:
        form.language = form.language or form.languages[0]
    form.prompt = ", ".join(filter(None, [form.prompt, *form.keywords]))
    function = await _create_job_function(form, context, translate=False)
    if form.stream:
        is_diarized = form.response_format == "diarized_json"
        return create_event_response(_format_events(context.stream_events(function), is_diarized))
    return _create_response(await context.run_job(function, stream=False), form, "transcribe")


@router.post(
    "/translations", name="translations", response_model=Transcription, responses=_RESPONSES
)
async def create_translation(
    form: Annotated[TranslationForm, Form(media_type="multipart/form-data")],
    context: ContextDependency,
) -> Any:
    """Return the speech of an audio or video file in English. The file is not kept."""
    function = await _create_job_function(form, context, translate=True)
    hearing = await context.run_job(function, stream=False)
    return _create_response(replace(hearing, language="en"), form, "translate")


async def _create_job_function(
    form: TranslationForm, context: ContextDependency, *, translate: bool
) -> jobs.JobFunction:
    """Store the file, and return a function that returns a Hearing without sound events."""
    keywords = SpeechKeywords(
        language=form.language.strip() or None,
        translate=translate,
        hotwords=form.prompt[-MAX_HOTWORD_CHARACTERS:] or None,  # Whisper too keeps the end.
    )
    SpeechOptions().override(**keywords)  # A streaming request still gets an HTTP error status.
    item = await context.add_temporary_upload(form.file.file, form.file.filename or "")

    def transcribe_item(_: jobs.TextCallback) -> Hearing:
        with item.open_recording(context.assistant, FULL_SPAN, None, **keywords) as recording:
            if not recording.media.has_audio:
                raise ApiError(400, f"{item.name} has no audio track.", "bad_media", "file")
            segments, language = recording.transcribe()
            duration = round(recording.media.duration, 3)
            warnings = recording.analysis.report_warnings()
        return Hearing(item.name, duration, True, [], segments, {}, language, warnings=warnings)

    return transcribe_item


def _create_response(hearing: Hearing, form: TranslationForm, task: str) -> Response:
    headers = {"Harken-Warnings": json.dumps(hearing.warnings)} if hearing.warnings else None
    text = "".join(_list_text_deltas(hearing))
    body: dict[str, Any] = {"text": text}
    match form.response_format:
        case "text":
            return Response(f"{text}\n", headers=headers, media_type="text/plain")
        case "srt" | "vtt":
            subtitles = format_subtitles(hearing, form.response_format, format_sound_cue)
            return Response(subtitles, headers=headers, media_type="text/plain")
        case "verbose_json":
            body |= {"task": task, "duration": hearing.duration}
            body["language"] = LANGUAGE_NAMES.get(hearing.language or "", "").lower()
            body["segments"] = [_format_segment(*pair) for pair in enumerate(hearing.speech)]
            if "word" in form.granularities + form.timestamp_granularities:
                body["words"] = [
                    {"word": word.text, "start": word.start, "end": word.end}
                    for segment in hearing.speech
                    for word in segment.words
                ]
        case "diarized_json":
            body |= {"task": task, "duration": hearing.duration}
            body["segments"] = [_format_speaker_segment(*p) for p in enumerate(hearing.speech)]
    body["usage"] = {"type": "duration", "seconds": hearing.duration}
    return JSONResponse(body, headers=headers)


def _list_text_deltas(hearing: Hearing) -> list[str]:
    """Return each segment's text, after the separator that its script needs."""
    texts = [segment.text for segment in hearing.speech]
    separators = ["", *map(get_separator, texts)]
    return [separator + text for separator, text in zip(separators, texts, strict=False)]


def _format_segment(index: int, segment: Speech) -> dict[str, Any]:
    content = segment.text.encode()
    return {
        "id": index,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "compression_ratio": len(content) / len(zlib.compress(content)),
        "avg_logprob": segment.mean_log_probability,
        "no_speech_prob": segment.no_speech_probability,
        "temperature": 0.0,  # Decoding is greedy.
        "seek": round(segment.start * _SEEK_FRAMES_PER_SECOND),
        "tokens": [],  # Typed clients require the field. A transcript does not keep token ids.
    }


def _format_speaker_segment(index: int, segment: Speech) -> dict[str, Any]:
    labels = dict(enumerate(string.ascii_uppercase, 1))
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{index}",
        "start": segment.start,
        "end": segment.end,
        "speaker": labels.get(segment.speaker or 0, str(segment.speaker or "unknown")),
        "text": segment.text,
    }


async def _format_events(
    events: AsyncIterator[jobs.JobEvent], is_diarized: bool
) -> AsyncIterator[str]:
    async for event in events:
        match event:
            case jobs.ProgressEvent():
                yield f": {event.stage}\n\n"
            case jobs.ResultEvent(hearing):
                deltas = _list_text_deltas(hearing)
                for index, delta in enumerate(deltas):
                    yield format_event({"type": "transcript.text.delta", "delta": delta})
                    if is_diarized:
                        yield format_event(_format_speaker_segment(index, hearing.speech[index]))
                fields = {"text": "".join(deltas), "warnings": hearing.warnings}
                yield format_event({"type": "transcript.text.done", **fields})
            case ApiError():
                yield format_event(event.body)
    yield "data: [DONE]\n\n"
