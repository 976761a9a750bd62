"""Prompting SmolVLM2 repeatedly about one set of frames, whose tokens are prefilled once."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from harken.analysis.recording import FrameFeatures
from harken.generators.dialogue import PromptDialogue, PromptTurn
from harken.generators.smolvlm.generation import DecoderState, GreedyGenerator, PrefixCache
from harken.generators.visual.words import Word, collect_sentence

_MAX_SENTENCE_TOKENS = 56  # Heuristic, as is the number of frames in which objects are counted.
_COUNTED_FRAME_COUNT = 3


@dataclass(frozen=True)
class FrameSession:
    """The frames, earlier turns and sound evidence that precede each question."""

    generator: GreedyGenerator
    frames: FrameFeatures
    duration: float
    prefix_cache: PrefixCache
    history: tuple[PromptTurn, ...] = ()
    prompt_context: tuple[str, ...] = ()

    def prefill_question(self, question: str) -> AbstractContextManager[DecoderState]:
        """Return a context with the decoder's state before the answer to `question`."""
        turns = (*self.history, PromptTurn(question, prompt_context=self.prompt_context))
        dialogue = PromptDialogue(turns, self.frames.times, self.duration)
        return self.generator.prefill_prompt(dialogue, self.frames.features, self.prefix_cache)

    def generate_sentence(self, question: str) -> list[Word]:
        """Return the first sentence of the answer to `question`."""
        with self.prefill_question(question) as state:
            encoder = self.generator.prompt_encoder
            return collect_sentence(state.generate_tokens(), encoder, _MAX_SENTENCE_TOKENS)

    def continue_sentence(self, state: DecoderState, first_word: str) -> list[Word]:
        """Return the first sentence after `state`, forced to start with the token `first_word`."""
        token = self._encode_word(first_word)
        steps = chain(
            [(token, state.compute_probabilities())], state.append_tokens([token]).generate_tokens()
        )
        return collect_sentence(steps, self.generator.prompt_encoder, _MAX_SENTENCE_TOKENS)

    def compute_yes_probability(self, state: DecoderState) -> float:
        """Return the probability that the answer after `state` starts with Yes rather than No."""
        yes, no = state.logits[[self._encode_word("Yes"), self._encode_word("No")]]
        return float(1 / (1 + np.exp(no - yes)))

    def compute_count_probabilities(self, question: str) -> np.ndarray:
        """Return the probabilities [frames, 10] of the counts 0 to 9 in single frames.

        Given several frames, the model counts an object again in each of them.
        """
        times, distributions = self.frames.times, []
        for part in np.array_split(range(len(times)), min(_COUNTED_FRAME_COUNT, len(times))):
            index = int(part[len(part) // 2])
            frame = FrameFeatures(times[index : index + 1], self.frames.features[index : index + 1])
            session = FrameSession(
                self.generator, frame, self.duration, PrefixCache(), self.history[-1:]
            )
            distributions.append(session._compute_digit_probabilities(question))
        return np.stack(distributions)

    def _compute_digit_probabilities(self, question: str) -> np.ndarray:
        """Return the distribution of a one-digit answer. The remainder belongs to larger ones."""
        encode_text = self.generator.prompt_encoder.encode_text
        digits = [encode_text(str(digit))[0] for digit in range(10)]
        with self.prefill_question(f"{question} Answer with a number.") as state:
            state = state.append_tokens(encode_text(" "))  # A digit is a token without its space.
            probabilities = state.compute_probabilities()[digits]
            best_digit = int(probabilities.argmax())
            following = state.append_tokens([digits[best_digit]]).compute_probabilities()
            probabilities[best_digit] *= 1 - following[digits].sum()
        return probabilities

    def _encode_word(self, word: str) -> int:
        (token,) = self.generator.prompt_encoder.encode_text(f" {word}")
        return token
