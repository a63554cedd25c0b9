"""Rewrites of a converted ONNX graph. Each leaves standard operators only."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_LEAST_HALVED = 1024  # smaller arrays are biases and constants, some too large or too small for float16

# A pattern is an operator with its inputs' patterns, or a name for whatever tensor stands there.
Pattern = str | tuple[Any, ...]
_CENTRED = ("Sub", "x", "mean")
_DEVIATION = ("Sqrt", ("Add", "variance", "epsilon"))
_LAYER_NORM = ("Add", ("Mul", ("Mul", _CENTRED, ("Reciprocal", _DEVIATION)), "gamma"), "beta")


def graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def _replace_nodes(graph: Any, nodes: list[Any]) -> None:
    copies = [type(node).FromString(node.SerializeToString()) for node in nodes]
    graph.ClearField("node")
    graph.node.extend(copies)


def _constant(graph: Any, name: str, value: Any) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    return name


def _match(pattern: Pattern, tensor: str, makers: dict[str, Any]) -> dict[str, str] | None:
    """The tensors that the pattern's names stand for, if `tensor` is computed so."""
    if isinstance(pattern, str):
        return {pattern: tensor}
    operator, *parts = pattern
    node = makers.get(tensor)
    if node is None or node.op_type != operator or len(node.input) != len(parts):
        return None
    found: dict[str, str] = {}
    for part, name in zip(parts, node.input, strict=True):
        if (more := _match(part, name, makers)) is None:
            return None
        found |= more
    return found


def _drop_unused(graph: Any) -> None:
    used = {output.name for output in graph.output}
    used |= {name for inner in list(graphs(graph))[1:] for node in inner.node for name in node.input}
    kept = []
    for node in reversed(graph.node):
        if used.intersection(node.output):
            used.update(node.input)
            kept.append(node)
    _replace_nodes(graph, kept[::-1])
    for n in reversed(range(len(graph.initializer))):
        if graph.initializer[n].name not in used:
            del graph.initializer[n]


def fuse_layer_norms(graph: Any) -> None:
    """The model's is ten operators."""
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if found := _match(_LAYER_NORM, node.output[0], makers):
            inputs = [found["x"], found["gamma"], found["beta"]]
            epsilon = numpy_helper.to_array(constants[found["epsilon"]]).item()
            node.CopyFrom(helper.make_node("LayerNormalization", inputs, list(node.output), epsilon=epsilon))
    _drop_unused(graph)


def scale_each_token(graph: Any) -> None:
    """The quantizer gives a whole batch one scale, which makes a row's answer depend on the other rows."""
    if not any(node.op_type == "DynamicQuantizeLinear" for node in graph.node):
        return
    prefix = f"per_token_{graph.name}"
    zero_point = _constant(graph, f"{prefix}_zero_point", np.uint8(128))
    step = _constant(graph, f"{prefix}_step", np.float32(1 / 127))
    least = _constant(graph, f"{prefix}_least", np.float32(1e-12))
    scales: dict[str, str] = {}  # for a quantized tensor, or a product of one that is yet to be scaled back
    nodes = []
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            [x] = node.input
            quantized, scale, offset = node.output
            nodes += [
                helper.make_node("Abs", [x], [f"{scale}_abs"]),
                helper.make_node("ReduceMax", [f"{scale}_abs"], [f"{scale}_max"], axes=[-1]),
                helper.make_node("Max", [f"{scale}_max", least], [f"{scale}_range"]),
                helper.make_node("Mul", [f"{scale}_range", step], [f"{scale}_own"]),
                helper.make_node("Div", [x, f"{scale}_own"], [f"{scale}_steps"]),
                # The batch's scale is 1. As a constant, it would keep the runtime from fusing the product with it.
                helper.make_node("ReduceMax", [f"{scale}_range"], [f"{scale}_positive"], keepdims=0),
                helper.make_node("Sign", [f"{scale}_positive"], [scale]),
                helper.make_node("QuantizeLinear", [f"{scale}_steps", scale, zero_point], [quantized]),
                helper.make_node("Identity", [zero_point], [offset]),
            ]
            scales[quantized] = f"{scale}_own"
            continue
        nodes.append(node)
        if own := next((scales[name] for name in node.input if name in scales), None):
            [output] = node.output
            if node.op_type == "Mul":  # by the weights' scales, after MatMulInteger and Cast
                node.output[0] = f"{output}_in_steps"
                nodes.append(helper.make_node("Mul", [node.output[0], own], [output]))
            else:
                scales[output] = own
    _replace_nodes(graph, nodes)


def halve_weights(graph: Any) -> None:
    """Stores them in float16. The runtime casts them back once, when it loads the file."""
    for tensor in graph.initializer:
        is_matrix = sum(size > 1 for size in tensor.dims) > 1 and np.prod(tensor.dims) >= _LEAST_HALVED
        if tensor.data_type == TensorProto.FLOAT and is_matrix:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}_16"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
