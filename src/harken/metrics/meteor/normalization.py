"""METEOR's own tokenisation (its -norm option), which it applies after the Treebank's."""

import re
from itertools import pairwise

from harken.metrics.meteor.tables import MeteorTables

# Latin and Cyrillic. Any other script is split into single characters.
_LETTERS = "a-zÀ-ÖØ-öø-žЀ-ԧꙀ-ꙮ꙾-ꚗᴀ-ᵿ"
_NORMALIZED = re.compile("[a-z0-9 ]*")
_LETTER = re.compile(f"[{_LETTERS}]")

# A substitution runs only if its trigger is in the text. As in the original, patterns consume the
# adjacent characters, so "a-b-c" becomes "a b-c".
_SUBSTITUTIONS = [
    (trigger, re.compile(pattern), replacement)
    for trigger, pattern, replacement in (
        ("", f"[^{_LETTERS}0-9 .,'`\u2018\u2019-]|\\.\\.+", r" \g<0> "),
        (",", "([^0-9]),([^0-9])", r"\1 , \2"),
        (",", "([0-9]),([^0-9])", r"\1 , \2"),
        (",", "([^0-9]),([0-9])", r"\1 , \2"),
        ("", "[`\u2018\u2019]", "'"),
        ("", "[“”]|''", ' " '),
        ("\u2013", "\u2013", "-"),
        ("--", "--", "-"),
        ("-", f"([{_LETTERS}0-9.])-([{_LETTERS}0-9])", r"\1 \2"),
        ("'", f"([^{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([^{_LETTERS}0-9])'([{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([{_LETTERS}])'([{_LETTERS}])", r"\1 '\2"),
        ("'", "([0-9])'s", r"\1 's"),
    )
]


def normalize_sentence(sentence: str, tables: MeteorTables) -> str:
    """Return the tokens of the lower-case `sentence`, joined by spaces."""
    if _NORMALIZED.fullmatch(sentence):
        return sentence
    text = f" {sentence} "
    for trigger, pattern, replacement in _SUBSTITUTIONS:
        if trigger in text:
            text = pattern.sub(replacement, text)
    pairs = pairwise([*text.split(), " "])
    return " ".join(_normalize_period(word, next_word, tables) for word, next_word in pairs)


def _normalize_period(word: str, next_word: str, tables: MeteorTables) -> str:
    """Remove an acronym's periods, keep an abbreviation's, and detach a sentence-final one."""
    stem = word[:-1]
    if word[-1] != "." or not stem.strip("."):
        return word
    if "." in stem and _LETTER.search(stem):
        return word.replace(".", "")
    if stem in tables.abbreviations or "a" <= next_word[0] <= "z":
        return word
    return word if stem in tables.number_prefixes and "0" <= next_word[0] <= "9" else f"{stem} ."
