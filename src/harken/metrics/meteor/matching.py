"""METEOR's candidate matches between the phrases of a hypothesis and of its references."""

from typing import NamedTuple

import numpy as np
import snowballstemmer

from harken.metrics.arrays import IntArray, join_equal_values, mark_run_starts, sort_unique
from harken.metrics.corpus import Corpus, hash_phrases
from harken.metrics.meteor.tables import MeteorTables, PhraseTable

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
_MAX_PHRASE_LENGTH = 7  # In words: the longest entry of the English paraphrase table.
# WordNet's rules of detachment, as suffix>replacement. The first that gives a lemma is used.
_DETACHMENT_RULES = (
    "s> ses>s xes>x zes>z ches>ch shes>sh men>man ies>y es>e es> ed>e ed> ing>e ing> "
    "er> est> er>e est>e"
)


class Matches(NamedTuple):
    """Pairs of phrases, each given by its start index in `Corpus.words` and its length."""

    hypothesis_start: IntArray
    hypothesis_length: IntArray
    reference_start: IntArray
    reference_length: IntArray
    kind: IntArray

    def take_rows(self, rows: IntArray) -> Matches:
        """Return the matches at the indices `rows`."""
        return Matches(*(column[rows] for column in self))


def find_matches(corpus: Corpus, tables: MeteorTables) -> Matches:
    """Return all matches, sorted by reference word and then in the order that METEOR tries them."""
    groups = _match_words(corpus, tables) + _match_paraphrases(corpus, tables.paraphrases)
    matches = Matches(*map(np.concatenate, zip(*groups, strict=True)))
    return matches.take_rows(np.argsort(matches.reference_start, kind="stable"))


def _find_linked_occurrences(
    corpus: Corpus, starts: IntArray, phrase_ids: IntArray, left_ids: IntArray, right_ids: IntArray
) -> tuple[IntArray, IntArray, IntArray]:
    """Return (i, j, k) where occurrence i is left_ids[k] and j, in a reference, is right_ids[k].

    `starts` and `phrase_ids` describe the occurrences. Occurrence i is in the hypothesis of j.
    """
    sentences = corpus.word_sentences[starts]
    is_reference, item_keys = corpus.is_reference[sentences], corpus.sentence_items[sentences] << 32
    hypotheses, references = np.flatnonzero(~is_reference), np.flatnonzero(is_reference)
    sources, links = join_equal_values(phrase_ids[hypotheses], left_ids)
    query_keys = item_keys[hypotheses[sources]] | right_ids[links]
    queries, targets = join_equal_values(query_keys, item_keys[references] | phrase_ids[references])
    return hypotheses[sources[queries]], references[targets], links[queries]


def _match_words(corpus: Corpus, tables: MeteorTables) -> list[Matches]:
    starts, hashes = corpus.hash_ngrams(1)
    _, first_indices, word_ids = np.unique(hashes, return_index=True, return_inverse=True)
    vocabulary = [corpus.words[index] for index in first_indices.tolist()]
    stems = snowballstemmer.stemmer("english").stemWords(vocabulary)
    all_ids, stem_ids = np.arange(len(vocabulary)), hash_phrases(stems).astype(np.int64)
    groups = []
    for kind, links in (
        (EXACT, (all_ids, all_ids)),
        (STEM, _link_words(all_ids, stem_ids)),
        (SYNONYM, _link_words(*_find_synsets(vocabulary, tables))),
    ):
        left, right, _ = _find_linked_occurrences(corpus, starts, word_ids, *links)
        ones = np.ones(len(left), np.int64)
        groups.append(Matches(left, ones, right, ones, ones * kind))
    return groups


def _link_words(word_ids: IntArray, keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return each ordered pair of different `word_ids` that have a key in common."""
    left, right = (word_ids[side] for side in join_equal_values(keys, keys))
    return np.divmod(sort_unique((left << 32 | right)[left != right]), 1 << 32)


def _find_synsets(vocabulary: list[str], tables: MeteorTables) -> tuple[IntArray, IntArray]:
    """Return (word index, synset id) columns for each word and for its lemma."""
    hashes = hash_phrases(vocabulary)
    irregular_rows = tables.irregular_synsets.find_rows(hashes)
    candidates = [
        (index, word.removesuffix(suffix) + replacement)
        for suffix, replacement in (rule.split(">") for rule in _DETACHMENT_RULES.split())
        for index, word in enumerate(vocabulary)
        if word.endswith(suffix) and len(word) > 2 and not word.endswith("ss")
    ]
    lemma_rows = np.full(len(vocabulary), -1)
    candidate_rows = tables.synsets.find_rows(hash_phrases([lemma for _, lemma in candidates]))
    for (index, _), row in zip(candidates, candidate_rows, strict=True):
        if lemma_rows[index] < 0 and irregular_rows[index] < 0:
            lemma_rows[index] = row
    parts = [
        tables.synsets.read_rows(tables.synsets.find_rows(hashes)),
        tables.synsets.read_rows(lemma_rows),
        tables.irregular_synsets.read_rows(irregular_rows),
    ]
    words, synsets = (np.concatenate(part).astype(np.int64) for part in zip(*parts, strict=True))
    return words, synsets


def _match_paraphrases(corpus: Corpus, table: PhraseTable) -> list[Matches]:
    """Look up the references' phrases and then the hypotheses', because `table` is asymmetric."""
    starts, lengths, rows = _find_table_phrases(corpus, table)
    rows, phrase_ids = np.unique(rows, return_inverse=True)
    row_ids = np.full(len(table.keys), -1, np.int32)
    row_ids[rows] = np.arange(len(rows))
    sources, target_rows = table.read_rows(rows)
    is_in_corpus = row_ids[target_rows] >= 0
    sources, targets = sources[is_in_corpus], row_ids[target_rows[is_in_corpus]].astype(np.int64)

    def sort_matches(left: IntArray, right: IntArray, *sort_keys: IntArray) -> Matches:
        kinds = np.full(len(left), PARAPHRASE)
        matches = Matches(starts[left], lengths[left], starts[right], lengths[right], kinds)
        return matches.take_rows(np.lexsort(sort_keys[::-1]))

    left, right, links = _find_linked_occurrences(corpus, starts, phrase_ids, targets, sources)
    reference_matches = sort_matches(left, right, lengths[right], links, starts[left])
    left, right, links = _find_linked_occurrences(corpus, starts, phrase_ids, sources, targets)
    return [reference_matches, sort_matches(left, right, starts[left], lengths[left], links)]


def _find_table_phrases(corpus: Corpus, table: PhraseTable) -> tuple[IntArray, ...]:
    """Return the start index, the length and the table row of each n-gram that is in `table`."""
    parts = []
    for n in range(1, _MAX_PHRASE_LENGTH + 1):
        starts, hashes = corpus.hash_ngrams(n)
        # Sorted unique queries read the fewest pages of the memory-mapped table.
        order = np.argsort(hashes)
        is_first = mark_run_starts(hashes[order])
        rows = table.find_rows(hashes[order[is_first]])[np.cumsum(is_first) - 1]
        hits = np.flatnonzero(rows >= 0)
        parts.append((starts[order[hits]], np.full(len(hits), n), rows[hits]))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
