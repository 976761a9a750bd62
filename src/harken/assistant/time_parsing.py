"""Parsing the times and quantities that the gate tagged in a question."""

import re
from collections.abc import Sequence

from harken.analysis.spans import Span
from harken.formats.timestamps import parse_timestamp
from harken.gate.outputs import TaggedSpan
from harken.library.matching import STOP_WORDS

_EDGE_SECONDS = 10.0  # Heuristic: the duration of "the beginning", "the middle" and "the end".

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_ONES += " sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS: dict[str, float] = {word: value for value, word in enumerate(_ONES.split(), 1)}
_NUMBERS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_NUMBERS |= {"a": 1, "an": 1, "few": 5, "couple": 2, "half": 0.5}
_ADVERB_COUNTS = {"once": 1, "twice": 2, "thrice": 3}

_ADVERB = "|".join(_ADVERB_COUNTS)
_NUMERAL = rf"(?:{'|'.join(_NUMBERS)})\b"
_NUMBER = rf"(?:\d+(?:\.\d+)?|\b{_NUMERAL}(?:[ -]{_NUMERAL}){{0,2}}(?: of)?)"
_UNIT = r"(?:hours?|hrs?|minutes?|mins?|seconds?|secs?|(?<=\d)[hms]|(?<=\d )[hs])(?![a-z])"
_DURATION = rf"{_NUMBER}[ -]?{_UNIT}(?:,? ?(?:and )?{_NUMBER} ?{_UNIT}){{0,2}}"
_COLON_TIME = r"\d+(?::[0-5]\d){1,2}(?:\.\d+)?(?![\d:]| ?[ap]\.?m\b)"
# As in "at 0.08", but not before a noun, as in "at 2.50 dollars".
_WORD_AFTER_TIME = "|".join(["mark", "until", "into", *sorted(STOP_WORDS - {"s"})])
_DOTTED_TIME = rf"\d+(?:\.[0-5]\d){{1,2}}(?![\w%]|\.\d| (?!(?:{_WORD_AFTER_TIME})\b)\w)"
_TIMESTAMP = rf"(?:{_COLON_TIME}|{_DOTTED_TIME})"
_POINT = rf"(?:the )?(?:{_TIMESTAMP}(?: mark)?|{_DURATION} (?:mark|point)|(?:minute|second) \d+)"
_TIME = rf"(?:{_POINT}|{_DURATION})"
_OF_MEDIA = r" (?:of|in|into) (?:the|this) (?:video|film|movie|clip|recording|file|audio)"
_INTO_MEDIA = rf"(?:{_OF_MEDIA}| in(?=\W*$|,))"
_APPROXIMATELY = "(?:around|about|roughly|approximately)"
_SPAN_PATTERNS = [
    rf"(?:between|from) (?P<start>{_TIME}|{_NUMBER})"
    rf"(?: and | to | until | ?[-\u2013] ?)(?P<end>{_TIME})",
    rf"(?:at|in|during) (?P<start>{_TIMESTAMP})(?: to | ?[-\u2013] ?)(?P<end>{_TIMESTAMP})",
    r"(?:(?:in|during|within|over|for|of|at) )?"
    r"the (?P<edge>first|opening|last|final|closing|second(?= half)) "
    rf"(?P<length>{_DURATION}|(?:half[ -])?(?:hour|minute)\b|half\b|second(?=\W*$|{_OF_MEDIA}))",
    rf"at (?!a second)(?:{_APPROXIMATELY} )?(?P<at>{_TIME}){_INTO_MEDIA}?",
    rf"(?:{_APPROXIMATELY}|near) (?P<at>{_TIME})",
    rf"(?:{_APPROXIMATELY} )?(?P<at>{_DURATION}){_INTO_MEDIA}",
    rf"(?:after|from|since|past) (?:{_APPROXIMATELY} )?(?P<start>{_TIME})",
    rf"(?:before|until|up to|by|within) (?P<end>{_TIME})",
    r"(?:at|in|near|towards?) the (?:very )?(?P<edge>start|beginn?ing|end|middle)"
    rf"(?:{_OF_MEDIA}|\b(?! of))",
    r"(?P<edge>halfway) through",
]


def parse_time_span(question: str, tagged: Sequence[TaggedSpan], extent: Span) -> Span | None:
    """Return the span named by an expression that overlaps the `tagged` words, or None.

    A point in time is an empty span. Expressions such as "the last minute" refer to `extent`.
    """
    for pattern in _SPAN_PATTERNS if tagged else ():
        for match in re.finditer(rf"\b{pattern}", question, re.IGNORECASE):
            if any(words.start < match.end() and match.start() < words.end for words in tagged):
                return _resolve_span(match.groupdict(), extent)
    return None


def parse_quantity(question: str, tagged: Sequence[TaggedSpan]) -> float | None:
    """Return the seconds or the count in an expression that overlaps the `tagged` words."""
    for pattern, parse in ((_DURATION, _parse_seconds), (rf"{_NUMBER}|{_ADVERB}", _parse_number)):
        for match in re.finditer(pattern, question.lower()):
            if any(words.start < match.end() and match.start() < words.end for words in tagged):
                return parse(match[0])
    return None


def _resolve_span(groups: dict[str, str], extent: Span) -> Span:
    groups = {name: text.lower() for name, text in groups.items()}
    if "at" in groups:
        return Span(time := _parse_seconds(groups["at"]), time)
    if "edge" in groups:
        length = (extent.end - extent.start) / 2
        if (text := groups.get("length")) != "half":
            length = _parse_seconds(text) if text else min(_EDGE_SECONDS, length)
        if groups["edge"] in ("middle", "halfway"):
            return Span(centre := sum(extent) / 2, centre).widen(length / 2)
        if groups["edge"].startswith(("first", "opening", "start", "begin")):
            return Span(extent.start, extent.start + length)
        return Span(max(extent.end - length, extent.start), extent.end)
    start, end = groups.get("start", "0:00"), groups.get("end")
    if end is None:
        return Span(_parse_seconds(start))
    # In "between 2 and 3 minutes", the first number takes the second's unit.
    if re.fullmatch(_NUMBER, start) and not re.fullmatch(_TIMESTAMP, start):
        unit = re.search(_UNIT, end)
        start = f"{start} {unit[0] if unit else 's'}"
    return Span(*sorted([_parse_seconds(start), _parse_seconds(end)]))


def _parse_seconds(text: str) -> float:
    if timestamp := re.search(_TIMESTAMP, text):
        clock = timestamp[0]  # "0.08" means 0:08.
        return parse_timestamp(clock if ":" in clock else clock.replace(".", ":"))
    text = re.sub(r"^(?:the )?(minute|second) (\d+)", r"\2 \1", text)
    amounts = re.findall(rf"(?:({_NUMBER})[ -]?)?({_UNIT})", text)
    return float(sum(_parse_number(count) * _UNIT_SECONDS[unit[0]] for count, unit in amounts))


def _parse_number(text: str) -> float:
    if text[:1].isdigit():
        return float(text)
    if text in _ADVERB_COUNTS:
        return _ADVERB_COUNTS[text]
    words = [word for word in re.split("[ -]", text) if word in _NUMBERS.keys() - {"a", "an"}]
    return sum(_NUMBERS[word] for word in words) or 1
