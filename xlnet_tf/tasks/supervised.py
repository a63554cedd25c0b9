"""What the fine-tuning tasks share: records in, and a prediction for each out."""

import abc
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.batching import Examples, Shuffled
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.tasks.base import Engine, Task, Tensors
from xlnet_tf.tasks.review import Review
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import as_strings

log = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 2**19
_PART_OUTPUTS, _PART_ROWS = 2**21, 2**14  # at most, in one part of the predictions


class Prepared(NamedTuple):
    records: Records
    examples: Examples
    extra: Any = None  # whatever else the task needs to read its outputs


class Predictions(NamedTuple):
    """One entry for each record."""

    shown: list[str]
    confidence: np.ndarray | None
    logits: list[Any]
    probabilities: dict[str, np.ndarray] | None = None  # by class
    json_files: dict[str, Any] | None = None  # by name, for a task whose prediction files are not tables
    columns: dict[str, list[Any]] | None = None  # more for the table, by name


class Tuning(NamedTuple):
    settings: dict[str, Any]
    notes: dict[str, str]  # on the metrics that it makes optimistic


class Supervised(Task):
    reader: ClassVar[str] = "texts"  # a key of READERS
    metric: ClassVar[str] = "eval_accuracy"  # what the best checkpoint is best by
    tuned_settings: ClassVar[tuple[str, ...]] = ()  # those that `tune` chooses
    tuning_options: ClassVar[tuple[str, ...]] = ()  # the fields of TuningOptions that `tune` reads
    finds_label_errors: ClassVar[bool] = False  # whether its review says how doubtful each label is
    earlier_settings: ClassVar[dict[str, Any]] = {}  # how a checkpoint was trained that is older than these settings

    # What each task provides

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        """What the training data decides."""
        return {"pair": "text_pair" in records.inputs}

    @classmethod
    def strata(cls, records: Records) -> list[Any]:
        """For holding out an evaluation part: rows with equal values are split evenly."""
        return [0] * len(records)

    @abc.abstractmethod
    def prepare(self, records: Records, training: bool = False) -> Prepared: ...

    @abc.abstractmethod
    def run(self, engine: Engine, data: Prepared) -> Any:
        """The model's numbers for each record, which the methods below read."""

    @abc.abstractmethod
    def results(self, numbers: Any, data: Prepared) -> dict[str, float]: ...

    @abc.abstractmethod
    def predictions(self, numbers: Any, data: Prepared) -> Predictions: ...

    # What a task may replace

    def review(self, numbers: Any, data: Prepared) -> Review | None:
        """The evaluation in detail, for the report."""
        return None

    def target(self, data: Prepared, example: int) -> str:
        """What a training example teaches, in words."""
        label = data.records.labels[example] if data.records.labels else ""
        return ", ".join(label) if isinstance(label, list) else str(label)

    def main_metric(self, data: Prepared) -> str:
        return self.metric

    def metric_notes(self) -> dict[str, str]:
        return {}

    def tune(self, numbers: Any, data: Prepared, options: TuningOptions) -> Tuning | None:
        """The settings that suit these evaluation rows best."""
        return None

    def training_data(self, examples: Examples, batch_size: int, seed: int, parts: int | None = 1) -> Shuffled:
        """`parts` is the number of micro-batches in a step. None gives all steps one shape, as a TPU needs."""
        data = Shuffled(examples, batch_size, seed)
        return data.tightened(parts, self.config.d_model, self.packs) if parts else data

    def initialize_head(self, data: Prepared) -> None:
        """Lets the training data set where a fresh head starts."""

    def check_evaluable(self, data: Prepared) -> None:
        """Refuses, before any training, data that `results` could not score."""

    @classmethod
    def continues(cls, stored: dict[str, Any], records: Records) -> bool:
        """Whether these rows are more of what a model with these settings was trained on."""
        if "labels" in (found := cls.settings_from(records)):
            known = stored.get("labels", ())
            return labels.are_among(found["labels"], known) or labels.are_among(known, found["labels"])
        return bool(records.columns) and records.columns == stored.get("trained_on", {}).get("columns")

    def in_parts(self, data: Prepared) -> Iterable[Prepared]:
        """Unlabelled data in parts whose outputs are small. `extra` must be None, or have an entry for each record."""
        outputs_a_row = max(len(getattr(self.settings, "labels", ())), 1) * (self.max_length if self.per_token else 1)
        size = min(max(_PART_OUTPUTS // outputs_a_row, 1), _PART_ROWS)
        for start in range(0, len(data.records), size):
            stop = min(start + size, len(data.records))
            extra = None if data.extra is None else data.extra[start:stop]
            examples = data.examples.part(self.first_example(data, start), self.first_example(data, stop))
            yield Prepared(data.records.select(range(start, stop)), examples, extra)

    def first_example(self, data: Prepared, record: int) -> int:
        """For a task that makes several examples of one record."""
        return record

    # What they share

    def evaluate(self, engine: Engine, data: Prepared) -> dict[str, float]:
        return self.results(self.run(engine, data), data)

    def tokenized(
        self, records: Records, columns: dict[str, list[str]], encode: Any, group: int | None = None
    ) -> Examples:
        """Runs `encode`, which makes a `layout.Row` of string tensors, over the columns."""
        specs = dict.fromkeys(columns, tf.TensorSpec([None], tf.string))
        # Traced here, or TensorFlow would warn of retracing after a few calls. The lambda hides optional arguments.
        function = tf.function(lambda inputs: encode(inputs), autograph=False).get_concrete_function(specs)
        rows = (function(chunk) for chunk in chunks(columns))
        examples = Examples.join([as_examples(row).with_fields(cut=row.truncated.numpy()) for row in rows])
        self.report_cut(records, int(examples.fields["cut"].reshape(len(records), -1).any(axis=1).sum()))
        return dataclasses.replace(examples, fields={}, group=group)

    def report_cut(self, records: Records, count: int) -> None:
        if count:
            log.info(f"{records.title}: {count:,} of {len(records):,} rows are cut {self.on_cutting()}")

    def on_cutting(self) -> str:
        return f"to `max_seq_length={self.settings.max_seq_length}` tokens."


def chunks(columns: dict[str, list[str]]) -> Iterator[Tensors]:
    """The same rows of each column, a bounded amount of text at a time."""
    sizes = np.cumsum(sum(np.fromiter(map(len, texts), np.int64) + 16 for texts in columns.values()))
    bounds = [0, *(np.flatnonzero(np.diff(sizes // _CHUNK_CHARACTERS)) + 1), len(sizes)]
    for start, stop in itertools.pairwise(bounds):
        yield {name: as_strings(texts[start:stop]) for name, texts in columns.items()}


def as_examples(row: layout.Row) -> Examples:
    ids, segments = row.input_ids.values.numpy(), row.segment_ids.values.numpy().astype(np.int8)
    return Examples({"input_ids": ids, "segment_ids": segments}, layout.lengths(row.input_ids).numpy())
