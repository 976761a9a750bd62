"""Copying a video stream's packets into fragmented MP4 segments, without decoding them."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

import av
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideDataType

from harken.media.container import (
    decode_frames,
    demux_packets,
    get_start_time,
    open_container,
    seek_keyframe,
    select_video_stream,
)
from harken.media.reader import Media
from harken.media.sources import ReopenableSource
from harken.media.transcoding import MUXER_FLAGS, Segment
from harken.media.video import TIME_TOLERANCE_SECONDS

# RFC 6381 names by codec and pixel format. Browsers read the level from the stream itself.
_CODEC_NAMES = {
    ("h264", "yuv420p"): "avc1.640028",
    ("h264", "yuvj420p"): "avc1.640028",
    ("hevc", "yuv420p"): "hev1.1.6.L120.90",
    ("hevc", "yuv420p10le"): "hev1.2.4.L120.90",
    ("vp9", "yuv420p"): "vp09.00.40.08",
    ("av1", "yuv420p"): "av01.0.08M.08",
    ("av1", "yuv420p10le"): "av01.0.08M.10",
}
_FORMATS_WITHOUT_PTS = {"avi", "asf", "h264", "hevc"}  # FFmpeg only guesses their frame order.
# The remaining values are heuristic.
_SEEK_MARGINS_SECONDS = (0, 2, 8, 32)  # Without an index, a seek can land after the keyframe.
_MAX_SEGMENT_BYTES = 64_000_000  # Chromium buffers 150 MB of video.


class _PacketSpan(NamedTuple):
    """Packets in decoding order from a keyframe on, and the time at which the next ones start."""

    packets: list[av.Packet]
    end: float


def get_remux_type(media: Media) -> str | None:
    """Return the MIME type of remuxed segments, or None if there are none. Raise `MediaError`."""
    if not media.has_video or media.is_still or not media.is_seekable:
        return None
    with _open_video(media) as (container, stream):
        frame = next(decode_frames(container, stream), None)
        if frame is None or container.format.name in _FORMATS_WITHOUT_PTS:
            return None
        # Field pairs are not one packet each, and a segment does not carry a rotation.
        if frame.interlaced_frame or SideDataType.DISPLAYMATRIX in frame.side_data:
            return None
        name = _CODEC_NAMES.get((stream.codec_context.codec.canonical_name, frame.format.name))
    return name and f'video/mp4; codecs="{name}"'


def remux_segment(media: Media, start: float, end: float) -> Segment | None:
    """Return the video between the keyframes around `start` and `end`. Raise `MediaError`.

    Return None if those packets are damaged, too large, or depend on earlier ones.
    """
    if start >= media.duration or not (mime_type := get_remux_type(media)):
        return None
    for margin in _SEEK_MARGINS_SECONDS:
        with _open_video(media) as (container, stream):
            is_at_start = start <= margin
            if not (is_at_start or seek_keyframe(container, stream, start - margin)):
                return None
            with suppress(_LateSeekError):
                span = _read_packets(container, stream, start, end, is_at_start=is_at_start)
                if span is None:
                    return None
                span = span._replace(end=min(span.end, media.duration))
                return _write_segment(container, stream, span, start, mime_type)
    return None


class _LateSeekError(Exception):
    """The first keyframe after a seek is later than the requested start."""


@contextmanager
def _open_video(media: Media) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    with open_container(ReopenableSource(media.content, log_warnings=False)) as container:
        stream = select_video_stream(container)
        assert stream is not None
        yield container, stream


def _read_packets(
    container: InputContainer,
    stream: av.VideoStream,
    start: float,
    end: float,
    *,
    is_at_start: bool,
) -> _PacketSpan | None:
    """Return whole groups of pictures, whose `end` is infinite at the end of the stream."""
    start_time, byte_count = get_start_time(container), 0
    packets: list[av.Packet] = []
    for packet in demux_packets(container, stream):
        if packet.pts is None:
            return None
        time = float(packet.pts * packet.time_base) - start_time
        if packet.is_keyframe:
            if time <= start + TIME_TOLERANCE_SECONDS:
                packets, byte_count = [], 0
            elif not packets and not is_at_start:
                raise _LateSeekError
            elif packets and time >= end - TIME_TOLERANCE_SECONDS:
                return _PacketSpan(packets, time)
        elif not packets:
            continue
        packets.append(packet)
        if packet.is_corrupt or (byte_count := byte_count + packet.size) > _MAX_SEGMENT_BYTES:
            return None
    if not packets:
        raise _LateSeekError
    return _PacketSpan(packets, float("inf"))


def _has_open_group(packets: Sequence[av.Packet]) -> bool:
    """Return whether a frame is displayed before its keyframe, and so needs the previous group."""
    keyframe_pts = 0
    for packet in packets:
        assert packet.pts is not None
        keyframe_pts = packet.pts if packet.is_keyframe else keyframe_pts
        if packet.pts < keyframe_pts:
            return True
    return False


def _write_segment(
    container: InputContainer,
    stream: av.VideoStream,
    span: _PacketSpan,
    start: float,
    mime_type: str,
) -> Segment | None:
    start_time, time_base = get_start_time(container), span.packets[0].time_base
    timestamps = [packet.pts or 0 for packet in span.packets]
    keyframe_time = float(timestamps[0] * time_base) - start_time
    # Browsers drop a group that starts before 0, as one that an edit list trims does.
    if keyframe_time < -TIME_TOLERANCE_SECONDS or _has_open_group(span.packets):
        return None
    # The first and last frames fill the time in which there is only audio.
    segment_start = max(min(keyframe_time, start), 0)
    origin = timestamps[0] = min(round((segment_start + start_time) / time_base), timestamps[0])
    end_timestamp = max(round((span.end + start_time) / time_base), max(timestamps) + 1)
    # Matroska stores no DTS. With negative composition offsets, the sorted PTS are valid as DTS.
    intervals = list(pairwise([*sorted(timestamps), end_timestamp]))
    delay = max(dts - pts for (dts, _), pts in zip(intervals, timestamps, strict=True))
    buffer, options = io.BytesIO(), {"movflags": f"{MUXER_FLAGS}+negative_cts_offsets"}
    try:
        with av.open(buffer, "w", "mp4", container_options=options) as output:
            output_stream = output.add_stream_from_template(stream, opaque=True)
            for packet, pts, (dts, next_dts) in zip(
                span.packets, timestamps, intervals, strict=True
            ):
                packet.pts, packet.dts = pts - origin, dts - origin - delay
                packet.stream, packet.duration = output_stream, next_dts - dts
                output.mux(packet)
    except av.FFmpegError, ValueError:
        return None
    return Segment(buffer.getvalue(), mime_type, segment_start, span.end)
