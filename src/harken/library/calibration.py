"""One scale for all modalities: a score from 0 to 1, of which 0.3 is the least to rely on."""

import numpy as np

_MIN_CONFIDENT_SCORE = 0.3
MIN_SCORE = 0.07  # Heuristic. Weaker matches are not results.
MIN_CLAUSE_EVENT_SCORE = 0.2  # Heuristic. A weaker event neither joins nor excludes another hit.
PARTIAL_MATCH_WEIGHT = 0.29  # Keeps a match of only some clauses below _MIN_CONFIDENT_SCORE.
EXACT_PHRASE_SCORE, _ALL_WORDS_SCORE = 0.95, 0.8  # Heuristic.
# SigLIP's cosines, and their scores. On labelled photographs and development videos, the best
# picture of a thing has a median of 0.09, and the best one for an absent thing seldom passes 0.085.
_VISUAL_CURVE = (0.03, 0.045, 0.085, 0.11, 0.14, 0.2), (0, MIN_SCORE, 0.3, 0.7, 0.92, 1)
# Half of the sounds that people name in the development clips score under 0.3, and still rank well.
_FAINT_SOUND_EXPONENT = 0.3
# Logistic curves have a midpoint and a width, in cosine similarity.
_SEMANTIC_CURVE = 0.48, 0.07  # Heuristic: MiniLM gives paraphrases over 0.5.
_LABEL_WIDTH = 0.05  # Heuristic, as are the midpoints for phrases about a picture and a sound.
_LABEL_MIDPOINTS = 0.66, 0.26


def is_low_confidence(score: float) -> bool:
    """Return whether a result with `score` is too doubtful to present as a match."""
    return score < _MIN_CONFIDENT_SCORE


def calibrate_sound(scores: np.ndarray) -> np.ndarray:
    """Return weighted event `scores`, with doubtful ones raised but still of low confidence."""
    raised_scores = _MIN_CONFIDENT_SCORE * (scores / _MIN_CONFIDENT_SCORE) ** _FAINT_SOUND_EXPONENT
    return np.maximum(scores, raised_scores)


def calibrate_visual(cosines: np.ndarray) -> np.ndarray:
    """Return the scores of SigLIP's similarities between frames and a phrase."""
    return np.interp(cosines, *_VISUAL_CURVE)


def calibrate_semantic(cosines: np.ndarray) -> np.ndarray:
    """Return the scores of MiniLM's similarities, which never outrank the words themselves."""
    return _ALL_WORDS_SCORE * _apply_logistic(cosines, *_SEMANTIC_CURVE)


def calibrate_coverage(fractions: np.ndarray) -> np.ndarray:
    """Return the scores of texts that have these IDF-weighted fractions of a phrase's words."""
    return _ALL_WORDS_SCORE * fractions**3


def calibrate_label(similarity: float, sound_probability: float) -> float:
    """Return the confidence that a phrase means the label with the best `similarity`."""
    midpoint = np.interp(sound_probability, (0, 1), _LABEL_MIDPOINTS)
    return float(_apply_logistic(np.array(similarity), midpoint, _LABEL_WIDTH))


def _apply_logistic(values: np.ndarray, midpoint: float, width: float) -> np.ndarray:
    return 1 / (1 + np.exp((midpoint - values) / width))
