"""Base models from Hugging Face, pinned, and read from the cache without touching the network."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from harken.errors import ModelError
from harken.files import compute_digest, compute_sha256, get_file_signature
from harken.locking import get_lock

TRANSCRIBER = "openai/whisper-small"
LIGHT_TRANSCRIBER = "openai/whisper-base"
SOUND_ENCODER = "openai/whisper-small"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PARAPHRASE_ENCODER = "sentence-transformers/paraphrase-MiniLM-L6-v2"
READER = "google/flan-t5-base"
SIGLIP = "google/siglip-base-patch16-224"
SMOLVLM = {
    "256m": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "500m": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
}
# Revision, and size in MB. The shipped weights were trained on exactly these.
PINNED_MODELS = {
    LIGHT_TRANSCRIBER: ("e37978b90ca9030d5170a5c07aadb050351a65bb", 290),
    TRANSCRIBER: ("973afd24965f72e36ca33b3055d56a652f456b4d", 970),
    SENTENCE_ENCODER: ("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 90),
    PARAPHRASE_ENCODER: ("c9a2bfebc254878aee8c3aca9e6844d5bbb102d1", 90),
    SIGLIP: ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", 820),
    SMOLVLM["256m"]: ("9cda5c165b28c68a52e9bb542d2b89f0f6963709", 1030),
    SMOLVLM["500m"]: ("4cde9d208e19519c36917aa170fffc7e381aa0ad", 2030),
    "google/flan-t5-small": ("0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab", 310),
    READER: ("7bcac572ce56db69c1ea7c8af255c5d7c9672fc2", 1000),
    "facebook/dinov2-small": ("ed25f3a31f01632728cabb09d1542f84ab7b0056", 90),
    "google-t5/t5-base": ("a9723ea7f1b39c1eae772870f3b547bf6ef7e6c1", 900),
    "openai-community/gpt2": ("607a30d783dfa663caf39e06633721c8d4cfcd7e", 550),
    "distilbert/distilgpt2": ("2290a62682d06624634c1f46a6ad5be0f47f38aa", 360),
    "google-bert/bert-base-uncased": ("86b5e0934494bd15c9632b12f734a8a67f723594", 440),
}


def get_smolvlm_architecture(base: str) -> str:
    """Return "smolvlm2-256m" or "smolvlm2-500m". Raise ModelError for any other `base`."""
    for size, name in SMOLVLM.items():
        if name == base:
            return f"smolvlm2-{size}"
    raise ModelError(
        f"The adapter's base model {base} is not one of {', '.join(SMOLVLM.values())}."
    )


def fetch_model(name: str) -> Path:
    """Return the directory of a model given as a directory or a Hugging Face name.

    Missing or damaged files are downloaded. Raises ModelError if that fails.
    """
    if Path(name).is_dir():
        return Path(name)
    with get_lock("download", name):
        return _fetch_hub_model(name)


def _fetch_hub_model(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    revision, megabytes = PINNED_MODELS.get(name, (None, None))
    damaged_files: list[str] = []
    with suppress(ValueError):  # An invalid name, which download_model explains.
        if isinstance(config := try_to_load_from_cache(name, "config.json", None, revision), str):
            directory = Path(config).parent
            if not (unusable_files := _list_unusable_files(name, directory)):
                return directory
            damaged_files = [file for file in unusable_files if (directory / file).exists()]
    from harken.runtime.download import download_model

    directory = download_model(name, revision, megabytes, damaged_files)
    if unusable_files := _list_unusable_files(name, directory):
        raise ModelError(f"The model {name} has no valid {unusable_files[0]}. Choose another.")
    return directory


def compute_model_fingerprint(model: str | Path) -> str:
    """Return a hash that changes whenever a base model (a name) or a file (a path) does."""
    if isinstance(model, Path):
        return compute_sha256(model)
    if model in PINNED_MODELS:
        return compute_digest(model, PINNED_MODELS[model][0])
    paths = sorted(fetch_model(model).iterdir())
    return compute_digest([(str(path.resolve()), get_file_signature(path)) for path in paths])


def _list_unusable_files(name: str, directory: Path) -> list[str]:
    """Return the missing or damaged files, as after an interrupted or a partial download."""
    required_files = {"config.json", "model.safetensors"}
    if _is_readable(index := directory / "model.safetensors.index.json"):
        required_files = {"config.json", *json.loads(index.read_bytes())["weight_map"].values()}
    if name in PINNED_MODELS and "dinov2" not in name:
        required_files.add("tokenizer.json")
    if name in (TRANSCRIBER, LIGHT_TRANSCRIBER):
        required_files.add("generation_config.json")
    return sorted(file for file in required_files if not _is_readable(directory / file))


def _is_readable(path: Path) -> bool:
    with suppress(OSError, ValueError, SafetensorError):
        safe_open(path, "numpy") if path.suffix == ".safetensors" else json.loads(path.read_bytes())
        return True
    return False
