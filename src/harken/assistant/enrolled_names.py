"""Letting the gate read a question that names an enrolled sound, such as "When is Rex heard?"."""

import re
from collections.abc import Mapping, Sequence

from harken.analysis.sound.labels import load_labels

# Words that the gate knows as sounds. It reads them in place of names that it has never seen.
_PLACEHOLDERS = ("buzzer", "siren", "alarm", "whistle", "horn", "engine")


def mask_names(question: str, names: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return `question` with a placeholder for each of `names`, and each placeholder's name."""
    placeholders = [word for word in _PLACEHOLDERS if word not in question.casefold()]
    names_by_placeholder = {}
    for name in sorted(set(names) - load_labels().keys(), key=lambda name: (-len(name), name)):
        pattern = rf"(?<!\w)(?:(?:the|an?|my|our) )?{re.escape(name)}(?!\w)"
        if placeholders and re.search(pattern, question, re.IGNORECASE):
            names_by_placeholder[word := placeholders.pop(0)] = name
            question = re.sub(pattern, f"the {word}", question, flags=re.IGNORECASE)
    return question, names_by_placeholder


def unmask_subjects(
    subjects: Sequence[str], names_by_placeholder: Mapping[str, str]
) -> tuple[str, ...]:
    """Return `subjects`, with the enrolled name for each that contains a placeholder."""
    return tuple(
        next((name for word, name in names_by_placeholder.items() if word in subject), subject)
        for subject in subjects
    )
