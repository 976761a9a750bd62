"""A variant of FENSE (Zhou et al., 2022): embedding similarity with a fluency error penalty."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import batched, groupby
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from harken.errors import FormatError, UsageError
from harken.files import compute_digest
from harken.formats.text import require_text
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import PARAPHRASE_ENCODER, PINNED_MODELS, SENTENCE_ENCODER
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.text_embedding import BATCH_SIZE, MAX_TOKEN_COUNT, BertTokenizer, TextEmbedder
from harken.runtime.weights import SHIPPED_WEIGHTS, Checkpoint, find_weight_file
from harken.stemming import stem_word

# From the paper: above this error probability, the similarity is multiplied by the factor.
ERROR_THRESHOLD, _PENALTY_FACTOR = 0.9, 0.1
_TOKEN_LIMIT = 512  # MiniLM's max_position_embeddings, which includes [CLS] and [SEP].
_ENCODERS = (SENTENCE_ENCODER, PARAPHRASE_ENCODER)
_WORD_OR_PAUSE = re.compile(r"(\w+(?:'\w+)*)|[,;\u2013\u2014]|[:.!?](?=\s)|(?<=\s)-(?=\s)")
_REPLACEMENTS = str.maketrans({"\u2019": "'", "&": " and "} | dict.fromkeys("\xad\u200b\ufeff", ""))
_STOP_TOKEN = re.compile(r"an?|the|is|are|##.*|\[.*\]")
_MAX_LAG, _MAX_RUN_LENGTH = 7, 3  # Fixed by the shape of the trained repetition embedding.
REPETITION_CODE_COUNT = _MAX_LAG * _MAX_RUN_LENGTH + 1


def split_words_and_pauses(caption: str) -> list[str]:
    """Return lower-case words, with "," for any punctuation that can replace a conjunction."""
    text = unicodedata.normalize("NFKC", caption).lower().translate(_REPLACEMENTS)
    groups = groupby(_WORD_OR_PAUSE.findall(text), bool)
    return " , ".join(" ".join(words) for is_word, words in groups if is_word).split()


def normalize_caption(caption: str) -> str:
    """Return the lower-case words of `caption`, joined by spaces."""
    return " ".join(word for word in split_words_and_pauses(caption) if word != ",")


def compute_repetition_codes(encodings: Sequence[Encoding]) -> np.ndarray:
    """Return [B, L] codes of the lag to each stem's last occurrence and the repeated run's length.

    0 means no repetition. They are inputs because MiniLM learns token equality too slowly.
    """
    codes = np.zeros((len(encodings), len(encodings[0].tokens)), np.int64)
    for row, tokens in enumerate(encoding.tokens for encoding in encodings):
        columns = [i for i, token in enumerate(tokens) if not _STOP_TOKEN.fullmatch(token)]
        lag = run_length = 0
        last_positions: dict[str, int] = {}
        for position, column in enumerate(columns):
            stem = stem_word(tokens[column])
            previous_lag, lag = lag, position - last_positions.get(stem, position)
            run_length = min(run_length + 1, _MAX_RUN_LENGTH - 1) if lag == previous_lag else 0
            codes[row, column] = min(lag, _MAX_LAG) + _MAX_LAG * run_length if lag else 0
            last_positions[stem] = position
    return codes


def make_fluency_spec(directory: Path) -> NetworkSpec:
    """Return the specification of the detector in `directory`."""
    checkpoint = Checkpoint(PARAPHRASE_ENCODER, find_weight_file(directory, "fluency"))
    network_class = "harken.metrics.fense_network:FluencyNetwork"
    return NetworkSpec("fluency detector", "fluency-detector", network_class, checkpoint)


@cache
def _load_unlimited_tokenizer() -> Tokenizer:
    tokenizer = BertTokenizer(get_metadata_directory(PARAPHRASE_ENCODER)).tokenizer
    tokenizer.no_truncation()
    return tokenizer


def _split_batches(texts: set[str]) -> list[tuple[str, ...]]:
    """Return batches of similar length, or raise FormatError for a text over _TOKEN_LIMIT."""
    batches: list[tuple[str, ...]] = []
    short_texts = []
    for text in sorted(texts, key=lambda text: (len(text), text)):
        if (token_count := len(_load_unlimited_tokenizer().encode(text))) > _TOKEN_LIMIT:
            raise FormatError(
                f"The text that starts {text[:40]!r} has {token_count} tokens, and FENSE's limit "
                f"is {_TOKEN_LIMIT}. Shorten it."
            )
        if token_count > MAX_TOKEN_COUNT:  # Attention's memory is quadratic in the length.
            batches.append((text,))
        else:
            short_texts.append(text)
    return [*batched(short_texts, BATCH_SIZE, strict=False), *batches]


class FluencyDetector:
    """FENSE's error detector, which classifies captions with extra or missing words."""

    def __init__(self, directory: Path = SHIPPED_WEIGHTS) -> None:
        self._tokenizer = BertTokenizer(get_metadata_directory(PARAPHRASE_ENCODER), _TOKEN_LIMIT)
        self._network = load_network(make_fluency_spec(directory))

    def predict_error_probabilities(self, captions: Sequence[str]) -> list[float]:
        """Return each caption's probability of a fluency error, which is 1 without words."""
        texts = [" ".join(split_words_and_pauses(caption)) for caption in captions]
        probabilities = {"": 1.0}
        for batch in _split_batches(set(texts) - {""}):
            ids, mask, encodings = self._tokenizer(batch)
            logits = self._network(ids, mask, compute_repetition_codes(encodings))[0]
            probabilities.update(zip(batch, (1 / (1 + np.exp(-logits))).tolist(), strict=True))
        return [probabilities[text] for text in texts]


