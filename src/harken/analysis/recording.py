"""A recording's sound events, transcript, frames and on-screen text, computed on demand."""

import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count

import numpy as np

from harken.analysis.analysers import Analysers, LazySoundClassifier
from harken.analysis.file_cache import FileCache
from harken.analysis.ocr.engine import OCR_IMAGE_SIZE
from harken.analysis.ocr.layout import TextLine, merge_frames
from harken.analysis.sound.detection import ScoredWindow, assemble_soundtrack, classify_windows
from harken.analysis.sound.embedding import SEGMENT_DTYPE
from harken.analysis.sound.enrollment.prototypes import add_enrolled_scores
from harken.analysis.sound.enrollment.store import StoredSound, list_sounds
from harken.analysis.sound.soundtrack import Soundtrack
from harken.analysis.spans import FULL_SPAN, Span
from harken.analysis.speech.segments import find_main_language
from harken.analysis.time_steps import HOP_STEPS, OVERLAP_STEPS, STEP_SAMPLES, STEP_SECONDS
from harken.analysis.tracks import select_track
from harken.analysis.transcription import deserialize_segments, serialize_segments, transcribe_span
from harken.analysis.visual.encoder import select_frames
from harken.analysis.visual.sampling import sample_time_grid, select_changed_times
from harken.analysis.visual.siglip import SIGLIP_IMAGE_SIZE
from harken.cache import DISABLED_CACHE, CacheEntry, DiskCache
from harken.formats.timestamps import format_timestamp
from harken.locking import locked_cached_property
from harken.media import RATE, Media, SampleBuffer, format_media_error
from harken.progress import report_progress
from harken.records import INDISTINCT_SPEECH, Hearing, OcrText, Speech

# All values are heuristic.
_CHUNK_STEPS = 8 * HOP_STEPS  # 75 s. Each chunk is cached, so that a cancelled run loses little.
_MAX_SHARED_SECONDS = 1200  # Their samples take 77 MB.
_MAX_LISTED_TIMES = 3  # In a warning.
_TRANSCRIPT_MARGIN_SECONDS = 8  # Transcribed around a span, so that its sentences are complete.
_MAX_BLACK_LEVEL = 24  # The brightest pixel value of a black screen, out of 255.
_FRAMES_PER_CHUNK = 8  # For OCR and frame embeddings. Each chunk is cached.
_OCR_INTERVAL_SECONDS, _MAX_SCANNED_FRAMES, _MAX_OCR_FRAMES = 1, 512, 64
_EMBEDDING_INTERVAL_SECONDS, _MAX_EMBEDDED_FRAMES = 2, 256


@dataclass(frozen=True, eq=False)
class FrameFeatures:
    """The vision encoder's output for the distinct frames at `times`."""

    times: tuple[float, ...]
    features: np.ndarray


