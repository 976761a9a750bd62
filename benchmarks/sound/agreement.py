"""Agreement of a sound label with people's labels or captions.

It agrees if the human text holds, up to inflection, all the words of one of the label's wordings,
or of a more specific or the next more general label. "Animal" and "vehicle" do not stand in for
their kinds, nor "speech" for a man's, woman's or child's where people name only another.
"""

import re

import snowballstemmer

from harken.analysis.sound.labels import get_ancestors, get_label, load_labels

STEMMER = snowballstemmer.stemmer("english")
STOP_WORDS = {"a", "an", "the", "someone", "something", "being", "or", "of", "on"}
TOO_GENERAL = {"animal", "vehicle", "water"}
SPEAKERS = {
    "male speech, man speaking": {"man", "men", "male", "guy"},
    "female speech, woman speaking": {"woman", "women", "femal", "ladi", "girl"},
    "child speech, kid speaking": {"child", "children", "kid", "boy", "girl", "babi"},
}


def _stem_words(text: str) -> set[str]:
    return set(
        STEMMER.stemWords([w for w in re.findall("[a-z]+", text.lower()) if w not in STOP_WORDS])
    )


def _list_wordings(name: str) -> list[str]:
    bare_name = name if name in load_labels() else name.partition(" (")[0]
    return [*bare_name.split(", "), *get_label(name).synonyms]


def matches_human_labels(name: str, human: str) -> bool:
    """Return whether the label `name` agrees with `human`, whose texts are joined by " | "."""
    speakers = {speaker for speaker, words in SPEAKERS.items() if words & _stem_words(human)}
    if name in SPEAKERS and speakers and name not in speakers:
        return False
    descendants = {other for other in load_labels() if name in get_ancestors(other)}
    related = {name} | descendants | set(get_label(name).parents) - TOO_GENERAL
    synonyms = [wording for other in related for wording in _list_wordings(other)]
    return any(_stem_words(w) <= _stem_words(part) for w in synonyms for part in human.split(" | "))
