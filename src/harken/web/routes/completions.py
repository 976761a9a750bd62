"""The OpenAI-compatible routes: chat completions and models."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import chain
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from harken.assistant.engine import Harken
from harken.assistant.input_validation import replace_surrogates
from harken.web import jobs
from harken.web.context import SSE_RESPONSES, ContextDependency, create_event_response, format_event
from harken.web.errors import ApiError
from harken.web.routes import add_body_example
from harken.web.routes.media import MAX_REQUEST_TURNS, ExplainedAnswer, create_answer_function
from harken.web.routes.messages import Message, UploadReference, parse_messages

_MODEL_ID = "harken"
_MAX_MESSAGES = 10 * MAX_REQUEST_TURNS  # Heuristic. Only the latest turns are used.
# The header of 8-bit audio at 8 kHz, and 301 samples of silence.
_SILENT_WAV = "UklGRlEBAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YS0BAACA" + "gICA" * 100
_EXAMPLE = {
    "role": "user",
    "content": [
        {"type": "input_audio", "input_audio": {"data": _SILENT_WAV, "format": "wav"}},
        {"type": "text", "text": "What do you hear?"},
    ],
}

router = APIRouter(prefix="/v1", tags=["OpenAI"])


class Model(BaseModel):
    """A model that requests can name."""

    id: str = _MODEL_ID
    object: Literal["model"] = "model"
    created: int = int(time.time())
    owned_by: str = _MODEL_ID


class Models(BaseModel):
    """The list of models."""

    object: Literal["list"] = "list"
    data: list[Model]


class StreamOptions(BaseModel):
    """Options for a streamed completion."""

    include_usage: bool | None = None


class ResponseFormat(BaseModel):
    """The answer's format. Only text is supported."""

    type: Literal["text"]


class CompletionBody(BaseModel):
    """A chat request. Other fields, such as `temperature`, are ignored: decoding is greedy."""

    model_config = ConfigDict(json_schema_extra=add_body_example)

    model: str = Field(_MODEL_ID, max_length=200, json_schema_extra={"enum": [_MODEL_ID]})
    messages: list[Message] = Field(min_length=1, max_length=_MAX_MESSAGES, examples=[[_EXAMPLE]])
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = Field(None, max_length=100)
    n: Literal[1] | None = None
    response_format: ResponseFormat | None = None


class Reply(BaseModel):
    """The assistant's message."""

    role: Literal["assistant"] = "assistant"
    content: str


class Choice(BaseModel):
    """The only choice of a completion."""

    index: int = 0
    message: Reply
    finish_reason: Literal["stop", "length"]


class Usage(BaseModel):
    """Token counts, by SmolVLM2's tokenizer."""

    prompt_tokens: int = Field(description="The question and the earlier turns, without media.")
    completion_tokens: int
    total_tokens: int


class _CompletionHeader(BaseModel):
    """The fields that a completion and its chunks have in common."""

    id: str = Field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    created: int = Field(default_factory=lambda: int(time.time()))
    model: str = _MODEL_ID


class Completion(_CompletionHeader):
    """A chat completion."""

    object: Literal["chat.completion"] = "chat.completion"
    choices: list[Choice]
    usage: Usage
    harken: ExplainedAnswer = Field(description="The complete answer, with its evidence.")


@router.get("/models", name="models")
async def list_models() -> Models:
    """Return the only model, `harken`."""
    return Models(data=[Model()])


@router.get("/models/{name}", name="model")
async def get_model(name: str) -> Model:
    """Return the model `harken`, or status 404 for any other name."""
    if name != _MODEL_ID:
        message = f'The model {name[:100]!r} does not exist. Use "{_MODEL_ID}".'
        raise ApiError(404, message, "model_not_found", "model")
    return Model()


@router.post(
    "/chat/completions", name="chat_completions", response_model=Completion, responses=SSE_RESPONSES
)
async def create_completion(body: CompletionBody, context: ContextDependency) -> Any:
    """Return the answer to the last message, about the latest file in the messages."""
    await get_model(body.model)
    media, history, question = await asyncio.to_thread(parse_messages, body.messages)
    if isinstance(media, UploadReference) or media.id in context.store.items:
        item = context.get_item(media.id)
    else:
        content, name = await asyncio.to_thread(media.decode_content), media.filename or media.name
        item = context.pin_item(await context.store.add_upload(content, name, media.id))
    generate_answer = create_answer_function(context.assistant, item, question, history)
    texts = [question, *chain.from_iterable(history[-MAX_REQUEST_TURNS:])]
    function = partial(_generate_completion, context.assistant, generate_answer, body, texts)
    if not body.stream:
        return await context.run_job(function, stream=False)
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    return create_event_response(_format_chunks(context.stream_events(function), include_usage))


def _generate_completion(
    assistant: Harken,
    generate_answer: jobs.JobFunction,
    body: CompletionBody,
    prompt_texts: list[str],
    emit_text: jobs.TextCallback,
) -> Completion:
    """Return the answer, truncated at the token limit or the first stop sequence of `body`."""
    max_tokens = body.max_completion_tokens or body.max_tokens
    stops = list(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop or ()))
    tokenizer = assistant.models.tokenizer
    tokens: list[str] = []

    def collect_sentence(sentence: str) -> None:
        for token in tokenizer.split_text(sentence):
            tokens.append(token)
            # Any token could begin a stop sequence, so the text is buffered if there is one.
            emit_text("" if stops or (max_tokens and len(tokens) > max_tokens) else token)

    answer = generate_answer(collect_sentence)
    token_count, text = len(tokens[:max_tokens]), "".join(tokens[:max_tokens])
    stop_index = min((text.index(stop) for stop in stops if stop in text), default=None)
    message = Reply(content=text[:stop_index])
    if stops:
        emit_text(message.content)
    is_truncated = stop_index is None and token_count < len(tokens)
    choice = Choice(message=message, finish_reason="length" if is_truncated else "stop")
    if stop_index is not None:
        token_count = len(tokenizer.encode(message.content))
    prompt_count = sum(len(tokenizer.encode(replace_surrogates(text))) for text in prompt_texts)
    usage = Usage(
        prompt_tokens=prompt_count,
        completion_tokens=token_count,
        total_tokens=prompt_count + token_count,
    )
    return Completion(choices=[choice], usage=usage, harken=answer)


async def _format_chunks(
    events: AsyncIterator[jobs.JobEvent], include_usage: bool
) -> AsyncIterator[str]:
    header = _CompletionHeader().model_dump() | {"object": "chat.completion.chunk"}

    def format_chunk(delta: dict[str, str], finish_reason: str | None = None, **extra: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return format_event({**header, "choices": [choice], **extra})

    yield format_chunk({"role": "assistant", "content": ""})
    async for event in events:
        match event:
            case jobs.ProgressEvent():
                yield f": {event.stage}\n\n"
            case jobs.TextEvent(text) if text:
                yield format_chunk({"content": text})
            case jobs.ResultEvent(result):
                yield format_chunk({}, result.choices[0].finish_reason, harken=result.harken)
                if include_usage:
                    yield format_event({**header, "choices": [], "usage": result.usage})
            case ApiError():
                yield format_event(event.body)
    yield "data: [DONE]\n\n"
