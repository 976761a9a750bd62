"""Model-labelled question templates. Square brackets mark the words that name a sound."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from harken.analysis.sound.labels import (
    get_label,
    load_unsupported_sounds,
    read_tsv_rows,
    strip_article,
)

_DIRECTORY = Path(__file__).parent
DIRECTION_BY_TYPE = {
    "before": "before",
    "what_before": "before",
    "after": "after",
    "what_after": "after",
}
OBJECT_NAMES = re.findall(
    r"\w+",
    """dog cat train baby drum guitar piano car bird horse cow phone clock bell siren helicopter
    boat keyboard speaker microphone river fire fountain crowd person woman man chair ladder tree
    bottle hat truck rooster violin blender drill door window umbrella laptop bridge sheep frog
    alarm engine""",
)
# Heuristic sampling probabilities.
_CANONICAL_PHRASE_RATE, _LOWERCASE_RATE, _UNPUNCTUATED_RATE = 0.5, 0.2, 0.12


class Fact(NamedTuple):
    """A statement, an open question about it, and questions whose answers are yes and no."""

    statement: str
    topic: str
    question: str
    true: str
    false: str


@cache
def load_templates_by_type() -> dict[str, list[str]]:
    """Return the dialogue templates by question type."""
    templates = defaultdict(list)
    for question_type, question in read_tsv_rows(_DIRECTORY / "dialogue.tsv"):
        templates[question_type].append(question)
    return dict(templates)


@cache
def load_facts() -> list[Fact]:
    """Return the statements that stand in for transcribed speech."""
    return [Fact(*row) for row in read_tsv_rows(_DIRECTORY / "facts.tsv")]


@cache
def load_gate_templates() -> list[list[str]]:
    """Return the gate's templates as rows of labels, from the modalities to the question."""
    return read_tsv_rows(_DIRECTORY / "gate.tsv")


def sample_unknown_sound(rng: Random) -> str:
    """Return a sound that has no label."""
    return rng.choice(load_unsupported_sounds())


def sample_label_phrase(label_name: str, rng: Random) -> str:
    """Return the label's canonical phrase, or a synonym with a random determiner."""
    phrase = get_label(label_name).phrase
    if rng.random() < _CANONICAL_PHRASE_RATE:
        return phrase
    synonym = rng.choice(get_label(label_name).synonyms or (phrase,))
    return rng.choice(["", "", "the ", "any ", "a "]) + strip_article(synonym)


def add_article(noun: str) -> str:
    """Return `noun` with its indefinite article."""
    return ("an " if re.match(r"\[?[aeiou]", noun) else "a ") + noun


def fill_sound_slots(template: str, sounds: Sequence[str]) -> str:
    """Return `template` with the marked `sounds` in its {sound} and {other} slots."""
    for slot, sound in zip(("{sound}", "{other}"), sounds, strict=False):
        template = template.replace(slot, re.sub(r"^(an? |the |any )?(.*)", r"\1[\2]", sound))
    return template


def parse_marked_spans(question: str) -> tuple[str, list[tuple[int, int]]]:
    """Return `question` without brackets, and the character spans that they marked."""
    text, spans = "", []
    for index, fragment in enumerate(re.split(r"[\[\]]", question)):
        if index % 2:
            spans.append((len(text), len(text) + len(fragment)))
        text += fragment
    return text, spans


def augment_casing(question: str, rng: Random) -> str:
    """Return `question`, at random in lower case or also without its final punctuation."""
    if (sample := rng.random()) < _UNPUNCTUATED_RATE:
        return question.lower().rstrip("?.")
    return question.lower() if sample < _LOWERCASE_RATE else question
