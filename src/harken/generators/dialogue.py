"""The inputs of a dialogue model, independent of its tokenizer and prompt format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


@dataclass(frozen=True)
class PromptTurn:
    """A question and its answer, which is empty if it has yet to be generated."""

    question: str
    answer: str = ""
    prompt_context: tuple[str, ...] = ()
    """Lines of evidence that precede the question: timed sound events and transcript."""


@dataclass(frozen=True)
class PromptDialogue:
    """The turns of a dialogue about one video."""

    turns: tuple[PromptTurn, ...]
    frame_times: tuple[float, ...] = ()
    duration: float = 0.0
    caption: str = ""


@dataclass(frozen=True)
class Features:
    """Time-aligned audio and video features. Short clips are padded at their end."""

    audio: Tensor
    """[B, L, Da]"""
    video: Tensor
    """[B, L, Dv]"""
    valid: Tensor
    """[B, L], false in the padding."""


@dataclass(frozen=True)
class DialogueBatch:
    """Dialogues, with the frame features or the time-aligned features of their videos."""

    dialogues: Sequence[PromptDialogue]
    frames: Sequence[np.ndarray | None] = ()
    """For each dialogue, [frames, P, Dv] features of the frames at its `frame_times`."""
    features: Features | None = None


@dataclass(frozen=True)
class Decoding:
    """Options for generating an answer."""

    max_tokens: int = 256
    beams: int = 1
    length_reward: float = 0.0
    """Added to an answer's log-probability for each token: AVSD systems' "length penalty"."""


PAPER_DECODING = Decoding(max_tokens=20, beams=5, length_reward=0.3)  # As in the HEAR paper.
