"""N-grams as 64-bit polynomial hashes, so that counting and matching them is vectorised."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from harken.metrics.arrays import (
    BoolArray,
    HashArray,
    IntArray,
    compute_offsets,
    expand_groups,
    mark_run_starts,
)

MAX_NGRAM_LENGTH = 4  # As in the BLEU and CIDEr papers.
_HASH_BASE = 0x9E3779B97F4A7C15  # 2**64 / golden ratio. It is odd, so invertible modulo 2**64.
_INVERSE_HASH_BASE = pow(_HASH_BASE, -1, 1 << 64)


@cache
def _compute_powers(base: int, bit_count: int) -> HashArray:
    return np.full(1 << bit_count, base, np.uint64).cumprod(dtype=np.uint64)


class RollingHash:
    """Hashes ranges of the `separator`-terminated fields of `text`, regardless of their offset."""

    def __init__(self, text: bytes, separator: str) -> None:
        codes = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(codes == ord(separator))
        starts = np.concatenate([[0], ends + 1])[:-1]
        bit_count, sums = len(codes).bit_length(), np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(codes * _compute_powers(_HASH_BASE, bit_count)[: len(codes)], out=sums[1:])
        self._start_sums: HashArray = sums[starts]
        self._end_sums: HashArray = sums[ends]
        self._scales: HashArray = _compute_powers(_INVERSE_HASH_BASE, bit_count)[starts]

    def hash_ranges(
        self, first: IntArray | slice = slice(None), last: IntArray | slice = slice(None)
    ) -> HashArray:
        """Return the hash of each range of fields `first` to `last`; by default, of each field."""
        differences = np.subtract(self._end_sums[last], self._start_sums[first], dtype=np.uint64)
        return np.multiply(differences, self._scales[first], dtype=np.uint64)


def hash_phrases(phrases: Sequence[str]) -> HashArray:
    """Return each phrase's hash, which equals that of the same n-gram in a `Corpus`."""
    return RollingHash("\n".join([*phrases, ""]).encode(errors="replace"), "\n").hash_ranges()


class NgramCounts(NamedTuple):
    """One row for each distinct n-gram of each sentence, ordered by hash and then by sentence."""

    hashes: HashArray
    sentences: IntArray
    counts: IntArray
    is_item_start: BoolArray  # An item's first row for the n-gram: the hypothesis's, if it has one.
    hypothesis_counts: IntArray  # The n-gram's count in the item's hypothesis.


class Corpus:
    """The concatenated sentences of all items: each item's hypothesis, then its references."""

    def __init__(self, items: Sequence[Sequence[str]]) -> None:
        sentences = [sentence.split() for item in items for sentence in item]
        self.words = [word for sentence in sentences for word in sentence]
        self.item_sizes = np.array([len(item) for item in items], np.int64)  # [items]
        self.hypothesis_indices = compute_offsets(self.item_sizes)  # [items]
        self.sentence_items, sentence_positions = expand_groups(self.item_sizes)  # [sentences]
        self.sentence_hypotheses = self.hypothesis_indices[self.sentence_items]  # [sentences]
        self.is_reference = sentence_positions > 0  # [sentences]
        self.lengths = np.array([len(sentence) for sentence in sentences], np.int64)  # [sentences]
        self.word_sentences, self.word_positions = expand_groups(self.lengths)  # [words]
        self._remaining_lengths = self.lengths[self.word_sentences] - self.word_positions
        self._hash = RollingHash(" ".join([*self.words, ""]).encode(errors="replace"), " ")

    def hash_ngrams(self, n: int) -> tuple[IntArray, HashArray]:
        """Return the first word's index and the hash of each n-gram within a sentence."""
        starts = np.flatnonzero(self._remaining_lengths >= n)
        return starts, self._hash.hash_ranges(starts, starts + (n - 1))

    def count_ngrams(self, n: int) -> NgramCounts:
        """Return the count of each n-gram in each sentence."""
        starts, hashes = self.hash_ngrams(n)
        unique_hashes, ranks = np.unique(hashes, return_inverse=True)
        keys = ranks * len(self.lengths) + self.word_sentences[starts]
        keys, counts = np.unique(keys, return_counts=True)
        ranks, sentences = np.divmod(keys, len(self.lengths))
        is_start = mark_run_starts(ranks) | mark_run_starts(self.sentence_items[sentences])
        start_counts = np.where(self.is_reference[sentences], 0, counts)[is_start]
        hypothesis_counts = start_counts[np.cumsum(is_start) - 1]
        return NgramCounts(unique_hashes[ranks], sentences, counts, is_start, hypothesis_counts)
