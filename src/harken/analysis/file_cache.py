"""The analysis cache: its location, its per-file keys, and the retention of its entries.

A recording's entries are keyed by its content hash, and form a group. Each path at which it was
read has a source record, and a group without a source record is deleted.
"""

import atexit
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, override

from harken.cache import Cache, CacheEntry, DiskCache
from harken.errors import UsageError
from harken.files import (
    HASH_BLOCK_BYTES,
    TEMPORARY_PREFIX,
    FileSignature,
    compute_sha256,
    get_cache_directory,
    get_file_signature,
)
from harken.locking import locked_cached_property
from harken.progress import report_progress

_CACHE_VERSION = 2  # Increment it when an analysis result or an entry's layout changes.
_DEFAULT_GIGABYTES = 2
_SOURCE_GROUP = "source"
# Bytes and pipes have no path whose deletion could be detected, so they expire after last use.
_STREAM_RETENTION_SECONDS = 24 * 3600
# Heuristic limits that bound the time that pruning adds to a command.
_MAX_UNTHROTTLED_SOURCES = 500
_MAX_SCANNED_DIRECTORY_ENTRIES = 20_000
_THROTTLED_INTERVAL_SECONDS = 3600


def open_analysis_cache() -> DiskCache:
    """Return the user's analysis cache. Raise `UsageError` for an invalid HARKEN_PERCEIVED_GB."""
    setting = os.environ.get("HARKEN_PERCEIVED_GB") or _DEFAULT_GIGABYTES
    try:
        max_bytes = round(float(setting) * 10**9)
    except ValueError, OverflowError:
        max_bytes = -1
    if max_bytes < 0:
        raise UsageError(f"HARKEN_PERCEIVED_GB is {setting!r}. Set it to a number such as 0.5.")
    parent = Path(os.environ.get("HARKEN_PERCEIVED_IN") or get_cache_directory()).expanduser()
    cache = DiskCache(parent.absolute() / "perceived", max_bytes, _CACHE_VERSION)
    atexit.register(prune_cache, cache)  # By then, this process has recorded any moved files.
    return cache


class FileCache(Cache):
    """One file's entries in `disk_cache`. A copy shares them, and an edit invalidates them."""

    def __init__(self, content: Path | bytes, disk_cache: DiskCache) -> None:
        self._content, self._disk_cache = content, disk_cache
        self.signature = self._read_signature()
        self.is_settled = self.signature is not None and self.signature.is_settled(time.time())
        """Whether the file is old enough that any further edit changes its signature."""

    def compute_sha256(self) -> str | None:
        """Return the memoised content hash, or None for an unreadable, changing or special file."""
        return self._sha256

    @override
    def get(self, *key: object) -> CacheEntry | None:
        if not (self._disk_cache.max_bytes and (sha256 := self.compute_sha256())):
            return None
        return self._disk_cache.get(sha256, *key, group=_get_group(sha256))

    @override
    def put(self, entry: CacheEntry, *key: object) -> None:
        sha256 = self.compute_sha256() if self._disk_cache.max_bytes else None
        # A result that was computed after an edit does not belong to the earlier content.
        if sha256 and self._read_signature() == self.signature:
            self._disk_cache.put(entry, sha256, *key, group=_get_group(sha256))

    def _read_signature(self) -> FileSignature | None:
        return None if isinstance(self._content, bytes) else get_file_signature(self._content)

    @locked_cached_property
    def _sha256(self) -> str | None:
        content, cache, signature = self._content, self._disk_cache, self.signature
        if isinstance(content, bytes):
            _write_stream_record(cache, digest := compute_sha256(content))
            return digest
        if signature is None:  # Hashing a pipe would consume it.
            return None
        path = os.path.realpath(content)
        record = cache.get(path, group=_SOURCE_GROUP)
        if record and record.get("signature") == list(signature):
            return record["sha256"]
        if (sha256 := _hash_file(content, signature)) is None:
            return None
        if content.name.startswith(TEMPORARY_PREFIX):  # The temporary copy of a pipe.
            _write_stream_record(cache, sha256)
        else:
            trusted_signature = signature if self.is_settled else None
            _write_source_record(cache, path, sha256, signature=trusted_signature)
        return sha256


def prune_cache(cache: DiskCache, *, throttle: bool = True) -> None:
    """Delete the entries of recordings whose sources have all been deleted or replaced.

    A source on an unmounted drive is kept, and so is one that was renamed or moved nearby. With
    `throttle`, a cache of over _MAX_UNTHROTTLED_SOURCES sources is pruned at most once an hour.
    """
    marker = cache.directory / "pruned"
    with suppress(OSError):
        if throttle and 0 <= time.time() - marker.stat().st_mtime < _THROTTLED_INTERVAL_SECONDS:
            return
    # Entries are listed first: another process writes a source record before its entries.
    groups = cache.list_groups()
    records, live_groups = cache.read_group(_SOURCE_GROUP), {_SOURCE_GROUP}
    missing_records = []
    with suppress(OSError):  # The cache may be read-only.
        for entry_path, record in records.items():
            if _may_exist(record):
                live_groups.add(_get_group(record["sha256"]))
                continue
            entry_path.unlink(missing_ok=True)
            if record["path"] is not None:
                missing_records.append(record)
        live_groups |= _relocate_sources(cache, missing_records)
        for group in groups.keys() - live_groups:
            for entry_path in groups[group]:
                entry_path.unlink(missing_ok=True)
        if len(records) > _MAX_UNTHROTTLED_SOURCES:
            marker.touch()


