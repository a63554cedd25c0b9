"""The Task contract: all that the loop, the evaluator and the exporter know of a task."""

import abc
import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.data.batching import Batch, Data, Examples
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.errors import XLNetError
from xlnet_tf.hardware import on_any_device, on_host
from xlnet_tf.model import lora
from xlnet_tf.model.backbone import XLNet, XLNetOutput
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.packing import Packing
from xlnet_tf.model.parts import named_weights
from xlnet_tf.tasks.facts import Facts
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights import saving
from xlnet_tf.weights.judgement import Judgement

T = TypeVar("T", bound="Task")
Tensors = dict[str, tf.Tensor]
Core = Callable[[Batch], Tensors]  # `Task.outputs`, as the caller chooses to run it
MAX_TOKENIZED = 4096  # ids in a row of `tokenize`, which pads every row to the longest
TEXTS = tf.TensorSpec([None], tf.string)
TOKENS = {
    "input_ids": tf.TensorSpec([None, None], tf.int32),
    "segment_ids": tf.TensorSpec([None, None], tf.int32),
    "length": tf.TensorSpec([None], tf.int32),
}


class Loss(NamedTuple):
    """Sums, never means: the loop adds them over micro-batches and replicas, and divides once."""

    total: tf.Tensor
    weight: tf.Tensor
    statistics: Tensors  # more float32 sums; always `tokens`, the count of tokens read
    state: Tensors  # for the same rows' next step


class HeadFit(NamedTuple):
    """What a task needs to fit the new part of its head to a pretrained backbone, before training."""

    compute: Callable[[Core, Examples], dict[str, np.ndarray]]  # runs a function of batches over some examples
    kept_labels: frozenset[int]  # the places of those whose output weights came with the starting model


class Signature(NamedTuple):
    function: Callable[..., Tensors]
    inputs: dict[str, tf.TensorSpec]


@runtime_checkable
class ComparesRows(Protocol):
    """A task in which a row's loss depends on the other rows of its batch, through their vectors."""

    def row_vectors(self, batch: Batch, seed: Seed) -> tf.Tensor: ...

    def compared(self, vectors: tf.Tensor, batch: Batch) -> Tensors:
        """From a whole batch, the fields that let `loss` give any part of it that part's share."""


class Engine(Protocol):
    """Runs a task over the devices, without dropout."""

    task: "Task"
    replicas: int
    batch_size: int  # a multiple of that

    def outputs(self, examples: Examples) -> dict[str, np.ndarray]:
        """`Task.outputs` for every sequence, in order."""

    def sums(self, data: Data, steps: int, batch_size: int, state: Callable[[int], Tensors]) -> dict[str, float]:
        """`Task.loss` summed over steps: `total`, `weight` and the statistics."""


@runtime_checkable
class Embeds(Protocol):
    """What more an export can have of a task that makes a vector of each text."""

    def for_long_documents(self) -> "Task":
        """The same weights, reading whole texts."""

    def reusable(self) -> Callable:
        """The `__call__` of an export that other TensorFlow programs can train through."""


@runtime_checkable
class PoolsTexts(Protocol):
    """A task whose head reads one vector of each text, which an export also offers, as the signature `embed`."""

    def embedding(self, batch: Batch) -> Tensors: ...

    def encode(self, inputs: Tensors) -> layout.Row: ...


