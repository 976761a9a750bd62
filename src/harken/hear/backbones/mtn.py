"""MTN, the Multimodal Transformer Network of Le et al. (2019), which is trained from scratch."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn

from harken.generators.dialogue import DialogueBatch
from harken.hear.backbones.base import MAX_PROMPT_TOKENS, AutoregressiveBackbone
from harken.hear.fusion import FeatureFusion, make_time_codes
from harken.hear.settings import BackboneSettings

_SPECIAL_TOKENS = _UNKNOWN, _START, _END = range(3)
_HEAD_WIDTH = 64  # As in Vaswani et al. (2017).


def split_words(text: str) -> list[str]:
    """Return the lower-case words and punctuation marks of `text`."""
    return re.findall(r"\w+(?:'\w+)?|\S", text.lower())


def build_word_list(texts: Iterable[str]) -> list[str]:
    """Return the sorted words that occur more than once in `texts`."""
    counts = Counter(word for text in texts for word in split_words(text))
    return sorted(word for word, count in counts.items() if count > 1)


class _Source(NamedTuple):
    states: Tensor  # [B, S, D]
    is_valid: Tensor  # [B, S]

    def select_rows(self, rows: Tensor) -> _Source:
        return _Source(self.states[rows], self.is_valid[rows])


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.keys_and_values = nn.Linear(width, 2 * width)

    def forward(self, normalized: Tensor, keys_and_values: Tensor, mask: Tensor) -> Tensor:
        queries, keys, values = (
            part.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2)
            for part in (self.query(normalized), *keys_and_values.chunk(2, dim=2))
        )
        output = nn.functional.scaled_dot_product_attention(queries, keys, values, mask[:, None])
        return self.out(output.transpose(1, 2).flatten(2))


class _Block(nn.Module):
    """Self-attention (`own`), cross-attention to each source (`others`), then feed-forward."""

    def __init__(self, width: int, source_count: int, dropout: float) -> None:
        super().__init__()
        self.own = _Attention(width)
        self.others = nn.ModuleList(_Attention(width) for _ in range(source_count))
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, states: Tensor, mask: Tensor, sources: Sequence[_Source], cache: dict[int, Tensor]
    ) -> Tensor:
        """Return new states. `cache` holds keys and values: the block's at 0, then each source."""
        normalized = self.own.norm(states)
        keys_and_values = self.own.keys_and_values(normalized)
        cache[0] = torch.cat([cache[0], keys_and_values], dim=1) if cache else keys_and_values
        states = states + self.dropout(self.own(normalized, cache[0], mask))
        attention: Any
        for index, (attention, source) in enumerate(zip(self.others, sources, strict=True), 1):
            if index not in cache:
                cache[index] = attention.keys_and_values(source.states)
            output = attention(attention.norm(states), cache[index], source.is_valid[:, None])
            states = states + self.dropout(output)
        return states + self.dropout(self.feed(states))


