"""The types that the answer generators share."""

from dataclasses import dataclass
from enum import StrEnum

from harken.records import OcrText, Sound, Speech


class AnswerForm(StrEnum):
    """The form of answer that a question requires."""

    YES_NO = "yes_no"
    CHOICE = "choice"
    OPEN = "open"
    COUNT = "count"
    TIME = "time"
    """A position in the recording."""
    QUOTATION = "quotation"
    """The exact words, spoken or written."""
    SUMMARY = "summary"
    """A summary or a description."""


@dataclass(frozen=True)
class GeneratedAnswer:
    """A generator's answer, whether it abstains, and the evidence that it used."""

    text: str
    cannot_tell: bool = False
    sounds: tuple[Sound, ...] = ()
    speech: tuple[Speech, ...] = ()
    frames: tuple[float, ...] = ()
    ocr_text: tuple[OcrText, ...] = ()
    is_negative: bool = False
    """Whether it denies something, which a part that was not analysed could contain."""
    is_provisional: bool = False
    """Whether an answer from another modality should replace it."""
    is_supplement: bool = False
    """Whether it answers nothing, and is only appended to another modality's abstention."""
