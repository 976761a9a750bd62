"""Decoded clips and encoded scenes in the training cache, so that a resumed run reuses them."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from harken.analysis.whisper_encoder import WhisperSoundEncoder
from harken.cache import get_training_cache
from harken.files import compute_digest, get_file_signature
from harken.training.sound_classifier.clips import SYNTHETIC_COLLECTION, LabelledClip
from harken.training.sound_classifier.scenes import Scene, SceneMixer

type Shard = dict[str, Tensor]
"""The stacked fields of some `Scene`s, with "features" [scenes, L, D] instead of "samples"."""
_SHARD_SIZE = 200
_CACHE_VERSION = 1  # Increment it when mixing or encoding changes.


class SceneBank:
    """Scenes mixed from `clips` and encoded by `encoder`, memory-mapped from the cache."""

    def __init__(self, clips: Sequence[LabelledClip], encoder: WhisperSoundEncoder) -> None:
        self._clips, self._encoder = clips, encoder
        files = [make_file_key(c.path) for c in clips if c.collection != SYNTHETIC_COLLECTION]
        self._clips_key = compute_digest(_CACHE_VERSION, len(clips), files)
        labels = [sorted(clip.labels) for clip in clips]
        self.cache_key = compute_digest(self._clips_key, encoder.cache_key, labels)

    @cached_property
    def waveforms(self) -> list[np.ndarray]:
        """The samples of each clip."""
        tensors = _load_cached_tensors(self._decode_clips, self._clips_key)
        return [tensors[str(index)].numpy() for index in range(len(self._clips))]

    def load_shards(
        self, clip_mask: np.ndarray, seed: int, scene_count: int, rough_scene_count: int = 0
    ) -> list[Shard]:
        """Return plain and then rough scenes of the clips in `clip_mask`, encoding missing ones."""
        shards = []
        for is_rough, count in ((False, scene_count), (True, rough_scene_count)):
            for index, start in enumerate(range(0, count, _SHARD_SIZE)):
                options = is_rough, [seed + 2 * is_rough, index], min(_SHARD_SIZE, count - start)
                encode = partial(self._encode_shard, clip_mask, *options)
                key = self.cache_key, clip_mask.tobytes(), options
                shards.append(_load_cached_tensors(encode, key))
        return shards

    def _decode_clips(self) -> dict[str, Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            waveforms = pool.map(LabelledClip.decode_samples, self._clips)
            return {str(i): torch.from_numpy(samples) for i, samples in enumerate(waveforms)}

    def _encode_shard(self, mask: np.ndarray, is_rough: bool, seed: list[int], size: int) -> Shard:
        logging.getLogger("harken").info("Mixing and encoding %d more scenes.", size)
        mixer = SceneMixer(self._clips, self.waveforms, mask, is_rough)
        rng = np.random.default_rng(seed)
        columns = map(np.stack, zip(*(mixer.mix_scene(rng) for _ in range(size)), strict=True))
        shard = dict(zip(Scene._fields, map(torch.from_numpy, columns), strict=True))
        features = [self._encoder(batch).half().cpu() for batch in shard.pop("samples").split(2)]
        return shard | {"features": torch.cat(features)}


def make_file_key(path: Path) -> tuple[object, ...]:
    """Return a cache key for `path`. It omits ctime and inode, so a remount costs no encoding."""
    signature = get_file_signature(path)
    return str(path.resolve()), signature and (signature.size, signature.mtime_ns)


def _load_cached_tensors(compute: Callable[[], dict[str, Tensor]], key: object) -> Shard:
    name = "tensors.safetensors"
    directory = get_training_cache().get_or_create_directory(
        lambda directory: save_file(compute(), directory / name), key, group="scenes"
    )
    return load_file(directory / name)
