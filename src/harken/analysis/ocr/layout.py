"""Grouping a frame's lines into paragraphs, and merging paragraphs that repeat across frames."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rapidfuzz import fuzz

from harken.records import OcrText

# All values are heuristic.
_MAX_LINE_GAP = 0.25  # Within a paragraph, as a fraction of the line height.
_MAX_HEIGHT_RATIO = 1.35  # Between two lines of a paragraph.
_MIN_SIMILARITY = 88  # Between two readings of one text, out of 100.
_MIN_FRAGMENT_LENGTH = 5  # A shorter text occurs in a longer one by chance.
_MAX_MISSED_FRAMES = 3  # A text that reappears after more frames is a new entry.


class TextLine(NamedTuple):
    """A recognised line and its bounding box in pixels."""

    text: str
    confidence: float
    left: int
    top: int
    right: int
    bottom: int

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom edges."""
        return self.left, self.top, self.right, self.bottom


@dataclass
class ParagraphTrack:
    """The best reading so far of a paragraph that first appeared at `time`."""

    time: float
    text: str
    score: float
    last_frame_index: int


def merge_frames(frames: Iterable[tuple[float, Sequence[TextLine]]]) -> list[OcrText]:
    """Return each paragraph of the (time, lines) `frames` once, at its first time."""
    return [OcrText(round(track.time, 2), track.text) for track in track_paragraphs(frames)]


def track_paragraphs(frames: Iterable[tuple[float, Sequence[TextLine]]]) -> list[ParagraphTrack]:
    """Return one track for each paragraph of the (time, lines) `frames`, in order of appearance."""
    tracks: list[ParagraphTrack] = []
    recent_tracks: list[ParagraphTrack] = []
    for index, (time, lines) in enumerate(frames):
        oldest_index = index - 1 - _MAX_MISSED_FRAMES
        recent_tracks = [track for track in recent_tracks if track.last_frame_index >= oldest_index]
        new_tracks = []
        for paragraph in group_paragraphs(lines):
            text = " ".join(line.text for line in paragraph)
            score = sum(len(line.text) * line.confidence for line in paragraph)
            matches = [track for track in recent_tracks if _is_same_text(text, track.text)]
            if not matches:
                new_tracks.append(ParagraphTrack(time, text, score, index))
                continue
            track = max(matches, key=lambda match: fuzz.ratio(text, match.text))
            track.last_frame_index = index
            if score > track.score:
                track.text, track.score = text, score
        tracks += new_tracks
        recent_tracks += new_tracks
    return tracks


def group_paragraphs(lines: Sequence[TextLine]) -> list[list[TextLine]]:
    """Return `lines`, which run from top to bottom, in paragraphs. Columns stay separate."""
    paragraphs: list[list[TextLine]] = []
    for line in lines:
        paragraph = next((item for item in paragraphs if _is_next_line(item[-1], line)), None)
        if paragraph is None:
            paragraphs.append(paragraph := [])
        paragraph.append(line)
    return paragraphs


def _is_next_line(upper: TextLine, lower: TextLine) -> bool:
    min_height, max_height = sorted(line.bottom - line.top for line in (upper, lower))
    return (
        max_height <= _MAX_HEIGHT_RATIO * min_height
        and max(upper.left, lower.left) < min(upper.right, lower.right)
        and lower.top - upper.bottom <= _MAX_LINE_GAP * min_height
    )


def _is_same_text(*texts: str) -> bool:
    """Return whether one text is a misreading or a fragment of the other. Numbers must agree."""
    shorter, longer = sorted(texts, key=len)
    if not set(re.findall(r"\d+", shorter)) <= set(re.findall(r"\d+", longer)):
        return False
    shorter, longer = (re.sub(r"\W", "", text.casefold()) for text in (shorter, longer))
    compare = fuzz.partial_ratio if len(shorter) >= _MIN_FRAGMENT_LENGTH else fuzz.ratio
    return compare(shorter, longer) >= _MIN_SIMILARITY
