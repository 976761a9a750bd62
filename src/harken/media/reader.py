"""`Media`: the metadata, audio samples and video frames of one file."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import av
import numpy as np
from PIL import Image

from harken.errors import MediaError
from harken.media import limits
from harken.media.audio import RATE, resample_frames
from harken.media.container import (
    NOT_MEDIA_ERROR,
    decode_frames,
    get_start_time,
    open_container,
    seek_keyframe,
    select_audio_stream,
    select_video_stream,
)
from harken.media.duration import TOO_LONG_ERROR, Measurement, get_header_seconds, measure_duration
from harken.media.images import PILLOW_ERRORS, Frame, convert_frame, probe_still_image
from harken.media.integrity import ELEMENTARY_AUDIO_FORMATS, HoleDetector
from harken.media.sources import MediaSource, ReopenableSource
from harken.media.video import VideoCursor

# In other formats, FFmpeg estimates the timestamps after a seek.
_EXACT_SEEK_FORMATS = {"mp4", "matroska", "wav", "flac"}
PREROLL_SECONDS = 2.0  # Heuristic: the audio that a decoder needs to converge after a seek.
_MAX_STILL_SECONDS = 0.11  # FFmpeg gives a picture one frame: 0.04 s, or 0.1 s in a GIF.
_MAX_IGNORED_DECODE_ERRORS = 1  # A single error is usually a tag at the end of an MP3.
_AUDIO_ERROR = "has sound that cannot be decoded. Check that it plays, or convert it to MP4."
_VIDEO_ERROR = (
    f"has a picture that cannot be decoded, or is over {limits.MAX_MEGAPIXELS} megapixels. "
    "Check that it plays, or convert it to MP4 or JPEG."
)

type FrameRenderer = Callable[[int | None], Image.Image]
"""Returns a frame as an image with at most the given longest side, or raises `MediaError`."""


class Media:
    """A video, an audio file or a still image. Each read reopens it, so it is thread-safe."""

    def __init__(
        self, source: MediaSource, track: int | None = None, *, log_warnings: bool = True
    ) -> None:
        """Open `source`, or raise `MediaError`.

        `track` counts the audio tracks from 1; None selects the file's default track.
        `log_warnings` also sends each entry of `warnings` to the `harken` logger.
        """
        self._source = ReopenableSource(source, log_warnings=log_warnings)
        self.warnings: list[str] = self._source.warnings
        """One sentence, without the file's name, per part that the reads so far had to omit."""
        self.name, self.content, self.track = self._source.name, self._source.content, track
        with open_container(self._source) as container:
            self._still_image = probe_still_image(self._source, container)
            audio, video = select_audio_stream(container, track), select_video_stream(container)
            self.audio_track_count: int = len(container.streams.audio)
            if track is not None and audio is None:
                problem = f"has no audio track {track}: it has {self.audio_track_count}."
                raise self.create_error(problem)
            self.selected_track: int | None = (
                container.streams.audio.index(audio) + 1 if audio else None
            )
            """The 1-based index of the audio track that `sound` decodes, or None without audio."""
            self.has_audio, self.has_video = audio is not None, video is not None
            sample_rate = audio.codec_context.sample_rate if audio and audio.codec_context else 0
            decoder = video.codec_context if video else None
            pixel_count = decoder.width * decoder.height if decoder else 0
            self.header_seconds = get_header_seconds(container)
            """An estimate of `duration` that costs nothing. It can be wrong, or 0."""
        if self._still_image:
            pixel_count = self._still_image.pixel_count
            if (page_count := self._still_image.page_count) > 1:
                self._source.add_warning(f"Only one of the file's {page_count} images was read.")
        if pixel_count > limits.MAX_PIXELS:
            problem = f"is over the limit of {limits.MAX_MEGAPIXELS} megapixels. Scale it down."
            raise self.create_error(problem)
        if sample_rate > limits.MAX_SAMPLE_RATE:
            problem = f"is sampled above the limit of {limits.MAX_SAMPLE_RATE} Hz. Resample it."
            raise self.create_error(problem)
        if not (sample_rate or pixel_count):
            raise self.create_error(_VIDEO_ERROR if self.has_video else NOT_MEDIA_ERROR)
        if self.header_seconds > limits.MAX_SECONDS:
            _ = self.duration  # Raises only if the packets confirm the header.

    def check_unchanged(self) -> None:
        """Raise `MediaError` if the file shrank or was edited. Add a warning if it only grew."""
        self._source.check_unchanged()

    def has_grown(self) -> bool:
        """Return whether bytes were appended after opening. This object never reads them."""
        return self._source.has_grown()

    def create_error(self, problem: str) -> MediaError:
        """Return a one-line `MediaError` of the file's name followed by `problem`."""
        return self._source.create_error(problem)

    @property
    def duration(self) -> float:
        """Seconds to the end of the audio or the video, whichever is later."""
        return self._measurement.seconds

    @property
    def is_still(self) -> bool:
        """Whether the file is one picture without audio."""
        return not self.has_audio and (
            bool(self._still_image) or self.duration < _MAX_STILL_SECONDS
        )

    @property
    def is_seekable(self) -> bool:
        """Whether a timestamp denotes one position, unlike in concatenated recordings."""
        return self._measurement.is_seekable

    @cached_property
    def _measurement(self) -> Measurement:
        return measure_duration(self._source)

    def sound(self, start_sample: int = 0) -> Iterator[np.ndarray]:
        """Yield float32 mono blocks from `start_sample` on. Sample i plays at i / RATE s.

        Raises `MediaError` if no audio decodes, or if the file is too long or has changed.
        """
        if not self.has_audio:
            return
        measurement = self._measurement  # Rejects an overlong file, and reports a truncated one.
        position, error_count = start_sample, 0

        def count_error() -> None:
            nonlocal error_count
            error_count += 1

        with self._source.open_byte_range() as content, open_container(self._source) as container:
            stream = select_audio_stream(container, self.track)
            assert stream is not None
            if self.can_seek_audio(start_sample / RATE):
                seek_keyframe(container, stream, start_sample / RATE - PREROLL_SECONDS)
            hole_detector = HoleDetector(content)
            has_timestamps = container.format.name not in ELEMENTARY_AUDIO_FORMATS
            frames = decode_frames(container, stream, count_error, hole_detector.add_packet)
            # Raw AAC has no timestamps, and FFmpeg's estimates are wrong after a rate change.
            start_time = None if container.format.name == "aac" else get_start_time(container)
            try:
                for block in resample_frames(frames, start_time, start_sample):
                    position += len(block)
                    if position > limits.MAX_SECONDS * RATE:
                        raise self.create_error(TOO_LONG_ERROR)
                    self.check_unchanged()
                    yield block
            except av.FFmpegError as error:
                raise self.create_error(_AUDIO_ERROR) from error
        if error_count and not position:
            raise self.create_error(_AUDIO_ERROR)
        # Zero padding also causes decode errors, but has its own warning.
        is_corrupt = error_count > _MAX_IGNORED_DECODE_ERRORS and not measurement.is_zero_padded
        if hole_detector.has_hole or is_corrupt:
            shift = "" if has_timestamps else ", so later times are early, as in a player"
            self._source.add_warning(
                f"The audio is damaged: the parts that do not decode were skipped{shift}."
            )

    def can_seek_audio(self, time: float, *, exact: bool = True) -> bool:
        """Return whether a trial seek lands before `time`. A wrong index makes it overshoot.

        Unless `exact` is true, the timestamps after the seek may be FFmpeg's estimates.
        """
        if time <= PREROLL_SECONDS:
            return False
        with open_container(self._source) as container:
            stream = select_audio_stream(container, self.track)
            is_exact = _EXACT_SEEK_FORMATS.intersection(container.format.name.split(","))
            if not (stream and (is_exact or (not exact and self._measurement.is_seekable))):
                return False
            if not seek_keyframe(container, stream, time - PREROLL_SECONDS):
                return False
            frame = next(decode_frames(container, stream), None)
            start_time = get_start_time(container)
            return bool(frame and frame.time is not None and frame.time - start_time < time)

    def frames(self, times: Sequence[float], longest_side: int | None = None) -> list[Frame]:
        """Return the distinct frames displayed at `times`, in time order, or raise `MediaError`."""
        return [Frame(time, render(longest_side)) for time, render in self.scan_frames(times)]

    def scan_frames(self, times: Sequence[float]) -> Iterator[tuple[float, FrameRenderer]]:
        """Yield the start time and the renderer of each frame that `frames` would return."""
        if not self.has_video or not len(times):
            return
        measurement = self._measurement  # Rejects an overlong file, and reports a truncated one.
        if self._still_image:
            yield 0.0, partial(self._render_image, self._still_image.decode_image)
            return
        yielded_times = set()
        with VideoCursor(self._source, measurement.is_seekable) as cursor:
            for requested_time in sorted(times):
                timed_frame = cursor.read_frame(min(requested_time, measurement.seconds))
                if timed_frame is None:
                    raise self.create_error(_VIDEO_ERROR)
                time, frame = timed_frame
                if time not in yielded_times:
                    yielded_times.add(time)
                    convert = partial(convert_frame, frame, cursor.stream.sample_aspect_ratio)
                    yield max(0.0, time), partial(self._render_image, convert)

    def _render_image(self, render: FrameRenderer, longest_side: int | None) -> Image.Image:
        try:
            return render(longest_side)
        except (av.FFmpegError, *PILLOW_ERRORS) as error:
            raise self.create_error(_VIDEO_ERROR) from error
