"""METEOR's beam search for a word alignment, vectorised over all references.

The search is approximate and scores depend on its errors, so the beam width, the rounding and the
tie-breaking are those of the original.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.metrics.arrays import (
    BoolArray,
    Int16Array,
    IntArray,
    compute_offsets,
    expand_groups,
    mark_run_starts,
    sort_unique,
)
from harken.metrics.corpus import Corpus
from harken.metrics.meteor.matching import EXACT, Matches

MASK_BIT_COUNT = 63  # The value bits of an int64.
_BEAM_WIDTH = 40  # The default of METEOR 1.5.
_NO_CHUNK = -1


class _Transitions(NamedTuple):
    """The options at each reference word: its matches and then, last, skipping the word."""

    word_offset: IntArray  # [words]
    option_count: IntArray  # [words]
    mask: NDArray[Any]  # [transitions], with a bit for each hypothesis word that is matched.
    hypothesis_start: IntArray
    hypothesis_end: IntArray
    reference_length: IntArray
    gain: IntArray
    distance: IntArray
    word_counts: Int16Array


class _Beam(NamedTuple):
    """Partial alignments, grouped by search (one for each reference) and sorted best first."""

    search: IntArray
    used_mask: NDArray[Any]
    chunk_end: IntArray  # The hypothesis position that would extend the open chunk.
    next_position: IntArray  # The first reference position that no selected match covers.
    gain: IntArray
    chunk_count: IntArray
    distance: IntArray
    word_counts: Int16Array

    def take_rows(self, rows: IntArray) -> _Beam:
        return _Beam._make(column.take(rows, axis=0) for column in self)


def align_words(
    corpus: Corpus, matches: Matches, word_counts: Int16Array
) -> tuple[Int16Array, IntArray]:
    """Return each sentence's sum of `word_counts` over its aligned matches, and its chunk count."""
    transitions = _build_transitions(corpus, matches, word_counts)
    # Longest first, so that finished searches are always at the end of the beam.
    sentences = sort_unique(corpus.word_sentences[matches.reference_start])
    sentences = sentences[np.argsort(-corpus.lengths[sentences])]
    lengths, offsets = corpus.lengths[sentences], compute_offsets(corpus.lengths)[sentences]
    sums = np.zeros((len(corpus.lengths), word_counts.shape[1]), word_counts.dtype)
    chunk_counts = np.zeros(len(corpus.lengths), np.int64)
    searches, zeros = np.arange(len(sentences)), np.zeros(len(sentences), np.int64)
    masks, position = zeros.astype(transitions.mask.dtype), 0
    beam = _Beam(searches, masks, zeros + _NO_CHUNK, zeros, zeros, zeros, zeros, sums[sentences])
    while len(beam.search):
        beam = _extend_beam(beam, transitions, offsets[beam.search] + position, position)
        beam = _prune_beam(beam, _BEAM_WIDTH)
        position += 1
        active_count = np.count_nonzero(lengths[beam.search] > position)
        finished = _Beam._make(column[active_count:] for column in beam)
        beam = _Beam._make(column[:active_count] for column in beam)
        final_chunk_counts = finished.chunk_count + (finished.chunk_end != _NO_CHUNK)
        best = _prune_beam(finished._replace(chunk_count=final_chunk_counts), 1)
        rows = sentences[best.search]
        sums[rows], chunk_counts[rows] = best.word_counts, best.chunk_count
    return sums, chunk_counts


