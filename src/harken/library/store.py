"""The index's SQLite database.

A `files` row maps a path to a content hash. A `parts` row holds one modality of one content, for
one fingerprint, and is written in one transaction with its `entries`, whose ids are consecutive.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from harken.errors import StorageError
from harken.files import get_data_directory
from harken.library.tokens import tokenize_text

FORMAT_VERSION = 1  # SQLite's user_version. Increment it with a migration.
_LOCK_TIMEOUT_SECONDS = 600  # Heuristic. Writers take turns, and removing a directory takes long.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY, signature TEXT NOT NULL, sha256 TEXT NOT NULL,
    sidecars TEXT NOT NULL, mount_point BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS files_by_content ON files (sha256);
CREATE INDEX IF NOT EXISTS files_by_signature ON files (signature);
CREATE TABLE IF NOT EXISTS parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, sha256 TEXT NOT NULL, modality TEXT NOT NULL,
    fingerprint TEXT NOT NULL, sidecars TEXT NOT NULL, notes TEXT,
    UNIQUE (sha256, modality, fingerprint, sidecars)
);
CREATE TABLE IF NOT EXISTS part_data (
    part_id INTEGER PRIMARY KEY REFERENCES parts ON DELETE CASCADE,
    first_entry_id INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, part_id INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    text TEXT NOT NULL, word_times BLOB NOT NULL, vector BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_part ON entries (part_id);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, tokenize = ascii, columnsize = 0);
CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab (words, row);
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
CREATE TRIGGER IF NOT EXISTS delete_words AFTER DELETE ON entries WHEN old.text != ''
    BEGIN DELETE FROM words WHERE rowid = old.id; END;
CREATE TABLE IF NOT EXISTS identity AS SELECT hex(randomblob(8)) AS value;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class FileRow(NamedTuple):
    """What the index knows of a path. `sidecars` is a digest of its subtitle files, or ""."""

    signature: str
    sha256: str
    sidecars: str
    mount_point: bytes


class PartKey(NamedTuple):
    """The identity of a part. `sidecars` is "" unless the part depends on subtitle files."""

    sha256: str
    modality: str
    fingerprint: str
    sidecars: str = ""


class Entry(NamedTuple):
    """A shot, segment or paragraph. `word_times` has float32 (character offset, time) pairs."""

    vector: bytes
    text: str = ""
    word_times: bytes = b""


@dataclass
class Part:
    """One modality of a file. `data` is what a search scans; `notes` are JSON values."""

    data: bytes = b""
    entries: Sequence[Entry] = ()
    notes: dict[str, object] = field(default_factory=dict)


def get_index_path() -> Path:
    """Return the path of the user's index."""
    return get_data_directory() / "index" / "library.sqlite3"


