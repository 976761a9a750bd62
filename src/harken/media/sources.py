"""Repeatable, thread-safe access to the bytes of a path, a buffer or an open file."""

import io
import logging
import os
import stat
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from harken.errors import MediaError
from harken.files import FileSignature, get_file_signature, make_temporary_prefix
from harken.media.limits import MAX_STREAMED_GB

MediaSource = str | os.PathLike | bytes | BinaryIO
# A file that grew is compared with its earlier content at evenly spaced blocks (heuristic).
_SAMPLE_COUNT = 32
_SAMPLE_BYTES = 4096
# Recorders rewrite the size and duration fields of a header, of at most 8 bytes each.
_MAX_REWRITTEN_HEADER_BYTES = 32
_COPY_BLOCK_BYTES = 1 << 20
_SCAN_BLOCK_BYTES = 1 << 16
_ID3_HEADER_BYTES = 10  # Also the size of the optional footer (ID3v2.4, section 3).
_ID3_FOOTER_FLAG = 0x10


class ByteRange:
    """A file object over bytes `start` to `stop` of `file`.

    It has no `name`, which FFmpeg would interpret as a URL, a pattern or a format.
    """

    def __init__(self, file: BinaryIO, start: int, stop: int) -> None:
        self._file, self._start, self.size = file, start, max(0, stop - start)
        self.read_error: OSError | None = None
        file.seek(start)

    def read(self, byte_count: int = -1) -> bytes:
        """Return up to `byte_count` bytes. An I/O error sets `read_error` and returns none."""
        remaining = max(0, self.size - self.tell())
        try:
            return self._file.read(remaining if byte_count < 0 else min(byte_count, remaining))
        except OSError as error:
            self.read_error = error
            return b""

    def read_at(self, offset: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `offset`."""
        return self.read(byte_count) if self.seek(offset) >= 0 else b""

    def tell(self) -> int:
        """Return the position, relative to `start`."""
        return self._file.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Return the new position, or -1 for an invalid `offset`, as demuxers expect."""
        position = offset + {os.SEEK_CUR: self.tell(), os.SEEK_END: self.size}.get(whence, 0)
        try:
            return self._file.seek(self._start + position) - self._start if position >= 0 else -1
        except OSError, ValueError, OverflowError:
            return -1

    def find_trailing_zeros(self) -> int:
        """Return the offset from which every byte is zero: `size` if the last byte is not."""
        for stop in range(self.size, 0, -_SCAN_BLOCK_BYTES):
            start = max(0, stop - _SCAN_BLOCK_BYTES)
            if content := self.read_at(start, stop - start).rstrip(b"\0"):
                return start + len(content)
        return 0


class ReopenableSource:
    """A source that gives each reader its own handle on the same bytes, and collects warnings."""

    def __init__(self, source: MediaSource, *, log_warnings: bool = True) -> None:
        self.name = _get_source_name(source)
        self.content: Path | bytes
        self.warnings: list[str] = []
        self._log_warnings = log_warnings
        self._lock = threading.RLock()
        try:
            if isinstance(source, bytes | bytearray | memoryview):
                self.content = bytes(source)
            elif isinstance(source, str | os.PathLike):
                self.content = self._resolve_path(Path(source))
            else:
                self.content = self._resolve_file(source)
        except (OSError, ValueError) as error:
            raise self._convert_os_error(error) from error
        self._signature = self._get_signature()
        with self._open_content() as file:
            self.size = self._signature.size if self._signature else file.seek(0, os.SEEK_END)
            """The byte count at opening. Readers ignore bytes that are appended later."""
        self._samples = self._read_samples()
        if not self.size:
            raise self.create_error("is empty. Copy or download it again.")

    def open(self) -> BinaryIO:
        """Return a new file handle, or raise `MediaError` if the file changed or is unreadable."""
        self.check_unchanged()
        return self._open_content()

    @contextmanager
    def open_byte_range(self) -> Iterator[ByteRange]:
        """Yield the bytes after the ID3v2 tags, which can exceed FFmpeg's probe size.

        Raises `MediaError` on exit if a read failed or the file changed: FFmpeg treats both as a
        normal end of file.
        """
        with self.open() as file:
            content = ByteRange(file, _find_id3_end(ByteRange(file, 0, self.size)), self.size)
            try:
                yield content
            finally:
                if content.read_error:
                    raise self._convert_os_error(content.read_error) from content.read_error
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise `MediaError` if the file shrank or was edited. Add a warning if it only grew."""
        with self._lock:
            old, new = self._signature, self._get_signature()
            # The ctime is ignored, because chmod or a new hard link leaves the content intact.
            if not (old and new) or (new.size, new.mtime_ns) == (old.size, old.mtime_ns):
                return
            if new.size <= old.size or not self._has_original_prefix():
                raise self.create_error("has changed since it was opened. Start again with it.")
            self._signature = new
            self.add_warning("The file grew after it was opened: the appended part was not read.")

    def has_grown(self) -> bool:
        """Return whether the file is now larger than `size`."""
        signature = self._get_signature()
        return signature is not None and signature.size > self.size

    def create_error(self, problem: str) -> MediaError:
        """Return a one-line `MediaError` of the source's name followed by `problem`."""
        return MediaError(format_media_error(self.name, problem))

    def add_warning(self, sentence: str) -> None:
        """Append `sentence` to `warnings` once, and log it under the source's name."""
        with self._lock:
            if sentence in self.warnings:
                return
            self.warnings.append(sentence)
        if self._log_warnings:
            logging.getLogger("harken").warning(format_media_error(f"{self.name}:", sentence))

    def _has_original_prefix(self) -> bool:
        (old_header, *old_blocks), (header, *blocks) = self._samples, self._read_samples()
        changed_count = sum(old != new for old, new in zip(old_header, header, strict=False))
        return blocks == old_blocks and changed_count <= _MAX_REWRITTEN_HEADER_BYTES

    def _read_samples(self) -> list[bytes]:
        """Return the first block, then blocks spread over the rest of the first `size` bytes."""
        last_offset = max(_SAMPLE_BYTES, self.size - _SAMPLE_BYTES)
        stride = max(_SAMPLE_BYTES, self.size // _SAMPLE_COUNT)
        samples = []
        with self._open_content() as file:
            for offset in (0, *range(_SAMPLE_BYTES, last_offset, stride), last_offset):
                file.seek(offset)
                samples.append(file.read(max(0, min(_SAMPLE_BYTES, self.size - offset))))
        return samples

    def _get_signature(self) -> FileSignature | None:
        return get_file_signature(self.content) if isinstance(self.content, Path) else None

    def _open_content(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise self._convert_os_error(error) from error

    def _convert_os_error(self, error: OSError | ValueError) -> MediaError:
        if "://" in self.name:
            problem = "is a URL, not a file. Download it first."
        elif isinstance(error, FileNotFoundError) and Path(self.name).is_symlink():
            problem = "is a dangling symbolic link. Check that its drive is mounted."
        elif isinstance(error, FileNotFoundError):
            problem = "does not exist. Check the path."
        else:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            problem = f"cannot be read ({cause}). Check the file and its permissions."
        return self.create_error(problem)

    def _resolve_path(self, path: Path) -> Path:
        """Return the absolute path of a regular file with the content of `path`."""
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:  # Raises the cause if it cannot be listed.
                if any(entries):
                    raise self.create_error("is a directory. Name a video or audio file in it.")
            raise self.create_error("is an empty directory. Check that its drive is mounted.")
        if stat.S_ISFIFO(mode):
            with path.open("rb") as pipe:
                return self._copy_stream(pipe)
        if not stat.S_ISREG(mode):
            raise self.create_error("is a device, not a file. Name a video or audio file.")
        return path.absolute()

    def _resolve_file(self, file: BinaryIO) -> Path:
        """Return a path with the content of `file`, which the caller may close at any time."""
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            problem = "is not a path, bytes or a binary file. Open it with mode 'rb'."
            raise self.create_error(problem)
        if isinstance(file, io.BufferedReader) and isinstance(getattr(file, "name", None), str):
            path = Path(file.name)
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                return path.absolute()
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        return self._copy_stream(file)

    def _copy_stream(self, file: BinaryIO) -> Path:
        """Return a temporary copy of `file`, which is deleted with this object."""
        with tempfile.NamedTemporaryFile(prefix=make_temporary_prefix(), delete=False) as copy:
            path = Path(copy.name)
            weakref.finalize(self, path.unlink, missing_ok=True)
            while block := file.read(_COPY_BLOCK_BYTES):
                copy.write(block)
                if copy.tell() > MAX_STREAMED_GB * 10**9:
                    problem = f"is a stream of over {MAX_STREAMED_GB} GB. Pass a path."
                    raise self.create_error(problem)
        return path


def format_media_error(name: str, problem: str) -> str:
    """Return `name` and `problem` as one line, with `name` escaped if it is not printable."""
    return f"{name if name.isprintable() else repr(name)} {problem}"


def _get_source_name(source: MediaSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return "<bytes>"
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "<file>"


def _find_id3_end(content: ByteRange) -> int:
    offset = 0
    while (header := content.read_at(offset, _ID3_HEADER_BYTES))[:3] == b"ID3" and header[9:]:
        tag_size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[:5:-1]))
        offset += tag_size + _ID3_HEADER_BYTES * (2 if header[5] & _ID3_FOOTER_FLAG else 1)
    return offset
