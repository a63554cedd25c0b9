"""One label for each text or pair."""

import dataclasses
import logging
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.tasks import ClassificationSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.errors import require
from xlnet_tf.model.dropout import Seed
from xlnet_tf.tasks.base import Engine, Tensors, cross_entropy
from xlnet_tf.tasks.labelling import class_weights, familiarity
from xlnet_tf.tasks.labelling.confidence import Classifier
from xlnet_tf.tasks.review import Marks, Review, Sameness, accuracy, class_scores, review_choices, without_rows
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Tuning


def _ranks_a_rare_class(probabilities: np.ndarray, truth: np.ndarray) -> bool:
    """Whether one class has most rows, and the others' rows clearly get less of its probability."""
    from scipy.stats import mannwhitneyu  # slow to import

    commonest = np.bincount(truth).argmax()
    usual = probabilities[truth == commonest, commonest]
    rare = probabilities[truth != commonest, commonest]
    if not 0 < len(rare) <= len(truth) / 5:
        return False
    test = mannwhitneyu(usual, rare, alternative="greater")
    return bool(test.pvalue < 0.05 and test.statistic / len(usual) / len(rare) >= 0.75)  # the area under the ROC curve


class Classification(Classifier):
    name = "classification"
    Settings: ClassVar[type] = ClassificationSettings
    facts = dataclasses.replace(
        Classifier.facts,
        reader="classes",
        reader_settings=("skip_labels",),
        starts_as_linear_model=True,
        can_be_distilled=True,
    )

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.settings.positive_label:
            self._positive()  # refuses an unknown one before any training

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

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        advice = " If such rows are off-topic, a run with `unfamiliar_rate=0.05` teaches the model to say so."
        ids = labels.label_ids(records.labels or (), self.settings.labels, records.table.where, advice)
        weighted = training and self.settings.class_weights
        return {"label": ids} | ({"class_weight": self._class_weights(ids)[ids]} if weighted else {})

    def _class_weights(self, ids: np.ndarray) -> np.ndarray:
        known = self.settings.labels
        if self.settings.class_weights == "balanced":
            counts = np.bincount(ids, minlength=len(known))
            return (len(ids) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        weights = class_weights.parse(self.settings.class_weights, known)
        require(weights[ids].any(), "`class_weights=` gives every row a weight of 0, so nothing would be learned.")
        return weights

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return cross_entropy(batch["label"], logits) * batch.get("class_weight", 1.0)

    def choose(self, logits: tf.Tensor) -> tf.Tensor:
        threshold = self.settings.predict_threshold
        return tf.argmax(logits + tf.constant([threshold, 0.0]) if threshold else logits, axis=-1)

    def decode(self, logits: tf.Tensor) -> Tensors:
        label = tf.gather(tf.constant(self.settings.labels), self.choose(logits))
        return {"label": label, "logits": logits} | self.sureness(logits)

    # Texts that are unlike the training data. With class means, `run` gives each row's familiarity after its logits.

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        if not self.settings.class_means:
            return super().outputs(batch, seed)
        state = self.embedding(batch)["embedding"]
        logits = self.logits_of_embedding(state) if seed is None else self.logits(batch, seed)
        return {"logits": logits, "familiarity": familiarity.of_states(state, self.settings.class_means)}

    def decode_all(self, outputs: Tensors) -> Tensors:
        least = self.settings.min_familiarity
        return self.decode(outputs["logits"]) | ({} if least is None else {"familiar": outputs["familiarity"] >= least})

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        outputs = engine.outputs(data.examples)
        return np.column_stack([outputs[name] for name in ("logits", "familiarity") if name in outputs])

    def _logits(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[:, : len(self.labels)]

    def is_familiar(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[:, len(self.labels)] >= np.float32(self.settings.min_familiarity)

    def tune(self, numbers: np.ndarray, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        tuning = super().tune(self._logits(numbers), data, options, rows)
        if not options.unfamiliar_rate:
            return tuning
        least = familiarity.threshold(numbers[rows, len(self.labels)], options.unfamiliar_rate)
        message = f"`familiar` is false for a text whose cosine with the nearest class's mean is below {least:.3f}."
        return Tuning(tuning.settings | {"min_familiarity": least}, [*tuning.messages, (logging.INFO, message)])

    def teacher_outputs(self, numbers: np.ndarray, data: Prepared) -> np.ndarray:
        return self._logits(numbers)

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        results = super().results(self._logits(numbers), data)
        if self.settings.min_familiarity is None:
            return results
        return results | {"eval_familiar": float(self.is_familiar(numbers).mean())}

    def explained_values(self, logits: np.ndarray) -> np.ndarray:
        """Each class's log-odds, which unlike its probability does not saturate."""
        from scipy.special import log_softmax, logsumexp  # slow to import

        log_probs = log_softmax(np.asarray(self.calibrated(logits), np.float64), axis=1)
        is_top = np.arange(logits.shape[1]) == log_probs.argmax(axis=1)[:, None]
        all_but_top = logsumexp(np.where(is_top, -np.inf, log_probs), axis=1, keepdims=True)
        all_but_own = np.log1p(-np.exp(np.where(is_top, -np.inf, log_probs)))
        return log_probs - np.where(is_top, all_but_top, all_but_own)

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        names = self.settings.labels
        familiar = {} if self.settings.min_familiarity is None else {"familiar": self.is_familiar(numbers).tolist()}
        numbers = self._logits(numbers)
        return Predictions(
            [names[n] for n in self.choose(numbers).numpy()],
            self.confidence(numbers).numpy(),
            numbers.tolist(),
            dict(zip(names, self.probabilities(numbers).numpy().T, strict=True)),
            columns=self.abstention_column(numbers) | familiar,
        )

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        names, truth = self.settings.labels, data.examples.fields["label"]
        numbers = self._logits(numbers)
        chosen = self.choose(numbers).numpy()
        review = review_choices(names, truth, chosen, self.confidence(numbers).numpy())
        probabilities = self.probabilities(numbers).numpy()

        def sameness(rows: np.ndarray) -> Sameness:
            ranks = _ranks_a_rare_class(probabilities[rows], truth[rows])
            return review.sameness(rows)._replace(ranks_a_rare_class=ranks)

        def marks() -> Marks:
            return Marks([{(names[n],)} for n in truth], [{(names[n],)} for n in chosen])

        detailed = review._replace(sameness=sameness, marks=marks, unscored_labels=without_rows(review.classes))
        return self.with_curves(detailed, numbers, truth)

    def _positive(self) -> int:
        given = self.settings.positive_label or self.settings.labels[1]
        return int(labels.label_ids([given], self.settings.labels, lambda _: "`positive_label=`")[0])

    def metrics(self, data: Prepared) -> Metrics:
        if len(self.settings.labels) != 2:
            return Metrics("eval_accuracy")
        note = f"for the class {self.settings.labels[self._positive()]!r}"
        return Metrics(
            "eval_accuracy", dict.fromkeys(("eval_f1", "eval_precision", "eval_recall", "eval_average_precision"), note)
        )

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        from sklearn import metrics  # slow to import

        chosen = self.choose(logits).numpy()
        scores = {
            "eval_accuracy": accuracy(truth, chosen).value,
            "eval_macro_f1": metrics.f1_score(truth, chosen, average="macro", zero_division=0),
            "eval_matthews_corrcoef": metrics.matthews_corrcoef(truth, chosen) if len({*truth, *chosen}) > 1 else 0,
        }
        if logits.shape[1] != 2:
            return scores
        positive = self._positive()
        binary = class_scores(self.settings.labels, truth, chosen)[positive]
        scores |= {"eval_f1": binary.f1, "eval_precision": binary.precision, "eval_recall": binary.recall}
        if 0 < binary.support < len(truth):  # otherwise there is no ranking to judge
            lead = logits[:, positive] - logits[:, 1 - positive]
            scores["eval_roc_auc"] = metrics.roc_auc_score(truth == positive, lead)
            scores["eval_average_precision"] = metrics.average_precision_score(truth == positive, lead)
        return scores
