"""The decoder-only backbones, GPT-2 and SmolVLM2. Each reads a first token, features and text."""

from dataclasses import replace
from typing import Any, override

import torch
from torch import Tensor, nn

from harken.generators.dialogue import DialogueBatch, PromptDialogue
from harken.generators.smolvlm.torch_model import SmolVLM
from harken.generators.tokenizer import TextTokenizer
from harken.hear.backbones.base import (
    MAX_PROMPT_TOKENS,
    AutoregressiveBackbone,
    make_attention_bias,
    make_causal_layout,
)
from harken.hear.fusion import FeatureFusion, concatenate_padded, make_time_codes
from harken.hear.settings import BackboneSettings
from harken.runtime.networks import load_pretrained
from harken.runtime.weights import Checkpoint

_SEGMENTS = _VIDEO, _CAPTION, _QUESTION, _ANSWER = range(4)


class _CausalBackbone(AutoregressiveBackbone):
    pretrained: Any
    first_token: int
    """The token that starts every sequence, and serves as the attention sink."""

    def _add_fusion(self, settings: BackboneSettings, feature_width: int) -> None:
        if feature_width:
            std = self.pretrained.get_input_embeddings().weight.float().std().item()
            self.fusion = FeatureFusion(
                feature_width, self.width, std, has_time_codes=settings.time_codes
            )
            self.slot = nn.Parameter(torch.randn(self.width) * std)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.pretrained.get_input_embeddings()(tokens)

    def add_segment(self, embeddings: Tensor, segment: Tensor | int) -> Tensor:
        return embeddings

    def embed_prompts(self, batch: DialogueBatch) -> tuple[Tensor, Tensor]:
        """Return the embeddings [B, T, D] of the text before `start_token`, and their mask."""
        raise NotImplementedError

    @override
    def start_decoding(self, batch: DialogueBatch) -> tuple[_CausalDecoder, Tensor | float]:
        return _CausalDecoder(self, batch), 0.0

    @override
    def encode_steps(self, batch: DialogueBatch) -> Tensor:
        # A step's own state cannot attend to later audio, so slots after the question are used.
        assert batch.features
        row_count, step_count = batch.features.valid.shape
        time_codes = make_time_codes(step_count, self.width, self.device)
        slots = self.slot + self.fusion.embedding_std * time_codes
        slots = slots.to(self.pretrained.dtype).expand(row_count, -1, -1)
        return _CausalDecoder(self, batch).append_embeddings(slots, *make_causal_layout(slots))


