"""Whether a sound event is stated as a fact or hedged, in answers, cues and tags alike."""

from harken.analysis.sound.labels import format_cue, include_ancestors
from harken.analysis.sound.soundtrack import CONFIDENT_SCORE_THRESHOLD
from harken.records import Sound

# Heuristic. A false "gunfire" misleads a deaf viewer far more than a false "rain".
ALARMING_SCORE_THRESHOLD = 0.8
_ALARMING_LABELS = frozenset(
    {"gunshot, gunfire", "screaming", "alarm", "siren", "explosion", "shatter"}
)


def is_alarming(name: str) -> bool:
    """Return whether the label `name` or one of its ancestors suggests an emergency."""
    return not _ALARMING_LABELS.isdisjoint(include_ancestors(name))


def is_confident(sound: Sound) -> bool:
    """Return whether `sound` scores highly enough for its label to be stated without a hedge."""
    threshold = ALARMING_SCORE_THRESHOLD if is_alarming(sound.label) else CONFIDENT_SCORE_THRESHOLD
    return sound.score >= threshold


def format_sound_cue(sound: Sound) -> str | None:
    """Return the text of the subtitle cue for `sound`, or None for speech.

    Only alarming labels are hedged, because a cue must be quick to read.
    """
    text = format_cue(sound.label)
    return f"possibly {text}" if is_alarming(sound.label) and not is_confident(sound) else text
