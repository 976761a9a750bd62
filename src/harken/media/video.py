"""Finding the video frame that is displayed at a time, with minimal decoding."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import av
from av.video.frame import PictureType

from harken.media.container import (
    configure_video_decoder,
    decode_frames,
    get_start_time,
    open_container,
    seek_keyframe,
    select_video_stream,
)
from harken.media.integrity import HoleDetector
from harken.media.sources import ReopenableSource

_MIN_SEEK_SECONDS = 2.0  # Heuristic: a shorter interval is faster to decode than to seek over.
_MIN_SEEK_MARGIN_SECONDS, _SEEK_MARGIN_FACTOR = 1.0, 4  # Heuristic backoff after a late seek.
TIME_TOLERANCE_SECONDS = 1e-3  # Some containers round timestamps to milliseconds.
_DEFAULT_FRAME_RATE = 25  # FFmpeg's default for raw video.


class _TimedFrame(NamedTuple):
    time: float
    frame: av.VideoFrame


class VideoCursor(ExitStack):
    """A forward-only cursor over the video stream of `source`."""

    _current: _TimedFrame | None
    _next: _TimedFrame | None
    _target_time: float

    def __init__(self, source: ReopenableSource, is_seekable: bool) -> None:
        super().__init__()
        self._source, self._is_seekable = source, is_seekable
        self._packet_time, self._error_times = 0.0, list[float]()
        self._reopen_container()

    def read_frame(self, time: float) -> tuple[float, av.VideoFrame] | None:
        """Return (start time, frame) for the last frame to start by `time`, or else the first.

        Returns None if no frame decodes. `time` must not decrease between calls.
        """
        self._target_time = time = time + TIME_TOLERANCE_SECONDS
        if self._should_seek(time):
            self._seek_before(time)
        elif self._current is None:
            self._start_decoding()
        while self._next and self._next.time <= time:
            self._current, self._next = self._next, next(self._frames, None)
        if current := self._current:
            if not self._next and self._error_times and current.time + _MIN_SEEK_SECONDS < time:
                self._source.add_warning(f"The video is damaged: it stops at {current.time:.1f} s.")
            elif self._next and self._is_substitute(current, time):
                self._source.add_warning("The video is damaged: some frames could not be decoded.")
        return current

    def _is_substitute(self, current: _TimedFrame, time: float) -> bool:
        """Return whether `current` is error-concealed, or replaces a lost frame at `time`."""
        is_lost = any(current.time < error_time <= time for error_time in self._error_times)
        return is_lost or current.frame.is_corrupt or self._hole_detector.has_hole

    def _should_seek(self, time: float) -> bool:
        if not self._is_seekable or self._current is None:
            return self._is_seekable and time > _MIN_SEEK_SECONDS
        if self._next is None or time <= self._next.time + _MIN_SEEK_SECONDS:
            return False
        # A seek saves nothing if `time` precedes the next keyframe in the index.
        entries, pts = self.stream.index_entries, self._next.frame.pts
        keyframe_index = -1 if pts is None else entries.search_timestamp(pts, backward=False)
        if pts is None or keyframe_index < 0:
            return not 0 < self.stream.frames <= len(entries)
        distance = (entries[keyframe_index].timestamp - pts) * (self.stream.time_base or 0)
        return self._next.time + distance <= time

    def _seek_before(self, time: float) -> None:
        """Move to a keyframe at or before `time`, or else to the first frame."""
        # A seek can overshoot without an index, and can miss keyframes with a wrong index.
        margin = 0.0
        while margin < time:
            has_succeeded = seek_keyframe(self._container, self.stream, time - margin)
            self._frames = self._decode_timed_frames()
            for start, frame in self._frames if has_succeeded else ():
                has_succeeded = frame.time is not None
                if not has_succeeded or start > time:
                    break
                if frame.key_frame or frame.pict_type == PictureType.I:
                    self._current, self._next = _TimedFrame(start, frame), next(self._frames, None)
                    return
            if not has_succeeded:
                self._is_seekable = False
                break
            margin = max(_MIN_SEEK_MARGIN_SECONDS, _SEEK_MARGIN_FACTOR * margin)
        self._reopen_container()
        self._start_decoding()

    def _reopen_container(self) -> None:
        self.close()
        self._content = self.enter_context(self._source.open_byte_range())
        self._container = self.enter_context(open_container(self._source))
        # The generator references `self`, and that cycle would keep the decoder's frames alive.
        self.callback(setattr, self, "_frames", iter(()))
        stream = select_video_stream(self._container)
        assert stream is not None
        if stream.codec_context:
            configure_video_decoder(stream.codec_context)
        self.stream = stream
        self._current = self._next = None

    def _start_decoding(self) -> None:
        self._frames = self._decode_timed_frames()
        self._current, self._next = next(self._frames, None), next(self._frames, None)

    def _decode_timed_frames(self) -> Iterator[_TimedFrame]:
        start_time = get_start_time(self._container)
        frame_seconds = 1 / float(self.stream.guessed_rate or _DEFAULT_FRAME_RATE)
        time, latest_time = -frame_seconds, -math.inf
        self._hole_detector = HoleDetector(self._content)

        def inspect_packet(packet: av.Packet) -> None:
            """Skip a non-reference frame if a later frame also starts by the target time."""
            nonlocal latest_time
            start = math.inf if packet.pts is None else packet.pts * packet.time_base - start_time
            self._packet_time = start
            self._hole_detector.add_packet(packet)
            latest_time = max(latest_time, start) if start <= self._target_time else latest_time
            self.stream.codec_context.skip_frame = "NONREF" if start < latest_time else "DEFAULT"

        def record_error() -> None:
            self._error_times.append(self._packet_time)

        for frame in decode_frames(self._container, self.stream, record_error, inspect_packet):
            time = time + frame_seconds if frame.time is None else frame.time - start_time
            yield _TimedFrame(time, frame)
