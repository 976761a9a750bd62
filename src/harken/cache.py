"""The disk cache, with least-recently-used eviction.

An entry is either a file or a directory. A file is safetensors compressed with zlib, whose checksum
detects corruption. A directory has a manifest with the checksums of its files.
"""

import json
import math
import os
import shutil
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from harken.files import (
    compute_digest,
    compute_sha256,
    get_cache_directory,
    get_file_signature,
    remove_stale_temporary_files,
    write_atomically,
)
from harken.locking import get_lock

DISK_BLOCK_BYTES = 4096  # The default block size of ext4, APFS and NTFS.
_MANIFEST_NAME = "seal.json"
_HEADROOM_FRACTION = 0.05  # Heuristic. Eviction frees this much extra, so that scans are rare.
_MAX_LABEL_BYTES = 10**8  # Heuristic. One classifier's entries take under 4 MB.
_MAX_CONVERSION_BYTES = 5 * 10**9  # Heuristic. The default models take about 1 GB.
_MAX_TRAINING_BYTES = 40 * 10**9  # Heuristic. The default sound classifier's scenes take 11 GB.

type CacheEntry = Mapping[str, Any]
"""NumPy arrays and JSON values, by name."""


class Cache(ABC):
    """A mapping from keys, which are identified by their `repr`, to entries."""

    @abstractmethod
    def get(self, *key: object) -> CacheEntry | None:
        """Return the entry for `key`, or None on a miss."""

    @abstractmethod
    def put(self, entry: CacheEntry, *key: object) -> None:
        """Store `entry` under `key`, if possible."""

    def get_or_compute(self, compute: Callable[[], CacheEntry], *key: object) -> CacheEntry:
        """Return the entry for `key`. On a miss, store and return `compute()`."""
        if (entry := self.get(*key)) is None:
            self.put(entry := compute(), *key)
        return entry


class DiskCache(Cache):
    """A cache that processes may share. A `max_bytes` of 0 disables `get` and `put`.

    `version` is part of every key. An entry's `group` is the prefix of its file name, by which
    related entries are listed.
    """

    def __init__(self, directory: Path, max_bytes: int, version: int = 1) -> None:
        self.directory, self.max_bytes, self._version = directory, max_bytes, version
        self._bytes_until_eviction = 0

    def get(self, *key: object, group: str = "") -> CacheEntry | None:
        """Return the entry for `key` and mark it as used, or None if it is missing or corrupt."""
        if not self.max_bytes:
            return None
        path = self._get_entry_path(key, group)
        if (entry := _read_entry(path)) is not None:
            with suppress(OSError):
                os.utime(path)
        return entry

    def put(self, entry: CacheEntry, *key: object, group: str = "") -> None:
        """Store `entry` under `key`, readable only by its owner. Ignore write errors."""
        if not self.max_bytes:
            return
        content = _serialize_entry(entry)
        with suppress(OSError):
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            self.directory.chmod(0o700)
            with write_atomically(Path(self._get_entry_path(key, group))) as temporary_path:
                temporary_path.touch(0o600)
                temporary_path.write_bytes(content)
            self._bytes_until_eviction -= len(content) + DISK_BLOCK_BYTES
            if self._bytes_until_eviction < 0:
                self._evict_entries()

    def get_or_create_directory(
        self, create: Callable[[Path], None], *key: object, group: str = ""
    ) -> Path:
        """Return the directory entry for `key`. Raise OSError if it cannot be written.

        If it is missing or corrupt, `create(empty_directory)` first writes its files.
        """
        directory = Path(self._get_entry_path(key, group))
        with get_lock(directory):
            if not _verify_checksums(directory):
                shutil.rmtree(directory, ignore_errors=True)
                with write_atomically(directory) as temporary_path:
                    temporary_path.mkdir()
                    create(temporary_path)
                    _write_manifest(temporary_path)
                with suppress(OSError):
                    self._evict_entries(retained_path=directory)
        with suppress(OSError):
            os.utime(directory)
        return directory

    def get_size(self) -> int:
        """Return the bytes that the entries take on disk."""
        return sum(size for _, size, _ in self._scan_entries())

    def clear(self) -> None:
        """Delete all entries, and the temporary files of killed processes."""
        remove_stale_temporary_files(self.directory)
        for _, _, path in self._scan_entries():
            _delete_entry(path)

    def list_groups(self) -> dict[str, list[Path]]:
        """Return the entries' paths by group. An entry of release 0.1.0 is a group by itself."""
        groups = defaultdict(list)
        for path in self.directory.glob("*.entry"):
            if group := path.name.partition("_")[0]:
                groups[group].append(path)
        return dict(groups)

    def read_group(self, group: str) -> dict[Path, CacheEntry]:
        """Return the readable entries of `group` by path, without marking them as used."""
        paths = self.directory.glob(f"{group}_*.entry")
        return {path: entry for path in paths if (entry := _read_entry(path)) is not None}

    def _get_entry_path(self, key: tuple[object, ...], group: str) -> str:
        return f"{self.directory}{os.sep}{group}_{compute_digest(self._version, *key)}.entry"

    def _scan_entries(self) -> list[tuple[float, int, Path]]:
        """Return each entry's time of last use, size on disk and path."""
        entries = []
        for path in self.directory.glob("*.entry"):
            with suppress(FileNotFoundError):
                status = path.stat()
                statuses = map(Path.stat, path.iterdir()) if path.info.is_dir() else [status]
                block_count = sum(math.ceil(file.st_size / DISK_BLOCK_BYTES) for file in statuses)
                entries.append((status.st_mtime, block_count * DISK_BLOCK_BYTES, path))
        return entries

    def _evict_entries(self, retained_path: Path | None = None) -> None:
        entries = sorted(self._scan_entries())
        self._bytes_until_eviction = headroom_bytes = int(self.max_bytes * _HEADROOM_FRACTION)
        excess_bytes = sum(size for _, size, _ in entries) + headroom_bytes - self.max_bytes
        for _, size, path in entries:
            if excess_bytes > 0 and path != retained_path:
                _delete_entry(path)
                excess_bytes -= size


