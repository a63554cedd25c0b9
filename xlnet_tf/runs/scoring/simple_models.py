"""What an engineer would try first: a linear model of TF-IDF, or of the starting model's frozen vectors."""

import dataclasses
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config.tasks import UNKNOWN_POOLING
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.readers.records import Records
from xlnet_tf.tasks.base import Engine
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.labelling import head_start, linear_model
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.supervised import as_examples, chunks
from xlnet_tf.text.letters import UNSPACED
from xlnet_tf.weights.source import Source

NEVER = -1e4  # the logit of a label that a baseline lacks
_MOST_ROWS = 100_000
_MOST_WEIGHTS = 10**7
_LEAST_ROWS_FOR_FOLDS = 2 * linear_model.FOLDS


def _labels(task: Labelling, records: Records) -> np.ndarray:
    return task.label_fields(records, training=False)["label"]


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


def tf_idf_logits(task: Labelling, training: Records, evaluation: Records) -> np.ndarray:
    from sklearn.linear_model import Ridge  # slow to import
    from sklearn.svm import LinearSVC

    training = training.select(np.sort(np.random.default_rng(0).permutation(len(training))[:_MOST_ROWS]))
    labels = _labels(task, training)
    count = len(task.settings.labels) or 1
    known, new = _features(training, evaluation, _MOST_WEIGHTS // max(count, 50))
    if labels.dtype.kind == "f":
        return Ridge().fit(known, labels).predict(new)[:, None]
    logits = np.zeros((len(evaluation), count))
    for n in range(count):
        marks = labels[:, n] if labels.ndim == 2 else labels == n
        if marks.all() or not marks.any():
            logits[:, n] = -NEVER if marks.all() else NEVER
            continue
        with warnings.catch_warnings(action="ignore"):  # about convergence
            logits[:, n] = LinearSVC(random_state=0).fit(known, marks).decision_function(new)
    return logits


def as_encoder(source: Source, task: Labelling) -> Source:
    """The source's backbone, reading as much of a text as the task does."""
    pooling = source.task.get("pooling", UNKNOWN_POOLING)
    settings = {"name": Encoder.name, "max_seq_length": task.max_length}
    settings |= {} if pooling == UNKNOWN_POOLING else {"pooling": pooling}
    backbone = source.backbone_tensors()
    return dataclasses.replace(source, tensors=backbone, task=settings, left=[], text=task.tokenizer.settings)


def _frozen_features(task: Labelling, engine: Engine, training: Records, evaluation: Records) -> list[np.ndarray]:
    """Centred vectors of length 1. Each text of a pair is read alone, and the features say how the two relate."""
    single = dataclasses.replace(task.settings, pair=False)
    reader = type(task)(task.config, task.tokenizer, single, build=False)

    def vectors(texts: list[str]) -> np.ndarray:
        rows = [as_examples(reader.encode(chunk)) for chunk in chunks({"text": texts})]
        return engine.outputs(Examples.join(rows))["embedding"]

    by_set = [np.stack([vectors(texts) for texts in records.inputs.values()]) for records in (training, evaluation)]
    features = []
    for columns in by_set:
        centred = columns - by_set[0].mean(axis=(0, 1))
        first, *second = centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-9)
        if second:
            product = first * second[0]
            first = np.hstack([product, np.abs(first - second[0]) / 2, 3 * product.sum(axis=1, keepdims=True)])
        features.append(first)
    return features


class Frozen(NamedTuple):
    logits: np.ndarray  # of the evaluation rows
    sample: Records  # the training rows that it was fitted on
    held_out: np.ndarray  # their logits, each from a fit to the other folds


def frozen(task: Labelling, engine: Engine, training: Records, evaluation: Records) -> Frozen:
    """`engine` runs the encoder."""
    sample = training.select(head_start.sampled_rows(len(training)))
    labels = _labels(task, sample)
    known, new = _frozen_features(task, engine, sample, evaluation)
    mean, scale = (labels.mean(), labels.std() or 1) if labels.dtype.kind == "f" else (0, 1)
    targets = (labels - mean) / scale if labels.dtype.kind == "f" else labels
    model = linear_model.tuned(known, targets, np.ones(labels.shape), len(task.labels) or 1)
    return Frozen(linear_model.logits(model.kernel, new) * scale + mean, sample, model.held_out * scale + mean)


def tf_idf_is_stronger(task: Labelling, rival: Frozen, score: Callable[[np.ndarray, Records], float]) -> bool:
    """Cross-validates it on the same training rows, in the same folds."""
    sample = rival.sample
    if len(sample) < _LEAST_ROWS_FOR_FOLDS:
        return False
    folds = linear_model.fold_numbers(_labels(task, sample))
    held_out = np.zeros_like(rival.held_out)
    for fold in range(linear_model.FOLDS):
        held_out[folds == fold] = tf_idf_logits(task, *sample.split(np.flatnonzero(folds == fold)))
    return score(held_out, sample) > score(rival.held_out, sample)
