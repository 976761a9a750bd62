"""Finding the rows of each modality that match one phrase."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from rapidfuzz import fuzz, process

from harken.analysis.sound.labels import GENERIC_LABELS, is_sound_event
from harken.analysis.spans import FULL_SPAN, Span
from harken.library import calibration
from harken.library.hits import (
    HIT_TYPE,
    SIMULTANEITY_SECONDS,
    concatenate_hits,
    find_overlaps,
    select_best,
)
from harken.library.phrases import Phrase
from harken.library.query import ALL_MODALITIES
from harken.library.store import IndexStore
from harken.library.tables import FILE_STRIDE, Table
from harken.library.tokens import tokenize_text
from harken.library.vectors import compute_cosines, compute_hamming_distances, select_candidates
from harken.records import SearchModality

# All values are heuristic.
# The vectors rescored among all rows, and again among each file's best. SigLIP's cosines are
# small, so its sign bits are less reliable than MiniLM's.
_CANDIDATE_COUNTS = {"visual": 1000, "speech": 250, "ocr": 250}
_MIN_LABEL_WEIGHT = 0.1  # Relative to the label that is most similar to the phrase.
_OCR_SEMANTIC_WEIGHT = 0.6  # On-screen text is fragmentary, so its embeddings mislead.
_TIE_BREAK_WEIGHT = 0.04  # Among texts with the same words, the closest in meaning is first.
_MIN_FUZZY_LENGTH, _MIN_FUZZY_RATIO, _MAX_FUZZY_TERMS = 5, 70, 3
_FUZZY_WEIGHTS = (_MIN_FUZZY_RATIO, 100), (0.5, 0.9)
_HOMOPHONE_WEIGHT = 0.9
# A common word is seldom misspelt, so "money" is a low-confidence match for "monkey". So is a
# homophone of a word that the searched texts do have.
_MAX_DOUBTFUL_WEIGHT = 0.68
_UNSPECIFIED_SHOT_SCORE = 0.4  # For a query that only excludes.
_UNSPECIFIED_SOUND_WEIGHT = 0.8
type Terms = tuple[str, ...]


class Retriever:
    """Searches `tables` within `span` of each file, for up to `max_count` hits a modality."""

    def __init__(
        self, store: IndexStore, tables: Mapping[SearchModality, Table], span: Span, max_count: int
    ) -> None:
        self._store, self._tables, self._span, self._max_count = store, tables, span, max_count
        self._matches: dict[Terms, np.ndarray] = {}
        self.spellings: dict[Terms, dict[Terms, float]] = {}
        """For each keyword searched so far, the spellings that count for it, and their weights."""

    def find_hits(
        self,
        phrase: Phrase,
        modalities: Collection[SearchModality] = ALL_MODALITIES,
        windows: np.ndarray | None = None,
        *,
        is_weighted: bool = True,
    ) -> np.ndarray:
        """Return the hits of `phrase`; with `windows`, those simultaneous with any of these."""
        arrays = []
        for modality, weight in phrase.weights.items():
            is_possible = weight >= calibration.MIN_SCORE and len(self._tables[modality])
            if not (is_possible and modality in modalities) or (
                windows is not None and not len(windows)
            ):
                continue
            if modality == "sound":
                rows, scores = self._score_events(phrase.label_weights, windows)
            elif modality == "visual":
                rows, cosines = self.score_vectors("visual", phrase.visual_embedding, windows)
                scores = calibration.calibrate_visual(cosines)
            else:
                rows, scores = self._score_texts(modality, phrase, windows)
            scores = scores * weight if is_weighted else scores
            if modality == "sound":
                scores = calibration.calibrate_sound(scores)
            max_count = self._max_count if is_weighted else len(rows)
            arrays.append(self._create_hits(modality, rows, scores, phrase, max_count))
        return concatenate_hits(arrays)

    def find_exact_hits(self, phrase: Phrase) -> np.ndarray:
        """Return the speech and on-screen text that have all the words of `phrase`, in order."""
        arrays = []
        for modality in ("speech", "ocr"):
            if len(table := self._tables[modality]):
                rows = table.find_rows(self._match_terms(tuple(t.term for t in phrase.tokens)))
                rows = self._filter_rows(table, rows, None)
                scores = np.full(len(rows), calibration.EXACT_PHRASE_SCORE)
                arrays.append(self._create_hits(modality, rows, scores, phrase, self._max_count))
        return concatenate_hits(arrays)

    def find_any_hits(self, labels: Sequence[str], excluded_weights: np.ndarray) -> np.ndarray:
        """Return the clearest events of labels that are not excluded, and a sample of shots."""
        is_specific = [is_sound_event(name) and name not in GENERIC_LABELS for name in labels]
        rows, scores = self._score_events(np.array(is_specific) * (1 - excluded_weights), None)
        scores *= _UNSPECIFIED_SOUND_WEIGHT
        table = self._tables["visual"]
        shots = self._filter_rows(table, np.arange(len(table)), None)
        shots = shots[:: max(len(shots) // self._max_count, 1)]
        shot_scores = np.full(len(shots), _UNSPECIFIED_SHOT_SCORE)
        return concatenate_hits(
            [
                self._create_hits("sound", rows, scores, None, self._max_count),
                self._create_hits("visual", shots, shot_scores, None, self._max_count),
            ]
        )

    def _create_hits(
        self,
        modality: SearchModality,
        rows: np.ndarray,
        scores: np.ndarray,
        phrase: Phrase | None,
        max_count: int,
    ) -> np.ndarray:
        selected = select_best(scores, max_count)
        selected = selected[scores[selected] >= calibration.MIN_SCORE]
        hits, table = np.empty(len(selected), HIT_TYPE), self._tables[modality]
        hits["row"], hits["score"] = rows[selected], scores[selected]
        hits["modality"], hits["phrase"] = modality, phrase
        starts = table.starts[hits["row"]]
        offsets = starts // FILE_STRIDE * FILE_STRIDE
        hits["start"] = np.maximum(starts, offsets + self._span.start)
        hits["end"] = np.minimum(table.ends[hits["row"]], offsets + self._span.end)
        return hits

    def _filter_rows(
        self, table: Table, rows: np.ndarray, windows: np.ndarray | None
    ) -> np.ndarray:
        if self._span != FULL_SPAN:
            starts, ends = table.starts[rows] % FILE_STRIDE, table.ends[rows] % FILE_STRIDE
            rows = rows[(starts < self._span.end) & (ends > self._span.start)]
        if windows is not None:
            starts, ends = table.starts[rows], table.ends[rows]
            rows = rows[find_overlaps(starts, ends, windows, SIMULTANEITY_SECONDS)]
        return rows

    def _score_events(
        self, label_weights: np.ndarray, windows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        table = self._tables["sound"]
        index, weights = table.event_index, label_weights * (label_weights >= _MIN_LABEL_WEIGHT)
        min_score = 0 if windows is None else calibration.MIN_CLAUSE_EVENT_SCORE
        is_unfiltered = windows is None and self._span == FULL_SPAN
        rows = index.select_rows(weights, min_score, self._max_count if is_unfiltered else None)
        rows = self._filter_rows(table, rows, windows)
        return rows, weights[table.columns["label"][rows]] * index.scores[rows]

    def score_vectors(
        self, modality: SearchModality, query: np.ndarray, windows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that are probably nearest to `query`, and their exact cosines."""
        table = self._tables[modality]
        if windows is None:
            rows = np.arange(len(table))
        else:
            margin = SIMULTANEITY_SECONDS
            rows = table.find_nearby_rows(windows["start"] - margin, windows["end"] + margin)
        rows = self._filter_rows(table, rows, windows)
        if len(rows) > 2 * (count := max(_CANDIDATE_COUNTS[modality], self._max_count // 2)):
            codes = table.columns["code"]
            codes = codes if len(rows) == len(table) else codes.take(rows, axis=1)
            file_starts = np.searchsorted(rows, table.first_rows[table.counts > 0])
            indices = select_candidates(compute_hamming_distances(codes, query), file_starts, count)
            if modality == "visual":
                # The plain query finds unusual frames, and the adapted one ranks typical frames.
                distances = compute_hamming_distances(
                    codes, table.load_sign_decoder(self._store) @ query
                )
                indices = np.union1d(indices, select_candidates(distances, file_starts[:1], count))
            rows = rows[indices]
        return rows, compute_cosines(self._store.read_vectors(table.get_entry_ids(rows)), query)

    def _score_texts(
        self, modality: SearchModality, phrase: Phrase, windows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that match by words or by meaning, and their scores."""
        table = self._tables[modality]
        coverage, total_weight = np.zeros(len(table), np.float32), 0.0
        for keyword in phrase.keywords:
            presence = np.zeros(len(table), np.float32)
            spellings = self._find_spellings(keyword, phrase)
            for spelling, weight in sorted(spellings.items(), key=lambda item: item[1]):
                presence[table.find_rows(self._match_terms(spelling))] = weight
            rows = np.flatnonzero(presence > 0)
            idf = math.log(1 + len(table) / max(len(rows), 1))
            coverage[rows] += idf * presence[rows]
            total_weight += idf
        scores, rows = np.zeros(len(table), np.float32), np.flatnonzero(coverage > 0)
        scores[rows] = calibration.calibrate_coverage(coverage[rows] / total_weight)
        # Recognisers often omit the spaces of a name.
        joined_tokens = tokenize_text("".join(token.word for token in phrase.tokens))
        for tokens in (phrase.tokens, joined_tokens):
            rows = table.find_rows(self._match_terms(tuple(token.term for token in tokens)))
            scores[rows] = calibration.EXACT_PHRASE_SCORE
        if weight := phrase.semantic_weight * (_OCR_SEMANTIC_WEIGHT if modality == "ocr" else 1):
            rows, cosines = self.score_vectors(modality, phrase.embedding, windows)
            semantic_scores = weight * calibration.calibrate_semantic(cosines)
            scores[rows] = np.maximum(
                scores[rows] + _TIE_BREAK_WEIGHT * semantic_scores, semantic_scores
            )
        rows = self._filter_rows(table, np.flatnonzero(scores >= calibration.MIN_SCORE), windows)
        return rows, scores[rows]

    def _find_spellings(self, keyword: Terms, phrase: Phrase) -> dict[Terms, float]:
        """Return `keyword` and its homophones, and near spellings if no searched text has it."""
        if keyword not in self.spellings:
            term, weights = keyword[0], dict[str, float]()
            tables = filter(len, (self._tables["speech"], self._tables["ocr"]))
            is_absent = not any(len(t.find_rows(self._match_terms(keyword))) for t in tables)
            if is_absent and len(term) >= _MIN_FUZZY_LENGTH and not term.isdecimal():
                for spelling, ratio, _ in process.extract(
                    term,
                    self._store.list_terms(term[0]),
                    scorer=fuzz.ratio,
                    score_cutoff=_MIN_FUZZY_RATIO,
                    limit=_MAX_FUZZY_TERMS,
                ):
                    weights[spelling] = float(np.interp(ratio, *_FUZZY_WEIGHTS))
            weights |= dict.fromkeys(phrase.list_homophone_terms(term), _HOMOPHONE_WEIGHT)
            is_doubtful = term in phrase.common_terms or not is_absent
            max_weight = _MAX_DOUBTFUL_WEIGHT if is_doubtful else 1
            self.spellings[keyword] = {(t,): min(w, max_weight) for t, w in weights.items()}
            self.spellings[keyword][keyword] = 1.0
        return self.spellings[keyword]

    def _match_terms(self, terms: Terms) -> np.ndarray:
        if terms not in self._matches:
            self._matches[terms] = self._store.match_phrase(terms)
        return self._matches[terms]
