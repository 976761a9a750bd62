"""Deciding which indexed files were deleted, and erasing files from the index."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from harken.analysis.recording import format_warning
from harken.files import compute_sha256, get_file_signature
from harken.library.sources import is_missing, is_mounted, resolve_root
from harken.library.store import FileRow, IndexStore, get_index_path


def find_deleted_paths(
    rows: Mapping[str, FileRow], unavailable_roots: Iterable[str]
) -> tuple[list[str], list[str]]:
    """Return the paths in `rows` whose files were deleted, and warnings about offline ones.

    A missing file is offline if its drive is unmounted, or if it is under `unavailable_roots`.
    """
    is_drive_mounted = cache(is_mounted)
    prefixes = [os.path.join(root, "") for root in unavailable_roots]  # noqa: PTH118 (adds "/")
    deleted_paths, offline_counts = [], Counter[str]()
    for path in filter(is_missing, rows):
        if prefix := next(filter(path.startswith, prefixes), None):
            offline_counts[prefix.removesuffix(os.sep)] += 1
        elif not is_drive_mounted(mount_point := rows[path].mount_point):
            offline_counts[os.fsdecode(mount_point)] += 1
        else:
            deleted_paths.append(path)
    template = (
        "It is not available, so its indexed files ({}) were kept but not searched. "
        "Connect its drive, or pass it to `harken cache --remove`."
    )
    return deleted_paths, [
        format_warning(directory, template.format(count))
        for directory, count in offline_counts.items()
    ]


def remove_from_index(path: Path) -> int:
    """Erase the files at or under `path`, and their copies. Return the number of recordings."""
    if not get_index_path().exists():
        return 0
    with IndexStore(get_index_path()) as store:
        hashes = {row.sha256 for row in store.read_files(resolve_root(path)).values()}
        if get_file_signature(path):  # It may have been renamed.
            hashes.add(compute_sha256(path))
        copies = {sha256: store.find_files(sha256) for sha256 in hashes}
        store.remove_files(path for rows in copies.values() for path in rows)
        return sum(map(bool, copies.values()))
