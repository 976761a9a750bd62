"""Extractive summaries, by section."""

import math
from collections.abc import Sequence

import numpy as np

from harken.generators.reader.retrieval import Retriever, extract_terms

# Heuristics.
_SECTION_WORDS, _MAX_SECTION_COUNT = 300, 8
_SUMMARY_WORDS, _MIN_SECTION_SUMMARY_WORDS = 65, 35
_MAX_INFORMATION = 5  # A sentence's summed term weights count up to this.
_QUESTION_FACTOR = 0.3  # A question in the transcript states nothing.
_DECISION_TERMS = extract_terms("decided decision concluded conclusion verdict")
_OPENING_SENTENCE_COUNT, _OPENING_FACTOR = 3, 1.5  # Speakers introduce their subject.


def select_summary(question: str, texts: Sequence[str], retriever: Retriever) -> list[int]:
    """Return ascending indices of the sentences in `texts` that best cover each section.

    A section's last stated decision is included, and words of `question` are preferred.
    """
    lengths = np.array([len(text.split()) for text in texts])
    information = np.array([sum(retriever.compute_term_weights(text).values()) for text in texts])
    priorities = information.clip(0.1, _MAX_INFORMATION)
    priorities *= 1 + 2 * retriever.compute_overlaps(question, texts)
    is_question = np.array([text.endswith("?") for text in texts])
    priorities[is_question] *= _QUESTION_FACTOR
    priorities[:_OPENING_SENTENCE_COUNT] *= _OPENING_FACTOR
    section_count = min(math.ceil(lengths.sum() / _SECTION_WORDS), _MAX_SECTION_COUNT, len(texts))
    max_words = max(_SUMMARY_WORDS / section_count, _MIN_SECTION_SUMMARY_WORDS)
    embeddings, selected = retriever.embed_texts(texts), []
    is_decision = np.array([bool(_DECISION_TERMS & extract_terms(text)) for text in texts])
    for section in np.array_split(np.arange(len(texts)), section_count):
        similarities = embeddings[section] @ embeddings[section].T * information[section]
        coverage, remaining = np.zeros(len(section)), np.ones(len(section), bool)
        for index in np.flatnonzero((is_decision & ~is_question)[section])[-1:]:
            coverage, remaining[index] = similarities[index].clip(0), False
        # Greedy facility location: add the sentence that covers the most uncovered information.
        while remaining.any() and lengths[section][~remaining].sum() < max_words:
            gains = (similarities - coverage).clip(0).sum(1) * priorities[section]
            best = np.where(remaining, gains, -1).argmax()
            coverage, remaining[best] = np.maximum(coverage, similarities[best]), False
        selected += section[~remaining].tolist()
    return selected
