"""Whisper's ONNX graphs, built from its config.json, so that any size runs without torch.

The graphs have no weights: each initializer names its source, as in `runtime/graphs.py`.
Shapes use B for batch rows, L for tokens, T for encoder frames, H for heads and D for head width.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from harken.analysis.speech.config import WhisperConfig
from harken.runtime.graphs import TensorSource
from harken.runtime.quantization import BLOCK_SIZE, build_rotation_matrix

_FLOAT, _INT8, _INT32 = TensorProto.FLOAT, TensorProto.INT8, TensorProto.INT32
_OPSETS, _IR_VERSION = {"": 22, "com.microsoft": 1}, 10
_UINT8_MAX, _UINT8_ZERO_POINT = 255, 128
# Without VNNI, a CPU adds adjacent uint8 x int8 products in 16 bits, so the int8 side has 7 bits.
_MEMORY_MAX = 63
_FINE_PROBABILITY_SCALE = 128  # The resolution of small attention weights, relative to uint8's.
_MIN_MAGNITUDE = 1e-9  # Avoids a division by zero.
_MEMORY_TYPES = {
    "keys": _INT8,  # [B, H, D, T]
    "key_scales": _FLOAT,  # [B, H, 1, D]
    "key_offsets": _INT32,  # [B, H, 1, T]: the product of the queries' zero point and the keys.
    "values": _INT8,  # [B, H, 1, T, D]
    "value_scales": _FLOAT,  # [B, H, 1, D]
    "value_centres": _FLOAT,  # [B, H, 1, D]
}


class _GraphBuilder:
    """Appends nodes to a graph. A value is a name, and any other operand becomes a constant."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "whisper", [], [])
        self._rotation = self._add_constant(build_rotation_matrix())

    def add_input(self, name: str, data_type: int = _FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, data_type, None))
        return name

    def add_output(self, name: str, data_type: int = _FLOAT) -> None:
        self._graph.output.append(helper.make_tensor_value_info(name, data_type, None))

    def add_node(
        self, operator: str, *operands: Any, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Return the first output of `operator`, which may have a "domain::" prefix."""
        domain, _, operator = operator.rpartition("::")
        inputs = [item if isinstance(item, str) else self._add_constant(item) for item in operands]
        outputs = outputs or [f"value_{len(self._graph.node)}"]
        node = helper.make_node(operator, inputs, outputs, domain=domain, **attributes)
        self._graph.node.append(node)
        return outputs[0]

    def add_weight(
        self, name: str, transform: str = "copy", index: int = 0, data_type: int = _FLOAT
    ) -> str:
        value = f"weight_{len(self._graph.initializer)}"
        manifest = json.dumps(TensorSource((f"model.{name}",), transform, index))
        self._graph.initializer.add(name=value, data_type=data_type, doc_string=manifest)
        return value

    def normalize_layer(self, states: str, layer: str) -> str:
        weights = self.add_weight(f"{layer}.weight"), self.add_weight(f"{layer}.bias")
        return self.add_node("LayerNormalization", states, *weights)

    def quantize_rows(self, states: str) -> tuple[str, str]:
        """Return uint8 values with the zero point 128, and a scale for each row."""
        magnitudes = self.add_node("ReduceMax", self.add_node("Abs", states), [-1])
        scales = self.add_node("Max", self.add_node("Div", magnitudes, 127.0), _MIN_MAGNITUDE)
        scaled = self.add_node("Div", states, scales)
        return self.add_node("QuantizeLinear", scaled, 1.0, np.uint8(_UINT8_ZERO_POINT)), scales

    def project_states(self, states: str, *layers: str, per_row: bool) -> list[str]:
        """Return the output of each linear layer, in int8 after a rotation, as `RotatedLinear`.

        With `per_row`, each row has its own scale, so that it does not depend on its batch.
        """
        blocks = self.add_node("Reshape", states, [-1, BLOCK_SIZE])
        rotated = self.add_node("MatMul", blocks, self._rotation)
        rotated = self.add_node("Reshape", rotated, self.add_node("Shape", states))
        scale: Any
        zero_point: Any
        if per_row:
            integers, row_scales = self.quantize_rows(rotated)
            scale, zero_point = 1.0, np.uint8(_UINT8_ZERO_POINT)
        else:
            integers, scale, zero_point = names = [f"{rotated}_{index}" for index in range(3)]
            self.add_node("DynamicQuantizeLinear", rotated, outputs=names)
        outputs = []
        for layer in layers:
            weight = self.add_weight(f"{layer}.weight", "int8_rotated", 0, _INT8)
            weight_scales = self.add_weight(f"{layer}.weight", "int8_rotated", 1)
            has_bias = not layer.endswith(("k_proj", "embed_tokens"))
            bias = self.add_weight(f"{layer}.bias") if has_bias else ""
            operands = (
                integers,
                weight,
                scale,
                weight_scales,
                zero_point,
                "",
                "" if per_row else bias,
            )
            output = self.add_node("com.microsoft::MatMulIntegerToFloat", *operands)
            if per_row:
                output = self.add_node("Mul", output, row_scales)
                output = self.add_node("Add", output, bias) if bias else output
            outputs.append(output)
        return outputs

    def project_attention_inputs(self, states: str, layer: str, *, per_row: bool) -> list[str]:
        """Return the queries, keys and values of the self-attention of `layer`."""
        normalized = self.normalize_layer(states, f"{layer}.self_attn_layer_norm")
        projections = (f"{layer}.self_attn.{name}_proj" for name in "qkv")
        return self.project_states(normalized, *projections, per_row=per_row)

    def add_residual(self, states: str, update: str, layer: str, *, per_row: bool) -> str:
        return self.add_node("Add", states, *self.project_states(update, layer, per_row=per_row))

    def add_feed_forward(self, states: str, layer: str, *, per_row: bool) -> str:
        normalized = self.normalize_layer(states, f"{layer}.final_layer_norm")
        (hidden,) = self.project_states(normalized, f"{layer}.fc1", per_row=per_row)
        hidden = self.add_node("com.microsoft::Gelu", hidden)
        return self.add_residual(states, hidden, f"{layer}.fc2", per_row=per_row)

    def build_model(self) -> ModelProto:
        opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _add_constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self._graph.initializer)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def build_embedding_graph() -> ModelProto:
    """Return the graph from a spectrogram [1, mel bins, 2 T] to input states [1, T, width]."""
    graph = _GraphBuilder()
    states = graph.add_input("spectrogram")
    for stride in (1, 2):
        weights = (graph.add_weight(f"encoder.conv{stride}.{name}") for name in ("weight", "bias"))
        states = graph.add_node("Conv", states, *weights, pads=[1, 1], strides=[stride])
        states = graph.add_node("com.microsoft::Gelu", states)
    states = graph.add_node("Transpose", states, perm=[0, 2, 1])
    positions = graph.add_weight("encoder.embed_positions.weight")
    graph.add_output(graph.add_node("Add", states, positions))
    return graph.build_model()


def build_encoder_graph(config: WhisperConfig, layer_indices: range) -> ModelProto:
    """Return the graph of some encoder layers, on `states` [1, T, width].

    `biases` [1, T, 1, 1] are added to each frame's attention scores. They are an extra channel of
    the keys, because ONNX Runtime's fused attention kernel accepts no bias.
    """
    graph = _GraphBuilder()
    add_node, states = graph.add_node, graph.add_input("states")
    biases = add_node("Tile", graph.add_input("biases"), [1, 1, config.head_count, 1])
    multipliers = add_node("Expand", config.head_width**0.5, add_node("Shape", biases))

    def append_channel(heads: str, channel: str) -> str:
        heads = add_node("Reshape", heads, [0, 0, config.head_count, config.head_width])
        return add_node("Reshape", add_node("Concat", heads, channel, axis=3), [0, 0, -1])

    for index in layer_indices:
        layer = f"encoder.layers.{index}"
        queries, keys, values = graph.project_attention_inputs(states, layer, per_row=False)
        attended = add_node(
            "com.microsoft::MultiHeadAttention",
            append_channel(queries, multipliers),
            append_channel(keys, biases),
            values,
            num_heads=config.head_count,
            scale=config.head_width**-0.5,
        )
        states = graph.add_residual(states, attended, f"{layer}.self_attn.out_proj", per_row=False)
        states = graph.add_feed_forward(states, layer, per_row=False)
    if layer_indices.stop == config.encoder_layer_count:
        states = graph.normalize_layer(states, "encoder.layer_norm")
    graph.add_output(states)
    return graph.build_model()


def build_memory_graph(config: WhisperConfig) -> ModelProto:
    """Return the graph from encoder states to each decoder layer's cross-attention memory.

    Every decoding step reads the whole memory, so it is int8, with a range for each channel.
    """
    graph = _GraphBuilder()
    add_node, head_shape = graph.add_node, [1, config.head_count, config.head_width, -1]

    def quantize_channels(states: str) -> tuple[str, str, str]:
        """Return integers [1, H, D, T], and their scales and centres [1, H, 1, D]."""
        states = add_node("Transpose", states, perm=[0, 2, 1])  # The last axis reduces fastest.
        high, low = (add_node(name, states, [2]) for name in ("ReduceMax", "ReduceMin"))
        centres = add_node("Mul", add_node("Add", high, low), 0.5)
        scales = add_node("Div", add_node("Sub", high, centres), float(_MEMORY_MAX))
        scales = add_node("Max", scales, _MIN_MAGNITUDE)
        scaled = add_node("Div", add_node("Sub", states, centres), scales)
        integers = add_node("QuantizeLinear", scaled, 1.0, np.int8(0))
        shape = [1, config.head_count, 1, config.head_width]
        scales, centres = (add_node("Reshape", value, shape) for value in (scales, centres))
        return add_node("Reshape", integers, head_shape), scales, centres

    layers = [
        f"decoder.layers.{index}.encoder_attn.{name}_proj"
        for index in range(config.decoder_layer_count)
        for name in "kv"
    ]
    projections = graph.project_states(graph.add_input("states"), *layers, per_row=False)
    zero_points = np.full((1, config.head_width), _UINT8_ZERO_POINT, np.uint8)
    for keys, values in zip(projections[::2], projections[1::2], strict=True):
        keys, key_scales, _ = quantize_channels(keys)  # The softmax cancels the centres.
        key_scales = add_node("Mul", key_scales, config.head_width**-0.5)
        key_offsets = add_node("MatMulInteger", zero_points, keys)
        values, value_scales, value_centres = quantize_channels(values)
        values = add_node("Unsqueeze", add_node("Transpose", values, perm=[0, 1, 3, 2]), [2])
        outputs = keys, key_scales, key_offsets, values, value_scales, value_centres
        for output, data_type in zip(outputs, _MEMORY_TYPES.values(), strict=True):
            graph.add_output(output, data_type)
    return graph.build_model()


def build_decoder_graph(config: WhisperConfig) -> ModelProto:
    """Return the graph of one prefill or decoding step.

    Its inputs are `tokens` [B, L], their `positions` [L], `last_positions` [B], `length` [1], an
    additive `frame_mask` [B, 1, 1, T], each layer's self-attention keys and values, and the memory.
    Its outputs are the last token's logits [B, V], the mean of its alignment heads' weights
    [B, T], and the updated keys and values. A memory with a batch axis of 1 serves all rows.
    """
    graph, layer_indices = _GraphBuilder(), range(config.decoder_layer_count)
    add_node = graph.add_node
    tokens, positions, *lengths = (
        graph.add_input(name, _INT32)
        for name in ("tokens", "positions", "last_positions", "length")
    )
    frame_mask = graph.add_input("frame_mask")
    past = [[graph.add_input(f"past_{name}_{i}") for name in "kv"] for i in layer_indices]
    table = graph.add_weight("decoder.embed_tokens.weight", "float16", 0, TensorProto.FLOAT16)
    embeddings = add_node("Cast", add_node("Gather", table, tokens), to=_FLOAT)
    positions = add_node("Gather", graph.add_weight("decoder.embed_positions.weight"), positions)
    states, alignments = add_node("Add", embeddings, positions), []
    for index in layer_indices:
        layer = f"decoder.layers.{index}"
        attended = add_node(
            "com.microsoft::GroupQueryAttention",
            *graph.project_attention_inputs(states, layer, per_row=True),
            *past[index],
            *lengths,
            outputs=[f"attended_{index}", f"present_k_{index}", f"present_v_{index}"],
            num_heads=config.head_count,
            kv_num_heads=config.head_count,
        )
        states = graph.add_residual(states, attended, f"{layer}.self_attn.out_proj", per_row=True)
        normalized = graph.normalize_layer(states, f"{layer}.encoder_attn_layer_norm")
        (queries,) = graph.project_states(normalized, f"{layer}.encoder_attn.q_proj", per_row=True)
        attended, weights = _add_cross_attention(graph, config, index, queries, frame_mask)
        states = graph.add_residual(
            states, attended, f"{layer}.encoder_attn.out_proj", per_row=True
        )
        states = graph.add_feed_forward(states, layer, per_row=True)
        if heads := [head for number, head in config.alignment_heads if number == index]:
            weights = add_node("Gather", weights, heads, axis=1)
            alignments.append(add_node("Gather", weights, -1, axis=2))
    states = graph.normalize_layer(add_node("Gather", states, -1, axis=1), "decoder.layer_norm")
    (logits,) = graph.project_states(states, "decoder.embed_tokens", per_row=True)
    graph.add_output(add_node("Identity", logits, outputs=["logits"]))
    alignment = add_node("Concat", *alignments, axis=1)
    graph.add_output(add_node("ReduceMean", alignment, [1], keepdims=0, outputs=["alignment"]))
    for index in layer_indices:
        for name in "kv":
            graph.add_output(f"present_{name}_{index}")
    return graph.build_model()


def _add_cross_attention(
    graph: _GraphBuilder, config: WhisperConfig, layer_index: int, queries: str, frame_mask: str
) -> tuple[str, str]:
    """Return the attended values [B, L, width] and the attention weights [B, H, L, T].

    Neither product passes a zero point, which would bypass ONNX Runtime's matrix-vector kernel.
    """
    add_node = graph.add_node
    keys, key_scales, key_offsets, values, value_scales, value_centres = (
        graph.add_input(f"memory_{name}_{layer_index}", data_type)
        for name, data_type in _MEMORY_TYPES.items()
    )
    queries = add_node("Reshape", queries, [0, 0, config.head_count, config.head_width])
    queries = add_node("Mul", add_node("Transpose", queries, perm=[0, 2, 1, 3]), key_scales)
    integers, query_scales = graph.quantize_rows(queries)
    scores = add_node("Sub", add_node("MatMulInteger", integers, keys), key_offsets)
    scores = add_node("Mul", add_node("Cast", scores, to=_FLOAT), query_scales)
    weights = add_node("Softmax", add_node("Add", scores, frame_mask))
    # Most weights are below 1 / 255. Each is split into a finely quantized part, which saturates,
    # and the coarsely quantized excess, which saturates at zero.
    scales = _UINT8_MAX * np.array([_FINE_PROBABILITY_SCALE, 1.0])[:, None, None]
    offsets = np.array([0, _UINT8_MAX / _FINE_PROBABILITY_SCALE])[:, None, None]
    parts = add_node("Sub", add_node("Mul", add_node("Unsqueeze", weights, [2]), scales), offsets)
    parts = add_node("QuantizeLinear", parts, 1.0, np.uint8(0))
    sums = add_node("Cast", add_node("MatMulInteger", parts, values), to=_FLOAT)
    attended = add_node("ReduceSum", add_node("Div", sums, scales), [2], keepdims=0)
    attended = add_node("Add", add_node("Mul", attended, value_scales), value_centres)
    attended = add_node("Transpose", attended, perm=[0, 2, 1, 3])
    return add_node("Reshape", attended, [0, 0, -1]), weights
