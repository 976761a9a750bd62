"""Selecting the implementation of `SoundClassifier` that `--ear` names."""

from pathlib import Path

from harken.analysis.sound.classifier import SoundClassifier
from harken.analysis.sound.embedding import load_projection
from harken.analysis.sound.encoder_classifier import ARCHITECTURE, EncoderSoundClassifier
from harken.analysis.sound.whisper_classifier import WhisperSoundClassifier
from harken.errors import ModelError
from harken.locking import TRANSFORMERS_LOCK
from harken.runtime.weights import SHIPPED_WEIGHTS, read_weight_file


def load_sound_classifier(name: str | None, device: str) -> SoundClassifier:
    """Return the shipped classifier, a trained one or a Hugging Face one, or raise ModelError."""
    if name is None:
        classifier = load_trained_classifier(SHIPPED_WEIGHTS, device)
        classifier.projection = load_projection(SHIPPED_WEIGHTS)
        return classifier
    if (Path(name) / "ear.safetensors").is_file():
        return load_trained_classifier(Path(name), device)
    with TRANSFORMERS_LOCK:
        from harken.analysis.sound.hub_classifier import HubSoundClassifier

        return HubSoundClassifier(name, device)


def load_trained_classifier(directory: Path, device: str) -> SoundClassifier:
    """Return the classifier in `directory`, of either architecture, or raise ModelError."""
    settings = read_weight_file(directory, "ear", "numpy")[0]["settings"]
    if "architecture" not in settings:
        return WhisperSoundClassifier(directory, device)
    if settings["architecture"] != ARCHITECTURE:
        raise ModelError(
            f"{directory} holds a sound classifier of the unknown architecture "
            f"{settings['architecture']!r}. Upgrade Harken to open it."
        )
    return EncoderSoundClassifier(directory, settings, device)
