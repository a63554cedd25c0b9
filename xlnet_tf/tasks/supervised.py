"""What the fine-tuning tasks share: records in, and a prediction for each out."""

import abc
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.batching import Examples, Shuffled
from xlnet_tf.data.lineage import Reading
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.shapes import Compiling
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import Engine, Task, Tensors
from xlnet_tf.tasks.review import Review
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Tokenizer, as_strings
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 2**19
_PART_OUTPUTS, _PART_ROWS = 2**21, 2**14  # at most, in one part of the predictions


class Prepared(NamedTuple):
    records: Records
    examples: Examples
    extra: Any = None  # whatever else the task needs to read its outputs
    first_examples: list[int] | None = None  # each record's, where a record makes several


class Predictions(NamedTuple):
    """One entry for each record."""

    shown: list[str]
    confidence: np.ndarray | None
    logits: list[Any]
    probabilities: dict[str, np.ndarray] | None = None  # by class
    json_files: dict[str, Any] | None = None  # by name, for a task whose prediction files are not tables
    columns: dict[str, list[Any]] | None = None  # more for the table, by name


class Metrics(NamedTuple):
    main: str  # what the best checkpoint is best by
    notes: Mapping[str, str] = MappingProxyType({})  # shown beside the metrics that they are about


class Tuning(NamedTuple):
    settings: dict[str, Any]
    messages: list[tuple[int, str]]  # to log, each with its level


class Situation(NamedTuple):
    """What a task may choose its settings by."""

    source: Source | None  # the model that the run starts from
    tokenizer: Tokenizer | None
    rows: Records | None  # the training data, if training begins. A resumed run has made its choices already
    is_resumed: bool
    follows_2019: bool  # whether the run keeps the 2019 scripts' defaults

    def to_choose_from(self) -> tuple[Records, Tokenizer] | None:
        """Returns the rows and the tokenizer, if the data is to choose the defaults."""
        return (self.rows, self.tokenizer) if self.rows and self.tokenizer and not self.follows_2019 else None


class Supervised(Task):
    """A task that is fine-tuned on labelled rows."""

    # What each task provides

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

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        """What the training data decides."""
        return {"pair": "text_pair" in records.inputs}

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """Suggests defaults for the task's own settings. The usual one is a length that holds every training row."""
        if not (data := situation.to_choose_from()):
            return settings
        rows, tokenizer = data
        tokens = lengths.most_tokens(tokenizer, zip(*rows.inputs.values(), strict=True))
        return lengths.with_room_for(settings, tokenizer, tokens)

    @classmethod
    def continues(cls, stored: dict[str, Any], reading: Reading, records: Records) -> bool:
        """Whether these rows are surely more of what a model with these settings was trained on."""
        if found := cls.settings_from(records).get("labels"):
            known = stored.get("labels", ())
            is_nested = labels.are_among(found, known) or labels.are_among(known, found)
            return is_nested and bool(labels.shared_labels(found, known))
        return bool(records.columns) and records.columns == reading.columns

    @property
    def most_rows(self) -> int | None:
        """The most rows that one device should take the loss of at once, if the head's size limits that."""
        return None

    def tune(self, numbers: Any, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        """Fits the settings that have `tuned_by` to these of the rows. One that cannot be fitted is left out.

        In scoring, each such setting may also hold a value for every row.
        """
        return Tuning({}, [])

    def metrics(self, data: Prepared) -> Metrics:
        return Metrics("eval_accuracy")

    def review(self, numbers: Any, data: Prepared) -> Review | None:
        """The evaluation in detail, for the report."""
        return None

    def target(self, data: Prepared, example: int) -> str:
        """What a training example teaches, in words."""
        label = data.records.labels[example] if data.records.labels else ""
        return ", ".join(label) if isinstance(label, list) else str(label)

    def evaluate(self, engine: Engine, data: Prepared) -> dict[str, float]:
        return self.results(self.run(engine, data), data)


def training_batches(
    task: Supervised,
    examples: Examples,
    batch_size: int,
    seed: int,
    parts: int | None = 1,
    compiling: Compiling | None = None,
) -> Shuffled:
    """`parts` is the number of micro-batches in a step. None gives all steps one shape, as a TPU needs."""
    batches = Shuffled(examples, batch_size, seed)
    # Of long documents only the real segments are read, so less padding would never repay compiling.
    if parts is None or (task.long_documents and compiling):
        return batches
    return batches.tightened(parts, task.config.d_model, task.facts.packs and not task.long_documents, compiling)


def in_parts(task: Supervised, data: Prepared) -> Iterator[Prepared]:
    """Unlabelled data in parts whose outputs are small. `extra` must be None, or have an entry for each record."""
    outputs_a_row = max(len(task.labels), 1) * (task.max_length if task.facts.per_token else 1)
    size = min(max(_PART_OUTPUTS // outputs_a_row, 1), _PART_ROWS)
    bounds = [*data.first_examples, len(data.examples)] if data.first_examples else range(len(data.records) + 1)
    for start in range(0, len(data.records), size):
        stop = min(start + size, len(data.records))
        extra = None if data.extra is None else data.extra[start:stop]
        yield Prepared(data.records.select(range(start, stop)), data.examples.part(bounds[start], bounds[stop]), extra)


def tokenized(
    records: Records, columns: dict[str, list[str]], encode: Any, limit: str, group: int | None = None
) -> Examples:
    """Runs `encode`, which makes a `layout.Row` of string tensors, over the columns. It cuts them to `limit`."""
    specs = dict.fromkeys(columns, tf.TensorSpec([None], tf.string))
    # Traced here, or TensorFlow would warn of retracing after a few calls. The lambda hides optional arguments.
    function = tf.function(lambda inputs: encode(inputs), autograph=False).get_concrete_function(specs)
    rows = (function(chunk) for chunk in chunks(columns))
    examples = Examples.join([as_examples(row).with_fields(cut=row.truncated.numpy()) for row in rows])
    report_cut(records, int(examples.fields["cut"].reshape(len(records), -1).any(axis=1).sum()), limit)
    return dataclasses.replace(examples, fields={}, group=group)


def report_cut(records: Records, count: int, limit: str) -> None:
    if count:
        log.info(f"{records.title}: {count:,} of {len(records):,} rows are cut to {limit}")


def chunks(columns: dict[str, list[str]]) -> Iterator[Tensors]:
    """The same rows of each column, a bounded amount of text at a time."""
    sizes = np.cumsum(sum(np.fromiter(map(len, texts), np.int64) + 16 for texts in columns.values()))
    bounds = [0, *(np.flatnonzero(np.diff(sizes // _CHUNK_CHARACTERS)) + 1), len(sizes)]
    for start, stop in itertools.pairwise(bounds):
        yield {name: as_strings(texts[start:stop]) for name, texts in columns.items()}


def as_examples(row: layout.Row) -> Examples:
    ids, segments = row.input_ids.values.numpy(), row.segment_ids.values.numpy().astype(np.int8)
    return Examples({"input_ids": ids, "segment_ids": segments}, layout.lengths(row.input_ids).numpy())
