"""Teaching a converted encoder its relative positions and segments, by distilling the encoder layer by layer."""

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.config.tasks import EncoderSettings
from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.model.backbone import XLNetOutput
from xlnet_tf.model.bert import Bert
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.masks import View, comparable
from xlnet_tf.model.positions import frequencies
from xlnet_tf.tasks.adaptation.lessons import Lesson, is_cls
from xlnet_tf.tasks.base import Engine, HeadFit, Loss, Tensors, padding_mask
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.facts import Facts
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights.source import BACKBONE

# Over the rate of the weights that came from the encoder. These start at zero, or far from where they should be.
_RATE_FACTORS = {"/r/kernel": 30.0, "/seg_embed": 100.0, "/r_r_bias": 20.0, "/r_s_bias": 20.0, "/table": 20.0}
_ATTENTION_WEIGHT = 4.0  # the attention weights say most directly what the positions should do


def _centred(x: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    return x - tf.reduce_sum(x * real[..., None], axis=[0, 1]) / tf.reduce_sum(real)


def _relative_squares(error: tf.Tensor, target: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Each token's squared error, [B, L], over the variance of the target's tokens."""
    variance = tf.reduce_sum(tf.square(_centred(target, real)) * real[..., None]) / tf.reduce_sum(real)
    return tf.reduce_sum(tf.square(error), axis=-1) / variance


def _divergence(weights: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """The KL divergence of each token's attention weights, [B, L], averaged over the heads."""
    return tf.reduce_mean(tf.reduce_sum(target * tf.math.log((target + 1e-9) / (weights + 1e-9)), axis=-1), axis=1)


def _cosines(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x * y).sum(axis=-1) / np.maximum(np.linalg.norm(x, axis=-1) * np.linalg.norm(y, axis=-1), 1e-12)


class Adaptation(Encoder):
    """A row holds one text or several, each closed by `<cls>`. The teacher is no part of `weights`."""

    facts = Facts(per_token=("student", "teacher", "our_scores", "their_scores"))

    def __init__(self, config: XLNetConfig, tokenizer: Tokenizer, teacher: Bert, lesson: Lesson | None) -> None:
        """`lesson` is for the encoder's head, if that is kept."""
        self.teacher = teacher
        self.lesson = lesson
        super().__init__(config, tokenizer, EncoderSettings(max_seq_length=teacher.max_length))

    def make_heads(self, precision: str) -> list[keras.Layer]:
        return self.lesson.layers if self.lesson else []

    def rate_factor(self, name: str) -> float | np.ndarray:
        if self.lesson and not name.startswith(BACKBONE):
            return float(self.lesson.is_taught(name))
        factor = next((factor for ending, factor in _RATE_FACTORS.items() if name.endswith(ending)), 1.0)
        if not name.endswith("/r/kernel"):
            return factor
        # The slow sinusoids are nearly alike, so their steps add up. They get smaller ones.
        return factor * np.tile(np.array(frequencies(self.config), np.float32) ** 0.25, 2)[:, None, None]

    def _read_both(self, batch: Batch) -> tuple[XLNetOutput, list[tf.Tensor], list[tf.Tensor]]:
        """The student's output, and the teacher's states and attention weights."""
        ids = batch["input_ids"]
        segment_ids = comparable(batch["segment_ids"])
        ends_text = is_cls(batch, self.tokenizer)
        text = tf.cumsum(tf.cast(ends_text, tf.float32), axis=1, exclusive=True)  # the padding counts as one more text
        same_text = tf.equal(text[:, :, None], text[:, None, :])
        so_far = tf.reduce_sum(tf.linalg.band_part(tf.cast(same_text, tf.float32), -1, 0), axis=-1)
        positions = tf.where(ends_text | ~padding_mask(batch), 0.0, so_far)  # the encoder has its [CLS] first
        states, attentions = self.teacher(
            ids,
            positions=tf.cast(positions, tf.int64),
            token_types=tf.cast(tf.equal(segment_ids, 1), tf.int64),
            view=View(None, ~same_text[:, None], None),
        )
        student = self.backbone(
            ids, batch["segment_ids"], perm_mask=~same_text, return_hidden_states=True, return_attentions=True
        )
        return student, states, attentions

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        """An example, [B, T], is cut into as many rows as it has lengths, [B, G]: a few short rows, or one long."""
        length = tf.reshape(batch["length"], [-1])
        rows = {name: tf.reshape(batch[name], [tf.size(length), -1]) for name in ("input_ids", "segment_ids")}
        rows["length"] = length
        real = tf.cast(padding_mask(rows), tf.float32)
        student, states, attentions = self._read_both(rows)
        by_layer = []
        for n, target in enumerate(states):
            # Inside the model, the student's states differ by a constant on purpose.
            error = _centred(tf.cast(student.hidden_states[n + 1], tf.float32) - target, real)
            divergence = _divergence(student.attentions[n], attentions[n])
            by_layer.append(_relative_squares(error, target, real) + _ATTENTION_WEIGHT * divergence)
        hidden = tf.cast(student.hidden, tf.float32)
        losses = tf.add_n(by_layer) / len(by_layer) + _relative_squares(hidden - states[-1], states[-1], real)
        if self.lesson:
            losses += self.lesson.loss(hidden, states[-1], rows)
        tokens = tf.reduce_sum(real)
        return Loss(tf.reduce_sum(losses * real), tokens, {"tokens": tokens}, {})

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        student, states, _ = self._read_both(batch)
        outputs = {"student": tf.cast(student.hidden, tf.float32), "teacher": states[-1]}
        if self.lesson:
            scores = self.lesson.scores(outputs["student"], outputs["teacher"], batch)
            outputs["our_scores"], outputs["their_scores"] = scores
        return outputs

    def start_head(self, data: Examples, fit: HeadFit | None) -> None:
        """`data` is a sample of the texts to teach on."""
        assert self.lesson and fit
        states = fit.compute(lambda batch: {"teacher": self._read_both(batch)[1][-1]}, data)["teacher"]
        for name, value in self.lesson.start(states, data.lengths).items():
            self.weights[name].assign(value)

    def evaluate(self, engine: Engine, data: Examples) -> dict[str, float]:
        """The mean cosine with the teacher: of the tokens' states, and of each text's mean state. For a head, also
        the share of the same answers.

        States share a large constant, which flatters a cosine, and XLNet by design knows no absolute position. So a
        token's state counts as its difference from the mean at its position.
        """
        outputs = engine.outputs(data)
        real = np.arange(outputs["student"].shape[1]) < data.lengths[:, None]
        count = real.sum(axis=0)
        states = [outputs[name] * real[..., None] for name in ("student", "teacher")]
        centred = [x - x.sum(axis=0) / np.maximum(count, 1)[:, None] for x in states]
        results = {
            "tokens": float(_cosines(*centred)[real & (count > 1)].mean()),
            "mean": float(_cosines(*(x.sum(axis=1) for x in states)).mean()),
        }
        if self.lesson:
            results["answers"] = self.lesson.agreement(outputs["our_scores"], outputs["their_scores"], data.lengths)
        return results
