"""AdamW with the 2019 schedule and layer-wise decay, and Muon for the matrices if asked.

Keras's optimizers have one rate for all weights, and cannot update inside a compiled replica function.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig, XLNetConfig
from xlnet_tf.errors import require
from xlnet_tf.model import lora

TABLE = "xlnet/embedding/table"
LARGE_TABLE = 2**16  # rows. Updating all of a multilingual table would take longer than the rest of a step
RateFactor = Callable[[str], float | np.ndarray]  # by a weight's name: what multiplies its rate, or each value's
BETA_1, BETA_2, MUON_MOMENTUM = 0.9, 0.999, 0.95
WSD_DECAY_SHARE = 0.4  # of the steps after warm-up, in the warmup-stable-decay schedule
_FIRST_LOSS_SCALE = 256.0  # lower than is usual, since the loss is a sum over the batch and not a mean
_GROWTH_STEPS = 2000  # good steps after which the loss scale doubles


def learning_rate(config: TrainConfig, step: tf.Tensor, schedule: Any = None) -> tf.Tensor:
    """Steps count from 0, so a run with warm-up starts at rate 0. `schedule` stands in for `schedule_of(config)`."""
    peak, warmup_steps, train_steps = tf.unstack(schedule_of(config) if schedule is None else schedule)
    step = tf.cast(step, tf.float32)
    done = tf.clip_by_value((step - warmup_steps) / tf.maximum(train_steps - warmup_steps, 1), 0, 1)
    if config.decay_method == "cos":
        left = (1 + tf.cos(math.pi * done)) / 2
    elif config.decay_method == "wsd":
        left = tf.minimum((1 - done) / WSD_DECAY_SHARE, 1)
    else:
        left = 1 - done
    decayed = config.min_lr_ratio + (1 - config.min_lr_ratio) * left
    return peak * tf.where(step < warmup_steps, step / tf.maximum(warmup_steps, 1), decayed)


def schedule_of(config: TrainConfig) -> tf.Tensor:
    return tf.constant([config.learning_rate, config.warmup_steps, config.train_steps], tf.float32)


def depth(name: str, model: XLNetConfig) -> int:
    """0 for the embeddings, l + 1 for layer l. The heads, and what all layers share, count as the top layer."""
    if name.startswith("xlnet/embedding/"):
        return 0
    layer = re.match(r"xlnet/(?:layer|biases)_(\d+)/", name)
    return int(layer[1]) + 1 if layer and not model.share_layers else model.n_layer


def decays(name: str) -> bool:
    return "/layer_norm/" not in name and (not name.endswith("bias") or name.startswith("xlnet/biases"))


def _is_frozen(name: str, model: XLNetConfig, config: TrainConfig) -> bool:
    if not name.startswith("xlnet/"):
        return False
    if config.lora_rank and not name.endswith(lora.FACTORS):
        return True
    is_low = config.freeze_layers > 0 and depth(name, model) <= config.freeze_layers
    return is_low and not name.startswith("xlnet/biases/")


def _is_layer_matrix(name: str) -> bool:
    return name.startswith("xlnet/layer_") and name.endswith("/kernel")


def orthogonalized(update: tf.Tensor) -> tf.Tensor:
    """Muon's step (Jordan et al. 2024): five Newton-Schulz iterations bring every singular value near to 1.

    It is scaled to the usual size of Adam's step, so that one learning rate serves both (Liu et al. 2025).
    """
    x = tf.reshape(update, [update.shape[0], -1])
    is_tall = x.shape[0] > x.shape[1]
    x = tf.math.l2_normalize(tf.transpose(x) if is_tall else x, epsilon=1e-30)
    for _ in range(5):
        gram = tf.matmul(x, x, transpose_b=True)
        x = 3.4445 * x + tf.matmul(2.0315 * tf.matmul(gram, gram) - 4.775 * gram, x)
    return 0.2 * math.sqrt(x.shape[1]) * tf.reshape(tf.transpose(x) if is_tall else x, update.shape)


def _slot(value: tf.Tensor) -> tf.Variable:
    return tf.Variable(value, trainable=False)


class AdamW:
    """Make it in the strategy's scope. Each replica applies the same sums to its own copy of the weights.

    With `table_rows`, only those rows of the embedding table have gradients and moments, and change.
    """

    def __init__(
        self,
        weights: dict[str, keras.Variable],
        model: XLNetConfig,
        config: TrainConfig,
        scale_loss: bool,
        rate_factor: RateFactor | None = None,
        table_rows: np.ndarray | None = None,
    ) -> None:
        frozen = config.freeze_layers
        require(frozen <= model.n_layer, f"`freeze_layers={frozen}` is more than the model's {model.n_layer} layers.")
        require(
            not (frozen and model.share_layers),
            "`freeze_layers=` cannot freeze some of the layers, since they share their weights.",
        )
        self.config, self.model, self.scale_loss = config, model, scale_loss
        self.weights = {name: weight.value for name, weight in weights.items() if not _is_frozen(name, model, config)}
        self.rate_factor = rate_factor or (lambda _: 1.0)
        self.table_rows = None if table_rows is None else table_rows.astype(np.int64)

        shapes = {name: tuple(weight.shape) for name, weight in self.weights.items()}
        if table_rows is not None and TABLE in shapes:
            shapes[TABLE] = (len(table_rows), shapes[TABLE][1])
            self._gathered = _slot(tf.zeros(shapes[TABLE]))  # where those rows take their step
        self.m = {name: _slot(tf.zeros(shape)) for name, shape in shapes.items()}
        self.v = {
            name: _slot(tf.zeros(shape))
            for name, shape in shapes.items()
            if not (config.optimizer == "muon" and _is_layer_matrix(name))  # Muon keeps the momentum only
        }
        self.counters = {
            "updates": _slot(tf.constant(0, tf.int64)),  # a GPU cannot hold an int32 variable
            "good_steps": _slot(tf.constant(0, tf.int64)),
            "loss_scale": _slot(tf.constant(_FIRST_LOSS_SCALE if scale_loss else 1.0)),
        }
        # In variables, so that a run with other values can use the same compiled step.
        self.schedule = _slot(schedule_of(config))
        self.seed = _slot(tf.constant(config.seed, tf.int64))

    def restart(self, config: TrainConfig) -> None:
        for slot in (*self.m.values(), *self.v.values(), *self.counters.values()):
            slot.assign(tf.zeros_like(slot))
        self.counters["loss_scale"].assign(_FIRST_LOSS_SCALE if self.scale_loss else 1.0)
        self.schedule.assign(schedule_of(config))
        self.seed.assign(config.seed)
        self.config = config

    def loss_scale(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.counters["loss_scale"]) if self.scale_loss else tf.constant(1.0)

    def _rows(self, name: str) -> np.ndarray | None:
        return self.table_rows if name == TABLE else None

    def dense(self, name: str, gradient: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
        """The gradient of all that is trained of a weight. A repeated token's are added, as the norm needs."""
        if (rows := self._rows(name)) is None:
            return tf.convert_to_tensor(gradient)
        if not isinstance(gradient, tf.IndexedSlices):
            return tf.gather(gradient, rows)
        places = np.full(self.model.n_token, -1)  # a negative segment is dropped
        places[rows] = np.arange(len(rows))
        return tf.math.unsorted_segment_sum(gradient.values, tf.gather(places, gradient.indices), len(rows))

    def _layer_factors(self, name: str) -> tuple[float, float]:
        """What multiplies a weight's gradient, and what its rate."""
        factor = self.config.lr_layer_decay_rate ** (self.model.n_layer - depth(name, self.model))
        if self.config.layer_decay_mode == "rate":
            return 1.0, factor
        return factor if name.startswith("xlnet/layer_") and not name.endswith("seg_embed") else 1.0, 1.0

    def _adam_in_place(self, name: str, gradient: tf.Tensor, rate: tf.Tensor, powers: tuple[tf.Tensor, ...]) -> None:
        """The usual case, as one op: a third of the time without XLA, and far less to trace."""
        whole, rows = self.weights[name], self._rows(name)
        weight = whole if rows is None else self._gathered
        if rows is not None:
            weight.assign(tf.gather(tf.convert_to_tensor(whole), rows))
        if self.config.weight_decay and decays(name):
            weight.assign_sub(rate * self.config.weight_decay * weight)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=self.m[name].handle,
            v=self.v[name].handle,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=BETA_1,
            beta2=BETA_2,
            epsilon=self.config.adam_epsilon,
            grad=gradient,
        )
        if rows is not None:
            whole.assign(tf.tensor_scatter_nd_update(whole, rows[:, None], weight))

    def apply(self, sums: dict[str, tf.Tensor], weight: tf.Tensor, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Divides the summed gradients by their weight, clips them and takes a step."""
        c = self.config
        mean = tf.math.divide_no_nan(1.0, weight * self.loss_scale())
        norm = mean * tf.sqrt(2 * tf.reduce_sum([tf.nn.l2_loss(g) for g in sums.values()]))
        clipped = mean * c.clip / tf.maximum(norm, c.clip) if c.clip else mean
        finite = tf.math.is_finite(norm)

        def unless_overflowed(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            """Under loss scaling, an overflow only skips the step."""
            return tf.where(finite, new, old) if self.scale_loss else new

        def update(variable: tf.Variable, value: tf.Tensor) -> None:
            variable.assign(unless_overflowed(value, variable))

        rate, updates = learning_rate(c, step, self.schedule), self.counters["updates"] + 1
        t = tf.cast(updates, tf.float32)
        powers = (BETA_1**t, BETA_2**t)
        correction = tf.sqrt(1 - powers[1]) / (1 - powers[0])
        for name, gradient in sums.items():
            gradient_factor, rate_factor = self._layer_factors(name)
            rows = self._rows(name)
            g = gradient * (clipped * gradient_factor)
            if name in self.v and not self.scale_loss and np.isscalar(self.rate_factor(name)):
                self._adam_in_place(name, g, rate * (rate_factor * self.rate_factor(name)), powers)
                continue
            whole = tf.convert_to_tensor(self.weights[name])
            w = whole if rows is None else tf.gather(whole, rows)
            if name in self.v:
                m = BETA_1 * self.m[name] + (1 - BETA_1) * g
                v = BETA_2 * self.v[name] + (1 - BETA_2) * tf.square(g)
                change = correction * m / (tf.sqrt(v) + c.adam_epsilon)
                update(self.v[name], v)
            else:
                m = MUON_MOMENTUM * self.m[name] + g
                change = orthogonalized(g + MUON_MOMENTUM * m)  # Nesterov's momentum
            if c.weight_decay and decays(name):
                change += c.weight_decay * w
            update(self.m[name], m)
            new = unless_overflowed(w - rate * (rate_factor * self.rate_factor(name)) * change, w)
            self.weights[name].assign(new if rows is None else tf.tensor_scatter_nd_update(whole, rows[:, None], new))
        update(self.counters["updates"], updates)
        if self.scale_loss:
            good = tf.where(finite, self.counters["good_steps"] + 1, 0)
            factor = tf.where(finite, tf.where(good >= _GROWTH_STEPS, 2.0, 1.0), 0.5)
            self.counters["good_steps"].assign(good % _GROWTH_STEPS)
            self.counters["loss_scale"].assign(self.loss_scale() * factor)
            finite |= self.loss_scale() > 2.0**-14
        return {"learning_rate": rate, "gradient_norm": norm, "finite": finite}
