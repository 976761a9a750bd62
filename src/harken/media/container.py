"""Opening, demuxing, decoding and seeking with FFmpeg, skipping corrupt data."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from harken.environment import read_cpu_quotas
from harken.media.limits import MAX_PIXELS
from harken.media.sources import ByteRange, ReopenableSource

NOT_MEDIA_ERROR = "is not a video or audio file, or is too damaged to open. Check that it plays."
_MISSING_INDEX_ERROR = (
    "is too damaged to open: its index is missing, as when a download or a recording stops early. "
    "Copy or download it again."
)
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash", "sdp"}
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}
# FFmpeg's native VP8 and VP9 decoders ignore the alpha plane, which WebM stores as side data.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_APPENDED_TAG_MARKERS = (b"ID3", b"id3", b"TAG", b"APETAGEX", b"LIST")

# These thresholds are heuristic.
_MAX_DECODER_THREADS = 4  # Each thread holds a frame in memory.
_MAX_CONSECUTIVE_READ_ERRORS = 20
_MIN_MJPEG_FRAME_COUNT = 10  # A JPEG file with fewer images is a photograph with attachments.
_MIN_UNDECLARED_WAV_BYTES = 4096  # Writers leave less than this after a WAV file as padding.
# A timestamp step outside this range is a discontinuity between concatenated recordings.
_MIN_STEP_SECONDS, _MAX_STEP_SECONDS = -1, 600


@contextmanager
def open_container(source: ReopenableSource) -> Iterator[InputContainer]:
    """Yield a new FFmpeg container over `source`, or raise `MediaError`."""
    options = {"protocol_whitelist": "none", **_DECODER_OPTIONS}
    with source.open_byte_range() as file:
        if _has_stale_wav_header(file):
            options["ignore_length"] = "1"
        file.seek(0)
        try:
            container = av.open(file, "r", options=options)
        except (av.FFmpegError, OSError) as error:
            is_mp4 = file.read_at(4, 4) == b"ftyp"
            problem = _MISSING_INDEX_ERROR if is_mp4 else NOT_MEDIA_ERROR
            raise source.create_error(problem) from error
        with container:
            if container.format.name in _TEXT_FORMATS:
                raise source.create_error(NOT_MEDIA_ERROR)
            yield container


def _has_stale_wav_header(content: ByteRange) -> bool:
    """Return whether samples follow the declared end, as after a crash or beyond 4 GiB."""
    header = content.read_at(0, 12)
    declared_end = 8 + int.from_bytes(header[4:8], "little")
    return (
        (header[:4], header[8:]) == (b"RIFF", b"WAVE")
        and content.size - declared_end >= _MIN_UNDECLARED_WAV_BYTES
        and not content.read_at(declared_end, 16).lstrip(b"\0").startswith(_APPENDED_TAG_MARKERS)
    )


def select_audio_stream(container: InputContainer, track: int | None) -> av.AudioStream | None:
    """Return the audio stream numbered `track` from 1, or the default one; None if it is absent."""
    if track is not None:
        return dict(enumerate(container.streams.audio, 1)).get(track)
    return max(container.streams.audio, key=_rank_stream, default=None)


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the default video stream, or None. Cover art does not count."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    return max(streams, key=_rank_stream, default=None)


def select_default_streams(container: InputContainer) -> list[Stream]:
    """Return whichever of the default video and audio streams exist, in that order."""
    streams = select_video_stream(container), select_audio_stream(container, None)
    return [stream for stream in streams if stream]


def _rank_stream(stream: Stream) -> tuple[bool, bool, bool]:
    # An animated AVIF also holds its first frame as a still image, which is the default stream.
    is_default = bool(stream.disposition & Disposition.default)
    return stream.codec_context is not None, stream.frames != 1, is_default


def can_have_discontinuities(container: InputContainer) -> bool:
    """Return whether the format's timestamps can jump, as between DVD chapters or broadcasts."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def get_start_time(container: InputContainer) -> float:
    """Return the timestamp, in seconds, that a player shows as 0:00."""
    start_times = [
        float(stream.start_time * stream.time_base)
        for stream in select_default_streams(container)
        if stream.start_time is not None and stream.time_base
    ]
    # A broadcast's data streams and other programmes can start well before the default streams.
    if start_times and can_have_discontinuities(container):
        return min(start_times)
    return (container.start_time or 0) / av.time_base


