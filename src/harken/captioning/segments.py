"""Captioning a soundtrack: one sentence overall and, if it is long, one for each segment."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from harken.analysis.sound.soundtrack import Soundtrack
from harken.analysis.time_steps import HOP_STEPS, OVERLAP_STEPS, STEP_SECONDS
from harken.captioning.grounding import UNCLEAR_CAPTION, parse_claims
from harken.progress import report_progress
from harken.records import TimedCaption

type CaptionFunction = Callable[[np.ndarray], str]
SILENCE_CAPTION = "silence"
_MAX_UNSEGMENTED_SECONDS = 31.0  # Clotho's clips last up to 30 s, and have one caption.
# Heuristics.
_MIN_SEGMENT_STEPS = 12
_MAX_SUMMARY_GROUPS = 3
_MIN_SUMMARY_GROUP_FRACTION = 0.15  # Of the largest group's segment count.


@dataclass(frozen=True)
class _Segment:
    steps: slice
    caption: str

    @property
    def content_key(self) -> object:
        """A value that is equal for captions that differ only in wording."""
        claimed_labels = frozenset(claim.labels for claim in parse_claims(self.caption))
        return self.caption if () in claimed_labels else claimed_labels


def caption_soundtrack(
    soundtrack: Soundtrack, generate_caption: CaptionFunction
) -> tuple[str, list[TimedCaption]]:
    """Return the overall caption, and timed ones in which equivalent neighbours are merged."""
    if soundtrack.duration <= _MAX_UNSEGMENTED_SECONDS:
        is_silent = soundtrack.is_silent
        return SILENCE_CAPTION if is_silent else generate_caption(soundtrack.step_scores), []
    segments, timed = list(_caption_segments(soundtrack, generate_caption)), []
    for _, group in groupby(segments, lambda segment: segment.content_key):
        run = list(group)
        span = soundtrack.get_time_span(run[0].steps.start, run[-1].steps.stop)
        timed.append(TimedCaption(*span, run[0].caption))
    if soundtrack.is_silent:
        return SILENCE_CAPTION, timed
    return _summarise_segments(soundtrack, segments, generate_caption), timed


def _caption_segments(soundtrack: Soundtrack, generate: CaptionFunction) -> Iterator[_Segment]:
    # Segments align with the classifier's windows, since it detects labels per window.
    step_count = len(soundtrack.step_scores)
    first_window = -round(soundtrack.start / STEP_SECONDS) % HOP_STEPS
    window_starts = range(first_window, step_count - _MIN_SEGMENT_STEPS, HOP_STEPS)
    boundaries = [0, *(step for step in window_starts if step >= _MIN_SEGMENT_STEPS), step_count]
    for start, end in pairwise(boundaries):
        report_progress("Captioning", start, step_count)
        # The overlap is skipped, because it would repeat the previous window's labels.
        scores = soundtrack.step_scores[start + OVERLAP_STEPS * (start > 0) : end]
        yield _Segment(slice(start, end), generate(scores) if scores.any() else SILENCE_CAPTION)


def _summarise_segments(
    soundtrack: Soundtrack, segments: Sequence[_Segment], generate: CaptionFunction
) -> str:
    """Caption one segment of each of the largest groups; all would add every false positive."""
    groups = defaultdict(list)
    for segment in segments:
        if not segment.caption.startswith((SILENCE_CAPTION, UNCLEAR_CAPTION)):
            groups[segment.content_key].append(segment)
    if not groups:
        return UNCLEAR_CAPTION
    largest = sorted(groups.values(), key=len, reverse=True)[:_MAX_SUMMARY_GROUPS]
    min_count = _MIN_SUMMARY_GROUP_FRACTION * len(largest[0])
    selected = [group[len(group) // 2] for group in largest if len(group) >= min_count]
    if len(selected) == 1:
        return selected[0].caption
    selected.sort(key=lambda segment: segment.steps.start)
    return generate(np.concatenate([soundtrack.step_scores[segment.steps] for segment in selected]))
