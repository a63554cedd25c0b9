"""What a model is compared with: a linear model of TF-IDF, or another model."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.scoring.tuning import cross_fitted
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Engine, Task, with_settings
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.letters import UNSPACED
from xlnet_tf.weights.source import Source

TF_IDF = "tfidf"
NONE = "none"
_MOST_ROWS = 100_000
_MOST_WEIGHTS = 10**7
_NEVER = -1e4  # the logit of a label that a baseline lacks


class Baseline(NamedTuple):
    title: str
    rows: Records | None = None  # for TF-IDF: those to train on
    model: Source | None = None
    is_binding: bool = False  # whether a model that scores below it is kept from being exported


def of_rows(task: Task, rows: Records) -> Baseline | None:
    """Returns TF-IDF as the baseline, if it can do this task."""
    return Baseline("TF-IDF", rows) if isinstance(task, Labelling) and "text" in task.inputs() else None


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


def _features(training: Records, evaluation: Records, most: int) -> list[Any]:
    """Returns both sets' TF-IDF of words and their pairs; or of characters, where words have no spaces between them."""
    from scipy import sparse  # slow to import
    from sklearn.feature_extraction.text import TfidfVectorizer

    sample = "".join(text[:3000] for text in training.inputs["text"][:200])
    is_unspaced = len(re.findall(f"[{UNSPACED}]", sample)) > len(sample) / 5
    units = {"analyzer": "char"} if is_unspaced else {"token_pattern": r"[^\s!-/:-@]+|\S"}
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_features=most, **units)
    vectorizer.fit(["."] + [text for texts in training.inputs.values() for text in texts])
    features = []
    for records in (training, evaluation):
        parts = [vectorizer.transform(texts) for texts in records.inputs.values()]
        if len(parts) == 2:
            parts.append(sparse.csr_matrix(parts[0].multiply(parts[1]).sum(axis=1)) * 3)  # the pair's cosine
        features.append(sparse.hstack(parts, format="csr"))
    return features


def _tf_idf_logits(task: Labelling, training: Records, evaluation: Records) -> np.ndarray:
    from sklearn.linear_model import Ridge  # slow to import
    from sklearn.svm import LinearSVC

    training = training.select(np.sort(np.random.default_rng(0).permutation(len(training))[:_MOST_ROWS]))
    labels = task.label_fields(training, training=False)["label"]
    count = len(task.settings.labels) or 1
    known, new = _features(training, evaluation, _MOST_WEIGHTS // max(count, 50))
    if labels.dtype.kind == "f":
        return Ridge().fit(known, labels).predict(new)[:, None]
    logits = np.zeros((len(evaluation), count))
    for n in range(count):
        marks = labels[:, n] if labels.ndim == 2 else labels == n
        if marks.all() or not marks.any():
            logits[:, n] = -_NEVER if marks.all() else _NEVER
            continue
        with warnings.catch_warnings(action="ignore"):  # about convergence
            logits[:, n] = LinearSVC(random_state=0).fit(known, marks).decision_function(new)
    return logits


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
    bias = widened("logits/bias", _NEVER)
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


def review(baseline: Baseline, task: Supervised, data: Prepared, engine_for: Callable[[Source], Engine]) -> Review:
    """Reviews the baseline's answers. `engine_for` restores a model, and gives the engine whose `task` it is."""
    if baseline.model:
        pair = {"pair": "text_pair" in task.inputs()}  # which another library's model does not say
        model = _with_labels(baseline.model, task.labels)
        engine = engine_for(dataclasses.replace(model, task=model.task | pair))
        other = engine.task
        assert isinstance(other, Supervised)
        data = other.prepare(data.records)
        outputs = other.run(engine, data)
        reviewed = cross_fitted(other, outputs, data)[0].review(outputs, data)
    else:
        assert isinstance(task, Labelling) and baseline.rows
        outputs = _tf_idf_logits(task, baseline.rows, data.records).astype(np.float32)
        reviewed = with_settings(task, {"predict_threshold": None, "label_thresholds": None}).review(outputs, data)
    assert reviewed is not None
    return reviewed
