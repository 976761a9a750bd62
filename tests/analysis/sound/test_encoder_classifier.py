import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from harken.analysis.analysers import LazySoundClassifier
from harken.analysis.sound.encoder_network import EncoderSettings, PowerSpectrogram, SoundEncoder
from harken.analysis.sound.labels import (
    format_cue,
    get_ancestors,
    get_label,
    load_extended_labels,
    load_labels,
    strip_article,
)
from harken.analysis.sound.loading import load_sound_classifier
from harken.analysis.time_steps import STEP_SAMPLES, WINDOW_SAMPLES
from harken.errors import ModelError
from harken.runtime.weights import Weights

LABELS = ["speech", "bark", "siren", "police car (siren)"]
THRESHOLDS = [0.5, 1.0, 1.5, 2.0]


@pytest.fixture(autouse=True)
def isolate_conversion_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def encoder():
    """A default-sized encoder that always detects a police siren. All its buffers are random."""
    torch.manual_seed(0)
    encoder = SoundEncoder(EncoderSettings(), len(LABELS)).eval().requires_grad_(False)
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.uniform_(-0.2, 0.2)
            module.running_var.uniform_(0.5, 1.5)
    encoder.class_mask[1:].bernoulli_(0.01)
    encoder.calibration[:2].uniform_(0.1, 0.2)
    encoder.calibration[2] = torch.tensor([-2, -2, -2, 5])
    return encoder


def save_encoder(encoder, directory, **overrides):
    settings = {"architecture": "sound-encoder", "encoder": EncoderSettings().model_dump()}
    settings |= {"labels": LABELS, "thresholds": THRESHOLDS} | overrides
    Weights("ear", settings, encoder.state_dict()).save(directory)
    return str(directory)


def test_spectrogram_equals_torch_stft():
    samples = torch.rand(1, STEP_SAMPLES, generator=torch.Generator().manual_seed(0)) - 0.5
    samples[0, 0] = 0.5
    window = torch.hann_window(400)
    expected = torch.stft(samples, 512, 160, 400, window, pad_mode="constant", return_complex=True)
    expected_power = expected[..., :-1].abs().square().mT
    assert torch.allclose(PowerSpectrogram()(samples), expected_power, rtol=1e-3, atol=1e-3)


def test_shipped_graph_matches_torch_at_any_level(encoder, tmp_path):
    classifier = load_sound_classifier(save_encoder(encoder, tmp_path), "cpu")
    window = torch.randn(1, WINDOW_SAMPLES, generator=torch.Generator().manual_seed(0))
    actual_scores = classifier.score_windows(torch.cat([window, window / 1000, window * 0]).numpy())
    for actual, expected in zip(actual_scores[:2], encoder(window)[:2], strict=True):
        np.testing.assert_allclose(actual[:2], torch.cat([expected, expected]), rtol=1e-3)
        assert np.isfinite(actual[2]).all()


def test_listening_needs_no_torch_and_no_download(encoder, example, tmp_path):
    code = f"""
import harken, json, sys
assistant = harken.Harken(ear={save_encoder(encoder, tmp_path)!r}, device="cpu")
sounds = assistant.listen({str(example)!r}, speech=False).sounds
print(json.dumps([sound.label for sound in sounds]))
sys.exit("torch" in sys.modules or "huggingface_hub" in sys.modules)
"""
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=env)
    assert json.loads(output) == ["police car (siren)"]


def test_cached_thresholds_follow_the_weight_file(encoder, tmp_path):
    for thresholds in (THRESHOLDS, THRESHOLDS[::-1]):
        name = save_encoder(encoder, tmp_path, thresholds=thresholds)
        assert LazySoundClassifier(name, lambda: "cpu").vocabulary.thresholds == thresholds


def test_unknown_architecture_is_rejected(tmp_path):
    Weights("ear", {"architecture": "conformer"}, {}).save(tmp_path)
    with pytest.raises(ModelError, match="unknown architecture 'conformer'"):
        load_sound_classifier(str(tmp_path), "cpu")


def test_extended_labels_have_known_parents_and_unique_phrases():
    labels = load_labels() | load_extended_labels()
    assert len(labels) == len(load_labels()) + len(load_extended_labels())
    assert set().union(*map(get_ancestors, labels)) <= labels.keys()
    assert len({strip_article(label.phrase) for label in labels.values()}) == len(labels)


def test_extended_labels_do_not_redefine_plain_user_labels():
    assert all("," in name or "(" in name for name in load_extended_labels())
    assert (get_label("mouse").phrase, get_ancestors("mouse")) == ("mouse", frozenset())
    assert format_cue("mouse (animal)") == "mouse squeaking"
    assert format_cue("narration, monologue") is None