_load_embedder, _load_detector = cache(TextEmbedder), cache(FluencyDetector)


def fluency_errors(captions: Iterable[str] | str) -> list[float]:
    """Return each caption's probability of a repetition, a truncated ending or a missing word.

    Raise UsageError for a non-iterable, and FormatError for a non-string or over 512 tokens.
    """
    if not isinstance(captions, Iterable):
        raise UsageError(f"`captions` must be a list of strings, not {type(captions).__name__}.")
    captions = [captions] if isinstance(captions, str) else captions
    texts = [require_text(text, f"`captions`[{index}]") for index, text in enumerate(captions)]
    return _load_detector().predict_error_probabilities(texts)


def compute_penalty_factors(error_probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the factor that FENSE and SPIDEr-FL apply for each probability of an error."""
    return np.where(np.asarray(error_probabilities) > ERROR_THRESHOLD, _PENALTY_FACTOR, 1)


def compute_variant_id() -> str:
    """Return the signature's identifier of the models, which differ from the original FENSE's."""
    revisions = [PINNED_MODELS[name][0] for name in _ENCODERS]
    weights = (SHIPPED_WEIGHTS / "fluency.safetensors").read_bytes()
    return f"harken-variant-{compute_digest(revisions, weights)[:8]}"


def compute_similarities(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> np.ndarray:
    """Return each item's mean cosine over references and encoders. A wordless text scores 0."""
    normalized = {text: normalize_caption(text) for text in set(hypotheses).union(*references)}
    batches = _split_batches(set(normalized.values()))
    sentences = [sentence for batch in batches for sentence in batch]
    sentence_rows = {sentence: row for row, sentence in enumerate(sentences)}
    rows = {text: sentence_rows[sentence] for text, sentence in normalized.items()}
    embedders = [_load_embedder(name, _TOKEN_LIMIT) for name in _ENCODERS]
    embeddings = np.block([[embedder(batch) for embedder in embedders] for batch in batches])
    embeddings[[not sentence for sentence in sentences]] = 0
    return compute_mean_cosines(embeddings, rows, hypotheses, references) / len(_ENCODERS)


def compute_mean_cosines(
    embeddings: np.ndarray,
    rows: Mapping[str, int],
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
) -> np.ndarray:
    """Return each hypothesis's mean dot product with its references. `rows` indexes by text."""
    means = [
        (embeddings[[rows[r] for r in texts]] @ embeddings[rows[hypothesis]]).mean(dtype=float)
        for hypothesis, texts in zip(hypotheses, references, strict=True)
    ]
    return np.array(means)
