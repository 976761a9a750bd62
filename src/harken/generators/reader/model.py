"""Scoring and greedy decoding with Flan-T5, without torch."""

from collections.abc import Sequence

import numpy as np

from harken.generators.tokenizer import TextTokenizer
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import READER
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.weights import Checkpoint

_START_TOKEN, _END_TOKEN = 0, 1  # From the model's config.json.
_MAX_PROMPT_TOKENS = 512  # T5's training length.
_MAX_ANSWER_TOKENS = 24  # Heuristic.

type EncodedPrompt = Sequence[np.ndarray]


def make_reader_specs() -> list[NetworkSpec]:
    """Return the specifications of the encoder and the decoder."""
    return [
        NetworkSpec(
            f"reader {part}",
            f"flan-t5-base-{part}",
            f"harken.generators.reader.network:Reader{part.title()}",
            Checkpoint(READER),
        )
        for part in ("encoder", "decoder")
    ]


class ReaderModel:
    """Flan-T5 on `device`. Construction downloads and converts it if necessary."""

    def __init__(self, device: str) -> None:
        self._tokenizer = TextTokenizer(get_metadata_directory(READER))
        self._encoder, self._decoder = (load_network(spec, device) for spec in make_reader_specs())

    def encode_prompt(self, prompt: str) -> EncodedPrompt:
        """Return the encoding of the last _MAX_PROMPT_TOKENS of `prompt`."""
        tokens = [*self._tokenizer.encode(prompt), _END_TOKEN][-_MAX_PROMPT_TOKENS:]
        return self._encoder(np.array([tokens], np.int64))

    def compute_probability(self, prompt: EncodedPrompt, text: str) -> float:
        """Return the probability that the whole response to `prompt` is `text`."""
        tokens = [*self._tokenizer.encode(text), _END_TOKEN]
        log_probabilities = self._decode(prompt, tokens[:-1])
        return float(np.exp(log_probabilities[np.arange(len(tokens)), tokens].sum()))

    def compute_yes_probability(self, prompt: EncodedPrompt) -> float:
        """Return the probability that the response opens with "yes", given "yes" or "no"."""
        probabilities = np.exp(self._decode(prompt, [])[0].astype(np.float64))
        yes, no = (
            sum(probabilities[self._tokenizer.encode(text)[0]] for text in (word, word.title()))
            for word in ("yes", "no")
        )
        return float(yes / (yes + no))

    def generate_text(self, prompt: EncodedPrompt, excluded_text: str = "") -> str:
        """Return the greedy response that does not open with `excluded_text`'s first token."""
        tokens: list[int] = []
        while len(tokens) < _MAX_ANSWER_TOKENS:
            scores = self._decode(prompt, tokens)[-1]
            if not tokens:
                scores[self._tokenizer.encode(excluded_text)[:1]] = -np.inf
            token = int(scores.argmax())
            if token == _END_TOKEN:
                break
            tokens.append(token)
        return self._tokenizer.decode(tokens)

    def _decode(self, prompt: EncodedPrompt, tokens: Sequence[int]) -> np.ndarray:
        return self._decoder(np.array([[_START_TOKEN, *tokens]], np.int64), *prompt)[0]
