"""The most probable valid tag sequence: one in which I-, M-, E- and L- only follow a tag of their own kind."""

from collections.abc import Sequence

import tensorflow as tf

from xlnet_tf.tasks.tagging.entities import continues, parse


def _best_previous(scores: tf.Tensor, labels: Sequence[str]) -> tf.Tensor:
    """For each tag, the best of those that may come before it, [texts, tags]."""
    kinds = [parse(label)[1] for label in labels]
    best_of_all = tf.argmax(scores, axis=1)
    best_of_kind = {}
    for kind in dict.fromkeys(kinds):
        tags = tf.constant([n for n, other in enumerate(kinds) if other == kind], tf.int64)
        best_of_kind[kind] = tf.gather(tags, tf.argmax(tf.gather(scores, tags, axis=1), axis=1))
    return tf.stack(
        [best_of_kind[kind] if continues(x) else best_of_all for x, kind in zip(labels, kinds, strict=True)], axis=1
    )


def best_valid_tags(logits: tf.Tensor, is_first: tf.Tensor, labels: Sequence[str]) -> tf.Tensor:
    """`logits` is [words, tags], for all the texts in turn. The texts are decoded side by side, without padding."""
    words, starts = tf.size(is_first, tf.int64), tf.where(is_first)[:, 0]
    lengths = tf.concat([starts[1:], [words]], axis=0) - starts
    longest_first = tf.argsort(lengths, direction="DESCENDING")  # so that the unfinished texts are always the first
    starts, lengths = tf.gather(starts, longest_first), tf.gather(lengths, longest_first)
    steps = tf.maximum(tf.reduce_max(tf.cast(lengths, tf.int32)), 1)

    def words_at(step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.int64)
        return starts[: tf.math.count_nonzero(lengths > step)] + step

    def array(*shape: int | None) -> tf.TensorArray:
        return tf.TensorArray(tf.int64, steps, infer_shape=False, element_shape=shape)

    def forward(step: tf.Tensor, scores: tf.Tensor, pointers: tf.TensorArray) -> tuple:
        own = tf.gather(logits, words_at(step))
        earlier, finished = scores[: tf.shape(own)[0]], scores[tf.shape(own)[0] :]
        previous = _best_previous(earlier, labels)
        earlier -= tf.reduce_max(earlier, axis=1, keepdims=True)  # a long sum would lose precision
        scores = tf.concat([tf.gather(earlier, previous, batch_dims=1) + own, finished], axis=0)
        return step + 1, scores, pointers.write(step, previous)

    def backward(step: tf.Tensor, tags: tf.Tensor, places: tf.TensorArray, path: tf.TensorArray) -> tuple:
        own = tags[: tf.size(here := words_at(step))]
        previous = tf.gather(pointers.read(step), own, batch_dims=1)
        tags = tf.concat([previous, tags[tf.size(here) :]], axis=0)
        return step - 1, tags, places.write(step, here), path.write(step, own)

    scores = tf.where([continues(label) for label in labels], -1e30, tf.gather(logits, starts))
    _, scores, pointers = tf.while_loop(lambda step, *_: step < steps, forward, (1, scores, array(None, len(labels))))
    last = (steps - 1, tf.argmax(scores, axis=1), array(None), array(None))
    _, first_tags, places, path = tf.while_loop(lambda step, *_: step > 0, backward, last)
    places, path = places.write(0, starts).concat(), path.write(0, first_tags).concat()
    return tf.cast(tf.scatter_nd(places[:, None], path, [words]), tf.int32)
