"""The models that analyse a recording, each loaded on first use.

A model's fingerprint is part of its results' cache keys, and is computed without loading it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Unpack

from harken.analysis.ocr.engine import OcrEngine
from harken.analysis.sound.classifier import LabelSet, SoundClassifier
from harken.analysis.sound.embedding import PROJECTION_KIND
from harken.analysis.sound.enrollment.registry import SoundRegistry
from harken.analysis.sound.loading import load_sound_classifier
from harken.analysis.speakers.encoder import SpeakerEncoder, make_speaker_encoder_spec
from harken.analysis.speech.activity import SpeechDetector
from harken.analysis.speech.options import SpeechKeywords, SpeechOptions
from harken.analysis.speech.silero import SILERO_REQUIREMENT
from harken.analysis.speech.transcriber import Transcriber
from harken.analysis.visual.encoder import VisionEncoder
from harken.analysis.visual.siglip import SiglipImageEncoder, SiglipTextEncoder
from harken.cache import CacheEntry, get_label_cache
from harken.files import compute_digest
from harken.locking import locked_cached_property
from harken.runtime.hub import (
    LIGHT_TRANSCRIBER,
    SIGLIP,
    SMOLVLM,
    SOUND_ENCODER,
    TRANSCRIBER,
    compute_model_fingerprint,
)
from harken.runtime.weights import SHIPPED_WEIGHTS

_TRANSCRIPTION_VERSION = 2  # Increase it when the same models would give another transcript.


@dataclass(eq=False)
class LazyModel[ModelT]:
    """A model and its fingerprint, each computed once under its own lock."""

    _load_model: Callable[[], ModelT]
    _compute_fingerprint: Callable[[], str]

    @locked_cached_property
    def model(self) -> ModelT:
        """The loaded model."""
        return self._load_model()

    @locked_cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the model's outputs can change."""
        return self._compute_fingerprint()


class LazySoundClassifier(LazyModel[SoundClassifier]):
    """The sound classifier `name`, or the shipped one if `name` is None."""

    def __init__(self, name: str | None, get_device: Callable[[], str]) -> None:
        def compute_fingerprint() -> str:
            weight_path = Path(name or SHIPPED_WEIGHTS) / "ear.safetensors"
            if name is not None and not weight_path.is_file():
                return compute_model_fingerprint(name)
            models: list[str | Path] = [weight_path, SOUND_ENCODER]
            if name is None:
                models.append(SHIPPED_WEIGHTS / f"{PROJECTION_KIND}.safetensors")
            return compute_digest(*map(compute_model_fingerprint, models), get_device())

        super().__init__(lambda: load_sound_classifier(name, get_device()), compute_fingerprint)

    @locked_cached_property
    def vocabulary(self) -> LabelSet:
        """The labels and thresholds. They are cached, so that reading them loads no model."""

        def read_labels() -> CacheEntry:
            return {"labels": self.model.labels, "thresholds": self.model.thresholds}

        entry = get_label_cache().get_or_compute(read_labels, "vocabulary", self.fingerprint)
        return LabelSet(**entry)


@dataclass(frozen=True)
class Analysers:
    """The models that a `Recording` needs."""

    sound_classifier: LazySoundClassifier
    sound_embedder: LazySoundClassifier
    """Always the shipped classifier, since only it has embeddings for enrolled sounds."""
    speech_detector: LazyModel[SpeechDetector]
    speaker_encoder: LazyModel[SpeakerEncoder]
    get_transcriber: Callable[[str | None], LazyModel[Transcriber]]
    """Returns the one transcriber for a model's name, or for the default model."""
    vision_encoder: LazyModel[VisionEncoder]
    siglip_image_encoder: LazyModel[SiglipImageEncoder]
    siglip_text_encoder: LazyModel[SiglipTextEncoder]
    ocr_engine: LazyModel[OcrEngine]
    is_light: Callable[[], bool]
    """Returns whether the vision model is the 256m one, whose answers never download SigLIP."""
    speech_options: SpeechOptions = field(default_factory=SpeechOptions)

    def configure_speech(self, **keywords: Unpack[SpeechKeywords]) -> Analysers:
        """Return a copy that shares the models. Raise UsageError for an invalid option."""
        return replace(self, speech_options=self.speech_options.override(**keywords))

    @property
    def sound_registry(self) -> SoundRegistry:
        """The user's enrolled sounds."""
        embedder = self.sound_embedder
        return SoundRegistry(lambda: embedder.model, lambda: embedder.fingerprint)

    @property
    def transcriber(self) -> LazyModel[Transcriber]:
        """The Whisper that `speech_options` select."""
        return self.get_transcriber(self.speech_options.speech_model)

    @property
    def transcription_key(self) -> tuple[str, ...]:
        """The prefix of a transcript's cache key."""
        options = repr(replace(self.speech_options, speech_model=None))
        models = self.speech_detector, self.transcriber, self.speaker_encoder
        return "speech", *(model.fingerprint for model in models), options


def create_analysers(
    classifier_name: str | None, get_vision_model: Callable[[], str], get_device: Callable[[], str]
) -> Analysers:
    """Return unloaded analysers. The callbacks run only when their values are needed."""

    def compute_siglip_fingerprint() -> str:
        return compute_digest(compute_model_fingerprint(SIGLIP), get_device())

    @cache
    def create_transcriber(name: str) -> LazyModel[Transcriber]:
        return LazyModel(
            lambda: Transcriber(name, get_device()),
            lambda: compute_digest(
                compute_model_fingerprint(name), get_device(), _TRANSCRIPTION_VERSION
            ),
        )

    def is_light() -> bool:
        return get_vision_model() == SMOLVLM["256m"]

    shipped = LazySoundClassifier(None, get_device)
    return Analysers(
        shipped if classifier_name is None else LazySoundClassifier(classifier_name, get_device),
        shipped,
        LazyModel(SpeechDetector, lambda: f"{SILERO_REQUIREMENT} {_TRANSCRIPTION_VERSION}"),
        LazyModel(SpeakerEncoder, lambda: make_speaker_encoder_spec().checkpoint.fingerprint),
        lambda name: create_transcriber(name or (LIGHT_TRANSCRIBER if is_light() else TRANSCRIBER)),
        LazyModel(
            lambda: VisionEncoder(get_vision_model(), get_device()),
            lambda: compute_digest(compute_model_fingerprint(get_vision_model()), get_device()),
        ),
        LazyModel(lambda: SiglipImageEncoder(get_device()), compute_siglip_fingerprint),
        LazyModel(lambda: SiglipTextEncoder(get_device()), compute_siglip_fingerprint),
        LazyModel(OcrEngine, lambda: version("rapidocr")),
        is_light,
    )
