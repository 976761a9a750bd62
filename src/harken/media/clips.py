"""Encoding a span of a recording as an MP4 file, which starts exactly at the span's start."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from operator import attrgetter
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from harken.media.container import (
    decode_frames,
    get_start_time,
    open_container,
    seek_keyframe,
    select_audio_stream,
)
from harken.media.properties import read_properties
from harken.media.reader import PREROLL_SECONDS, Media
from harken.media.sources import ReopenableSource
from harken.progress import report_progress

_SAMPLE_RATE, _AUDIO_BIT_RATE = 48_000, 192_000
_VIDEO_OPTIONS = {"crf": "18", "preset": "veryfast"}  # Nearly transparent, by x264's guide.
_DEFAULT_FRAME_RATE, _MAX_FRAME_RATE = 25, 120
_MAX_RATE_DENOMINATOR = 1001  # That of NTSC's rates.
_MAX_DRIFT_SECONDS = 0.03  # Heuristic: above the rounding of timestamps, and under a frame.


def write_clip(media: Media, start: float, end: float, target: Path) -> None:
    """Write H.264 and stereo AAC from `start` to `end`. Raise `MediaError` or OSError."""
    frame_rate = min(read_properties(media).frame_rate or _DEFAULT_FRAME_RATE, _MAX_FRAME_RATE)
    rate = Fraction(max(frame_rate, 1)).limit_denominator(_MAX_RATE_DENOMINATOR)
    with av.open(target, "w", "mp4", container_options={"movflags": "faststart"}) as output:
        streams: dict[type, av.VideoStream | av.AudioStream] = {}
        sources: list[Iterator[av.VideoFrame | av.AudioFrame]] = []
        if media.has_video:
            size = media.frames([start])[0].image.size
            streams[av.VideoFrame] = video = add_video_stream(output, rate, size, _VIDEO_OPTIONS)
            sources.append(
                read_video(
                    media, start, end, rate, (video.codec_context.width, video.codec_context.height)
                )
            )
        if media.has_audio:
            streams[av.AudioFrame] = add_audio_stream(output)
            sources.append(read_audio(media, start, end))
        try:
            for frame in heapq.merge(*sources, key=attrgetter("time")):
                report_progress("Encoding", frame.time or 0, end - start)
                output.mux(streams[type(frame)].encode(frame))  # type: ignore[arg-type]
            for stream in streams.values():
                output.mux(stream.encode(None))
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            raise media.create_error(f"cannot be encoded as MP4 ({error.strerror}).") from error
    report_progress("Encoding", 1)


def add_video_stream(
    output: OutputContainer, rate: Fraction, size: tuple[int, int], options: dict[str, str]
) -> av.VideoStream:
    """Return a new H.264 stream for `read_video`'s frames, with `size` rounded to even numbers."""
    width, height = (max(side // 2 * 2, 2) for side in size)
    stream = output.add_stream("libx264", rate, options, width=width, height=height)
    encoder = stream.codec_context
    encoder.pix_fmt, encoder.colorspace = "yuv420p", Colorspace.ITU709
    encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    return stream


def add_audio_stream(output: OutputContainer) -> av.AudioStream:
    """Return a new AAC stream for `read_audio`'s frames."""
    return output.add_stream("aac", _SAMPLE_RATE, layout="stereo", bit_rate=_AUDIO_BIT_RATE)


def read_video(
    media: Media,
    start: float,
    end: float,
    rate: Fraction,
    size: tuple[int, int],
    longest_side: int | None = None,
) -> Iterator[av.VideoFrame]:
    """Yield upright frames at the constant `rate`, repeating those that are displayed longer."""
    frame_count = max(round((end - start) * rate), 1)
    times = [start + (index + 0.5) / float(rate) for index in range(frame_count)]
    frames = (
        (time, av.VideoFrame.from_image(render(longest_side)))
        for time, render in media.scan_frames(times)
    )
    current, following = next(frames), next(frames, None)
    for index, time in enumerate(times):
        while following and following[0] <= time:
            current, following = following, next(frames, None)
        frame = current[1].reformat(
            *size, "yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        frame.pts, frame.time_base = index, 1 / rate
        yield frame


def read_audio(
    media: Media, start: float, end: float, *, exact: bool = True
) -> Iterator[av.AudioFrame]:
    """Yield contiguous frames from `start` to `end`, with silence where the source has none."""
    position, sample_count = 0, round((end - start) * _SAMPLE_RATE)

    def emit_samples(samples: np.ndarray) -> Iterator[av.AudioFrame]:
        nonlocal position
        samples = samples[:, : sample_count - position]
        for offset in range(0, samples.shape[1], _SAMPLE_RATE):
            block = np.nan_to_num(samples[:, offset : offset + _SAMPLE_RATE]).clip(-1, 1)
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), "fltp", "stereo")
            frame.sample_rate, frame.time_base = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE)
            frame.pts, position = position, position + block.shape[1]
            yield frame

    for time, samples in _decode_audio(media, start, exact=exact):
        gap = round((time - start) * _SAMPLE_RATE) - position
        if not position or abs(gap) > _MAX_DRIFT_SECONDS * _SAMPLE_RATE:
            yield from emit_samples(np.broadcast_to(np.float32(0), (2, max(gap, 0))))
            samples = samples[:, max(-gap, 0) :]
        yield from emit_samples(samples)
        if position >= sample_count:
            return
    yield from emit_samples(np.broadcast_to(np.float32(0), (2, sample_count - position)))


def _decode_audio(media: Media, start: float, *, exact: bool) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the time and the stereo samples of each block, from shortly before `start`."""
    with open_container(ReopenableSource(media.content, log_warnings=False)) as container:
        stream = select_audio_stream(container, media.track)
        assert stream is not None
        if media.can_seek_audio(start, exact=exact):
            seek_keyframe(container, stream, start - PREROLL_SECONDS)
        start_time, next_time, input_format = get_start_time(container), 0.0, None
        for frame in decode_frames(container, stream):
            time = next_time if frame.time is None else frame.time - start_time
            next_time = time + frame.samples / frame.sample_rate
            if next_time < start - PREROLL_SECONDS:
                continue
            if input_format != (frame.format.name, frame.layout.name, frame.sample_rate):
                input_format = frame.format.name, frame.layout.name, frame.sample_rate
                resampler = av.AudioResampler("fltp", "stereo", _SAMPLE_RATE)
            frame.pts = None
            for block in resampler.resample(frame):
                yield time, block.to_ndarray()
