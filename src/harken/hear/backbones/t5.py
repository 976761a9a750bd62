"""T5RLM: T5 whose encoder reads fused features, the caption, the history and the question."""

from typing import Any, override

from torch import Tensor

from harken.generators.dialogue import DialogueBatch, PromptDialogue
from harken.generators.tokenizer import TextTokenizer
from harken.hear.backbones.base import (
    MAX_PROMPT_TOKENS,
    AutoregressiveBackbone,
    make_attention_bias,
)
from harken.hear.fusion import FeatureFusion, concatenate_padded
from harken.hear.settings import BackboneSettings
from harken.runtime.networks import load_pretrained


class T5Backbone(AutoregressiveBackbone):
    """A pretrained T5 with feature fusion."""

    pretrained: Any
    lora_pattern = r".*\.(q|k|v|o|wo)"

    def __init__(self, settings: BackboneSettings, feature_width: int) -> None:
        super().__init__()
        from transformers import T5ForConditionalGeneration

        self.pretrained, directory = load_pretrained(
            T5ForConditionalGeneration, settings.base, dropout_rate=settings.dropout
        )
        config, self.tokenizer = self.pretrained.config, TextTokenizer(directory)
        self.width, self.vocabulary = config.d_model, self.pretrained.lm_head
        self.start_token, self.end_token = config.pad_token_id, config.eos_token_id
        if feature_width:
            std = self.pretrained.shared.weight.std().item()
            self.fusion = FeatureFusion(
                feature_width, self.width, std, has_time_codes=settings.time_codes
            )

    def encode_prompt(self, dialogue: PromptDialogue) -> list[int]:
        """Return the encoder's text tokens, including the end token."""
        *history, last_turn = dialogue.turns
        lines = [f"question: {turn.question} answer: {turn.answer}" for turn in history]
        text = " ".join([dialogue.caption, *lines, f"question: {last_turn.question}"])
        return [*self.tokenizer.encode(text.strip())[-MAX_PROMPT_TOKENS:], self.end_token]

    def _run_encoder(self, batch: DialogueBatch) -> tuple[Tensor, Tensor]:
        tokens, is_valid = self.pad_tokens(list(map(self.encode_prompt, batch.dialogues)))
        inputs = self.pretrained.shared(tokens)
        if batch.features:
            fused = (self.fusion(batch.features), batch.features.valid)
            inputs, is_valid = concatenate_padded(fused, (inputs, is_valid))
        output = self.pretrained.encoder(inputs_embeds=inputs, attention_mask=is_valid)
        return output.last_hidden_state, is_valid

    @override
    def encode_steps(self, batch: DialogueBatch) -> Tensor:
        assert batch.features
        return self._run_encoder(batch)[0][:, : batch.features.valid.shape[1]]

    @override
    def start_decoding(self, batch: DialogueBatch) -> tuple[_T5Decoder, float]:
        return _T5Decoder(self.pretrained.decoder, *self._run_encoder(batch)), 0.0

    @override
    def encode_answer(self, text: str) -> list[int]:
        return self.tokenizer.encode(text)

    @override
    def decode_answer(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens)


class _T5Decoder:
    """Calls T5's decoder blocks directly, because the stack accepts no token positions."""

    def __init__(self, stack: Any, memory: Tensor, is_valid: Tensor) -> None:
        from transformers import DynamicCache, EncoderDecoderCache

        self.stack, self.memory, self.is_valid = stack, memory, is_valid
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

    def append_tokens(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        stack, length = self.stack, int(positions[-1]) + 1
        states = stack.dropout(stack.embed_tokens(tokens))
        bias = stack.block[0].layer[0].SelfAttention.compute_bias(length, length)
        bias = bias[:, :, positions[-tokens.shape[1] :, None], positions]
        self_mask = make_attention_bias(mask, bias.dtype)
        memory_mask = make_attention_bias(self.is_valid[:, None], bias.dtype)
        for block in stack.block:
            states = block(states, self_mask, bias, self.memory, memory_mask, cache=self.cache)[0]
        states = stack.dropout(stack.final_layer_norm(states))
        return states * stack.config.d_model**-0.5 if stack.config.scale_decoder_outputs else states

    def select_rows(self, rows: Tensor) -> None:
        self.cache.batch_select_indices(rows)
        self.memory, self.is_valid = self.memory[rows], self.is_valid[rows]
