"""Greedy decoding with SmolVLM2's language model, on either runtime."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import batched, islice, pairwise, takewhile
from typing import Any, Protocol

import numpy as np
from tokenizers.decoders import DecodeStream

from harken.generators.dialogue import Decoding, DialogueBatch, PromptDialogue
from harken.generators.smolvlm.prompt import PromptEncoder

_MAX_BATCH_TOKENS = 4096  # Heuristic. It bounds the size of a batch's KV cache.
type Prompt = tuple[Sequence[int], Any]
"""Tokens, and the [frames, P, D] features that replace the image tokens among them, or None."""


class KVCache(Protocol):
    """The attention keys and values of one dialogue."""

    def compute_logits(self, prompt: Prompt, position: int) -> np.ndarray:
        """Truncate the cache to `position`, append `prompt`, and return next-token logits."""


class LanguageModel(Protocol):
    """The interface between `GreedyGenerator` and a runtime."""

    prompt_encoder: PromptEncoder

    def create_kv_cache(self) -> KVCache:
        """Return an empty cache."""

    def generate_token_batches(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Yield the next token of every prompt, without end."""


@dataclass
class PrefixCache:
    """The KV cache of the last dialogue about one set of frames, and that dialogue's chunks.

    A stream removes the entry while it runs, so that concurrent streams never share one.
    """

    idle_entries: list[tuple[KVCache, list[list[int]]]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class DecoderState:
    """The next-token logits at `position`. Extending a state invalidates all longer ones."""

    kv_cache: KVCache
    position: int
    logits: np.ndarray
    end_token: int

    def compute_probabilities(self) -> np.ndarray:
        """Return the next token's probability distribution."""
        weights = np.exp(self.logits - self.logits.max())
        return weights / weights.sum()

    def append_tokens(self, tokens: Sequence[int]) -> DecoderState:
        """Return the state after the non-empty `tokens`."""
        logits = self.kv_cache.compute_logits((tokens, None), self.position)
        return replace(self, position=self.position + len(tokens), logits=logits)

    def generate_tokens(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each greedy token and its distribution, up to but excluding the end token."""
        state = self
        while (token := int(state.logits.argmax())) != self.end_token:
            yield token, state.compute_probabilities()
            state = state.append_tokens([token])


class GreedyGenerator:
    """Generates answers in batches, or as a stream."""

    def __init__(self, language_model: LanguageModel) -> None:
        self.language_model, self.prompt_encoder = language_model, language_model.prompt_encoder

    def generate_answers(self, batch: DialogueBatch, options: Decoding) -> list[str]:
        """Return the answer to the last question of each dialogue."""
        encoder, frames = self.prompt_encoder, batch.frames or [None] * len(batch.dialogues)
        prompts = [
            (encoder.encode_prefix(dialogue) + encoder.encode_turns(dialogue)[0], frame_features)
            for dialogue, frame_features in zip(batch.dialogues, frames, strict=True)
        ]
        batch_size = max(_MAX_BATCH_TOKENS // max(len(tokens) for tokens, _ in prompts), 1)
        return [
            encoder.tokenizer.decode(tokens).strip()
            for prompt_batch in batched(prompts, batch_size, strict=False)
            for tokens in self._generate_tokens(prompt_batch, options.max_tokens)
        ]

    def stream_answer(
        self,
        dialogue: PromptDialogue,
        frame_features: Any,
        prefix_cache: PrefixCache,
        options: Decoding,
    ) -> Iterator[str]:
        """Yield the last question's answer in pieces, reusing and updating `prefix_cache`."""
        decoder, has_started = DecodeStream(skip_special_tokens=True), False
        with self.prefill_prompt(dialogue, frame_features, prefix_cache) as state:
            for token, _ in islice(state.generate_tokens(), options.max_tokens):
                piece = decoder.step(self.prompt_encoder.tokenizer, token) or ""
                if piece := piece if has_started else piece.lstrip():
                    has_started = True
                    yield piece

    @contextmanager
    def prefill_prompt(
        self, dialogue: PromptDialogue, frame_features: Any, prefix_cache: PrefixCache
    ) -> Generator[DecoderState]:
        """Yield the state after the prompt, reusing and then updating `prefix_cache`."""
        try:
            kv_cache, cached_chunks = prefix_cache.idle_entries.pop()
        except IndexError:
            kv_cache, cached_chunks = self.language_model.create_kv_cache(), []
        chunks, prompt_length = self.split_prompt(dialogue), 0
        for count, chunk in enumerate(chunks, start=1):
            if count == len(chunks) or chunks[:count] != cached_chunks[:count]:
                prompt = chunk, frame_features if count == 1 else None
                logits = kv_cache.compute_logits(prompt, prompt_length)
            prompt_length += len(chunk)
        try:
            yield DecoderState(kv_cache, prompt_length, logits, self.prompt_encoder.end_token)
        finally:
            prefix_cache.idle_entries[:] = [(kv_cache, chunks)]

    def split_prompt(self, dialogue: PromptDialogue) -> list[list[int]]:
        """Return the prompt's tokens in chunks, split after the frames and before each answer.

        With fixed chunks, rounding errors do not depend on how much of the prompt was cached.
        """
        prefix = self.prompt_encoder.encode_prefix(dialogue)
        tokens, mask = self.prompt_encoder.encode_turns(dialogue)
        starts = (index for index in range(1, len(tokens)) if mask[index] > mask[index - 1])
        first, *rest = (tokens[start:end] for start, end in pairwise([0, *starts, len(tokens)]))
        return [prefix, first, *rest] if dialogue.frame_times else [prefix + first, *rest]

    def _generate_tokens(self, prompts: Sequence[Prompt], max_tokens: int) -> list[list[int]]:
        end_token, steps, finished_rows = self.prompt_encoder.end_token, [], set()
        for tokens in islice(self.language_model.generate_token_batches(prompts), max_tokens):
            steps.append(tokens)
            finished_rows |= {row for row, token in enumerate(tokens) if token == end_token}
            if len(finished_rows) == len(prompts):
                break
        return [list(takewhile(end_token.__ne__, row)) for row in zip(*steps, strict=True)]
