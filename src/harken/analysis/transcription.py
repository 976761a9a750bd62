"""The stages from a span's samples to its transcript. Each stage's result is cached."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Protocol

import numpy as np

from harken.analysis.analysers import Analysers
from harken.analysis.spans import Span
from harken.analysis.speakers.diarization import SpeakerTurn, find_speaker_turns
from harken.analysis.speakers.labelling import label_speakers
from harken.analysis.speech.activity import FRAME_SAMPLES, FRAME_SECONDS, VoiceActivity
from harken.analysis.speech.packing import plan_windows, read_window
from harken.analysis.speech.scripts import unify_scripts
from harken.analysis.speech.transcriber import MAX_BATCH_SIZE
from harken.cache import CacheEntry
from harken.media import RATE, SampleBuffer
from harken.progress import report_progress
from harken.records import Speech, Word

_STAGE, _LAST_FRACTION = "Transcribing", 0.99
type SampleSource = Callable[[int], Iterator[np.ndarray]]
"""Yields blocks of samples from a given sample on, as `Media.sound` does."""


class Memoizer(Protocol):
    """The signature of `FileAnalysis.memoize_entry`."""

    def __call__(self, compute: Callable[[], CacheEntry], *key: object) -> CacheEntry:
        """Return the cached entry for `key`, or else cache the result of `compute`."""


def transcribe_span(
    open_samples: SampleSource, span: Span, analysers: Analysers, memoize: Memoizer
) -> list[Speech]:
    """Return the segments in `span`. A cancelled run resumes at its last batch of windows."""
    activity = _detect_activity(open_samples, span, analysers, memoize)
    if not (windows := plan_windows(activity)):
        return []
    buffer, batch_count = SampleBuffer(open_samples), math.ceil(len(windows) / MAX_BATCH_SIZE)
    segments: list[Speech] = []
    language_counts: Counter[str] = Counter()
    for index in range(batch_count):

        def transcribe_batch(
            index: int = index, counts: Counter[str] = language_counts
        ) -> CacheEntry:
            report_progress(_STAGE, index, batch_count)
            start, end = (len(windows) * i // batch_count for i in (index, index + 1))
            batch_segments = analysers.transcriber.model.transcribe_windows(
                [read_window(buffer, activity, indices) for indices in windows[start:end]],
                analysers.speech_options,
                counts,
                lambda fraction: report_progress(_STAGE, index + fraction, batch_count),
            )
            return {**serialize_segments(batch_segments), "languages": dict(counts)}

        entry = memoize(transcribe_batch, *analysers.transcription_key, *span, index)
        segments += deserialize_segments(entry)
        language_counts = Counter(entry["languages"])
    if segments:
        segments = _label_speakers(open_samples, activity, segments, analysers)
    report_progress(_STAGE, 1)
    return segments if analysers.speech_options.translate else unify_scripts(segments)


def serialize_segments(segments: list[Speech]) -> CacheEntry:
    """Return a cache entry that holds `segments`."""
    return {"speech": list(map(asdict, segments))}


def deserialize_segments(entry: CacheEntry) -> list[Speech]:
    """Return the segments in a result of `serialize_segments`."""
    return [
        Speech(**fields | {"words": [Word(**word) for word in fields["words"]]})
        for fields in entry["speech"]
    ]


def _label_speakers(
    open_samples: SampleSource,
    activity: VoiceActivity,
    segments: list[Speech],
    analysers: Analysers,
) -> list[Speech]:
    """Diarize only the regions that overlap `segments`, so that music is no speaker."""
    offset, ends = activity.first_frame * FRAME_SECONDS, [segment.end for segment in segments]
    regions = [
        (start - offset, end - offset)
        for start, end in activity.list_regions()
        if (index := bisect(ends, start)) < len(segments) and segments[index].start < end
    ]

    def read_blocks() -> Iterator[np.ndarray]:
        for block in open_samples(activity.first_frame * FRAME_SAMPLES):
            report_progress(_STAGE, _LAST_FRACTION)  # Allows cancellation.
            yield block

    turns = find_speaker_turns(analysers.speaker_encoder.model, read_blocks(), regions)
    turns = [SpeakerTurn(start + offset, end + offset, speaker) for start, end, speaker in turns]
    return label_speakers(segments, turns)


def _detect_activity(
    open_samples: SampleSource, span: Span, analysers: Analysers, memoize: Memoizer
) -> VoiceActivity:
    first_frame, detector = int(span.start / FRAME_SECONDS), analysers.speech_detector

    def read_blocks() -> Iterator[np.ndarray]:
        position = first_frame * FRAME_SAMPLES
        for block in open_samples(position):
            report_progress(_STAGE, 0)  # Allows cancellation.
            yield block[: int(min(span.end * RATE - position, len(block)))]
            if (position := position + len(block)) >= span.end * RATE:
                return

    def run_detector() -> CacheEntry:
        activity = detector.model.detect_activity(read_blocks())
        return {"probabilities": activity.probabilities, "levels": activity.levels}

    entry = memoize(run_detector, "activity", detector.fingerprint, *span)
    return VoiceActivity(first_frame, entry["probabilities"], entry["levels"])
