"""LiteRT, through TensorFlow's converter, with its dynamic-range quantization for int8."""

import os
import tempfile

import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.serving.formats.common import Runner, one_pass, require_extra
from xlnet_tf.tasks.base import Task

FILE = "model.tflite"


def require_packages() -> None:
    require_extra("litert", "ai_edge_litert")


def write(task: Task, path: str, precision: str) -> None:
    root = tf.__internal__.tracking.AutoTrackable()
    root.variables = [weight.value for weight in task.weights.values()]
    with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as folder:  # only a SavedModel names its signature
        tf.saved_model.save(root, folder, {"tokens": one_pass(task)})
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        files.write_bytes(path, converter.convert())


def load(path: str) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(path, num_threads=os.cpu_count()).get_signature_runner("tokens")
    return lambda batch: run(**batch)
