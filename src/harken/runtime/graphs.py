"""The shipped weightless ONNX graphs, and filling one with a checkpoint's tensors.

A graph's manifest is in its initializers: each `doc_string` is a `TensorSource` as JSON.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from harken.runtime.quantization import TRANSFORMS
from harken.runtime.weights import Checkpoint

if TYPE_CHECKING:
    from onnx import GraphProto

GRAPH_DIRECTORY = Path(__file__).parent.parent / "graphs"
FILLED_GRAPH_NAME = "graph.onnx"
CONSTANT_TRANSFORM = "constant"
"""The transform of a table that no checkpoint holds. Its one name is a .npy file's."""
_DATA_FILE_NAME = "graph.onnx.data"
_DATA_ALIGNMENT_BYTES = 1 << 16  # Windows maps files at multiples of this.


class TensorSource(NamedTuple):
    """An initializer is output `output_index` of `transform` applied to the tensors `names`."""

    names: tuple[str, ...]
    transform: str = "copy"
    output_index: int = 0


@dataclass(frozen=True)
class NetworkSpec:
    """All that is needed to run a network, stated without importing torch."""

    name: str
    """Shown to the user, and the group of its entry in the cache."""
    graph_name: str
    """The shipped graph's file name without ".onnx". It identifies the architecture."""
    network_class: str
    """A subclass of `Network`, as "module:Class"."""
    checkpoint: Checkpoint
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `network_class`."""
    output_indices: tuple[int, ...] | None = None
    """The graph's outputs that `options` select. By default, all."""

    @property
    def graph_path(self) -> Path:
        """The path of the shipped graph, which may not exist."""
        return GRAPH_DIRECTORY / f"{self.graph_name}.onnx"


def fill_graph(spec: NetworkSpec, graph_path: Path, output_directory: Path) -> None:
    """Write the graph at `graph_path` with the weights of `spec`, one tensor at a time."""
    import onnx

    if spec.checkpoint.base:
        _ = spec.checkpoint.base_directory  # The download's messages come first.
        logging.getLogger("harken").info("Converting the %s for this CPU, once.", spec.name)
    model = onnx.load(graph_path, load_external_data=False)
    if spec.output_indices is not None:
        _select_outputs(model.graph, spec.output_indices)
    groups: dict[tuple[tuple[str, ...], str], dict[int, onnx.TensorProto]] = defaultdict(dict)
    for initializer in model.graph.initializer:
        if initializer.doc_string:
            names, transform, output_index = json.loads(initializer.doc_string)
            groups[tuple(names), transform][output_index] = initializer
    with (output_directory / _DATA_FILE_NAME).open("wb") as file:
        for (names, transform), initializers in groups.items():
            arrays: Sequence[np.ndarray]
            if transform == CONSTANT_TRANSFORM:
                arrays = (np.load(graph_path.with_name(names[0])),)
            else:
                arrays = TRANSFORMS[transform](*map(spec.checkpoint.read_tensor, names))
            for output_index, initializer in initializers.items():
                array = np.ascontiguousarray(arrays[output_index])
                is_mapped = array.nbytes >= _DATA_ALIGNMENT_BYTES
                offset = file.seek(-file.tell() % _DATA_ALIGNMENT_BYTES * is_mapped, 1)
                file.write(array.data)
                initializer.dims[:] = array.shape
                initializer.data_location = onnx.TensorProto.EXTERNAL
                location = {"location": _DATA_FILE_NAME, "offset": offset, "length": array.nbytes}
                for key, value in location.items():
                    initializer.external_data.add(key=key, value=str(value))
    (output_directory / FILLED_GRAPH_NAME).write_bytes(model.SerializeToString())


def _select_outputs(graph: GraphProto, output_indices: Sequence[int]) -> None:
    """Keep only the outputs at the ascending `output_indices`, and what they depend on."""
    for index in reversed(range(len(graph.output))):
        if index not in output_indices:
            del graph.output[index]
    required_names = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if required_names.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required_names.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required_names:
            del graph.initializer[index]
