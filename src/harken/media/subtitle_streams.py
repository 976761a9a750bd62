"""Decoding text subtitles, embedded in a container or from a file of their own."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from harken.media.container import demux_packets, get_start_time, open_container
from harken.media.reader import Media
from harken.media.sources import ReopenableSource

# Other codecs hold bitmaps. FFmpeg decodes each of these to ASS events.
_TEXT_CODECS = frozenset({"subrip", "srt", "ass", "ssa", "webvtt", "mov_text", "text"})
_ASS_TEXT_FIELD = 8  # After ReadOrder, Layer, Style, Name, three margins and Effect.


class SubtitleEvent(NamedTuple):
    """A subtitle, with ASS markup in its text."""

    start: float
    end: float
    text: str


def read_subtitle_streams(media: Media) -> list[SubtitleEvent]:
    """Return the events of all text streams that are not forced, or raise `MediaError`."""
    with open_container(ReopenableSource(media.content, log_warnings=False)) as container:
        return list(_decode_events(container, get_start_time(container)))


def parse_subtitles(text: str) -> list[SubtitleEvent]:
    """Return the events of a WebVTT, ASS or SubRip file's `text`; none if it is anything else."""
    demuxer = "webvtt" if text.startswith("WEBVTT") else "ass" if "[Events]" in text else "srt"
    with suppress(av.FFmpegError), av.open(BytesIO(text.encode()), "r", demuxer) as container:
        return list(_decode_events(container, 0))
    return []


def _decode_events(container: InputContainer, start_time: float) -> Iterator[SubtitleEvent]:
    streams = [
        stream
        for stream in container.streams.subtitles
        if stream.codec_context
        and stream.codec_context.name in _TEXT_CODECS
        and not stream.disposition & Disposition.forced
    ]
    for packet in demux_packets(container, *streams) if streams else ():
        if packet.pts is None or not packet.size:
            continue
        start = max(float(packet.pts * packet.time_base) - start_time, 0)
        end = start + float((packet.duration or 0) * packet.time_base)
        with suppress(av.FFmpegError):
            for subtitle in packet.decode():
                fields = getattr(subtitle, "ass", b"").split(b",", _ASS_TEXT_FIELD)
                yield SubtitleEvent(start, end, fields[-1].decode(errors="replace"))
