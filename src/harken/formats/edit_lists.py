"""Writing lists of clips: CMX 3600 edit decision lists and M3U playlists."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from timecode import Timecode

from harken.errors import UsageError

MAX_EDL_EVENTS = 999  # CMX 3600 numbers events with three digits.
_TIMECODE_RATES = {
    "23.976": 24000 / 1001, "24": 24, "25": 25, "29.97": 30000 / 1001, "30": 30,
    "50": 50, "59.94": 60000 / 1001, "60": 60,
}  # fmt: skip
_DEFAULT_FRAME_RATE = 25
_RECORD_START = "01:00:00:00"  # Where editors start a timeline by convention.


@dataclass(frozen=True)
class Clip:
    """A span of the file `path`. `timecode` is that of the file's first frame."""

    path: Path
    start: float
    end: float
    title: str
    has_video: bool
    has_audio: bool
    frame_rate: float | None = None
    timecode: str | None = None


def format_edl(clips: Sequence[Clip]) -> str:
    """Return `clips` end to end, at the first video's rate. Raise `UsageError` for too many."""
    if len(clips) > MAX_EDL_EVENTS:
        raise UsageError(f"An EDL holds {MAX_EDL_EVENTS} results, not {len(clips)}. Lower --top.")
    video = next((clip for clip in clips if clip.frame_rate), None)
    frame_rate = (video and video.frame_rate) or _DEFAULT_FRAME_RATE
    rate_name, rate = min(_TIMECODE_RATES.items(), key=lambda item: abs(item[1] - frame_rate))
    is_drop_frame = bool(video and ";" in (video.timecode or "")) and rate_name in (
        "29.97",
        "59.94",
    )

    def format_timecode(origin: str | None, frame_count: int) -> str:
        frames = 1  # The library counts from 1.
        with suppress(ValueError, IndexError, TypeError):
            frames = Timecode(rate_name, origin, force_non_drop_frame=not is_drop_frame).frames
        frames += frame_count
        return str(Timecode(rate_name, frames=frames, force_non_drop_frame=not is_drop_frame))

    lines = ["TITLE: Harken search", f"FCM: {'' if is_drop_frame else 'NON-'}DROP FRAME"]
    position = 0
    for number, clip in enumerate(clips, 1):
        first_frame = round(clip.start * rate)
        frame_count = max(round(clip.end * rate) - first_frame, 1)
        channels = "AA/V" if clip.has_audio and clip.has_video else "V" if clip.has_video else "AA"
        timecodes = [
            format_timecode(origin, offset + length)
            for origin, offset in ((clip.timecode, first_frame), (_RECORD_START, position))
            for length in (0, frame_count)
        ]
        position += frame_count
        lines += [
            "",
            f"{number:03}  AX       {channels:<5} C        {' '.join(timecodes)}",
            f"* FROM CLIP NAME: {_format_line(clip.path.name)}",
            f"* FROM CLIP: {_format_location(clip.path)}",
            f"* COMMENT: {_format_line(clip.title)}",
        ]
    return "\n".join(lines) + "\n"


def format_m3u(clips: Sequence[Clip]) -> str:
    """Return a playlist of `clips`, with their spans as VLC's options."""
    lines = ["#EXTM3U"]
    for clip in clips:
        lines += [
            f"#EXTINF:{round(clip.end - clip.start)},{_format_line(clip.title)}",
            f"#EXTVLCOPT:start-time={clip.start:.2f}",
            f"#EXTVLCOPT:stop-time={clip.end:.2f}",
            _format_location(clip.path),
        ]
    return "\n".join(lines) + "\n"


def _format_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _format_location(path: Path) -> str:
    """Return `path`, or its URI if a line cannot hold it. It never starts a comment."""
    if not str(path).isprintable():
        return path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
    return f"./{path}" if str(path).startswith("#") else str(path)
