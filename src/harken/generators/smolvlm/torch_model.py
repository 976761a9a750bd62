"""SmolVLM2's language model in torch, for training and for inference on a GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from harken.generators.dialogue import DialogueBatch
from harken.generators.smolvlm.generation import Prompt
from harken.generators.smolvlm.onnx_model import TEXT_MODEL_PREFIX
from harken.generators.smolvlm.prompt import PromptEncoder
from harken.runtime.devices import select_fastest_dtype
from harken.runtime.networks import load_module
from harken.runtime.weights import Checkpoint


class SmolVLM(nn.Module):
    """A `LanguageModel`. `reader` (the decoder) and `vocabulary` (its head) are tensor keys."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        from transformers import LlamaModel, SmolVLMConfig

        directory, dtype = checkpoint.base_directory, dtype or select_fastest_dtype(device)
        config = SmolVLMConfig.from_pretrained(directory, attn_implementation="sdpa").text_config
        self.width: int = config.hidden_size
        self.prompt_encoder = PromptEncoder(directory)
        self.reader = load_module(
            lambda: LlamaModel(config), checkpoint, TEXT_MODEL_PREFIX, device, dtype
        )
        self.vocabulary = load_module(
            lambda: nn.Linear(self.width, config.vocab_size, bias=False),
            checkpoint,
            "lm_head.",
            device,
            dtype,
        )

    def embed_tokens(self, tokens: Sequence[int], frame_features: Any = None) -> Tensor:
        """Return the embeddings [L, D] of `tokens`, with `frame_features` at the image tokens."""
        ids = torch.tensor(tokens, device=self.reader.device)
        embeddings = self.reader.embed_tokens(ids)
        if frame_features is not None:
            image_embeddings = torch.as_tensor(frame_features).flatten(0, 1).to(embeddings)
            embeddings[ids == self.prompt_encoder.image_token] = image_embeddings
        return embeddings

    def encode_dialogues(
        self, batch: DialogueBatch
    ) -> Iterator[tuple[list[int], list[bool], Tensor]]:
        """Yield each dialogue's tokens, answer mask and embeddings."""
        frames = batch.frames or [None] * len(batch.dialogues)
        for dialogue, frame_features in zip(batch.dialogues, frames, strict=True):
            prefix = self.prompt_encoder.encode_prefix(dialogue)
            turn_tokens, turn_mask = self.prompt_encoder.encode_turns(dialogue)
            tokens, answer_mask = prefix + turn_tokens, [False] * len(prefix) + turn_mask
            yield tokens, answer_mask, self.embed_tokens(tokens, frame_features)

    def compute_answer_loss(self, batch: DialogueBatch) -> Tensor:
        """Return the mean cross-entropy of the answers' tokens."""
        tokens, answer_masks, embeddings = zip(*self.encode_dialogues(batch), strict=True)
        # With causal attention, right padding needs no mask.
        inputs = pad_sequence(list(embeddings), batch_first=True)
        states = self.reader(inputs_embeds=inputs, use_cache=False).last_hidden_state
        targets, is_answer = (
            pad_sequence([torch.tensor(row[1:], device=states.device) for row in rows], True)
            for rows in (tokens, answer_masks)
        )
        logits = self.vocabulary(states[:, :-1][is_answer])
        return nn.functional.cross_entropy(logits.float(), targets[is_answer])

    def create_kv_cache(self) -> _TorchKVCache:
        """Return an empty cache for one dialogue."""
        return _TorchKVCache(self)

    @torch.no_grad()
    def generate_token_batches(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Yield the next token of every prompt, without end."""
        embeddings = [self.embed_tokens(*prompt) for prompt in prompts]
        masks = [torch.ones_like(row[:, 0], dtype=torch.long) for row in embeddings]
        inputs = pad_sequence(embeddings, batch_first=True, padding_side="left")
        mask, cache = pad_sequence(masks, batch_first=True, padding_side="left"), None
        while True:
            logits, cache = self.run_step(inputs, cache, mask)
            tokens = logits.argmax(-1).tolist()
            yield tokens
            inputs = self.embed_tokens(tokens)[:, None]
            mask = nn.functional.pad(mask, (0, 1), value=1)

    @torch.no_grad()
    def run_step(
        self, inputs: Tensor, cache: Any, mask: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """Return the next-token logits [B, V] after `inputs` [B, L, D], and the updated cache."""
        output = self.reader(inputs_embeds=inputs, attention_mask=mask, cache=cache, use_cache=True)
        return self.vocabulary(output.last_hidden_state[:, -1]), output.cache


class _TorchKVCache:
    def __init__(self, model: SmolVLM) -> None:
        self._model = model
        self._cache: Any = None

    def compute_logits(self, prompt: Prompt, position: int) -> np.ndarray:
        if self._cache is not None and (excess_length := self._cache.get_seq_length() - position):
            self._cache.crop(-excess_length)
        inputs = self._model.embed_tokens(*prompt)[None]
        logits, self._cache = self._model.run_step(inputs, self._cache)
        return logits[0].float().cpu().numpy()