def remove_recordings(cache: DiskCache, path: Path) -> int:
    """Delete the entries of the recordings read at or under `path`, and of its current content.

    Return how many recordings had entries. Raise OSError if an entry cannot be deleted.
    """
    signature, resolved_path = get_file_signature(path), os.path.realpath(path)
    sha256 = _hash_file(path, signature) if signature else None  # It may have been renamed.
    groups, records = cache.list_groups(), cache.read_group(_SOURCE_GROUP)
    selected_groups = {_get_group(sha256)} if sha256 else set()
    for record in records.values():
        if record["path"] and Path(record["path"]).is_relative_to(resolved_path):
            selected_groups.add(_get_group(record["sha256"]))
    for group in selected_groups:
        for entry_path in groups.get(group, ()):
            entry_path.unlink(missing_ok=True)
    for entry_path, record in records.items():
        if _get_group(record["sha256"]) in selected_groups:
            entry_path.unlink(missing_ok=True)
    return len(selected_groups & groups.keys())


def _hash_file(path: Path, signature: FileSignature) -> str | None:
    """Return the SHA-256 of `path`, or None if it is unreadable or no longer has `signature`."""

    def report_bytes(byte_count: int) -> None:
        if signature.size > HASH_BLOCK_BYTES:
            report_progress("Reading", byte_count, signature.size)

    try:
        sha256 = compute_sha256(path, report_bytes)
    except OSError:  # Decoding will report the cause.
        return None
    return sha256 if get_file_signature(path) == signature else None


def _get_group(sha256: str) -> str:
    return sha256[:16]


def _get_identity(path: str) -> list[int]:
    """Return the inode, size and mtime of `path`, which a rename preserves; [] if it is absent."""
    return list((get_file_signature(path) or ())[:3])


def _write_source_record(cache: DiskCache, path: str, sha256: str, **fields: Any) -> None:
    """Record that the resolved `path` has the content `sha256`, replacing its previous record."""
    if identity := _get_identity(path):
        mount_point = next(filter(os.path.ismount, Path(path).parents), Path(path).anchor)
        record = {"path": path, "sha256": sha256, "mount_point": str(mount_point), **fields}
        cache.put(record | {"identity": identity}, path, group=_SOURCE_GROUP)


def _write_stream_record(cache: DiskCache, sha256: str) -> None:
    record = {"path": None, "sha256": sha256, "expires": time.time() + _STREAM_RETENTION_SECONDS}
    cache.put(record, sha256, group=_SOURCE_GROUP)


def _may_exist(record: CacheEntry) -> bool:
    if record["path"] is None:
        return time.time() < record["expires"]
    try:
        # Only the size is compared: `touch` changes the mtime, and a remount can change the inode.
        return Path(record["path"]).stat().st_size == record["identity"][1]
    except FileNotFoundError, NotADirectoryError:
        mount_point = Path(record["mount_point"])
        return not (mount_point.is_dir() and os.path.ismount(mount_point))
    except OSError:
        return True


def _relocate_sources(cache: DiskCache, missing_records: list[CacheEntry]) -> set[str]:
    """Record the new paths of missing sources that moved nearby, and return their groups.

    The search covers each source's nearest existing directory, and that directory's parent.
    """
    records_by_inode = {record["identity"][0]: record for record in missing_records}
    directories = [
        next(parent for parent in Path(record["path"]).parents if parent.is_dir())
        for record in missing_records
    ]
    files = _walk_breadth_first([*directories, *(directory.parent for directory in directories)])
    relocated_groups = set()
    for file in islice(files, _MAX_SCANNED_DIRECTORY_ENTRIES + len(missing_records)):
        with suppress(OSError):
            record = records_by_inode.get(file.inode())
            if record and _get_identity(file.path) == record["identity"]:
                _write_source_record(cache, file.path, record["sha256"])
                relocated_groups.add(_get_group(record["sha256"]))
    return relocated_groups


def _walk_breadth_first(roots: Iterable[Path]) -> Iterator[os.DirEntry[str]]:
    """Yield the entries under `roots`. Hidden directories, which include the trash, are skipped."""
    root_paths = dict.fromkeys(map(str, roots))
    queue = deque(root_paths)
    while queue:
        with suppress(OSError), os.scandir(queue.popleft()) as entries:
            for entry in entries:
                yield entry
                is_skipped = entry.name.startswith((".", "$")) or entry.path in root_paths
                if not is_skipped and entry.is_dir(follow_symlinks=False):
                    queue.append(entry.path)