class Recording:
    """A file, or a span of it. Times always count from the start of the file."""

    def __init__(
        self, analysis: FileAnalysis, span: Span = FULL_SPAN, requested_span: Span = FULL_SPAN
    ) -> None:
        self.analysis, self.media, self.name = analysis, analysis.media, analysis.name
        self.span, self.requested_span = span, requested_span
        """Unlike `span`, it keeps an end beyond the duration, which a growing file can reach."""
        self._enrolled_soundtrack: tuple[list[StoredSound], Soundtrack] | None = None

    @property
    def extent(self) -> Span:
        """The span, with a finite end."""
        return self.span.intersect(Span(0.0, self.media.duration))

    def reopen(self) -> Recording:
        """Return the same requested span of the file as it is now. Raise `MediaError`."""
        previous = self.analysis
        source = Media(self.media.content, previous.source.track, log_warnings=False)
        analysis = FileAnalysis(source, previous.analysers, previous.disk_cache, self.name)
        return Recording(analysis).select_span(self.requested_span)

    def select_span(self, span: Span) -> Recording:
        """Return the part within `span`. Raise `MediaError` if it starts after the file ends."""
        if span == FULL_SPAN:
            return self
        if span.start and span.start >= self.media.duration:
            end, start = format_timestamp(self.media.duration), format_timestamp(span.start)
            problem = f"ends at {end}, before the start of {start}."
            raise self.media.create_error(" ".join([problem, *self.analysis.get_omissions()]))
        requested_span = span.intersect(self.requested_span)
        if self.media.duration <= span.end < math.inf:
            span = Span(span.start)
        if requested_span == self.requested_span:
            return self
        return Recording(self.analysis, span.intersect(self.span), requested_span)

    def detect_sounds(self) -> Soundtrack:
        """Return the span's sound events, enrolled ones included. Raise `MediaError`."""
        if not (sounds := list_sounds()):
            return self._soundtrack
        if not (memo := self._enrolled_soundtrack) or memo[0] != sounds:
            prototypes = self.analysis.analysers.sound_registry.load_prototypes()
            segments = self.analysis.embed_sounds(self.span)
            soundtrack = add_enrolled_scores(self._soundtrack, segments, prototypes)
            memo = self._enrolled_soundtrack = sounds, soundtrack
        return memo[1]

    def transcribe(self) -> tuple[list[Speech], str | None]:
        """Return the span's memoised speech segments and main language. Raise `MediaError`.

        Speech that could not be transcribed has no segment, but adds a warning to `analysis`.
        """
        segments = [item for item in self._transcript if item.text != INDISTINCT_SPEECH]
        self.analysis.speech_warning = _describe_indistinct_speech(self._transcript)
        return segments, find_main_language(segments)

    def read_screen_text(self) -> list[OcrText]:
        """Return the span's memoised on-screen paragraphs in time order. Raise `MediaError`."""
        return self._screen_text

    def rank_frames(self, query: str) -> list[tuple[float, float]]:
        """Return (time, SigLIP's cosine similarity to `query`), best first. Raise `MediaError`."""
        if not self.media.has_video:
            return []
        grid = sample_time_grid(self.extent, _EMBEDDING_INTERVAL_SECONDS, _MAX_EMBEDDED_FRAMES)
        times, embeddings = self.analysis.embed_frames(grid)
        scores = (
            embeddings @ self.analysis.analysers.siglip_text_encoder.model.embed_texts([query])[0]
        )
        clipped_times = [max(time, self.span.start) for time in times]
        return sorted(zip(clipped_times, scores.tolist(), strict=True), key=lambda pair: -pair[1])

    def is_black(self, times: tuple[float, ...]) -> bool:
        """Return whether the screen is black at all `times`."""
        # Duplicate frames are dropped, so only a static picture is decoded again.
        if len(frame_times := self.analysis.encode_frames(times).times) > 1:
            return False

        def measure_frame() -> CacheEntry:
            [frame] = self.media.frames(frame_times, longest_side=256)
            return {"black": bool(np.asarray(frame.image).max() <= _MAX_BLACK_LEVEL)}

        return self.analysis.memoize_entry(measure_frame, "black", frame_times)["black"]

    def listen(self, *, speech: bool) -> Hearing:
        """Return the sound events and, if `speech` is true, the transcript. Raise `MediaError`."""
        with self.analysis.share_samples(self.span) if speech else nullcontext():
            soundtrack = self.detect_sounds()
            language = self.transcribe()[1] if speech else None
        return Hearing(
            self.name,
            round(self.media.duration, 3),
            self.media.has_audio,
            soundtrack.events,
            list(self._transcript) if speech else [],
            soundtrack.scores,
            language,
            warnings=self.analysis.report_warnings(),
        )

    @locked_cached_property
    def _soundtrack(self) -> Soundtrack:
        return self.analysis.detect_sounds(self.span, self.analysis.analysers.sound_classifier)

    @locked_cached_property
    def _screen_text(self) -> list[OcrText]:
        if not self.media.has_video:
            return []
        grid = sample_time_grid(self.extent, _OCR_INTERVAL_SECONDS, _MAX_SCANNED_FRAMES)
        frames = self.analysis.recognise_text(grid)
        return merge_frames((max(time, self.span.start), lines) for time, lines in frames)

    @locked_cached_property
    def _transcript(self) -> list[Speech]:
        segments = self.analysis.transcribe(self.span.widen(_TRANSCRIPT_MARGIN_SECONDS))
        return self.span.clip_segments(segments)


