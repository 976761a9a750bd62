"""Bringing the index up to date with a set of files. Only new or changed files are opened."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path

from harken.analysis.analysers import Analysers
from harken.analysis.file_cache import FileCache
from harken.analysis.recording import FileAnalysis, Recording, format_warning
from harken.analysis.spans import FULL_SPAN, Span
from harken.cache import DiskCache
from harken.errors import MediaError, StorageError
from harken.files import compute_digest, get_file_signature
from harken.formats.timestamps import format_timestamp
from harken.library.outcomes import (
    OutcomeSummary,
    create_failed_part,
    format_problem,
    is_from_another_ffmpeg,
)
from harken.library.parts import PartBuilder, compute_fingerprint
from harken.library.query import ALL_MODALITIES
from harken.library.removal import find_deleted_paths
from harken.library.sources import (
    SourceFile,
    find_mount_point,
    is_missing,
    is_mounted,
    list_sources,
    resolve_root,
)
from harken.library.store import FileRow, IndexStore, Part, PartKey, get_index_path
from harken.library.tables import IndexedFile
from harken.media import Media
from harken.media.directories import DirectoryScan, create_no_media_error
from harken.progress import report_progress
from harken.records import IndexReport, SearchModality
from harken.runtime.text_embedding import TextEmbedder

_logger = logging.getLogger("harken")
_LOG_INTERVAL_SECONDS = 15  # Heuristic.
_FIXED_COST_SECONDS = 4  # Heuristic. A photograph costs as much as this much video.
type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class IndexOptions:
    """What to index of each file. `shard` is this process's rank and the number of processes."""

    speech: bool = True
    visual: bool = True
    span: Span = FULL_SPAN
    track: int | None = None
    shard: tuple[int, int] = (0, 1)

    @property
    def modalities(self) -> list[SearchModality]:
        """The selected modalities."""
        selection = True, self.speech, self.visual, self.visual
        return list(compress(ALL_MODALITIES, selection))


