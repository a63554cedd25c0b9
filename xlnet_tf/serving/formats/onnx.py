"""ONNX, through tf2onnx, with ONNX Runtime's dynamic quantization for int8."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.serving.formats.common import SPECS, Runner, one_pass, require_extra
from xlnet_tf.tasks.base import Task, Tensors, reach

FILE = "model.onnx"
_OPSET = 17
_GEMM_FUSIONS = ["MatMulAddFusion", "GemmTransposeFusion"]  # the quantizer wants MatMul
_LEAST_HALVED = 1024  # smaller arrays are biases and constants, some too large or too small for float16


def require_packages() -> None:
    require_extra("onnx", "tf2onnx", "onnx", "onnxruntime")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The quantizer gives its advice to the root logger, and would add a handler to the caller's program."""

    def is_important(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    logging.root.addHandler(handler := logging.NullHandler())
    logging.root.addFilter(is_important)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        logging.root.removeFilter(is_important)


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _halve_weights(model: Any) -> None:
    """Stores them in float16. The runtime casts them back once, when it loads the file."""
    from onnx import TensorProto, helper, numpy_helper

    for graph in list(_graphs(model.graph)):
        for tensor in graph.initializer:
            is_matrix = sum(size > 1 for size in tensor.dims) > 1 and np.prod(tensor.dims) >= _LEAST_HALVED
            if tensor.data_type == TensorProto.FLOAT and is_matrix:
                name = tensor.name
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}_16"))
                graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))


def _convert(task: Task) -> Any:
    """The weights are converted as inputs, and filled in afterwards: tf2onnx copies its graph dozens of times."""
    import tf2onnx
    from onnx import numpy_helper

    weights, tokens = task.weights, one_pass(task)

    def with_weights(*inputs: tf.Tensor) -> Tensors:
        with keras.StatelessScope(list(zip(weights.values(), inputs[len(SPECS) :], strict=True))):
            return tokens.python_function(*inputs[: len(SPECS)])

    values = {name.replace("/", "_"): weight for name, weight in weights.items()}
    specs = [*SPECS, *(tf.TensorSpec(weight.shape, tf.float32, name) for name, weight in values.items())]
    with task.backbone.stored_positions(reach(task)):
        model, _ = tf2onnx.convert.from_function(tf.function(with_weights, specs, autograph=False), specs, opset=_OPSET)
    for given in [x for x in model.graph.input if x.name in values]:
        model.graph.initializer.append(numpy_helper.from_array(values[given.name].numpy(), given.name))
        model.graph.input.remove(given)
    return model


def _fold_constants(path: str) -> None:
    """Makes each weight the very matrix that is multiplied, as the quantizer needs. Only standard operators result."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = f"{path}.folded", 3
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"], disabled_optimizers=_GEMM_FUSIONS)
    os.replace(options.optimized_model_filepath, path)


def _scale_each_token(graph: Any) -> None:
    """The quantizer gives a whole batch one scale, which makes a row's answer depend on the other rows."""
    from onnx import helper, numpy_helper

    prefix = f"per_token_{graph.name}"
    constants = {
        "one": np.float32(1),
        "zero_point": np.uint8(128),
        "step": np.float32(1 / 127),
        "least": np.float32(1e-12),
    }
    one, zero_point, step, least = (f"{prefix}_{name}" for name in constants)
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
                helper.make_node("QuantizeLinear", [f"{scale}_steps", one, zero_point], [quantized]),
                helper.make_node("Identity", [one], [scale]),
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
    if scales:
        graph.initializer.extend(numpy_helper.from_array(np.array(x), f"{prefix}_{k}") for k, x in constants.items())
        nodes = [type(node).FromString(node.SerializeToString()) for node in nodes]
        graph.ClearField("node")
        graph.node.extend(nodes)


def _quantize(model: Any, path: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # Without `reduce_range`, the sums overflow on x86 processors that lack VNNI.
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"EnableSubgraph": True}}
    output_layer = [node.name for node in model.graph.node if node.name.startswith("logits")]
    quantize_dynamic(model, path, ["MatMul", "Gather"], nodes_to_exclude=output_layer, **options)


def write(task: Task, path: str, precision: str) -> None:
    import onnx

    with _quiet():
        onnx.save(_convert(task), path)
        _fold_constants(path)
        model = onnx.load(path)
        standard = [opset for opset in model.opset_import if not opset.domain]  # the runtime lists all that it knows
        model.ClearField("opset_import")
        model.opset_import.extend(standard)
        if precision == "int8":
            _quantize(model, path)
            model = onnx.load(path)
            for graph in list(_graphs(model.graph))[::-1]:
                _scale_each_token(graph)
    if precision != "float32":
        _halve_weights(model)
    onnx.save(model, path)


def load(path: str) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(names, batch), strict=True))
