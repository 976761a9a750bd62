"""The two BERT models of the original FENSE, in torch."""

import json
import pickle
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

from harken.errors import ModelError
from harken.progress import report_progress
from harken.runtime.hub import PARAPHRASE_ENCODER, fetch_model
from harken.runtime.text_embedding import BATCH_SIZE

_DETECTOR_TOKEN_LIMIT = 64  # The authors' max_len.
_DETECTOR_CONFIG = BertConfig()  # The defaults are those of its base, bert-base-uncased.


def detect_errors(checkpoint_path: Path, texts: Sequence[str]) -> np.ndarray:
    """Return each text's probability of any error. Raise ModelError for an invalid checkpoint."""
    try:
        # weights_only admits tensors and plain containers, and refuses pickled code.
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(f"{checkpoint_path} holds more than weights, and is refused.") from error
    head = nn.Linear(_DETECTOR_CONFIG.hidden_size, checkpoint["num_classes"])
    detector = nn.ModuleDict({"encoder": BertModel(_DETECTOR_CONFIG), "clf": head}).eval()
    checkpoint["state_dict"].pop("encoder.embeddings.position_ids", None)  # No longer stored.
    detector.load_state_dict(checkpoint.pop("state_dict"))

    def classify_batch(inputs: dict[str, Tensor]) -> Tensor:
        # The other classes are the five types of error.
        return head(detector["encoder"](**inputs).last_hidden_state[:, 0])[:, -1].sigmoid()

    # MiniLM has bert-base-uncased's tokenizer, in a fifth of the download.
    tokenizer = AutoTokenizer.from_pretrained(fetch_model(PARAPHRASE_ENCODER))
    return _map_batches(classify_batch, texts, tokenizer, _DETECTOR_TOKEN_LIMIT, "Checking fluency")


def embed_texts(directory: Path, texts: Sequence[str]) -> np.ndarray:
    """Return unit vectors [B, D] from a mean-pooled Sentence-BERT model, or raise ModelError."""
    try:
        settings = json.loads((directory / "sentence_bert_config.json").read_bytes())
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        model = AutoModel.from_pretrained(
            directory, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{directory} is not a Sentence-BERT model with safetensors weights: {reason}"
        ) from error

    def embed_batch(inputs: dict[str, Tensor]) -> Tensor:
        states = model(**inputs).last_hidden_state  # [B, L, D]
        return nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))

    return _map_batches(embed_batch, texts, tokenizer, settings["max_seq_length"], "Embedding")


@torch.inference_mode()
def _map_batches(
    function: Callable[[dict[str, Tensor]], Tensor],
    texts: Sequence[str],
    tokenizer: Any,
    max_token_count: int,
    stage: str,
) -> np.ndarray:
    """Return the row that `function` gives for each text, truncated as the authors do."""
    outputs: dict[str, np.ndarray] = {}
    distinct_texts = sorted(set(texts), key=lambda text: (len(text), text))  # Minimises padding.
    for batch in batched(distinct_texts, BATCH_SIZE, strict=False):
        inputs = tokenizer(
            list(batch),
            padding=True,
            truncation=True,
            max_length=max_token_count,
            return_tensors="pt",
        )
        outputs.update(zip(batch, function(inputs).numpy(), strict=True))
        report_progress(stage, len(outputs), len(distinct_texts))
    return np.array([outputs[text] for text in texts])
