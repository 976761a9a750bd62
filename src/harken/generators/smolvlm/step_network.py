"""One prefill or decoding step of SmolVLM2's language model, for export to ONNX."""

from dataclasses import dataclass
from typing import Any, override

import torch
from torch import Tensor, nn

from harken.generators.smolvlm.torch_model import SmolVLM
from harken.runtime.kernels import RowLinear, declare_buffer, replace_linears
from harken.runtime.networks import DYNAMIC, DYNAMIC_BATCH_AND_LENGTH, ExampleInputs, Network
from harken.runtime.weights import Checkpoint


@dataclass
class _AttentionState:
    position_inputs: list[Tensor]
    """Each row's last position, the longest row's length, and the rotary cosines and sines."""
    past: list[Tensor]
    """Each layer's keys, then its values."""
    present: list[Tensor]


class _FusedAttention(nn.Module):
    """ONNX Runtime's kernel, which applies rotary embeddings and updates the KV cache in place."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv_proj = RowLinear(attention.q_proj, attention.k_proj, attention.v_proj)
        self.o_proj = RowLinear(attention.o_proj)
        self.head_counts = {
            "num_heads": attention.config.num_attention_heads,
            "kv_num_heads": attention.config.num_key_value_heads,
        }

    def forward(
        self, hidden_states: Tensor, cache: _AttentionState, **_: object
    ) -> tuple[Tensor, None]:
        keys, values = cache.past[len(cache.present) :][:2]
        attended, *present = torch.onnx.ops.symbolic_multi_out(
            "com.microsoft::GroupQueryAttention",
            [self.qkv_proj(hidden_states), None, None, keys, values, *cache.position_inputs],
            {**self.head_counts, "do_rotary": 1},
            dtypes=[torch.float32] * 3,
            shapes=[hidden_states.shape, keys.shape, values.shape],
            version=1,
        )
        cache.present += present
        return self.o_proj(attended), None


class DecoderStep(Network):
    """The language model with its KV cache as inputs and outputs. It runs only once exported."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        model = SmolVLM(checkpoint, device, dtype)
        self.decoder, config = model.reader, model.reader.config
        self.lm_head: Any = model.vocabulary
        positions = torch.arange(config.max_position_embeddings)[None]
        self.cosines, self.sines = (
            nn.Buffer(table[0, :, : config.head_dim // 2].contiguous())
            for table in self.decoder.rotary_emb(torch.zeros(0), positions)
        )
        weight = self.decoder.embed_tokens.weight
        self.embedding_table = declare_buffer(weight.shape, torch.float16, [weight], "float16")
        self.image_token = model.prompt_encoder.image_token
        del self.decoder.embed_tokens

    def forward(
        self,
        tokens: Tensor,
        image_embeddings: Tensor,
        last_positions: Tensor,
        max_length: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, ...]:
        """Return each row's next-token logits, followed by each layer's keys and values."""
        cache = _AttentionState([last_positions, max_length, self.cosines, self.sines], past, [])
        embeddings = nn.functional.embedding(tokens, self.embedding_table).float()
        states = torch.where(tokens[..., None] == self.image_token, image_embeddings, embeddings)
        for layer in self.decoder.layers:
            states = layer(states, cache=cache)
        return self.lm_head(self.decoder.norm(states[:, -1])), *cache.present

    @override
    def make_example_inputs(self) -> ExampleInputs:
        config = self.decoder.config
        past_shape = (2, config.num_key_value_heads, 7, config.head_dim)
        past = [torch.zeros(past_shape) for _ in range(2 * config.num_hidden_layers)]
        tokens, images = torch.zeros(2, 3, dtype=torch.long), torch.zeros(2, 3, config.hidden_size)
        last_positions, max_length = (torch.zeros(size, dtype=torch.int32) for size in (2, 1))
        past_shapes = [{0: DYNAMIC, 2: DYNAMIC}] * len(past)
        shapes = (*[DYNAMIC_BATCH_AND_LENGTH] * 2, {0: DYNAMIC}, None, past_shapes)
        return (tokens, images, last_positions, max_length, past), shapes

    @override
    def quantize(self) -> None:
        self.lm_head = RowLinear(self.lm_head)
        for layer in self.decoder.layers:
            layer.self_attn = _FusedAttention(layer.self_attn)
            replace_linears(layer, RowLinear)
        for name, module in list(self.named_modules()):
            if name.endswith("norm"):
                fused_norm = nn.RMSNorm(len(module.weight), module.variance_epsilon)
                fused_norm.weight = module.weight
                self.set_submodule(name, fused_norm)
