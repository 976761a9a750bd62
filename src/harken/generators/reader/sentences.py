"""Splitting a transcript, whose segments do not align with sentences, into timed sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harken.records import OcrText, Speech

# Heuristics, for transcripts without punctuation.
MAX_SENTENCE_WORDS = 45
_MAX_PAUSE_SECONDS = 3
_WORD = re.compile(r"\S+?(?:[。！？]|(?!\S))")  # noqa: RUF001 (CJK punctuation)
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”)]*$")  # noqa: RUF001
_ABBREVIATION = re.compile(r"(Mr|Mrs|Ms|Dr|Prof|St|vs|[A-HJ-Z])\.")


@dataclass(frozen=True)
class Sentence:
    """A verbatim sentence of a transcript, or a line of on-screen text."""

    time: float
    text: str
    segments: tuple[Speech, ...] = ()
    ocr_text: tuple[OcrText, ...] = ()

    @property
    def speaker(self) -> int | None:
        """The number of its speaker, if known."""
        return self.segments[0].speaker if self.segments else None


def split_sentences(segments: Sequence[Speech]) -> list[Sentence]:
    """Return the sentences of `segments`. Times within a segment are interpolated."""
    sentences: list[Sentence] = []
    words: list[tuple[str, float, Speech]] = []

    def end_sentence() -> None:
        if any(map(str.isalnum, text := " ".join(word for word, _, _ in words))):
            sources = tuple(dict.fromkeys(segment for _, _, segment in words))
            sentences.append(Sentence(words[0][1], text, sources))
        words.clear()

    for word, time, segment in _iterate_words(segments):
        if words and (
            len(words) >= MAX_SENTENCE_WORDS
            or segment.speaker != words[-1][2].speaker
            or segment.start - words[-1][2].end > _MAX_PAUSE_SECONDS
            or _is_boundary(words[-1][0], word)
        ):
            end_sentence()
        words.append((word, time, segment))
    end_sentence()
    return sentences


def _iterate_words(segments: Sequence[Speech]) -> Iterator[tuple[str, float, Speech]]:
    for segment in segments:
        for match in _WORD.finditer(segment.text):
            fraction = match.start() / len(segment.text)
            yield match[0], segment.start + fraction * (segment.end - segment.start), segment


def _is_boundary(word: str, next_word: str) -> bool:
    if next_word == "." and word.endswith("."):  # A spaced ellipsis.
        return False
    if (
        word.endswith(".") and word.count(".") > 1 and next_word[0].islower()
    ):  # As in "9 a.m. tomorrow".
        return False
    return bool(_SENTENCE_END.search(word)) and not _ABBREVIATION.fullmatch(word)
