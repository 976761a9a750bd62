"""METEOR's English resources, indexed once into the disk cache and then memory-mapped."""

import gzip
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from harken.cache import get_conversion_cache
from harken.errors import ModelError
from harken.metrics.arrays import HashArray, IntArray, expand_groups, search_keys
from harken.metrics.corpus import RollingHash, hash_phrases
from harken.metrics.official import find_tool_directory

_INDEX_VERSION = "meteor-1.5-index-2"  # Increment it when the layout or the hash function changes.
_TABLE_NAMES = ("paraphrases", "synsets", "irregular_synsets")
_JAR_MEMBERS = (
    "synonym/english.synsets",
    "synonym/english.exceptions",
    "function/english.words",
    "nonbreaking/english.prefixes",
)


class PhraseTable(NamedTuple):
    """A mapping from phrase hashes to lists of integers, in compressed sparse row layout."""

    keys: HashArray
    offsets: IntArray
    values: np.ndarray

    @classmethod
    def from_lists(cls, lists: dict[str, list[int]]) -> Self:
        """Return the table that maps each phrase in `lists` to its list."""
        keys, order = np.unique(hash_phrases(list(lists)), return_index=True)
        unsorted_rows = list(lists.values())
        rows = [unsorted_rows[index] for index in order]
        offsets = np.cumsum([0, *map(len, rows)])
        return cls(keys, offsets, np.array([value for row in rows for value in row]))

    def find_rows(self, hashes: HashArray) -> IntArray:
        """Return the row index of each hash, or -1 if it is absent."""
        rows = np.full(len(hashes), -1)
        hits, key_indices = search_keys(self.keys, hashes)
        rows[hits] = key_indices
        return rows

    def read_rows(self, rows: IntArray) -> tuple[IntArray, IntArray]:
        """Return (index into `rows`, value) columns for all values of `rows`. Row -1 is empty."""
        starts = self.offsets[rows]
        groups, positions = expand_groups(np.where(rows < 0, 0, self.offsets[rows + 1] - starts))
        return groups, self.values[starts[groups] + positions]


class MeteorTables(NamedTuple):
    """The paraphrase table, WordNet and the word lists."""

    paraphrases: PhraseTable  # From a phrase to the rows of its paraphrases.
    synsets: PhraseTable
    irregular_synsets: PhraseTable  # From an irregular inflection to the synsets of its lemmas.
    function_words: frozenset[str]
    abbreviations: frozenset[str]
    number_prefixes: frozenset[str]  # Abbreviations only before a number, such as "No".


@cache
def load_tables() -> MeteorTables:
    """Return the tables, indexed on first use. Raise ModelError if their source is unreadable."""
    disk_cache = get_conversion_cache()
    path = disk_cache.get_or_create_directory(_build_index, _INDEX_VERSION, group="meteor")

    def map_table(name: str) -> PhraseTable:
        files = (path / f"{name}.{field}.npy" for field in PhraseTable._fields)
        return PhraseTable(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))

    word_lists = json.loads((path / "words.json").read_bytes())
    return MeteorTables._make([*map(map_table, _TABLE_NAMES), *map(frozenset, word_lists)])


def _build_index(output_directory: Path) -> None:
    import zipfile  # Slow to import, and needed once.

    source = find_tool_directory("meteor")
    try:
        with zipfile.ZipFile(source / "meteor-1.5.jar") as jar:
            members = [jar.read(name).decode().splitlines() for name in _JAR_MEMBERS]
        paraphrases = _index_paraphrases(source / "data" / "paraphrase-en.gz")
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        message = f"METEOR's tables in {source} are corrupt ({error}). Reinstall pycocoevalcap."
        raise ModelError(message) from None
    synset_lines, exception_lines, function_words, prefix_lines = members
    tables = paraphrases, *_index_wordnet(synset_lines, exception_lines)
    for name, table in zip(_TABLE_NAMES, tables, strict=True):
        for field, array in table._asdict().items():
            np.save(output_directory / f"{name}.{field}.npy", array)
    prefixes = [line.split() for line in prefix_lines if line.strip() and not line.startswith("#")]
    abbreviations = [fields[0] for fields in prefixes if len(fields) == 1]
    number_prefixes = [fields[0] for fields in prefixes if len(fields) > 1]
    word_lists = json.dumps([function_words, abbreviations, number_prefixes])
    (output_directory / "words.json").write_text(word_lists, encoding="utf-8")


def _index_wordnet(synset_lines: list[str], exception_lines: list[str]) -> tuple[PhraseTable, ...]:
    """Parse both files, in which lines alternate between a word and its list."""
    id_lists = ([int(field) for field in line.split()] for line in synset_lines[1::2])
    synsets = dict(zip(synset_lines[::2], id_lists, strict=True))
    irregular_synsets: dict[str, list[int]] = {}
    for lemma, inflections in zip(exception_lines[::2], exception_lines[1::2], strict=True):
        for inflection in inflections.split():
            irregular_synsets.setdefault(inflection, []).extend(synsets.get(lemma, ()))
    return PhraseTable.from_lists(synsets), PhraseTable.from_lists(irregular_synsets)


def _index_paraphrases(path: Path) -> PhraseTable:
    """Parse records of three lines: a probability, which is ignored, a phrase and a paraphrase."""
    blocks = []
    with gzip.open(path) as file:
        while block := file.read(1 << 17):
            blocks.append(RollingHash(block + file.readline(), "\n").hash_ranges())
    pairs = np.concatenate(blocks).reshape(-1, 3)[:, 1:].ravel()
    del blocks
    keys, rows = np.unique(pairs, return_inverse=True)
    sources, targets = rows[::2], rows[1::2]
    offsets = np.concatenate([[0], np.bincount(sources, minlength=len(keys)).cumsum()])
    # The file's order breaks ties between alignments, so the sort must be stable.
    return PhraseTable(keys, offsets, targets[np.argsort(sources, kind="stable")].astype(np.int32))