DISABLED_CACHE = DiskCache(Path(), 0)


def get_label_cache() -> DiskCache:
    """Return the cache of labels and their embeddings, which depend on models, not on media."""
    return DiskCache(get_cache_directory() / "labels", _MAX_LABEL_BYTES)


def get_conversion_cache() -> DiskCache:
    """Return the cache of converted models and of METEOR's indexed tables."""
    return DiskCache(get_cache_directory() / "converted", _MAX_CONVERSION_BYTES)


def get_training_cache() -> DiskCache:
    """Return the cache of decoded and encoded training data."""
    return DiskCache(get_cache_directory() / "training", _MAX_TRAINING_BYTES)


def _serialize_entry(entry: CacheEntry) -> bytes:
    arrays = {k: np.ascontiguousarray(v) for k, v in entry.items() if isinstance(v, np.ndarray)}
    text = json.dumps({name: value for name, value in entry.items() if name not in arrays})
    return zlib.compress(save(arrays | {"json": np.frombuffer(text.encode(), "u1")}), level=1)


def _read_entry(path: str | Path) -> CacheEntry | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow in bulk)
            arrays = load(zlib.decompress(file.read()))
    except OSError, zlib.error:
        return None
    return json.loads(arrays.pop("json").tobytes()) | arrays


def _delete_entry(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)  # Windows cannot delete a memory-mapped file.
    else:
        path.unlink(missing_ok=True)


def _write_manifest(directory: Path) -> None:
    manifest = {}
    for path in directory.iterdir():
        with path.open("r+b") as file:
            os.fsync(file)  # After a power failure it could otherwise have its size, but no data.
        manifest[path.name] = _get_size_and_mtime(path), compute_sha256(path)
    (directory / _MANIFEST_NAME).write_text(json.dumps(manifest))


def _verify_checksums(directory: Path) -> bool:
    """Return whether all files match the manifest. Only those with a new mtime or size are read."""
    with suppress(OSError, ValueError):
        manifest = json.loads((directory / _MANIFEST_NAME).read_bytes())
        return all(
            _get_size_and_mtime(directory / name) == size_and_mtime
            or compute_sha256(directory / name) == sha256
            for name, (size_and_mtime, sha256) in manifest.items()
        )
    return False


def _get_size_and_mtime(path: Path) -> list[int]:
    """Return the fields of the file's signature that survive a copy of the cache."""
    return [signature.size, signature.mtime_ns] if (signature := get_file_signature(path)) else []
