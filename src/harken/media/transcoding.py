"""Transcoding to fragmented MP4 segments, which browsers play with Media Source Extensions."""

import io
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import av
from av.container import OutputContainer

from harken.media.clips import add_audio_stream, add_video_stream, read_audio, read_video
from harken.media.container import get_start_time, open_container
from harken.media.properties import read_properties
from harken.media.reader import Media
from harken.media.sources import ReopenableSource

type StreamType = Literal["video", "audio"]

_BROWSER_AUDIO_CODECS = {None, "aac", "mp3", "opus", "vorbis", "flac", "pcm_s16le", "pcm_u8"}
# The ISO BMFF byte stream format of Media Source Extensions requires these flags.
MUXER_FLAGS = "empty_moov+default_base_moof+frag_keyframe"
_MIME_TYPES = {
    "video": 'video/mp4; codecs="avc1.42E01F"',
    "audio": 'audio/mp4; codecs="mp4a.40.2"',
}
# The remaining values are heuristic, and favour encoding speed.
_VIDEO_OPTIONS = {"crf": "23", "preset": "ultrafast"}
_MAX_FRAME_SIDE, _MAX_FRAME_RATE = 960, 30
_MAX_START_SECONDS = 0.1  # Above the delay of audio encoders.


class Segment(NamedTuple):
    """Fragmented MP4 of the span from `start` to `end`, with timestamps from 0."""

    content: bytes
    mime_type: str
    start: float
    end: float


def needs_transcoding(media: Media) -> bool:
    """Return whether a browser could play `media` wrongly with no error. Raise `MediaError`.

    Browsers mute an unsupported audio codec, may play the first audio track instead of the default
    one, and differ in whether times count from the first timestamp.
    """
    with open_container(ReopenableSource(media.content, log_warnings=False)) as container:
        start_time = get_start_time(container)
    return (
        start_time > _MAX_START_SECONDS
        or media.selected_track not in (None, 1)
        or read_properties(media).audio_codec not in _BROWSER_AUDIO_CODECS
    )


def encode_segment(media: Media, stream_type: StreamType, start: float, end: float) -> Segment:
    """Return one stream from `start` to `end`, as H.264 or AAC. Raise `MediaError`."""
    if not (media.has_video if stream_type == "video" else media.has_audio):
        raise media.create_error(f"has no {stream_type} stream.")
    encode_stream = _encode_video if stream_type == "video" else _encode_audio
    buffer = io.BytesIO()
    try:
        with av.open(buffer, "w", "mp4", container_options={"movflags": MUXER_FLAGS}) as output:
            for packet in encode_stream(output, media, start, end):
                output.mux(packet)
    except av.FFmpegError as error:
        raise media.create_error(f"cannot be transcoded ({error.strerror}).") from error
    return Segment(buffer.getvalue(), _MIME_TYPES[stream_type], start, end)


def _encode_video(
    output: OutputContainer, media: Media, start: float, end: float
) -> Iterator[av.Packet]:
    source_rate = max(read_properties(media).frame_rate or _MAX_FRAME_RATE, 1)
    # With an integer rate, a segment of whole seconds has a whole number of frames.
    rate = Fraction(round(source_rate / math.ceil(source_rate / _MAX_FRAME_RATE)))
    size = media.frames([start], _MAX_FRAME_SIDE)[0].image.size
    stream = add_video_stream(output, rate, size, _VIDEO_OPTIONS)
    for frame in read_video(
        media,
        start,
        end,
        rate,
        (stream.codec_context.width, stream.codec_context.height),
        _MAX_FRAME_SIDE,
    ):
        frame.duration = 1  # Otherwise the last frame has none, which leaves a gap.
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _encode_audio(
    output: OutputContainer, media: Media, start: float, end: float
) -> Iterator[av.Packet]:
    stream = add_audio_stream(output)
    # An exact seek in AVI or MPEG-TS would decode from the file's start for every segment.
    for frame in read_audio(media, start, end, exact=False):
        yield from stream.encode(frame)
    yield from stream.encode(None)
