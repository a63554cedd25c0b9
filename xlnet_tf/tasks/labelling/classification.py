"""One label for each text or pair."""

import logging
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.tasks import ClassificationSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Tensors, cross_entropy
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review, review_choices
from xlnet_tf.tasks.supervised import Predictions, Prepared

log = logging.getLogger(__name__)


class Classification(Labelling):
    name = "classification"
    Settings: ClassVar[type] = ClassificationSettings
    reader = "classes"
    free_settings = ("predict_threshold",)

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        found = labels.collect_labels((x for x in records.labels or () if isinstance(x, str)), records.table.path)
        labels.label_ids(records.labels or (), found, records.table.where)  # refuses lists and empty labels
        require(len(found) > 1, f"{records.table.path} has one label only, {found[0]!r}. A classifier needs two.")
        fractions = all(map(is_number, found)) and not all(labels.label_key(x).lstrip("+-").isdigit() for x in found)
        require(
            not (fractions and len(found) > 20),
            f"{records.table.path} has {len(found):,} different numbers as labels. "
            "For a scale, pass `is_regression=True`.",
        )
        labels.warn_of_unlikely_classes(found, len(records), records.table.path)
        return super().settings_from(records) | {"labels": labels.in_named_order(found, records.label_names)}

    @classmethod
    def strata(cls, records: Records) -> list[Any]:
        return [labels.label_key(str(label)) for label in records.labels or ()]

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        ids = labels.label_ids(records.labels or (), self.settings.labels, records.table.where)
        weighted = training and self.settings.class_weights
        return {"label": ids} | ({"class_weight": self._class_weights(ids)[ids]} if weighted else {})

    def _class_weights(self, ids: np.ndarray) -> np.ndarray:
        known = self.settings.labels
        if self.settings.class_weights == "balanced":
            counts = np.bincount(ids, minlength=len(known))
            return (len(ids) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        weights = np.ones(len(known), np.float32)
        for label, _, weight in (item.rpartition("=") for item in self.settings.class_weights.split(",")):
            valid = label and is_number(weight) and 0 <= float(weight) < math.inf
            require(valid, "`class_weights=` is `balanced`, or a list such as spam=3,ham=1.")
            weights[labels.label_ids([label], known, lambda _: "`class_weights=`")] = float(weight)
        require(weights[ids].any(), "`class_weights=` gives every row a weight of 0, so nothing would be learned.")
        return weights

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return cross_entropy(batch["label"], logits) * batch.get("class_weight", 1.0)

    def choose(self, logits: tf.Tensor) -> tf.Tensor:
        threshold = self.settings.predict_threshold
        return tf.argmax(logits + tf.constant([threshold, 0.0]) if threshold else logits, axis=-1)

    def decode(self, logits: tf.Tensor) -> Tensors:
        label = tf.gather(tf.constant(self.settings.labels), self.choose(logits))
        return {"label": label, "probabilities": tf.nn.softmax(logits), "logits": logits}

    def _chosen(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.choose(logits).numpy()
        return chosen, tf.nn.softmax(logits).numpy()[np.arange(len(logits)), chosen]

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        chosen, confidence = self._chosen(numbers)
        labels = self.settings.labels
        probabilities = dict(zip(labels, tf.nn.softmax(numbers).numpy().T, strict=True))
        return Predictions([labels[n] for n in chosen], confidence, numbers.tolist(), probabilities)

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        if len(self.settings.labels) == 2:
            log.info(f"eval_f1 is that of the second label, {self.settings.labels[1]!r}.")
        return review_choices(self.settings.labels, data.examples.fields["label"], *self._chosen(numbers))

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        from sklearn import metrics  # slow to import

        chosen = self.choose(logits).numpy()
        scores = {
            "eval_accuracy": np.mean(truth == chosen),
            "eval_macro_f1": metrics.f1_score(truth, chosen, average="macro", zero_division=0),
            "eval_matthews_corrcoef": metrics.matthews_corrcoef(truth, chosen) if len({*truth, *chosen}) > 1 else 0,
        }
        return scores | ({"eval_f1": metrics.f1_score(truth, chosen, zero_division=0)} if logits.shape[1] == 2 else {})
