"""Following on-screen text through a video, with recognition only where a cheap check finds any."""

import math

import numpy as np

from harken.analysis.ocr.engine import OCR_IMAGE_SIZE, OcrEngine, RecognisedFrame
from harken.analysis.ocr.layout import TextLine, track_paragraphs
from harken.analysis.visual.sampling import MIN_PIXEL_CHANGE
from harken.media.reader import FrameRenderer

# All values are heuristic.
_CHECK_IMAGE_SIZE = 416  # Detection takes a fifth of its time at full size.
_CHECK_INTERVAL_SECONDS = 1.5  # Every second frame of a scan at one frame a second.
_MAX_BACKOFF_SECONDS = 7.5  # Between readings that find nothing new, as of a translucent logo.
_MAX_CHANGED_PIXELS = 2
_MIN_CONFIDENCE = 0.8  # Lower than for answers: a misread word seldom matches a query.


class TextTracker:
    """Collects the on-screen paragraphs of frames that are added in time order."""

    def __init__(self, engine: OcrEngine) -> None:
        self._engine = engine
        self._readings: list[tuple[float, list[TextLine]]] = []
        self._recognised_frame: RecognisedFrame | None = None
        self._checked_pixels = self._read_pixels = np.zeros((0, 0), np.int16)
        self._next_check_time = self._next_reading_time = -math.inf
        self._backoff_seconds = 0.0
        self._read_regions: list[tuple[slice, slice]] = []
        self._known_texts: set[str] = set()

    def add_frame(self, time: float, render: FrameRenderer) -> None:
        """Read the frame at `time` if it has text that changed. Raise `MediaError`."""
        if time < self._next_check_time:
            return
        image = render(_CHECK_IMAGE_SIZE)
        pixels = np.asarray(image.convert("L"), np.int16)
        if _find_changes(pixels, self._checked_pixels).sum() <= _MAX_CHANGED_PIXELS:
            return
        self._checked_pixels, self._next_check_time = pixels, time + _CHECK_INTERVAL_SECONDS
        if not (regions := self._engine.detect_regions(image)):
            self._readings.append((time, []))
            self._read_regions = []
            return
        changes = _find_changes(pixels, self._read_pixels)
        has_changed = any(
            changes[region].sum() > _MAX_CHANGED_PIXELS for region in regions + self._read_regions
        )
        has_new_region = len(regions) > len(self._read_regions)
        if has_new_region or (has_changed and time >= self._next_reading_time):
            self._read_pixels, self._read_regions = pixels, regions
            self._read_frame(time, render)
        elif has_changed:
            self._checked_pixels = self._read_pixels  # Checked again, even if it then stays still.

    def get_paragraphs(self, end: float) -> list[tuple[float, float, str]]:
        """Return each paragraph's start, end and text. The last frame lasts until `end`."""
        end_times = [time for time, _ in self._readings[1:]] + [end]
        tracks = track_paragraphs(self._readings)
        return [(track.time, end_times[track.last_frame_index], track.text) for track in tracks]

    def _read_frame(self, time: float, render: FrameRenderer) -> None:
        frame = self._engine.read_image(render(OCR_IMAGE_SIZE), self._recognised_frame)
        self._recognised_frame, lines = frame, frame.select_lines(_MIN_CONFIDENCE)
        self._readings.append((time, lines))
        texts = {line.text for line in lines}
        backoff = min(2 * self._backoff_seconds + _CHECK_INTERVAL_SECONDS, _MAX_BACKOFF_SECONDS)
        self._backoff_seconds = backoff if texts <= self._known_texts else 0
        self._next_reading_time = time + self._backoff_seconds
        self._known_texts |= texts


def _find_changes(pixels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    if pixels.shape != reference.shape:
        return np.ones(pixels.shape, bool)
    return np.abs(pixels - reference) >= MIN_PIXEL_CHANGE
