"""Language identification for each passage of a window, from the window's one encoder output."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from harken.analysis.speech.activity import FRAME_SECONDS
from harken.analysis.speech.packing import Window
from harken.analysis.speech.vocabulary import Vocabulary
from harken.analysis.speech.whisper import DecoderState, Memory, Whisper, convert_mask

_HINDI_AND_URDU = ("hi", "ur")
_NON_LATIN_CODES = (
    "am ar as ba be bg bn bo el fa gu he hi hy ja ka kk km kn ko lo mk ml mn mr my ne pa ps ru sa "
    "sd si ta te tg th tt uk ur yi yue zh"
)
_NON_LATIN_LANGUAGES = frozenset(_NON_LATIN_CODES.split())
# Heuristics.
_MIN_PRIOR = 0.03  # Of a language that the file has not had. Short speech is often misidentified.
_MIN_URDU_ODDS = 10  # Against Hindi, much of which Whisper takes for Urdu.
# Below this probability, other languages are decoded too. Chosen on children's and short speech.
_MIN_CERTAIN_PROBABILITY, _MIN_CANDIDATE_PROBABILITY, _MAX_CANDIDATE_COUNT = 0.7, 0.05, 3
_LANGUAGE_LOG_WEIGHT = 0.15  # Against the mean log probability of the tokens.
_SWITCH_PENALTY, _FULL_WEIGHT_SECONDS = 2.0, 3.0  # In nats, and the speech that counts in full.


class Identification(NamedTuple):
    """The decoder's first prediction: row 0 for a whole window, then a row for each passage."""

    log_probabilities: np.ndarray
    """[rows, languages], in the order of `Vocabulary.language_tokens`."""
    no_speech_probabilities: np.ndarray


def identify_passages(
    whisper: Whisper, vocabulary: Vocabulary, window: Window, memory: Memory
) -> Identification:
    """Return the predictions, for which a passage's row attends only to it and to the padding."""
    parts = [slice(None), *window.passages]
    masks = [convert_mask(window.build_mask([part])) for part in parts]
    state = DecoderState(whisper, [memory], masks, 1)
    logits, _ = state.append_tokens(np.full((len(masks), 1), vocabulary.start_token))
    probabilities = np.exp(_compute_log_softmax(logits))
    language_logits = logits[:, list(vocabulary.language_tokens.values())]
    return Identification(
        _compute_log_softmax(language_logits), probabilities[:, vocabulary.no_speech_token]
    )


def select_languages(
    log_probabilities: np.ndarray,
    speech_frame_counts: Sequence[int],
    codes: Sequence[str],
    file_counts: Counter[str],
) -> list[str]:
    """Return the most probable language of each passage, by Viterbi's algorithm.

    `log_probabilities` is [passages, codes]. `file_counts` weights the file's languages so far.
    """
    total = max(file_counts.total(), 1)
    priors = np.array([_MIN_PRIOR + file_counts[code] / total for code in codes])
    weights = np.minimum(np.multiply(speech_frame_counts, FRAME_SECONDS / _FULL_WEIGHT_SECONDS), 1)
    if "ur" in codes:
        log_probabilities = _merge_hindi_and_urdu(log_probabilities, weights, codes, file_counts)
    history = [np.log(priors)]
    switch_scores = np.log(priors / priors.max()) - _SWITCH_PENALTY
    for weight, row in zip(weights, log_probabilities, strict=True):
        history.append(np.maximum(history[-1], history[-1].max() + switch_scores) + weight * row)
    path = [int(history[-1].argmax())]
    for scores in history[-2:0:-1]:
        has_switched = scores.max() + switch_scores[path[-1]] > scores[path[-1]]
        path.append(int(scores.argmax()) if has_switched else path[-1])
    return [codes[index] for index in reversed(path)]


def compute_probability(probabilities: Mapping[str, float], language: str) -> float:
    """Return the probability of `language`. Hindi and Urdu count as one language."""
    aliases = _HINDI_AND_URDU if language in _HINDI_AND_URDU else (language,)
    return sum(probabilities.get(code, 0) for code in aliases)


def list_candidates(probabilities: Mapping[str, float], language: str) -> list[str]:
    """Return `language` and, if it is uncertain, the most probable other languages.

    Whisper often takes a foreign accent for the speaker's first language.
    """
    if compute_probability(probabilities, language) >= _MIN_CERTAIN_PROBABILITY:
        return [language]
    excluded = {language, "ur", *(_HINDI_AND_URDU if language == "ur" else ())}
    others = [
        code
        for code in sorted(probabilities, key=probabilities.__getitem__, reverse=True)
        if code not in excluded and probabilities[code] >= _MIN_CANDIDATE_PROBABILITY
    ]
    return [language, *others][:_MAX_CANDIDATE_COUNT]


def score_candidate(
    language: str, probability: float, text: str, log_probabilities: Sequence[float]
) -> float:
    """Return the score of `text`, decoded in `language`, against the same speech in another."""
    is_romanized = 2 * sum(map(str.isascii, text)) > len(text)
    if not log_probabilities or (is_romanized and language in _NON_LATIN_LANGUAGES):
        return -math.inf
    return fmean(log_probabilities) + _LANGUAGE_LOG_WEIGHT * math.log(probability)


def _merge_hindi_and_urdu(
    log_probabilities: np.ndarray,
    weights: np.ndarray,
    codes: Sequence[str],
    file_counts: Counter[str],
) -> np.ndarray:
    """Return a copy in which one of the two has both probabilities, so a file has one script."""
    merged, pair = log_probabilities.copy(), list(map(codes.index, _HINDI_AND_URDU))
    hindi, urdu = weights @ np.exp(merged[:, pair])
    if file_counts["ur"] or (not file_counts["hi"] and urdu > _MIN_URDU_ODDS * hindi):
        pair.reverse()
    merged[:, pair[0]] = np.logaddexp(*merged[:, pair].T)
    merged[:, pair[1]] = -np.inf
    return merged


def _compute_log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
