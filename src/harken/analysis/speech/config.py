"""The architecture and the decoding settings of a Whisper checkpoint."""

import json
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harken.errors import ModelError

_REQUIRED_FILES = ("config.json", "generation_config.json", "tokenizer.json")


@dataclass(frozen=True)
class WhisperConfig:
    """The values that transcription needs from config.json and generation_config.json."""

    mel_bin_count: int
    encoder_layer_count: int
    decoder_layer_count: int
    head_count: int
    head_width: int
    vocabulary_size: int
    max_token_count: int
    is_multilingual: bool
    alignment_heads: tuple[tuple[int, int], ...]
    """The (layer, head) of each cross-attention head that follows the audio in time."""
    suppressed_tokens: tuple[int, ...]
    """Symbols that Whisper uses for sound descriptions and speaker labels."""


def read_whisper_config(directory: Path, name: str) -> WhisperConfig:
    """Return the configuration in `directory`. Raise ModelError if `name` is not a Whisper."""
    try:
        config, generation = (
            json.loads((directory / file).read_bytes()) for file in _REQUIRED_FILES[:2]
        )
        (directory / _REQUIRED_FILES[2]).stat()
        layer_count, head_count = config["decoder_layers"], config["decoder_attention_heads"]
        # A distilled model may list its teacher's heads. The fallback is OpenAI's.
        heads = [tuple(pair) for pair in generation.get("alignment_heads") or ()]
        if not heads or max(heads)[0] >= layer_count:
            heads = list(product(range(layer_count // 2, layer_count), range(head_count)))
        return WhisperConfig(
            config["num_mel_bins"],
            config["encoder_layers"],
            layer_count,
            head_count,
            config["d_model"] // head_count,
            config["vocab_size"],
            config["max_target_positions"],
            generation.get("is_multilingual", True),
            tuple(heads),
            tuple(generation.get("suppress_tokens") or ()),
        )
    except (OSError, ValueError, KeyError) as error:
        raise ModelError(
            f"The speech model {name} is not a Whisper in transformers' format, with "
            f"model.safetensors, {', '.join(_REQUIRED_FILES)}."
        ) from error
