"""The gate: HEAR's neural estimator (section 4.3), extended to classify and tag a question."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path

import numpy as np
from tokenizers import Encoding

from harken.errors import ModelError
from harken.gate.outputs import GATE_VERSION, OUTPUT_OFFSETS, GateOutput, Tag, TaggedSpan
from harken.generators.answer import AnswerForm
from harken.generators.query import Modality, QuestionType, Relation
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.text_embedding import BATCH_SIZE, BertTokenizer
from harken.runtime.weights import SHIPPED_WEIGHTS, Checkpoint, find_weight_file, read_weight_file

DECISION_THRESHOLD = 0.5  # The decision boundary of a sigmoid output.


def make_gate_spec(directory: Path) -> NetworkSpec:
    """Return the specification of the gate in `directory`. Raise ModelError if there is none."""
    checkpoint = Checkpoint(SENTENCE_ENCODER, find_weight_file(directory, "gate"))
    return NetworkSpec("gate", "gate", "harken.gate.network:GateNetwork", checkpoint)


class Gate:
    """The trained gate in `directory`, on ONNX Runtime. Raises ModelError if it is unusable."""

    def __init__(self, directory: Path = SHIPPED_WEIGHTS) -> None:
        settings = read_weight_file(directory, "gate", "numpy")[0]["settings"]
        self.version: int = settings.get("version", 1)
        if self.version > GATE_VERSION:
            raise ModelError(f"The gate in {directory} is from a newer Harken. Upgrade to open it.")
        self._tokenizer = BertTokenizer(get_metadata_directory(SENTENCE_ENCODER))
        self._network = load_network(make_gate_spec(directory))

    def compute_audio_scores(self, questions: Sequence[str]) -> list[float]:
        """Return the paper's r for each question. Every version of the gate has it."""
        return [_compute_sigmoid(logits[0]) for _, logits, *_ in self._run_network(questions)]

    def classify_questions(self, questions: Sequence[str]) -> list[GateOutput]:
        """Return the output for each question. `version` must be GATE_VERSION."""
        return [_decode_output(*row) for row in self._run_network(questions)]

    def _run_network(
        self, questions: Sequence[str]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, Encoding]]:
        for batch in batched(questions, BATCH_SIZE, strict=False):
            ids, mask, encodings = self._tokenizer(batch)
            logits, tag_logits = self._network(ids, mask)
            yield from zip(batch, logits, tag_logits, encodings, strict=True)


def _compute_sigmoid(logit: float) -> float:
    return round(float(np.exp(-np.logaddexp(0, -logit))), 4)


def _decode_output(
    question: str, logits: np.ndarray, tag_logits: np.ndarray, encoding: Encoding
) -> GateOutput:
    audio, follow_up, modalities, types, forms, relations = np.split(logits, OUTPUT_OFFSETS)
    return GateOutput(
        question,
        audio_score=_compute_sigmoid(audio[0]),
        follow_up=_compute_sigmoid(follow_up[0]),
        weights=dict(zip(Modality, map(_compute_sigmoid, modalities), strict=True)),
        question_type=list(QuestionType)[types.argmax()],
        type_probability=float(1 / np.exp(types - types.max()).sum()),
        form=list(AnswerForm)[forms.argmax()],
        relation=list(Relation)[relations.argmax()],
        spans=_decode_spans(tag_logits, encoding),
    )


def _decode_spans(tag_logits: np.ndarray, encoding: Encoding) -> tuple[TaggedSpan, ...]:
    """Return the runs of words with one tag. A word's logits are the sum over its tokens."""
    words = []
    for word_id, group in groupby(range(len(tag_logits)), encoding.word_ids.__getitem__):
        indices = list(group)
        if word_id is not None:
            start, end = encoding.offsets[indices[0]][0], encoding.offsets[indices[-1]][1]
            words.append(TaggedSpan(list(Tag)[tag_logits[indices].sum(0).argmax()], start, end))
    runs = (list(run) for tag, run in groupby(words, lambda word: word.tag) if tag != Tag.NONE)
    return tuple(TaggedSpan(run[0].tag, run[0].start, run[-1].end) for run in runs)
