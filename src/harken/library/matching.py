"""Semantic matching of a question or query to sound labels and transcript segments."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from harken.analysis.recording import Recording
from harken.analysis.sound.labels import (
    get_label,
    load_labels,
    load_unsupported_sounds,
    strip_article,
)
from harken.cache import CacheEntry, get_label_cache
from harken.records import Speech
from harken.runtime.hub import PINNED_MODELS, SENTENCE_ENCODER, compute_model_fingerprint
from harken.runtime.text_embedding import TextEmbedder
from harken.stemming import stem_word
from harken.vectors import normalize_rows

# Heuristic values, in units of the embeddings' cosine similarity.
_MIN_LABEL_SIMILARITY = 0.64
_MIN_SEGMENT_SIMILARITY = 0.25
_STEM_OVERLAP_BONUS = 0.25
# Function words, and the words that any question about a recording uses.
STOP_WORDS = frozenset(
    """
    a about an and any anybody anyone anything are as at be been by can did do does for from had
    has have he her his how i if in is it its me my of on or our s she some somebody someone
    something t that the their them there they this to was we were what when where which who why
    will with you your audio clip describe discuss discussed film going happen happening happens
    hear mention mentioned mentions movie people recording said say saying says see speak spoken
    summarise summarize summary talk talked talking talks tell topic video words
    """.split()  # noqa: SIM905
)


class Matcher:
    """Nearest-neighbour search over the names and synonyms of a sound classifier's `labels`."""

    def __init__(self, labels: Sequence[str], embedder: TextEmbedder | None = None) -> None:
        self.embedder = embedder or TextEmbedder()
        # Unsupported sounds map to None; otherwise "a harp" would match "harmonica".
        phrases = [*load_unsupported_sounds(), *(label.phrase for label in load_labels().values())]
        by_phrase: dict[str, str | None] = dict.fromkeys(map(strip_article, phrases))
        # Later entries win, so a label's own name overrides another label's synonym.
        by_phrase |= {synonym: name for name in labels for synonym in get_label(name).synonyms}
        by_phrase |= {strip_article(get_label(name).phrase): name for name in labels}
        by_phrase |= {name: name for name in labels if not by_phrase.get(name)}
        self._row_labels = list(by_phrase.values())
        self._embeddings = get_label_cache().get_or_compute(
            lambda: {"vectors": self.embedder(list(by_phrase))},
            *("wordings", PINNED_MODELS[SENTENCE_ENCODER], list(by_phrase)),
        )["vectors"]
        self.find_label = lru_cache(maxsize=4096)(self._find_label)
        self._embed_segments = lru_cache(maxsize=2)(self.embedder)

    def _find_label(self, subject: str) -> str | None:
        """Return the label that `subject` names, or None if the classifier has no such label."""
        return self.find_labels([strip_article(subject)], _MIN_LABEL_SIMILARITY)[0]

    def find_labels(self, phrases: Sequence[str], min_similarity: float) -> list[str | None]:
        """Return each phrase's nearest label, or None if it is below `min_similarity`."""
        return [
            self._row_labels[int(row.argmax())] if row.max() >= min_similarity else None
            for row in self.embedder(phrases) @ self._embeddings.T
        ]

    def compute_label_similarities(self, embedding: np.ndarray) -> dict[str | None, float]:
        """Return a text's similarity to each label and, under None, to unsupported sounds."""
        names, centroid, embeddings, label_starts, means = self._label_geometry
        query = normalize_rows(embedding - centroid)
        nearest = np.maximum.reduceat(embeddings @ query, label_starts)
        # A single synonym can match by accident, while the mean of all synonyms seldom does.
        return {
            name: float(best + mean) / 2 if name else float(best)
            for name, best, mean in zip(names, nearest, means @ query, strict=True)
        }

    @cached_property
    def _label_geometry(
        self,
    ) -> tuple[list[str | None], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The labels, the centroid, centred rows by label, and each label's first row and mean."""
        rows_by_label = defaultdict(list)
        for row, name in enumerate(self._row_labels):
            rows_by_label[name].append(row)
        # Centring removes the component that all sound names have in common.
        centroid = self._embeddings.mean(0)
        embeddings = normalize_rows(self._embeddings - centroid)
        embeddings = embeddings[np.concatenate(list(rows_by_label.values()))]
        label_starts = np.cumsum([0, *map(len, rows_by_label.values())])[:-1]
        means = normalize_rows(np.add.reduceat(embeddings, label_starts))
        return list(rows_by_label), centroid, embeddings, label_starts, means

    def find_segment(
        self, text: str, segments: Sequence[Speech], min_similarity: float = _MIN_SEGMENT_SIMILARITY
    ) -> Speech | None:
        """Return the segment nearest to `text`, or None if it is below `min_similarity`."""
        if not segments:
            return None
        embeddings = self._embed_segments(tuple(segment.text for segment in segments))
        similarities = embeddings @ self.embedder([text])[0]
        index = int(similarities.argmax())
        return segments[index] if similarities[index] >= min_similarity else None

    def embed_transcript(self, recording: Recording) -> np.ndarray:
        """Return the cached float16 embedding of each segment of a non-empty transcript."""
        texts = tuple(segment.text for segment in recording.transcribe()[0])

        def embed_texts() -> CacheEntry:
            return {"vectors": self.embedder(texts).astype(np.float16)}

        key = ("embeddings", compute_model_fingerprint(SENTENCE_ENCODER), texts)
        return recording.analysis.memoize_entry(embed_texts, *key)["vectors"]


class Topic:
    """A text to search for in a transcript."""

    def __init__(self, text: str, matcher: Matcher) -> None:
        self._embedding, self.stems = matcher.embedder([text])[0], extract_stems(text)

    def score_segments(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        """Return cosine similarities plus a bonus for common stems, which finds proper names."""
        scores = embeddings.astype(np.float32) @ self._embedding
        # A stem may end in a letter that the word lacks, as in "babi".
        prefixes = [stem[:-1] or stem for stem in self.stems]
        for row, text in enumerate(map(str.casefold, texts)):
            if any(prefix in text for prefix in prefixes):
                overlap = len(self.stems & extract_stems(text))
                scores[row] += _STEM_OVERLAP_BONUS * overlap / len(self.stems)
        return scores


def extract_stems(text: str) -> set[str]:
    """Return the stems of the words in `text`, without stop words."""
    words = re.findall(r"\w+", text.casefold())
    return {stem_word(word) for word in words if word not in STOP_WORDS}
