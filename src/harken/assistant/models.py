"""The models of one `Harken`, each loaded on first use under its own lock.

Modules that import torch are imported lazily: that takes seconds, and the default model needs none.
"""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from harken.analysis.analysers import create_analysers
from harken.analysis.file_cache import open_analysis_cache
from harken.analysis.sound.enrollment.prototypes import add_enrolled_labels
from harken.analysis.sound.enrollment.store import list_sounds
from harken.analysis.speech.options import SpeechKeywords
from harken.cache import DiskCache
from harken.environment import ONNX_DEVICE, require_train_extra
from harken.errors import UsageError
from harken.gate import Gate
from harken.gate.outputs import GATE_VERSION, GateOutput
from harken.generators.reader import TranscriptReader
from harken.generators.smolvlm.generation import GreedyGenerator
from harken.generators.smolvlm.onnx_model import OnnxLanguageModel, make_language_model_spec
from harken.generators.tokenizer import TextTokenizer
from harken.generators.visual import VisualAnswerer
from harken.library.matching import Matcher
from harken.locking import TRANSFORMERS_LOCK, locked_cached_property
from harken.runtime.hub import SMOLVLM
from harken.runtime.inference import get_metadata_directory, resolve_inference_device
from harken.runtime.text_embedding import TextEmbedder
from harken.runtime.weights import SHIPPED_WEIGHTS, read_weight_file

if TYPE_CHECKING:
    import torch

    from harken.captioning.captioner import Captioner
    from harken.generators.remote.answerer import RemoteAnswerer
    from harken.hear.answering import HearGenerator
    from harken.hear.feature_extractor import FeatureExtractor

DEFAULT_MODEL = "500m"


