"""Phrases about sounds, for answers and for the prompts and targets of the adapters."""

from collections.abc import Sequence

from harken.analysis.speech.transcript import LANGUAGE_NAMES
from harken.formats.timestamps import format_timestamp
from harken.generators.structured.findings import AudioEvidence, Finding

CANNOT_TELL = "I can't tell"
UNRECOGNISED = "There is some sound, but nothing that I recognise."
_MAX_LISTED_TIMES = 4
_MIN_INTERVAL_SECONDS = 2  # A shorter event is stated as a point in time.
_MIN_SECONDS_AS_MINUTES = 120


def join_phrases(phrases: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c" for a non-empty list of phrases."""
    return f" {conjunction} ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def format_count(finding: Finding) -> str:
    """Return the number of events, such as "twice"."""
    return {1: "once", 2: "twice"}.get(len(finding.sounds), f"{len(finding.sounds)} times")


def format_times(finding: Finding) -> str:
    """Return the events' times, such as "from 0:06 to 0:10" or "at 0:02 and 7:05"."""
    first = finding.sounds[0]
    if len(finding.sounds) == 1 and first.end - first.start >= _MIN_INTERVAL_SECONDS:
        return f"from {format_timestamp(first.start)} to {format_timestamp(first.end)}"
    times = list(dict.fromkeys(format_timestamp(sound.start) for sound in finding.sounds))
    return "at " + join_phrases(times if len(times) <= _MAX_LISTED_TIMES else [*times[:3], "later"])


def format_duration(finding: Finding) -> str:
    """Return the events' total duration, such as "4 seconds"."""
    seconds = max(round(finding.duration), 1)
    if seconds >= _MIN_SECONDS_AS_MINUTES:
        return f"{round(seconds / 60)} minutes"
    return f"{seconds} second{'s' * (seconds > 1)}"


def format_onset(start: float, phrase: str) -> str:
    """Return an entry of `AudioEvidence.timeline`, such as "rain at 0:02"."""
    return f"{phrase} at {format_timestamp(start)}"


def format_order(first: Finding, second: Finding) -> str:
    """Return the order of two findings, as the object of "I hear"."""
    if first.sounds[0].start == second.sounds[0].start:
        return "them start together"
    return f"{first.phrase} first, then {second.phrase}"


def get_language_name(code: str | None) -> str:
    """Return the English name for a Whisper language code, or "Unknown"."""
    return LANGUAGE_NAMES.get(code or "", "Unknown")


def format_claim(finding: Finding) -> str:
    """Return "I hear rain", or "I think I hear rain" for an uncertain finding."""
    return f"I {'hear' if finding.is_confident else 'think I hear'} {finding.phrase}"


def format_detected_sounds(evidence: AudioEvidence) -> str:
    """Return a sentence that lists the detected sounds, or an abstention if there are none."""
    confident = [finding.phrase for finding in evidence.detected or () if finding.is_confident]
    uncertain = [finding.phrase for finding in evidence.detected or () if not finding.is_confident]
    if confident:
        suffix = f", and possibly {join_phrases(uncertain)}" if uncertain else ""
        return f"I hear {join_phrases(confident)}{suffix}."
    if uncertain:
        return f"I think I hear {join_phrases(uncertain)}, but I'm not sure."
    return f"{CANNOT_TELL}. {UNRECOGNISED}"


def format_adjacent_answer(relation: str, phrase: str, onset: tuple[float, str] | None) -> str:
    """Return the answer to what comes "before" or "after" the sound `phrase`."""
    if onset is None:
        return f"No other sound starts {relation} {phrase}."
    return f"{relation.capitalize()} {phrase}, I hear {format_onset(*onset)}."


def format_timeline(evidence: AudioEvidence) -> str:
    """Return a sentence that lists the onsets of a non-empty timeline."""
    onsets = [format_onset(*entry) for entry in evidence.timeline]
    return f"First I hear {', then '.join(onsets)}." if onsets[1:] else f"I only hear {onsets[0]}."
