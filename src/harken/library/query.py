"""Parsing a search query into alternatives, their clauses, and exclusions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from harken.records import SearchModality

ALL_MODALITIES: tuple[SearchModality, ...] = ("sound", "speech", "visual", "ocr")
_MAX_CLAUSES = 4  # Heuristic. A longer description is matched only as a whole.
_QUOTATION = re.compile(r'["\u201c][^"\u201c\u201d]+["\u201d]')
_STRONG_EXCLUSION = (
    r"\b(?:(?:but|and) (?:not|no|without)|except(?: for)?|excluding)\b|(?<!\S)-(?=[^\W\d]|\")"
)
_EXCLUSION = (
    rf"{_STRONG_EXCLUSION}|\b(?:without|with no|other than|apart from"
    r"|(?:that|which) (?:isn.t|is not)"
    r"|(?<=anything )but|(?<=everything )but|(?<=sound )but|no(?! one\b|\.? \d)|not)\b(?!-)"
)
_ANYTHING = re.compile(
    r"(?:(?:any|every|some)thing|(?:any |all )?(?:sounds?|videos?|clips?))?", re.I
)
_FILLER = re.compile(r"^nothing but |,? in the (?:background|foreground|distance)\b", re.I)
_SIMULTANEITY = r"\b(?:while|during)\b"
_CONJUNCTION = rf"{_SIMULTANEITY}|\b(?:and|as|plus)\b(?= \S)|(?<= )[+&](?= )"
_PREPOSITION = r"\b(?:on|in|at|with|near|beside|by|under|inside|outside|behind|next to)\b(?= \S)"
_WRITTEN_TEXT = re.compile(
    r"""\b(?:signs?|slides?|titles?|captions?|banners?|labels?|text|screen|logo)
        \ (?:that\ |which\ )?(?:say(?:s|ing)?|read(?:s|ing)?)\b[ ,:]+(?P<after>\S.*)
    |^(?:the\ (?:words?|text)\ )?(?P<before>.+?)\ (?:written\ )?on[- ](?:the\ )?screen\W*$""",
    re.IGNORECASE | re.VERBOSE,
)
# "Someone mentions the airport" is about the words "the airport", and not about aircraft.
_REPORTED_SPEECH = re.compile(
    r"""\b(?:mention(?:s|ed|ing)?(?:\ of)?|discuss(?:es|ed|ing)?|the\ (?:words?|phrase|name)
    |(?:talk|speak|spoke|chat|ask|tell|told|argu|say|said|complain|conversation|discussion)\w*
        (?:\ \w+)?\ about
    |say(?:s|ing)?|said|brings?\ up)\b[ ,:]+(?:that\ )?
        (?P<after>(?!(?:some|any)thing\b|(?:when|while|as|after|before)\b)\S.*)
    |^(?P<before>.+?)\ (?:is|are|was|were|gets?|being)
        \ (?:mentioned|discussed|said|talked\ about)\W*$""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Clause:
    """A phrase to match in any of `modalities`. A context, such as a place, qualifies another."""

    text: str
    modalities: tuple[SearchModality, ...] = ALL_MODALITIES
    is_context: bool = False


@dataclass(frozen=True)
class Alternative:
    """A description, and the `clauses` that must hold at the same time, if it has several."""

    whole: Clause
    clauses: tuple[Clause, ...]


@dataclass(frozen=True)
class Query:
    """Moments that match any alternative and no exclusion. Without alternatives, any moment."""

    text: str
    alternatives: tuple[Alternative, ...]
    exclusions: tuple[Clause, ...]


def parse_query(text: str) -> Query:
    """Return the structure of `text`. Quoted and reported words are never operators."""
    text = " ".join(text.split())
    positive, *negatives = _split_text(_FILLER.sub("", text) or text, _EXCLUSION, _STRONG_EXCLUSION)
    exclusions = tuple(
        _parse_clause(phrase)
        for negative in negatives
        for phrase in _split_text(negative, r",|\b(?:or|nor|and)\b")
        if phrase
    )
    if not exclusions:
        positive = text if negatives else positive
    elif _ANYTHING.fullmatch(positive):
        return Query(text, (), exclusions)
    phrases = list(filter(None, _split_text(positive, r"\bor\b")))
    phrases = phrases if 0 < len(phrases) <= _MAX_CLAUSES else [positive]
    return Query(text, tuple(map(_parse_alternative, phrases)), exclusions)


def extract_reported_speech(text: str) -> str | None:
    """Return the words that `text` describes as spoken, or None."""
    match = _REPORTED_SPEECH.search(text)
    return match[match.lastgroup or 0] if match else None


def _parse_alternative(text: str) -> Alternative:
    clauses = [
        _parse_clause(phrase, is_context=index > 0)
        for conjunct in _split_text(text, _CONJUNCTION, _SIMULTANEITY)
        for index, phrase in enumerate(filter(None, _split_text(conjunct, _PREPOSITION)))
    ]
    return Alternative(
        _parse_clause(text), tuple(clauses) if 1 < len(clauses) <= _MAX_CLAUSES else ()
    )


def _parse_clause(text: str, *, is_context: bool = False) -> Clause:
    if match := _WRITTEN_TEXT.search(text):
        return Clause(match[match.lastgroup or 0], ("ocr",))
    if _QUOTATION.fullmatch(text):
        return Clause(text[1:-1], ("speech", "ocr"))
    if words := extract_reported_speech(text):
        return Clause(words, ("speech",))
    return Clause(text, is_context=is_context)


def _split_text(text: str, operator: str, operator_in_words: str = "(?!)") -> Iterator[str]:
    """Yield the pieces between operators. Only `operator_in_words` ends unquoted reported words."""
    masked, start = _QUOTATION.sub(lambda match: f'"{"_" * (len(match[0]) - 2)}"', text), 0
    for match in re.finditer(operator, masked, re.IGNORECASE):
        report = _WRITTEN_TEXT.search(masked, start) or _REPORTED_SPEECH.search(masked, start)
        is_reported = report and report.start() <= match.start() < report.end()
        follows_quotation = masked[: match.start()].rstrip(" ,").endswith('"')
        if (
            not is_reported
            or follows_quotation
            or re.match(operator_in_words, masked[match.start() :], re.I)
        ):
            yield text[start : match.start()].strip(" ,;")
            start = match.end()
    yield text[start:].strip(" ,;")