def _build_transitions(corpus: Corpus, matches: Matches, word_counts: Int16Array) -> _Transitions:
    start = corpus.word_positions[matches.hypothesis_start]
    # Python's unbounded integers hold the mask of a hypothesis that is too long for an int64.
    max_length = corpus.lengths[corpus.hypothesis_indices].max()
    dtype = np.int64 if max_length <= MASK_BIT_COUNT else object
    # Inexact matches count half, rounded down on each side, so a stem or a synonym gains 0.
    inexact_gain = matches.hypothesis_length // 2 + matches.reference_length // 2
    option_count = np.bincount(matches.reference_start, minlength=len(corpus.words)) + 1
    word_offset = compute_offsets(option_count)
    match_rows = np.arange(len(start)) + matches.reference_start

    def insert_skips(column: NDArray[Any], skip_value: int = 0) -> NDArray[Any]:
        shape = (len(start) + len(option_count), *column.shape[1:])
        result = np.full(shape, skip_value, column.dtype)
        result[match_rows] = column
        return result

    # A match that overlaps no other is never skipped.
    option_count[matches.reference_start[_mark_isolated_matches(corpus, matches)]] = 1
    return _Transitions(
        word_offset,
        option_count,
        insert_skips(((1 << matches.hypothesis_length) - 1).astype(dtype) << start.astype(dtype)),
        insert_skips(start, _NO_CHUNK),
        insert_skips(start + matches.hypothesis_length, _NO_CHUNK),
        insert_skips(matches.reference_length),
        insert_skips(np.where(matches.kind == EXACT, 2, inexact_gain)),
        insert_skips(np.abs(start - corpus.word_positions[matches.reference_start])),
        insert_skips(word_counts),
    )


def _mark_isolated_matches(corpus: Corpus, matches: Matches) -> BoolArray:
    """Return a mask of the matches that overlap no other match of the same sentence pair."""
    # Hypothesis words are numbered separately for each reference.
    offsets = compute_offsets(corpus.lengths[corpus.sentence_hypotheses])
    offsets = offsets[corpus.word_sentences[matches.reference_start]]
    is_isolated = np.ones(len(matches.kind), bool)
    for start, length in (
        (matches.reference_start, matches.reference_length),
        (offsets + corpus.word_positions[matches.hypothesis_start], matches.hypothesis_length),
    ):
        rows, positions = expand_groups(length)
        words = start[rows] + positions
        is_isolated[rows[np.bincount(words)[words] > 1]] = False
    return is_isolated


def _extend_beam(beam: _Beam, transitions: _Transitions, words: IntArray, position: int) -> _Beam:
    """Return each alignment extended by each valid transition at its reference word in `words`."""
    is_covered = beam.next_position > position
    parents, options = expand_groups(np.where(is_covered, 1, transitions.option_count[words]))
    # Inside a matched phrase, take transition 0, which skips a hypothesis word at no cost.
    rows = np.where(is_covered, 0, transitions.word_offset[words])[parents] + options
    valid = np.flatnonzero(beam.used_mask[parents] & transitions.mask[rows] == 0)
    parents, rows = parents[valid], rows[valid]
    beam, is_covered = beam.take_rows(parents), is_covered[parents]
    # The original adds each match's distance to the transitions tried after it, not to its own.
    distances = compute_offsets(transitions.distance[rows])
    distances -= distances[mark_run_starts(parents)][parents]
    is_chunk_open = ~is_covered & (beam.chunk_end != _NO_CHUNK)
    return _Beam(
        beam.search,
        beam.used_mask | transitions.mask[rows],
        np.where(is_covered, beam.chunk_end, transitions.hypothesis_end[rows]),
        np.maximum(beam.next_position, position + transitions.reference_length[rows]),
        beam.gain + transitions.gain[rows],
        beam.chunk_count + (is_chunk_open & (beam.chunk_end != transitions.hypothesis_start[rows])),
        beam.distance + distances,
        beam.word_counts + transitions.word_counts.take(rows, axis=0),
    )


def _prune_beam(beam: _Beam, width: int) -> _Beam:
    """Return each search's best `width` rows: by max gain, then min chunks, then min distance."""
    sort_keys = beam.search
    for cost in (beam.gain.max(initial=0) - beam.gain, beam.chunk_count, beam.distance):
        sort_keys = sort_keys * (cost.max(initial=0) + 1) + cost
    is_retained = np.ones(len(sort_keys), bool)
    is_retained[width:] = beam.search[width:] != beam.search[:-width]
    return beam.take_rows(np.argsort(sort_keys, kind="stable")[is_retained])
