"""Instances of a question template: filled slots, added times, casing and typing errors."""

import re
from random import Random

from harken.analysis.sound.labels import load_labels
from harken.generators.query import Modality, QuestionType
from harken.training import question_templates as templates
from harken.training.gate.labels import Labels

# All probabilities are heuristic.
_UNKNOWN_SOUND_PROBABILITY = 0.15
_VIDEO_PHRASE_PROBABILITY = 0.12
_TIME_PROBABILITY = 0.1
_LEADING_TIME_PROBABILITY = 0.2
_PREFIX_PROBABILITY = 0.08
_TYPO_PROBABILITY = 0.15
_RECASE_PROBABILITY = 0.5
_VIDEO_PHRASES = ("in the video", "in this video", "in the clip", "in this recording", "here")
_PREFIXES = (
    "ok ",
    "so ",
    "hey, ",
    "hi, ",
    "sorry, ",
    "um ",
    "thanks. ",
    "quick question: ",
    "pls ",
)
_NUMERALS = ("two", "three", "four", "five", "ten", "fifteen", "twenty", "thirty", "forty five")
_TIME_TEMPLATES = (
    "at {stamp}", "at {stamp}", "at {stamp}", "around {stamp}", "after {stamp}", "before {stamp}",
    "from {stamp} to {stamp}", "between {stamp} and {stamp}", "at {stamp}-{stamp}", "near {stamp}",
    "from {stamp} on", "until {stamp}", "at {length}", "at about {length}", "after {length}",
    "after {length}", "before {length}", "{length} in", "{length} into the video",
    "in the first {length}", "in the last {length}", "during the final {length}",
    "at the {number} second mark", "at minute {number}", "between {number} and {length}",
    "at the start", "at the beginning", "at the end", "near the end", "towards the end",
    "in the middle", "halfway through", "in the second half", "in the first half",
    "in the first minute", "in the last minute", "at the end of the clip", "around {length}",
)  # fmt: skip
_TIMED_TYPES = {
    QuestionType.CONTENT, QuestionType.DESCRIPTION, QuestionType.SOUNDS, QuestionType.PRESENCE,
    QuestionType.SOURCE, QuestionType.COUNT, QuestionType.HAS_SOUND, QuestionType.LANGUAGE,
}  # fmt: skip


def fill_template(template: str, labels: Labels, rng: Random) -> str:
    """Return `template` with random values in its slots, and with their markers."""
    if "{" not in template:
        return template
    label_names = list(load_labels())
    sounds = [
        templates.sample_unknown_sound(rng)
        if rng.random() < _UNKNOWN_SOUND_PROBABILITY
        else templates.sample_label_phrase(rng.choice(label_names), rng)
        for _ in range(2)
    ]
    name = rng.choice(templates.OBJECT_NAMES)
    slots = {
        "thing": templates.add_article(
            f"[{name}]" if Modality.SOUND in labels.modalities else name
        ),
        "name": name,
        "topic": rng.choice(templates.load_facts()).topic,
        "time": _sample_time(rng),
        "length": f"#{_sample_length(rng)}#",
        "count": rng.choice(["#once#", "#twice#", *[f"#{_sample_number(rng)}# times"] * 3]),
    }
    question = templates.fill_sound_slots(template, sounds)
    return re.sub(r"\{(\w+)\}", lambda match: slots[match[1]], question)


def augment_question(question: str, labels: Labels, rng: Random) -> str:
    """Return a marked question as someone might type it, with the same labels."""
    body, ending = question.rstrip("?. "), "?" * question.endswith("?")
    if labels.question_type in _TIMED_TYPES and not labels.is_follow_up:
        if rng.random() < _TIME_PROBABILITY and "<" not in body:
            is_leading, time = rng.random() < _LEADING_TIME_PROBABILITY, _sample_time(rng)
            body = f"{time}{rng.choice([',', ''])} {body}" if is_leading else f"{body} {time}"
        # Otherwise "video", which is common in some types' templates, would predict them.
        elif rng.random() < _VIDEO_PHRASE_PROBABILITY and not re.search("video|clip", body):
            body = f"{body} {rng.choice(_VIDEO_PHRASES)}"
    if rng.random() < _PREFIX_PROBABILITY and labels.question_type != QuestionType.FOREIGN:
        body = rng.choice(_PREFIXES) + body
    if rng.random() < _TYPO_PROBABILITY:
        body = _add_typo(body, rng)
    if rng.random() < _RECASE_PROBABILITY:  # Punctuation must not predict a label either.
        return body.lower() + ("" if ending else "?")
    return body + ending


def _add_typo(text: str, rng: Random) -> str:
    """Return `text` without apostrophes, or with a letter dropped, doubled or transposed."""
    if "'" in text:
        return text.replace("'", "")
    if not (matches := list(re.finditer(r"(?<=[a-z]{2})[a-z]{2}", text))):
        return text
    first, second = list((match := rng.choice(matches))[0])
    typo = rng.choice([second, second + first, first + first + second])
    return text[: match.start()] + typo + text[match.end() :]


def _sample_number(rng: Random) -> str:
    return rng.choice([rng.choice(_NUMERALS), str(rng.randint(2, 12)), str(rng.randint(2, 90))])


def _sample_length(rng: Random) -> str:
    units = [" seconds", " seconds", " minutes", " minutes", " sec", " min", "s"]
    if (unit := rng.choice([*units, None])) is None:
        return rng.choice(["a minute", "one minute", "half a minute", "an hour", "1 minute"])
    return (str(rng.randint(2, 90)) if unit == "s" else _sample_number(rng)) + unit


def _sample_time(rng: Random) -> str:
    def sample_slot(match: re.Match[str]) -> str:
        if match[1] != "stamp":
            return _sample_length(rng) if match[1] == "length" else _sample_number(rng)
        minutes = rng.choice(["0", "0", "1", "00", str(rng.randint(2, 59)), "1:05"])
        return f"{minutes}{rng.choice(':::::.')}{rng.choice([0, rng.randrange(60), 30]):02}"

    return f"<{re.sub(r'\{(\w+)\}', sample_slot, rng.choice(_TIME_TEMPLATES))}>"
