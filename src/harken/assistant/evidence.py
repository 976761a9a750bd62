"""Selection of the sound events and transcript segments that are relevant to one question."""

from collections.abc import Sequence
from itertools import accumulate

from harken.analysis.sound.labels import GENERIC_LABELS, get_ancestors, get_label
from harken.analysis.sound.soundtrack import CONFIDENT_SCORE_THRESHOLD, Soundtrack
from harken.generators.structured.findings import AudioEvidence, Finding, TranscriptExcerpt
from harken.library.matching import Matcher
from harken.records import Speech

# All values are heuristic. The adapters were trained on prompts within the first four limits.
_MAX_FINDINGS = 4
_MAX_UNCERTAIN_FINDINGS = 2
_MAX_SUBJECTS = 3
_MAX_EXCERPT_BYTES = 360  # Bytes approximate the token count in every script; characters do not.
_MIN_SUBTYPE_OVERLAP = 0.6  # From it, a child label replaces the label that a question names.


def collect_sound_evidence(
    soundtrack: Soundtrack,
    subjects: Sequence[str],
    excerpt: TranscriptExcerpt | None,
    matcher: Matcher,
) -> AudioEvidence:
    """Return the evidence for a question that names `subjects`, in training and in inference."""
    queried = [_look_up_sound(subject, soundtrack, matcher) for subject in subjects[:_MAX_SUBJECTS]]
    return AudioEvidence(select_top_findings(soundtrack), queried, excerpt)


def excerpt_transcript(
    question: str, transcript: Sequence[Speech], language: str | None, matcher: Matcher
) -> TranscriptExcerpt:
    """Return the start of `transcript`, and the segment that best matches `question`."""
    segments = _truncate_segments(transcript)
    best_match = matcher.find_segment(question, transcript)
    return TranscriptExcerpt(segments, len(segments) < len(transcript), best_match, language)


def describe_missing_audio(has_video: bool) -> str:
    """Return the `no_audio_reason` of a file whose audio is absent or silent."""
    return "this video has no sound" if has_video else "this recording is silent"


def _create_finding(soundtrack: Soundtrack, label: str) -> Finding:
    return Finding(get_label(label).phrase, soundtrack.find_events(label))


def select_top_findings(soundtrack: Soundtrack) -> list[Finding]:
    """Return the sounds that an answer names unasked, the confident ones first."""
    # "Someone speaking" is redundant beside "a man speaking".
    ancestors = set().union(*map(get_ancestors, soundtrack.events_by_label))
    redundant_labels = ancestors & {"speech", *GENERIC_LABELS}
    labels = [label for label in soundtrack.events_by_label if label not in redundant_labels]
    labels = labels or list(filter(None, [soundtrack.best_guess]))
    findings = [_create_finding(soundtrack, label) for label in labels]
    confident = [finding for finding in findings if finding.is_confident]
    uncertain = [finding for finding in findings if not finding.is_confident]
    return (confident + uncertain[:_MAX_UNCERTAIN_FINDINGS])[:_MAX_FINDINGS]


def _look_up_sound(subject: str, soundtrack: Soundtrack, matcher: Matcher) -> Finding:
    """Return the finding for `subject`, even if its score is too low to be reported unasked."""
    if (label := matcher.find_label(subject)) is None:
        return Finding(subject, has_label=False)
    if not soundtrack.may_contain(label):
        return Finding(get_label(label).phrase)
    # "What animal is it?" asks for the child label, if one child accounts for the events.
    for child in soundtrack.events_by_label:
        if (
            label in get_ancestors(child)
            and soundtrack.compute_overlap(label, child) > _MIN_SUBTYPE_OVERLAP
            and soundtrack.scores[child] >= CONFIDENT_SCORE_THRESHOLD
        ):
            return _create_finding(soundtrack, child)
    return _create_finding(soundtrack, label)


def _truncate_segments(segments: Sequence[Speech]) -> list[Speech]:
    """Return the longest prefix within _MAX_EXCERPT_BYTES, but at least one segment."""
    totals = accumulate(len(segment.text.encode()) for segment in segments)
    return list(segments[: max(sum(total <= _MAX_EXCERPT_BYTES for total in totals), 1)])
