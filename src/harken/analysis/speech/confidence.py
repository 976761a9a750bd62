"""Deciding whether a passage is speech, and whether its words are reliable.

Silero VAD also fires on coughs, cries and music, for which Whisper invents words. The thresholds
were chosen on noisy clips and short utterances that no benchmark reports on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harken.analysis.speech.activity import FRAME_SECONDS
from harken.analysis.speech.packing import Window

_NO_SPEECH_WEIGHT, _DURATION_WEIGHT, _LOG_PROBABILITY_WEIGHT = 0.5, 0.05, 0.4
_MIN_SPEECH_SCORE, _MIN_WORD_SCORE, _MIN_INDISTINCT_SCORE = 0.48, 0.37, 0.8
_LANGUAGE_WEIGHT, _RETRY_PENALTY = 0.45, 0.2
_MIN_LOG_PROBABILITY = -1.25
_EXTRA_TOKEN_COUNT = 2  # A passage's first token is uncertain in its case and spelling alone.


class PassageEvidence(NamedTuple):
    """What is known about a passage before decoding."""

    speech_seconds: float
    voice_probability: float
    """Silero VAD's mean over the frames with speech."""
    no_speech_probability: float
    """Whisper's."""
    language_probability: float = 1.0
    """Of the language in which the window is decoded."""
    is_retry: bool = False
    """Whether an earlier attempt found no reliable words there."""

    @property
    def score(self) -> float:
        """Near 1 for clear speech, and below 0.5 for other sounds."""
        penalty = _NO_SPEECH_WEIGHT * self.no_speech_probability
        bonus = _DURATION_WEIGHT * float(np.log(max(self.speech_seconds, FRAME_SECONDS)))
        return self.voice_probability - penalty + bonus

    @property
    def may_be_speech(self) -> bool:
        """Whether the passage is worth decoding."""
        return self.score >= _MIN_SPEECH_SCORE

    @property
    def is_surely_speech(self) -> bool:
        """Whether the user must be told if the passage has no reliable words."""
        return self.score >= _MIN_INDISTINCT_SCORE

    def supports_tokens(self, log_probabilities: Sequence[float]) -> bool:
        """Return whether the passage's tokens, with these `log_probabilities`, are reliable."""
        mean = sum(log_probabilities) / (len(log_probabilities) + _EXTRA_TOKEN_COUNT)
        score = self.score + _LOG_PROBABILITY_WEIGHT * mean
        score -= _LANGUAGE_WEIGHT * (1 - self.language_probability) + _RETRY_PENALTY * self.is_retry
        return mean >= _MIN_LOG_PROBABILITY and score >= _MIN_WORD_SCORE


def collect_evidence(
    window: Window, passage: slice, no_speech_probability: float
) -> PassageEvidence:
    """Return the evidence for one of the passages of `window`."""
    probabilities = window.probabilities[passage][window.is_speech[passage]]
    mean = float(probabilities.sum()) / max(len(probabilities), 1)
    return PassageEvidence(len(probabilities) * FRAME_SECONDS, mean, float(no_speech_probability))
