"""Running a sound classifier over sliding windows, and merging its scores into one timeline."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from harken.analysis.sound.classifier import LabelSet, SoundClassifier
from harken.analysis.sound.embedding import SEGMENT_DTYPE
from harken.analysis.sound.labels import propagate_to_ancestors
from harken.analysis.sound.soundtrack import Soundtrack, get_activity_threshold
from harken.analysis.time_steps import HOP_STEPS, STEP_SAMPLES, STEP_SECONDS, WINDOW_SAMPLES
from harken.media import RATE, windows
from harken.runs import find_runs

SILENCE_AMPLITUDE = 10 ** (-80 / 20)  # Three quantisation steps of 16-bit audio, above dither.
# Heuristics.
MAX_EVENT_GAP_SECONDS = 3.0  # A longer gap ends a candidate event.
_MIN_CANDIDATE_SCORE = 0.15
_MIN_RELATIVE_STEP_PROBABILITY = 0.5  # Of the label's peak within the window.
_WINDOW_BATCH_SIZE = 2
type ScoredWindow = tuple[int, np.ndarray]
"""A window's first step, and its step scores [L, labels]."""


class ClassifiedAudio(NamedTuple):
    """The non-silent windows of a stream of `sample_count` samples."""

    windows: list[ScoredWindow]
    sample_count: int
    segments: np.ndarray
    """SEGMENT_DTYPE rows; none if the classifier has no projection."""


def detect_sounds(blocks: Iterable[np.ndarray], classifier: SoundClassifier) -> Soundtrack:
    """Return the scores of the audio in the sample `blocks`."""
    audio = classify_windows(blocks, classifier)
    return assemble_soundtrack(classifier, audio.windows, audio.sample_count / RATE)


def classify_windows(
    blocks: Iterable[np.ndarray],
    classifier: SoundClassifier,
    on_batch: Callable[[float], None] = lambda _: None,
) -> ClassifiedAudio:
    """Return the scores and the embeddings of the sample `blocks`.

    `on_batch(seconds)` is called with the start of each batch of windows, and may raise.
    """
    scored_windows, sample_count, segments = [], 0, [np.empty(0, SEGMENT_DTYPE)]
    stream = windows(blocks, WINDOW_SAMPLES, HOP_STEPS * STEP_SAMPLES)
    for batch in batched(stream, _WINDOW_BATCH_SIZE, strict=False):
        sample_count = batch[-1][0] + len(batch[-1][1])
        audible = {start: clip for start, clip in batch if np.ptp(clip) > 2 * SILENCE_AMPLITUDE}
        if not audible:
            continue
        on_batch(batch[0][0] / RATE)
        padded = [np.pad(clip, (0, WINDOW_SAMPLES - len(clip))) for clip in audible.values()]
        outputs = zip(audible, *classifier.score_windows(np.stack(padded)), strict=True)
        for start, step_scores, window_scores, features in outputs:
            step_count = math.ceil(len(audible[start]) / STEP_SAMPLES)
            scores = combine_scores(classifier.labels, step_scores[:step_count], window_scores)
            scored_windows.append((step := start // STEP_SAMPLES, scores))
            if classifier.projection:
                segments.append(classifier.projection.embed_window(step, audible[start], features))
    return ClassifiedAudio(scored_windows, sample_count, np.concatenate(segments))


def combine_scores(
    labels: Sequence[str], step_probabilities: np.ndarray, window_probabilities: np.ndarray
) -> np.ndarray:
    """Return step scores [L, labels]: the window gives a label's peak, and the steps its timing."""
    envelope = step_probabilities / np.maximum(step_probabilities.max(0), 1e-9)
    is_active = envelope >= _MIN_RELATIVE_STEP_PROBABILITY
    scores = np.where(is_active, window_probabilities * np.sqrt(envelope), 0)
    return propagate_to_ancestors(labels, scores).astype(np.float16)


def assemble_soundtrack(
    label_set: LabelSet, windows: Sequence[ScoredWindow], end: float, first_step: int = 0
) -> Soundtrack:
    """Return the maximum over `windows` from `first_step` to the time `end`, in seconds."""
    start = first_step * STEP_SECONDS
    duration = max(end - start, 0)
    step_scores = np.zeros((int(duration / STEP_SECONDS) + 1, len(label_set.labels)), np.float32)
    end_step, window_count = first_step + math.ceil(round(duration / STEP_SECONDS, 6)), 0
    for step, scores in windows:
        scores = scores[max(first_step - step, 0) : max(end_step - step, 0)]
        covered = step_scores[max(step - first_step, 0) :][: len(scores)]
        np.maximum(covered, scores, out=covered)
        window_count += len(scores) > 0
    margins = label_set.compute_margins(step_scores.max(0))
    return Soundtrack(label_set.labels, margins, step_scores, duration, window_count, start)


def find_candidate_events(soundtrack: Soundtrack, columns: Sequence[int] = ()) -> np.ndarray:
    """Return (label column, start, end, score) rows for search, including low-scoring events.

    All labels are covered unless `columns` is given.
    """
    rows, max_gap = [], int(MAX_EVENT_GAP_SECONDS / STEP_SECONDS)
    for column in columns or np.flatnonzero(soundtrack.step_scores.max(0) >= _MIN_CANDIDATE_SCORE):
        label_scores = soundtrack.step_scores[:, column]
        for offset, run_end in find_runs(label_scores >= _MIN_CANDIDATE_SCORE, max_gap):
            # The second pass trims a low-scoring lead-in from a high-scoring event.
            scores = label_scores[offset:run_end]
            for start, end in find_runs(scores >= get_activity_threshold(scores.max()), max_gap):
                span = soundtrack.get_time_span(offset + start, offset + end)
                rows.append((column, *span, scores[start:end].max()))
    return np.array(rows, np.float32).reshape(-1, 4)
