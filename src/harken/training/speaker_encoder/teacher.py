"""Resemblyzer's voice encoder (Wan et al., 2018, "Generalized end-to-end loss") as a teacher."""

import io
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from harken.analysis.sound.encoder_network import BIN_COUNT, FFT_LENGTH, FRAME_LENGTH
from harken.errors import ModelError
from harken.files import compute_sha256
from harken.media import RATE

TEACHER_SIZE = 256
# `resemblyzer/pretrained.pt` in Resemblyzer 0.1.4. Its pickle format is too old for `weights_only`,
# so only these bytes are unpickled. They refer to nothing but OrderedDict and float tensors.
_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
# From Resemblyzer's hparams.py.
_BAND_COUNT, _LAYER_COUNT, _WINDOW_FRAMES, _MEAN_SQUARE = 40, 3, 160, 1e-3
_HANN_ENERGY = 3 * FRAME_LENGTH / 8
_WINDOWS_PER_CLIP = 2


class SpeakerTeacher:
    """The encoder in the file `path`. Raises ModelError if that is any other file."""

    def __init__(self, path: Path) -> None:
        content = path.read_bytes() if path.is_file() else b""
        if compute_sha256(content) != _SHA256:
            raise ModelError(f"model.teacher = {path} is not Resemblyzer 0.1.4's pretrained.pt.")
        self._lstm = nn.LSTM(_BAND_COUNT, TEACHER_SIZE, _LAYER_COUNT, batch_first=True)
        self._linear = nn.Linear(TEACHER_SIZE, TEACHER_SIZE)
        state = torch.load(io.BytesIO(content), "cpu", weights_only=False)["model_state"]
        nn.ModuleDict({"lstm": self._lstm, "linear": self._linear}).load_state_dict(state, False)
        filters = mel_filter_bank(BIN_COUNT, _BAND_COUNT, 0, RATE / 2, RATE, "slaney", "slaney")
        # Its own transform has FRAME_LENGTH points, and so fewer bins in each band.
        self.mel_filters = torch.from_numpy(filters).float() * (FRAME_LENGTH / FFT_LENGTH)

    @torch.no_grad()
    def embed_clip(self, power: Tensor, filters: Tensor) -> Tensor:
        """Return unit embeddings [W, TEACHER_SIZE] of `power` through each of W `filters`."""
        mean_square = 2 * power.sum(1).mean() / (FFT_LENGTH * _HANN_ENERGY)
        mel_power = (power * (_MEAN_SQUARE / mean_square.clamp(min=1e-12))) @ filters
        length = min(_WINDOW_FRAMES, len(power))
        starts = torch.linspace(0, len(power) - length, _WINDOWS_PER_CLIP).long()
        crops = mel_power[:, starts[:, None] + torch.arange(length)]
        _, (hidden, _) = self._lstm(crops.flatten(0, 1))
        embeddings = functional.normalize(self._linear(hidden[-1]).relu(), dim=1)
        return functional.normalize(embeddings.unflatten(0, (len(filters), -1)).mean(1), dim=1)
