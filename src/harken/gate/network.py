"""The gate's network: MiniLM, with a classification head and a token-tagging head."""

from typing import override

import torch
from torch import Tensor, nn

from harken.gate.outputs import OUTPUT_WIDTHS, Tag
from harken.runtime.networks import ExampleInputs, Network, load_parameters
from harken.runtime.text_encoder_network import SentenceEncoder
from harken.runtime.weights import Checkpoint


class GateNetwork(Network):
    """The gate in torch. Its heads are newly initialised unless `checkpoint` has a weight file."""

    has_variable_widths = True

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.encoder = SentenceEncoder(checkpoint, device)
        widths = {"needs": sum(OUTPUT_WIDTHS), "subject": len(Tag)}  # Keys of gate.safetensors.
        if checkpoint.weight_file:
            widths = {name: len(checkpoint.read_tensor(f"{name}.bias")) for name in widths}
        self.heads = nn.ModuleDict(
            {
                name: nn.Linear(self.encoder.width, width, device=device)
                for name, width in widths.items()
            }
        )
        if checkpoint.weight_file:
            load_parameters(self.heads, checkpoint, "", device)

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the question's logits [B, outputs] and the tokens' logits [B, L, tags]."""
        pooled_state, states = self.encoder(ids, mask)
        return self.heads["needs"](pooled_state).float(), self.heads["subject"](states).float()

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return self.encoder.make_example_inputs()