class LibraryIndex(ExitStack):
    """The index of the files in `scan`. Methods raise `StorageError` for an unusable database.

    With `allow_memory`, what cannot be stored is instead indexed in memory, with a warning.
    """

    def __init__(
        self,
        scan: DirectoryScan,
        options: IndexOptions,
        analysers: Analysers,
        get_embedder: Callable[[], TextEmbedder],
        analysis_cache: DiskCache,
        *,
        allow_memory: bool = False,
    ) -> None:
        super().__init__()
        self._scan, self._options, self._analysers = scan, options, analysers
        self._get_embedder, self._analysis_cache = get_embedder, analysis_cache
        self._allows_memory = allow_memory
        self._roots = {path: resolve_root(path) for path in scan.files_by_input}
        sources: dict[str, SourceFile] = {}
        for source in list_sources(scan, self._roots):
            if options.visual or source.must_be_media or not source.is_image:
                sources.setdefault(source.path, source)
        self._sources = list(sources.values())
        # A part for the whole file also serves a span.
        self._fingerprints = {
            modality: [
                compute_fingerprint(modality, analysers, options.track, span)
                for span in dict.fromkeys([FULL_SPAN, options.span])
            ]
            for modality in options.modalities
        }
        self._parts: dict[SourceFile, dict[SearchModality, tuple[int, str | None]]] = {}
        self._store_by_source: dict[SourceFile, IndexStore] = {}
        self._open_errors: dict[SourceFile, str] = {}
        self._pipes: dict[SourceFile, Media] = {}
        self._warnings: list[str] = []
        self._indexed_count = self._removed_count = 0
        self._has_replaced_content = False
        try:
            self._store = self.enter_context(IndexStore(get_index_path()))
        except StorageError as error:
            self._switch_to_memory(error)

    def refresh_files(self, *, prune: bool = False, analyse: bool = True) -> IndexReport:
        """Index new and changed files, remove deleted ones, and return what was done.

        `prune` also removes missing files outside the inputs, and the inputs' parts from other
        models and options. Without `analyse`, nothing is written, and new files are only counted.
        Raises `MediaError` if the inputs have no media files.
        """
        report_progress("Checking files", 0)
        rows: dict[str, FileRow] = {}
        for root in self._roots.values():
            rows |= self._store.read_files(root)
        for source in self._sources:
            row = rows.get(source.path)
            if row and row.signature and row.signature == source.format_signature():
                source.sha256 = row.sha256 if row.sidecars == source.sidecar_digest else ""
        self._load_parts(self._sources)
        report_progress("Checking files", 1)
        rank, process_count = self._options.shard
        shard = self._sources[rank::process_count]
        stale_sources = list(filter(self._list_stale_modalities, shard))
        if not analyse:
            if stale_sources:
                self._warnings.append(f"Files that are not fully indexed: {len(stale_sources)}.")
            return self._build_report([source for source in shard if self._parts[source]])
        for source in stale_sources:
            if source.is_unavailable:  # It is not a new file, and opening it only gives the cause.
                self._index_file(source)
        self._index_files([source for source in stale_sources if source not in self._open_errors])
        try:
            self._remove_deleted_files(self._store.read_files() if prune else rows, prune=prune)
        except StorageError as error:
            self._switch_to_memory(error)
        if prune:
            self._remove_other_parts(shard)
        return self._build_report(shard)

    def group_files(self) -> dict[IndexStore, list[IndexedFile]]:
        """Return one file for each distinct content, by the store that has its parts."""
        groups: dict[IndexStore, list[IndexedFile]] = {}
        # Among identical copies, the one with the newest subtitle file has the corrections.
        sources: dict[str, SourceFile] = {}
        for source in self._sources:
            other = sources.get(source.sha256)
            if self._parts.get(source) and (
                not other or source.read_sidecar_mtime() > other.read_sidecar_mtime()
            ):
                sources[source.sha256] = source
        for source in sources.values():
            part_ids = {modality: part[0] for modality, part in self._parts[source].items()}
            store = self._store_by_source[source]
            groups.setdefault(store, []).append(IndexedFile(source.name, part_ids))
        return groups

    def _switch_to_memory(self, error: StorageError) -> None:
        if not self._allows_memory:
            raise error
        self._warnings.append(f"{error} Until then, each search analyses new files again.")
        self._store, self._allows_memory = self.enter_context(IndexStore(None)), False

    def _load_parts(self, sources: Sequence[SourceFile]) -> None:
        stored_parts = self._store.read_parts({source.sha256 for source in sources})
        kinds = [(m, digest) for m, digests in self._fingerprints.items() for digest in digests]
        for source in sources:
            parts = self._parts[source] = {}
            self._store_by_source[source] = self._store
            for modality, digest in kinds:
                part = stored_parts.get(source.get_part_key(modality, digest))
                if part and not (part[1] and is_from_another_ffmpeg(part[1])):
                    parts.setdefault(modality, part)

    def _list_stale_modalities(self, source: SourceFile) -> list[SearchModality]:
        return [modality for modality in self._fingerprints if modality not in self._parts[source]]

    def _index_files(self, sources: Sequence[SourceFile]) -> None:
        costs: list[float] = []
        for source in sources:
            report_progress("Checking new files", len(costs), len(sources))
            costs.append(self._estimate_cost(source))
        if not sources:
            return
        report_progress("Checking new files", 1)
        _logger.info("Files that are new or changed: %d of %d.", len(sources), len(self._sources))
        total_cost, completed_cost = sum(costs), 0.0
        start_time = log_time = time.monotonic()
        report_progress("New files", 0)
        for count, (source, cost) in enumerate(zip(sources, costs, strict=True), 1):
            try:
                self._index_file(source)
            except StorageError as error:
                self._switch_to_memory(error)
                self._index_file(source)
            completed_cost += cost
            report_progress("New files", completed_cost, total_cost)
            if (now := time.monotonic()) >= log_time + _LOG_INTERVAL_SECONDS and count < len(costs):
                log_time, seconds = now, (now - start_time) * (total_cost / completed_cost - 1)
                message = "Indexed %d of %d files. Time left: about %s."
                _logger.info(message, count, len(sources), format_timestamp(seconds))
        report_progress("New files", 1)

    def _estimate_cost(self, source: SourceFile) -> float:
        """Return the seconds of media to analyse, plus a constant. Known files are not opened."""
        if not source.signature or source.is_image:
            return _FIXED_COST_SECONDS
        if not source.sha256 and self._store.find_content(source.format_signature()):
            return _FIXED_COST_SECONDS / 1000  # Its directory was moved.
        with suppress(MediaError):
            return _FIXED_COST_SECONDS + Media(source.name, log_warnings=False).header_seconds
        return _FIXED_COST_SECONDS

    def _index_file(self, source: SourceFile, *, is_changing: bool = False) -> None:
        try:
            self._register_file(source, is_changing=is_changing)
            self._load_parts([source])
            if not (modalities := self._list_stale_modalities(source)):
                return
            build_part = self._create_builder(source, modalities)
            for modality in modalities:
                part = build_part(modality)
                if not is_changing and get_file_signature(source.path) != source.signature:
                    # The part does not belong to the hashed content.
                    source.signature = get_file_signature(source.path)
                    self._index_file(source, is_changing=True)
                    return
                fingerprint = self._fingerprints[modality][-1]
                self._store.write_part(PartKey(*source.get_part_key(modality, fingerprint)), part)
            self._indexed_count += not part.notes.get("problem")
        except MediaError as error:  # An I/O error may be transient, so it is not stored.
            self._open_errors[source] = format_problem(source, error)
        self._load_parts([source])

    def _register_file(self, source: SourceFile, *, is_changing: bool) -> None:
        """Set the content hash of `source`, and store its row. Raise `MediaError`."""
        if not source.signature:  # It is a pipe, which is copied, or else this raises the cause.
            media = self._pipes[source] = Media(source.name, log_warnings=False)
            source.path = str(media.content)
            source.signature = get_file_signature(source.path)
        signature = source.format_signature()
        sha256 = None if is_changing else self._store.find_content(signature)
        if not (sha256 or is_changing) and (source.must_be_media or _can_open(source)):
            file_cache = FileCache(Path(source.path), self._analysis_cache)
            sha256 = file_cache.compute_sha256()
        source.sha256 = sha256 or compute_digest(source.path, signature)
        previous = self._store.read_files(source.path).get(source.path)
        self._has_replaced_content |= previous is not None
        row = FileRow(
            signature if source.is_settled() else "",
            *(source.sha256, source.sidecar_digest, find_mount_point(source.path)),
        )
        self._store.write_file(source.path, row)
        copies = self._store.find_files(source.sha256)
        for path, row in copies.items():
            if is_missing(path) and is_mounted(row.mount_point):  # The file has moved from there.
                self._store.remove_file(path)
                self._has_replaced_content = True

    def _create_builder(
        self, source: SourceFile, modalities: Sequence[SearchModality]
    ) -> Callable[[SearchModality], Part]:
        """Return a function that builds a part, or one with the reason why the file has none."""
        span, track = self._options.span, self._options.track

        @cache
        def open_file() -> PartBuilder | Part:
            media = Media(source.path, None if source.is_image else track, log_warnings=False)
            if span.start and span.start >= media.duration:
                # The span may lie in the part that a truncated file lacks.
                return Part(notes={"omissions": media.warnings})
            analysis = FileAnalysis(media, self._analysers, self._analysis_cache, source.name)
            sidecars = source.sidecars if track is None else []
            recording = Recording(analysis).select_span(span)
            return PartBuilder(recording, modalities, sidecars, self._get_embedder(), source.sha256)

        def build_part(modality: SearchModality) -> Part:
            try:
                builder = open_file()
                return builder if isinstance(builder, Part) else builder.build_part(modality)
            except MediaError as error:
                cause = error.__cause__
                if isinstance(cause, OSError) and cause.errno:  # Pillow's have no errno.
                    raise
                return create_failed_part(source, error)

        return build_part

    def _remove_deleted_files(self, rows: dict[str, FileRow], *, prune: bool) -> None:
        """Remove the `rows` whose files are gone, unless their drive may only be unplugged."""
        if self._options.shard[1] > 1:
            # Until all processes have hashed their files, a missing file may only have moved.
            current_rows = self._store.read_files()
            if any(s.signature and s.path not in current_rows for s in self._sources):
                return
        present_paths = {source.path for source in self._sources if source.signature}
        deleted_paths, warnings = find_deleted_paths(
            {path: rows[path] for path in rows.keys() - present_paths},
            (source.path for source in self._open_errors if source.is_explicit and not prune),
        )
        self._warnings += warnings
        # The row of a moved file is already gone.
        deleted_paths = list(filter(self._store.read_files, deleted_paths))
        if deleted_paths or self._has_replaced_content or self._pipes or prune:
            self._store.remove_files(deleted_paths)
        self._removed_count = len(deleted_paths)
        if self._pipes:
            self.callback(self._store.remove_files, [source.path for source in self._pipes])

    def _remove_other_parts(self, sources: Sequence[SourceFile]) -> None:
        parts = self._store.read_parts({source.sha256 for source in sources})
        self._store.remove_parts(
            part_id
            for (_, modality, fingerprint, _), (part_id, _) in parts.items()
            for selected_modality, fingerprints in self._fingerprints.items()
            if modality == selected_modality and fingerprint not in fingerprints
        )

    def _build_report(self, sources: Sequence[SourceFile]) -> IndexReport:
        summary = OutcomeSummary()
        for source in sources:
            notes = [notes for _, notes in self._parts[source].values()]
            summary.add_file(source, notes, self._open_errors.get(source))
        self._warnings += summary.warnings
        is_launched = self._options.shard[1] > 1
        if not (summary.readable_count or summary.failures or self._warnings or is_launched):
            raise create_no_media_error(self._roots)
        self._warnings += summary.format_omission_counts()
        for link in self._scan.external_links:
            self._warnings.append(
                format_warning(link, "The link leaves the library and is ignored.")
            )
        self._warnings += filter(None, [self._scan.format_skipped_counts()])
        return IndexReport(
            self._indexed_count,
            max(summary.readable_count - self._indexed_count, 0),
            self._removed_count,
            summary.failures + summary.partial_failures,
            self._warnings,
        )


def _can_open(source: SourceFile) -> bool:
    """Return whether `source` is media. Other files, such as disk images, are never hashed."""
    with suppress(MediaError):
        return source.is_image or bool(Media(source.path, log_warnings=False))
    return False
