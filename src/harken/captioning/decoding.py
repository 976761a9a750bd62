"""Caption decoding: the token mask and the beam search policy. It imports no torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harken.captioning.vocabulary import END, PAD, START, UNKNOWN
from harken.generators.beam_search import BeamPolicy, search_beams

MAX_CAPTION_TOKENS = 24  # Heuristic.
LENGTH_POWER = 0.5  # Heuristic: 0 favours the shortest captions, and 1 long, predictable ones.
type DecoderStep = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Map tokens [K, 1] and a state [K, ...] to logits [K, 1, V] and the next state."""


def mask_special_tokens(logits: Any, *, is_first: bool) -> Any:
    """Return the array or tensor `logits` [B, T, V] with non-word tokens masked in place."""
    logits[..., [PAD, START, UNKNOWN]] = -np.inf
    if is_first:  # Forbid an empty caption.
        logits[:, 0, END] = -np.inf
    return logits


def search_captions(step: DecoderStep, state: np.ndarray, beam_count: int) -> list[list[int]]:
    """Return the `beam_count` best captions from the initial `state` [1, ...], best first."""

    def extend_beams(_: Any, parents: np.ndarray, tokens: np.ndarray) -> tuple[Any, Any]:
        nonlocal state
        logits, state = step(tokens.reshape(-1, 1).copy(), state[parents[0]])
        logits = mask_special_tokens(logits, is_first=tokens[0, 0] == START)[None, :, 0]
        logits -= logits.max(2, keepdims=True)
        return logits - np.log(np.exp(logits).sum(2, keepdims=True)), np.arange(logits.shape[2])

    policy = BeamPolicy(
        beam_count, MAX_CAPTION_TOKENS, end_competes=True, length_power=LENGTH_POWER
    )
    return search_beams(extend_beams, np.array([START]), END, policy)[0]
