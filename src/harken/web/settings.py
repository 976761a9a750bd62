"""The server's resource limits and access policy."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass

from harken.errors import UsageError

MEGABYTE = 10**6


@dataclass(frozen=True)
class Limits:
    """Resource limits. The defaults are heuristic, and are documented in docs/limits.md."""

    max_upload_bytes: int = 4000 * MEGABYTE
    max_chat_bytes: int = 128 * MEGABYTE  # A chat request embeds its media, and is held in memory.
    max_json_bytes: int = 4 * MEGABYTE
    max_stored_bytes: int = 20_000 * MEGABYTE
    max_item_count: int = 256
    max_recording_count: int = 16  # Items whose analysis stays in memory.
    max_active_requests: int = 16  # POST requests that are being received, queued or processed.
    idle_timeout_seconds: float = 3600  # From an upload's last use to its deletion.
    read_timeout_seconds: float = 60  # Between two chunks of a request body.


@dataclass(frozen=True)
class AccessPolicy:
    """The host names that the server accepts, and the keys that it requires."""

    api_key: str | None = None
    allowed_hosts: frozenset[str] = frozenset({"localhost"})  # In lower case.
    library_key: str | None = None  # Required by the library's routes if there is no `api_key`.

    def get_required_key(self, path: str) -> str | None:
        """Return the key that a request for `path` must send, or None if it needs none."""
        if path.startswith(("/v1/find", "/v1/index", "/v1/library")):
            return self.api_key or self.library_key
        return self.api_key if path.startswith("/v1/") else None


def create_access_policy(
    host: str, api_key: str | None, allow_hosts: Iterable[str]
) -> AccessPolicy:
    """Return the policy for `serve`'s arguments. Raise UsageError if `api_key` is not ASCII."""
    api_key = (api_key or "").strip() or None
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise UsageError("The API key is sent in an HTTP header, so it must be printable ASCII.")
    hosts = {"localhost", host, *allow_hosts}
    if api_key:
        hosts |= {socket.gethostname(), f"{socket.gethostname()}.local"}
    return AccessPolicy(api_key, frozenset(name.lower() for name in hosts))
