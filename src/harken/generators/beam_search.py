"""Batched beam search in NumPy over a model callback. Shapes: B rows, K beams, C candidates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Dropping finished rows copies the model's cache, so it waits until at most this fraction of the
# rows is active (heuristic).
_COMPACTION_THRESHOLD = 0.8

type BeamStep = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Map `rows` [B], `parents` [B, K] and `tokens` [B, K] to log-probabilities and their token ids.

`rows` and `parents` index the rows and beams of the previous call; `tokens` extend those beams.
The log-probabilities are [B, K, C]. The ids broadcast to that shape, and include the end token.
"""


@dataclass(frozen=True)
class BeamPolicy:
    """The size of a search, how its sequences end, and how they are ranked."""

    beam_count: int
    max_tokens: int
    end_competes: bool = False
    """If true, the end token must win a beam, which it uses up, and `max_tokens` truncates. If
    false, any beam may end at any step, and the search stops once the best sequence is certain."""
    length_reward: float = 0.0
    length_power: float = 0.0

    def compute_scores(self, log_probs: np.ndarray, length: int) -> np.ndarray:
        """Return the final scores of sequences that have `length` tokens before their last."""
        return (log_probs + self.length_reward * length) / (length + 1) ** self.length_power


def search_beams(
    step: BeamStep, start_tokens: np.ndarray, end_token: int, policy: BeamPolicy
) -> list[list[list[int]]]:
    """Return the finished sequences for each of `start_tokens` [B], best first.

    A sequence excludes its start token, and has at least one token before its end token.
    """
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in start_tokens]
    input_indices = rows = np.arange(len(start_tokens))
    sequences, parents = start_tokens[:, None, None], np.zeros((len(rows), 1), int)  # [B, K, T]
    totals: np.ndarray = np.zeros((len(rows), 1), "f4")
    best_scores = np.full(len(rows), -np.inf, "f4")
    for length in range(policy.max_tokens + (not policy.end_competes)):
        log_probs, tokens = step(rows, parents, sequences[..., -1])
        totals = totals[..., None] + log_probs
        if length == 0:
            totals = np.where(tokens == end_token, -np.inf, totals)
        candidates = np.broadcast_arrays(totals, tokens, np.arange(totals.shape[1])[:, None])
        totals, tokens, parents = (array.reshape(len(rows), -1) for array in candidates)
        if policy.end_competes:
            totals, tokens, parents = _select_top(policy.beam_count, totals, tokens, parents)
            free_beam_counts = [[policy.beam_count - len(finished[i])] for i in input_indices]
            totals[np.arange(totals.shape[1]) >= free_beam_counts] = -np.inf
        is_end = (tokens == end_token) | (policy.end_competes and length + 1 == policy.max_tokens)

        end_rows, _ = ends = np.nonzero(is_end & np.isfinite(totals))
        scores = policy.compute_scores(totals[ends], length)
        prefixes = sequences[end_rows, parents[ends], 1:]
        ended = zip(scores.tolist(), np.c_[prefixes, tokens[ends]].tolist(), strict=True)
        for index, scored_sequence in zip(input_indices[end_rows].tolist(), ended, strict=True):
            finished[index].append(scored_sequence)
        if not policy.end_competes:
            np.maximum.at(best_scores, end_rows, scores)
        totals = np.where(is_end, -np.inf, totals)

        # Log-probabilities only decrease, so this bounds the score of any continuation.
        is_active = policy.compute_scores(totals.max(1), policy.max_tokens) > best_scores
        if not is_active.any():
            break
        rows = np.flatnonzero(is_active | (is_active.mean() > _COMPACTION_THRESHOLD))
        beam_count = min(policy.beam_count, int(np.isfinite(totals).sum(1).max()))
        totals, tokens, parents = _select_top(beam_count, totals[rows], tokens[rows], parents[rows])
        sequences = np.dstack([sequences[rows[:, None], parents], tokens])
        input_indices, best_scores = input_indices[rows], best_scores[rows]
    ranked = (sorted(scored, key=lambda pair: -pair[0]) for scored in finished)
    return [[sequence for _, sequence in scored] for scored in ranked]


def _select_top(count: int, values: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Return each row's `count` largest `values`, descending, and those columns of `others`."""
    rows = np.arange(len(values))[:, None]
    columns = np.argpartition(-values, min(count, values.shape[1]) - 1)[:, :count]
    columns = columns[rows, np.argsort(-values[rows, columns])]
    return [array[rows, columns] for array in (values, *others)]
