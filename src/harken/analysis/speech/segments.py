"""Grouping timed words into a transcript's segments, which are sentences or parts of one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from harken.records import INDISTINCT_SPEECH, Speech, Word

SENTENCE_ENDINGS = (*".?!…。？！।؟۔", '."', '?"', '!"', ".”", "。」")  # noqa: RUF001
_CLAUSE_ENDINGS = tuple(",;:，、،")  # noqa: RUF001
# Heuristics, in seconds.
_MAX_PAUSE, _MIN_SENTENCE_PAUSE, _MAX_DURATION = 0.9, 0.35, 12.0
_CLAUSE_BONUS, _IMBALANCE_PENALTY = 0.3, 0.05
_MAX_ABBREVIATION_LENGTH = 5  # Heuristic: "Prof."


class TimedText(NamedTuple):
    """A word with any leading space, or INDISTINCT_SPEECH."""

    start: float
    end: float
    text: str
    language: str | None
    log_probabilities: Sequence[float] = ()
    """Of its tokens."""
    no_speech_probability: float = 0.0
    """Of its passage."""


def build_segments(words: Iterable[TimedText]) -> list[Speech]:
    """Return the segments of `words`, in time order."""
    sentences: list[list[TimedText]] = []
    for word in sorted(words, key=lambda word: word.start):
        if sentences and not _is_boundary(sentences[-1][-1], word):
            sentences[-1].append(word)
        else:
            sentences.append([word])
    return [_join_words(part) for sentence in sentences for part in _split_sentence(sentence)]


def find_main_language(segments: Iterable[Speech]) -> str | None:
    """Return the code of the language that is spoken longest, or None without speech."""
    seconds: dict[str | None, float] = defaultdict(float)
    for segment in segments:
        seconds[segment.language] += segment.end - segment.start
    return max(seconds, key=seconds.__getitem__, default=None)


def _is_boundary(previous: TimedText, word: TimedText) -> bool:
    pause, text = word.start - previous.end, previous.text.strip()
    if pause >= _MAX_PAUSE or previous.language != word.language:
        return True
    is_short_title = text.istitle() and len(text) <= _MAX_ABBREVIATION_LENGTH
    may_continue = is_short_title or "." in text[:-1] or word.text.strip()[0].islower()
    if text.endswith(".") and may_continue:
        return pause >= _MIN_SENTENCE_PAUSE
    return text.endswith(SENTENCE_ENDINGS)


def _split_sentence(words: Sequence[TimedText]) -> Iterator[Sequence[TimedText]]:
    """Yield parts of at most _MAX_DURATION, split at long pauses and commas near the middle."""
    if words[-1].end - words[0].start <= _MAX_DURATION or len(words) == 1:
        yield words
        return
    middle = (words[0].start + words[-1].end) / 2
    scores = [
        right.start
        - left.end
        + _CLAUSE_BONUS * left.text.endswith(_CLAUSE_ENDINGS)
        - _IMBALANCE_PENALTY * abs(right.start - middle)
        for left, right in pairwise(words)
    ]
    index = scores.index(max(scores)) + 1
    yield from _split_sentence(words[:index])
    yield from _split_sentence(words[index:])


def _join_words(words: Sequence[TimedText]) -> Speech:
    start, end, language = words[0].start, words[-1].end, words[0].language
    if words[0].text == INDISTINCT_SPEECH:
        return Speech(start, end, INDISTINCT_SPEECH)
    text = " ".join("".join(word.text for word in words).split())
    records = [Word(word.start, word.end, " ".join(word.text.split())) for word in words]
    segment = Speech(start, end, text, words=records, language=language)
    if not (log_probabilities := [value for word in words for value in word.log_probabilities]):
        return segment
    return replace(
        segment,
        mean_log_probability=round(fmean(log_probabilities), 3),
        no_speech_probability=round(fmean(word.no_speech_probability for word in words), 3),
    )
