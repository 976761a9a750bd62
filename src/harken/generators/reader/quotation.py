"""Formatting answers with verbatim, timed quotations."""

from collections.abc import Iterable, Sequence

from harken.formats.timestamps import format_timestamp
from harken.generators.answer import GeneratedAnswer
from harken.generators.reader.sentences import Sentence

_MAX_JOINED_GAP_SECONDS = 3  # Heuristic. After a longer pause, a quotation gets its own time.


def build_answer(
    opening: str,
    sentences: Sequence[Sentence],
    indices: Iterable[int] = (),
    *,
    cannot_tell: bool = False,
) -> GeneratedAnswer:
    """Return `opening`, followed by the `sentences` at `indices`, which are also its evidence."""
    groups: list[list[Sentence]] = []
    previous_index = None
    for index in sorted(set(indices)):
        if index - 1 == previous_index and _is_continuation(groups[-1][-1], sentences[index]):
            groups[-1].append(sentences[index])
        else:
            groups.append([sentences[index]])
        previous_index = index
    quoted = [sentence for group in groups for sentence in group]
    return GeneratedAnswer(
        " ".join(filter(None, [opening, *map(_format_group, groups)])),
        cannot_tell,
        speech=tuple(dict.fromkeys(segment for item in quoted for segment in item.segments)),
        ocr_text=tuple(line for item in quoted for line in item.ocr_text),
    )


def _is_continuation(previous: Sentence, sentence: Sentence) -> bool:
    if sentence.ocr_text:
        return sentence.time == previous.time
    if sentence.speaker != previous.speaker:
        return False
    # Stray punctuation between the two, or no space, would make the joined text inexact.
    source = " ".join(item.text for item in dict.fromkeys(previous.segments + sentence.segments))
    is_verbatim = f"{previous.text} {sentence.text}" in source
    is_adjacent = sentence.segments[0].start - previous.segments[-1].end <= _MAX_JOINED_GAP_SECONDS
    return is_verbatim and is_adjacent


def _format_group(group: Sequence[Sentence]) -> str:
    time = format_timestamp(group[0].time)
    if group[0].ocr_text:
        return f"At {time} the screen shows {', '.join(f'"{line.text}"' for line in group)}."
    return f'At {time}: "{" ".join(sentence.text for sentence in group)}"'
