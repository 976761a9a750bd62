"""Selecting distinct frames, and encoding them as SmolVLM2's image tokens."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from harken.media import Frame, Media
from harken.progress import report_progress
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import get_smolvlm_architecture
from harken.runtime.inference import load_network
from harken.runtime.weights import Checkpoint

IMAGE_SIZE = 512  # SmolVLM2's input resolution.
_MAX_DUPLICATE_DIFFERENCE = 24  # Heuristic: out of 255, in any pixel of two frames' thumbnails.


class VisionEncoder:
    """The vision tower and connector of the SmolVLM2 named `base`."""

    def __init__(self, base: str, device: str) -> None:
        self._network = load_network(make_vision_encoder_spec(base), device)

    def encode_images(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Return tokens [images, 64, width]. Batching would use more memory and save no time."""
        features: list[np.ndarray] = []
        for index, image in enumerate(images):
            report_progress("Looking", index, len(images))
            features += self._network(resize_to_square(image))
        report_progress("Looking", 1)
        return np.stack(features)


def make_vision_encoder_spec(base: str) -> NetworkSpec:
    """Return the specification of the vision tower and connector of the SmolVLM2 `base`."""
    graph_name = f"{get_smolvlm_architecture(base)}-vision-encoder"
    network_class = "harken.analysis.visual.encoder_network:VisionEncoderNetwork"
    return NetworkSpec("vision encoder", graph_name, network_class, Checkpoint(base))


def resize_to_square(image: Image.Image) -> np.ndarray:
    """Return the pixels at IMAGE_SIZE, stretched and not cropped, like SmolVLM2's processor."""
    return np.asarray(image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.LANCZOS))


def select_frames(
    media: Media, times: Sequence[float], longest_side: int = 2 * IMAGE_SIZE
) -> list[Frame]:
    """Return the frames at `times`, except those that duplicate the previously selected one."""
    selected: list[Frame] = []
    for frame in media.frames(times, longest_side):
        if not selected or not _is_duplicate(frame, selected[-1]):
            selected.append(frame)
    return selected


def _is_duplicate(*frames: Frame) -> bool:
    thumbnails = [np.asarray(f.image.resize((96, 96), Image.Resampling.BOX)) for f in frames]
    return np.ptp(thumbnails, axis=0).max() <= _MAX_DUPLICATE_DIFFERENCE
