"""MiniLM in torch: the text encoder of the gate, FENSE and semantic matching."""

from collections.abc import Sequence
from typing import override

import torch
from tokenizers import Encoding
from torch import Tensor

from harken.runtime.networks import DYNAMIC_BATCH_AND_LENGTH, ExampleInputs, Network, load_module
from harken.runtime.text_embedding import BertTokenizer
from harken.runtime.weights import Checkpoint


def tokenize_to_tensors(
    tokenizer: BertTokenizer, texts: Sequence[str], device: torch.device
) -> tuple[Tensor, Tensor, list[Encoding]]:
    """Return `tokenizer(texts)`, with the ids and the mask as tensors on `device`."""
    ids, mask, encodings = tokenizer(texts)
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device), encodings


class SentenceEncoder(Network):
    """BERT with mean pooling. It runs in float32, whatever `dtype` is."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        config = BertConfig.from_pretrained(checkpoint.base_directory, attn_implementation="sdpa")
        self.width = config.hidden_size
        self.bert = load_module(
            lambda: BertModel(config, add_pooling_layer=False), checkpoint, "", device
        )
        self.tokenizer = BertTokenizer(checkpoint.base_directory)

    def tokenize_texts(self, texts: Sequence[str]) -> tuple[Tensor, Tensor, list[Encoding]]:
        """Return the ids [B, L] and the mask [B, L] on the model's device, and the encodings."""
        return tokenize_to_tensors(self.tokenizer, texts, self.bert.device)

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean hidden state [B, D] and the tokens' hidden states [B, L, D]."""
        states = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), states

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return self.tokenize_texts(["rain", "a dog barks"])[:2], (DYNAMIC_BATCH_AND_LENGTH,) * 2
