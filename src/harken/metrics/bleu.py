"""BLEU 1 to 4 (Papineni et al., 2002), with the closest reference length."""

import numpy as np

from harken.metrics.aggregation import MetricStatistics
from harken.metrics.arrays import FloatArray
from harken.metrics.corpus import MAX_NGRAM_LENGTH, Corpus, NgramCounts

BLEU_NAMES = tuple(f"bleu_{n}" for n in range(1, MAX_NGRAM_LENGTH + 1))
# From pycocoevalcap. They determine the score of an item without a matching 4-gram.
_NUMERATOR_EPSILON, _DENOMINATOR_EPSILON = 1e-15, 1e-9


def compute_bleu(corpus: Corpus, ngram_counts: list[NgramCounts]) -> MetricStatistics:
    """Return BLEU's statistics: the numerators, then denominators, of precision and brevity."""
    lengths = corpus.lengths[corpus.hypothesis_indices]
    match_counts = [_count_clipped_matches(corpus, ngrams) for ngrams in ngram_counts]
    total_counts = [np.maximum(lengths - offset, 0) for offset in range(MAX_NGRAM_LENGTH)]
    # Of two references that are equally close in length, the shorter is used.
    differences = np.abs(corpus.lengths - lengths[corpus.sentence_items])
    order = np.lexsort((corpus.lengths, differences, ~corpus.is_reference, corpus.sentence_items))
    reference_lengths = corpus.lengths[order[corpus.hypothesis_indices]]
    rows = np.column_stack([*match_counts, lengths, *total_counts, reference_lengths])
    return MetricStatistics(BLEU_NAMES, rows, _compute_scores)


def _count_clipped_matches(corpus: Corpus, ngrams: NgramCounts) -> FloatArray:
    clipped = np.minimum(ngrams.counts, ngrams.hypothesis_counts)
    starts = np.flatnonzero(ngrams.is_item_start)
    max_counts = np.maximum.reduceat(clipped * corpus.is_reference[ngrams.sentences], starts)
    items = corpus.sentence_items[ngrams.sentences[starts]]
    return np.bincount(items, max_counts, len(corpus.item_sizes)).astype(float)


def _compute_scores(sums: FloatArray) -> FloatArray:
    numerators, denominators = np.hsplit(sums, 2)
    ratios = (numerators + _NUMERATOR_EPSILON) / (denominators + _DENOMINATOR_EPSILON)
    precisions, length_ratio = ratios[:, :-1], ratios[:, -1:]
    brevity_penalty = np.exp(np.minimum(1 - 1 / length_ratio, 0))
    return brevity_penalty * precisions.cumprod(axis=1) ** (1 / np.arange(1, MAX_NGRAM_LENGTH + 1))
