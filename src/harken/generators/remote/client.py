"""A chat client for an OpenAI-compatible server, with retries and detection of image support."""

import base64
import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ipaddress import ip_address
from time import sleep
from typing import Any

import httpx2
from PIL import Image
from pydantic import BaseModel, ValidationError

from harken.errors import ModelError, UsageError
from harken.locking import locked_cached_property
from harken.media import Frame
from harken.progress import report_progress

# All values are heuristic.
_DEFAULT_TIMEOUT_SECONDS = 180  # A server on a CPU first loads its model, and reads the prompt.
_CONNECT_TIMEOUT_SECONDS = 10
_RETRY_DELAYS_SECONDS = (0.5, 1.0, 2.0)
_MAX_RETRY_AFTER_SECONDS = 30
_MAX_TOKENS = 1024  # A reasoning model thinks first.
_MAX_REPLY_CHARACTERS = 32 * _MAX_TOKENS
_MAX_DETAIL_LENGTH = 200
_PROBE_IMAGE_SIDE = 64

_STAGE = "Asking the model"
_HINTS = {
    401: "Check HARKEN_MODEL_API_KEY.",
    403: "Check HARKEN_MODEL_API_KEY.",
    404: "Check --model, and that --api-base ends in /v1.",
}
_IMAGE_ERROR = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
_REASONING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
type Message = dict[str, Any]


class _Content(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    delta: _Content | None = None
    message: _Content | None = None  # From a server that ignores `stream`.
    finish_reason: str | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] = []
    error: Any = None


