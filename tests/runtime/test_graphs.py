import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

from harken.errors import ModelError
from harken.runtime.graphs import GRAPH_DIRECTORY, fill_graph
from harken.runtime.inference import create_inference_session
from harken.runtime.networks import build_network
from harken.runtime.weights import Checkpoint, Weights
from harken.training.export_graphs import export_graph, list_shipped_specs

SPECS = {spec.graph_name: spec for spec in list_shipped_specs()}


def run_graph(spec, graph_path, directory):
    """Return the outputs for the network's example inputs, with noise in those that are floats."""
    inputs, _ = build_network(spec, torch.device("cpu"), torch.float32).make_example_inputs()
    torch.manual_seed(0)
    arrays = [(t.uniform_() if t.is_floating_point() else t).numpy() for t in tree_leaves(inputs)]
    directory.mkdir()
    fill_graph(spec, graph_path, directory)
    session = create_inference_session(directory)
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))


@pytest.mark.parametrize("name", SPECS)
def test_shipped_graph_equals_new_export(name, tmp_path):
    spec = SPECS[name]
    exported_path = export_graph(spec, tmp_path)
    # Another version of torch may emit other nodes for the same function.
    if exported_path.read_bytes() != spec.graph_path.read_bytes():
        shipped = run_graph(spec, spec.graph_path, tmp_path / "shipped")
        exported = run_graph(spec, exported_path, tmp_path / "exported")
        for actual, expected in zip(shipped, exported, strict=True):
            assert np.linalg.norm(actual - expected) <= 0.01 * np.linalg.norm(expected)


def test_shipped_graphs_are_all_used_and_hold_no_weights_or_paths():
    assert {path.stem for path in GRAPH_DIRECTORY.glob("*.onnx")} == SPECS.keys()
    for spec in SPECS.values():
        assert b".py" not in spec.graph_path.read_bytes()
        initializers = onnx.load(spec.graph_path).graph.initializer
        assert sum(len(tensor.raw_data) for tensor in initializers) < 10_000


@pytest.fixture
def base(tmp_path):
    save_file({"model.layer.weight": torch.ones(4, 6).bfloat16()}, tmp_path / "model.safetensors")
    return str(tmp_path)


def save_adapter(directory, layer, down, up):
    Weights("adapter", {}, {f"{layer}.lora_A": down, f"{layer}.lora_B": up}).save(directory)
    return directory / "adapter.safetensors"


@pytest.mark.parametrize("rank", [1, 3, 16])
def test_lora_of_any_rank_is_merged(base, tmp_path, rank):
    torch.manual_seed(rank)
    down, up = torch.randn(rank, 6).half(), torch.randn(4, rank).half()
    checkpoint = Checkpoint(base, save_adapter(tmp_path, "layer", down, up), "model.")
    expected = 1 + up.float() @ down.float()
    assert checkpoint.read_tensor("model.layer.weight") == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.mark.parametrize(("layer", "width"), [("other", 6), ("layer", 5)])
def test_lora_that_does_not_fit_is_refused(base, tmp_path, layer, width):
    adapter = save_adapter(tmp_path, layer, torch.ones(2, width), torch.ones(4, 2))
    with pytest.raises(ModelError, match=f"does not fit .* at {layer}"):
        Checkpoint(base, adapter, "model.").read_tensor("model.layer.weight")


def test_weight_file_gets_default_permissions(tmp_path):
    (tmp_path / "plain").touch()
    adapter = save_adapter(tmp_path, "layer", torch.ones(1, 1), torch.ones(1, 1))
    assert adapter.stat().st_mode == (tmp_path / "plain").stat().st_mode
