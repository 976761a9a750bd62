"""Sampling frames on a bounded time grid, and by visual change."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
from PIL import Image

from harken.analysis.spans import Span
from harken.media import Frame, Media
from harken.progress import report_progress

# All values are heuristic.
MIN_PIXEL_CHANGE = 32  # Out of 255. Compression noise stays below it.
_THUMBNAIL_SIZE = 256, 144  # A changed digit on a slide still changes a pixel.
_DECODED_BATCH_SIZE = 16  # It bounds the number of frames in memory.


def sample_time_grid(extent: Span, min_interval: float, max_count: int) -> tuple[float, ...]:
    """Return from 1 to about `max_count` evenly spaced times in `extent`.

    The interval is `min_interval` times a power of two, and the grid starts at the file's start,
    so that overlapping spans share times.
    """
    excess = (extent.end - extent.start) / (min_interval * max_count)
    interval = min_interval * 2 ** math.ceil(math.log2(max(excess, 1)))
    first, last = (math.ceil((time - min_interval / 2) / interval) for time in extent)
    times = tuple(min_interval / 2 + index * interval for index in range(first, last))
    return times or ((extent.start + extent.end) / 2,)


def select_changed_times(media: Media, times: Sequence[float], max_count: int) -> list[float]:
    """Return at most `max_count` of `times`: the first, and those with the most visual change.

    A pixel counts less the more often it changes, so that a new slide outranks a moving speaker.
    """
    candidates, masks, reference = [], [], None
    for frame in _decode_in_batches(media, times):
        thumbnail = frame.image.convert("L").resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
        pixels = np.asarray(thumbnail, np.int16).ravel()
        if reference is None:
            mask = np.ones(len(pixels), bool)
        else:
            mask = np.abs(pixels - reference) >= MIN_PIXEL_CHANGE
        if mask.any():
            candidates.append(frame.time)
            masks.append(mask)
            reference = pixels
    change_counts = np.sum(masks, axis=0)
    scores = np.array([(1 / change_counts[mask]).sum() for mask in masks])
    return sorted(candidates[index] for index in np.argsort(-scores, kind="stable")[:max_count])


def _decode_in_batches(media: Media, times: Sequence[float]) -> Iterator[Frame]:
    for index, batch in enumerate(batched(times, _DECODED_BATCH_SIZE, strict=False)):
        report_progress("Scanning frames", index * _DECODED_BATCH_SIZE, len(times))
        yield from media.frames(batch, longest_side=2 * _THUMBNAIL_SIZE[0])
    report_progress("Scanning frames", 1)
