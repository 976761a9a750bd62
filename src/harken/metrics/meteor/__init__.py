"""METEOR 1.5 for English (Denkowski and Lavie, 2014)."""

from collections.abc import Iterator, Sequence

import numpy as np

from harken.errors import FormatError
from harken.metrics.aggregation import MetricStatistics
from harken.metrics.arrays import BoolArray, FloatArray, Int16Array, mark_run_starts
from harken.metrics.corpus import Corpus
from harken.metrics.meteor.alignment import MASK_BIT_COUNT, align_words
from harken.metrics.meteor.matching import EXACT, Matches, find_matches
from harken.metrics.meteor.normalization import normalize_sentence
from harken.metrics.meteor.tables import MeteorTables, load_tables

MAX_WORD_COUNT = 1000  # Heuristic: the number of matches is quadratic in a sentence's length.
_MAX_BATCH_WORD_PAIRS = 3_000_000  # Heuristic bound on memory.
# The paper's parameters for English, and its weights of exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_KIND_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_CLASS_WEIGHTS = np.array([_DELTA, 1 - _DELTA])
# Matched words are counted by side (hypothesis, reference), class (content, function) and kind.
_COUNT_SHAPE = (2, 2, len(_KIND_WEIGHTS))


def compute_meteor(items: Sequence[Sequence[str]]) -> MetricStatistics:
    """Return METEOR's statistics. Each item is a tokenised hypothesis and then its references.

    Raise FormatError for a text over MAX_WORD_COUNT words, and ModelError without the tables.
    """
    tables = load_tables()
    items = [[normalize_sentence(sentence, tables) for sentence in item] for item in items]
    batches = list(_split_batches(items))
    rows = np.vstack([_compute_rows([items[i] for i in batch], tables) for batch in batches])
    return MetricStatistics(("meteor",), rows[np.argsort(np.concatenate(batches))], _compute_scores)


def _split_batches(items: Sequence[Sequence[str]]) -> Iterator[list[int]]:
    """Yield item indices. Long items are batched separately, because they need slower masks."""
    lengths = np.array([max(sentence.count(" ") for sentence in item) + 1 for item in items])
    if lengths.max() > MAX_WORD_COUNT:
        raise FormatError(
            f"Item {lengths.argmax() + 1} has a text of {lengths.max()} words, and METEOR's limit "
            f"is {MAX_WORD_COUNT}. Shorten it, or choose other metrics."
        )
    pair_counts = lengths**2 * np.array([len(item) for item in items])
    for indices in map(np.flatnonzero, (lengths <= MASK_BIT_COUNT, lengths > MASK_BIT_COUNT)):
        batch_ids = pair_counts[indices].cumsum() // _MAX_BATCH_WORD_PAIRS
        yield from (indices[batch_ids == i].tolist() for i in batch_ids[mark_run_starts(batch_ids)])


def _compute_rows(items: Sequence[Sequence[str]], tables: MeteorTables) -> FloatArray:
    """Return the matched word, total word and chunk counts for each item's best reference."""
    corpus = Corpus(items)
    is_function = np.array([word in tables.function_words for word in corpus.words], bool)
    matches = find_matches(corpus, tables)
    # A reference equal to the hypothesis gets only exact matches, which avoids search errors.
    is_different = np.array([sentence != item[0] for item in items for sentence in item])
    mask = is_different[corpus.word_sentences[matches.reference_start]] | (matches.kind == EXACT)
    matches = matches.take_rows(np.flatnonzero(mask))

    match_counts, chunk_counts = align_words(corpus, matches, _count_words(matches, is_function))
    flat_counts = np.bincount(2 * corpus.word_sentences + is_function, None, 2 * len(chunk_counts))
    class_counts = flat_counts.reshape(-1, 2)
    totals = np.hstack([class_counts[corpus.sentence_hypotheses], class_counts])
    chunk_counts[(match_counts.sum(axis=1) == totals.sum(axis=1)) & (chunk_counts == 1)] = 0
    rows = np.column_stack([match_counts, totals, chunk_counts]).astype(float)
    scores = np.where(corpus.is_reference, _compute_scores(rows)[:, 0], -1)
    return rows[np.lexsort((-scores, corpus.sentence_items))[corpus.hypothesis_indices]]


def _count_words(matches: Matches, is_function: BoolArray) -> Int16Array:
    """Return each match's word counts, with _COUNT_SHAPE flattened."""
    counts = np.zeros((len(matches.kind), *_COUNT_SHAPE), np.int16)
    rows, prefix_sums = np.arange(len(counts)), np.concatenate([[0], is_function.cumsum()])
    for side, start, length in (
        (0, matches.hypothesis_start, matches.hypothesis_length),
        (1, matches.reference_start, matches.reference_length),
    ):
        function_counts = prefix_sums[start + length] - prefix_sums[start]
        counts[rows, side, 0, matches.kind] = length - function_counts
        counts[rows, side, 1, matches.kind] = function_counts
    return counts.reshape(-1, np.prod(_COUNT_SHAPE))


def _compute_scores(sums: FloatArray) -> FloatArray:
    # Rounding errors break ties between references, so the order of operations is the original's.
    match_counts, totals, chunk_count = sums[:, :-5], sums[:, -5:-1].reshape(-1, 2, 2), sums[:, -1]
    terms = match_counts.reshape(-1, *_COUNT_SHAPE) * _KIND_WEIGHTS * _CLASS_WEIGHTS[:, None]
    weighted_counts = terms.reshape(len(sums), 2, -1).cumsum(axis=2)[:, :, -1]
    match_count = match_counts.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = (weighted_counts / (totals * _CLASS_WEIGHTS).sum(axis=2)).T
        f_mean = 1 / ((1 - _ALPHA) / precision + _ALPHA / recall)
        penalty = _GAMMA * (chunk_count / (match_count / 2)) ** _BETA
    return np.where(match_count > 0, f_mean * (1 - penalty), 0)[:, None]
