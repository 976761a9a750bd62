"""The result types of the public API. Times are in seconds, as a media player shows them."""

from dataclasses import dataclass, field
from typing import Literal

type SearchModality = Literal["sound", "speech", "visual", "ocr"]

INDISTINCT_SPEECH = "[indistinct speech]"
"""The text of a segment in which speech was detected but could not be transcribed."""


@dataclass(frozen=True)
class Sound:
    """A detected sound event."""

    label: str
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class Word:
    """A word of a transcript segment, with its punctuation and without surrounding spaces."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Speech:
    """A transcript segment."""

    start: float
    end: float
    text: str
    speaker: int | None = field(default=None, kw_only=True)
    """A number from 1 that is constant throughout the file, or None if it is unknown."""
    words: list[Word] = field(default_factory=list, kw_only=True, hash=False)
    """The words of `text`, in order. Empty if `text` is INDISTINCT_SPEECH."""
    language: str | None = field(default=None, kw_only=True)
    """The code of the spoken language, also in a translation."""
    mean_log_probability: float | None = field(default=None, kw_only=True, compare=False)
    """Whisper's mean over the tokens of the sentence, or None if Whisper wrote no words."""
    no_speech_probability: float | None = field(default=None, kw_only=True, compare=False)
    """Whisper's, for the passage that holds the words; a mean if they span several."""


@dataclass(frozen=True)
class OcrText:
    """A line of on-screen text, and the time of the first frame in which it was read."""

    time: float
    text: str


@dataclass(frozen=True)
class Hearing:
    """The result of `listen`: a file's sound events and transcript."""

    media: str
    duration: float
    has_audio: bool
    sounds: list[Sound]
    speech: list[Speech]
    scores: dict[str, float]
    """Every label's probability for the whole clip."""
    language: str | None = None
    """The code of the dominant language, if any speech was transcribed."""
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Messages on parts that were not analysed, each starting with the file's name."""


@dataclass(frozen=True)
class Answer:
    """The result of `ask`: an answer and its evidence."""

    media: str
    question: str
    answer: str
    cannot_tell: bool
    audio_score: float
    """The gate's r: the question's relevance to audio, from 0 to 1."""
    sounds: list[Sound]
    speech: list[Speech]
    frames: list[float]
    """The timestamps of the sampled frames."""
    ocr_text: list[OcrText] = field(default_factory=list, kw_only=True)
    """The on-screen text that the answer rests on."""
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Messages on parts that were not analysed, each starting with the file's name."""


@dataclass(frozen=True)
class Moment:
    """A result of `find`: a time span that matches the query."""

    media: str
    start: float
    end: float
    score: float
    text: str
    """The sound's label, the spoken or on-screen text, or the phrase that the picture matches."""
    modality: SearchModality = field(default="sound", kw_only=True)
    low_confidence: bool = field(default=False, kw_only=True)
    """Whether `score` is too low to rely on."""


@dataclass(frozen=True)
class IndexReport:
    """The result of `index`."""

    indexed: int
    """The number of files that were analysed."""
    unchanged: int
    """The number of files that needed no analysis, including moved files and copies."""
    removed: int
    """The number of deleted files that were removed from the index."""
    failures: list[Failure]
    warnings: list[str]


@dataclass(frozen=True)
class CatalogueRow:
    """The result of `describe`: a file's catalogue row."""

    media: str
    date: str | None
    """The time of recording in ISO 8601, or else the file's modification time, if any."""
    date_source: Literal["metadata", "modified"] | None
    duration: float
    language: str | None
    description: str
    """The sentences that passed verification, which may be none."""
    tags: list[str]
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Messages on parts that were not analysed, each starting with the file's name."""


@dataclass(frozen=True)
class TimedCaption:
    """The caption of one segment of a file."""

    start: float
    end: float
    caption: str


@dataclass(frozen=True)
class Caption:
    """The result of `caption`."""

    media: str
    caption: str
    timed: list[TimedCaption]
    """A caption for each segment of a long file; empty for a short one."""
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Messages on parts that were not analysed, each starting with the file's name."""


@dataclass(frozen=True)
class EnrolledSound:
    """A sound that the user registered with `enroll`."""

    name: str
    clip_count: int
    duration: float
    """The total length of its clips."""


@dataclass(frozen=True)
class Failure:
    """A batch's result for an input that could not be processed, or only in part."""

    media: str
    error: str
