"""Output files that record their provenance, so that a rerun keeps, replaces or refuses each."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken.analysis.file_cache import FileCache
from harken.cache import DiskCache
from harken.errors import HarkenError, UsageError
from harken.files import check_output_directory, compute_digest, compute_sha256, write_atomically
from harken.formats.provenance import (
    RECORD_DIRECTORY,
    SELECTION_OPTIONS,
    Provenance,
    find_unedited_version,
    get_record_path,
    read_versions,
    write_versions,
)
from harken.media import get_short_names

_DESCRIPTOR_DIRECTORIES = frozenset(map(Path, ("/dev", "/dev/fd", "/proc/self/fd")))
_MAX_NAME_BYTES = 255  # NAME_MAX of ext4, APFS and most other file systems.


class OutputConflictError(HarkenError):
    """An existing file must not be replaced."""


def _build_output_name(stem: str, suffix: str) -> str:
    """Return `stem + suffix`, shortened with a digest of `stem` if it exceeds _MAX_NAME_BYTES."""
    if len(os.fsencode(stem + suffix)) > _MAX_NAME_BYTES:
        suffix = f"-{compute_digest(stem)}{suffix}"
        while len(os.fsencode(stem + suffix)) > _MAX_NAME_BYTES:
            stem = stem[:-1]
    return stem + suffix


def build_output_paths(inputs: list[tuple[Path, Path]], directory: Path, suffix: str) -> list[Path]:
    """Return an output path for each of `inputs`. Raise UsageError if two collide.

    Players look for clip.srt, so an input's extension is kept only if its stem is ambiguous.
    """
    if directory.is_file() or (directory.suffix.lower() == suffix and not directory.is_dir()):
        raise UsageError(f"--out takes a directory. For one file, omit it and add > {directory}.")
    check_output_directory(directory)
    sources_by_target: dict[Path, Path] = {}
    for (source, _), name in zip(inputs, get_short_names(inputs), strict=True):
        target = directory / name.parent / _build_output_name(name.name, suffix)
        if target in sources_by_target:
            raise UsageError(
                f"{sources_by_target[target]} and {source} would both be written to {target}. "
                "Pass their common parent directory instead."
            )
        sources_by_target[target] = source
    return list(sources_by_target)


class SidecarPaths:
    """The paths NAME.LANGUAGE plus `suffix` beside each of `sources`, where players look."""

    def __init__(self, sources: Sequence[Path], suffix: str) -> None:
        # The placeholder replaces an empty name, as that of ".", which has no suffix to remove.
        pairs = [(path, path if path.name else path / "_") for path in dict.fromkeys(sources)]
        stems = zip(pairs, get_short_names(pairs), strict=True)
        self._stems, self._suffix = {source: stem for (source, _), stem in stems}, suffix
        self._paths_by_stem = defaultdict[Path, list[Path]](list)
        for directory in {stem.parent for stem in self._stems.values()}:
            for path in sorted(directory.glob(f"*.*{suffix}")):
                stem_name = path.name.removesuffix(suffix).rpartition(".")[0]
                self._paths_by_stem[directory / stem_name].append(path)

    def build_path(self, source: Path, language: str) -> Path:
        """Return the path of the sidecar of `source` in `language`."""
        stem = self._stems[source]
        return stem.parent / _build_output_name(stem.name, f".{language}{self._suffix}")

    def list_existing(self, source: Path) -> list[Path]:
        """Return the sidecars of `source`, in any language, that existed before this run."""
        return self._paths_by_stem[self._stems[source]]

    def check_writable(self, source: Path) -> None:
        """Raise OutputConflictError if no file can be created beside `source`."""
        is_stream = not (source.is_file() or source.is_dir())
        if is_stream or source.absolute().parent in _DESCRIPTOR_DIRECTORIES:
            raise OutputConflictError(f"{source} is a stream, so it has no sidecar. Use --out DIR.")
        if not os.access(source.parent, os.W_OK):
            raise OutputConflictError(
                f"{source.parent} is not writable, so {source} was skipped. Use --out DIR."
            )


class OutputWriter:
    """Writes one run's outputs. `cache` stores input hashes; `overwrite` skips record checks."""

    def __init__(self, cache: DiskCache, *, overwrite: bool) -> None:
        self._cache, self._overwrite = cache, overwrite
        self._inputs_by_file_id: dict[tuple[int, int], Path] = {}

    def describe_input(self, source: Path, target: Path, options: Mapping[str, Any]) -> Provenance:
        """Return the provenance that `target` would have if it were made from `source` now."""
        options = json.loads(json.dumps(options))
        file_cache = FileCache(source, self._cache)
        if not file_cache.signature:
            return Provenance(None, None, None, options)
        input_path = os.path.relpath(source.resolve(), target.parent.resolve())
        signature = None
        if file_cache.is_settled:  # Otherwise the file could change but keep its signature.
            signature = compute_digest(input_path, tuple(file_cache.signature))
        for recorded in read_versions(target):
            if signature and recorded.input_signature == signature and recorded.input_sha256:
                return Provenance(input_path, recorded.input_sha256, signature, options)
        return Provenance(input_path, file_cache.compute_sha256(), signature, options)

    def keep_if_current(
        self, source: Path, target: Path, provenance: Provenance
    ) -> Provenance | None:
        """Return the record of `target` if it is an unedited output with this `provenance`.

        Return None if it has to be written. Raise OutputConflictError if it must not be replaced.
        """
        recorded = self._check_ownership(source, target, provenance)
        if self._overwrite or not recorded or not _has_same_content(recorded, provenance):
            return None
        if recorded.options != provenance.options:
            return None
        updated = replace(
            provenance, output_sha256=recorded.output_sha256, warnings=recorded.warnings
        )
        if updated != recorded and os.access(get_record_path(target).parent, os.W_OK):
            write_versions(target, [updated])  # The input was moved, copied or touched.
        self._inputs_by_file_id[_get_file_id(target)] = source
        return updated

    def write_output(
        self, source: Path, target: Path, provenance: Provenance, content: bytes
    ) -> Path | None:
        """Write `content` to `target`. Return the path of the previous output's backup, if any.

        Raise OutputConflictError if `target` was created or edited since `keep_if_current`.
        """
        recorded, backup_path = self._check_ownership(source, target, provenance), None
        if recorded and not self._overwrite and not _has_same_content(recorded, provenance):
            # A second memory card at the same mount point is indistinguishable from an edit.
            backup_path = _get_backup_path(target, recorded)
            with write_atomically(backup_path) as temporary_path:
                temporary_path.write_bytes(target.read_bytes())
        new_version = replace(provenance, output_sha256=compute_sha256(content))
        # The record is written first, with both versions, so it is valid after an interruption.
        write_versions(target, [new_version, recorded] if recorded else [new_version])
        with write_atomically(target) as temporary_path:
            temporary_path.write_bytes(content)
        self._inputs_by_file_id[_get_file_id(target)] = source
        return backup_path

    def _check_ownership(
        self, source: Path, target: Path, provenance: Provenance
    ) -> Provenance | None:
        """Return the recorded provenance of `target`, or None if it is absent or overwritten."""
        if not target.exists():
            return None
        # Names that differ only in case, or links, can be one file.
        if other_source := self._inputs_by_file_id.get(_get_file_id(target)):
            raise OutputConflictError(
                f"{source} and {other_source} would both be written to {target}. Rename one."
            )
        if not target.is_file() or target.samefile(source):
            raise OutputConflictError(
                f"{target} is the input itself, or not a regular file. Use another --out."
            )
        if self._overwrite:
            return None
        versions, sha256 = read_versions(target), compute_sha256(target)
        recorded = next((version for version in versions if version.output_sha256 == sha256), None)
        if not versions:
            reason = "exists, and Harken has no record of writing it"
        elif not recorded:
            reason = "was edited after Harken wrote it"
        elif _has_same_content(recorded, provenance) or (
            recorded.input_path and recorded.input_path == provenance.input_path
        ):
            return recorded
        elif recorded.input_path:
            other_path = os.path.normpath(target.parent.resolve() / recorded.input_path)
            reason = f"was made from another input, {other_path}"
        else:
            reason = "was made from another input, a pipe"
        raise OutputConflictError(
            f"{target} {reason}, so {source} was skipped. Pass --overwrite, or write elsewhere."
        )


def archive_superseded_output(target: Path, replacement: Provenance) -> Path | None:
    """Move `target` to a backup if it is an unedited output for the same input and selection.

    Return the backup's path, or None if `target` was kept. Raise OSError.
    """
    recorded = find_unedited_version(target)
    if not recorded or recorded.input_path != replacement.input_path:
        return None
    if any(recorded.options.get(name) != replacement.options[name] for name in SELECTION_OPTIONS):
        return None
    return target.replace(_get_backup_path(target, recorded))


def _get_backup_path(target: Path, recorded: Provenance) -> Path:
    name = _build_output_name(target.name, f".{recorded.output_sha256[:8]}.bak")
    return target.parent / RECORD_DIRECTORY / name


def _has_same_content(recorded: Provenance, current: Provenance) -> bool:
    return current.input_sha256 is not None and recorded.input_sha256 == current.input_sha256


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
