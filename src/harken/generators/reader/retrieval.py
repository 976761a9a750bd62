"""Scoring sentences against a question, by embeddings and by word overlap."""

import math
import re
import threading
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz import fuzz, process

from harken.generators.reader.sentences import Sentence
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.inference import get_metadata_directory
from harken.runtime.text_embedding import BertTokenizer, TextEmbedder
from harken.stemming import stem_word

# BERT's vocabulary lists whole words by descending frequency, starting with "the" at this id.
_FIRST_WORD_ID = 1996
# Heuristics. A word's weight rises from 0 to 1 between these frequency ranks.
_COMMON_WORD_RANK, _RARE_WORD_RANK = 150, 5000
_MAX_CACHED_EMBEDDINGS = 16384  # 25 MB, or about 20 hours of speech.
# Chosen on benchmarks/data/dev_reader_questions.tsv.
MAX_PASSAGE_WORDS = 130
MIN_CONTENT_WORD_WEIGHT = 0.3
_SENTENCES_BEFORE, _SENTENCES_AFTER = 1, 2
_MIN_SPELLING_SIMILARITY = 85  # Heuristic: one missing letter in four, or one wrong in seven.
# Heuristics. English prose has about 1.1 tokens a word, and a third of its words are common.
_MAX_ENGLISH_TOKENS_PER_WORD, _MIN_ENGLISH_COMMON_FRACTION = 1.3, 0.15
_MIN_WORDS_FOR_LANGUAGE = 6  # Heuristic. In less text, one name would decide.

WORD = re.compile(r"[^\W\d_]+")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_DIGITS_BY_WORD = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}


def split_words(text: str) -> list[str]:
    """Return the lower-case words and numbers of `text`. "1,500" is "1500", and "9th" is "9"."""
    text = re.sub(r"(?<=\d)(,(?=\d{3})|(st|nd|rd|th)\b)", "", text.casefold())
    return re.findall(r"\d+|[^\W\d_]+", text)


def normalize_word(word: str) -> str:
    """Return the term under which `word` is matched: its stem, or its value in digits."""
    return _DIGITS_BY_WORD.get(word) or stem_word(word)


@lru_cache(maxsize=_MAX_CACHED_EMBEDDINGS)
def extract_terms(text: str) -> frozenset[str]:
    """Return the normalized words of `text`."""
    return frozenset(map(normalize_word, split_words(text)))


