"""Parsing of OpenAI chat messages into a media file, a history and a question."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from harken.assistant.input_validation import MAX_QUESTION_CHARACTERS, has_words
from harken.web.errors import ApiError
from harken.web.store import compute_item_id

_MAX_TEXT_PART_LENGTH = 100_000  # Heuristic. The question itself has a lower limit.


def _create_error(message: str, code: str | None = None) -> ApiError:
    return ApiError(400, message, code, "messages")


@dataclass
class InlineMedia:
    """A base64-encoded file. `name` describes it in errors if the client sent no `filename`."""

    name: str
    encoded: str
    filename: str = ""

    @cached_property
    def id(self) -> str:
        """The item id. It depends on `filename`, so that a renamed copy keeps its own name."""
        namespace = self.filename.encode(errors="replace")
        return compute_item_id(self.encoded.encode(errors="replace"), namespace)

    def decode_content(self) -> io.BytesIO:
        """Return the file's bytes. Raise ApiError 400 if they are not valid base64."""
        try:
            return io.BytesIO(base64.b64decode("".join(self.encoded.split()), validate=True))
        except ValueError as error:
            message = f"{self.name} is not valid base64: {error}."
            raise _create_error(message, "bad_media") from None


@dataclass
class UploadReference:
    """The id of an earlier upload or of a library file."""

    id: str


def parse_data_url(name: str, url: str, filename: str = "") -> InlineMedia:
    """Return the file in the base64 data URL `url`. Raise ApiError 400 for any other URL."""
    # MediaRecorder's MIME type can contain a comma: video/webm;codecs=vp8,opus.
    header, separator, encoded = url.partition(";base64,")
    if header[:5].lower() != "data:" or not separator:
        raise _create_error(
            f"{name} must be a data URL, such as data:video/mp4;base64,AAAA. "
            "Harken does not open other URLs or paths.",
            "not_a_data_url",
        )
    return InlineMedia(name, encoded, filename)


def _parse_inline_data(name: str, data: str, filename: str = "") -> InlineMedia:
    """Return the file in `data`, which is bare base64 or a data URL."""
    if ":" in data[:10]:  # Base64 has no colon.
        return parse_data_url(name, data, filename)
    return InlineMedia(name, data, filename)


class Url(BaseModel):
    """A base64 data URL."""

    url: str


class Data(BaseModel):
    """An audio file."""

    data: str = Field(description="Base64. Its `format` is not needed.")


class File(BaseModel):
    """A file, by id or inline."""

    file_id: str | None = Field(None, description="An id from `POST /v1/media`.")
    file_data: str | None = Field(None, description="Base64, or a data URL.")
    filename: str | None = Field(None, description="Its name in results and warnings.")


class TextPart(BaseModel):
    """Text in a message."""

    type: Literal["text"]
    text: str = Field(max_length=_MAX_TEXT_PART_LENGTH)


class RefusalPart(BaseModel):
    """Another model's refusal in an assistant's message. It is ignored."""

    type: Literal["refusal"]


class VideoPart(BaseModel):
    """A video in a message."""

    type: Literal["video_url"]
    video_url: Url | str


class ImagePart(BaseModel):
    """An image in a message."""

    type: Literal["image_url"]
    image_url: Url | str


class AudioPart(BaseModel):
    """Audio in a message."""

    type: Literal["input_audio"]
    input_audio: Data


class AudioUrlPart(BaseModel):
    """Audio in a message, as vLLM's clients send it."""

    type: Literal["audio_url"]
    audio_url: Url | str


class FilePart(BaseModel):
    """Any media file in a message."""

    type: Literal["file"]
    file: File


_MediaPart = VideoPart | ImagePart | AudioPart | AudioUrlPart | FilePart
_Part = TextPart | RefusalPart | _MediaPart


class Message(BaseModel):
    """A chat message. The roles `tool` and `function` are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Annotated[_Part, Field(discriminator="type")]] | None = None


def _get_url(value: Url | str) -> str:
    return value if isinstance(value, str) else value.url


def _parse_media_part(part: _MediaPart) -> InlineMedia | UploadReference:
    match part:
        case VideoPart():
            return parse_data_url("The video", _get_url(part.video_url))
        case ImagePart():
            return parse_data_url("The image", _get_url(part.image_url))
        case AudioUrlPart():
            return parse_data_url("The audio", _get_url(part.audio_url))
        case AudioPart():
            return _parse_inline_data("The audio", part.input_audio.data)
    if part.file.file_id:
        return UploadReference(part.file.file_id)
    return _parse_inline_data("The file", part.file.file_data or "", part.file.filename or "")


def _get_parts(message: Message) -> list[_Part]:
    if isinstance(message.content, str):  # Not validated: the length limit is for explicit parts.
        return [TextPart.model_construct(type="text", text=message.content)]
    return message.content or []


def _join_text(parts: list[_Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, TextPart)).strip()


def parse_messages(
    messages: list[Message],
) -> tuple[InlineMedia | UploadReference, list[tuple[str, str]], str]:
    """Return the latest file, the (question, answer) turns since it was sent, and the question.

    For a file without text, the last system message is the question. Wordless turns are omitted.
    Raise ApiError 400 if there is no file or no final question, or if one turn has several files.
    """
    media: InlineMedia | UploadReference | None = None
    history: list[tuple[str, str]] = []
    question, instruction = None, ""
    for message in messages:
        if message.role in ("system", "developer"):
            instruction = _join_text(_get_parts(message)) or instruction
    dialogue = [message for message in messages if message.role in ("user", "assistant")]
    for role, group in groupby(dialogue, lambda message: message.role):
        parts = [part for message in group for part in _get_parts(message)]
        text = _join_text(parts)
        if role == "assistant":
            if question and has_words(question := question[:MAX_QUESTION_CHARACTERS]):
                history.append((question, text[:MAX_QUESTION_CHARACTERS]))
            question = None
            continue
        files = [_parse_media_part(part) for part in parts if isinstance(part, _MediaPart)]
        question = text or (instruction if files else "")
        if len({file.id for file in files}) > 1:
            raise _create_error("Send one file at a time. A video's own audio track is used.")
        if files and (media is None or files[-1].id != media.id):
            media, history = files[-1], []
    if question is None:
        raise _create_error("The last message must be the user's question.")
    if media is None:
        problem = "The messages contain no file. Add a video_url or an input_audio part."
        raise _create_error(problem, "no_media")
    return media, history, question
