"""SubRip and WebVTT subtitles with cues for both speech and sound events."""

from collections.abc import Mapping
from typing import Literal

from harken.errors import UsageError
from harken.formats.cue_timing import schedule_cues
from harken.formats.cues import Cue, CueLine, convert_to_milliseconds
from harken.formats.sound_cues import CueTextGetter, build_sound_cues, place_sound_cues
from harken.formats.speech_cues import build_speech_cues
from harken.formats.transcripts import format_speaker
from harken.records import Hearing

# SubRip has no escapes, so markup characters are replaced with homoglyphs.
_ESCAPES: dict[str, Mapping[int, int | str]] = {
    "srt": str.maketrans("<>{}\\", "\u2039\u203a()\u29f5"),
    "vtt": str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"}),
}
# libass lays out every line from left to right, so a mark at each end would misorder Latin words.
_RIGHT_TO_LEFT_EMBEDDING, _POP_DIRECTIONAL_FORMATTING = "\u202b", "\u202c"


def format_subtitles(
    hearing: Hearing, format: Literal["srt", "vtt"], get_cue_text: CueTextGetter
) -> str:
    """Return the text of a subtitle file, or raise `UsageError` for an unknown `format`."""
    if format not in _ESCAPES:
        raise UsageError(f"There is no subtitle format {format!r}. Choose srt or vtt.")
    media_end = max([hearing.duration, *(segment.end for segment in hearing.speech)])
    cues = schedule_cues(build_speech_cues(hearing.speech), convert_to_milliseconds(media_end))
    cues += place_sound_cues(build_sound_cues(hearing.sounds, get_cue_text), cues)
    if format == "srt" and not cues:
        cues = [Cue(0, 0, ())]  # FFmpeg rejects an empty file, but accepts an empty cue.
    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, cue in enumerate(sorted(cues, key=lambda cue: cue.start), 1):
        text = "\n".join(_format_line(line, format) for line in cue.lines)
        timing = f"{_format_cue_time(cue.start, format)} --> {_format_cue_time(cue.end, format)}"
        blocks.append(f"{number}\n{timing}\n{text}\n\n")
    return "".join(blocks)


def _format_line(line: CueLine, format: str) -> str:
    text = line.text.translate(_ESCAPES[format])
    if line.is_right_to_left:
        text = f"{_RIGHT_TO_LEFT_EMBEDDING}{text}{_POP_DIRECTIONAL_FORMATTING}"
    if format == "vtt" and line.speaker:
        return f"<v {format_speaker(line.speaker)}>{text}</v>"
    return text


def _format_cue_time(time_ms: int, format: str) -> str:
    seconds, milliseconds = divmod(time_ms, 1000)
    fraction = f"{'.' if format == 'vtt' else ','}{milliseconds:03}"
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
