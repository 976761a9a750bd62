"""Validation of a request's Host, Origin, API key and body size, and concurrency limiting."""

import asyncio
import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harken.web.errors import ApiError
from harken.web.settings import MEGABYTE, AccessPolicy, Limits

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob: data:; media-src 'self' blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestValidationMiddleware:
    """Rejects a request before its body is read, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, access_policy: AccessPolicy, limits: Limits) -> None:
        self.app, self.access_policy, self.limits = app, access_policy, limits
        self.active_request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request to the application, or send a 401, 403, 413 or 429 response."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        headers, path, is_post = Headers(scope=scope), scope["path"], scope["method"] == "POST"
        body = _LimitedBody(receive, path, self.limits)
        try:
            self._validate_origin(headers)
            if expected_key := self.access_policy.get_required_key(path):
                self._validate_key(headers, expected_key)
            body.validate_size(int(headers.get("content-length", "0").partition(",")[0]))
            if is_post and self.active_request_count >= self.limits.max_active_requests:
                raise ApiError(429, f"{self.active_request_count} requests are active. Retry soon.")
        except ApiError as error:
            return await error.create_response()(scope, receive, send_with_headers)
        self.active_request_count += is_post
        try:
            await self.app(scope, body.receive_message, send_with_headers)
        finally:
            self.active_request_count -= is_post

    def _validate_origin(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._is_host_allowed(host):
            message = f"The Host {host[:100]!r} is not allowed. To allow it, use --allow-host NAME."
            raise ApiError(403, message, "host_not_allowed")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            message = "Cross-origin requests are not allowed: the Origin must match the Host."
            raise ApiError(403, message, "other_origin")

    def _is_host_allowed(self, host: str) -> bool:
        """Prevent DNS rebinding, which works with a host name but not with an IP address."""
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
            return (
                hostname in self.access_policy.allowed_hosts
                or ip_address(hostname).is_loopback
                or self.access_policy.api_key is not None
            )
        except ValueError:
            return False

    def _validate_key(self, headers: Headers, expected_key: str) -> None:
        scheme, _, received_key = headers.get("authorization", "").partition(" ")
        is_match = hmac.compare_digest(received_key.strip().encode(), expected_key.encode())
        if scheme.lower() != "bearer" or not is_match:
            message = 'The API key is missing or wrong. Send it as "Authorization: Bearer KEY".'
            if expected_key == self.access_policy.library_key:
                message += " The server printed it after #key=. HARKEN_API_KEY sets a fixed one."
            raise ApiError(401, message, "invalid_api_key")


class _LimitedBody:
    """Enforces the size limit while receiving, because a chunked body has no Content-Length."""

    def __init__(self, receive: Receive, path: str, limits: Limits) -> None:
        self._receive, self.received_byte_count = receive, 0
        self.read_timeout_seconds: float | None = limits.read_timeout_seconds
        upload_limit = limits.max_upload_bytes, "Send a smaller file, or raise --max-upload-mb"
        self.max_bytes, self.hint = {
            "/v1/media": upload_limit,
            "/v1/audio/transcriptions": upload_limit,
            "/v1/audio/translations": upload_limit,
            "/v1/chat/completions": (limits.max_chat_bytes, "Upload the file to /v1/media instead"),
        }.get(path, (limits.max_json_bytes, "Split it into several requests"))

    def validate_size(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            message = f"The body is too large: the size limit is {self.max_bytes / MEGABYTE:g} MB."
            raise ApiError(413, f"{message} {self.hint}.", "too_large")

    async def receive_message(self) -> Message:
        try:
            async with asyncio.timeout(self.read_timeout_seconds):
                message = await self._receive()
        except TimeoutError:
            raise ApiError(
                408,
                f"Timed out reading the request body: no data for {self.read_timeout_seconds:g} s "
                f"after {self.received_byte_count} bytes. Retry the request.",
            ) from None
        if not message.get("more_body"):
            self.read_timeout_seconds = None  # Only `http.disconnect` can follow.
        self.received_byte_count += len(message.get("body", b""))
        self.validate_size(self.received_byte_count)
        return message
