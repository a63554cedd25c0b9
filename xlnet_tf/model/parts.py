"""Keras's building blocks with XLNet's defaults."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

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

    keeps_float32: ClassVar[bool] = False  # in any precision, with all the layers in it

    def __init__(self, config: XLNetConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs | ({"dtype": "float32"} if self.keeps_float32 else {}))
        self.config = config
        self.build(None)

    def weight(self, name: str, *shape: int, autocast: bool = True) -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer=initializer(self.config), autocast=autocast)

    def dense(self, name: str, inputs: int, outputs: int, bias: bool = True) -> "Dense":
        return Dense(self.config, (inputs, outputs), bias, dtype=self.dtype_policy, name=name)

    def layer_norm(self, epsilon: float = 1e-12) -> "LayerNorm":
        return LayerNorm(self.config, epsilon)


class LayerNorm(Layer):
    """Layer normalization, in float32. With its gradient written out, it takes under half the time of Keras's."""

    keeps_float32 = True  # even in a half-precision export: its weights are few, and too near to 1 to round well

    def __init__(self, config: XLNetConfig, epsilon: float) -> None:
        self.epsilon = epsilon
        super().__init__(config, autocast=False, name="layer_norm")

    def build(self, _: None) -> None:
        self.gamma = self.add_weight(name="gamma", shape=(self.config.d_model,), initializer="ones")
        self.beta = self.add_weight(name="beta", shape=(self.config.d_model,), initializer="zeros")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        inputs = [tf.cast(tensor, tf.float32) for tensor in (x, self.gamma, self.beta)]
        exact, gamma, beta = inputs
        with unrecorded():
            centred = exact - _mean(exact)
            scale = tf.math.rsqrt(_mean(tf.square(centred)) + self.epsilon)
            normal = centred * scale
            y = tf.nn.bias_add(normal * gamma, beta)

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            of_normal = upstream * gamma
            of_x = (of_normal - _mean(of_normal) - normal * _mean(of_normal * normal)) * scale
            return [of_x, _sum_over_positions(upstream * normal), _sum_over_positions(upstream)]

        return tf.cast(with_gradients(y, inputs, gradients), x.dtype)


def _mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, axis=-1, keepdims=True)


def _sum_over_positions(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.reshape(x, [-1, x.shape[-1]]), axis=0)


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

    def project(self, x: tf.Tensor, bias: Any = None, transposed: bool = False) -> tf.Tensor:
        y = product(x, self.kernel, bias, transposed)
        return y + self.lora(x, transposed) if self.lora else y

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.project(x, self.bias if self.use_bias else None)


class ToHeads(Dense):
    """bld,dnh->bnlh, with any bias, [N, H], that another layer owns."""

    def call(self, x: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
        return tf.transpose(self.project(x, bias), [0, 2, 1, 3])


class FromHeads(Dense):
    """bnlh,dnh->bld"""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.project(tf.transpose(x, [0, 2, 1, 3]), transposed=True)


def product(x: tf.Tensor, kernel: Any, bias: Any = None, transposed: bool = False) -> tf.Tensor:
    """Each position of [B, L, ...] or [B * L, D] times a kernel, as a product of two matrices, which runs fastest."""
    matrix = tf.reshape(tf.cast(kernel, x.dtype), [kernel.shape[0], -1])
    is_flat = x.shape.rank == 2
    positions = x if is_flat else tf.reshape(x, [-1, matrix.shape[1 if transposed else 0]])
    y = tf.matmul(positions, matrix, transpose_b=transposed)
    if bias is not None:
        y = tf.nn.bias_add(y, tf.reshape(tf.cast(bias, x.dtype), [-1]))
    return y if is_flat else tf.reshape(y, [*sizes(x)[:2], *(kernel.shape[:1] if transposed else kernel.shape[1:])])


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known."""
    known = x.shape.as_list()
    if None not in known:
        return known
    return [found if size is None else size for size, found in zip(known, tf.unstack(tf.shape(x)), strict=True)]


unrecorded = record.stop_recording


def is_recorded(x: tf.Tensor) -> bool:
    """Whether a gradient tape is watching x."""
    return record.should_record_backprop([x])


def with_gradients(y: tf.Tensor, inputs: Sequence[tf.Tensor], gradients: Callable) -> tf.Tensor:
    """Returns y, which was computed `unrecorded`, with `gradients(upstream)` as the gradients of those inputs.

    Not tf.custom_gradient, which keeps every graph that it is traced in, with its weights, until the process ends.
    """
    record.record_operation("WithGradients", [y], inputs, lambda upstream: gradients(tf.convert_to_tensor(upstream)))
    return y


@contextlib.contextmanager
def computing_in(precision: str, layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Whatever is traced in this context uses those layers as if they had been made with this precision."""
    before = []
    waiting = list(layers)
    while waiting:
        layer = waiting.pop()
        if not getattr(layer, "keeps_float32", False):
            before.append((layer, layer.dtype_policy))
            waiting += layer._layers
    try:
        for layer, _ in before:
            layer.dtype_policy = precision
        yield
    finally:
        for layer, policy in before:
            layer.dtype_policy = policy


def named_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    """The weights by path from this layer, whatever scope it was made in."""
    return {layer.name + weight.path.removeprefix(layer.path): weight for weight in layer.weights}
