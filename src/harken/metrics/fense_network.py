"""The network of FENSE's error detector: MiniLM with repetition features and a token head."""

from typing import override

import torch
from torch import Tensor, nn

from harken.metrics.fense import REPETITION_CODE_COUNT
from harken.runtime.networks import (
    DYNAMIC_BATCH_AND_LENGTH,
    ExampleInputs,
    Network,
    load_parameters,
)
from harken.runtime.text_encoder_network import SentenceEncoder
from harken.runtime.weights import Checkpoint

_PADDING_LOGIT = -30


class FluencyNetwork(Network):
    """The layers in `own` are randomly initialised unless `checkpoint` has a weight file."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.encoder = SentenceEncoder(checkpoint, device)
        repeat = nn.Embedding(REPETITION_CODE_COUNT, self.encoder.width, device=device)
        head = nn.Linear(self.encoder.width, 1, device=device)
        nn.init.zeros_(repeat.weight)
        nn.init.constant_(head.bias, -3)  # Most tokens are correct.
        self.own = nn.ModuleDict({"repeat": repeat, "head": head})
        if checkpoint.weight_file:
            load_parameters(self.own, checkpoint, "", device)

    def forward(self, ids: Tensor, mask: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of an error in each text [B] and at each token [B, L]."""
        bert = self.encoder.bert
        embeddings = bert.get_input_embeddings()(ids) + self.own["repeat"](codes)
        states = bert(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        logits = self.own["head"](states)[..., 0].float().masked_fill(mask == 0, _PADDING_LOGIT)
        return logits.logsumexp(1), logits

    @override
    def make_example_inputs(self) -> ExampleInputs:
        (ids, mask), _ = self.encoder.make_example_inputs()
        return (ids, mask, torch.zeros_like(ids)), (DYNAMIC_BATCH_AND_LENGTH,) * 3
