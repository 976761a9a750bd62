"""The adapter's target answers, which state only what the evidence supports."""

from harken.assistant.prompt_context import quote_segments
from harken.formats.timestamps import format_timestamp
from harken.generators.structured.findings import AudioEvidence
from harken.generators.structured.phrases import (
    CANNOT_TELL,
    UNRECOGNISED,
    format_adjacent_answer,
    format_claim,
    format_count,
    format_detected_sounds,
    format_duration,
    format_onset,
    format_order,
    format_timeline,
    format_times,
    get_language_name,
    join_phrases,
)
from harken.records import Speech

_YES_NO_TYPES = {"any_sound", "whether", "working", "either", "both", "before", "after"}
_YES_NO_TYPES |= {"mentions", "true", "false", "see"}
_ABSTENTION = f"{CANNOT_TELL}. {UNRECOGNISED}"
# By question type, for a detected sound.
_SINGLE_SOUND_TEMPLATES = {
    **dict.fromkeys(["whether", "working"], "Yes, {claim}{times_or_hedge}."),
    "which_kind": "It sounds like {phrase}.",
    "who": "{claim}, but I can't tell who it is.",
    "when": "{claim} {times}.",
    "when_end": "{claim} until {end}.",
    "how_long": "{claim} for about {duration}.",
    "count": "{claim} {count}, {times}.",
}


def format_no_audio_answer(question_type: str, reason: str) -> str:
    """Return the answer for a file without audio."""
    prefix = "Yes, " if question_type == "is_silent" else "No, " * (question_type in _YES_NO_TYPES)
    return f"{prefix}{reason}.".capitalize()


def format_general_answer(question_type: str, evidence: AudioEvidence) -> str:
    """Return the answer to a question that names no sound."""
    description = format_detected_sounds(evidence)
    if question_type in ("any_sound", "is_silent"):
        prefix = "Yes, it has sound." if question_type == "any_sound" else "No, it has sound."
        return f"{prefix} {description}" if evidence.detected else prefix
    if question_type == "unknowable":
        return f"{CANNOT_TELL}. {description}" if evidence.detected else _ABSTENTION
    onsets = [format_onset(*entry) for entry in evidence.timeline]
    if question_type == "what" or not onsets:
        return description
    if question_type in ("first", "last"):
        return f"The {question_type} sound is {onsets[0 if question_type == 'first' else -1]}."
    return format_timeline(evidence)


def format_named_sound_answer(question_type: str, evidence: AudioEvidence) -> str:
    """Return the answer to a question that names one or two sounds."""
    present = [finding for finding in evidence.queried if finding.sounds]
    absent = [finding for finding in evidence.queried if not finding.sounds]
    claims = list(map(format_claim, present))
    if question_type in ("either", "which_of") and present:
        prefix = "Yes, " if question_type == "either" else ""
        if present[1:]:
            return f"{prefix}{claims[0]}, and {claims[1]}."
        return f"{prefix}{claims[0]}{f', but not {absent[0].phrase}' * absent[0].has_label}."
    if unknown := [finding for finding in absent if not finding.has_label]:
        return f'{CANNOT_TELL}: "{unknown[0].phrase}" is not a sound that I know.'
    if absent:
        phrases = join_phrases([finding.phrase for finding in absent], "or")
        return f"{'No, ' * (question_type in _YES_NO_TYPES)}I don't hear {phrases}."
    if template := _SINGLE_SOUND_TEMPLATES.get(question_type):
        finding, times = present[0], format_times(present[0])
        return template.format(
            claim=claims[0],
            phrase=finding.phrase,
            times=times,
            times_or_hedge=f" {times}" if finding.is_confident else ", but I'm not sure",
            end=format_timestamp(finding.sounds[-1].end),
            duration=format_duration(finding),
            count=format_count(finding),
        )
    if question_type == "both":
        return f"Yes, {claims[0]}, and {claims[1]}."
    if order := evidence.order:
        is_correct, first, second = order
        prefix = "" if question_type == "which_first" else "Yes, " if is_correct else "No, "
        return f"{prefix}I hear {format_order(first, second)}."
    relation = question_type.removeprefix("what_")
    onset = evidence.find_adjacent_sound(present[0], relation)
    return format_adjacent_answer(relation, present[0].phrase, onset)


def format_speech_answer(question_type: str, evidence: AudioEvidence, source: Speech | None) -> str:
    """Return the answer to a question about speech, which the segment `source` answers, if any."""
    excerpt, is_yes_no = evidence.excerpt, question_type in _YES_NO_TYPES
    if not excerpt or not excerpt.segments:
        if any("speaking" in finding.phrase for finding in evidence.detected or ()):
            return f"{CANNOT_TELL}: someone is speaking, but I can't make out the words."
        return f"{'No, ' * is_yes_no}I don't hear anyone speaking."
    if question_type == "language":
        return f"The language is {get_language_name(excerpt.language)}."
    if question_type == "said":
        suffix = " There is more after that." * excerpt.is_truncated
        return f"Someone says, {quote_segments(excerpt.segments)}{suffix}"
    if source is None or source not in evidence.speech:
        if excerpt.is_truncated:
            return f"{CANNOT_TELL}: I did not find that in what is said."
        return f"{'No,' if is_yes_no else f'{CANNOT_TELL}:'} I don't hear anyone mention that."
    prefix = "No, " if question_type == "false" else "Yes, " * is_yes_no
    # The prompt context has a timestamp only for the best-matching segment.
    prefix += f"at {format_timestamp(source.start)} " if source == excerpt.best_match else ""
    return f"{prefix}someone says, ".capitalize() + quote_segments([source])


def format_presence_answer(phrase: str, is_visible: bool, evidence: AudioEvidence) -> str:
    """Return the answer to a question such as "Is there a dog?", from either modality."""
    claims = [format_claim(finding) for finding in evidence.queried if finding.sounds]
    if is_visible:
        return f"Yes, I see {phrase}{f', and {claims[0]}' if claims else ''}."
    if claims:
        return f"Yes, {claims[0]}, but it is not in view."
    verbs = "see or hear" if all(finding.has_label for finding in evidence.queried) else "see"
    return f"No, I don't {verbs} {phrase}."


def format_audio_summary(evidence: AudioEvidence) -> str:
    """Return the audio part of a description of the whole file."""
    if evidence.no_audio_reason:
        return format_no_audio_answer("what", evidence.no_audio_reason)
    if not evidence.detected:
        return UNRECOGNISED
    segments = evidence.excerpt.segments[:1] if evidence.excerpt else ()
    suffix = f" Someone says, {quote_segments(segments)}" if segments else ""
    return format_detected_sounds(evidence) + suffix
