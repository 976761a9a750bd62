"""The records of the searched files, in memory and on one timeline.

File number n occupies the times from n * FILE_STRIDE, so that one array operation compares the
intervals of all files.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harken.library.enrolled import find_enrolled_records
from harken.library.events import EventIndex
from harken.library.parts import RECORD_TYPES
from harken.library.phrases import PhraseEncoder
from harken.library.store import IndexStore
from harken.library.vectors import fit_sign_decoder
from harken.media.limits import MAX_SECONDS
from harken.records import SearchModality

FILE_STRIDE = 2.0 * MAX_SECONDS
_MIN_DURATION_SECONDS = 0.001  # So that the matches of a photograph overlap.
_DECODER_SAMPLE_COUNT = 4000  # Heuristic. Fitting takes about 0.2 s, once for each table.


class IndexedFile(NamedTuple):
    """A file's name, and the id of its part for each modality."""

    name: str
    part_ids: Mapping[SearchModality, int]


class Table:
    """The records of the parts `part_ids` of one modality, as columns. None is a missing part.

    `extra_data` has more records for each part id, which have no entries in the store.
    """

    def __init__(
        self,
        store: IndexStore,
        modality: SearchModality,
        part_ids: Sequence[int | None],
        extra_data: Mapping[int | None, bytes],
    ) -> None:
        record_type = RECORD_TYPES[modality]
        sizes = store.read_data_sizes([id for id in part_ids if id])
        sizes = {id: size + len(extra_data.get(id, b"")) for id, size in sizes.items()}
        self.counts = np.array([sizes.get(id or 0, 0) for id in part_ids]) // record_type.itemsize
        """The number of records of each file."""
        self.first_rows = np.cumsum(self.counts) - self.counts
        self._first_entry_ids = np.zeros(len(part_ids), np.int64)
        row_count = self.counts.sum()
        # A code's words are the first axis, so that a scan reads contiguous memory.
        self.columns = {
            name: np.empty((*record_type[name].shape, row_count), record_type[name].base)
            for name in record_type.names or ()
        }
        self.starts, self.ends = np.empty(row_count), np.empty(row_count)
        self.columns |= {"start": self.starts, "end": self.ends}
        for number in np.flatnonzero(self.counts).tolist():
            self._first_entry_ids[number], data = store.read_part_data(part_ids[number] or 0)
            data += extra_data.get(part_ids[number], b"")
            records, first_row = np.frombuffer(data, record_type), self.first_rows[number]
            rows = np.s_[first_row : first_row + len(records)]
            for name, column in self.columns.items():
                column[..., rows] = records[name].T
            starts = self.starts[rows].clip(0, MAX_SECONDS)  # Subtitles can have any time.
            ends = self.ends[rows].clip(starts + _MIN_DURATION_SECONDS, MAX_SECONDS + 1)
            self.starts[rows], self.ends[rows] = (t + number * FILE_STRIDE for t in (starts, ends))
        numbers = np.flatnonzero(self.counts)
        self._numbers_by_entry_id = numbers[np.argsort(self._first_entry_ids[numbers])]
        self._sign_decoder: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def event_index(self) -> EventIndex:
        """The inverted index of a table of sounds."""
        return EventIndex(self.columns["label"], self.columns["score"], self.ends - self.starts)

    def find_nearby_rows(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return sorted rows that include all those that overlap any of the given intervals."""
        max_ends, min_starts = self._time_bounds
        is_nearby = np.zeros(len(self), bool)
        first_rows, end_rows = max_ends.searchsorted(starts), min_starts.searchsorted(ends)
        for first_row, end_row in zip(first_rows.tolist(), end_rows.tolist(), strict=True):
            is_nearby[first_row:end_row] = True
        return np.flatnonzero(is_nearby)

    @cached_property
    def _time_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The latest end up to each row, and the earliest start from it on. Both are ascending."""
        min_starts = np.minimum.accumulate(self.starts[::-1])[::-1].copy()
        return np.maximum.accumulate(self.ends), min_starts

    def load_sign_decoder(self, store: IndexStore) -> np.ndarray:
        """Return `fit_sign_decoder` for a sample of the vectors. It is computed once."""
        if self._sign_decoder is None:
            count = min(len(self), _DECODER_SAMPLE_COUNT)
            rows = np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))
            width = 64 * len(self.columns["code"])
            vectors = store.read_vectors(self.get_entry_ids(rows))
            self._sign_decoder = fit_sign_decoder(vectors, width)
        return self._sign_decoder

    def get_entry_ids(self, rows: np.ndarray) -> np.ndarray:
        """Return the store's id for each of `rows`."""
        numbers = (self.starts[rows] // FILE_STRIDE).astype(int)
        return self._first_entry_ids[numbers] + rows - self.first_rows[numbers]

    def find_rows(self, entry_ids: np.ndarray) -> np.ndarray:
        """Return the rows of those `entry_ids` that are in this table, which is not empty."""
        first_ids = self._first_entry_ids[self._numbers_by_entry_id]
        numbers = self._numbers_by_entry_id[np.searchsorted(first_ids, entry_ids, "right") - 1]
        offsets = entry_ids - self._first_entry_ids[numbers]
        is_included = (offsets >= 0) & (offsets < self.counts[numbers])
        return (self.first_rows[numbers] + offsets)[is_included]


class TableCache:
    """The last table of each modality. Parts are immutable, so their ids are a complete key."""

    def __init__(self) -> None:
        self._tables: dict[SearchModality, tuple[object, Table]] = {}

    def load_table(
        self,
        store: IndexStore,
        modality: SearchModality,
        files: Sequence[IndexedFile],
        encoder: PhraseEncoder,
    ) -> Table:
        """Return the table of `files`. Call it within a transaction of `store`."""
        part_ids = [file.part_ids.get(modality) for file in files]
        # Another process may have removed parts since their ids were read.
        prototypes = encoder.prototypes if modality == "sound" else []
        key = store.identity, part_ids, prototypes, store.count_parts([id for id in part_ids if id])
        cached = self._tables.get(modality)
        if not cached or cached[0] != key:
            extra_data: dict[int | None, bytes] = {
                id: find_enrolled_records(store, id, prototypes, encoder.labels)
                for id in part_ids
                if id and prototypes
            }
            cached = self._tables[modality] = key, Table(store, modality, part_ids, extra_data)
        return cached[1]
