"""Selection of the frames that the language model sees for a question."""

from collections.abc import Sequence

from harken.analysis.recording import Recording
from harken.analysis.spans import Span, sample_frame_times

# All values are heuristic.
_MAX_UNIFORM_SECONDS = 60  # Evenly spaced frames cover a recording up to this duration.
_MAX_FOCUS_SPANS = 3
_RANKED_FRAME_COUNT = 4


def select_frame_times(
    recording: Recording, focus_spans: Sequence[Span], query: str | None
) -> tuple[float, ...]:
    """Return sorted times in the first `focus_spans`, or by `query`, or across the recording."""
    extent = recording.extent
    overlaps = [span.intersect(extent) for span in focus_spans]
    if spans := [span for span in overlaps if span.start <= span.end]:
        return sample_frame_times(spans[:_MAX_FOCUS_SPANS])
    if query is None or extent.end - extent.start <= _MAX_UNIFORM_SECONDS:
        return sample_frame_times([extent])
    return tuple(sorted(time for time, _ in recording.rank_frames(query)[:_RANKED_FRAME_COUNT]))
