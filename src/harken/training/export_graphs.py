"""Exporting networks as weightless ONNX graphs, each with a manifest of its tensors.

`python -m harken.training.export_graphs` replaces the shipped graphs.
"""

import json
import logging
import tempfile
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx_ir import serde
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass

from harken.analysis.sound.encoder_network import make_untrained_encoder_spec
from harken.analysis.sound.whisper_classifier import make_sound_encoder_spec, make_sound_head_spec
from harken.analysis.speakers.encoder import make_speaker_encoder_spec
from harken.analysis.visual.encoder import make_vision_encoder_spec
from harken.analysis.visual.siglip import make_siglip_specs
from harken.captioning.captioner import make_captioner_specs
from harken.files import compute_sha256
from harken.gate import make_gate_spec
from harken.generators.reader.model import make_reader_specs
from harken.generators.smolvlm.onnx_model import make_language_model_spec
from harken.metrics.fense import make_fluency_spec
from harken.runtime.graphs import CONSTANT_TRANSFORM, GRAPH_DIRECTORY, NetworkSpec, TensorSource
from harken.runtime.hub import LIGHT_TRANSCRIBER, SENTENCE_ENCODER, SMOLVLM, SOUND_ENCODER
from harken.runtime.networks import build_network
from harken.runtime.text_embedding import make_text_encoder_spec
from harken.runtime.weights import SHIPPED_WEIGHTS

_OPSET_VERSION = 23
# Heuristic. Larger constants go to files named by their content, which graphs share.
_MAX_INLINE_CONSTANT_BYTES = 4096
_WHISPER_LAYER_COUNTS = {"openai/whisper-tiny": 4, LIGHT_TRANSCRIBER: 6, SOUND_ENCODER: 12}


def list_shipped_specs() -> list[NetworkSpec]:
    """Return one specification for each graph that the package ships."""
    return [
        make_text_encoder_spec(SENTENCE_ENCODER),
        make_gate_spec(SHIPPED_WEIGHTS),
        make_fluency_spec(SHIPPED_WEIGHTS),
        *make_captioner_specs(SHIPPED_WEIGHTS),
        make_sound_head_spec(SHIPPED_WEIGHTS, 0),
        *(
            make_sound_encoder_spec(whisper, range(1, layer_count + 1))
            for whisper, layer_count in _WHISPER_LAYER_COUNTS.items()
        ),
        make_untrained_encoder_spec(),
        make_speaker_encoder_spec(),
        *make_reader_specs(),
        *make_siglip_specs(),
        *map(make_vision_encoder_spec, SMOLVLM.values()),
        *(make_language_model_spec(base, SHIPPED_WEIGHTS / size) for size, base in SMOLVLM.items()),
    ]


def export_graph(spec: NetworkSpec, output_directory: Path) -> Path:
    """Write the graph of `spec` and its constant tables, and return the graph's path."""
    network = build_network(spec, torch.device("cpu"), torch.float32)
    network.quantize()
    sources = {
        name: tensor.source
        for name, tensor in chain(
            network.named_parameters(remove_duplicate=False), network.named_buffers()
        )
        if hasattr(tensor, "source")
    }
    inputs, dynamic_shapes = network.make_example_inputs()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            inputs,
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET_VERSION,
            optimize=False,
            verbose=False,
        )
    assert program
    RemoveUnusedNodesPass()(program.model)
    # Node metadata holds stack traces, with the paths of the exporting machine.
    ClearMetadataAndDocStringPass()(program.model)
    graph, placeholders = program.model.graph, []
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        assert tensor is not None
        source = sources.get(name)
        if source is None and tensor.nbytes > _MAX_INLINE_CONSTANT_BYTES:
            source = _save_constant(tensor.numpy(), output_directory)
        if source is not None:
            del graph.initializers[name]
            manifest = json.dumps(source)
            placeholders.append(
                onnx.TensorProto(name=name, data_type=tensor.dtype.value, doc_string=manifest)
            )
    model = serde.serialize_model(program.model)
    model.graph.initializer.extend(placeholders)
    _strip_annotations(model, strip_shapes=network.has_variable_widths)
    path = output_directory / spec.graph_path.name
    path.write_bytes(model.SerializeToString(deterministic=True))
    return path


def _save_constant(array: np.ndarray, output_directory: Path) -> TensorSource:
    file_name = f"{compute_sha256(array.tobytes())[:16]}.npy"
    np.save(output_directory / file_name, array)
    return TensorSource((file_name,), CONSTANT_TRANSFORM)


def _strip_annotations(model: onnx.ModelProto, *, strip_shapes: bool) -> None:
    """Remove what ONNX Runtime infers again, and what varies between exporting machines."""
    model.ClearField("producer_version")
    model.graph.ClearField("value_info")
    for node in model.graph.node:
        node.ClearField("name")
    for value in chain(model.graph.input, model.graph.output):
        value.ClearField("metadata_props")
        if strip_shapes:
            for dimension in value.type.tensor_type.shape.dim:
                dimension.Clear()


def main() -> None:
    """Replace the contents of the graph directory, once every export has succeeded."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        for spec in list_shipped_specs():
            print(export_graph(spec, Path(temporary_directory)).name, flush=True)
        for path in GRAPH_DIRECTORY.iterdir():
            path.unlink()
        for path in Path(temporary_directory).iterdir():
            path.copy_into(GRAPH_DIRECTORY)


if __name__ == "__main__":
    main()
