"""How often each clip is drawn into a scene."""

from torch import Tensor

from harken.media import RATE
from harken.training.sound_encoder.corpus import Corpus
from harken.training.sound_encoder.scenes import SamplingWeights
from harken.training.sound_encoder.vocabulary import LabelVocabulary

# Heuristics.
MAX_WEIGHTED_SECONDS = 15
WILD_FACTOR, LABELLED_FACTOR, SPEECH_FACTOR = 2.5, 1.5, 0.4
MAX_RARITY_FACTOR = 3.0
SPEECH_EVENT_FRACTION = 0.15  # Single words, which must be found for transcription to start.
SPEECH_OVERLAY_FRACTION = 0.7


def _normalize_sum(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=1e-9)


def compute_sampling_weights(
    corpus: Corpus, class_scores: Tensor, vocabulary: LabelVocabulary
) -> SamplingWeights:
    """Return weights that favour wild clips and classes rare in `class_scores` [clips, 527]."""
    is_speech, is_music = (
        corpus.labels[:, vocabulary.labels.index(name)] for name in ("speech", "music")
    )
    weights = (corpus.lengths / RATE).clamp(max=MAX_WEIGHTED_SECONDS).sqrt()
    speech = _normalize_sum(weights * (is_speech & corpus.is_isolated) + weights * is_speech / 4)
    music = _normalize_sum(weights**4 * is_music)
    weights[~corpus.is_isolated] *= WILD_FACTOR
    weights[corpus.is_isolated & corpus.labels.any(1)] *= LABELLED_FACTOR
    weights[corpus.is_isolated & is_speech] *= SPEECH_FACTOR

    class_frequencies = weights @ class_scores
    rarities = (class_scores**2 @ class_frequencies.rsqrt()) / (class_scores**2).sum(1)
    rarities = (rarities / rarities.median()).clamp(1 / MAX_RARITY_FACTOR, MAX_RARITY_FACTOR)
    sounds = _normalize_sum(weights * rarities)
    events = _normalize_sum(sounds * corpus.is_isolated / corpus.lengths.sqrt())
    # The small fraction of `sounds` keeps the weights valid in a corpus without speech or music.
    return SamplingWeights(
        sounds,
        events.lerp(speech, SPEECH_EVENT_FRACTION) + 1e-3 * sounds,
        music.lerp(speech, SPEECH_OVERLAY_FRACTION) + 1e-3 * sounds,
    )
