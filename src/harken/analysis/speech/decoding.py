"""Greedy decoding of a batch of windows, which stops a row at a repetition loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from harken.analysis.speech.vocabulary import Vocabulary
from harken.analysis.speech.whisper import DecoderState, Memory, Whisper

# Heuristics. Speech can repeat itself too, but then the decoder's attention advances.
_MIN_LOOP_REPEATS, _MIN_LOOP_TOKENS, _MAX_LOOP_PERIOD = 3, 12, 60
_MIN_FRAMES_PER_TOKEN = 1.0
_MIN_REMAINING_FRAMES = 40  # Heuristic: 0.8 s can hold another sentence.
_MAX_INITIAL_FRAMES = 50  # As in OpenAI's Whisper: the first timestamp is within 1 s.


@dataclass(eq=False)
class Hypothesis:
    """One row of a batch: its inputs, and the tokens that `decode_batch` appends."""

    memory: Memory
    frame_count: int
    """The number of 20 ms frames that are not padding."""
    frame_mask: np.ndarray
    """The frames that the decoder attends to."""
    prompt: list[int]
    suppressed_tokens: np.ndarray
    all_tokens: list[int] = field(default_factory=list)
    """With the timestamps, which the other lists omit."""
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    attention: list[np.ndarray] = field(default_factory=list)
    """For each token, the alignment heads' weights on the `frame_count` frames."""
    peak_frames: list[int] = field(default_factory=list)
    is_complete: bool = False
    """Whether the model ended the text, instead of a loop or the token limit."""

    def list_piece_indices(self, first_timestamp_token: int) -> list[int]:
        """Return a number for each of `tokens`, which is equal between two timestamps."""
        is_timestamp = np.array(self.all_tokens) >= first_timestamp_token
        return is_timestamp.cumsum()[~is_timestamp][: len(self.tokens)].tolist()

    def append_token(self, token: int, log_probability: float, attention: np.ndarray) -> None:
        """Append `token`, with the decoder's outputs for it."""
        self.tokens.append(token)
        self.log_probabilities.append(log_probability)
        self.attention.append(attention[: self.frame_count])
        self.peak_frames.append(int(self.attention[-1].argmax()))

    def truncate(self, token_count: int) -> None:
        """Keep the first `token_count` tokens."""
        for values in (self.tokens, self.log_probabilities, self.attention, self.peak_frames):
            del values[token_count:]


def decode_batch(
    whisper: Whisper,
    vocabulary: Vocabulary,
    hypotheses: Sequence[Hypothesis],
    on_step: Callable[[], None],
) -> None:
    """Append tokens to `hypotheses`, whose prompts have one length. `on_step` may raise."""
    rows, capacity = list(hypotheses), whisper.config.max_token_count
    state = DecoderState(
        whisper, [row.memory for row in rows], [row.frame_mask for row in rows], capacity
    )
    inputs = [row.prompt for row in rows]
    while rows:
        on_step()
        logits, alignments = state.append_tokens(np.array(inputs))
        for index, row in reversed(list(enumerate(rows))):
            token, log_probability = _select_token(logits[index], row, vocabulary)
            row.is_complete = token == vocabulary.end_token
            row.all_tokens.append(token)
            if token < vocabulary.end_token:
                row.append_token(token, log_probability, alignments[index])
            if (loop_start := find_loop_start(row.tokens, row.peak_frames)) is not None:
                row.truncate(loop_start)
            is_full = state.length >= capacity or len(row.tokens) >= row.frame_count
            if row.is_complete or is_full or loop_start is not None:
                rows[index] = rows[-1]
                rows.pop()
                if rows:
                    state.remove_row(index)
        inputs = [row.all_tokens[-1:] for row in rows]


def _select_token(logits: np.ndarray, row: Hypothesis, vocabulary: Vocabulary) -> tuple[int, float]:
    """Return the best token that Whisper's timestamp rules allow, and its log probability.

    Timestamps enclose each piece of text, and increase. `logits` is modified.
    """
    end_token, zero_token = vocabulary.end_token, vocabulary.first_timestamp_token
    logits[row.suppressed_tokens] = logits[end_token + 1 : zero_token] = -np.inf
    is_timestamp = [True, *(token >= zero_token for token in row.all_tokens[-2:])][-2:]
    previous = next((token for token in reversed(row.all_tokens) if token >= zero_token), 0)
    if not row.all_tokens:
        logits[:zero_token] = logits[
            zero_token + int(row.frame_mask.argmax()) + _MAX_INITIAL_FRAMES :
        ] = -np.inf
    elif all(is_timestamp):
        logits[zero_token:] = -np.inf
        # Whisper would end here to leave a sentence to the next window, which does not overlap.
        if row.tokens and previous - zero_token < row.frame_count - _MIN_REMAINING_FRAMES:
            logits[end_token] = -np.inf
    elif is_timestamp[1]:
        logits[:end_token] = logits[zero_token:previous] = -np.inf
    else:
        logits[zero_token : previous + 1] = -np.inf
    probabilities = np.exp(logits - logits.max())
    token = int(logits[:zero_token].argmax())
    if probabilities[zero_token:].sum() > probabilities[token]:
        token = zero_token + int(logits[zero_token:].argmax())
    return token, float(np.log(probabilities[token] / probabilities.sum()))


def find_loop_start(tokens: Sequence[int], peak_frames: Sequence[int]) -> int | None:
    """Return the number of tokens to keep if `tokens` end in a loop, or else None.

    A loop repeats tokens while `peak_frames`, the frames that they attend to most, do not advance.
    """
    for period in range(1, min(_MAX_LOOP_PERIOD, len(tokens) // _MIN_LOOP_REPEATS) + 1):
        length = period * max(_MIN_LOOP_REPEATS, -(-_MIN_LOOP_TOKENS // period))
        if length > len(tokens) or tokens[-length:-period] != tokens[period - length :]:
            continue
        frames = np.median(np.reshape(peak_frames[-length:], (-1, period)), axis=1)
        if np.median(np.diff(frames)) < _MIN_FRAMES_PER_TOKEN * period:
            return len(tokens) - length + period
    return None
