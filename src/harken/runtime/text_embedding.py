"""BERT tokenization and sentence embeddings, without torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.weights import Checkpoint
from harken.vectors import normalize_rows

MAX_TOKEN_COUNT = 96  # Heuristic. The shipped gate and fluency detector were trained with it.
BATCH_SIZE = 64  # Heuristic.


class BertTokenizer:
    """The tokenizer in a model's `directory`, which pads and truncates batches."""

    def __init__(self, directory: Path, max_token_count: int = MAX_TOKEN_COUNT) -> None:
        self.tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        # The start is dropped, because a question follows its preamble.
        self.tokenizer.enable_truncation(max_token_count, direction="left")
        self.tokenizer.enable_padding()

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, list[Encoding]]:
        """Return the padded ids [B, L], the attention mask [B, L] and each text's encoding."""
        encodings = self.tokenizer.encode_batch(list(texts))
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        return ids, mask, encodings


def make_text_encoder_spec(base: str) -> NetworkSpec:
    """Return the specification of `base`, which must be a six-layer MiniLM."""
    network_class = "harken.runtime.text_encoder_network:SentenceEncoder"
    return NetworkSpec("text encoder", "text-encoder", network_class, Checkpoint(base))


class TextEmbedder:
    """Sentence embeddings from the MiniLM model `name`."""

    def __init__(
        self, name: str = SENTENCE_ENCODER, max_token_count: int = MAX_TOKEN_COUNT
    ) -> None:
        self._tokenizer = BertTokenizer(get_metadata_directory(name), max_token_count)
        self._network = load_network(make_text_encoder_spec(name))
        self.width = self._embed_batch([""]).shape[1]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [B, width], whose dot products are cosine similarities."""
        embeddings = np.zeros((len(texts), self.width), np.float32)
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # Minimises padding.
        for start in range(0, len(order), BATCH_SIZE):
            indices = order[start : start + BATCH_SIZE]
            embeddings[indices] = self._embed_batch([texts[index] for index in indices])
        return normalize_rows(embeddings)

    def _embed_batch(self, texts: Sequence[str]) -> np.ndarray:
        return self._network(*self._tokenizer(texts)[:2])[0]
