"""Where a transcript's text may break, and how natural each break is."""

import re
import unicodedata
from enum import Enum, auto
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from harken.records import Speech

if TYPE_CHECKING:
    from budoux import Parser


class BreakType(Enum):
    """What a break separates, from the most natural to the least."""

    SENTENCE = auto()
    CLAUSE = auto()
    PHRASE = auto()
    WORD = auto()
    DEPENDENT = auto()
    """An article from its noun, a number from its unit, or the parts of a name."""
    CHARACTER = auto()
    """Two characters with no space or phrase boundary between them."""
    FORCED = auto()
    """A title from its name, or the characters of a word that is wider than a line."""


_SENTENCE_ENDS = frozenset(".!?…\u3002\uff01\uff1f\u061f\u06d4\u0964")
_CLAUSE_ENDS = frozenset(",;:—\u3001\uff0c\uff1b\uff1a\u060c\u061b")
_CLOSING_MARKS = "\"'\u201d\u2019\u00bb)]\u300d\u300f\uff09 "
# French sets these marks off with a space, which is no place for a break.
_TRAILING_MARKS, _LEADING_MARK = frozenset("!?:;%\u00bb"), "\u00ab"
_ABBREVIATION = re.compile(
    r"(?<![\w.])(?:Mrs?|Ms|Mx|Messrs|Dra?|Prof|St|Mt|Rev|Fr|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Rep|Gov"
    r"|Hr|Nr|Mme|Mlle|Sra?|Srta|Sig|Dott|vs|e\.g|i\.e|z|د|डॉ|(?:[A-Z]\.)*[A-HJ-Z])\.$"
    r"|\b(?:Mrs?|Ms|Dr|Miss|Mister|Sir|Herrn?|Mme|Mlle)$"
)
_PHRASE_START = re.compile(
    r"(?:and|but|or|so|because|that|which|who|when|while|if|to|in|on|with|for|from|at"
    r"|und|aber|oder|et|mais|que|qui|y|pero|porque|mas|che|ma) "
)
_DEPENDENT_WORD = re.compile(
    r"(?<![\w'\u2019])(?:an?|the|my|your|our|their|its|of|to|in|on|at|for|with|from|and|or|i"
    r"|der|die|das|den|dem|eine?[mnr]?|l[aeo]s?|el|un[ae]?|del?|du|des|il|\d+)$",
    re.IGNORECASE,
)
_CONTEXT_LENGTH = 24  # More than any match of the patterns above.
_KANA, _THAI, _HAN = map(re.compile, ("[\u3040-\u30ff]", "[\u0e00-\u0e7f]", "[\u4e00-\u9fff]"))


def measure_width(text: str) -> int:
    """Return the display columns of `text`: 2 for a full-width character, 0 for a combining one."""
    import wcwidth  # Its tables take 0.1 s to load.

    return wcwidth.width(text)


def locate_words(segment: Speech) -> list[int]:
    """Return each word's offset in the text of `segment`; none unless all are there, in order."""
    offsets, position = [], 0
    for word in segment.words:
        if not word.text or (offset := segment.text.find(word.text, position)) < 0:
            return []
        offsets.append(offset)
        position = offset + len(word.text)
    return offsets


def classify_break(text: str, index: int) -> BreakType:
    """Return the type of a break before `text[index]`, which is the start of a word."""
    context = text[max(index - _CONTEXT_LENGTH, 0) : index]
    before, following = context.rstrip(), text[index : index + 1]
    if _ABBREVIATION.search(before) or following in _TRAILING_MARKS:
        return BreakType.FORCED
    previous_word = before.rpartition(" ")[2]
    if previous_word == "-" or before.endswith(_LEADING_MARK):
        return BreakType.FORCED
    mark = before.rstrip(_CLOSING_MARKS)[-1:]
    if mark in _SENTENCE_ENDS:
        return BreakType.CLAUSE if following.islower() else BreakType.SENTENCE
    if mark in _CLAUSE_ENDS:
        return BreakType.CLAUSE
    if before == context:
        return BreakType.CHARACTER
    is_name = previous_word[:1].isupper() and following.isupper()
    if is_name or _DEPENDENT_WORD.search(before):
        return BreakType.DEPENDENT
    # Chinese, Japanese and Thai have spaces only between clauses.
    if _select_phrase_parser(mark) and _select_phrase_parser(following):
        return BreakType.CLAUSE
    return BreakType.PHRASE if _PHRASE_START.match(text, index) else BreakType.WORD


def find_breaks(text: str, max_width: int) -> dict[int, BreakType]:
    """Return the type of each break by the ascending index of the character that follows it.

    They are the opportunities of Unicode's line breaking algorithm, the phrase boundaries of
    scripts without spaces, and enough others that no piece is wider than `max_width`.
    """
    import wcwidth

    indices = {item.index for item in wcwidth.iter_line_breaks(text, hyphens=False)}
    indices |= {match.end() for match in re.finditer(" ", text)}
    breaks = {index: classify_break(text, index) for index in indices - {len(text)}}
    if parser_name := _select_phrase_parser(text):
        for index in accumulate(map(len, _load_phrase_parser(parser_name).parse(text)[:-1])):
            is_letter = unicodedata.category(text[index]) == "Lo" and text[index - 1] != " "
            is_thai = _THAI.match(text, index)  # Unicode leaves its breaks to a parser.
            is_allowed = breaks[index] == BreakType.CHARACTER if index in breaks else is_thai
            if is_letter and is_allowed:
                breaks[index] = BreakType.PHRASE
    for start, end in pairwise([0, *sorted(breaks), len(text)]):
        if measure_width(piece := text[start:end].rstrip()) > max_width:
            offsets = list(accumulate(map(len, wcwidth.iter_graphemes(piece))))[:-1]
            breaks |= {start + offset: BreakType.FORCED for offset in offsets}
    return dict(sorted(breaks.items()))


def _select_phrase_parser(text: str) -> str | None:
    """Return the name of BudouX's parser for the script of `text`, if it has one."""
    if _KANA.search(text):
        return "japanese"
    if _THAI.search(text):
        return "thai"
    if not _HAN.search(text):
        return None
    # Each legacy character set lacks the other script's own characters.
    is_traditional = len(text.encode("big5", "ignore")) > len(text.encode("gb2312", "ignore"))
    return "traditional_chinese" if is_traditional else "simplified_chinese"


@cache
def _load_phrase_parser(name: str) -> Parser:
    import budoux

    return getattr(budoux, f"load_default_{name}_parser")()
