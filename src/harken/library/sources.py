"""The files that a command's inputs name, and their current state on disk."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harken.files import FileSignature, compute_digest, get_file_signature
from harken.formats.subtitle_reader import find_sidecars
from harken.media.directories import (
    IMAGE_SUFFIXES,
    RECORDING_SUFFIXES,
    DirectoryScan,
    get_suffix,
    is_empty_directory,
)


@dataclass(slots=True, eq=False)
class SourceFile:
    """An input file. `name` is as the user wrote it, and `path` is its key in the index."""

    name: str
    path: str
    signature: FileSignature | None
    is_explicit: bool
    sidecars: list[str]
    sidecar_digest: str
    sha256: str = ""
    """The content hash, once it is known."""

    @property
    def is_image(self) -> bool:
        """Whether the extension is a still picture's."""
        return get_suffix(self.path) in IMAGE_SUFFIXES

    @property
    def must_be_media(self) -> bool:
        """Whether it is a failure if the file cannot be opened."""
        return self.is_explicit or not self.signature or get_suffix(self.path) in RECORDING_SUFFIXES

    @property
    def is_unavailable(self) -> bool:
        """Whether the path is missing, or is a directory that is empty or unreadable."""
        return not self.signature and (is_missing(self.path) or os.path.isdir(self.path))  # noqa: PTH112

    def format_signature(self) -> str:
        """Return the signature as the index stores it."""
        return "{}:{}:{}:{}".format(*self.signature) if self.signature else ""

    def get_part_key(self, modality: str, fingerprint: str) -> tuple[str, str, str, str]:
        """Return the fields of a `PartKey`, as a plain tuple, which is faster to build."""
        sidecars = self.sidecar_digest if modality == "speech" else ""
        return self.sha256, modality, fingerprint, sidecars

    def read_sidecar_mtime(self) -> float:
        """Return the latest modification time of `sidecars`, or -inf if none can be read."""
        mtime = -math.inf
        for path in self.sidecars:
            with suppress(OSError):
                mtime = max(mtime, Path(path).stat().st_mtime)
        return mtime

    def is_settled(self) -> bool:
        """Return whether any further edit would change the signature."""
        return self.signature is not None and self.signature.is_settled(time.time())


def resolve_root(path: Path) -> str:
    """Return the key of an input. A link to a file keeps its name, as it does within a walk."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where access is denied)
        return os.path.realpath(path)
    return os.path.normpath(Path(os.path.realpath(path.parent), path.name))


def list_sources(scan: DirectoryScan, roots: dict[Path, str]) -> Iterator[SourceFile]:
    """Yield the files of `scan`, whose inputs have the keys `roots`. Paths may repeat.

    An empty directory is yielded as a file, so that opening it reports an unmounted drive.
    """
    get_sidecars = cache(find_sidecars)
    for root, names in scan.files_by_input.items():
        name_prefix = "" if root == Path() else str(root).removesuffix(os.sep) + os.sep
        path_prefix = roots[root].removesuffix(os.sep) + os.sep
        for name in names or [""] * is_empty_directory(root):
            path = path_prefix + name if name else roots[root]
            directory, _, base_name = path.rpartition(os.sep)
            sidecars = get_sidecars(directory + os.sep).get(base_name, [])
            digest = compute_digest(*map(get_file_signature, sidecars)) if sidecars else ""
            display_name = name_prefix + name if name else str(root)
            yield SourceFile(
                display_name, path, get_file_signature(path), not name, sidecars, digest
            )


def find_mount_point(path: str) -> bytes:
    """Return the mount point of the file system that holds `path`."""
    real_path = Path(os.path.realpath(path))
    return os.fsencode(next(filter(os.path.ismount, real_path.parents), real_path.anchor))


def is_mounted(mount_point: bytes) -> bool:
    """Return whether a result of `find_mount_point` still has a drive."""
    return os.path.isdir(mount_point) and os.path.ismount(mount_point)  # noqa: PTH112


def is_missing(path: str) -> bool:
    """Return whether `path` does not exist. False if it merely cannot be examined."""
    try:
        Path(path).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
