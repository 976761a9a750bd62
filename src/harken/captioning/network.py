"""The paper's captioner: a three-layer bidirectional GRU, then a GRU or a Transformer."""

from typing import Any, Literal, override

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from harken.captioning.decoding import MAX_CAPTION_TOKENS, mask_special_tokens
from harken.captioning.vocabulary import END, PAD, START
from harken.runtime.networks import DYNAMIC, ExampleInputs, Network, load_module
from harken.runtime.weights import Checkpoint

_HEAD_COUNT = 4


class _ScoreEncoder(nn.Module):
    """Maps label scores [B, L, labels] to the decoder's memory [B, L, D]."""

    def __init__(self, label_count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(label_count, width), nn.LayerNorm(width))
        self.gru = nn.GRU(
            width, width // 2, num_layers=3, batch_first=True, dropout=dropout, bidirectional=True
        )

    def forward(self, step_scores: Tensor) -> Tensor:
        states = self.project(step_scores.sqrt())  # The root amplifies informative low scores.
        return states + self.gru(states)[0]


class _GruDecoder(nn.Module):
    """Reads the max-pooled memory with each word, and attends to the memory's steps."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        layer_dropout = dropout if layers > 1 else 0
        self.gru = nn.GRU(2 * width, width, layers, batch_first=True, dropout=layer_dropout)
        self.query = nn.Linear(width, width)
        self.join = nn.Sequential(
            nn.Linear(2 * width, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width)
        )

    def forward(self, words: Tensor, memory: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        pooled = memory.amax(1, keepdim=True).expand_as(words)
        hidden = None if past is None else past.transpose(0, 1).contiguous()
        states, hidden = self.gru(torch.cat([words, pooled], dim=2), hidden)
        queries, keys = (
            x.unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2) for x in (self.query(states), memory)
        )
        context = scaled_dot_product_attention(queries, keys, keys).transpose(1, 2).flatten(2)
        return states + self.join(torch.cat([states, context], dim=2)), hidden.transpose(0, 1)


class _TransformerDecoder(nn.Module):
    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(MAX_CAPTION_TOKENS, width))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, _HEAD_COUNT, 4 * width, dropout, batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )

    def forward(self, words: Tensor, memory: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        prefix = words if past is None else torch.cat([past, words], dim=1)
        length = prefix.shape[1]
        causal_mask = nn.Transformer.generate_square_subsequent_mask(length, words.device)
        states = prefix + self.positions[:length]
        for layer in self.layers:
            states = layer(states, memory, tgt_mask=causal_mask, tgt_is_causal=True)
        return states[:, -words.shape[1] :], prefix


class CaptionModel(nn.Module):
    """The trainable captioner. `encoder` computes the memory, and `forward` decodes from it."""

    def __init__(
        self,
        label_count: int,
        word_count: int,
        *,
        decoder: Literal["gru", "transformer"],
        width: int,
        layers: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder = _ScoreEncoder(label_count, width, dropout)
        self.embed = nn.Sequential(nn.Embedding(word_count, width), nn.Dropout(dropout))
        decoder_class = {"gru": _GruDecoder, "transformer": _TransformerDecoder}[decoder]
        self.decoder = decoder_class(width, layers, dropout)
        self.predict = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, word_count))

    def forward(
        self, tokens: Tensor, memory: Tensor, past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return next-token logits [B, T, words], and the state [B, ...] to pass as `past`."""
        states, past = self.decoder(self.embed(tokens), memory, past)
        return self.predict(states).float(), past

    @torch.no_grad()
    def generate_tokens(self, memory: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return a padded caption [B, T] for each row: sampled with `generator`, or else greedy."""
        captions = torch.full((len(memory), MAX_CAPTION_TOKENS), PAD, device=memory.device)
        rows = torch.arange(len(memory), device=memory.device)
        tokens, past = torch.full_like(rows, START), None
        for position in range(MAX_CAPTION_TOKENS):
            logits, past = self(tokens[:, None], memory[rows], past)
            scores = mask_special_tokens(logits, is_first=position == 0)[:, 0].log_softmax(-1)
            if generator is None:
                tokens = scores.argmax(-1)
            else:
                # `multinomial` draws a number per word, which costs more than the decoder's step.
                cumulative = scores.exp().cumsum(-1)
                quantiles = 1 - torch.rand(len(rows), 1, generator=generator).to(cumulative)
                tokens = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:])[:, 0]
            captions[rows, position] = tokens
            is_active = tokens != END
            rows, tokens, past = rows[is_active], tokens[is_active], past[is_active]
            if not len(rows):
                break
        return captions[:, : position + 1]


class CaptionEncoderNetwork(Network):
    """The exportable encoder of a trained captioner, always in float32."""

    has_variable_widths = True  # The label and word counts. The graph's name has the other sizes.

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, **settings: Any
    ) -> None:
        super().__init__()
        self.settings, sizes = settings, (len(settings["labels"]), len(settings["words"]))
        self.network = load_module(
            lambda: CaptionModel(*sizes, **settings["shape"]), checkpoint, "", device
        )

    @override
    def forward(self, step_scores: Tensor) -> tuple[Tensor, ...]:
        return (self.network.encoder(step_scores),)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        return (torch.zeros(1, self.settings["steps"], len(self.settings["labels"])),), None


class CaptionDecoderNetwork(CaptionEncoderNetwork):
    """One exportable decoding step of a trained captioner."""

    @override
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.network(*inputs)

    @override
    def make_example_inputs(self) -> ExampleInputs:
        steps, shape = self.settings["steps"], self.settings["shape"]
        memory, past = (torch.zeros(2, size, shape["width"]) for size in (steps, shape["layers"]))
        return (torch.zeros(2, 1, dtype=torch.long), memory, past), (({0: DYNAMIC},) * 3,)
