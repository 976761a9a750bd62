"""Flan-T5's encoder and decoder in torch, in a form that exports to few ONNX nodes."""

from typing import Any, override

import torch
from torch import Tensor, nn

from harken.runtime.kernels import BlockLinear, RotatedLinear, declare_buffer, replace_linears
from harken.runtime.networks import DYNAMIC, ExampleInputs, Network, load_module
from harken.runtime.weights import Checkpoint


class _Stack(Network):
    """The embeddings and blocks of one half of T5. It runs in float32, as float16 overflows."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, name: str) -> None:
        super().__init__()
        from transformers import T5Config
        from transformers.models.t5.modeling_t5 import T5Block

        config = T5Config.from_pretrained(checkpoint.base_directory)
        config.is_decoder = name == "decoder"
        self.config = config

        def build_blocks() -> nn.ModuleList:
            indices = range(config.num_layers)
            return nn.ModuleList(T5Block(config, index == 0, index) for index in indices)

        def build_embedding() -> nn.Embedding:
            return nn.Embedding(config.vocab_size, config.d_model)

        def build_norm() -> nn.RMSNorm:
            return nn.RMSNorm(config.d_model, config.layer_norm_epsilon)

        self.blocks: Any = load_module(build_blocks, checkpoint, f"{name}.block.", device)
        self.final_norm = load_module(build_norm, checkpoint, f"{name}.final_layer_norm.", device)
        self.embedding_table: Any = load_module(
            build_embedding, checkpoint, "shared.", device
        ).weight

    def _embed(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings [1, L, D] and the relative position bias [1, heads, L, L]."""
        length = tokens.shape[1]
        bias = self.blocks[0].layer[0].SelfAttention.compute_bias(length, length)
        return nn.functional.embedding(tokens, self.embedding_table).float(), bias

    def _normalize(self, layer: Any, states: Tensor) -> Tensor:
        weight, epsilon = layer.layer_norm.weight, self.config.layer_norm_epsilon
        return nn.functional.rms_norm(states, weight.shape, weight, epsilon)

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.view(1, -1, self.config.num_heads, self.config.d_kv).transpose(1, 2)

    def _attend(
        self, attention: Any, states: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
    ) -> Tensor:
        queries = self._split_heads(attention.q(states))
        heads = nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=1)
        return attention.o(heads.transpose(1, 2).reshape(1, -1, attention.inner_dim))

    def _apply_self_attention(self, layer: Any, states: Tensor, bias: Tensor) -> Tensor:
        attention, inputs = layer.SelfAttention, self._normalize(layer, states)
        keys, values = (self._split_heads(linear(inputs)) for linear in (attention.k, attention.v))
        return states + self._attend(attention, inputs, keys, values, bias)

    def _apply_feed_forward(self, layer: Any, states: Tensor) -> Tensor:
        mlp, inputs = layer.DenseReluDense, self._normalize(layer, states)
        gates = nn.functional.gelu(mlp.wi_0(inputs), approximate="tanh")
        return states + mlp.wo(gates * mlp.wi_1(inputs))

    @override
    def quantize(self) -> None:
        weight = self.embedding_table
        del self.embedding_table
        self.embedding_table = declare_buffer(weight.shape, torch.float16, [weight], "float16")
        replace_linears(self, BlockLinear)


class ReaderEncoder(_Stack):
    """The encoder, followed by the decoder's cross-attention projections of its output."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(checkpoint, device, "encoder")

        def build_projection() -> nn.Linear:
            inner_width = self.config.num_heads * self.config.d_kv
            return nn.Linear(self.config.d_model, inner_width, bias=False)

        prefix = "decoder.block.{}.layer.1.EncDecAttention.{}."
        self.projections = nn.ModuleList(
            load_module(build_projection, checkpoint, prefix.format(index, name), device)
            for index in range(self.config.num_layers)
            for name in "kv"
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return each decoder layer's keys, then its values [1, heads, L, d], for tokens [1, L]."""
        states, bias = self._embed(tokens)
        for block in self.blocks:
            states = self._apply_self_attention(block.layer[0], states, bias)
            states = self._apply_feed_forward(block.layer[1], states)
        states = self.final_norm(states)
        return tuple(self._split_heads(projection(states)) for projection in self.projections)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.arange(3, 10)[None],), ({1: DYNAMIC},)

    @override
    def quantize(self) -> None:
        # The inputs of `wo` have outlier tokens, so it needs BlockLinear's per-token scales.
        for block in self.blocks:
            mlp = block.layer[1].DenseReluDense
            mlp.wi_0, mlp.wi_1 = RotatedLinear(mlp.wi_0), RotatedLinear(mlp.wi_1)
        replace_linears(self.projections, RotatedLinear)
        super().quantize()


class ReaderDecoder(_Stack):
    """The decoder. Answers are short, so it has no self-attention cache."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(checkpoint, device, "decoder")

        def build_head() -> nn.Linear:
            return nn.Linear(self.config.d_model, self.config.vocab_size, bias=False)

        self.lm_head = load_module(build_head, checkpoint, "lm_head.", device)

    def forward(self, tokens: Tensor, *memory: Tensor) -> tuple[Tensor]:
        """Return log probabilities [L, vocabulary] for tokens [1, L] and the encoder's outputs."""
        states, bias = self._embed(tokens)
        bias = bias + torch.full_like(bias, torch.finfo(bias.dtype).min).triu(1)
        for block, keys, values in zip(self.blocks, memory[::2], memory[1::2], strict=True):
            states = self._apply_self_attention(block.layer[0], states, bias)
            inputs = self._normalize(block.layer[1], states)
            attention = block.layer[1].EncDecAttention
            states = states + self._attend(attention, inputs, keys, values, None)
            states = self._apply_feed_forward(block.layer[2], states)
        return (self.lm_head(self.final_norm(states))[0].log_softmax(1),)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        shape, count = (1, self.config.num_heads, 7, self.config.d_kv), 2 * self.config.num_layers
        memory = [torch.zeros(shape) for _ in range(count)]
        return (torch.arange(3)[None], *memory), ({1: DYNAMIC}, ({2: DYNAMIC},) * count)
