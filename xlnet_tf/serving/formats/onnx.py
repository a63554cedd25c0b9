"""ONNX, through tf2onnx, with ONNX Runtime's dynamic quantization for int8."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from xlnet_tf.serving.formats.common import SPECS, Runner, one_pass, require_extra
from xlnet_tf.tasks.base import Task, Tensors, reach

FILE = "model.onnx"
_OPSET = 17
_GEMM_FUSIONS = ["MatMulAddFusion", "GemmTransposeFusion"]  # the quantizer wants MatMul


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
    model.graph.output.sort(key=lambda output: output.name in ("familiarity", "invalid"))  # a caller may take the first
    return model


def _fold_constants(path: str) -> None:
    """Makes each weight the very matrix that is multiplied, as the quantizer needs. Only standard operators result."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = f"{path}.folded", 3
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"], disabled_optimizers=_GEMM_FUSIONS)
    os.replace(options.optimized_model_filepath, path)


def _quantize(model: Any, path: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # Without `reduce_range`, the sums overflow on x86 processors that lack VNNI.
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"EnableSubgraph": True}}
    output_layer = [node.name for node in model.graph.node if node.name.startswith("logits")]
    quantize_dynamic(model, path, ["MatMul", "Gather"], nodes_to_exclude=output_layer, **options)


def write(task: Task, path: str, precision: str) -> None:
    import onnx

    from xlnet_tf.serving.formats import onnx_graph  # which needs the extra

    with _quiet():
        onnx.save(_convert(task), path)
        _fold_constants(path)
        model = onnx.load(path)
        standard = [opset for opset in model.opset_import if not opset.domain]  # the runtime lists all that it knows
        model.ClearField("opset_import")
        model.opset_import.extend(standard)
        onnx_graph.fuse_layer_norms(model.graph)
        if precision == "int8":
            _quantize(model, path)
            model = onnx.load(path)
            for graph in list(onnx_graph.graphs(model.graph))[::-1]:
                onnx_graph.scale_each_token(graph)
    if precision != "float32":
        for graph in list(onnx_graph.graphs(model.graph)):
            onnx_graph.halve_weights(graph)
    onnx.save(model, path)


def load(path: str) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(names, batch), strict=True))
