"""What ONNX and LiteRT share: the function that is converted, and the packages that an extra brings."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import listing, require
from xlnet_tf.serving.core import guarded, zero_padding
from xlnet_tf.tasks.base import TOKENS, Task, Tensors

Runner = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]  # an export's `tokens` signature
SPECS = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in TOKENS.items()]


def one_pass(task: Task) -> Any:
    """The `tokens` signature, without the loop over chunks. It runs in its caller's process, so it takes any length."""

    def core(batch: Batch) -> Tensors:
        outputs = task.outputs(batch)
        return outputs | {name: zero_padding(outputs[name], batch) for name in task.facts.per_token}

    def tokens(input_ids: tf.Tensor, segment_ids: tf.Tensor, length: tf.Tensor) -> Tensors:
        return guarded(
            task, core, {"input_ids": input_ids, "segment_ids": segment_ids, "length": length}, any_length=True
        )

    return tf.function(tokens, SPECS, autograph=False)


def require_extra(extra: str, *packages: str) -> None:
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    require(
        not missing,
        f'`export_format="{extra}"` needs {listing(missing)}. In xlnet-tf\'s folder, run: pip install ".[{extra}]"',
    )
