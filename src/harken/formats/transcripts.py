"""A readable transcript: timed paragraphs with their speakers, and sound cues between them."""

from collections.abc import Iterator
from dataclasses import replace

from harken.formats.line_breaking import BreakType, classify_break
from harken.formats.sound_cues import CueTextGetter, build_sound_cues
from harken.formats.speech_cues import clean_segments, count_speakers, get_separator
from harken.formats.timestamps import format_timestamp
from harken.records import Hearing, Speech

# Heuristic. After a sentence, such a pause or so many characters start a new paragraph.
_PARAGRAPH_PAUSE_SECONDS, _PARAGRAPH_LENGTH = 2.0, 500
_UNPUNCTUATED_FACTOR = 3  # Both limits are this much higher inside a sentence.


def format_speaker(speaker: int) -> str:
    """Return the name that stands for the speaker numbered `speaker`."""
    return f"Speaker {speaker}"


def format_transcript(hearing: Hearing, get_cue_text: CueTextGetter) -> str:
    """Return one line for each paragraph and sound. Speakers are named if there are several."""
    segments = clean_segments(hearing.speech)
    has_speakers = count_speakers(segments) > 1
    entries = []
    for paragraph in _join_paragraphs(segments):
        label = (
            f"{format_speaker(paragraph.speaker)}: " if has_speakers and paragraph.speaker else ""
        )
        entries.append((paragraph.start, label + paragraph.text))
    for cue in build_sound_cues(hearing.sounds, get_cue_text):
        entries.append((cue.start / 1000, cue.lines[0].text))
    entries.sort(key=lambda entry: entry[0])
    return "\n".join(f"{format_timestamp(start)}  {text}\n" for start, text in entries)


def _join_paragraphs(segments: list[Speech]) -> Iterator[Speech]:
    paragraph = None
    for segment in segments:
        if paragraph and _continues_paragraph(paragraph, segment):
            text = paragraph.text + get_separator(paragraph.text) + segment.text
            paragraph = replace(paragraph, end=segment.end, text=text)
            continue
        if paragraph:
            yield paragraph
        paragraph = segment
    if paragraph:
        yield paragraph


def _continues_paragraph(paragraph: Speech, segment: Speech) -> bool:
    break_type = classify_break(f"{paragraph.text} {segment.text}", len(paragraph.text) + 1)
    factor = 1 if break_type == BreakType.SENTENCE else _UNPUNCTUATED_FACTOR
    return (
        segment.speaker == paragraph.speaker
        and segment.start - paragraph.end < factor * _PARAGRAPH_PAUSE_SECONDS
        and len(paragraph.text) < factor * _PARAGRAPH_LENGTH
    )
