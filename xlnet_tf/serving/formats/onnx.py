"""ONNX, through tf2onnx, with ONNX Runtime's dynamic quantization for int8."""

import contextlib
import logging
import math
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from xlnet_tf.serving.formats.common import SPECS, Runner, one_pass, require_extra
from xlnet_tf.tasks.base import Task, Tensors, reach

FILE = "model.onnx"
_MOST_BYTES = 2**31 - 2**26  # a protocol buffer holds 2 GiB, and the graph needs some of that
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
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(values[given.name].numpy(), given.name))
        model.graph.input.remove(given)
    model.graph.output.sort(key=lambda output: output.name in ("familiarity", "invalid"))  # a caller may take the first
    return model


def _is_too_large(model: Any) -> bool:
    from onnx import helper

    tensors = model.graph.initializer
    return sum(math.prod(x.dims) * helper.tensor_dtype_to_np_dtype(x.data_type).itemsize for x in tensors) > _MOST_BYTES


def _save(model: Any, path: str) -> None:
    """Weights that would not fit into the file go beside it, where the runtime finds them."""
    import onnx

    onnx.save(model, path, save_as_external_data=_is_too_large(model), location=f"{os.path.basename(path)}.data")


def _folded(model: Any, folder: str) -> Any:
    """Makes each weight the very matrix that is multiplied, as the quantizer needs. Only standard operators result."""
    import onnx
    import onnxruntime

    path = os.path.join(folder, "converted.onnx")
    _save(model, path)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = f"{path}.folded", 3
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"], disabled_optimizers=_GEMM_FUSIONS)
    return onnx.load(options.optimized_model_filepath)


def _quantized(model: Any, folder: str) -> Any:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    # Without `reduce_range`, the sums overflow on x86 processors that lack VNNI.
    options: dict[str, Any] = {"per_channel": True, "reduce_range": True, "extra_options": {"EnableSubgraph": True}}
    output_layer = [node.name for node in model.graph.node if node.name.startswith("logits")]
    path = os.path.join(folder, "quantized.onnx")
    options |= {"nodes_to_exclude": output_layer, "use_external_data_format": _is_too_large(model)}
    quantize_dynamic(model, path, ["MatMul", "Gather"], **options)
    return onnx.load(path)


def write(task: Task, path: str, precision: str) -> None:
    from xlnet_tf.serving.formats import onnx_graph  # which needs the extra

    with _quiet(), tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        model = _folded(_convert(task), folder)
        standard = [opset for opset in model.opset_import if not opset.domain]  # the runtime lists all that it knows
        model.ClearField("opset_import")
        model.opset_import.extend(standard)
        onnx_graph.fuse_layer_norms(model.graph)
        if precision == "int8":
            model = _quantized(model, folder)
            for graph in list(onnx_graph.graphs(model.graph))[::-1]:
                onnx_graph.scale_each_token(graph)
    if precision != "float32":
        for graph in list(onnx_graph.graphs(model.graph)):
            onnx_graph.halve_weights(graph)
    _save(model, path)


def load(path: str) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(names, batch), strict=True))
