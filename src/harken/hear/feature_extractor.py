"""Time-aligned audio and video features for HEAR's backbones.

Both encoders are unmodified public models, so the features leak no labels of our training clips.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from harken.analysis.time_steps import FEATURE_SECONDS, STEP_SAMPLES, STEPS_PER_FEATURE
from harken.analysis.whisper_encoder import WhisperSoundEncoder
from harken.formats.features import ClipFeatures, FeatureKind
from harken.media import Media, windows
from harken.runtime.devices import select_fastest_dtype
from harken.runtime.hub import SOUND_ENCODER
from harken.runtime.networks import load_pretrained

IMAGE_ENCODER = "facebook/dinov2-small"
# Checkpoints identify their features by this name. Any change to the values requires a new name.
EXTRACTED_FEATURE_KIND = FeatureKind("Whisper-small and DINOv2-small", 3072, 768)
_WHISPER_LAYERS = (4, 6)
_FEATURE_SAMPLES = STEPS_PER_FEATURE * STEP_SAMPLES
_WINDOW_SAMPLES = 10 * _FEATURE_SAMPLES
_FRAME_BATCH_SIZE = 30
# From DINOv2's preprocessor configuration.
_IMAGE_SIZE, _IMAGENET_MEAN, _IMAGENET_STD = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FrameEncoder:
    """DINOv2-small's class token and mean patch."""

    def __init__(self, device: torch.device) -> None:
        from transformers import Dinov2Model

        self._model, _ = load_pretrained(Dinov2Model, IMAGE_ENCODER)
        self._model.to(device, select_fastest_dtype(device)).set_attn_implementation("sdpa")

    def __call__(self, images: Iterable[Image.Image]) -> Tensor:
        """Return the features [N, Dv] of `images`."""
        inputs = torch.stack([_preprocess_image(image) for image in images])
        states = self._model(inputs.to(self._model.device, self._model.dtype)).last_hidden_state
        return torch.cat([states[:, 0].float(), states[:, 1:].float().mean(1)], dim=1)


class FeatureExtractor:
    """Computes the features of `EXTRACTED_FEATURE_KIND`."""

    def __init__(self, device: torch.device) -> None:
        self._audio_encoder = WhisperSoundEncoder(SOUND_ENCODER, _WHISPER_LAYERS, device)
        self._frame_encoder = FrameEncoder(device)

    @torch.no_grad()
    def __call__(self, media: Media) -> ClipFeatures:
        """Return fp16 features. Missing audio is encoded as silence, and missing video as zeros."""
        step_count = max(1, round(media.duration / FEATURE_SECONDS))
        audio = torch.cat(list(self._encode_audio(media, step_count)))
        video = torch.zeros(step_count, EXTRACTED_FEATURE_KIND.video)
        if media.has_video:
            video = torch.cat(list(self._encode_video(media, step_count)))
        return audio.half().cpu().numpy(), video.half().cpu().numpy()

    def _encode_audio(self, media: Media, step_count: int) -> Iterator[Tensor]:
        padded_blocks = chain(media.sound(), repeat(np.zeros(_FEATURE_SAMPLES, np.float32)))
        for start, samples in windows(padded_blocks, _WINDOW_SAMPLES, _WINDOW_SAMPLES):
            if (remaining_samples := step_count * _FEATURE_SAMPLES - start) <= 0:
                return
            states = self._audio_encoder(torch.from_numpy(samples[None, :remaining_samples]))[0]
            yield states.unflatten(0, (-1, STEPS_PER_FEATURE)).mean(1)

    def _encode_video(self, media: Media, step_count: int) -> Iterator[Tensor]:
        """Yield the features of the frame at each step's midpoint."""
        midpoints = (np.arange(step_count) + 0.5) * FEATURE_SECONDS
        for start in range(0, step_count, _FRAME_BATCH_SIZE):
            times = midpoints[start : start + _FRAME_BATCH_SIZE].tolist()
            frames = media.frames(times, longest_side=2 * _IMAGE_SIZE)
            features = self._frame_encoder(frame.image for frame in frames)
            frame_indices = np.searchsorted([frame.time for frame in frames], times, "right") - 1
            yield features[np.maximum(frame_indices, 0).tolist()]


def _preprocess_image(image: Image.Image) -> Tensor:
    """Return normalised pixels [3, H, W], resized without cropping so that the edges are kept."""
    pixels = np.asarray(image.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BICUBIC)) / 255
    return torch.from_numpy((pixels - _IMAGENET_MEAN) / _IMAGENET_STD).permute(2, 0, 1).float()
