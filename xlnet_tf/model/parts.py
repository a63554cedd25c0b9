"""Keras's building blocks with XLNet's defaults."""

from typing import Any

import keras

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

    def dense(self, name: str, inputs: int, outputs: int, bias: bool = True, **kwargs: Any) -> keras.Layer:
        """For [B, L, inputs]. Keras's Dense would form its kernel's gradient for each row, and then sum."""
        kwargs["bias_axes"] = "o" if bias else None
        return self.einsum(name, "bli,io->blo", (None, inputs), (None, outputs), **kwargs)

    def einsum(self, name: str, equation: str, inputs: tuple, outputs: tuple, **kwargs: Any) -> keras.Layer:
        """The shapes leave out the first axis."""
        kwargs |= {"kernel_initializer": initializer(self.config), "dtype": self.dtype_policy}
        layer = keras.layers.EinsumDense(equation, outputs, name=name, **kwargs)
        layer.build((None, *inputs))
        return layer

    def layer_norm(self) -> keras.Layer:
        layer = keras.layers.LayerNormalization(epsilon=1e-12, dtype=self.dtype_policy, name="layer_norm")
        layer.build((None, None, self.config.d_model))
        return layer


def named_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    """The weights by path from this layer, whatever scope it was made in."""
    return {layer.name + weight.path.removeprefix(layer.path): weight for weight in layer.weights}
