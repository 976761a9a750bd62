"""SigLIP's image and text towers in torch."""

from typing import override

import torch
from torch import Tensor, nn
from transformers import SiglipConfig, SiglipTextModel, SiglipVisionModel

from harken.runtime.kernels import declare_buffer, quantize_encoder
from harken.runtime.networks import ExampleInputs, Network, load_module, silence_transformers
from harken.runtime.weights import Checkpoint


class SiglipImageNetwork(Network):
    """Maps a uint8 image [size, size, 3] to a unit vector [width]."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        config = _load_config(checkpoint).vision_config
        self.tower = load_module(
            lambda: SiglipVisionModel(config), checkpoint, "vision_model.", device, dtype
        )
        # The pooling head is not quantized: nn.MultiheadAttention reads its weights directly.
        self.head = self.tower.head
        del self.tower.head

    @override
    def forward(self, image: Tensor) -> tuple[Tensor]:
        tower = self.tower
        pixels = (image.permute(2, 0, 1)[None].float() / 127.5 - 1).to(tower.dtype)
        states = tower.post_layernorm(tower.encoder(tower.embeddings(pixels)).last_hidden_state)
        return (nn.functional.normalize(self.head(states).float())[0],)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        size = self.tower.config.image_size
        return (torch.zeros(size, size, 3, dtype=torch.uint8),), None

    @override
    def quantize(self) -> None:
        quantize_encoder(self.tower)


class SiglipTextNetwork(Network):
    """Maps padded token ids [length] to a unit vector [width]. SigLIP uses no attention mask."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        config = _load_config(checkpoint).text_config
        self.tower = load_module(
            lambda: SiglipTextModel(config), checkpoint, "text_model.", device, dtype
        )
        self.embedding_table = self.tower.embeddings.token_embedding.weight
        del self.tower.embeddings.token_embedding

    @override
    def forward(self, ids: Tensor) -> tuple[Tensor]:
        tower = self.tower
        states = nn.functional.embedding(ids[None], self.embedding_table).to(tower.dtype)
        states = tower.encoder(states + tower.embeddings.position_embedding.weight)
        pooled = tower.head(tower.final_layer_norm(states.last_hidden_state[:, -1]))
        return (nn.functional.normalize(pooled.float())[0],)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.arange(self.tower.config.max_position_embeddings),), None

    @override
    def quantize(self) -> None:
        quantize_encoder(self.tower)
        table = self.embedding_table
        del self.embedding_table
        self.embedding_table = declare_buffer(table.shape, torch.float16, [table], "float16")


def _load_config(checkpoint: Checkpoint) -> SiglipConfig:
    with silence_transformers():  # It warns about default token ids that SigLIP never uses.
        return SiglipConfig.from_pretrained(checkpoint.base_directory, attn_implementation="sdpa")
