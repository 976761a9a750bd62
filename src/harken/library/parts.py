"""Analysing one modality of a file into a part of the index."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from harken.analysis.analysers import Analysers
from harken.analysis.ocr.tracking import TextTracker
from harken.analysis.recording import Recording
from harken.analysis.sound.detection import find_candidate_events
from harken.analysis.sound.soundtrack import Soundtrack
from harken.analysis.spans import Span
from harken.analysis.visual.shots import ShotEmbedder
from harken.cache import CacheEntry
from harken.errors import FormatError
from harken.files import compute_digest
from harken.formats.provenance import is_outdated_output, is_partial_output
from harken.formats.subtitle_reader import convert_events, read_subtitle_file
from harken.library.store import Entry, Part
from harken.library.vectors import pack_signs, quantize_vectors
from harken.media.subtitle_streams import read_subtitle_streams
from harken.progress import report_progress
from harken.records import SearchModality, Speech
from harken.runtime.hub import SENTENCE_ENCODER, SIGLIP, compute_model_fingerprint
from harken.runtime.text_embedding import TextEmbedder

# Increment a modality's version when its entries change without a change of model.
_VERSIONS = {"sound": 2, "speech": 1, "visual": 1, "ocr": 1}
_TEXT_WIDTH, _IMAGE_WIDTH = 384, 768  # Of MiniLM's and SigLIP's embeddings.
_SCAN_INTERVAL_SECONDS = 1  # Heuristic. A shorter shot can be missed.
_CHUNK_SECONDS = 300  # Heuristic. Each chunk of video is cached, so that a killed run loses little.
_MIN_FAINT_SCORE = 0.02  # On the development clips, lower scores no longer improve the ranking.
_TIMES = [("start", "<f4"), ("end", "<f4")]
_TEXT_RECORD = np.dtype([*_TIMES, ("code", "<u8", (_TEXT_WIDTH // 64,))])
RECORD_TYPES: dict[SearchModality, np.dtype] = {
    "sound": np.dtype([*_TIMES, ("label", "<u2"), ("score", "<f2")]),
    "speech": _TEXT_RECORD,
    "visual": np.dtype([*_TIMES, ("code", "<u8", (_IMAGE_WIDTH // 64,))]),
    "ocr": _TEXT_RECORD,
}
"""A part's data is an array of these. A "code" has the sign bits of its entry's vector."""


def compute_fingerprint(
    modality: SearchModality, analysers: Analysers, track: int | None, span: Span
) -> str:
    """Return a digest of the models and options on which a part of `modality` depends."""
    text_encoder = compute_model_fingerprint(SENTENCE_ENCODER)
    inputs: tuple[object, ...]
    match modality:
        case "sound":
            classifiers = analysers.sound_classifier, analysers.sound_embedder
            inputs = *(classifier.fingerprint for classifier in classifiers), track
        case "speech":
            inputs = *analysers.transcription_key, text_encoder, track
        case "visual":  # Without the device, so that an index built on a GPU serves a CPU.
            inputs = (compute_model_fingerprint(SIGLIP),)
        case "ocr":
            inputs = analysers.ocr_engine.fingerprint, text_encoder
    return compute_digest(_VERSIONS[modality], *inputs, *span)


class PartBuilder:
    """Builds the parts of `recording` for `modalities`. Shots and text share one decoding pass."""

    def __init__(
        self,
        recording: Recording,
        modalities: Sequence[SearchModality],
        sidecars: Sequence[str],
        embedder: TextEmbedder,
        content_sha256: str = "",
    ) -> None:
        self._recording, self._sidecars, self._embedder = recording, sidecars, embedder
        self._content_sha256 = content_sha256
        self._has_shots, self._has_text = "visual" in modalities, "ocr" in modalities
        self._subtitle_warnings: list[str] = []

    def build_part(self, modality: SearchModality) -> Part:
        """Return the part for `modality`, with notes on what was not read. Raise `MediaError`."""
        analysis, warnings = self._recording.analysis, list[str | None]()
        match modality:
            case "sound":
                part = self._build_sound_part()
                warnings = [analysis.track_selection.warning]
            case "speech":
                part = build_text_part(self._read_speech(), self._embedder)
                warnings += self._subtitle_warnings
            case "visual":
                part = self._build_visual_part()
            case "ocr":
                rows = (row for chunk in self._video_chunks for row in chunk["paragraphs"])
                part = build_text_part([Speech(*row) for row in rows], self._embedder)
        notes = {"omissions": analysis.get_omissions(), "warnings": list(filter(None, warnings))}
        part.notes = {name: sentences for name, sentences in notes.items() if sentences}
        if modality == "speech" and analysis.speech_warning:
            part.notes["has_indistinct_speech"] = True
        return part

    def _build_sound_part(self) -> Part:
        if not self._recording.media.has_audio:
            return Part()
        analysis, span = self._recording.analysis, self._recording.span
        soundtrack = analysis.detect_sounds(span, analysis.analysers.sound_classifier)
        events = find_candidate_events(soundtrack)
        faint_events = _find_faint_events(soundtrack, events[:, 0])
        labels, starts, ends, scores = np.concatenate([events, faint_events]).T
        records = np.rec.fromarrays([starts, ends, labels, scores], RECORD_TYPES["sound"])
        # The embeddings let a sound that is enrolled later be found without decoding the file.
        return Part(records.tobytes(), [Entry(analysis.embed_sounds(span).tobytes())])

    def _read_speech(self) -> list[Speech]:
        """Return the sidecars' speech, or else the embedded subtitles', or else a transcript.

        Sidecars that Harken made from a span, a track or a translation only add to the others.
        """
        recording = self._recording
        if recording.media.is_still:
            return []
        segments: list[Speech] = []
        extra_segments: list[Speech] = []
        for path in map(Path, self._sidecars):
            try:
                sidecar_segments = read_subtitle_file(path)
            except FormatError as error:
                self._subtitle_warnings.append(f"{error} It was not searched.")
                continue
            if is_outdated_output(path, self._content_sha256):
                continue
            (extra_segments if is_partial_output(path) else segments).extend(sidecar_segments)
        if not segments and recording.analysis.source.track is None:
            segments = convert_events(read_subtitle_streams(recording.media))
        if not segments and recording.media.has_audio:
            segments = recording.transcribe()[0]
        return [*segments, *extra_segments]

    def _build_visual_part(self) -> Part:
        if not (chunks := self._video_chunks):
            return Part()
        starts = [time for chunk in chunks for time in chunk["shot_starts"]]
        vectors = np.concatenate([chunk["embeddings"] for chunk in chunks])
        return build_visual_part(starts, self._recording.extent.end, vectors)

    @cached_property
    def _video_chunks(self) -> list[CacheEntry]:
        if not self._recording.media.has_video:
            return []
        analysis, (start, end) = self._recording.analysis, self._recording.extent
        key = (
            self._has_shots and (_VERSIONS["visual"], compute_model_fingerprint(SIGLIP)),
            self._has_text and (_VERSIONS["ocr"], analysis.analysers.ocr_engine.fingerprint),
        )
        chunks = []
        for index in range(max(math.ceil((end - start) / _CHUNK_SECONDS), 1)):
            chunk_start = start + index * _CHUNK_SECONDS
            span = Span(chunk_start, min(chunk_start + _CHUNK_SECONDS, end))
            chunks.append(analysis.get_or_compute(partial(self._scan_video, span), *key, *span))
        report_progress("Looking", 1)
        return chunks

    def _scan_video(self, span: Span) -> CacheEntry:
        analysers, extent = self._recording.analysis.analysers, self._recording.extent
        shots = ShotEmbedder(analysers.siglip_image_encoder.model) if self._has_shots else None
        tracker = TextTracker(analysers.ocr_engine.model) if self._has_text else None
        # Half an interval skips the black frame of a fade-in.
        times = np.arange(span.start + _SCAN_INTERVAL_SECONDS / 2, span.end, _SCAN_INTERVAL_SECONDS)
        frames = self._recording.media.scan_frames(times.tolist() or [span.start])
        for index, (time, render) in enumerate(frames):
            report_progress("Looking", time - extent.start, extent.end - extent.start)
            for consumer in (shots, tracker):
                if consumer:
                    consumer.add_frame(time if index else span.start, render)
        return {
            "shot_starts": shots.start_times if shots else [],
            "embeddings": np.stack(shots.embeddings) if shots else None,
            "paragraphs": tracker.get_paragraphs(span.end) if tracker else [],
        }


def build_text_part(segments: Sequence[Speech], embedder: TextEmbedder) -> Part:
    """Return the part for timed text, which is speech or on-screen paragraphs."""
    if not segments:
        return Part()
    vectors = embedder([segment.text for segment in segments])
    entries = [
        Entry(vector.tobytes(), segment.text, _pack_word_times(segment))
        for segment, vector in zip(segments, quantize_vectors(vectors), strict=True)
    ]
    times = zip(*((segment.start, segment.end) for segment in segments), strict=True)
    return Part(np.rec.fromarrays([*times, pack_signs(vectors)], _TEXT_RECORD).tobytes(), entries)


def build_visual_part(starts: Sequence[float], end: float, vectors: np.ndarray) -> Part:
    """Return the part for consecutive shots with the embeddings `vectors`."""
    columns = [np.array(starts), np.array([*starts[1:], end]), pack_signs(vectors)]
    entries = [Entry(vector.tobytes()) for vector in quantize_vectors(vectors)]
    return Part(np.rec.fromarrays(columns, RECORD_TYPES["visual"]).tobytes(), entries)


def _find_faint_events(soundtrack: Soundtrack, excluded_columns: np.ndarray) -> np.ndarray:
    """Return a (column, start, end, score) row for the strongest event of each other label."""
    columns = np.flatnonzero(soundtrack.step_scores.max(0) >= _MIN_FAINT_SCORE)
    rows = []
    for column in np.setdiff1d(columns, excluded_columns).tolist():
        events = soundtrack.find_events(soundtrack.labels[column])
        event = max(events, key=lambda event: event.score)
        rows.append((column, event.start, event.end, event.score))
    return np.array(rows, np.float32).reshape(-1, 4)


def _pack_word_times(segment: Speech) -> bytes:
    """Return each word's character offset and start. Without words, only the segment's ends."""
    pairs, offset = [], 0
    for word in segment.words:
        if (found_offset := segment.text.find(word.text, offset)) >= 0:
            pairs.append((found_offset, word.start))
            offset = found_offset + len(word.text)
    pairs = [*(pairs or [(0, segment.start)]), (len(segment.text), segment.end)]
    return np.array(pairs, "<f4").tobytes()