def demux_packets(
    container: InputContainer, *streams: Stream, on_error: Callable[[], None] = lambda: None
) -> Iterator[av.Packet]:
    """Yield the readable packets of `streams` from the current position."""
    for stream in container.streams:
        stream.discard = Discard.default if stream in streams else Discard.all
    packets = _demux_with_retries(container, streams, on_error)
    if container.format.name == "jpeg_pipe":
        # Phones append gain maps and depth maps, which FFmpeg returns as further frames.
        head = list(islice(packets, _MIN_MJPEG_FRAME_COUNT))
        return chain(head, packets) if len(head) == _MIN_MJPEG_FRAME_COUNT else iter(head[:1])
    return _remove_discontinuities(packets) if can_have_discontinuities(container) else packets


def _demux_with_retries(
    container: InputContainer, streams: tuple[Stream, ...], on_error: Callable[[], None]
) -> Iterator[av.Packet]:
    error_count = 0
    while error_count < _MAX_CONSECUTIVE_READ_ERRORS:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.FFmpegError, OSError, IndexError:  # IndexError: a stream was added mid-file.
            error_count += 1
            on_error()


def _remove_discontinuities(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Shift timestamps so that each concatenated recording follows the previous one."""
    states: dict[int, tuple[int, int]] = {}  # By stream index: the expected DTS, and the offset.
    for packet in packets:
        if packet.dts is not None and packet.time_base:
            expected_dts, offset = states.get(packet.stream_index, (packet.dts, 0))
            step_seconds = (packet.dts - expected_dts) * float(packet.time_base)
            if not _MIN_STEP_SECONDS < step_seconds < _MAX_STEP_SECONDS:
                offset += expected_dts - packet.dts
            states[packet.stream_index] = packet.dts + (packet.duration or 0), offset
            packet.dts += offset
            if packet.pts is not None:
                packet.pts += offset
        yield packet


def decode_frames(
    container: InputContainer,
    stream: Stream,
    on_error: Callable[[], None] = lambda: None,
    on_packet: Callable[[av.Packet], None] = lambda _: None,
) -> Iterator[Any]:
    """Yield the frames of `stream` from the current position, skipping corrupt packets.

    `on_packet` is called before each packet is decoded, and `on_error` after each failure.
    """
    if stream.codec_context is None:
        return on_error()
    flush_packet = av.Packet()
    flush_packet.stream = stream
    if stream.time_base:
        flush_packet.time_base = stream.time_base
    decoder = _create_alpha_decoder(stream)
    for packet in chain(demux_packets(container, stream, on_error=on_error), [flush_packet]):
        on_packet(packet)
        try:
            yield from decoder.decode(packet) if decoder else packet.decode()
        except av.FFmpegError:
            on_error()


def _create_alpha_decoder(stream: Stream) -> av.VideoCodecContext | None:
    name = _ALPHA_DECODERS.get(stream.codec_context.name) if stream.codec_context else None
    has_alpha = "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE"))
    if not (name and has_alpha):
        return None
    decoder = av.CodecContext.create(name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    configure_video_decoder(decoder)
    return decoder


def configure_video_decoder(decoder: av.VideoCodecContext) -> None:
    """Set the pixel limit and the thread count of `decoder`, which must not be open yet."""
    decoder.options = dict(_DECODER_OPTIONS)
    decoder.thread_type = "AUTO"
    decoder.thread_count = _count_decoder_threads()


@cache
def _count_decoder_threads() -> int:
    """Count logical cores, since decoding gains from SMT. FFmpeg's default ignores CPU quotas."""
    return min(_MAX_DECODER_THREADS, os.process_cpu_count() or 1, *read_cpu_quotas())


def seek_keyframe(container: InputContainer, stream: Stream, time: float) -> bool:
    """Seek to a keyframe near `time` seconds, and return whether the seek succeeded."""
    codec = stream.codec_context.name if stream.codec_context else ""
    # In compressed WAV, FFmpeg derives the time from a byte rate that is often wrong.
    if not stream.time_base or (container.format.name == "wav" and not codec.startswith("pcm")):
        return False
    try:
        container.seek(int((time + get_start_time(container)) / stream.time_base), stream=stream)
    except av.FFmpegError, OverflowError:
        return False
    return True
