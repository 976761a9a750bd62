"""The cue type and the limits that speech cues and sound cues share."""

import re
from dataclasses import dataclass

# These are common subtitling conventions.
MAX_LINE_WIDTH = 42  # Display columns.
MIN_CUE_MS, MAX_CUE_MS = 1000, 7000

# Control characters, surrogates, and the marks that embed or override a text direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class CueLine:
    """A line of a cue, without markup."""

    text: str
    speaker: int | None = None
    is_right_to_left: bool = False


@dataclass(frozen=True)
class Cue:
    """One or two lines, and their times in milliseconds."""

    start: int
    end: int
    lines: tuple[CueLine, ...]
    score: float = 1.0

    @property
    def duration(self) -> int:
        """The milliseconds for which it shows."""
        return self.end - self.start


def convert_to_milliseconds(seconds: float) -> int:
    """Return `seconds` in whole milliseconds, and at least 0."""
    return max(0, round(seconds * 1000))


def clean_text(text: str) -> str:
    """Return `text` as one line, without control characters or repeated spaces."""
    return " ".join(_UNPRINTABLE.sub(" ", text).split())
