"""Running a function's ops side by side on a CPU, with the same rounding every time.

Of the ops in a step, only AddN depends on timing: it starts from whichever input is free to be overwritten. With two
inputs that makes no difference, so every longer sum is taken two at a time.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks


def _add_in_pairs(op_type: str, inputs: Any, *_: Any, **__: Any) -> list[tf.Tensor] | None:
    """Returns what stands in for a new op's outputs, if anything does. A tape makes such sums, out of our reach."""
    if op_type == "AddN" and len(inputs) > 2 and inputs[0].dtype.is_floating:
        return [functools.reduce(operator.add, inputs)]
    return None


@contextlib.contextmanager
def _sums_in_pairs() -> Iterator[None]:
    """Grappler's arithmetic pass would join the pairs up again, so it is off for the calls that are traced here."""
    eager = context.context()
    before = eager.function_call_options
    config = eager.config
    config.graph_options.rewrite_options.arithmetic_optimization = config.graph_options.rewrite_options.OFF
    eager.function_call_options = context.FunctionCallOptions(config_proto=config)
    op_callbacks.add_op_callback(_add_in_pairs)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_add_in_pairs)
        eager.function_call_options = before


def with_fixed_rounding(function: Callable) -> Callable:
    # Inlined, it would be optimized with its caller's options.
    traced = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})

    def call(*arguments: Any) -> Any:
        with _sums_in_pairs():
            return traced(*arguments)

    return call
