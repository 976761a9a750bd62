import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from safetensors.torch import save_file
from torch import nn

import harken
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.errors import ModelError
from harken.files import get_cache_directory
from harken.runtime import inference
from harken.runtime.graphs import NetworkSpec
from harken.runtime.hub import SENTENCE_ENCODER
from harken.runtime.kernels import BlockLinear, RotatedLinear, RowLinear
from harken.runtime.networks import Network, load_module
from harken.runtime.quantization import quantize_rotated
from harken.runtime.text_encoder_network import SentenceEncoder
from harken.runtime.weights import Checkpoint
from harken.training.export_graphs import export_graph


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class TinyNetwork(Network):
    def __init__(self, checkpoint, device, dtype, layer_class):
        super().__init__()
        has_bias, self.layer_class = layer_class is RotatedLinear, layer_class
        self.layer = load_module(lambda: nn.Linear(128, 64, has_bias), checkpoint, "", device)

    def forward(self, states):
        return (self.layer(states),)

    def make_example_inputs(self):
        return (torch.zeros(8, 128),), None

    def quantize(self):
        self.layer = self.layer_class(self.layer)


@pytest.fixture
def export_tiny_network(tmp_path, monkeypatch):
    monkeypatch.setattr("harken.runtime.graphs.GRAPH_DIRECTORY", tmp_path)
    monkeypatch.setattr("harken.runtime.networks.resolve_name", lambda _: TinyNetwork)
    torch.manual_seed(0)
    (base := tmp_path / "base").mkdir()
    save_file(nn.Linear(128, 64).state_dict(), base / "model.safetensors")

    def export_network(layer_class):
        spec = NetworkSpec(
            "tiny", "tiny", "TinyNetwork", Checkpoint(str(base)), {"layer_class": layer_class}
        )
        export_graph(spec, tmp_path)
        return spec

    return export_network


@pytest.fixture
def conversion_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path))
    return tmp_path / "converted"


@pytest.mark.parametrize("layer_class", [RotatedLinear, RowLinear, BlockLinear])
def test_int8_layer_approximates_float_layer(
    conversion_directory, export_tiny_network, layer_class
):
    states = np.random.default_rng(0).standard_normal((8, 128), np.float32)
    spec = export_tiny_network(layer_class)
    outputs = (inference.load_network(spec, device)(states)[0] for device in ("cpu", "cpu-torch"))
    assert 0 < compute_relative_error(*outputs) < 0.02


def test_row_layer_output_is_independent_of_other_rows(conversion_directory, export_tiny_network):
    states = np.random.default_rng(0).standard_normal((8, 128), np.float32)
    network = inference.load_network(export_tiny_network(RowLinear))
    expected = network(states)[0][2:]
    states[0], states[1] = 1000 * states[0], 0
    (outputs,) = network(states)
    assert (outputs[2:] == expected).all()
    assert (outputs[1] == 0).all()


def test_adjacent_int8_products_cannot_overflow_16_bits():
    float_weight = np.random.default_rng(0).standard_normal((768, 768), np.float32)
    weight = quantize_rotated(float_weight)[0].astype(int)
    assert 255 * np.abs(weight[::2] + weight[1::2]).max() < 2**15


def test_graph_is_converted_again_only_if_corrupt(
    conversion_directory, export_tiny_network, monkeypatch
):
    conversions, states = [], np.ones((8, 128), np.float32)
    spec = export_tiny_network(RotatedLinear)
    fill_graph = inference.fill_graph
    monkeypatch.setattr(
        inference, "fill_graph", lambda *args: conversions.append(1) or fill_graph(*args)
    )

    def run_network():
        return inference.load_network(spec)(states)[0]

    first = run_network()
    assert (run_network() == first).all()
    assert len(conversions) == 1
    (directory,) = conversion_directory.iterdir()
    os.utime(directory / "graph.onnx", (0, 0))  # As a copy of the cache would.
    assert (run_network() == first).all()
    assert len(conversions) == 1
    for corrupt in (
        lambda: os.truncate(directory / "graph.onnx", 100),
        lambda: (file := directory / "graph.onnx.data").write_bytes(bytes(file.stat().st_size)),
        lambda: (directory / "graph.onnx.data").unlink(),
    ):
        corrupt()
        assert (run_network() == first).all()
    assert len(conversions) == 4


def write_weights(directory):
    (directory / "weights").write_text("1")


def test_model_that_fails_to_load_stays_cached(conversion_directory):
    def raise_allocation_error(_):
        raise RuntimeError("bad allocation\nat line 7")

    with pytest.raises(ModelError, match=r"could not be loaded: bad allocation$"):
        inference.load_converted_model("tiny", (), write_weights, raise_allocation_error)
    directory = inference.load_converted_model("tiny", (), pytest.fail, Path)
    assert (directory / "weights").read_text() == "1"


def test_unwritable_cache_error_names_variable(conversion_directory):
    conversion_directory.touch()
    with pytest.raises(ModelError, match="HARKEN_CACHE"):
        inference.load_converted_model("tiny", (), write_weights, str)


def test_concurrent_threads_convert_models_on_first_run(conversion_directory, example):
    code = f"""
import harken
from concurrent.futures import ThreadPoolExecutor
jobs = lambda: harken.audio_score("Any noise?"), lambda: harken.listen({str(example)!r}).speech
assert all(ThreadPoolExecutor().map(lambda job: job(), jobs))
"""
    env = os.environ | {"HARKEN_PERCEIVED_GB": "0"}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_onnx_sound_classifier_and_vision_encoder_match_torch(assistant, example, example_sound):
    runtimes = (
        assistant.models.analysers,
        harken.Harken("256m", device="cpu-torch").models.analysers,
    )
    image = assistant.open_recording(example).media.frames([0])[0].image
    features = (analysers.vision_encoder.model.encode_images([image]) for analysers in runtimes)
    assert 0 < compute_relative_error(*features) < 0.1
    windows = example_sound[None, :WINDOW_SAMPLES]
    actual, expected = (
        analysers.sound_classifier.model.score_windows(windows)[1] for analysers in runtimes
    )
    assert 0 < np.abs(actual - expected).max() < 0.05


def test_onnx_text_encoder_matches_torch(assistant):
    texts = ["I left the keys on the table.", "", "é 語", "word " * 200]
    encoder = SentenceEncoder(Checkpoint(SENTENCE_ENCODER), torch.device("cpu"))
    expected = [
        nn.functional.normalize(encoder(*encoder.tokenize_texts([t])[:2])[0])[0] for t in texts
    ]
    assert assistant.models.matcher.embedder(texts) == pytest.approx(np.stack(expected), abs=1e-4)


def test_answering_loads_no_torch_and_no_telemetry(assistant, example, tmp_path):
    assistant.models.preload()
    assistant.ask(example, "What does he say?")
    code = f"""
import harken, sys
conversation = harken.Harken("256m", device="cpu").chat({str(example)!r})
assert conversation.ask("What colour is the house?").frames
assert conversation.ask("What does he say?").speech
sys.exit("torch" in sys.modules or "huggingface_hub" in sys.modules)
"""
    # With its telemetry on, ONNX Runtime stores an identifier of the machine there.
    cache_variables = {"XDG_CACHE_HOME": str(tmp_path), "HARKEN_CACHE": str(get_cache_directory())}
    inherited = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    env = inherited | cache_variables | {"HF_HUB_CACHE": HF_HUB_CACHE, "HARKEN_PERCEIVED_GB": "0"}
    subprocess.run([sys.executable, "-c", code], check=True, env=env)
    assert not list(tmp_path.iterdir())
