"""Dividing a transcript into cues of one or two lines, at natural breaks and word times."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from harken.formats.cues import (
    MAX_CUE_MS,
    MAX_LINE_WIDTH,
    MIN_CUE_MS,
    Cue,
    CueLine,
    clean_text,
    convert_to_milliseconds,
)
from harken.formats.line_breaking import (
    BreakType,
    classify_break,
    find_breaks,
    locate_words,
    measure_width,
)
from harken.records import INDISTINCT_SPEECH, Speech

SPEAKER_CHANGE_MARK = "- "

# These values are heuristic. A layout with the least total cost is chosen.
_BREAK_COSTS = {
    BreakType.SENTENCE: 0.0,
    BreakType.CLAUSE: 0.3,
    BreakType.PHRASE: 0.7,
    BreakType.WORD: 1.2,
    BreakType.DEPENDENT: 2.5,
    BreakType.CHARACTER: 6.0,
    BreakType.FORCED: 50.0,
}
_CUE_COST, _SECOND_LINE_COST = 0.3, 0.1
_LINE_BREAK_WEIGHT = 0.5  # A break between lines disturbs less than one between cues.
_IMBALANCE_COST = 0.8  # For lines that differ by a whole line's width.
_INNER_SENTENCE_COST = 0.6  # For each end of a sentence inside a cue.
_SHORT_CUE_COST = 2.0  # Falls to 0 as the time until the next cue reaches MIN_CUE_MS.
_FRAGMENT_WIDTH, _FRAGMENT_COST = 20, 1.5  # For a narrower cue that is part of a sentence.
_PAUSE_MS, _PAUSE_DISCOUNT = 250, 0.5  # A break at such a pause costs less.
_MAX_PAUSE_MS, _LONG_PAUSE_COST = 1200, 10.0  # For a cue that would show over a longer pause.
_MAX_PASSAGE_GAP_SECONDS = 3.0


def build_speech_cues(speech: Iterable[Speech]) -> list[Cue]:
    """Return cues in order, each from its first word's start to its last word's end.

    If there are several speakers, each turn starts with SPEAKER_CHANGE_MARK.
    """
    segments = clean_segments(speech)
    has_speakers = count_speakers(segments) > 1
    cues: list[Cue] = []
    previous_speaker = None
    for passage in _group_passages(segments):
        speaker = passage[0].speaker if has_speakers else None
        prefix = SPEAKER_CHANGE_MARK if speaker not in (None, previous_speaker) else ""
        previous_speaker = speaker or previous_speaker
        for cue in _PassageLayout(passage, prefix, speaker).build_cues():
            if cues and _is_quick_exchange(cues[-1], cue):
                cue = _join_exchange(cues.pop(), cue)
            cues.append(cue)
    return cues


def clean_segments(speech: Iterable[Speech]) -> list[Speech]:
    """Return the segments that have printable text, in time order, each as one line."""
    segments = (replace(segment, text=clean_text(segment.text)) for segment in speech)
    return sorted((segment for segment in segments if segment.text), key=lambda item: item.start)


def count_speakers(speech: Iterable[Speech]) -> int:
    """Return the number of distinct known speakers."""
    return len({segment.speaker for segment in speech} - {None})


def get_separator(previous_text: str) -> str:
    """Return the space between two segments, which full-width punctuation already includes."""
    mark = previous_text[-1]
    is_wide = unicodedata.east_asian_width(mark) in ("W", "F")
    return "" if is_wide and unicodedata.category(mark).startswith("P") else " "


def _is_right_to_left(text: str) -> bool:
    counts = Counter(map(unicodedata.bidirectional, text))
    # Names and acronyms in Latin letters are common in right-to-left text, and are longer.
    return 2 * (counts["R"] + counts["AL"]) > counts["L"]


def _group_passages(segments: list[Speech]) -> list[list[Speech]]:
    """Return runs of segments whose words may share a cue."""
    passages = [segments[:1]] if segments else []
    for previous, segment in pairwise(segments):
        if (
            segment.speaker == previous.speaker
            and segment.start - previous.end <= _MAX_PASSAGE_GAP_SECONDS
            and INDISTINCT_SPEECH not in (previous.text, segment.text)
            and (
                _is_right_to_left(segment.text) == _is_right_to_left(previous.text)
                or classify_break(f"{previous.text} ", len(previous.text) + 1) != BreakType.SENTENCE
            )
        ):
            passages[-1].append(segment)
        else:
            passages.append([segment])
    return passages


def _is_quick_exchange(previous: Cue, cue: Cue) -> bool:
    """Return whether another speaker replies before a one-line cue has had MIN_CUE_MS."""
    first, second = previous.lines[0], cue.lines[0]
    return (
        len(previous.lines) == len(cue.lines) == 1
        and None not in (first.speaker, second.speaker)
        and first.speaker != second.speaker
        and cue.start < previous.start + MIN_CUE_MS
        and cue.end - previous.start <= MAX_CUE_MS
        and measure_width(_mark_line(first).text) <= MAX_LINE_WIDTH
    )


def _mark_line(line: CueLine) -> CueLine:
    return replace(line, text=SPEAKER_CHANGE_MARK + line.text.removeprefix(SPEAKER_CHANGE_MARK))


def _join_exchange(previous: Cue, cue: Cue) -> Cue:
    return Cue(previous.start, cue.end, (_mark_line(previous.lines[0]), *cue.lines))


def _time_characters(segment: Speech) -> np.ndarray:
    """Return the start and end [characters, 2] of each character of the text, in seconds."""
    times = np.empty((len(segment.text), 2))
    spans = [(0, segment.text, segment.start, segment.end)]
    for offset, word in zip(locate_words(segment), segment.words, strict=False):
        spans.append((offset, word.text, word.start, word.end))
    if len(spans) > 1:
        times[:] = segment.start
        del spans[0]
    for offset, text, start, end in spans:
        edges = np.linspace(start, end, len(text) + 1)
        times[offset : offset + len(text)] = np.stack([edges[:-1], edges[1:]], 1)
    return times.clip(segment.start, max(segment.start, segment.end))


class _PassageLayout:
    """The cheapest division of a passage into cues and lines, by dynamic programming.

    A piece is the text between two consecutive breaks, and break i comes before piece i.
    """

    def __init__(self, passage: list[Speech], prefix: str, speaker: int | None) -> None:
        self._speaker = speaker
        texts, times = [prefix], [np.zeros((len(prefix), 2))]
        for segment in passage:
            separator = get_separator(segment.text) if segment is not passage[-1] else ""
            texts.append(segment.text + separator)
            times += [_time_characters(segment), np.zeros((len(separator), 2))]
        times[0] += times[1][0, 0]
        self._text = text = "".join(texts)
        self._is_right_to_left = _is_right_to_left(text)
        max_piece_width = MAX_LINE_WIDTH - len(SPEAKER_CHANGE_MARK)
        breaks = {} if text.endswith(INDISTINCT_SPEECH) else find_breaks(text, max_piece_width)
        breaks.pop(len(prefix), None)
        self._offsets = [0, *breaks, len(text)]
        self._types = [BreakType.SENTENCE, *breaks.values(), BreakType.SENTENCE]
        pieces = [text[start:end] for start, end in pairwise(self._offsets)]
        self._columns = [0, *accumulate(map(measure_width, pieces))]
        self._spaces = [0, *(piece.endswith(" ") for piece in pieces)]
        seconds = np.maximum.accumulate(np.concatenate(times).ravel()).reshape(-1, 2)
        last_characters = np.subtract(self._offsets[1:], self._spaces[1:]) - 1
        self._starts = list(map(convert_to_milliseconds, seconds[self._offsets[:-1], 0].tolist()))
        self._ends = list(map(convert_to_milliseconds, seconds[last_characters, 1].tolist()))
        pauses = [0, *np.subtract(self._starts[1:], self._ends[:-1]).tolist(), 0]
        self._break_costs = [
            _BREAK_COSTS[kind]
            * (_PAUSE_DISCOUNT if pause >= _PAUSE_MS and kind != BreakType.FORCED else 1)
            for kind, pause in zip(self._types, pauses, strict=True)
        ]
        self._inner_costs = list(
            accumulate(
                _INNER_SENTENCE_COST * (kind == BreakType.SENTENCE)
                + _LONG_PAUSE_COST * (pause > _MAX_PAUSE_MS)
                for kind, pause in zip(self._types, pauses, strict=True)
            )
        )

    def build_cues(self) -> list[Cue]:
        """Return the passage's cues in order."""
        totals, layouts = [0.0], list[tuple[int, ...]]([()])
        for last in range(1, len(self._offsets)):
            total, layout = min(
                (totals[layout[0]] + cost, layout) for cost, layout in self._list_layouts(last)
            )
            totals.append(total)
            layouts.append(layout)
        cues, last = [], len(layouts) - 1
        while last:
            cues.append(self._create_cue(layouts[last]))
            last = layouts[last][0]
        return cues[::-1]

    def _measure_line(self, first: int, last: int) -> int:
        return self._columns[last] - self._columns[first] - self._spaces[last]

    def _list_layouts(self, last: int) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Yield the cost, and the breaks around the lines, of each cue that ends at `last`."""
        middles: list[int] = []  # The breaks after which the rest fits on one line.
        for first in range(last - 1, -1, -1):
            width, is_one_piece = self._measure_line(first, last), first == last - 1
            if not is_one_piece and (
                width > 2 * MAX_LINE_WIDTH + 1
                or self._ends[last - 1] - self._starts[first] > MAX_CUE_MS
            ):
                return
            cost = self._compute_cue_cost(first, last, width)
            if is_one_piece or width <= MAX_LINE_WIDTH:
                middles.append(first)
                yield cost, (first, last)
                continue
            line_cost, middle = min((self._compute_line_cost(first, i, last), i) for i in middles)
            if line_cost == math.inf:
                return
            yield cost + line_cost, (first, middle, last)

    def _compute_cue_cost(self, first: int, last: int, width: int) -> float:
        cost = _CUE_COST + self._break_costs[last]
        cost += self._inner_costs[last - 1] - self._inner_costs[first]
        if last < len(self._starts):
            available_ms = self._starts[last] - self._starts[first]
            cost += _SHORT_CUE_COST * max(1 - available_ms / MIN_CUE_MS, 0)
        if not self._types[first] == self._types[last] == BreakType.SENTENCE:
            cost += _FRAGMENT_COST * max(1 - width / _FRAGMENT_WIDTH, 0)
        return cost

    def _compute_line_cost(self, first: int, middle: int, last: int) -> float:
        if (top_width := self._measure_line(first, middle)) > MAX_LINE_WIDTH:
            return math.inf
        imbalance = abs(top_width - self._measure_line(middle, last)) / MAX_LINE_WIDTH
        break_cost = _LINE_BREAK_WEIGHT * self._break_costs[middle]
        return _SECOND_LINE_COST + break_cost + _IMBALANCE_COST * imbalance**2

    def _create_cue(self, layout: tuple[int, ...]) -> Cue:
        texts = (self._text[self._offsets[i] : self._offsets[j]] for i, j in pairwise(layout))
        lines = (CueLine(text.strip(), self._speaker, self._is_right_to_left) for text in texts)
        return Cue(self._starts[layout[0]], self._ends[layout[-1] - 1], tuple(lines))
