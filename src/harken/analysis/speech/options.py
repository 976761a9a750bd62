"""The user's options for transcription, and their validation."""

import re
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from harken.analysis.speech.transcript import LANGUAGE_NAMES
from harken.errors import UsageError

MAX_HOTWORD_CHARACTERS = 400  # Heuristic: about half of the 223 tokens of Whisper's prompt.
_MODEL_SIZES = ("tiny", "base", "small", "medium", "large-v2", "large-v3", "large-v3-turbo")
# Whisper's codes by English name, and by the ISO 639-1 codes that differ from them.
_LANGUAGE_CODES = {name.lower(): code for code, name in LANGUAGE_NAMES.items()} | {
    "jv": "jw",
    "nb": "no",
    "iw": "he",
    "fil": "tl",
}


class SpeechKeywords(TypedDict, total=False):
    """The keyword arguments that override `SpeechOptions`. None keeps the current value."""

    speech_model: str | None
    language: str | None
    translate: bool | None
    hotwords: str | None


@dataclass(frozen=True)
class SpeechOptions:
    """Validated options, all of which are part of a transcript's cache key."""

    speech_model: str | None = None
    """A Hugging Face name or a directory. None selects the default."""
    language: str | None = None
    """Whisper's code for the spoken language. None detects it for each passage."""
    translate: bool = False
    hotwords: str = ""

    def override(self, **keywords: Unpack[SpeechKeywords]) -> SpeechOptions:
        """Return a copy with the `keywords` that are not None.

        Raises UsageError for an invalid value, and TypeError for an unknown keyword.
        """
        if unknown_names := keywords.keys() - SpeechKeywords.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown_names)!r}.")
        options = self
        if (model := keywords.get("speech_model")) is not None:
            options = replace(options, speech_model=_parse_model_name(str(model)))
        if (language := keywords.get("language")) is not None:
            options = replace(options, language=_parse_language(language))
        if (translate := keywords.get("translate")) is not None:
            options = replace(options, translate=bool(translate))
        if (hotwords := keywords.get("hotwords")) is not None:
            options = replace(options, hotwords=_parse_hotwords(hotwords))
        return options


def _parse_model_name(name: str) -> str:
    if not name.strip():
        raise UsageError("--speech-model is empty. Pass base, small, a hub name or a directory.")
    size = name.strip().lower()
    return f"openai/whisper-{size}" if size.removesuffix(".en") in _MODEL_SIZES else name


def _parse_language(text: str) -> str | None:
    """Return the code for "de", "DE", "de-AT", "de_DE.UTF-8" or "German", or None for "auto"."""
    name = re.split(r"[-_.]", str(text).strip().lower())[0]
    if name == "auto":
        return None
    if (code := _LANGUAGE_CODES.get(name, name)) not in LANGUAGE_NAMES:
        raise UsageError(
            f"Whisper has no language {text!r:.40}. Pass a code such as en, de or zh, or auto."
        )
    return code


def _parse_hotwords(text: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f'hotwords={text!r:.40} is not text, such as "Hurstwood, Drouet".')
    if len(text) > MAX_HOTWORD_CHARACTERS:
        raise UsageError(f"--hotwords is over the limit of {MAX_HOTWORD_CHARACTERS} characters.")
    return " ".join(text.encode(errors="replace").decode().split())