class Retriever:
    """Sentence scoring, with a bounded cache so that each sentence is embedded once."""

    def __init__(self, embedder: TextEmbedder) -> None:
        self._embedder, self._lock = embedder, threading.Lock()
        self._embeddings_by_text: dict[str, np.ndarray] = {}
        self._tokenizer = BertTokenizer(get_metadata_directory(SENTENCE_ENCODER)).tokenizer

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [len(texts), D]. `texts` must not be empty."""
        with self._lock:
            cache = self._embeddings_by_text
            if len(cache) > _MAX_CACHED_EMBEDDINGS:
                retained = {text: cache[text] for text in texts if text in cache}
                cache = self._embeddings_by_text = retained
            if missing := [text for text in dict.fromkeys(texts) if text not in cache]:
                cache.update(zip(missing, self._embedder(missing), strict=True))
            return np.stack([cache[text] for text in texts])

    def compute_term_weights(self, text: str) -> dict[str, float]:
        """Return each term of `text` with a weight from 0 (a common word) to 1 (a rare one)."""
        return {normalize_word(word): self.compute_word_weight(word) for word in split_words(text)}

    def extract_content_terms(self, text: str) -> set[str]:
        """Return the terms of `text` that are rare enough to be content words."""
        weights = self.compute_term_weights(text)
        return {term for term, weight in weights.items() if weight >= MIN_CONTENT_WORD_WEIGHT}

    def compute_similarities(self, question: str, texts: Sequence[str]) -> np.ndarray:
        """Return the cosine similarity of `question` to each of `texts`."""
        embeddings = self.embed_texts([question, *texts])
        return embeddings[1:] @ embeddings[0]

    def compute_overlaps(self, question: str, texts: Sequence[str]) -> np.ndarray:
        """Return the weighted fraction of the terms of `question` in each of `texts`."""
        weights = self.compute_term_weights(question)
        matches = [weights.keys() & extract_terms(text) for text in texts]
        counts = Counter(term for terms in matches for term in terms)
        # A term that many texts contain discriminates less among them.
        sums = [sum(weights[term] / counts[term] ** 0.25 for term in terms) for terms in matches]
        return np.array(sums) / max(sum(weights.values()), 1)

    def score_texts(self, question: str, texts: Sequence[str]) -> np.ndarray:
        """Return the relevance of each of `texts` to `question`, from 0 to 1."""
        similarities = self.compute_similarities(question, texts).clip(0, 1)
        return (similarities + self.compute_overlaps(question, texts)) / 2

    def align_spelling(self, question: str, texts: Sequence[str]) -> str:
        """Return `question` with each unknown word spelled as a near match in `texts` is.

        The difference is a typing error or a transcription error.
        """
        terms = frozenset[str]().union(*map(extract_terms, texts))

        def replace_word(match: re.Match[str]) -> str:
            word = match[0].casefold()
            if self._tokenizer.token_to_id(word) is not None or normalize_word(word) in terms:
                return match[0]
            words = (other for text in texts for other in WORD.findall(text))
            candidates = [other for other in words if other[0].casefold() == word[0]]
            best = process.extractOne(
                word,
                candidates,
                scorer=fuzz.ratio,
                processor=str.casefold,
                score_cutoff=_MIN_SPELLING_SIMILARITY,
            )
            return best[0] if best else match[0]

        return WORD.sub(replace_word, question)

    def is_english(self, sentences: Sequence[Sentence]) -> bool:
        """Return False if `sentences` have many unknown words and few common English ones."""
        words = [word for item in sentences for word in split_words(item.text) if word.isalpha()]
        if len(words) < _MIN_WORDS_FOR_LANGUAGE:
            return any(map(str.isascii, words)) or not words
        encodings = (self._tokenizer.encode(word, add_special_tokens=False) for word in words)
        token_count = sum(map(len, encodings))
        common_count = sum(len(word) > 1 and not self.compute_word_weight(word) for word in words)
        return token_count <= _MAX_ENGLISH_TOKENS_PER_WORD * len(
            words
        ) or common_count >= _MIN_ENGLISH_COMMON_FRACTION * len(words)

    def compute_word_weight(self, word: str) -> float:
        """Return the weight of the lower-case `word`, from 0 (common) to 1 (rare, or a number)."""
        token_id = self._tokenizer.token_to_id(word)
        if token_id is None or word.isdecimal():
            return 1
        rank = min(max(token_id - _FIRST_WORD_ID, _COMMON_WORD_RANK), _RARE_WORD_RANK)
        return math.log(rank / _COMMON_WORD_RANK, _RARE_WORD_RANK / _COMMON_WORD_RANK)


def select_passage(sentences: Sequence[Sentence], scores: np.ndarray) -> list[int]:
    """Return ascending indices of the best sentences and their neighbours.

    They total at most MAX_PASSAGE_WORDS, and include the sentence with the highest score.
    """
    selected: set[int] = set()
    word_count = 0
    for hit in map(int, np.argsort(-scores, kind="stable")):
        following = range(hit, min(hit + _SENTENCES_AFTER + 1, len(sentences)))
        for index in (*following, *range(max(hit - _SENTENCES_BEFORE, 0), hit)):
            if index not in selected:
                word_count += len(sentences[index].text.split())
                if selected and word_count > MAX_PASSAGE_WORDS:
                    return sorted(selected)
                selected.add(index)
    return sorted(selected)
