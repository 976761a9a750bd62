"""Display times that let each speech cue be read, using nearby silence."""

import math
from dataclasses import replace

from harken.formats.cues import MAX_CUE_MS, MIN_CUE_MS, Cue
from harken.formats.line_breaking import measure_width

MAX_CHARACTERS_PER_SECOND = 20  # A common convention for adult viewers.
# Heuristic: how long after or before its first word a cue may appear, to gain reading time.
_MAX_DELAY_MS, _MAX_LEAD_MS = 1500, 250
_MAX_BLANK_MS = 160  # Heuristic: a shorter gap between cues is closed, because it flickers.


def _compute_reading_time(cue: Cue) -> int:
    """Return the milliseconds needed to read `cue`. A full-width character counts twice."""
    text = " ".join(line.text for line in cue.lines)
    mark_count = 2 * sum(line.is_right_to_left for line in cue.lines)
    length = max(len(text) + mark_count, measure_width(text))
    # One more millisecond, so that the rate is not above the limit in floating point.
    return max(math.ceil(1000 * length / MAX_CHARACTERS_PER_SECOND) + 1, MIN_CUE_MS)


def schedule_cues(cues: list[Cue], media_end_ms: int) -> list[Cue]:
    """Return `cues` without overlaps, each shown for MIN_CUE_MS to MAX_CUE_MS.

    A cue outlasts its words only until it can be read. It may delay the cues that follow, if they
    can still be read.
    """
    reading_times = list(map(_compute_reading_time, cues))
    deadlines = [media_end_ms]  # The latest end of each cue, which is the next one's latest start.
    for cue, reading_time in zip(cues[::-1], reading_times[::-1], strict=True):
        deadlines.append(
            min(max(deadlines[-1] - reading_time, cue.start), cue.start + _MAX_DELAY_MS)
        )
    scheduled: list[Cue] = []
    for cue, reading_time, deadline in zip(cues, reading_times, deadlines[-2::-1], strict=True):
        start = max(min(cue.start, deadline - reading_time), cue.start - _MAX_LEAD_MS, 0)
        if scheduled and start - (previous := scheduled[-1]).end <= _MAX_BLANK_MS:
            start = max(start, previous.end)
            scheduled[-1] = replace(previous, end=min(start, previous.start + MAX_CUE_MS))
        end = min(max(cue.end, start + reading_time), deadline, start + MAX_CUE_MS)
        scheduled.append(replace(cue, start=start, end=max(end, start + MIN_CUE_MS)))
    return scheduled
