"""The media files that clients refer to by id: uploads, and files in the `--library` directory."""

import asyncio
import hmac
import math
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Unpack

from harken.analysis.recording import Recording
from harken.analysis.spans import Span
from harken.analysis.speech.options import SpeechKeywords
from harken.assistant.conversation import Conversation
from harken.assistant.engine import Harken
from harken.assistant.input_validation import replace_surrogates
from harken.errors import MediaError, UsageError
from harken.files import get_file_signature
from harken.formats.timestamps import format_timestamp
from harken.media import Media
from harken.web.errors import ApiError
from harken.web.settings import Limits

_ID_BYTES = 16  # 128 bits, so that ids cannot be guessed.
_ID_SECRET = secrets.token_bytes(32)
_MAX_NAME_LENGTH = 255  # NAME_MAX of common file systems.
_EVICTION_PASSES_PER_TIMEOUT = 60  # Heuristic: one pass a minute with the default limits.
_MAX_FRAME_SIDE = 640  # Heuristic.
# An answer's frame times are rounded to 0.01 s, possibly to just before the frame.
_MAX_ROUNDING_ERROR_SECONDS = 0.005


def compute_item_id(content: bytes, namespace: bytes = b"") -> str:
    """Return an id that is stable within this process, but cannot be derived from `content`."""
    return hmac.digest(_ID_SECRET + namespace, content, "sha256")[:_ID_BYTES].hex()


@dataclass(eq=False)
class MediaItem:
    """A file, with its in-memory analysis and its latest conversation."""

    id: str
    path: Path
    name: str
    uploaded_bytes: int | None  # None for a library file, which is never deleted.
    recording: Recording | None = None
    # At most one entry, keyed by its span and its (question, answer) turns.
    conversations: dict[tuple[Span, tuple], Conversation] = field(default_factory=dict)
    pin_count: int = 0
    last_used_at: float = field(default_factory=time.monotonic)

    @property
    def playback_id(self) -> str:
        """The id for `/play`, which needs no key. An upload's own id appears in the page's URL."""
        if self.uploaded_bytes is None:
            return self.id
        return compute_item_id(self.id.encode(), b"playback")

    def redact_path(self, message: str) -> str:
        """Return `message` with the server's path replaced by the name that clients use."""
        return message.replace(repr(str(self.path)), self.name).replace(str(self.path), self.name)

    @contextmanager
    def convert_media_errors(self) -> Iterator[None]:
        """Raise ApiError 400, with the path redacted, for a MediaError in the block."""
        try:
            yield
        except MediaError as error:
            raise ApiError(400, self.redact_path(str(error)), "bad_media") from None

    def encode_frame(self, seconds: float, *, clamp_time: bool = True) -> bytes:
        """Return the frame at `seconds` as a JPEG.

        Raise ApiError 400 if there is no picture or, without `clamp_time`, if it ends earlier.
        """
        with self.convert_media_errors():
            media = Media(self.path, log_warnings=False)
            if not clamp_time and seconds > math.ceil(media.duration):
                end, time = format_timestamp(media.duration), format_timestamp(seconds)
                raise media.create_error(f"ends at {end}, before the time {time}.")
            frames = media.frames([seconds + _MAX_ROUNDING_ERROR_SECONDS], _MAX_FRAME_SIDE)
        if not frames:
            raise ApiError(400, f"{self.name} has no picture.", "bad_media")
        return frames[0].encode_jpeg()

    @contextmanager
    def open_recording(
        self,
        assistant: Harken,
        span: Span,
        track: int | None,
        **speech_keywords: Unpack[SpeechKeywords],
    ) -> Iterator[Recording]:
        """Yield `span` of the recording, within `convert_media_errors`."""
        speech_options = assistant.models.analysers.speech_options.override(**speech_keywords)
        with self.convert_media_errors():
            if (
                not self.recording
                or self.recording.analysis.source.track != track
                or self.recording.analysis.analysers.speech_options != speech_options
            ):
                is_library_file = self.uploaded_bytes is None  # Uploads bypass the disk cache.
                self.recording = assistant.open_recording(
                    self.path,
                    remember=is_library_file,
                    track=track,
                    name=self.name,
                    **speech_keywords,
                )
                self.conversations = {}
            yield self.recording.select_span(span)


