"""HEAR's keyword rule (section 4.3): a question is about audio if it contains a keyword."""

import re
from collections.abc import Sequence

# Appendix B.1, with each keyword's inflections other than the suffix "s".
_INFLECTIONS = {
    "noise": "",
    "sound": "sounded sounding",
    "voice": "voiced voicing",
    "speech": "speeches",
    "speak": "spoke spoken speaking",
    "talk": "talked talking",
    "listen": "listened listening",
    "hear": "heard hearing",
    "say": "said saying",
    "sing": "sang sung singing",
    "music": "",
    "audio": "",
    "call": "called calling",
    "hum": "hummed humming",
    "loud": "louder loudest loudly",
    "tones": "tone",
    "utter": "uttered uttering",
    "volume": "",
    "song": "",
}
KEYWORDS = tuple(_INFLECTIONS)


def has_keyword(
    question: str, *, keywords: Sequence[str] = KEYWORDS, plurals_only: bool = False
) -> bool:
    """Return whether `question` has a keyword. `plurals_only`, the paper's rule, misses "said"."""
    forms = {word + suffix for word in keywords for suffix in ("", "s")}
    forms |= {word + "es" for word in keywords if word.endswith(("ch", "sh"))}
    if not plurals_only:
        forms |= {form for word in keywords for form in _INFLECTIONS.get(word, "").split()}
    return not forms.isdisjoint(re.findall(r"[a-z]+", question.lower()))
