"""Speaker turns, from a recording's samples and its speech regions."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from harken.analysis.speakers.clustering import cluster_steps
from harken.analysis.speakers.encoder import STEP_SECONDS, SpeakerEncoder

_MAX_PAUSE_STEPS = 6  # Heuristic: a speaker who resumes within a second has kept the turn.


class SpeakerTurn(NamedTuple):
    """An interval in seconds in which one speaker, numbered from 1, speaks with no long pause."""

    start: float
    end: float
    speaker: int


def find_speaker_turns(
    encoder: SpeakerEncoder, blocks: Iterable[np.ndarray], regions: Iterable[tuple[float, float]]
) -> list[SpeakerTurn]:
    """Return disjoint turns in time order that cover the (start, end) `regions` to within a step.

    `blocks` are consecutive 16 kHz samples from time 0, which are read once and not kept.
    """
    steps = list_speech_steps(regions)
    return build_turns(steps, encoder.embed_steps(blocks, steps)) if len(steps) else []


def list_speech_steps(regions: Iterable[tuple[float, float]]) -> np.ndarray:
    """Return the ascending indices of the steps in `regions`. Each region has at least one."""
    bounds = (np.array(list(regions)).reshape(-1, 2).clip(0) / STEP_SECONDS).round().astype(int)
    ranges = [np.arange(start, max(end, start + 1)) for start, end in bounds]
    return np.unique(np.concatenate([np.zeros(0, int), *ranges]))


def build_turns(steps: np.ndarray, embeddings: np.ndarray) -> list[SpeakerTurn]:
    """Return the turns for one or more ascending `steps` and their `embeddings`."""
    labels, numbers = cluster_steps(steps, embeddings), dict[int, int]()
    is_long_pause = np.diff(steps) > _MAX_PAUSE_STEPS + 1
    boundaries = np.flatnonzero((np.diff(labels) != 0) | is_long_pause) + 1
    return [
        SpeakerTurn(
            round(int(steps[first]) * STEP_SECONDS, 2),
            round(int(steps[last - 1] + 1) * STEP_SECONDS, 2),
            numbers.setdefault(labels[first], len(numbers) + 1),
        )
        for first, last in pairwise([0, *boundaries, len(steps)])
    ]
