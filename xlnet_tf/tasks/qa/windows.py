"""A question's sliding windows, and the choice of one span among them. The script and the export share this."""

from typing import Any, NamedTuple

import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.tasks.base import Tensors
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Tokenizer

UNLIKELY = -1e4  # the end's log-probability in a last-resort span


class Windows(NamedTuple):
    row: layout.Row  # [W]: passage <sep> question <sep> <cls>, or with the question first
    before: tf.Tensor  # [W], the tokens of its row that stand ahead of the passage
    question: tf.Tensor  # [W], which question each belongs to
    first: tf.Tensor  # [W], its first token's position in the context
    room: tf.Tensor  # [B], the most context tokens in a window
    count: tf.Tensor  # [B], tokens in the context
    starts: tf.RaggedTensor  # [B, None], each context token's first character
    ends: tf.RaggedTensor  # and the end of the last token so far that covers any
    truncated: tf.Tensor  # [B]


def make_windows(tokenizer: Tokenizer, settings: Any, question: tf.Tensor, context: tf.Tensor) -> Windows:
    distinct, which = tf.unique(context)
    pieces = tokenizer.tokenize_with_offsets(layout.clip(distinct))
    # A span that ends on a lone word-start mark ends with the word before.
    solid = (pieces.ends.values > pieces.starts.values) | tf.equal(layout.positions(pieces.ids), 0)
    ends = tf.gather(tf.boolean_mask(pieces.ends.values, solid), tf.cumsum(tf.cast(solid, tf.int32)) - 1)
    ids, starts, ends = (tf.gather(x, which) for x in (pieces.ids, pieces.starts, pieces.ends.with_values(ends)))

    whole = tokenizer.tokenize(layout.clip(question))
    space = settings.max_seq_length - layout.symbol_count(tokenizer, 2)
    asked = layout.cut(whole, min(settings.max_query_length, space * 3 // 4))
    count, room = layout.lengths(ids), space - layout.lengths(asked)
    step = tf.minimum(room, settings.doc_stride)  # a longer stride would skip text
    passages, owner, first = layout.sliding_windows(ids, room, step)
    cut = (layout.lengths(asked) < layout.lengths(whole)) | layout.is_clipped(context)
    parts = [passages, tf.gather(asked, owner)]
    before = tf.zeros_like(owner)
    if settings.question_first:
        parts.reverse()
        before = layout.lengths(parts[0]) + tokenizer.separators
    row = layout.join(tokenizer, parts, tf.gather(cut, owner))
    return Windows(row, before, owner, first, room, count, starts, ends, cut)


def may_answer(batch: Batch, question_first: bool, separators: int) -> tf.Tensor:
    """Where in each row, [B, L], a span may start or end: in the passage, or at `<cls>` for no answer."""
    position, cls = tf.range(tf.shape(batch["input_ids"])[1]), batch["length"][:, None] - 1
    first_text = tf.reduce_sum(tf.cast((position < cls) & tf.equal(batch["segment_ids"], 0), tf.int32), axis=1) - 1
    if question_first:
        in_passage = (position >= first_text[:, None] + separators) & (position < cls - 1)
    else:
        in_passage = position < first_text[:, None]
    return in_passage | tf.equal(position, cls)


def _has_most_context(windows: Windows, stride: int, token: tf.Tensor) -> tf.Tensor:
    """Whether each `token`, [W, C], a place in the context, has more context in its window than in any other."""
    room, count = (tf.gather(x, windows.question)[:, None, None] for x in (windows.room, windows.count))
    step = tf.minimum(room, stride)
    reach = tf.reduce_max(tf.pad(windows.room, [[0, 1]])) // stride + 1
    first = windows.first[:, None, None] + tf.range(-reach, reach + 1) * step  # the window, amid its neighbours
    length, before = tf.minimum(room, count - first), token[..., None] - first
    holds = (first >= 0) & (first < layout.window_count(count, room, step) * step) & (before >= 0) & (before < length)
    score = tf.where(holds, 100 * tf.minimum(before, length - 1 - before) + length, -1)
    earlier_best = tf.reduce_max(score[..., :reach], axis=-1)
    return (score[..., reach] > earlier_best) & (score[..., reach] >= tf.reduce_max(score, axis=-1))


def candidates(windows: Windows, settings: Any, beam: Tensors) -> Tensors:
    """Each window's spans, [W, C], in characters. `score` is -inf for one that does not count."""
    starts, ends = (beam[name] - windows.before[:, None] for name in ("start_top_index", "end_top_index"))
    per_start = settings.end_n_top
    # After the beam come last resorts, of one token each, for a question whose beam holds no proper span.
    start = tf.concat([tf.repeat(starts, per_start, axis=1), starts], axis=1)
    end = tf.concat([ends, starts], axis=1)
    start_log_prob = tf.concat(
        [tf.repeat(beam["start_top_log_probs"], per_start, axis=1), beam["start_top_log_probs"]], 1
    )
    end_log_prob = tf.pad(beam["end_top_log_probs"], [[0, 0], [0, settings.start_n_top]], constant_values=UNLIKELY)
    last_resort = tf.range(settings.start_n_top * (per_start + 1)) >= settings.start_n_top * per_start

    first = windows.first[:, None]
    room, count, base = (
        tf.gather(x, windows.question)[:, None] for x in (windows.room, windows.count, windows.starts.row_starts())
    )
    valid = (start >= 0) & (start <= end) & (end < tf.minimum(room, count - first))
    valid &= end - start < settings.max_answer_length
    valid &= last_resort | _has_most_context(windows, settings.doc_stride, first + start)

    def character(offsets: tf.RaggedTensor, token: tf.Tensor) -> tf.Tensor:
        return tf.gather(
            tf.pad(offsets.values, [[1, 0]]), tf.where(valid, tf.cast(base, tf.int32) + first + token + 1, 0)
        )

    start, end = character(windows.starts, start), character(windows.ends, end)
    score = tf.where(valid & (start < end), start_log_prob + end_log_prob, -float("inf"))
    return {"start": start, "end": end, "score": score, "start_log_prob": start_log_prob, "end_log_prob": end_log_prob}


def choose(windows: Windows, spans: Tensors, cls_logits: tf.Tensor) -> Tensors:
    """For each question, [B]: its best span (empty if it has none), and its least no-answer logit."""
    questions, score = tf.size(windows.count), tf.reshape(spans["score"], [-1])
    owner = tf.repeat(windows.question, tf.shape(spans["score"])[1])
    best = score >= tf.gather(tf.math.unsorted_segment_max(score, owner, questions), owner)
    index = tf.math.unsorted_segment_min(tf.where(best, tf.range(tf.size(score)), tf.size(score)), owner, questions)
    score = tf.gather(tf.pad(score, [[0, 1]], constant_values=-float("inf")), index)
    start, end = (tf.gather(tf.pad(tf.reshape(spans[name], [-1]), [[0, 1]]), index) for name in ("start", "end"))
    found = tf.math.is_finite(score)
    return {
        "start": tf.where(found, start, 0),
        "end": tf.where(found, end, 0),
        "score": tf.exp(score),
        "null_odds": tf.math.unsorted_segment_min(cls_logits, windows.question, questions),
    }
