"""Choosing among a question's options. Each is read alone, as `passage <sep> question+option <sep> <cls>`."""

import string
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.tasks import ChoiceSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers.choices import MAX_OPTIONS
from xlnet_tf.data.readers.records import Records
from xlnet_tf.model.dropout import Seed
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import TEXTS, Core, Engine, Loss, Tensors, cross_entropy, flatten_groups, weighted_loss
from xlnet_tf.tasks.facts import FOR_PAIRS, Facts
from xlnet_tf.tasks.labelling.base import with_pooling
from xlnet_tf.tasks.labelling.confidence import Classifier
from xlnet_tf.tasks.review import Review, accuracy, review_choices
from xlnet_tf.tasks.supervised import Predictions, Prepared, Situation, tokenized
from xlnet_tf.text import layout
from xlnet_tf.text.normalize import row_numbers

_TAIL_BYTES = 8192
_BLANK = r"__+|\b_|_\b"  # underscores, but for a single one inside a name
_ABSENT = -1e9  # the logit of an option that a question lacks
_NAMES = (*string.ascii_uppercase, *map(str, range(27, MAX_OPTIONS + 1)))


def _tail(texts: tf.Tensor) -> tf.Tensor:
    """Bounds the text that a long option makes in a question of many blanks."""
    size = tf.strings.length(texts)
    return tf.strings.substr(texts, tf.maximum(size - _TAIL_BYTES, 0), size)


def _with_option(question: tf.Tensor, option: tf.Tensor) -> tf.Tensor:
    """The option in place of every blank, or else after the question."""
    parts = tf.strings.split(tf.strings.regex_replace(question, _BLANK, "\0"), "\0")
    filling = tf.where(layout.positions(parts) > 0, tf.gather(option, row_numbers(parts)), "")
    filled = tf.strings.reduce_join(parts.with_values(filling + parts.values), axis=1)
    return tf.where(layout.lengths(parts) > 1, filled, question + " " + option)


def _present(logits: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.range(tf.shape(logits)[1]) < count[:, None], logits, _ABSENT)


class MultipleChoice(Classifier):
    name = "multiple_choice"
    Settings: ClassVar[type] = ChoiceSettings
    facts = Facts(reader="choices", row_parts=("option",), recipe=FOR_PAIRS, finds_label_errors=True)

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """A question is read with one option at a time, so the lengths must hold its longest."""
        if not (data := situation.to_choose_from()):
            return settings
        rows, tokenizer = data
        settings = with_pooling(settings, situation.source, compares_texts=True)
        if lengths.was_made_short(settings):
            return settings
        questions = rows.inputs["question"]
        options = [max(options, key=len) for options in rows.inputs["options"]]
        asked = lengths.most_tokens(tokenizer, zip(questions, options, strict=True))
        room = min(max(asked, lengths.SHORTEST), lengths.LONGEST - lengths.SHORTEST)
        settings = lengths.lengthened(settings, "max_qa_length", room)
        whole = lengths.most_tokens(tokenizer, zip(rows.inputs["context"], questions, options, strict=True))
        return lengths.with_room_for(settings, tokenizer, whole)

    def inputs(self) -> dict[str, tf.TensorSpec]:
        # The count is needed because a server's batching pads `options` with other texts.
        options = {"options": tf.TensorSpec([None, None], tf.string), "option_count": tf.TensorSpec([None], tf.int32)}
        return {"context": TEXTS, "question": TEXTS} | options

    def encode(self, inputs: Tensors, training: bool = False) -> layout.Row:
        """One row for each `option`."""
        s, room = self.settings, self.settings.max_seq_length - layout.symbol_count(self.tokenizer, 2)
        distinct, which = tf.unique(inputs["context"])
        passage = tf.gather(self.tokenizer.tokenize(layout.clip(distinct)), which)
        short = (_tail(inputs[name]) for name in ("question", "option"))
        whole = self.tokenizer.tokenize(layout.clip(_with_option(*short)))
        answer = layout.cut(whole, min(s.max_qa_length, room), "tail")
        kept = layout.cut(passage, room - layout.lengths(answer), s.keep)
        cut = (layout.lengths(kept) < layout.lengths(passage)) | (layout.lengths(answer) < layout.lengths(whole))
        return layout.join(self.tokenizer, [kept, answer], cut)

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        options = records.inputs["options"]
        most = max(map(len, options))
        columns = {name: [x for x in records.inputs[name] for _ in range(most)] for name in ("context", "question")}
        columns["option"] = [option for row in options for option in row + [""] * (most - len(row))]
        limit = f"`max_seq_length={self.max_length}` or `max_qa_length={self.settings.max_qa_length}`."
        examples = tokenized(records, columns, self.encode, limit, group=most)
        fields = {} if records.labels is None else self.label_fields(records, training)
        return Prepared(records, examples.with_fields(option_count=np.array([*map(len, options)], np.int32), **fields))

    def target(self, data: Prepared, example: int) -> str:
        answer = data.examples.fields["label"][example]
        return f"{_NAMES[answer]}, {data.records.inputs['options'][example][answer]}"

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        return {"label": np.array(records.labels, np.int32)}

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return cross_entropy(batch["label"], _present(logits, batch["option_count"]))

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        logits = tf.reshape(self.logits(flatten_groups(batch), seed), tf.shape(batch["length"]))
        return weighted_loss(self.losses(logits, batch), batch)

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        logits = super().run(engine, data).reshape(len(data.records), -1)
        return _present(logits, data.examples.fields["option_count"]).numpy()

    def choose(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.argmax(logits, axis=1, output_type=tf.int32)

    def decode(self, logits: tf.Tensor) -> Tensors:
        return {"choice": self.choose(logits), "logits": logits} | self.sureness(logits)

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        options = inputs["options"][:, :MAX_OPTIONS]
        options = tf.pad(options, [[0, 0], [0, tf.maximum(1 - tf.shape(options)[1], 0)]], constant_values="")
        count = tf.maximum(inputs["option_count"], 1)
        at = tf.where(tf.range(tf.shape(options)[1]) < count[:, None])
        columns = {name: tf.gather(inputs[name], at[:, 0]) for name in ("context", "question")}
        row = self.encode(columns | {"option": tf.gather_nd(options, at)})
        logits = tf.tensor_scatter_nd_update(
            tf.fill(tf.shape(options), _ABSENT), at, core(layout.pad(row))["logits"][:, 0]
        )
        cut = tf.math.unsorted_segment_sum(tf.cast(row.truncated, tf.int32), at[:, 0], tf.size(count)) > 0
        outputs = self.decode(logits)
        chosen = tf.gather(options, outputs["choice"], batch_dims=1)
        return outputs | {
            "label": tf.strings.unicode_transcode(chosen, "UTF-8", "UTF-8"),  # a reply must be UTF-8, whatever came
            "truncated": cut | (count > MAX_OPTIONS),
        }

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        logits = [
            row[:count].tolist() for row, count in zip(numbers, data.examples.fields["option_count"], strict=True)
        ]
        probabilities = self.probabilities(numbers).numpy()
        by_option = dict(zip(_NAMES, probabilities.T, strict=False))
        shown = [_NAMES[n] for n in numbers.argmax(1)]
        return Predictions(shown, probabilities.max(1), logits, by_option, columns=self.abstention_column(numbers))

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        truth, confidence = data.examples.fields["label"], self.confidence(numbers).numpy()
        review = review_choices(_NAMES[: numbers.shape[1]], truth, numbers.argmax(1), confidence)
        return self.with_curves(review, numbers, truth)

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return {"eval_accuracy": accuracy(truth, logits.argmax(1)).value}
