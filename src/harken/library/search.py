"""Evaluating a query against indexed files, and ranking the moments of all modalities together."""

from collections.abc import Iterator, Sequence

import numpy as np

from harken.analysis.sound.detection import MAX_EVENT_GAP_SECONDS
from harken.analysis.spans import Span
from harken.library.calibration import (
    MIN_CLAUSE_EVENT_SCORE,
    MIN_SCORE,
    PARTIAL_MATCH_WEIGHT,
    calibrate_sound,
    is_low_confidence,
)
from harken.library.hits import concatenate_hits, join_hits, scale_scores, subtract_hits
from harken.library.phrases import Phrase, PhraseEncoder
from harken.library.query import ALL_MODALITIES, Alternative, Clause, Query
from harken.library.retrieval import Retriever
from harken.library.store import IndexStore
from harken.library.tables import FILE_STRIDE, IndexedFile, TableCache
from harken.library.tokens import tokenize_text
from harken.records import Moment, SearchModality

# All values are heuristic.
_MIN_HIT_COUNT, _HITS_PER_RESULT = 500, 10  # For each phrase and modality.
_MIN_CLAUSE_SCORE = 0.15  # For a clause to hold in a conjunction.
_MIN_SOUND_CLAUSE_SCORE = calibrate_sound(np.array(MIN_CLAUSE_EVENT_SCORE))
_MIN_EXCLUSION_SCORES = {"sound": 0.3, "visual": 0.1, "speech": 0.5, "ocr": 0.5}
_UNVERIFIABLE_CONTEXT_WEIGHT = 0.6  # For "rain on a roof" in a file without a picture.
_SUPPORT_WEIGHT = 0.5  # How much of the gap to 1 a simultaneous match in another modality closes.
_MIN_DUPLICATE_IOU = 0.5  # Between the matches of two modalities that are one moment.
_REPEAT_DISCOUNT = 0.85  # Applied after a file's best moment, to diversify the results.
_NON_VISUAL: tuple[SearchModality, ...] = ("sound", "speech", "ocr")


