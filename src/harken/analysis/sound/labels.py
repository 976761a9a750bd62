"""The ontology of sound labels: names, phrases, synonyms and parent labels."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

# Sounds whose events span short gaps. A bark or a knock after such a gap is a new event.
_CONTINUOUS_LABELS = {
    "speech", "music", "alarm", "siren", "engine", "train", "aircraft", "wind", "rain", "crowd",
    "trickle, dribble", "applause", "typing", "tick-tock", "walk, footsteps", "insect", "fire",
    "frying (food)", "chirp, tweet", "clip-clop", "crying, sobbing",
}  # fmt: skip
GENERIC_LABELS = {"animal", "vehicle", "explosion", "water"}  # Uninformative, and often high.


@dataclass(frozen=True)
class Label:
    """A sound label. Its `phrase` completes "I hear ...", and users may ask by its `synonyms`."""

    name: str
    parents: tuple[str, ...]
    phrase: str
    synonyms: tuple[str, ...]


def read_tsv_rows(path: Path) -> list[list[str]]:
    """Return the rows of an unquoted TSV file, without its header."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def split_cell(cell: str) -> tuple[str, ...]:
    """Return the non-empty values of a semicolon-separated cell."""
    return tuple(filter(None, cell.split(";")))


@cache
def load_labels() -> dict[str, Label]:
    """Return the built-in labels by name."""
    return {
        name: Label(name, split_cell(parents), phrase, split_cell(synonyms))
        for name, parents, phrase, synonyms in read_tsv_rows(Path(__file__).with_name("labels.tsv"))
    }


@cache
def load_extended_labels() -> dict[str, Label]:
    """Return the labels that only a sound encoder has, by name.

    Each is named for an AudioSet class. A name without punctuation gets a qualifier, as in
    "mouse (animal)", so that a user's own label "mouse" takes neither its phrase nor its parent.
    """
    rows = read_tsv_rows(Path(__file__).with_name("extended_labels.tsv"))
    return {name: Label(name, split_cell(parents), phrase, ()) for name, parents, phrase in rows}


@cache
def load_unsupported_sounds() -> list[str]:
    """Return phrases for sounds that users ask about and that have no built-in label."""
    return Path(__file__).with_name("other_sounds.txt").read_text(encoding="utf-8").splitlines()


def get_label(name: str) -> Label:
    """Return the built-in or extended label `name`, or a parentless one derived from the name."""
    if label := load_labels().get(name) or load_extended_labels().get(name):
        return label
    synonyms = re.sub(r"\s*\(.*\)", "", name).split(", ")
    return Label(name, (), synonyms[0], tuple(synonyms))


@cache
def get_ancestors(name: str) -> frozenset[str]:
    """Return the labels that `name` implies: for "bark", "dog" and "animal"."""
    return include_ancestors(*get_label(name).parents)


def include_ancestors(*names: str) -> frozenset[str]:
    """Return `names` together with all their ancestors."""
    return frozenset(names).union(*map(get_ancestors, names))


def propagate_to_ancestors(labels: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Return `scores` [..., labels] with each label raised to the maximum of its descendants."""
    propagated, columns = scores.copy(), {name: column for column, name in enumerate(labels)}
    for name, column in columns.items():
        for ancestor in map(columns.get, get_ancestors(name) & columns.keys()):
            propagated[..., ancestor] = np.maximum(propagated[..., ancestor], scores[..., column])
    return propagated


def is_sound_event(name: str) -> bool:
    """Return False for AudioSet's labels of acoustic environments and of silence."""
    return not name.startswith(("inside, ", "outside, ", "silence", "field recording"))


def is_speech(name: str) -> bool:
    """Return whether `name` is "speech" or one of its descendants."""
    return "speech" in include_ancestors(name)


def is_continuous(name: str) -> bool:
    """Return whether an event of the label `name` continues through short gaps."""
    return not _CONTINUOUS_LABELS.isdisjoint(include_ancestors(name))


def strip_article(phrase: str) -> str:
    """Return `phrase` without a leading "a" or "an"."""
    return re.sub(r"^an? ", "", phrase)


def format_cue(name: str) -> str | None:
    """Return the text of a subtitle's sound cue, or None for speech, which is transcribed."""
    return None if is_speech(name) else strip_article(get_label(name).phrase)
