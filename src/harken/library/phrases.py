"""What a phrase means in each modality: weights, sound labels, embeddings and terms."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from harken.analysis.analysers import Analysers
from harken.analysis.sound.enrollment.prototypes import add_enrolled_labels
from harken.analysis.sound.labels import GENERIC_LABELS, is_sound_event
from harken.library.calibration import PARTIAL_MATCH_WEIGHT, calibrate_label
from harken.library.homophones import find_homophones
from harken.library.intent import IntentClassifier
from harken.library.matching import STOP_WORDS, Matcher
from harken.library.query import Clause
from harken.library.tokens import is_unsegmented, tokenize_text
from harken.records import SearchModality
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.inference import get_metadata_directory
from harken.runtime.text_embedding import BertTokenizer

# All values are heuristic.
_MIN_LABEL_SIMILARITY = 0.3  # Below it, the phrase names no sound.
_MIN_UNSUPPORTED_SIMILARITY = 0.55  # At or above it, the phrase may name an unlabelled sound.
_MIN_NAMING_SIMILARITY = 0.7  # At or above it, the phrase is a label's name or synonym.
_UNSUPPORTED_MARGIN = 0.1  # By which an unlabelled sound must be more similar than any label.
_LABEL_TEMPERATURE = 0.06  # A label this far below the best similarity has the weight 1/e.
_MIN_SOUND_PROBABILITY = 0.6
# Each modality's weight, as (sound probabilities, weights) to interpolate.
_SOUND_WEIGHTS = (0, 0.7), (0.4, 1)
_VISUAL_WEIGHTS = (0.5, 1), (1, 0.45)
_WORD_WEIGHTS = (0.5, 1), (1, 0.5)
_DESCRIPTION_WORD_WEIGHT = 0.75  # "A lion" asks for the animal before the word.
_MAX_PIECES_PER_WORD = 1.7  # MiniLM splits names and other languages further, and misjudges them.
_UNFAMILIAR_WEIGHT = 0.35
_MIN_ASCII_FRACTION = 0.5  # MiniLM and SigLIP cannot read other scripts.


class PhraseEncoder:
    """The models that interpret phrases. `encode_clause` returns a memoised `Phrase`."""

    def __init__(self, analysers: Analysers, matcher: Matcher) -> None:
        self.analysers, self.matcher = analysers, matcher
        self.prototypes = analysers.sound_registry.load_prototypes()
        labels = analysers.sound_classifier.vocabulary.labels
        self.labels = add_enrolled_labels(labels, self.prototypes)
        self.intent_classifier = IntentClassifier(matcher.embedder)
        self.tokenizer = BertTokenizer(get_metadata_directory(SENTENCE_ENCODER)).tokenizer
        self.encode_clause: Callable[[Clause], Phrase] = lru_cache(maxsize=64)(
            lambda clause: Phrase(clause, self)
        )


class Phrase:
    """The interpretation of `clause`. `weights` has each modality that can match it."""

    def __init__(self, clause: Clause, encoder: PhraseEncoder) -> None:
        self.text, self._encoder = clause.text, encoder
        self.tokens = tokenize_text(clause.text)
        self.embedding = encoder.matcher.embedder([clause.text])[0]
        letters = list(filter(str.isalpha, clause.text))
        is_readable = sum(map(str.isascii, letters)) > _MIN_ASCII_FRACTION * len(letters)
        piece_count = len(encoder.tokenizer.encode(clause.text, add_special_tokens=False))
        is_familiar = piece_count <= _MAX_PIECES_PER_WORD * len(re.findall(r"\w+|\S", clause.text))
        self.semantic_weight = is_readable * (1 if is_familiar else _UNFAMILIAR_WEIGHT)
        """The reliability of `embedding` for finding text."""
        self.label_weights, self.is_sound = np.zeros(len(encoder.labels), np.float32), False
        weights: dict[SearchModality, float] = {"speech": 1.0, "ocr": 1.0}
        enrolled_names = {
            prototype.name.casefold(): prototype.name for prototype in encoder.prototypes
        }
        if name := enrolled_names.get(clause.text.casefold()):
            self.label_weights[encoder.labels.index(name)], self.is_sound = 1, True
            weights["sound"] = 1.0
        elif is_readable and "sound" in clause.modalities:
            weights = self._interpret_description(is_familiar)
        self.weights = {m: weight for m, weight in weights.items() if m in clause.modalities}

    @cached_property
    def visual_embedding(self) -> np.ndarray:
        """SigLIP's embedding of the text."""
        return self._encoder.analysers.siglip_text_encoder.model.embed_texts([self.text])[0]

    @cached_property
    def keywords(self) -> list[tuple[str, ...]]:
        """The terms without stop words, and pairs of characters in scripts without spaces."""
        tokens = [token for token in self.tokens if token.word not in STOP_WORDS] or self.tokens
        keywords: list[tuple[str, ...]] = []
        for index, token in enumerate(tokens):
            previous = tokens[index - 1].term if index else ""
            if is_unsegmented(previous) and is_unsegmented(token.term):
                keywords = [keyword for keyword in keywords if keyword != (previous,)]
                keywords.append((previous, token.term))
            else:
                keywords.append((token.term,))
        return list(dict.fromkeys(keywords))

    @cached_property
    def common_terms(self) -> set[str]:
        """The terms of words that are not capitalised, and are whole in MiniLM's vocabulary."""
        return {
            token.term
            for token in self.tokens
            if not self.text[token.offset].isupper()
            and self._encoder.tokenizer.token_to_id(token.word) is not None
        }

    def list_homophone_terms(self, term: str) -> list[str]:
        """Return the terms that a transcriber may write for `term`, such as "loot" for "lute"."""
        words = {token.word for token in self.tokens if token.term == term and token.word.isascii()}
        # A stop word, such as "we" for "wee", would match nearly every text.
        homophones = (h for word in words for h in find_homophones(word) if h not in STOP_WORDS)
        return [token.term for homophone in homophones for token in tokenize_text(homophone)]

    def _interpret_description(self, is_familiar: bool) -> dict[SearchModality, float]:
        """Set `label_weights` and `is_sound`, and return the weight of each modality."""
        encoder = self._encoder
        probability = encoder.intent_classifier.compute_sound_probability(self.embedding)
        similarities = encoder.matcher.compute_label_similarities(self.embedding)
        similarities = {  # "Animal" must be named, and cannot stand in for "a zebra".
            name: similarity
            for name, similarity in similarities.items()
            if name not in GENERIC_LABELS or similarity >= _MIN_NAMING_SIMILARITY
        }
        best = max((similarity for name, similarity in similarities.items() if name), default=0)
        self.label_weights = _compute_label_weights(similarities, best, encoder.labels)
        reliability = float(self.label_weights.any())
        if not is_familiar and best < _MIN_NAMING_SIMILARITY:
            reliability *= _UNFAMILIAR_WEIGHT  # A shared word piece makes a rare word look similar.
        confidence = reliability * calibrate_label(best, probability)
        # "A creek over the rocks" is worded as a picture, but its sound is a partial match.
        min_sound_weight = PARTIAL_MATCH_WEIGHT * reliability * calibrate_label(best, 1)
        sound_weight = float(confidence * np.interp(probability, *_SOUND_WEIGHTS))
        self.is_sound = probability * confidence >= _MIN_SOUND_PROBABILITY
        word_weight = float(np.interp(probability * confidence, *_WORD_WEIGHTS))
        if re.match(r"an? ", self.text, re.IGNORECASE):
            word_weight = min(word_weight, _DESCRIPTION_WORD_WEIGHT)
        return {
            "sound": max(sound_weight, min_sound_weight),
            "speech": word_weight,
            "visual": float(np.interp(probability, *_VISUAL_WEIGHTS)),
            "ocr": word_weight,
        }


def _compute_label_weights(
    similarities: Mapping[str | None, float], best: float, labels: Sequence[str]
) -> np.ndarray:
    """Return weights that are 1 for the best label, or all 0 if the phrase names no label."""
    unsupported_threshold = max(_MIN_UNSUPPORTED_SIMILARITY, best + _UNSUPPORTED_MARGIN)
    if best < _MIN_LABEL_SIMILARITY or similarities.get(None, 0) >= unsupported_threshold:
        return np.zeros(len(labels), np.float32)
    weights = [
        math.exp((similarities.get(name, -1) - best) / _LABEL_TEMPERATURE) * is_sound_event(name)
        for name in labels
    ]
    return np.array(weights, np.float32)
