"""Temporal localisation of a question's subject in a long recording."""

from collections.abc import Sequence

from harken.analysis.recording import Recording
from harken.analysis.sound.detection import find_candidate_events
from harken.analysis.sound.soundtrack import CONFIDENT_SCORE_THRESHOLD, ISOLATED_SCORE_THRESHOLD
from harken.analysis.spans import Span
from harken.library.matching import Matcher, Topic

# All values are heuristic.
_MAX_SHORT_SECONDS = 60  # The prompt context and six frames cover a recording up to this duration.
_MIN_RELATIVE_EVENT_SCORE = 0.8  # As a fraction of the label's best score.
_MIN_TOPIC_SIMILARITY = 0.3


def is_long(recording: Recording) -> bool:
    """Return whether the subject of a question about `recording` must be localised."""
    return recording.extent.end - recording.extent.start > _MAX_SHORT_SECONDS


def find_event_spans(subjects: Sequence[str], recording: Recording, matcher: Matcher) -> list[Span]:
    """Return the spans of the best events of the sounds `subjects`, by descending score.

    Weaker events are dropped, because hours of audio have a false positive of most labels.
    """
    events = []
    for label in filter(None, map(matcher.find_label, subjects)):
        soundtrack = recording.detect_sounds()
        best_score = soundtrack.scores[label]
        if best_score >= ISOLATED_SCORE_THRESHOLD or soundtrack.may_contain(label):
            rows = find_candidate_events(soundtrack, [soundtrack.labels.index(label)])
            min_score = min(CONFIDENT_SCORE_THRESHOLD, _MIN_RELATIVE_EVENT_SCORE * best_score)
            events += rows[rows[:, 3] >= min_score].tolist()
    return [Span(start, end) for _, start, end, _ in sorted(events, key=lambda row: -row[3])]


def find_topic_spans(question: str, recording: Recording, matcher: Matcher) -> list[Span]:
    """Return the span of the segment that best matches `question`; none for a general question."""
    topic = Topic(question, matcher)
    if not topic.stems or not (segments := recording.transcribe()[0]):
        return []
    texts = [segment.text for segment in segments]
    scores = topic.score_segments(texts, matcher.embed_transcript(recording))
    best = segments[int(scores.argmax())]
    return [Span(best.start, best.end)] if scores.max() >= _MIN_TOPIC_SIMILARITY else []
