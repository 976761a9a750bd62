"""The original FENSE (Zhou et al., 2022), with its authors' encoder and error detector."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from harken.environment import require_train_extra
from harken.files import compute_digest, compute_sha256
from harken.locking import TRANSFORMERS_LOCK
from harken.metrics.downloads import RemoteFile, fetch_file, get_download_directory
from harken.metrics.fense import compute_mean_cosines
from harken.runtime.hub import fetch_model

ENCODER = "sentence-transformers/paraphrase-TinyBERT-L6-v2"
DETECTOR_ID = "echecker_clotho_audiocaps_base"
# The authors' package and aac-metrics both publish this address and checksum.
_DETECTOR = RemoteFile(
    f"https://github.com/blmoistawinde/fense/releases/download/V0.1/{DETECTOR_ID}.ckpt",
    "1a719f090af70614bbdb9f9437530b7e133c48cfa4a58d964de0d47fc974a2fa",
    440,
)


def find_detector_file() -> Path | None:
    """Return a copy of the detector with the published checksum, or None if there is none.

    It may be Harken's download, that of the authors' package, or that of aac-metrics.
    """
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    directories = (
        get_download_directory(),
        os.environ.get("FENSE_DATA") or "~/.fense_data",
        Path(os.environ.get("TORCH_HOME") or cache_home / "torch", "hub", "fense_data"),
    )
    paths = (Path(directory, _DETECTOR.name).expanduser() for directory in directories)
    return next((p for p in paths if p.is_file() and compute_sha256(p) == _DETECTOR.sha256), None)


def _import_networks() -> ModuleType:
    require_train_extra("The original FENSE")
    with TRANSFORMERS_LOCK:
        from harken.metrics import fense_original_network

    return fense_original_network


def predict_error_probabilities(captions: Sequence[str]) -> np.ndarray:
    """Return the original detector's probability of a fluency error in each caption.

    Raise DependencyError without torch, and ModelError if the detector cannot be downloaded.
    """
    networks = _import_networks()
    checkpoint_path = find_detector_file() or fetch_file(_DETECTOR)
    # The authors' preprocessing deletes punctuation without leaving a space.
    texts = [re.sub(r"[^\w\s]", "", caption).lower() for caption in captions]
    return networks.detect_errors(checkpoint_path, texts)


def compute_similarities(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], encoder: str
) -> np.ndarray:
    """Return each hypothesis's mean cosine with its references, by the model `encoder`.

    Raise DependencyError without torch, and ModelError if the model cannot be loaded.
    """
    texts = sorted(set(hypotheses).union(*references))
    embeddings = _import_networks().embed_texts(fetch_model(encoder), texts)
    rows = {text: row for row, text in enumerate(texts)}
    return compute_mean_cosines(embeddings, rows, hypotheses, references)


def compute_encoder_id(encoder: str) -> str:
    """Return the signature's identifier of `encoder`: its name and a checksum of its weights."""
    checksums = map(compute_sha256, sorted(fetch_model(encoder).glob("model*.safetensors")))
    return f"{re.sub(r'[^\w.]+', '-', Path(encoder).name)}-{compute_digest(*checksums)[:8]}"


def set_up_fense() -> None:
    """Download both models and run each once. Raise HarkenError if either cannot run."""
    predict_error_probabilities(["a dog barks"])
    compute_similarities(["a dog barks"], [["a dog barks"]], ENCODER)
