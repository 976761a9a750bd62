"""File utilities: signatures, hashes, output checks, atomic writes and temporary files."""

import errno
import hashlib
import os
import platform
import re
import secrets
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from harken.errors import UsageError

HASH_BLOCK_BYTES = 1 << 24
# It has a hash of the host name, because machines may share a directory but not process ids.
TEMPORARY_PREFIX = f"harken-{zlib.crc32(os.fsencode(platform.node())):08x}"
TIMESTAMP_RESOLUTION_SECONDS = 2  # FAT's, the coarsest of the common file systems.
_DISK_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class FileSignature(NamedTuple):
    """Metadata that changes with a file's content. Programs can reset the mtime, not the ctime."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    def is_settled(self, now: float) -> bool:
        """Return whether any write after the Unix time `now` would change the signature."""
        return now - self.ctime_ns / 1e9 > TIMESTAMP_RESOLUTION_SECONDS


def get_file_signature(path: str | Path) -> FileSignature | None:
    """Return the signature of `path`, or None if it is inaccessible or not a regular file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib is slow in bulk)
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileSignature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def compute_sha256(content: Path | bytes, on_progress: Callable[[int], None] | None = None) -> str:
    """Return the hexadecimal SHA-256 of `content`. Raise OSError if a file cannot be read.

    `on_progress` receives the number of bytes read so far, after each block of a file.
    """
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    sha256, byte_count = hashlib.sha256(), 0
    with content.open("rb") as file:
        while block := file.read(HASH_BLOCK_BYTES):
            sha256.update(block)
            if on_progress:
                on_progress(byte_count := byte_count + len(block))
    return sha256.hexdigest()


def compute_digest(*parts: object) -> str:
    """Return a hash of `repr(parts)` as 16 hexadecimal digits."""
    return compute_sha256(repr(parts).encode())[:16]


def get_cache_directory() -> Path:
    """Return HARKEN_CACHE, or else the platform's cache directory for this user."""
    directory = os.environ.get("HARKEN_CACHE") or platformdirs.user_cache_dir("harken")
    return Path(directory).expanduser()


def get_data_directory() -> Path:
    """Return HARKEN_DATA_DIR, or else the platform's data directory for this user.

    It holds the search index and enrolled sounds, is never evicted, and may not exist yet.
    """
    directory = os.environ.get("HARKEN_DATA_DIR") or platformdirs.user_data_dir("harken")
    return Path(directory).expanduser().absolute()


def check_output_file(target: Path, overwrite: bool) -> None:
    """Raise UsageError if `target` cannot be written, or has content and `overwrite` is false."""
    resolved_path = Path(os.path.realpath(target))
    if resolved_path.is_dir():
        raise UsageError(f"--out {target} is a directory. Name a file.")
    if resolved_path.is_file() and resolved_path.stat().st_size and not overwrite:
        raise UsageError(f"{target} already exists. Pass --overwrite, or another --out.")
    if not target.exists():
        check_output_directory(resolved_path.parent)


def check_output_directory(directory: Path, option: str = "--out") -> None:
    """Raise UsageError unless `directory`, or its nearest existing ancestor, is writable."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise UsageError(f"{ancestor} is not a writable directory. Choose another {option}.")


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `target` on success.

    As with `open`, a symlink is followed and a file keeps its permissions. Raises OSError, naming
    `target`, if the disk is full or read-only.
    """
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield target  # A pipe or a device, such as /dev/stdout, must not be replaced.
        return
    resolved_path = Path(os.path.realpath(target))
    try:
        (parent := resolved_path.parent).mkdir(parents=True, exist_ok=True)
        # A directory, because safetensors creates its own temporary file beside its output.
        temporary_directory = parent / f".{make_temporary_prefix(parent)}{secrets.token_hex(4)}"
        # On Windows, mode 700 sets an owner-only ACL, which the file would keep after its move.
        temporary_directory.mkdir(0o777 if os.name == "nt" else 0o700)
        try:
            yield (temporary_path := temporary_directory / "output")
            with suppress(OSError):
                shutil.copymode(resolved_path, temporary_path)
            try:
                temporary_path.replace(resolved_path)
            except OSError:
                # If another process created the same directory first, its copy is kept.
                if not (temporary_path.is_dir() and resolved_path.is_dir()):
                    raise
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    except Exception as error:
        if cause := find_disk_write_error(error):
            raise OSError(f"{target} could not be written ({cause}).") from error
        raise


def find_disk_write_error(error: Exception) -> str | None:
    """Return the system's message if `error` reports a full or read-only disk, or else None."""
    # Libraries written in Rust report the message, but no errno.
    return next((text for text in map(os.strerror, _DISK_WRITE_ERRNOS) if text in str(error)), None)


def make_temporary_prefix(directory: Path | None = None) -> str:
    """Return a name prefix by which a later run deletes the file if this process is killed.

    `directory`, by default the system's temporary directory, is first cleared of such files.
    """
    remove_stale_temporary_files(directory or Path(tempfile.gettempdir()))
    return f"{TEMPORARY_PREFIX}-{os.getpid()}-"


@cache  # One scan is enough, and a directory may be large.
def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files in `directory` of this machine's terminated processes."""
    name_pattern = re.compile(rf"\.?{TEMPORARY_PREFIX}-(\d{{1,9}})-\w{{8}}")
    for path in directory.glob(f"*{TEMPORARY_PREFIX}-*"):
        import psutil  # Only here, since most directories have no such files.

        if (match := name_pattern.fullmatch(path.name)) and not psutil.pid_exists(int(match[1])):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
