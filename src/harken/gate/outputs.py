"""The gate's outputs, and their layout in its two heads."""

from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import accumulate

from harken.generators.answer import AnswerForm
from harken.generators.query import Modality, QuestionType, Relation

GATE_VERSION = 2
"""The version of the layout, stored in the weight file. A change to its enums raises it.

Every version's first output is the paper's r. Version 1 had five others, and only the sound tag.
"""


class Tag(StrEnum):
    """The class of a word in a question."""

    NONE = auto()
    SOUND = auto()
    TIME = auto()
    """A position in the recording, unlike a time of day."""
    QUANTITY = auto()
    """A count or a duration that the question compares with."""


OUTPUT_WIDTHS = (1, 1, len(Modality), len(QuestionType), len(AnswerForm), len(Relation))
"""The classification head's logits: r, follow-up, modalities, type, form and relation."""
OUTPUT_OFFSETS = tuple(accumulate(OUTPUT_WIDTHS[:-1]))


@dataclass(frozen=True)
class TaggedSpan:
    """A run of words with one tag, as character offsets into the question."""

    tag: Tag
    start: int
    end: int


@dataclass(frozen=True)
class GateOutput:
    """The gate's classification of one question. Scores and weights are from 0 to 1."""

    question: str
    audio_score: float
    """The paper's r: the question's relevance to audio."""
    follow_up: float
    """The probability that it depends on the previous question, like "How long?"."""
    weights: dict[Modality, float]
    question_type: QuestionType
    type_probability: float
    form: AnswerForm
    relation: Relation
    spans: tuple[TaggedSpan, ...]

    def get_spans(self, tag: Tag) -> list[TaggedSpan]:
        """Return the spans with `tag`."""
        return [span for span in self.spans if span.tag == tag]

    def get_phrases(self, tag: Tag) -> tuple[str, ...]:
        """Return the question's phrases with `tag`, in lower case."""
        return tuple(self.question[span.start : span.end].lower() for span in self.get_spans(tag))
