"""A summary of the text, and a linear layer over it: what classification, regression and their kin share."""

import abc
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.tasks import LabellingSettings
from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.data.readers.records import Records
from xlnet_tf.model.dropout import Seed, split
from xlnet_tf.model.heads import Logits, Summary
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks import distillation, documents, lengths
from xlnet_tf.tasks.base import (
    TEXTS,
    Core,
    Engine,
    HeadFit,
    Loss,
    Task,
    Tensors,
    padding_mask,
    read,
    weighted_loss,
    with_settings,
)
from xlnet_tf.tasks.facts import FOR_PAIRS, FOR_TEXTS, Facts
from xlnet_tf.tasks.labelling import head_start
from xlnet_tf.tasks.supervised import Prepared, Situation, tokenized
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_LEAST_SHARE_OF_LONG_TEXTS = 0.1  # of the training texts, for a run to read them whole without being asked


def _with_whole_texts(settings: Choices, rows: Records, tokenizer: Tokenizer, may_choose: bool) -> Choices:
    """Suggests whether to read long texts whole, and how. A length or a part to keep has them cut, as pairs are."""
    was_long = settings["long_documents"] and settings.origin("long_documents") == "model"
    asks_to_cut = settings["pair"] or bool({"max_seq_length", "keep"} & settings.pinned)
    if was_long and asks_to_cut and settings["segment_pooling"] == "mean":
        settings = settings.suggest("data", {"long_documents": False})
    is_open = not (
        settings["long_documents"] or "long_documents" in settings.pinned or lengths.was_made_short(settings)
    )
    if may_choose and is_open and not asks_to_cut:
        share = lengths.share_too_long(tokenizer, rows.inputs["text"])
        if share >= _LEAST_SHARE_OF_LONG_TEXTS:
            log.info(
                f"{share:.0%} of the training texts have over {lengths.LONGEST} tokens, so the model reads texts "
                "whole, in segments with memory. `long_documents=False` cuts them."
            )
            settings = settings.suggest("data", {"long_documents": True, "max_seq_length": lengths.SEGMENT})
    if not settings["long_documents"]:
        return settings
    return settings.suggest("default", {"max_segments": None} | ({} if was_long else {"segment_pooling": "mean"}))


def _chose_whole_texts(settings: Mapping[str, Any], lineage: Lineage) -> bool:
    """Whether a model reads long texts whole without having been asked to. Only a request can have brought "max"."""
    reads_whole = settings.get("long_documents") and settings.get("segment_pooling") == "mean"
    return bool(reads_whole) and not lineage.given.get("long_documents")