class Search:
    """A search for `max_count` moments in `span` of `files`, within a transaction of `store`."""

    def __init__(
        self,
        store: IndexStore,
        files: Sequence[IndexedFile],
        encoder: PhraseEncoder,
        table_cache: TableCache,
        span: Span,
        max_count: int,
    ) -> None:
        self._store, self._files, self._encoder, self._max_count = store, files, encoder, max_count
        self._tables = {m: table_cache.load_table(store, m, files, encoder) for m in ALL_MODALITIES}
        hit_count = max(_MIN_HIT_COUNT, _HITS_PER_RESULT * max_count)
        self._retriever = Retriever(store, self._tables, span, hit_count)

    def find_moments(self, query: Query) -> list[Moment]:
        """Return the best matches of `query`, best first."""
        exclusions = list(map(self._encoder.encode_clause, query.exclusions))
        if query.alternatives:
            hits = concatenate_hits(map(self._match_alternative, query.alternatives))
        else:
            excluded_weights = np.max([phrase.label_weights for phrase in exclusions], axis=0)
            hits = self._retriever.find_any_hits(self._encoder.labels, excluded_weights)
        for phrase in exclusions:
            hits = self._apply_exclusion(hits, phrase)
        if exclusions or len(query.alternatives) > 1:  # "Doctors Without Borders" is a name.
            phrase = self._encoder.encode_clause(Clause(query.text, ("speech", "ocr")))
            hits = concatenate_hits([hits, self._retriever.find_exact_hits(phrase)])
        hits = hits[hits["score"] >= MIN_SCORE]
        hits = hits[np.lexsort([hits["start"], -hits["score"]])]
        ranked_hits = _rank_hits(hits, self._max_count)
        return [self._create_moment(hit, query) for hit in ranked_hits]

    def _match_alternative(self, alternative: Alternative) -> np.ndarray:
        retriever, whole = self._retriever, self._encoder.encode_clause(alternative.whole)
        phrases = list(map(self._encoder.encode_clause, alternative.clauses))
        is_literal = [clause.modalities != ALL_MODALITIES for clause in alternative.clauses]
        if not any(is_literal) and not any(phrase.is_sound for phrase in phrases):
            return retriever.find_hits(whole)  # SigLIP and MiniLM understand a whole description.
        # A picture of a dog does not satisfy "a dog barking".
        modalities = [("sound",) if phrase.is_sound else ALL_MODALITIES for phrase in phrases]
        clause_hits = list(map(retriever.find_hits, phrases, modalities, strict=True))
        arrays = list(self._join_clauses(phrases, modalities, clause_hits))
        for clause, hits in zip(alternative.clauses, clause_hits, strict=True):
            if not clause.is_context:
                arrays.append(scale_scores(hits, PARTIAL_MATCH_WEIGHT))
        if any(is_literal):
            return concatenate_hits([*arrays, retriever.find_exact_hits(whole)])
        hits = retriever.find_hits(whole)
        is_contextual = all(clause.is_context for clause in alternative.clauses[1:])
        has_picture = self._tables["visual"].counts[(hits["start"] // FILE_STRIDE).astype(int)] > 0
        weights = np.where(
            is_contextual & ~has_picture, _UNVERIFIABLE_CONTEXT_WEIGHT, PARTIAL_MATCH_WEIGHT
        )
        arrays.append(scale_scores(hits, np.where(hits["modality"] == "sound", weights, 1)))
        return concatenate_hits(arrays)

    def _join_clauses(
        self,
        phrases: Sequence[Phrase],
        modalities: Sequence[Sequence[SearchModality]],
        clause_hits: Sequence[np.ndarray],
    ) -> Iterator[np.ndarray]:
        """Yield the moments at which all `phrases` hold, scored by their geometric mean.

        Each clause leads in turn, because only a rare one is sure to have all its hits retrieved.
        """
        for leader, hits in enumerate(clause_hits):
            hits = _select_clause_hits(hits)
            for index, phrase in enumerate(phrases):
                if index != leader:
                    others = self._retriever.find_hits(phrase, modalities[index], hits)
                    hits = join_hits(hits, _select_clause_hits(others))
            hits["score"] **= 1 / len(phrases)
            yield hits

    def _apply_exclusion(self, hits: np.ndarray, phrase: Phrase) -> np.ndarray:
        """Return `hits` without the times of `phrase`. Its mere mention excludes only that text."""
        modalities = _NON_VISUAL if phrase.is_sound else ALL_MODALITIES
        matches = self._retriever.find_hits(phrase, modalities, hits, is_weighted=False)
        for modality, min_score in _MIN_EXCLUSION_SCORES.items():
            selected = matches[(matches["modality"] == modality) & (matches["score"] >= min_score)]
            if modality in ("speech", "ocr") and "sound" in phrase.weights:
                hits = hits[(hits["modality"] != modality) | ~np.isin(hits["row"], selected["row"])]
            elif modality != "sound" or not is_low_confidence(phrase.weights.get("sound", 0)):
                hits = subtract_hits(hits, selected)
        return hits

    def _create_moment(self, hit: np.void, query: Query) -> Moment:
        number, start = divmod(float(hit["start"]), FILE_STRIDE)
        end, phrase = float(hit["end"]) - number * FILE_STRIDE, hit["phrase"]
        modality: SearchModality = hit["modality"].item()
        table = self._tables[modality]
        if modality == "sound":
            text = self._encoder.labels[table.columns["label"][hit["row"]]]
        elif modality == "visual":
            text = phrase.text if phrase else query.text
        else:
            entry = self._store.read_entry(int(table.get_entry_ids(np.array([hit["row"]]))[0]))
            text = entry.text
            if modality == "speech" and (offset := self._find_word_offset(text, phrase)):
                offsets, times = np.frombuffer(entry.word_times, "<f4").reshape(-1, 2).T
                start = min(max(float(np.interp(offset, offsets, times)), start), end)
        score = round(float(hit["score"]), 3)
        return Moment(
            *(self._files[int(number)].name, round(start, 2), round(end, 2), score, text),
            modality=modality,
            low_confidence=is_low_confidence(score),
        )

    def _find_word_offset(self, text: str, phrase: Phrase) -> int:
        """Return the character offset in `text` of `phrase`, or else of its first keyword, or 0."""
        tokens = tokenize_text(text)
        terms = tuple(token.term for token in tokens)
        spellings = [s for k in phrase.keywords for s in self._retriever.spellings.get(k, [k])]
        for candidates in ([tuple(token.term for token in phrase.tokens)], spellings):
            for index, token in enumerate(tokens):
                if any(terms[index : index + len(c)] == c for c in candidates):
                    return token.offset
        return 0


def _select_clause_hits(hits: np.ndarray) -> np.ndarray:
    min_scores = np.where(hits["modality"] == "sound", _MIN_SOUND_CLAUSE_SCORE, _MIN_CLAUSE_SCORE)
    return hits[hits["score"] >= min_scores]


def _rank_hits(hits: np.ndarray, max_count: int) -> list[np.void]:
    """Return the best `max_count` distinct moments among `hits`, which are in order of score."""
    starts, ends, modalities = hits["start"].copy(), hits["end"].copy(), hits["modality"]
    scores, is_available = hits["score"].copy(), np.ones(len(hits), bool)
    selected: list[np.void] = []
    for index in range(len(hits)):
        if not is_available[index]:
            continue
        if len(selected) >= _HITS_PER_RESULT * max_count:
            break
        hit, is_same_modality = hits[index].copy(), modalities == modalities[index]
        overlaps = np.minimum(ends, hit["end"]) - np.maximum(starts, hit["start"])
        unions = np.maximum(ends, hit["end"]) - np.minimum(starts, hit["start"])
        is_simultaneous = overlaps > 0
        support = scores[is_simultaneous & ~is_same_modality].max(initial=0)
        if not is_low_confidence(hit["score"]):  # Doubtful matches do not add up to a good one.
            hit["score"] += (1 - hit["score"]) * _SUPPORT_WEIGHT * support
        is_available &= overlaps < _MIN_DUPLICATE_IOU * unions
        if hit["modality"] == "sound":
            is_available &= ~is_same_modality | (overlaps <= -MAX_EVENT_GAP_SECONDS)
        elif hit["modality"] == "visual":
            _merge_adjacent_shots(
                hit, starts, ends, is_same_modality & (scores >= hit["score"] / 2), is_available
            )
        else:
            is_available &= ~(
                is_same_modality & (overlaps > _MIN_DUPLICATE_IOU * (hit["end"] - hit["start"]))
            )
        selected.append(hit)
    ranked_files = set()
    for hit in sorted(selected, key=lambda hit: -hit["score"]):
        number = hit["start"] // FILE_STRIDE
        hit["score"] *= _REPEAT_DISCOUNT if number in ranked_files else 1
        ranked_files.add(number)
    return sorted(selected, key=lambda hit: -hit["score"])[:max_count]


def _merge_adjacent_shots(
    hit: np.void,
    starts: np.ndarray,
    ends: np.ndarray,
    is_match: np.ndarray,
    is_available: np.ndarray,
) -> None:
    """Extend `hit` over the matching shots that adjoin it, and mark those as unavailable."""
    while (
        is_adjacent := is_match & is_available & (starts <= hit["end"]) & (ends >= hit["start"])
    ).any():
        hit["start"] = min(hit["start"], starts[is_adjacent].min())
        hit["end"] = max(hit["end"], ends[is_adjacent].max())
        is_available &= ~is_adjacent
