"""Keras's building blocks with XLNet's defaults."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import record

from xlnet_tf.config import XLNetConfig


def initializer(config: XLNetConfig) -> keras.Initializer:
    """A new one each time: a shared initializer gives all weights of one shape the same values."""
    if config.init == "uniform":
        return keras.initializers.RandomUniform(-config.init_range, config.init_range)
    return keras.initializers.RandomNormal(stddev=config.init_std)


class Layer(keras.Layer):
    """A layer whose shapes follow from the config, so that it is built as soon as it is made."""

    def __init__(self, config: XLNetConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.build(None)

    def weight(self, name: str, *shape: int) -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer=initializer(self.config))

    def dense(self, name: str, inputs: int, outputs: int, bias: bool = True) -> "Dense":
        return Dense(self.config, (inputs, outputs), bias, dtype=self.dtype_policy, name=name)

    def layer_norm(self, epsilon: float = 1e-12) -> keras.Layer:
        # Its weights stay float32 in a half-precision export: they are few, and too near to 1 to round well.
        policy = "float32" if self.compute_dtype == "float32" else f"mixed_{self.compute_dtype}"
        layer = keras.layers.LayerNormalization(epsilon=epsilon, dtype=policy, name="layer_norm")
        layer.build((None, None, self.config.d_model))
        return layer


class Dense(Layer):
    """x W + b. Keras's own would form the kernel's gradient for each row of the batch apart, and then sum."""

    def __init__(self, config: XLNetConfig, shape: tuple[int, ...], bias: bool = False, **kwargs: Any) -> None:
        self.kernel_shape, self.use_bias = shape, bias
        super().__init__(config, **kwargs)
        self.lora: Any = None  # a LowRankUpdate, while LoRA trains

    def build(self, _: None) -> None:
        self.kernel = self.weight("kernel", *self.kernel_shape)
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=self.kernel_shape[1:], initializer="zeros")

    def project(self, x: tf.Tensor, transposed: bool = False) -> tf.Tensor:
        y = product(x, self.kernel, self.bias if self.use_bias else None, transposed)
        return y + self.lora(x, transposed) if self.lora else y

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.project(x)


class ToHeads(Dense):
    """bld,dnh->bnlh"""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(self.project(x), [0, 2, 1, 3])


class FromHeads(Dense):
    """bnlh,dnh->bld"""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.project(tf.transpose(x, [0, 2, 1, 3]), transposed=True)


def product(x: tf.Tensor, kernel: Any, bias: Any = None, transposed: bool = False) -> tf.Tensor:
    """Each position of [B, L, ...] times a kernel, as one product of two matrices: the form that runs fastest."""
    matrix = tf.reshape(tf.cast(kernel, x.dtype), [kernel.shape[0], -1])
    y = tf.matmul(tf.reshape(x, [-1, matrix.shape[1 if transposed else 0]]), matrix, transpose_b=transposed)
    y = y if bias is None else tf.nn.bias_add(y, tf.cast(bias, x.dtype))
    return tf.reshape(y, [*sizes(x)[:2], *(kernel.shape[:1] if transposed else kernel.shape[1:])])


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known."""
    known = x.shape.as_list()
    if None not in known:
        return known
    return [found if size is None else size for size, found in zip(known, tf.unstack(tf.shape(x)), strict=True)]


def with_gradient(compute: Callable[[], tf.Tensor], x: tf.Tensor, gradient: Callable) -> tf.Tensor:
    """What `compute` makes of x, with `gradient(upstream)` as the gradient of x.

    Not tf.custom_gradient, which keeps every graph that it is traced in, with its weights, until the process ends.
    """
    with record.stop_recording():
        y = compute()
    record.record_operation("WithGradient", [y], [x], lambda upstream: [gradient(tf.convert_to_tensor(upstream))])
    return y


def named_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    """The weights by path from this layer, whatever scope it was made in."""
    return {layer.name + weight.path.removeprefix(layer.path): weight for weight in layer.weights}
