"""For each kind of head: how our head is taught the encoder's answers, and how often it then gives them."""

import abc
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.data.adaptation import Shape
from xlnet_tf.data.batching import Batch
from xlnet_tf.model.heads import Logits, Summary
from xlnet_tf.model.masks import comparable
from xlnet_tf.model.parts import product
from xlnet_tf.model.span_head import SpanHead
from xlnet_tf.tasks import distillation
from xlnet_tf.tasks.base import padding_mask
from xlnet_tf.tasks.qa.windows import may_answer
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights.bert import heads
from xlnet_tf.weights.bert.heads import Head
from xlnet_tf.weights.bert.mapping import Weights

# In the loss. With more, the noise of the few answers in a step drowns what the layers teach.
_WEIGHT_OF_TEXTS = 0.3
_WEIGHT_OF_TAGS = 0.5
_WEIGHT_OF_SPANS = 0.06
_WEIGHT_OF_NO_ANSWER = 0.01


def is_cls(batch: Batch, tokenizer: Tokenizer) -> tf.Tensor:
    return tf.equal(comparable(batch["input_ids"]), tokenizer.special.cls) & padding_mask(batch)


def _mean_where(x: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(counts, tf.float32)
    return tf.reduce_sum(x * weights) / tf.maximum(tf.reduce_sum(weights), 1)


def _share_of_surer_half(is_same: np.ndarray, sureness: np.ndarray) -> float:
    """Made-up texts often have no right answer, and where the encoder wavers, another answer is no fault."""
    return float(is_same[sureness >= np.median(sureness)].mean()) if len(is_same) else 1.0


def _same_choices(ours: np.ndarray, theirs: np.ndarray) -> float:
    """From the scores of the options, [choices, options]."""
    second, best = np.sort(theirs, axis=1)[:, -2:].T
    return _share_of_surer_half(ours.argmax(axis=1) == theirs.argmax(axis=1), best - second)


class Lesson(abc.ABC):
    """`student` and `teacher` are the two models' last states, [B, L, D]."""

    answers: ClassVar[str]  # what they are called in a message
    shape: Shape  # of the texts to teach on
    layers: list[keras.Layer]  # our head

    def __init__(self, head: Head, config: XLNetConfig, tokenizer: Tokenizer) -> None:
        self.head = head
        self.tokenizer = tokenizer

    @abc.abstractmethod
    def scores(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Our head's and the encoder's, each [B, L, outputs]."""

    @abc.abstractmethod
    def loss(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tf.Tensor: ...

    @abc.abstractmethod
    def agreement(self, ours: np.ndarray, theirs: np.ndarray, lengths: np.ndarray) -> float:
        """The share of the same answers, from the scores of rows that hold one text each."""

    def start(self, teacher: np.ndarray, lengths: np.ndarray) -> Weights:
        """Looks at the encoder's states for a sample of texts. Returns any better weights for our head."""
        return {}

    def is_taught(self, weight: str) -> bool:
        return True


class TextLesson(Lesson):
    """Classification, multi-label and regression. The scores count at each `<cls>`."""

    answers = "answers"

    def __init__(self, head: Head, config: XLNetConfig, tokenizer: Tokenizer) -> None:
        super().__init__(head, config, tokenizer)
        self.summary = Summary(config)
        self.linear = Logits(config, len(head.output.bias))
        self.layers = [self.summary, self.linear]
        self.shape = Shape.QUERIES if head.task.get("pair") else Shape.ANY
        self.variance = 1.0  # of the encoder's scores

    def _their_units(self, states: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Before and after the activation."""
        assert self.head.hidden
        inputs = product(states, *self.head.hidden)
        return inputs, keras.activations.get(self.head.activation)(inputs)

    def start(self, teacher: np.ndarray, lengths: np.ndarray) -> Weights:
        inputs, outputs = (x.numpy() for x in self._their_units(tf.constant(teacher[range(len(lengths)), lengths - 1])))
        self.variance = max(float((outputs @ self.head.output.kernel).var(axis=0).mean()), 1e-3)
        return {} if self.head.activation == "tanh" else heads.matched_weights(self.head, inputs, outputs)

    def scores(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        ours = self.linear(self.summary.of_pooled(student, None))
        return ours, product(self._their_units(teacher)[1], *self.head.output)

    def loss(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The squared error of the logits, which unlike a divergence still teaches where the encoder is sure."""
        ours, theirs = self.scores(student, teacher, batch)
        errors = tf.reduce_mean(tf.square(ours - theirs), axis=-1) / self.variance
        return _WEIGHT_OF_TEXTS * _mean_where(errors, is_cls(batch, self.tokenizer))

    def agreement(self, ours: np.ndarray, theirs: np.ndarray, lengths: np.ndarray) -> float:
        ours, theirs = (x[range(len(lengths)), lengths - 1] for x in (ours, theirs))
        if theirs.shape[1] > 1:
            return _same_choices(ours, theirs)
        two_texts = np.stack(np.triu_indices(len(lengths), 1), axis=1)  # of which a number's answer is the higher
        return _same_choices(ours[two_texts, 0], theirs[two_texts, 0])


class TagLesson(Lesson):
    answers = "tags"
    shape = Shape.NAMES

    def __init__(self, head: Head, config: XLNetConfig, tokenizer: Tokenizer) -> None:
        super().__init__(head, config, tokenizer)
        self.linear = Logits(config, len(head.output.bias))
        self.layers = [self.linear]

    def scores(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        return self.linear(student), product(teacher, *self.head.output)

    def loss(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tf.Tensor:
        divergences = distillation.softmax_loss(*self.scores(student, teacher, batch))
        return _WEIGHT_OF_TAGS * _mean_where(divergences, padding_mask(batch))

    def agreement(self, ours: np.ndarray, theirs: np.ndarray, lengths: np.ndarray) -> float:
        """Tokens to which both give the commonest tag, as O is, are left out."""
        ours, theirs = (x[np.arange(x.shape[1]) < lengths[:, None] - 2] for x in (ours, theirs))
        commonest = np.bincount(theirs.argmax(axis=1)).argmax()
        counts = (ours.argmax(axis=1) != commonest) | (theirs.argmax(axis=1) != commonest)
        return _same_choices(ours[counts], theirs[counts])


class SpanLesson(Lesson):
    """A row holds one question. The scores are the log-probabilities of the start and of the end."""

    answers = "starts and ends"
    shape = Shape.QUESTIONS

    def __init__(self, head: Head, config: XLNetConfig, tokenizer: Tokenizer) -> None:
        super().__init__(head, config, tokenizer)
        self.span = SpanHead(config)
        self.layers = [self.span]

    def is_taught(self, weight: str) -> bool:
        return weight.startswith("span/answer")  # the others are right already, and finely balanced

    def scores(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        allowed = may_answer(batch, True, self.tokenizer.separators)
        theirs = tf.nn.log_softmax(tf.where(allowed[..., None], product(teacher, *self.head.output), -1e30), axis=1)
        any_start = tf.zeros_like(batch["length"])[:, None]  # which the end does not depend on yet
        ours = [self.span.start_log_probs(student, allowed), self.span.end_log_probs(student, allowed, any_start)[:, 0]]
        return tf.stack(ours, axis=-1), theirs

    def loss(self, student: tf.Tensor, teacher: tf.Tensor, batch: Batch) -> tf.Tensor:
        ours, theirs = self.scores(student, teacher, batch)
        spans = distillation.softmax_loss(*(tf.transpose(x, [0, 2, 1]) for x in (ours, theirs)))
        # The encoder's log-odds of no answer: those of the empty span at <cls> against the best other one.
        cls = batch["length"] - 1
        at_cls = tf.one_hot(cls, tf.shape(theirs)[1])[..., None]
        odds = tf.reduce_sum(
            tf.gather(theirs, cls, batch_dims=1) - tf.reduce_max(theirs - 1e30 * at_cls, axis=1), axis=1
        )
        logit = self.span.no_answer_logit(tf.stop_gradient(student), tf.stop_gradient(ours[..., 0]), cls, None)
        no_answer = distillation.sigmoid_loss(logit[:, None], odds[:, None])
        return _WEIGHT_OF_SPANS * tf.reduce_mean(tf.reduce_sum(spans, axis=1)) + _WEIGHT_OF_NO_ANSWER * tf.reduce_mean(
            no_answer
        )

    def agreement(self, ours: np.ndarray, theirs: np.ndarray, lengths: np.ndarray) -> float:
        is_real = (np.arange(ours.shape[1]) < lengths[:, None])[..., None]
        ours, theirs = (np.concatenate(np.where(is_real, x, -1e30).transpose(2, 0, 1)) for x in (ours, theirs))
        return _same_choices(ours, theirs)


def lesson_for(head: Head, config: XLNetConfig, tokenizer: Tokenizer) -> Lesson:
    if head.hidden:
        return TextLesson(head, config, tokenizer)
    return TagLesson(head, config, tokenizer) if head.task["name"] == "tagging" else SpanLesson(head, config, tokenizer)