def changes_to_cut(model: Source, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that make such a model cut its texts, if the given ones ask for that."""
    asks_to_cut = not given.get("long_documents", not given.keys() & {"max_seq_length", "keep"})
    if asks_to_cut and _chose_whole_texts(model.task, model.lineage):
        return {"long_documents": False, "max_seq_length": lengths.LONGEST}
    return {}


def with_pooling(settings: Choices, source: Source | None, compares_texts: bool) -> Choices:
    """Suggests the mean, which means something before any training; unless the model uses <cls> already, or must."""
    if settings.origin("summary_type") != "default":
        return settings
    stored = source.task if source else {}
    if source and any(name.startswith("summary/") for name in source.tensors):
        return settings.suggest("model", {"summary_type": stored.get("summary_type", "last")})
    if source and compares_texts:
        return settings.suggest("data", {"summary_type": "last"})
    return settings.suggest("model", {"summary_type": "last" if stored.get("pooling") == "cls" else "mean"})


class Labelling(distillation.Distillable):
    Settings: ClassVar[type] = LabellingSettings
    facts = Facts(recipe=FOR_TEXTS, recipe_for_pairs=FOR_PAIRS, finds_label_errors=True)

    def __init_subclass__(cls) -> None:
        """A parent's linear start and its loss for a teacher do not suit a subclass that changes its loss."""
        if vars(cls).keys() & {"losses", "logits"} and "facts" not in vars(cls):
            cls.facts = dataclasses.replace(cls.facts, starts_as_linear_model=False, can_be_distilled=False)

    # What each task provides

    @abc.abstractmethod
    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        """What `losses` reads from a batch."""

    @abc.abstractmethod
    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        """One for each example."""

    @abc.abstractmethod
    def decode(self, logits: tf.Tensor) -> Tensors:
        """The export's outputs."""

    @abc.abstractmethod
    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]: ...

    # Choosing the settings

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        if situation.source and not (situation.rows or situation.is_resumed):
            return settings.suggest("default", changes_to_cut(situation.source, settings.given))
        if not (data := situation.to_choose_from()):
            return settings
        settings = with_pooling(settings, situation.source, compares_texts=settings["pair"])
        # A task with logits of its own may not read in segments.
        settings = _with_whole_texts(settings, *data, cls.facts.starts_as_linear_model)
        return settings if settings["long_documents"] else super().choose_settings(settings, situation)

    # The model

    def make_heads(self, precision: str) -> list[keras.Layer]:
        s = self.settings
        self.summary = Summary(self.config, s.summary_type, s.use_summ_proj, dtype=precision)
        self.linear = Logits(self.config, len(s.labels) or 1)
        return [self.summary, self.linear]

    def start_head(self, data: Prepared, fit: HeadFit | None) -> None:
        """A frozen backbone's mean does not show how two texts relate, so a head for pairs gets only its bias."""
        if not (fit and self.facts.starts_as_linear_model):
            return
        if fit.kept_labels:
            new_labels = [n for n in range(len(self.labels)) if n not in fit.kept_labels]
            examples = head_start.sample(data.examples, new_labels)
            summaries = fit.compute(self.summaries, examples)["summary"]
            head_start.fit_new_labels(self.linear, summaries, examples.fields, new_labels)
            return
        if not self.has_linear_start:
            head_start.fit_bias(self.linear, data.examples.fields, self.in_head_units)
            return
        examples = head_start.sample(data.examples)
        states = fit.compute(self.embedding, examples)["embedding"]
        head_start.fit_head(self.summary, self.linear, states, examples.fields, self.in_head_units)

    @property
    def has_linear_start(self) -> bool:
        """Whether a new head can be a linear model of the pooled state."""
        settings = self.settings
        is_plain = settings.use_summ_proj and settings.summary_type != "attn" and not self._takes_maximum
        return self.facts.starts_as_linear_model and is_plain and not settings.pair

    def in_head_units(self, targets: np.ndarray) -> np.ndarray:
        """Returns numeric targets as the linear layer must give them."""
        return targets

    def summaries(self, batch: Batch) -> Tensors:
        """What the linear layer reads, [B, D]."""
        return {"summary": tf.cast(self._summary_of_text(batch, None), tf.float32)}

    def embedding(self, batch: Batch) -> Tensors:
        """The pooled state that the head reads, [B, D]; or the maximum of the summaries, if it reads that."""
        if self._takes_maximum:
            return {"embedding": self.summaries(batch)["summary"]}
        if self.long_documents:
            return {"embedding": documents.pooled(self, batch, None, self._pooled_state, "mean")}
        return {"embedding": self._pooled_state(batch, None)[0]}

    @property
    def labels(self) -> tuple[str, ...]:
        return self.settings.labels

    @property
    def long_documents(self) -> bool:
        return self.settings.long_documents

    @property
    def _takes_maximum(self) -> bool:
        return self.long_documents and self.settings.segment_pooling == "max"

    def explained_values(self, logits: np.ndarray) -> np.ndarray:
        """What an explanation measures a word's effect on, [B, labels or 1]."""
        return logits

    def summarize(self, batch: Batch, seed: Seed, **options: Any) -> tuple[tf.Tensor, Memory]:
        """The summary, [B, D], and the backbone's new memory."""
        backbone_seed, summary_seed = split(seed, 2)
        real = padding_mask(batch)
        output = read(self.backbone, batch, backbone_seed, rows=self.summary.rows(real), **options)
        return self.summary(output.hidden, padding_mask=real, seed=summary_seed), output.mems

    def _pooled_state(self, batch: Batch, seed: Seed, **options: Any) -> tuple[tf.Tensor, Memory]:
        """The same, before the summary's projection."""
        backbone_seed, pooling_seed = split(seed, 2)
        real = padding_mask(batch)
        output = read(self.backbone, batch, backbone_seed, rows=self.summary.rows(real), **options)
        return tf.cast(self.summary.pool(output.hidden, real, pooling_seed)[:, 0], tf.float32), output.mems

    def _summary_of_text(self, batch: Batch, seed: Seed) -> tf.Tensor:
        """A long one's is pooled over its segments, since memory reaches back only so far, and has no gradient."""

        def in_float32(part: Batch, seed: Seed, **options: Any) -> tuple[tf.Tensor, Memory]:
            summary, memory = self.summarize(part, seed, **options)
            return tf.cast(summary, tf.float32), memory

        if not self.long_documents:
            return self.summarize(batch, seed)[0]
        if self._takes_maximum:
            return documents.pooled(self, batch, seed, in_float32, "max")
        text_seed, summary_seed = split(seed, 2)
        return self.summary.of_pooled(
            documents.pooled(self, batch, text_seed, self._pooled_state, "mean"), summary_seed
        )

    def logits_of_embedding(self, embedding: tf.Tensor) -> tf.Tensor:
        return self.linear(embedding if self._takes_maximum else self.summary.of_pooled(embedding, None))

    def logits(self, batch: Batch, seed: Seed) -> tf.Tensor:
        return self.linear(self._summary_of_text(batch, seed))

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        logits = self.logits(batch, seed)
        losses = self.losses(logits, batch)
        if "teacher" in batch:
            losses = distillation.combined(losses, self.teacher_losses(logits, batch["teacher"]), batch["has_label"])
        return weighted_loss(losses, batch)

    def teacher_losses(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        return distillation.softmax_loss(logits, teacher)

    def teacher_outputs(self, numbers: np.ndarray, data: Prepared) -> np.ndarray:
        return numbers

    def with_teacher(self, data: Prepared, outputs: np.ndarray, like: Examples) -> Examples:
        count, has_label = len(data.examples), data.records.labels is not None
        missing = {name: np.zeros((count, *x.shape[1:]), x.dtype) for name, x in like.fields.items() if not has_label}
        return data.examples.with_fields(
            **missing | data.examples.fields, teacher=outputs, has_label=np.full(count, has_label)
        )

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        return {"logits": self.logits(batch, seed)}

    # From text

    def inputs(self) -> dict[str, tf.TensorSpec]:
        return {"text": TEXTS, "text_pair": TEXTS} if self.settings.pair else {"text": TEXTS}

    def encode(self, inputs: Tensors, training: bool = False) -> layout.Row:
        """The scripts and the export both tokenize through this."""
        s, texts = self.settings, [inputs[name] for name in self.inputs()]
        if not s.long_documents:
            return layout.encode(self.tokenizer, texts, s.max_seq_length, s.keep)
        length = (s.max_seq_length - 2) * s.max_segments + 2 if training and s.max_segments else tf.int32.max
        return layout.encode(self.tokenizer, texts, length, s.keep, documents.MAX_BYTES)

    def _limit(self) -> str:
        if self.settings.long_documents:
            most = self.settings.max_segments
            return f"`max_segments={most}` segments for training." if most else f"{documents.MAX_BYTES // 2**20} MB."
        whole = "" if self.settings.pair else "; `long_documents=True` reads it all"
        return f"`max_seq_length={self.max_length}` tokens. `keep=` picks the part that stays{whole}."

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        row = self.encode(inputs)
        return self.decode_all(core(layout.pad(row))) | {"truncated": row.truncated}

    def decode_all(self, outputs: Tensors) -> Tensors:
        return self.decode(outputs["logits"])

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        fields = {} if records.labels is None else self.label_fields(records, training)
        examples = tokenized(records, records.inputs, lambda inputs: self.encode(inputs, training), self._limit())
        return Prepared(records, examples.with_fields(**fields))

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        return engine.outputs(data.examples)["logits"]

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        fields = data.examples.fields
        loss = np.mean(self.losses(tf.constant(numbers), fields), dtype=np.float64)
        return {name: float(x) for name, x in (self.score(numbers, fields["label"]) | {"eval_loss": loss}).items()}


def in_one_pass(task: Task) -> Task:
    """The same weights for a format that has no loop, if the model chose whole texts itself: it keeps head and tail.

    Any other task stays as it is. Whoever asked for whole texts must not lose them.
    """
    if not _chose_whole_texts(vars(task.settings), task.lineage):
        return task
    length = max(task.max_length, lengths.LONGEST)
    return with_settings(task, {"long_documents": False, "keep": "both", "max_seq_length": length})
