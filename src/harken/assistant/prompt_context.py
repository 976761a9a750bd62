"""Evidence as the prompt lines that the adapters were trained on. A change needs retraining."""

from collections.abc import Iterator, Sequence

from harken.formats.timestamps import format_timestamp
from harken.generators.structured.findings import AudioEvidence, TranscriptExcerpt
from harken.generators.structured.phrases import (
    format_count,
    format_duration,
    format_onset,
    format_order,
    format_times,
    get_language_name,
    join_phrases,
)
from harken.records import Speech

BLACK_SCREEN_LINE = "Picture: this video has no picture, only a black screen"


def format_prompt_context(evidence: AudioEvidence) -> tuple[str, ...]:
    """Return the lines that precede a question in the prompt."""
    lines = ["Picture: this file has no picture"] if evidence.lacks_video else []
    if evidence.no_audio_reason:
        lines.append(f"Sound: {evidence.no_audio_reason}")
    elif evidence.detected is not None:
        lines += _format_detected_sounds(evidence)
        lines += _format_excerpt(evidence.excerpt) if evidence.excerpt else ()
        lines += _format_queried_sounds(evidence)
    return tuple(lines)


def quote_segments(segments: Sequence[Speech]) -> str:
    """Return the text of `segments` as one quotation."""
    return '"' + " ".join(segment.text for segment in segments).replace('"', "'") + '"'


def _format_detected_sounds(evidence: AudioEvidence) -> Iterator[str]:
    confident = [finding.phrase for finding in evidence.detected or () if finding.is_confident]
    uncertain = [finding.phrase for finding in evidence.detected or () if not finding.is_confident]
    yield f"Heard: {join_phrases(confident or ['nothing clear'])}"
    if uncertain:
        yield f"Maybe: {join_phrases(uncertain)}"
    if timeline := evidence.timeline:
        yield "Order: " + ", then ".join(format_onset(*onset) for onset in timeline)


def _format_excerpt(excerpt: TranscriptExcerpt) -> Iterator[str]:
    if not excerpt.segments:
        yield "Said: no words"
        return
    language, suffix = get_language_name(excerpt.language), " and more" * excerpt.is_truncated
    yield f"Said in {language}: {quote_segments(excerpt.segments)}{suffix}"
    if match := excerpt.best_match:
        yield f"Asked words: at {format_timestamp(match.start)} {quote_segments([match])}"


def _format_queried_sounds(evidence: AudioEvidence) -> Iterator[str]:
    queried, relation = evidence.queried, evidence.relation
    for finding in queried:
        status = "not heard" if finding.has_label else "unknown sound"
        if finding.sounds:
            status = (
                f"{'heard' if finding.is_confident else 'maybe'} {format_count(finding)} "
                f"{format_times(finding)}, for {format_duration(finding)}, "
                f"until {format_timestamp(finding.sounds[-1].end)}"
            )
        yield f"Asked: {finding.phrase}: {status}"
    # A small model compares times at chance level, so the prompt states the result.
    if order := evidence.order:
        is_true, first, second = order
        verdict = "" if not relation else "yes, " if is_true else "no, "
        yield f"Asked order: {verdict}{format_order(first, second)}"
    elif relation and len(queried) == 1 and queried[0].sounds:
        onset = evidence.find_adjacent_sound(queried[0], relation)
        yield f"Asked {relation} it: {format_onset(*onset) if onset else 'no other sound'}"
