"""Streams of 16 kHz mono samples: resampling, downmixing, alignment with video, and windowing."""

from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np

RATE = 16000
# The standard downmix drops the LFE channel, even if it is the only one with a signal.
_DOWNMIX_OPTIONS = {"lfe_mix_level": "0.1"}

# These thresholds are heuristic.
_BLOCK_SECONDS = 2
_MAX_JITTER_SECONDS = 0.04  # A smaller timestamp error is not a gap.
_MAX_OVERLAP_SECONDS = 1.0  # A longer backward step starts a concatenated recording.
_MAX_AMPLITUDE = 1e5  # Above any valid sample, including floats scaled like 16-bit integers.
_MIN_POLARITY_CORRELATION = 0.5  # Below this, wide stereo would flip polarity between blocks.


def windows(
    blocks: Iterable[np.ndarray], length: int, hop: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (start sample, samples) for windows that together cover every sample.

    The last window may be shorter, and is omitted if the previous one covers it. Raises
    `ValueError` unless `hop` is between 1 and `length`.
    """
    if not 0 < hop <= length:
        raise ValueError(f"hop must be between 1 and the length ({length}), not {hop}")
    start = 0
    pending = np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) >= length:
            # Windows overlap, so a caller that scales one in place needs its own copy.
            yield start, pending[:length].copy()
            start, pending = start + hop, pending[hop:]
    if len(pending) > (length - hop if start else 0):
        yield start, pending


class SampleBuffer:
    """A forward-only buffer over `open_stream(start_sample)`, which the first read calls."""

    def __init__(self, open_stream: Callable[[int], Iterable[np.ndarray]]) -> None:
        self._open_stream, self._start, self._samples = open_stream, 0, np.zeros(0, np.float32)
        self._blocks: Iterator[np.ndarray] | None = None

    def read(self, start: int, end: int) -> np.ndarray:
        """Return samples `start` to `end`, and discard earlier ones. `start` must not decrease."""
        if self._blocks is None:
            self._blocks, self._start = iter(self._open_stream(start)), start
        chunks, position = [self._samples[start - self._start :]], self._start + len(self._samples)
        while position < end and (block := next(self._blocks, None)) is not None:
            if position + len(block) > start:
                chunks.append(block[max(start - position, 0) :])
            position += len(block)
        self._samples = np.concatenate(chunks)
        self._start = position - len(self._samples)
        return self._samples[: end - start]


def resample_frames(
    frames: Iterable[av.AudioFrame], start_time: float | None, start_sample: int
) -> Iterator[np.ndarray]:
    """Yield mono blocks from `start_sample` on, where sample i is i / RATE s after `start_time`.

    Gaps become silence. If `start_time` is None, timestamps are ignored and there are no gaps.
    """
    position = start_sample
    for block_start, block in _resample_segments(frames, start_time):
        while position < block_start:
            silence = np.zeros(min(block_start - position, _BLOCK_SECONDS * RATE), np.float32)
            position += len(silence)
            yield silence
        if len(new_samples := block[position - block_start :]):
            position += len(new_samples)
            yield new_samples


def _resample_segments(
    frames: Iterable[av.AudioFrame], start_time: float | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (start sample, block), with a new resampler after each gap or format change."""
    resampler = None
    expected_time = 0.0
    for frame in frames:
        time = frame.time
        gap = 0.0 if time is None or start_time is None else time - start_time - expected_time
        if resampler and start_time is not None and gap < -_MAX_OVERLAP_SECONDS:
            start_time, gap = start_time + gap, 0.0
        if resampler is None or abs(gap) > _MAX_JITTER_SECONDS or not resampler.add_frame(frame):
            if resampler:
                yield from resampler.drain_queue(flush=True)
            expected_time += gap
            resampler = _SegmentResampler(frame, round(expected_time * RATE))
        elif resampler.queue.samples >= resampler.block_size:
            yield from resampler.drain_queue()
        expected_time += frame.samples / frame.sample_rate
    if resampler:
        yield from resampler.drain_queue(flush=True)


class _SegmentResampler:
    """A resampler for contiguous frames of one format. It queues them, since batches are faster."""

    def __init__(self, first_frame: av.AudioFrame, start_sample: int) -> None:
        self.queue = av.AudioFifo()
        self.block_size = _BLOCK_SECONDS * first_frame.sample_rate
        self._position = start_sample
        self._polarities = np.ones(1, np.float32)
        # Recorders' floating-point files exceed full scale without distortion.
        self._clip_level = _MAX_AMPLITUDE if first_frame.format.name in ("flt", "dbl") else 1
        # Surround sound is downmixed to stereo at the standard levels, if its layout is specified.
        layout = first_frame.layout
        is_surround = layout.nb_channels > 2 and layout.channels[0].name == "FL"
        self._resampler = av.AudioResampler(
            "flt", "stereo" if is_surround else None, RATE, options=_DOWNMIX_OPTIONS, threads=1
        )
        self.add_frame(first_frame)

    def add_frame(self, frame: av.AudioFrame) -> bool:
        """Queue `frame` and return True, or return False if its format differs."""
        frame.pts = None  # AudioFifo rejects any timestamp jitter.
        try:
            self.queue.write(frame)
        except ValueError:
            return False
        return True

    def drain_queue(self, flush: bool = False) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (start sample, block) for the queued frames. `flush` ends the segment."""
        queued = self.queue.read()
        frames = self._resampler.resample(queued) if queued else []
        if flush:
            frames += self._resampler.resample(None)
        for frame in filter(None, frames):
            block = self._downmix_channels(frame.to_ndarray().reshape(frame.samples, -1))
            yield self._position, block
            self._position += len(block)

    def _downmix_channels(self, samples: np.ndarray) -> np.ndarray:
        """Average [samples, channels], inverting channels in opposite phase to the loudest."""
        samples = np.where(np.abs(samples) < _MAX_AMPLITUDE, samples, 0)
        channels = samples.clip(-self._clip_level, self._clip_level).T.copy()
        powers = np.einsum("ci,ci->c", channels, channels)
        loudest = powers.argmax()
        cross_terms = 2 * np.einsum("ci,i->c", channels, channels[loudest])
        is_correlated = np.abs(cross_terms) > _MIN_POLARITY_CORRELATION * (powers + powers[loudest])
        signs = np.broadcast_to(self._polarities, len(channels))
        self._polarities = np.where(is_correlated, signs[loudest] * np.sign(cross_terms), signs)
        return np.einsum("c,ci->i", self._polarities, channels) / len(channels)