class Task(abc.ABC):
    """A backbone, its heads and its tokenizer, with what they are for."""

    name: ClassVar[str]
    Settings: ClassVar[type]  # a frozen dataclass, stored in the model folder
    facts: ClassVar[Facts] = Facts()

    def __init__(
        self,
        config: XLNetConfig,
        tokenizer: Tokenizer | None,
        settings: Any,
        *,
        precision: str = "float32",
        recompute: bool = False,
        build: bool = True,
    ) -> None:
        """Without `build` it has no weights, and can only prepare data."""
        self.config = config
        self.settings = settings
        self.optional_tokenizer = tokenizer
        self.lineage = Lineage()
        self.judgement = Judgement()
        if build:
            self.backbone = XLNet(config, recompute=recompute, dtype=precision)
            self.heads = self.make_heads(precision)

    # What each task provides

    @abc.abstractmethod
    def make_heads(self, precision: str) -> list[keras.Layer]: ...

    @abc.abstractmethod
    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        """The loss of some rows of a batch. Dropout is on where there is a seed."""

    @abc.abstractmethod
    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        """The numbers for a batch of TOKENS, with the rows on axis 0. Dropout is on where there is a seed."""

    @abc.abstractmethod
    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        """From raw `inputs` to what the user wants. No text may make it raise."""

    @abc.abstractmethod
    def evaluate(self, engine: Engine, data: Any) -> dict[str, float]: ...

    @property
    def max_length(self) -> int:
        """The most tokens that the backbone reads at once."""
        return self.settings.max_seq_length

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the logits, if they have any."""
        return ()

    @property
    def long_documents(self) -> bool:
        """Whether `outputs` takes rows of any length, and reads them in segments with memory."""
        return False

    def inputs(self) -> dict[str, tf.TensorSpec]:
        return {"text": TEXTS}

    def start_head(self, data: Any, fit: HeadFit | None) -> None:  # noqa: B027
        """Lets the training data set where the head starts, once any stored weights are loaded.

        `fit` is given where the backbone is pretrained, and the head is new or has new labels.
        """

    def initial_state(self, rows: int) -> Tensors:
        return {}

    def signatures(self, core: Core) -> dict[str, Signature]:
        """The signatures that take text."""

        @on_host
        def answer(**inputs: tf.Tensor) -> Tensors:
            return self.answer(on_any_device(core), **inputs)

        @on_host
        def tokenize(text: tf.Tensor) -> Tensors:
            whole = self.tokenizer.tokenize(layout.clip(text))
            ids = layout.cut(whole, max(MAX_TOKENIZED, self.max_length))
            length = layout.lengths(ids)
            truncated = (length < layout.lengths(whole)) | layout.is_clipped(text)
            return {"input_ids": ids.to_tensor(), "length": length, "truncated": truncated}

        return {
            "serving_default": Signature(answer, self.inputs()),
            "tokenize": Signature(tokenize, {"text": TEXTS}),
        }

    # What all tasks share

    @property
    def tokenizer(self) -> Tokenizer:
        if self.optional_tokenizer is None:
            raise XLNetError("This model came without a vocabulary. Name its spiece.model, with `spiece_model_file=`.")
        return self.optional_tokenizer

    @property
    def weights(self) -> dict[str, keras.Variable]:
        found = {name: w for layer in (self.backbone, *self.heads) for name, w in named_weights(layer).items()}
        return found | {f"xlnet/{name}": w for block in self.backbone.blocks for name, w in lora.weights(block).items()}

    def move_into_layers_of(self, other: "Task") -> None:
        """Takes over the layers of a task of the same shape, and gives them its own weights' values."""
        saving.copy_weights(other, self)
        for name, layer in vars(other).items():
            if isinstance(layer, keras.Layer):
                setattr(self, name, layer)
        self.heads = other.heads


def rebuilt(task: T, precision: str = "float32", recompute: bool = False) -> T:
    """The same task, with new weights of its own."""
    new = type(task)(task.config, task.optional_tokenizer, task.settings, precision=precision, recompute=recompute)
    new.lineage = task.lineage
    new.judgement = task.judgement
    return new


def with_settings(task: T, changes: Mapping[str, Any]) -> T:
    """The same weights under other settings."""
    new = copy.copy(task)
    new.settings = from_mapping(task.Settings, vars(task.settings) | dict(changes))
    return new


def with_values_by_row(task: T, values: Mapping[str, np.ndarray]) -> T:
    """The same weights, with a value of these tuned settings for each row. Such a task can only score those rows."""
    new = copy.copy(task)
    new.settings = copy.copy(task.settings)
    vars(new.settings).update(values)  # past the checks, which are for single values
    return new


def reach(task: Task) -> int:
    """The longest distance between a token and one that it attends to."""
    return task.max_length * (2 if task.long_documents else 1)


def is_minimized(metric: str) -> bool:
    return metric.endswith(("_loss", "_perplexity", "_error"))


def read(backbone: XLNet, batch: Batch, seed: Seed, **options: Any) -> XLNetOutput:
    """The backbone on a batch of TOKENS. Of a packed batch's output, only `hidden` has the batch's own rows."""
    ids = batch["input_ids"]
    segments = batch["segment_ids"]
    options = {"mem_len": 0, "seed": seed} | options
    if "packing" not in batch:
        return backbone(ids, segment_ids=segments, padding_mask=padding_mask(batch), **options)
    packing = Packing(batch["packing"], batch["length"], tf.shape(ids)[1])
    unpack = packing.unpack
    if options.get("rows") is not None:
        options["rows"] = packing.pack_queries(options["rows"])
        unpack = packing.unpack_queries
    output = backbone(packing.pack(ids), packing.pack(segments), perm_mask=packing.mask(), **options)
    return output._replace(hidden=unpack(output.hidden))


def padding_mask(batch: Batch) -> tf.Tensor:
    return tf.range(tf.shape(batch["input_ids"])[1]) < batch["length"][:, None]


def flatten_groups(batch: Batch) -> Batch:
    """From examples of several sequences each, [B, G, ...], to a batch of TOKENS."""
    names = [name for name in (*TOKENS, "packing") if name in batch]
    return {name: tf.reshape(batch[name], tf.concat([[-1], tf.shape(batch[name])[2:]], 0)) for name in names}


def weighted_loss(losses: tf.Tensor, batch: Batch) -> Loss:
    """From one loss for each example, for a task without state. Filler rows have weight 0."""
    weight = batch["weight"]
    tokens = tf.reduce_sum(tf.reshape(tf.cast(batch["length"], tf.float32), [tf.shape(weight)[0], -1]), axis=1)
    losses *= batch.get("row_weight", 1.0)
    return Loss(tf.reduce_sum(losses * weight), tf.reduce_sum(weight), {"tokens": tf.reduce_sum(tokens * weight)}, {})


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    picked = tf.reduce_sum(logits * tf.one_hot(labels, tf.shape(logits)[-1]), axis=-1)
    return tf.reduce_logsumexp(logits, axis=-1) - picked