class _RequestError(Exception):
    """One failed attempt. Its message completes "The model NAME at URL ..."."""

    def __init__(self, problem: str, *, is_transient: bool, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.is_transient, self.retry_after = is_transient, retry_after


class _ImageRejectedError(Exception):
    """The server refused a request that has an image."""


class ChatClient:
    """The model `model` at `api_base`. Raises UsageError for an invalid argument or variable."""

    def __init__(self, api_base: str, model: str) -> None:
        self.model, self._url = model, _parse_api_base(api_base)
        self._api_key = os.environ.get("HARKEN_MODEL_API_KEY", "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise UsageError("HARKEN_MODEL_API_KEY is sent in a header: use printable ASCII.")
        self._timeout_seconds = _read_timeout()

    @property
    def remote_host(self) -> str | None:
        """The server's host name, or None if it is on loopback."""
        return None if _is_loopback(self._url.host) else self._url.host

    def complete_chat(self, messages: Sequence[Message]) -> tuple[str, bool]:
        """Return the reply without any reasoning, and whether it was truncated.

        Raises ModelError after a timeout, a rejection, or four transient failures.
        """
        return self._send_with_retries(messages, is_probe=False)

    @locked_cached_property
    def accepts_images(self) -> bool:
        """Whether the model reads images, found without sending a frame. Raises ModelError."""
        # Ollama lists a model's capabilities. Other servers reject an image that they cannot read.
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError), self._open() as http:
            response = http.post(self._url.join("../api/show"), json={"model": self.model})
            return "vision" in response.raise_for_status().json()["capabilities"]
        blank_frame = Frame(0, Image.new("RGB", (_PROBE_IMAGE_SIDE, _PROBE_IMAGE_SIDE)))
        parts = [create_image_part(blank_frame), {"type": "text", "text": "Reply with OK."}]
        try:
            self._send_with_retries([{"role": "user", "content": parts}], is_probe=True)
        except _ImageRejectedError:
            return False
        return True

    def _open(self) -> httpx2.Client:
        connect_seconds = min(_CONNECT_TIMEOUT_SECONDS, self._timeout_seconds)
        return httpx2.Client(
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=httpx2.Timeout(self._timeout_seconds, connect=connect_seconds),
            trust_env=not _is_loopback(self._url.host),  # HTTP_PROXY would get the evidence.
        )

    def _send_with_retries(
        self, messages: Sequence[Message], *, is_probe: bool
    ) -> tuple[str, bool]:
        delays = list(_RETRY_DELAYS_SECONDS)
        while True:
            report_progress(_STAGE, 0)
            try:
                return self._send_request(messages, is_probe=is_probe)
            except _RequestError as error:
                can_retry = error.is_transient and error.retry_after <= _MAX_RETRY_AFTER_SECONDS
                if not (can_retry and delays):
                    raise self._create_error(str(error), has_retried=not delays) from None
                sleep(max(delays.pop(0), error.retry_after))

    def _send_request(self, messages: Sequence[Message], *, is_probe: bool) -> tuple[str, bool]:
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": 1 if is_probe else _MAX_TOKENS,
            "stream": True,
        }
        url = self._url.join("chat/completions")
        try:
            with self._open() as http, http.stream("POST", url, json=body) as response:
                if not response.is_success:
                    raise self._convert_status(response, is_probe=is_probe)
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    return self._join_chunks([response.read().decode(errors="replace"), "[DONE]"])
                return self._join_chunks(event.data for event in httpx2.EventSource(response))
        except httpx2.ReadTimeout:  # Another attempt would take as long.
            problem = f"timed out after {self._timeout_seconds:g} s. Raise HARKEN_MODEL_TIMEOUT."
            raise _RequestError(problem, is_transient=False) from None
        except httpx2.HTTPError as error:
            problem = f"had a connection error: {error}. Check the server, and --api-base."
            raise _RequestError(problem, is_transient=True) from None

    def _join_chunks(self, events: Iterable[str]) -> tuple[str, bool]:
        text = ""
        for data in filter(None, events):
            report_progress(_STAGE, 0)  # Allows cancellation.
            if data == "[DONE]":
                return _REASONING.sub("", text).strip(), False
            try:
                chunk = _Chunk.model_validate_json(data)
            except ValidationError:
                problem = f"sent no chat completion, but {self._format_detail(data)}."
                raise _RequestError(f"{problem} {_HINTS[404]}", is_transient=True) from None
            if chunk.error:
                problem = f"reported an error: {self._format_detail(str(chunk.error))}."
                raise _RequestError(problem, is_transient=True)
            for choice in chunk.choices[:1]:
                text += (choice.delta or choice.message or _Content()).content or ""
                if choice.finish_reason or len(text) > _MAX_REPLY_CHARACTERS:
                    is_truncated = choice.finish_reason in ("length", None)
                    return _REASONING.sub("", text).strip(), is_truncated
        raise _RequestError("ended its stream before the end of the reply.", is_transient=True)

    def _convert_status(self, response: httpx2.Response, *, is_probe: bool) -> Exception:
        status, text = response.status_code, next(response.iter_text(), "")
        # llama.cpp rejects an image with status 500, and vLLM with 400.
        if is_probe and (
            status in (400, 415, 422) or (status == 500 and _IMAGE_ERROR.search(text))
        ):
            return _ImageRejectedError()
        retry_after = response.headers.get("retry-after", "")
        return _RequestError(
            f"returned status {status}: {self._format_detail(text)}. {_HINTS.get(status, '')}",
            is_transient=status in (408, 429) or status >= 500,
            retry_after=float(retry_after) if retry_after.isdecimal() else 0,
        )

    def _format_detail(self, text: str) -> str:
        text = text.replace(self._api_key, "KEY") if self._api_key else text
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_MAX_DETAIL_LENGTH]

    def _create_error(self, problem: str, *, has_retried: bool) -> ModelError:
        url = self._url.copy_with(userinfo=b"")
        attempts = f", in the last of {len(_RETRY_DELAYS_SECONDS) + 1} attempts," * has_retried
        return ModelError(f"The model {self.model} at {url}{attempts} {problem}".strip())


def create_image_part(frame: Frame) -> Message:
    """Return `frame` as a content part of a chat message."""
    url = f"data:image/jpeg;base64,{base64.b64encode(frame.encode_jpeg()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _parse_api_base(text: str) -> httpx2.URL:
    """Return the URL with a final slash. A bare origin gets the path /v1/."""
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not url.query:
            path = url.path.rstrip("/").removesuffix("/chat/completions")
            return url.copy_with(path=f"{path or '/v1'}/")
    raise UsageError("--api-base must be a URL without a query, such as http://localhost:11434/v1.")


def _read_timeout() -> float:
    text = os.environ.get("HARKEN_MODEL_TIMEOUT") or str(_DEFAULT_TIMEOUT_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UsageError(f"HARKEN_MODEL_TIMEOUT={text!r:.40} is not a positive number of seconds.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"
