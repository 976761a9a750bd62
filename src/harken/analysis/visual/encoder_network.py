"""SmolVLM2's vision tower and connector in torch."""

from typing import override

import torch
from torch import Tensor
from transformers import SmolVLMConfig
from transformers.models.smolvlm import modeling_smolvlm as smolvlm

from harken.runtime.kernels import quantize_encoder
from harken.runtime.networks import ExampleInputs, Network, load_module
from harken.runtime.weights import Checkpoint


class VisionEncoderNetwork(Network):
    """Maps a uint8 image [size, size, 3] to tokens [64, width]."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        directory = checkpoint.base_directory
        config = SmolVLMConfig.from_pretrained(directory, attn_implementation="sdpa")
        self.tower = load_module(
            lambda: smolvlm.SmolVLMVisionTransformer(config.vision_config),
            *(checkpoint, "model.vision_model.", device, dtype),
        )
        self.connector = load_module(
            lambda: smolvlm.SmolVLMConnector(config), checkpoint, "model.connector.", device, dtype
        )

    @override
    def forward(self, image: Tensor) -> tuple[Tensor]:
        tower, embeddings = self.tower, self.tower.embeddings
        pixels = (image.permute(2, 0, 1)[None].float() / 127.5 - 1).to(tower.dtype)
        # A full-size square needs neither the tower's padding mask nor its position lookup.
        patches = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        states = tower.encoder(patches + embeddings.position_embedding.weight).last_hidden_state
        return (self.connector(tower.post_layernorm(states))[0],)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        size = self.tower.config.image_size
        return (torch.zeros(size, size, 3, dtype=torch.uint8),), None

    @override
    def quantize(self) -> None:
        quantize_encoder(self.tower)
