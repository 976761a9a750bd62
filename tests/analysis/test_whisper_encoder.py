import numpy as np
import torch
from transformers import WhisperFeatureExtractor

from harken.analysis.whisper_encoder import LogMel
from harken.media import RATE


def test_log_mel_matches_whisper_up_to_an_offset(example_sound):
    padded = np.pad(example_sound, (0, 30 * RATE - len(example_sound)))
    expected = WhisperFeatureExtractor()(padded, sampling_rate=RATE).input_features[0]
    actual = LogMel()(torch.from_numpy(padded)[None])[0].numpy()
    assert np.abs(actual - expected - (actual.max() - expected.max())).max() < 1e-3