class MtnBackbone(AutoregressiveBackbone):
    """MTN over one fused feature stream, with a word-level vocabulary."""

    pretrained = None
    start_token, end_token = _START, _END

    def __init__(self, settings: BackboneSettings, feature_width: int, words: list[str]) -> None:
        super().__init__()
        self.width = width = settings.width
        self.words = [""] * len(_SPECIAL_TOKENS) + words
        self.token_by_word = {word: token for token, word in enumerate(self.words)}
        self.embedding = nn.Embedding(len(self.words), width)
        self.prepare = nn.Sequential(nn.Dropout(settings.dropout), nn.LayerNorm(width))
        self.finish = nn.LayerNorm(width)
        self.vocabulary = nn.Linear(width, len(self.words))

        def make_blocks(source_count: int) -> nn.ModuleList:
            blocks = (_Block(width, source_count, settings.dropout) for _ in range(settings.blocks))
            return nn.ModuleList(blocks)

        self.decoder = make_blocks(4 if feature_width else 3)
        if feature_width:
            self.fusion = FeatureFusion(feature_width, width, 1.0, has_time_codes=True)
            self.question_aware = make_blocks(1)
            # MTN has no state per time step, so an additional block computes them.
            self.read_out = _Block(width, 3, settings.dropout)

    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Return the embeddings [B, T, D] of `tokens` [B, T] at `positions` [T]."""
        time_codes = make_time_codes(int(positions[-1]) + 1, self.width, self.device)[positions]
        return self.prepare(self.embedding(tokens) + time_codes.to(self.embedding.weight))

    def _embed_texts(self, batch: DialogueBatch) -> tuple[list[_Source], Tensor]:
        """Return the embedded history, caption and question, and the question's tokens."""
        histories = (
            " ".join(f"{turn.question} {turn.answer}" for turn in dialogue.turns[:-1])
            for dialogue in batch.dialogues
        )
        captions = (dialogue.caption for dialogue in batch.dialogues)
        questions = (dialogue.turns[-1].question for dialogue in batch.dialogues)
        sources = []
        for texts in (histories, captions, questions):
            rows = [[_START, *self.encode_answer(text)[-MAX_PROMPT_TOKENS:]] for text in texts]
            tokens, is_valid = self.pad_tokens(rows)
            positions = torch.arange(tokens.shape[1], device=self.device)
            sources.append(_Source(self.embed_tokens(tokens, positions), is_valid))
        return sources, tokens

    def _attend_to_features(self, batch: DialogueBatch, question: _Source) -> list[_Source]:
        """Return the fused features, then the question's states after each encoder block."""
        assert batch.features
        sources = [_Source(self.prepare(self.fusion(batch.features)), batch.features.valid)]
        states, is_valid = question
        for block in self.question_aware:
            states = block(states, is_valid[:, None], sources[:1], {})
            sources.append(_Source(states, is_valid))
        return sources

    @override
    def encode_steps(self, batch: DialogueBatch) -> Tensor:
        (history, caption, question), _ = self._embed_texts(batch)
        (states, is_valid), *_, question = self._attend_to_features(batch, question)
        sources = [history, caption, question]
        return self.finish(self.read_out(states, is_valid[:, None], sources, {}))

    @override
    def start_decoding(self, batch: DialogueBatch) -> tuple[_MtnDecoder, Tensor | float]:
        texts, question_tokens = self._embed_texts(batch)
        if not batch.features:
            return _MtnDecoder(self, [texts] * len(self.decoder)), 0.0
        _, *questions = self._attend_to_features(batch, texts[-1])
        decoder = _MtnDecoder(self, [[*texts, question] for question in questions])
        if not self.training:
            return decoder, 0.0
        # The auto-encoding loss: the question must be recoverable after attending to the features.
        states, is_valid = questions[-1]
        loss = self.compute_cross_entropy(self.finish(states[is_valid]), question_tokens[is_valid])
        return decoder, loss

    @override
    def compute_decoding_logits(self, states: Tensor) -> Tensor:
        logits = self.vocabulary(states)
        logits[..., [_UNKNOWN, _START]] = -torch.inf  # _UNKNOWN often has the highest logit.
        return logits

    @override
    def encode_answer(self, text: str) -> list[int]:
        return [self.token_by_word.get(word, _UNKNOWN) for word in split_words(text)]

    @override
    def decode_answer(self, tokens: list[int]) -> str:
        words = (self.words[token] for token in tokens if token not in _SPECIAL_TOKENS)
        return re.sub(r" ([.,?!])", r"\1", " ".join(words))


class _MtnDecoder:
    def __init__(self, backbone: MtnBackbone, block_sources: list[list[_Source]]) -> None:
        self.backbone, self.block_sources = backbone, block_sources
        self.caches: list[dict[int, Tensor]] = [{} for _ in block_sources]

    def append_tokens(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        states = self.backbone.embed_tokens(tokens, positions[-tokens.shape[1] :])
        blocks = zip(self.backbone.decoder, self.block_sources, self.caches, strict=True)
        for block, sources, cache in blocks:
            states = block(states, mask, sources, cache)
        return self.backbone.finish(states)

    def select_rows(self, rows: Tensor) -> None:
        self.block_sources = [
            [source.select_rows(rows) for source in sources] for sources in self.block_sources
        ]
        self.caches = [{key: value[rows] for key, value in cache.items()} for cache in self.caches]
