"""Time spans of a recording, and the sampling of frame times within them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from harken.errors import UsageError
from harken.formats.timestamps import format_timestamp, parse_timestamp
from harken.records import Speech, Word

TimeValue = float | str | None
MAX_FRAMES = 6  # Per question. Heuristic, as is the sampling interval.
_SECONDS_PER_FRAME = 3


class Span(NamedTuple):
    """An interval in seconds from the start of the file."""

    start: float = 0.0
    end: float = math.inf

    def widen(self, margin: float) -> Span:
        """Return the span extended by `margin` seconds on each side, but not below 0."""
        return Span(max(self.start - margin, 0.0), self.end + margin)

    def intersect(self, other: Span) -> Span:
        """Return the overlap with `other`, which ends before it starts if they are disjoint."""
        return Span(max(self.start, other.start), min(self.end, other.end))

    def clip_segments(self, segments: Iterable[Speech]) -> list[Speech]:
        """Return the `segments` that overlap the span by 1 s or half their duration, clipped."""
        overlaps = ((item, self.intersect(Span(item.start, item.end))) for item in segments)
        return [
            replace(segment, start=start, end=end, words=list(map(self._clip_word, segment.words)))
            for segment, (start, end) in overlaps
            if end - start >= min(1, (segment.end - segment.start) / 2)
        ]

    def _clip_word(self, word: Word) -> Word:
        start, end = (min(max(time, self.start), self.end) for time in (word.start, word.end))
        return Word(start, end, word.text)


FULL_SPAN = Span()


def parse_span(start: TimeValue, end: TimeValue) -> Span:
    """Return the span for seconds or timestamps such as "12:30". Raise `UsageError` if empty."""
    span = Span(
        0.0 if start is None else parse_timestamp(start),
        math.inf if end is None else parse_timestamp(end),
    )
    if span.end <= span.start:
        start, end = map(format_timestamp, span)
        raise UsageError(f"The end, {end}, must come after the start, {start}.")
    return span


def sample_frame_times(spans: Sequence[Span]) -> tuple[float, ...]:
    """Return the sorted midpoints of equal subdivisions of each span."""
    times, max_count = [], MAX_FRAMES // max(len(spans), 1)
    for start, end in spans:
        count = max(min(math.ceil((end - start) / _SECONDS_PER_FRAME), max_count), 1)
        times += [start + (index + 0.5) * (end - start) / count for index in range(count)]
    return tuple(sorted(times))
