"""Dividing a video into shots, and embedding one frame of each."""

import numpy as np
from PIL import Image

from harken.analysis.visual.siglip import SIGLIP_IMAGE_SIZE, SiglipImageEncoder
from harken.media.reader import FrameRenderer

# All values are heuristic.
_THUMBNAIL_SIZE = 32, 32
_MIN_CELL_CHANGE = 20  # Out of 255, in any colour of a thumbnail's pixel.
# A new shot starts when this fraction of the thumbnail has changed, after this many seconds.
_MIN_SECONDS_BY_CHANGE = {0.4: 3.5, 0.1: 7.5, 0.01: 29.5}
_MIN_CUT_DISTANCE = 0.3  # The total variation distance between consecutive colour histograms.
_HISTOGRAM_LEVELS = 4  # For each colour.


class ShotEmbedder:
    """Embeds the first frame of each shot, among frames that are added in time order.

    A shot ends at a cut, or once the picture has drifted from its first frame.
    """

    def __init__(self, encoder: SiglipImageEncoder) -> None:
        self._encoder = encoder
        self.start_times: list[float] = []
        self.embeddings: list[np.ndarray] = []
        self._first_thumbnail: np.ndarray = np.zeros(0)
        self._previous_histogram: np.ndarray = np.zeros(0)

    def add_frame(self, time: float, render: FrameRenderer) -> None:
        """Embed the frame at `time` if it starts a shot. Raise `MediaError`."""
        image = render(2 * SIGLIP_IMAGE_SIZE)
        thumbnail = np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX), np.int16)
        histogram = _compute_histogram(thumbnail)
        if not self.start_times or self._is_new_shot(time, thumbnail, histogram):
            self.start_times.append(time)
            self.embeddings.append(self._encoder.embed_image(image))
            self._first_thumbnail = thumbnail
        self._previous_histogram = histogram

    def _is_new_shot(self, time: float, thumbnail: np.ndarray, histogram: np.ndarray) -> bool:
        change = (np.abs(thumbnail - self._first_thumbnail).max(2) >= _MIN_CELL_CHANGE).mean()
        if np.abs(histogram - self._previous_histogram).sum() / 2 >= _MIN_CUT_DISTANCE:
            return change >= max(_MIN_SECONDS_BY_CHANGE)  # A slight fade can cross histogram bins.
        seconds = time - self.start_times[-1]
        return any(change >= c and seconds >= s for c, s in _MIN_SECONDS_BY_CHANGE.items())


def _compute_histogram(thumbnail: np.ndarray) -> np.ndarray:
    levels = thumbnail.reshape(-1, 3) * _HISTOGRAM_LEVELS // 256
    bins = levels @ _HISTOGRAM_LEVELS ** np.arange(3)
    return np.bincount(bins, minlength=_HISTOGRAM_LEVELS**3) / len(bins)
