"""The plan of a question, which the gate fills and the generators read.

The members of these enums are the gate's outputs, in order: see `GATE_VERSION`.
"""

from dataclasses import dataclass
from enum import StrEnum, auto

from harken.analysis.spans import FULL_SPAN, Span
from harken.generators.answer import AnswerForm


class Modality(StrEnum):
    """A source of evidence."""

    SOUND = auto()
    SPEECH = auto()
    VISUAL = auto()
    OCR = auto()


class QuestionType(StrEnum):
    """What a question asks for."""

    CONTENT = auto()
    """Anything that a model must find in the speech, the frames or the on-screen text."""
    DESCRIPTION = auto()
    HAS_TEXT = auto()
    # Sound events.
    SOUNDS = auto()
    HAS_SOUND = auto()
    IS_SILENT = auto()
    PRESENCE = auto()
    PRESENCE_ALL = auto()
    SOURCE = auto()
    ONSET = auto()
    OFFSET = auto()
    DURATION = auto()
    THROUGHOUT = auto()
    COUNT = auto()
    TIMELINE = auto()
    FIRST = auto()
    LAST = auto()
    ORDER = auto()
    VOICE = auto()
    PROPERTY = auto()
    """A property of a sound that is not measured, such as its pitch."""
    # The transcript's metadata.
    SPEAKER_COUNT = auto()
    LANGUAGE = auto()
    # The file's metadata.
    FILE_DURATION = auto()
    RESOLUTION = auto()
    ORIENTATION = auto()
    FRAME_RATE = auto()
    TRACKS = auto()
    HAS_PICTURE = auto()
    FILE_FORMAT = auto()
    # Conversation.
    THANKS = auto()
    GREETING = auto()
    MORE = auto()
    """As in "Is that all?"."""
    NEXT = auto()
    """As in "And then?"."""
    REPEAT = auto()
    """The previous question with another sound or time, as in "And at 1:30?"."""
    FOREIGN = auto()
    """The question is not in English."""


class Relation(StrEnum):
    """How a question compares its first sound with the second, or with a quantity.

    For onsets, LESS means "before".
    """

    NONE = ""
    LESS = "<"
    GREATER = ">"
    EQUAL = "="
    AT_MOST = "<="
    AT_LEAST = ">="


@dataclass(frozen=True)
class QueryPlan:
    """What a question asks for, and where to look for the answer."""

    question: str
    """The user's words, normalised."""
    question_type: QuestionType = QuestionType.CONTENT
    form: AnswerForm = AnswerForm.OPEN
    modalities: tuple[Modality, ...] = ()
    """In the order in which to try them."""
    audio_score: float = 0.0
    subjects: tuple[str, ...] = ()
    """The phrases that name sounds, in this question or in the one that it follows up."""
    relation: Relation = Relation.NONE
    quantity: float | None = None
    """The count, or the duration in seconds, that the question compares with."""
    span: Span = FULL_SPAN
    """The part of the recording that the question names."""
    metadata_type: QuestionType | None = None
    """The file property that a content question may mean instead, as in "What's the capacity?"."""