class IndexStore:
    """One thread's connection to the index at `path`, or to a new one in memory if it is None.

    Every method raises `StorageError` if the database is unwritable, damaged or too new.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with self._convert_errors():
            if path:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)  # It holds transcripts.
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True
            )
            try:
                self._initialize_database()
            except BaseException:
                self._connection.close()
                raise
        self.identity: str = self._query("SELECT value FROM identity")[0][0]
        """A random value. With it, a part's id identifies immutable content."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[None]:
        """Make the block atomic. Readers see one snapshot, and never wait for a writer."""
        with self._convert_errors():
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    def read_files(self, root: str | None = None) -> dict[str, FileRow]:
        """Return the rows at or under the real path `root`, or all rows, by path."""
        condition, path = "path = ?1 OR path >= ?2 AND path < ?3", os.fsencode(root or "")
        prefix = path.rstrip(os.sep.encode()) + os.sep.encode()
        bounds = path, prefix, prefix[:-1] + bytes([prefix[-1] + 1])
        if root is None:
            return self._select_files("true")
        return self._select_files(condition, *bounds)

    def find_files(self, sha256: str) -> dict[str, FileRow]:
        """Return the rows with the content `sha256`, by path."""
        return self._select_files("sha256 = ?", sha256)

    def find_content(self, signature: str) -> str | None:
        """Return the content hash of any path that had `signature`, or None."""
        rows = self._query("SELECT sha256 FROM files WHERE signature = ? LIMIT 1", signature)
        return rows[0][0] if rows else None

    def write_file(self, path: str, row: FileRow) -> None:
        """Insert or replace the row of `path`. Its old parts remain until `remove_files`."""
        self._query("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", os.fsencode(path), *row)

    def remove_file(self, path: str) -> None:
        """Delete the row of `path`. Its parts remain until `remove_files`."""
        self._query("DELETE FROM files WHERE path = ?", os.fsencode(path))

    def remove_files(self, paths: Iterable[str]) -> None:
        """Delete the rows of `paths`, then erase all parts that no file refers to."""
        with self.open_transaction(write=True):
            for path in paths:
                self.remove_file(path)
            self._query(
                """DELETE FROM parts WHERE NOT EXISTS (SELECT 1 FROM files
                WHERE files.sha256 = parts.sha256 AND parts.sidecars IN ('', files.sidecars))"""
            )
        self._erase_log()

    def read_parts(self, hashes: Iterable[str]) -> dict[tuple[str, ...], tuple[int, str | None]]:
        """Return the id and the JSON notes of each part of the contents `hashes`, by `PartKey`."""
        rows = self._query(
            """SELECT sha256, modality, fingerprint, sidecars, id, notes FROM parts
            WHERE sha256 IN (SELECT value FROM json_each(?))""",
            json.dumps(list(hashes)),
        )
        return {row[:4]: row[4:] for row in rows}

    def write_part(self, key: PartKey, part: Part) -> None:
        """Store `part` atomically and durably, replacing any part with the same `key`."""
        terms = [" ".join(token.term for token in tokenize_text(e.text)) for e in part.entries]
        notes = json.dumps(part.notes) if part.notes else None
        with self.open_transaction(write=True):
            columns = "sha256, modality, fingerprint, sidecars"
            self._query(f"DELETE FROM parts WHERE ({columns}) = (?, ?, ?, ?)", *key)
            statement = "INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id"
            [(part_id,)] = self._query(statement, *key, notes)
            [(first_id,)] = self._query("SELECT coalesce(max(id), 0) + 1 FROM entries")
            self._query("INSERT INTO part_data VALUES (?, ?, ?)", part_id, first_id, part.data)
            self._connection.executemany(
                "INSERT INTO entries (id, part_id, vector, text, word_times) "
                "VALUES (?, ?, ?, ?, ?)",
                ((id, part_id, *entry) for id, entry in enumerate(part.entries, first_id)),
            )
            self._connection.executemany(
                "INSERT INTO words (rowid, terms) VALUES (?, ?)",
                (row for row in enumerate(terms, first_id) if row[1]),
            )

    def remove_parts(self, part_ids: Iterable[int]) -> None:
        """Erase the parts `part_ids` and their entries."""
        statement = "DELETE FROM parts WHERE id IN (SELECT value FROM json_each(?))"
        self._query(statement, json.dumps(list(part_ids)))
        self._erase_log()

    def count_parts(self, part_ids: Sequence[int]) -> int:
        """Return how many of `part_ids` exist."""
        statement = "SELECT count(*) FROM json_each(?) CROSS JOIN parts ON parts.id = value"
        return self._query(statement, json.dumps(part_ids))[0][0]

    def read_data_sizes(self, part_ids: Sequence[int]) -> dict[int, int]:
        """Return the byte count of the data of each existing part among `part_ids`."""
        statement = """SELECT part_id, length(data)
            FROM json_each(?) CROSS JOIN part_data ON part_id = value"""
        return dict(self._query(statement, json.dumps(part_ids)))

    def read_part_data(self, part_id: int) -> tuple[int, bytes]:
        """Return a part's first entry id and its data."""
        statement = "SELECT first_entry_id, data FROM part_data WHERE part_id = ?"
        return self._query(statement, part_id)[0]

    def read_vectors(self, entry_ids: np.ndarray) -> bytes:
        """Return the concatenated vectors of `entry_ids`, in that order."""
        rows = self._query(
            "SELECT vector FROM json_each(?) CROSS JOIN entries ON entries.id = value",
            json.dumps(entry_ids.tolist()),
        )
        return b"".join(vector for (vector,) in rows)

    def read_part_vectors(self, part_id: int) -> bytes:
        """Return the concatenated vectors of a part's entries."""
        rows = self._query("SELECT vector FROM entries WHERE part_id = ? ORDER BY id", part_id)
        return b"".join(vector for (vector,) in rows)

    def read_entry(self, entry_id: int) -> Entry:
        """Return the entry `entry_id`."""
        statement = "SELECT vector, text, word_times FROM entries WHERE id = ?"
        return Entry(*self._query(statement, entry_id)[0])

    def match_phrase(self, terms: Sequence[str]) -> np.ndarray:
        """Return the ids of the entries in which the `tokenize_text` `terms` are consecutive."""
        phrase = '"' + " ".join(terms).replace('"', " ") + '"'
        [(ids,)] = self._query("SELECT group_concat(rowid) FROM words WHERE words MATCH ?", phrase)
        return np.fromstring(ids or "", np.int64, sep=",")

    def list_terms(self, prefix: str) -> list[str]:
        """Return the indexed terms that start with `prefix`."""
        statement = "SELECT term FROM vocabulary WHERE term >= ? AND term < ?"
        return [term for (term,) in self._query(statement, prefix, f"{prefix}\U0010ffff")]

    def _initialize_database(self) -> None:
        [(version,)] = self._query("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise StorageError(
                f"The index {self.path} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Harken, or set another HARKEN_DATA_DIR."
            )
        for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = FULL"):
            self._query(f"PRAGMA {pragma}")
        if not version:
            # Changing the journal mode ignores the timeout, and fails if another process is ahead.
            while self._query("PRAGMA journal_mode")[0][0] == "delete":
                try:
                    self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise
            self._connection.executescript(_SCHEMA)

    def _erase_log(self) -> None:
        """Truncate the write-ahead log, which has copies of deleted text, unless it is in use."""
        self._query("PRAGMA busy_timeout = 0")
        with suppress(StorageError):
            self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        self._query(f"PRAGMA busy_timeout = {1000 * _LOCK_TIMEOUT_SECONDS}")

    def _select_files(self, condition: str, *values: object) -> dict[str, FileRow]:
        rows = self._query(f"SELECT * FROM files WHERE {condition}", *values)
        return {os.fsdecode(row[0]): FileRow._make(row[1:]) for row in rows}

    def _query(self, statement: str, *values: object) -> list:
        with self._convert_errors():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise StorageError(
                f"The index {self.path} cannot be written ({error}). "
                "Free some space, or set HARKEN_DATA_DIR to a writable directory."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # Its other subclasses report bugs.
                raise
            message = f"The index {self.path} is damaged ({error}). Delete it, and index again."
            raise StorageError(message) from error