class MediaStore:
    """The items in use, with LRU eviction. Only the event loop's thread modifies `items`."""

    def __init__(self, directory: Path, limits: Limits) -> None:
        self.directory, self.limits = directory, limits
        self.items: dict[str, MediaItem] = {}

    async def add_upload(self, content: BinaryIO, name: str, item_id: str = "") -> MediaItem:
        """Return an item for `content`. Raise ApiError if it cannot be stored or decoded."""
        name = "".join(filter(str.isprintable, name))[-_MAX_NAME_LENGTH:] or "The file"
        path = self.directory / secrets.token_hex(_ID_BYTES)  # `name` is never part of a path.
        item = MediaItem(item_id or secrets.token_hex(_ID_BYTES), path, name, 0)
        try:
            await asyncio.to_thread(_write_upload, content, item)
            return self.items.setdefault(item.id, item)
        finally:
            if self.items.get(item.id) is not item:
                item.path.unlink(missing_ok=True)

    @contextmanager
    def pin_item(self, item: MediaItem) -> Iterator[MediaItem]:
        """Yield the stored item with the id of `item`, protected from expiry and eviction."""
        item = self.items.setdefault(item.id, item)
        item.pin_count += 1
        try:
            yield item
        finally:
            item.pin_count -= 1
            item.last_used_at = time.monotonic()
            self._evict_items()

    def find_playable_upload(self, playback_id: str) -> MediaItem | None:
        """Return the upload with `playback_id`, or None."""
        uploads = (item for item in self.items.values() if item.uploaded_bytes is not None)
        return next((item for item in uploads if item.playback_id == playback_id), None)

    def remove_item(self, item: MediaItem) -> None:
        """Remove `item`, and delete its file if it is an upload."""
        self.items.pop(item.id, None)
        if item.uploaded_bytes is not None:
            with suppress(OSError):  # Windows cannot unlink an open file; it is deleted at exit.
                item.path.unlink()

    async def evict_periodically(self) -> None:
        """Remove expired items until the task is cancelled."""
        while True:
            await asyncio.sleep(self.limits.idle_timeout_seconds / _EVICTION_PASSES_PER_TIMEOUT)
            self._evict_items()

    def _evict_items(self) -> None:
        limits, stored_bytes = self.limits, 0
        # Pinned items first, then the most recently used.
        items = sorted(
            self.items.values(), key=lambda item: (not item.pin_count, -item.last_used_at)
        )
        for item in [item for item in items if item.recording][limits.max_recording_count :]:
            if not item.pin_count:
                item.recording, item.conversations = None, {}
        for rank, item in enumerate(items):
            stored_bytes += item.uploaded_bytes or 0
            if not item.pin_count and (
                rank >= limits.max_item_count
                or (rank > 0 and stored_bytes > limits.max_stored_bytes)
                or time.monotonic() - item.last_used_at > limits.idle_timeout_seconds
            ):
                self.remove_item(item)


def _write_upload(content: BinaryIO, item: MediaItem) -> None:
    try:
        with item.path.open("wb") as file:
            shutil.copyfileobj(content, file)
            item.uploaded_bytes = file.tell()
    except OSError as error:
        raise ApiError(507, f"The server cannot store the file: {error.strerror}.") from error
    with item.convert_media_errors():
        # A file that is truncated after its header opens without error.
        media = Media(item.path, log_warnings=False)
        if next(media.sound(), None) is None and not media.frames([0], longest_side=16):
            raise MediaError(f"{item.name} has no sound or picture. Check that it plays.")


class MediaLibrary:
    """The `--library` directory. Clients can access only the files that a search returned."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise UsageError(f"The library {directory} is not a directory. Check the path.")
        self.directory = directory.resolve()
        self.name = replace_surrogates(self.directory.name)
        self._namespace = secrets.token_bytes(_ID_BYTES)
        self._paths_by_id: dict[str, Path] = {}

    def create_item(self, path: Path) -> MediaItem:
        """Return an item for `path`. An edit changes its id, so no stale analysis is reused."""
        version = ascii((str(path), get_file_signature(path))).encode()
        relative_path = replace_surrogates(path.relative_to(self.directory).as_posix())
        name = self.name if path == self.directory else relative_path
        return MediaItem(compute_item_id(version, self._namespace), path, name, None)

    def register_file(self, path: Path) -> MediaItem:
        """Return the item for a search result, and make it accessible by its id."""
        item = self.create_item(path)
        self._paths_by_id[item.id] = path
        return item

    def get_item(self, item_id: str) -> MediaItem | None:
        """Return a registered item, or None if it is unknown or its file has changed."""
        path = self._paths_by_id.get(item_id)
        if not (path and path.is_file() and self._contains_path(path)):
            return None
        return item if (item := self.create_item(path)).id == item_id else None

    def resolve_item(self, name: str) -> MediaItem:
        """Return the item for the path `name`. Raise ApiError 404 unless it is a file inside."""
        with suppress(OSError, ValueError):
            path = Path(os.path.normpath(self.directory / name))
            # The lexical check comes first, because resolving a UNC path opens a connection.
            if path.is_relative_to(self.directory) and self._contains_path(path) and path.is_file():
                return self.create_item(path)
        message = f"The library has no file {name[:_MAX_NAME_LENGTH]!r}. Use a name from a search."
        raise ApiError(404, message, "media_not_found")

    def _contains_path(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.directory)