class _SharedSamples:
    """The samples of `media`, decoded on first use and kept in memory."""

    def __init__(self, media: Media) -> None:
        self._media = media

    @locked_cached_property
    def _blocks(self) -> list[np.ndarray]:
        return list(self._media.sound())

    def sound(self, start_sample: int) -> Iterator[np.ndarray]:
        position = 0
        for block in self._blocks:
            if position + len(block) > start_sample:
                yield block[max(start_sample - position, 0) :]
            position += len(block)


class FileAnalysis:
    """The results and warnings that all spans of one file share. A cancelled run can resume."""

    def __init__(self, source: Media, analysers: Analysers, cache: DiskCache, name: str) -> None:
        self.source, self.analysers, self.disk_cache, self.name = source, analysers, cache, name
        self._cache = FileCache(source.content, cache)
        if source.has_grown():  # The hash would cover bytes that `source` does not read.
            self._cache = FileCache(source.content, DISABLED_CACHE)
        self.track_selection = select_track(source, self._cache)
        self.media = self.track_selection.media
        self.logged_warnings: set[str] = set()
        self.speech_warning: str | None = None
        """The sentence on the indistinct speech in the span that was last transcribed."""
        self._shared_samples: _SharedSamples | None = None
        self._cached_omissions: dict[str, None] = {}
        self._entries: dict[tuple[object, ...], CacheEntry] = {}
        self._frame_features: dict[tuple[float, ...], FrameFeatures] = {}

    def get_or_compute(self, compute: Callable[[], CacheEntry], *key: object) -> CacheEntry:
        """Return the disk cache's entry for `key`, or else cache the result of `compute`."""
        return self._read_cache(*key) or self._write_cache(compute(), *key)

    def memoize_entry(self, compute: Callable[[], CacheEntry], *key: object) -> CacheEntry:
        """Return what `get_or_compute` does for the selected track, and retain it in memory."""
        return self._get_entry(*key) or self._put_entry(compute(), *key)

    def get_omissions(self) -> list[str]:
        """Return name-free sentences on what this run, or a cached one, could not read."""
        _ = self.media.duration  # Detects truncation.
        if self.media.has_grown():
            self.media.check_unchanged()  # Adds the warning.
        return deduplicate_warnings([*self.media.warnings, *self._cached_omissions])

    def report_warnings(self) -> list[str]:
        """Return a record's `warnings`, and log those that have not been logged for this file."""
        sentences = filter(
            None, [*self.get_omissions(), self.track_selection.warning, self.speech_warning]
        )
        warnings = [format_warning(self.name, sentence) for sentence in sentences]
        for warning in warnings:
            if warning not in self.logged_warnings:
                self.logged_warnings.add(warning)
                logging.getLogger("harken").warning(warning)
        return warnings

    def detect_sounds(self, span: Span, classifier: LazySoundClassifier) -> Soundtrack:
        """Return the events of the classifier's own labels in `span`."""
        chunks = self._classify_chunks(span, classifier)
        windows = [
            (step + offset, chunk[str(offset)])
            for step, chunk in chunks.items()
            for offset in chunk["windows"]
        ]
        end = min(_get_chunk_end(*chunks.popitem()), span.end)
        return assemble_soundtrack(classifier.vocabulary, windows, end, _get_first_step(span))

    def embed_sounds(self, span: Span) -> np.ndarray:
        """Return the SEGMENT_DTYPE rows of the chunks that cover `span`."""
        chunks = self._classify_chunks(span, self.analysers.sound_embedder).values()
        return np.concatenate([chunk["segments"] for chunk in chunks]).view(SEGMENT_DTYPE)

    def _classify_chunks(
        self, span: Span, classifier: LazySoundClassifier
    ) -> dict[int, CacheEntry]:
        """Return the chunks that cover `span` by first step, classifying those not cached."""
        first_step = max(_get_first_step(span) - OVERLAP_STEPS, 0) // _CHUNK_STEPS * _CHUNK_STEPS
        duration = min(span.end, self.media.duration) - span.start
        buffer, chunks, has_classified = SampleBuffer(self._open_samples), {}, False

        def report_time(time: float) -> None:
            report_progress("Listening", time - span.start, duration)

        for step in count(first_step, _CHUNK_STEPS):
            key = ("sound", classifier.fingerprint, step)
            if (chunk := self._get_entry(*key)) is None:
                has_classified = True
                report_time(step * STEP_SECONDS)
                entry = _classify_chunk(buffer, step, classifier, report_time)
                chunk = self._put_entry(entry, *key)
            chunks[step] = chunk
            end = min(_get_chunk_end(step, chunk), span.end)
            if end <= (step + _CHUNK_STEPS) * STEP_SAMPLES / RATE:
                break
        if has_classified:
            report_progress("Listening", 1)
        return chunks

    def transcribe(self, span: Span) -> list[Speech]:
        """Return segments that cover `span`, including those with the text INDISTINCT_SPEECH."""
        if not self.media.has_audio:
            return []
        key = self.analysers.transcription_key
        # A span's own transcript has priority, so that its words never change between runs.
        if entry := self._get_entry(*key, *span) or self._get_entry(*key, *FULL_SPAN):
            return deserialize_segments(entry)
        with self.share_samples(span):
            segments = transcribe_span(self._open_samples, span, self.analysers, self.memoize_entry)
        self._put_entry(serialize_segments(segments), *key, *span)
        return segments

    @contextmanager
    def share_samples(self, span: Span) -> Generator[None]:
        """Within the block, decode a whole short file only once. Others are streamed each time."""
        if self._shared_samples or span != FULL_SPAN or self.media.duration > _MAX_SHARED_SECONDS:
            yield
            return
        self._shared_samples = _SharedSamples(self.media)
        try:
            yield
        finally:
            self._shared_samples = None

    def _open_samples(self, start_sample: int) -> Iterator[np.ndarray]:
        return (self._shared_samples or self.media).sound(start_sample)

    def encode_frames(self, times: tuple[float, ...]) -> FrameFeatures:
        """Return the vision encoder's features for the frames at `times`."""
        encoder = self.analysers.vision_encoder

        def run_encoder() -> CacheEntry:
            report_progress("Looking", 0)
            frames = select_frames(self.media, times)
            features = encoder.model.encode_images([frame.image for frame in frames])
            return {"times": [frame.time for frame in frames], "features": features}

        if (result := self._frame_features.get(times)) is None:
            entry = self.get_or_compute(run_encoder, "frames", encoder.fingerprint, times)
            result = FrameFeatures(tuple(entry["times"]), entry["features"])
            # Only the last two are retained, because callers attach large prefix caches to them.
            self._frame_features = dict([*list(self._frame_features.items())[-1:], (times, result)])
        return result

    def embed_frames(self, times: Sequence[float]) -> tuple[list[float], np.ndarray]:
        """Return the times and SigLIP embeddings of the distinct frames at non-empty `times`."""
        encoder = self.analysers.siglip_image_encoder

        def embed_chunk(chunk: Sequence[float]) -> CacheEntry:
            frames = select_frames(self.media, chunk, 2 * SIGLIP_IMAGE_SIZE)
            embeddings = np.stack([encoder.model.embed_image(frame.image) for frame in frames])
            return {"times": [frame.time for frame in frames], "embeddings": embeddings}

        entries = self._process_chunks("Indexing frames", embed_chunk, times, encoder.fingerprint)
        frame_times = [time for entry in entries for time in entry["times"]]
        return frame_times, np.concatenate([entry["embeddings"] for entry in entries])

    def recognise_text(self, times: tuple[float, ...]) -> list[tuple[float, list[TextLine]]]:
        """Return the time and the lines of text of those frames at `times` that changed most."""
        engine = self.analysers.ocr_engine

        def scan_frames() -> CacheEntry:
            return {"times": select_changed_times(self.media, times, _MAX_OCR_FRAMES)}

        def read_chunk(chunk: Sequence[float]) -> CacheEntry:
            frames = self.media.frames(chunk, OCR_IMAGE_SIZE)
            lines = engine.model.read_images(frame.image for frame in frames)
            return {"frames": list(zip([frame.time for frame in frames], lines, strict=True))}

        changed_times = self.memoize_entry(scan_frames, "changes", times)["times"]
        entries = self._process_chunks(
            "Reading text", read_chunk, changed_times, engine.fingerprint
        )
        return [
            (time, [TextLine(*values) for values in lines])
            for entry in entries
            for time, lines in entry["frames"]
        ]

    def _process_chunks(
        self,
        stage: str,
        compute: Callable[[Sequence[float]], CacheEntry],
        times: Sequence[float],
        fingerprint: str,
    ) -> list[CacheEntry]:
        """Return `compute(chunk)` for each chunk of `times`, cached under `fingerprint`."""
        entries = []
        for start in range(0, len(times), _FRAMES_PER_CHUNK):
            chunk = tuple(times[start : start + _FRAMES_PER_CHUNK])
            if (entry := self._get_entry(fingerprint, chunk)) is None:
                report_progress(stage, start, len(times))
                entry = self._put_entry(compute(chunk), fingerprint, chunk)
                report_progress(stage, start + len(chunk), len(times))
            entries.append(entry)
        return entries

    def _get_entry(self, *key: object) -> CacheEntry | None:
        return self._entries.get(key) or self._read_cache(self.media.track, *key)

    def _put_entry(self, entry: CacheEntry, *key: object) -> CacheEntry:
        self._entries[key] = entry
        return self._write_cache(entry, self.media.track, *key)

    def _read_cache(self, *key: object) -> CacheEntry | None:
        if (entry := self._cache.get(*key)) is not None:
            self._cached_omissions |= dict.fromkeys(entry["omissions"])
        return entry

    def _write_cache(self, entry: CacheEntry, *key: object) -> CacheEntry:
        self._cache.put(entry := {**entry, "omissions": self.get_omissions()}, *key)
        return entry


