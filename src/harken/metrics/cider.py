"""CIDEr-D (Vedantam et al., 2015)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harken.metrics.aggregation import MetricStatistics, make_mean_statistics
from harken.metrics.arrays import FloatArray, HashArray, IntArray, mark_run_starts, search_keys
from harken.metrics.corpus import MAX_NGRAM_LENGTH, Corpus, NgramCounts

_LENGTH_SIGMA, _SCALE = 6.0, 10  # From the paper.


@dataclass(frozen=True)
class DocumentFrequencies:
    """The number of items whose references contain each n-gram. Lists are indexed by n - 1."""

    document_count: int
    sorted_hashes: list[HashArray]
    counts: list[IntArray]

    @classmethod
    def from_corpus(cls, corpus: Corpus, ngram_counts: list[NgramCounts]) -> Self:
        """Return the document frequencies of the references in `corpus`."""
        sorted_hashes, counts = [], []
        for ngrams in ngram_counts:
            rows = corpus.is_reference[ngrams.sentences]
            hashes, items = ngrams.hashes[rows], corpus.sentence_items[ngrams.sentences[rows]]
            item_hashes = hashes[mark_run_starts(hashes) | mark_run_starts(items)]
            starts = np.flatnonzero(mark_run_starts(item_hashes))
            sorted_hashes.append(item_hashes[starts])
            counts.append(np.diff(starts, append=len(item_hashes)))
        return cls(len(corpus.item_sizes), sorted_hashes, counts)

    @property
    def is_informative(self) -> bool:
        """False if every n-gram is in every document, which makes all weights zero."""
        return any((counts < self.document_count).any() for counts in self.counts)

    def compute_idf(self, n: int, hashes: HashArray) -> FloatArray:
        """Return the inverse document frequency of each n-gram. An unseen one counts as 1."""
        counts = np.ones(len(hashes))
        hits, indices = search_keys(self.sorted_hashes[n - 1], hashes)
        counts[hits] = self.counts[n - 1][indices]
        return np.log(self.document_count / counts)


def compute_cider(
    corpus: Corpus, ngram_counts: list[NgramCounts], frequencies: DocumentFrequencies
) -> MetricStatistics:
    """Return CIDEr-D's statistics, with n-grams weighted by `frequencies`."""
    sentence_count, hypotheses = len(corpus.lengths), corpus.sentence_hypotheses
    similarities = np.zeros(sentence_count)
    for n, ngrams in enumerate(ngram_counts, start=1):
        weights = ngrams.counts * frequencies.compute_idf(n, ngrams.hashes) ** 2
        norms = np.sqrt(np.bincount(ngrams.sentences, weights * ngrams.counts, sentence_count))
        clipped = np.minimum(ngrams.counts, ngrams.hypothesis_counts)
        dot_products = np.bincount(ngrams.sentences, weights * clipped, sentence_count)
        scales = norms * norms[hypotheses]
        similarities += dot_products / np.where(scales > 0, scales, 1)
    # pycocoevalcap measures length in bigrams, which matters only for an empty sentence.
    lengths = np.maximum(corpus.lengths - 1, 0)
    similarities *= np.exp(-((lengths - lengths[hypotheses]) ** 2) / (2 * _LENGTH_SIGMA**2))
    sums = np.bincount(corpus.sentence_items, similarities * corpus.is_reference)
    return make_mean_statistics("cider", _SCALE * sums / MAX_NGRAM_LENGTH / (corpus.item_sizes - 1))