class Models:
    """Resolves `Harken`'s arguments to models. Lower layers are given only those that they use."""

    def __init__(
        self,
        model: str | Path | None,
        classifier: str | Path | None,
        device: str | None,
        **speech_keywords: Unpack[SpeechKeywords],
    ) -> None:
        name = str(model or DEFAULT_MODEL)
        self.directory = SHIPPED_WEIGHTS / name.lower() if name.lower() in SMOLVLM else Path(name)
        if not any(map(self._has_weights, ("adapter", "gate", "captioner", "dialogue"))):
            raise UsageError(
                f"The model {name} is not 256m, 500m or a directory from `harken train`. "
                "Pass a trained sound classifier to --ear."
            )
        self.is_hear_checkpoint = self._has_weights("dialogue")
        """Whether the model reads extracted features instead of a textual prompt context."""
        if self.is_hear_checkpoint:
            require_train_extra(f"The HEAR checkpoint {name}")
        if classifier is not None and not Path(classifier, "ear.safetensors").is_file():
            purpose = f"{classifier} has no ear.safetensors, and a Hugging Face classifier"
            require_train_extra(purpose)
        self._device_name = device
        if device not in (None, "auto", "cpu"):
            _ = self.device  # Rejects an invalid name before any work.
        classifier = None if classifier is None else str(classifier)
        self.analysers = create_analysers(
            classifier, lambda: self.base_model_name, lambda: self.device
        ).configure_speech(**speech_keywords)
        self._create_matcher = lru_cache(1)(lambda labels: Matcher(labels, self.embedder))
        self.visual_answerer = VisualAnswerer(lambda: self.generator, lambda: self.embedder)
        self.remote_answerer: RemoteAnswerer | None = None

    def configure_remote_model(self, api_base: str, name: str) -> None:
        """Let the model `name` at `api_base` write answers. Raise UsageError for a bad URL."""
        from harken.generators.remote.answerer import RemoteAnswerer
        from harken.generators.remote.client import ChatClient

        client = ChatClient(api_base, name)
        self.remote_answerer = RemoteAnswerer(
            client, self.visual_answerer, lambda: self.embedder, lambda: self.tokenizer
        )

    def preload(self) -> None:
        """Load every model that listening and most questions need. Others load on first use."""
        _ = self.analysers.sound_classifier.model, self.matcher
        _ = self.analysers.speech_detector.model, self.analysers.transcriber.model
        _ = self.analysers.speaker_encoder.model
        if self.is_hear_checkpoint:
            _ = self.feature_extractor, self.hear_answerer
        else:
            _ = self.gate, self.analysers.vision_encoder.model, self.generator

    @locked_cached_property
    def analysis_cache(self) -> DiskCache:
        """The user's cache of analysis results."""
        return open_analysis_cache()

    @locked_cached_property
    def device(self) -> str:
        """The name of the inference device."""
        return resolve_inference_device(self._device_name)

    @locked_cached_property
    def torch_device(self) -> torch.device:
        """The device of the models that run in torch."""
        from harken.runtime.devices import select_device

        return select_device(self.device)

    @locked_cached_property
    def base_model_name(self) -> str:
        """The hub name of the SmolVLM2 model that the adapter was trained on."""
        metadata = read_weight_file(self._find_weights("adapter"), "adapter", "numpy")[0]
        return metadata["settings"]["base"]

    @locked_cached_property
    def tokenizer(self) -> TextTokenizer:
        """The tokenizer of that model."""
        return TextTokenizer(get_metadata_directory(self.base_model_name))

    @locked_cached_property
    def gate(self) -> Gate:
        """The question classifier."""
        return Gate(self._find_weights("gate"))

    def classify_question(self, question: str) -> GateOutput:
        """Return the gate's output. An older gate gives only r, and the shipped one the rest."""
        if self.gate.version == GATE_VERSION:
            return self.gate.classify_questions([question])[0]
        (output,) = self._shipped_gate.classify_questions([question])
        return replace(output, audio_score=self.gate.compute_audio_scores([question])[0])

    @locked_cached_property
    def _shipped_gate(self) -> Gate:
        return Gate()

    @locked_cached_property
    def embedder(self) -> TextEmbedder:
        """The sentence encoder."""
        return TextEmbedder()

    @locked_cached_property
    def reader(self) -> TranscriptReader:
        """The generator of answers from speech and on-screen text."""
        is_light = self.analysers.is_light()
        return TranscriptReader(lambda: self.embedder, lambda: self.device, is_light=is_light)

    @property
    def matcher(self) -> Matcher:
        """The semantic matcher for the sound classifier's labels and the enrolled sounds."""
        labels = self.analysers.sound_classifier.vocabulary.labels
        return self._create_matcher(tuple(add_enrolled_labels(labels, list_sounds())))

    @locked_cached_property
    def captioner(self) -> Captioner:
        """The audio captioning model."""
        from harken.captioning.captioner import Captioner

        return Captioner(self._find_weights("captioner"), self.device)

    @locked_cached_property
    def generator(self) -> GreedyGenerator:
        """SmolVLM2's language model with the adapter."""
        spec = make_language_model_spec(self.base_model_name, self._find_weights("adapter"))
        if self.device == ONNX_DEVICE:
            return GreedyGenerator(OnnxLanguageModel(spec))
        device = self.torch_device
        with TRANSFORMERS_LOCK:
            from harken.generators.smolvlm.torch_model import SmolVLM

            return GreedyGenerator(SmolVLM(spec.checkpoint, device))

    @locked_cached_property
    def feature_extractor(self) -> FeatureExtractor:
        """The extractor of a HEAR checkpoint's input features."""
        device = self.torch_device
        with TRANSFORMERS_LOCK:
            from harken.hear.feature_extractor import FeatureExtractor

            return FeatureExtractor(device)

    @locked_cached_property
    def hear_answerer(self) -> HearGenerator:
        """The HEAR checkpoint, verified to accept the features of `feature_extractor`."""
        device = self.torch_device
        with TRANSFORMERS_LOCK:
            from harken.hear.answering import HearGenerator
            from harken.hear.feature_extractor import EXTRACTED_FEATURE_KIND

            generator = HearGenerator(self.directory, device)
        generator.check_feature_kind(EXTRACTED_FEATURE_KIND, "asking about a file")
        return generator

    def _has_weights(self, kind: str) -> bool:
        return (self.directory / f"{kind}.safetensors").is_file()

    def _find_weights(self, kind: str) -> Path:
        """Return `directory` if it has weights of `kind`, or else that of the shipped weights."""
        if self._has_weights(kind):
            return self.directory
        return SHIPPED_WEIGHTS / DEFAULT_MODEL if kind == "adapter" else SHIPPED_WEIGHTS
