"""What the built-in backbones have in common: the answer loss and beam search."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Protocol, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from harken.generators.beam_search import BeamPolicy, search_beams
from harken.generators.dialogue import Decoding, DialogueBatch
from harken.hear.backbones.interface import Backbone

# With at most 256 feature steps and as many read-out slots, these fit GPT-2's 1,024 positions.
MAX_PROMPT_TOKENS = 384
_MAX_ANSWER_TOKENS = 128


class IncrementalDecoder(Protocol):
    """The cached state of a batch of prompts, and of the answer tokens that follow them."""

    def append_tokens(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """Cache `tokens` [B, T] and return their states [B, T, D].

        For all S answer tokens, including these, `positions` [S] are the indices in their answers,
        and `mask` [B, T, S] marks those that each new token attends to.
        """

    def select_rows(self, rows: Tensor) -> None:
        """Drop all other rows from the cache."""


class AutoregressiveBackbone(Backbone):
    """A backbone whose answer loss and beam search run on an `IncrementalDecoder`."""

    start_token: int
    end_token: int
    vocabulary: nn.Module
    """The output projection from states to logits."""

    @abstractmethod
    def start_decoding(self, batch: DialogueBatch) -> tuple[IncrementalDecoder, Tensor | float]:
        """Return a decoder of the prompts, and in training the auxiliary loss summed over rows."""

    @abstractmethod
    def encode_answer(self, text: str) -> list[int]:
        """Return the tokens of an answer, without the start and end tokens."""

    @abstractmethod
    def decode_answer(self, tokens: list[int]) -> str:
        """Return the text of an answer's tokens."""

    @override
    def add_lora(self, rank: int) -> None:
        self.vocabulary.requires_grad_(False)
        super().add_lora(rank)

    def pad_tokens(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Return `rows` as a tensor [B, T], and a mask that is false in the padding."""
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        tokens = pad_sequence(tensors, batch_first=True, padding_value=-1).to(self.device)
        return tokens.clamp(min=0), tokens >= 0

    def compute_answer_loss(self, batch: DialogueBatch) -> Tensor:
        """Return the negative log-likelihood of each last answer, averaged (equation 2)."""
        answers = (self.encode_answer(dialogue.turns[-1].answer) for dialogue in batch.dialogues)
        tokens, is_valid = self.pad_tokens(
            [[self.start_token, *answer[:_MAX_ANSWER_TOKENS], self.end_token] for answer in answers]
        )
        decoder, auxiliary_loss = self.start_decoding(batch)
        inputs, targets, is_target = tokens[:, :-1], tokens[:, 1:], is_valid[:, 1:]
        states = decoder.append_tokens(inputs, *make_causal_layout(inputs))
        loss = self.compute_cross_entropy(states[is_target], targets[is_target])
        return (loss + auxiliary_loss) / len(tokens)

    def compute_cross_entropy(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Return the summed cross-entropy of `tokens` [N] given `states` [N, D]."""
        return nn.functional.cross_entropy(self.vocabulary(states).float(), tokens, reduction="sum")

    def compute_decoding_logits(self, states: Tensor) -> Tensor:
        """Return the next-token logits that generation uses."""
        return self.vocabulary(states)

    @torch.no_grad()
    def generate_answers(self, batch: DialogueBatch, decoding: Decoding) -> list[str]:
        """Return the answer to each dialogue's last question.

        A row's beams are decoded as one sequence, in which a mask shows each beam only its own
        ancestors. So the cache is never reordered, and holds the prompt once.
        """
        decoder, device, lengths = self.start_decoding(batch)[0], self.device, count()
        mask = torch.ones(len(batch.dialogues), 1, 0, dtype=torch.bool, device=device)
        positions = torch.zeros(0, dtype=torch.long, device=device)

        def extend_beams(*indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal mask, positions
            rows, parents, tokens = (torch.tensor(array, device=device) for array in indices)
            if len(rows) < len(mask):
                decoder.select_rows(rows)
            identity = torch.eye(tokens.shape[1], dtype=torch.bool, device=device)
            mask = torch.cat([mask[rows[:, None], parents], identity.expand(len(rows), -1, -1)], 2)
            positions = nn.functional.pad(positions, (0, tokens.shape[1]), value=next(lengths))
            logits = self.compute_decoding_logits(decoder.append_tokens(tokens, positions, mask))
            log_probs = logits.float().log_softmax(-1)  # [B, K, V]
            # Only the end token and the best other tokens leave the device.
            end_log_probs = log_probs[..., [self.end_token]]
            log_probs[..., self.end_token] = -torch.inf
            log_probs, tokens = log_probs.topk(min(decoding.beams, log_probs.shape[2]))
            tokens = nn.functional.pad(tokens, (0, 1), value=self.end_token)
            return torch.cat([log_probs, end_log_probs], 2).cpu().numpy(), tokens.cpu().numpy()

        policy = BeamPolicy(
            decoding.beams, decoding.max_tokens, length_reward=decoding.length_reward
        )
        start_tokens = np.full(len(mask), self.start_token)
        results = search_beams(extend_beams, start_tokens, self.end_token, policy)
        return [self.decode_answer(ranked[0][:-1]).strip() if ranked else "" for ranked in results]


def make_causal_layout(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positions [T] and the causal mask [B, T, T] for `inputs` [B, T, ...]."""
    positions = torch.arange(inputs.shape[1], device=inputs.device)
    return positions, (positions[:, None] >= positions).expand(len(inputs), -1, -1)


def make_attention_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the additive bias [B, 1, T, S] for a boolean `mask` [B, T, S]."""
    return torch.where(mask[:, None], 0.0, -torch.inf).to(dtype)