class _CausalDecoder:
    def __init__(self, backbone: _CausalBackbone, batch: DialogueBatch) -> None:
        first_tokens, is_valid = backbone.pad_tokens(
            [[backbone.first_token]] * len(batch.dialogues)
        )
        parts = []
        if features := batch.features:
            parts.append((backbone.add_segment(backbone.fusion(features), _VIDEO), features.valid))
        inputs, self.is_valid = concatenate_padded(
            (backbone.embed_tokens(first_tokens), is_valid), *parts, backbone.embed_prompts(batch)
        )
        # Right padding needs no mask yet: under causal attention no valid token attends to it.
        output = backbone.pretrained(inputs_embeds=inputs, use_cache=True)
        self.backbone, self.cache = backbone, output.cache
        self.prompt_states = output.last_hidden_state

    def append_tokens(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        inputs = self.backbone.add_segment(self.backbone.embed_tokens(tokens), _ANSWER)
        return self.append_embeddings(inputs, positions, mask)

    def append_embeddings(self, inputs: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        length = inputs.shape[1]
        mask = torch.cat([self.is_valid[:, None].expand(-1, length, -1), mask], dim=2)
        return self.backbone.pretrained(
            inputs_embeds=inputs,
            attention_mask=make_attention_bias(mask, inputs.dtype),
            position_ids=self.is_valid.sum(1, keepdim=True) + positions[-length:],
            cache=self.cache,
            use_cache=True,
        ).last_hidden_state

    def select_rows(self, rows: Tensor) -> None:
        self.cache.batch_select_indices(rows)
        self.is_valid = self.is_valid[rows]


class Gpt2Backbone(_CausalBackbone):
    """RLM: GPT-2 with segment embeddings, and an auxiliary next-feature regression loss."""

    lora_pattern = r".*\.c_(attn|proj)"

    def __init__(self, settings: BackboneSettings, feature_width: int) -> None:
        super().__init__()
        from transformers import GPT2LMHeadModel

        dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), settings.dropout)
        model, directory = load_pretrained(GPT2LMHeadModel, settings.base, **dropouts)
        self.pretrained, self.vocabulary = model.transformer, model.lm_head
        self.width, self.tokenizer = model.config.n_embd, TextTokenizer(directory)
        self.first_token = self.end_token = model.config.eos_token_id
        (self.start_token,) = self.tokenizer.encode(":")
        self.segments = nn.Parameter(torch.zeros(len(_SEGMENTS), self.width))
        self._add_fusion(settings, feature_width)
        if feature_width:
            self.next_feature = nn.Linear(self.width, feature_width)

    def encode_prompt(self, dialogue: PromptDialogue) -> list[tuple[int, int]]:
        """Return the prompt as (token, segment) pairs."""
        *history, last_turn = dialogue.turns
        texts = [(dialogue.caption, _CAPTION)]
        for turn in history:
            texts += [(f"\nQ: {turn.question}", _QUESTION), (f"\nA: {turn.answer}", _ANSWER)]
        texts += [(f"\nQ: {last_turn.question}", _QUESTION), ("\nA", _ANSWER)]
        pairs = [(id_, segment) for text, segment in texts for id_ in self.tokenizer.encode(text)]
        return pairs[-MAX_PROMPT_TOKENS:]

    @override
    def add_segment(self, embeddings: Tensor, segment: Tensor | int) -> Tensor:
        return embeddings + self.segments[segment].to(embeddings.dtype)

    @override
    def embed_prompts(self, batch: DialogueBatch) -> tuple[Tensor, Tensor]:
        prompts = [self.encode_prompt(dialogue) for dialogue in batch.dialogues]
        tokens, is_valid = self.pad_tokens([[token for token, _ in pairs] for pairs in prompts])
        segments, _ = self.pad_tokens([[segment for _, segment in pairs] for pairs in prompts])
        return self.add_segment(self.embed_tokens(tokens), segments), is_valid

    @override
    def start_decoding(self, batch: DialogueBatch) -> tuple[_CausalDecoder, Tensor | float]:
        decoder, features = _CausalDecoder(self, batch), batch.features
        if not (self.training and features):
            return decoder, 0.0
        has_next = features.valid[:, 1:]
        targets = torch.cat([features.audio, features.video], dim=2)[:, 1:][has_next]
        states = decoder.prompt_states[:, 1 : features.valid.shape[1]][has_next]
        return decoder, (self.next_feature(states).float() - targets).square().mean(1).sum()

    @override
    def encode_answer(self, text: str) -> list[int]:
        return self.tokenizer.encode(f" {text}")

    @override
    def decode_answer(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens)


class SmolVLMBackbone(_CausalBackbone):
    """SmolVLM2's language model in its chat format, with fused features instead of frames."""

    lora_pattern = r".*\.(q|k|v|o|down)_proj"

    def __init__(self, settings: BackboneSettings, feature_width: int) -> None:
        super().__init__()
        model = SmolVLM(Checkpoint(settings.base), torch.device("cpu")).float().requires_grad_()
        self.pretrained, self.vocabulary = model.reader, model.vocabulary
        self.pretrained.set_attn_implementation("eager")
        for layer in self.pretrained.layers:
            layer.self_attn.attention_dropout = settings.dropout
        self.width, self.prompt_encoder = model.width, model.prompt_encoder
        self.first_token = self.prompt_encoder.start_token
        self.end_token = self.prompt_encoder.end_token
        (self.start_token,) = self.prompt_encoder.encode_text(":")
        self._add_fusion(settings, feature_width)

    def encode_prompt(self, dialogue: PromptDialogue) -> list[int]:
        """Return the prompt's tokens, with the caption as the context of the first turn."""
        turns = [*dialogue.turns[:-1], replace(dialogue.turns[-1], answer="")]
        turns[0] = replace(turns[0], prompt_context=(dialogue.caption,) if dialogue.caption else ())
        tokens, _ = self.prompt_encoder.encode_turns(PromptDialogue(tuple(turns)))
        return tokens[-MAX_PROMPT_TOKENS:-1]

    @override
    def embed_prompts(self, batch: DialogueBatch) -> tuple[Tensor, Tensor]:
        tokens, is_valid = self.pad_tokens(list(map(self.encode_prompt, batch.dialogues)))
        return self.embed_tokens(tokens), is_valid

    @override
    def encode_answer(self, text: str) -> list[int]:
        return self.prompt_encoder.encode_text(f" {text}")

    @override
    def decode_answer(self, tokens: list[int]) -> str:
        return self.prompt_encoder.tokenizer.decode(tokens)