def deduplicate_warnings(sentences: Iterable[str]) -> list[str]:
    """Return one of `sentences` for each fault.

    Reads from different offsets report the same fault with different figures after the colon.
    """
    return list({sentence.partition(":")[0]: sentence for sentence in sentences}.values())


def format_warning(name: str, sentence: str) -> str:
    """Return `sentence` prefixed with the file name `name`, as one line."""
    return f"{format_media_error(name, '').removesuffix(' ')}: {sentence}"


def _describe_indistinct_speech(segments: Sequence[Speech]) -> str | None:
    starts = [format_timestamp(item.start) for item in segments if item.text == INDISTINCT_SPEECH]
    if not (times := list(dict.fromkeys(starts))):
        return None
    other_count = len(times) - _MAX_LISTED_TIMES
    suffix = f" and {other_count} more" if other_count > 0 else ""
    return f"The speech at {', '.join(times[:_MAX_LISTED_TIMES])}{suffix} could not be made out."


def _get_first_step(span: Span) -> int:
    return math.ceil(round(span.start / STEP_SECONDS, 6))


def _get_chunk_end(step: int, chunk: CacheEntry) -> float:
    return (step * STEP_SAMPLES + chunk["samples"]) / RATE


def _classify_chunk(
    buffer: SampleBuffer,
    step: int,
    classifier: LazySoundClassifier,
    report_time: Callable[[float], None],
) -> CacheEntry:
    samples = buffer.read(step * STEP_SAMPLES, (step + _CHUNK_STEPS + OVERLAP_STEPS) * STEP_SAMPLES)
    # The previous chunk has classified the overlap.
    has_new_samples = len(samples) > (OVERLAP_STEPS * STEP_SAMPLES if step else 0)
    windows: list[ScoredWindow] = []
    segments = np.empty(0, SEGMENT_DTYPE)
    if has_new_samples:
        windows, _, segments = classify_windows(
            [samples], classifier.model, lambda seconds: report_time(step * STEP_SECONDS + seconds)
        )
    segments["step"] += step
    return {
        "samples": len(samples),
        "segments": segments.view(np.uint8),
        "windows": [offset for offset, _ in windows],
        **{str(offset): step_scores for offset, step_scores in windows},
    }
