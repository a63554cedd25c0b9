"""What a model is compared with: a linear model of its training rows, or another model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config.fields import tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.scoring import simple_models
from xlnet_tf.runs.scoring.tuning import cross_fitted
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Embeds, Engine, Task, with_settings
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.weights import saving
from xlnet_tf.weights.source import Source

TF_IDF = "tfidf"
FROZEN = "frozen"
NONE = "none"
_FROZEN_TITLE = "a linear model of the frozen encoder"

EngineFor = Callable[[Source, bool], Engine]  # restores a model, perhaps to read whole texts, as its engine's `task`


class Baseline(NamedTuple):
    title: str
    rows: Records | None = None  # for a linear model: those to fit it on
    encoder: Source | None = None  # whose frozen vectors that model reads, in place of TF-IDF
    yields_to_tf_idf: bool = False  # if that is the stronger on those rows
    model: Source | None = None
    is_binding: bool = False  # whether a model that scores below it is kept from being exported


def of_rows(task: Task, rows: Records) -> Baseline | None:
    """Returns TF-IDF as the baseline, if it can do this task."""
    return Baseline("TF-IDF", rows) if isinstance(task, Labelling) and "text" in task.inputs() else None


def of_encoder(task: Task, rows: Records, start: Source, yields_to_tf_idf: bool) -> Baseline | None:
    """Returns the starting model, frozen, as the baseline, if it can do this task."""
    if isinstance(task, Embeds):
        return as_it_starts(task, start)
    tf_idf = of_rows(task, rows)
    return tf_idf and tf_idf._replace(title=_FROZEN_TITLE, encoder=start, yields_to_tf_idf=yields_to_tf_idf)


def as_it_starts(task: Task, start: Source) -> Baseline:
    """`start` has all the task's weights. It reads texts as the task does."""
    model = dataclasses.replace(start, config=task.config, task=saving.describe(task), text=task.tokenizer.settings)
    return Baseline("the starting model", model=dataclasses.replace(model, lineage=start.lineage.with_tunings(())))


def of_model(task: Task, model: Source, is_binding: bool) -> Baseline:
    name = model.task["name"]
    require(name == task.name, f"`baseline=` {model.origin} is a model for {name}, and this one is for {task.name}.")
    pair = "text_pair" in task.inputs()
    require(
        model.task.get("pair", pair) == pair,
        f"Of this model and `baseline=` {model.origin}, one reads pairs of texts and the other single ones.",
    )
    ours = task.labels
    theirs = model.task.get("labels", ())
    require(
        not ours or set(map(label_key, ours)) & set(map(label_key, theirs)),
        f"`baseline=` {model.origin} has the labels {listing(theirs)}, and this model has {listing(ours)}. "
        "They must share some to be compared.",
    )
    return Baseline(model.origin if is_binding else "its teacher", model=model, is_binding=is_binding)


def _with_labels(model: Source, labels: tuple[str, ...]) -> Source:
    """Returns the model with these labels too, which it never gives. So it can be scored on rows that have them."""
    stored = registry.stored_settings(model)
    known = set(map(label_key, stored["labels"]))
    new = [label for label in labels if label_key(label) not in known]
    if not new:
        return model

    def widened(name: str, value: float) -> np.ndarray:
        weight = model.tensors[name]()
        return np.concatenate([weight, np.full((*weight.shape[:-1], len(new)), value, weight.dtype)], axis=-1)

    tensors = {"logits/kernel": functools.partial(widened, "logits/kernel", 0)}
    bias = widened("logits/bias", simple_models.NEVER)
    changes: dict[str, Any] = {"labels": (*stored["labels"], *new)}
    if stored["name"] == "classification":  # these are settings for two labels only
        bias[0] += stored.get("predict_threshold", 0)
        changes |= {"predict_threshold": 0, "positive_label": ""}
    if stored.get("label_thresholds"):
        changes["label_thresholds"] = [*stored["label_thresholds"], *[0.0] * len(new)]
    return dataclasses.replace(
        model,
        task=stored | changes,
        lineage=model.lineage.with_tunings(()),  # which cannot be repeated with other labels
        tensors=model.tensors | tensors | {"logits/bias": bias.copy},
    )


def _review_of_logits(task: Labelling, logits: np.ndarray, data: Prepared) -> Review:
    """A multi-label baseline gets a threshold of its own, if the model has got one."""
    logits = logits.astype(np.float32)
    plain = with_settings(task, dict.fromkeys(("predict_threshold", *tuned_settings(task.Settings))))
    if vars(task.settings).get("label_thresholds"):
        fit = plain.tune(logits, data, TuningOptions(shares_threshold=True), np.arange(len(logits)))
        plain = with_settings(plain, fit.settings)
    reviewed = plain.review(logits, data)
    assert reviewed is not None
    return reviewed


def _of_linear_model(
    baseline: Baseline, task: Labelling, data: Prepared, engine_for: EngineFor
) -> tuple[Baseline, Review]:
    def score(logits: np.ndarray, rows: Records) -> float:
        labels = Examples({}, np.zeros(len(rows), int)).with_fields(**task.label_fields(rows, training=False))
        return _review_of_logits(task, logits, Prepared(rows, labels)).tally.value

    assert baseline.rows
    if baseline.encoder:
        engine = engine_for(simple_models.as_encoder(baseline.encoder, task), task.long_documents)
        frozen = simple_models.frozen(task, engine, baseline.rows, data.records)
        if not (baseline.yields_to_tf_idf and simple_models.tf_idf_is_stronger(task, frozen, score)):
            part = f", fitted on {len(frozen.sample):,} rows" if len(frozen.sample) < len(baseline.rows) else ""
            return baseline._replace(title=baseline.title + part), _review_of_logits(task, frozen.logits, data)
    logits = simple_models.tf_idf_logits(task, baseline.rows, data.records)
    return Baseline("TF-IDF", baseline.rows), _review_of_logits(task, logits, data)


def review(baseline: Baseline, task: Supervised, data: Prepared, engine_for: EngineFor) -> tuple[Baseline, Review]:
    """Returns the baseline, now that any choice between two is made, and the review of its answers."""
    if not baseline.model:
        assert isinstance(task, Labelling)
        return _of_linear_model(baseline, task, data, engine_for)
    pair = {"pair": "text_pair" in task.inputs()}  # which another library's model does not say
    model = _with_labels(baseline.model, task.labels)
    engine = engine_for(dataclasses.replace(model, task=model.task | pair), False)
    other = engine.task
    assert isinstance(other, Supervised)
    own = other.prepare(data.records)
    outputs = other.run(engine, own)
    reviewed = cross_fitted(other, outputs, own)[0].review(outputs, own)
    assert reviewed is not None
    return baseline, reviewed
