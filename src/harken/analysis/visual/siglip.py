"""SigLIP embeddings of images and texts, whose dot products rank frames for a query."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import SIGLIP
from harken.runtime.inference import get_metadata_directory, load_network
from harken.runtime.weights import Checkpoint

SIGLIP_IMAGE_SIZE = 224  # From the model's preprocessor_config.json.
_TOKEN_COUNT, _PAD_TOKEN_ID = 64, 1  # From its tokenizer_config.json. Texts are always padded.


class SiglipImageEncoder:
    """SigLIP's image tower."""

    def __init__(self, device: str) -> None:
        self._network = load_network(make_siglip_specs()[0], device)

    def embed_image(self, image: Image.Image) -> np.ndarray:
        """Return a unit vector. The image is stretched and not cropped, as in training."""
        size = SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE
        return self._network(np.asarray(image.resize(size, Image.Resampling.BICUBIC)))[0]


class SiglipTextEncoder:
    """SigLIP's text tower."""

    def __init__(self, device: str) -> None:
        self._network = load_network(make_siglip_specs()[1], device)
        path = get_metadata_directory(SIGLIP) / "tokenizer.json"
        self._tokenizer = Tokenizer.from_file(str(path))
        self._tokenizer.enable_truncation(_TOKEN_COUNT)
        self._tokenizer.enable_padding(pad_id=_PAD_TOKEN_ID, length=_TOKEN_COUNT)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [texts, width] for a non-empty sequence of `texts`."""
        encodings = map(self._tokenizer.encode, texts)
        return np.stack([self._network(np.array(item.ids, np.int64))[0] for item in encodings])


def make_siglip_specs() -> tuple[NetworkSpec, NetworkSpec]:
    """Return the specifications of the image tower and of the text tower."""
    module, checkpoint = "harken.analysis.visual.siglip_network", Checkpoint(SIGLIP)
    return (
        NetworkSpec(
            "SigLIP image tower", "siglip-image", f"{module}:SiglipImageNetwork", checkpoint
        ),
        NetworkSpec("SigLIP text tower", "siglip-text", f"{module}:SiglipTextNetwork", checkpoint),
    )
