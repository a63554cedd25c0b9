"""Sentence vectors from pairs that belong together. The other pairs of a micro-batch are the negatives."""

import logging
from typing import ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.tasks import ContrastiveSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers.labels import label_numbers
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.tasks.base import Engine, Loss, Tensors, cross_entropy, flatten_groups, padding_mask, weighted_loss
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.labelling.regression import correlations
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Predictions, Prepared, Supervised
from xlnet_tf.text import layout

log = logging.getLogger(__name__)


class Contrastive(Supervised, Encoder):
    name = "contrastive"
    Settings: ClassVar[type] = ContrastiveSettings
    metric = "eval_spearmanr"
    reader = "pairs"

    def vectors(self, batch: Batch, seed: Seed) -> tf.Tensor:
        return tf.math.l2_normalize(masked_mean(self.read(batch, seed).hidden, padding_mask(batch)), axis=-1)

    def outputs(self, batch: Batch) -> Tensors:
        return {"embedding": self.vectors(batch, None)}

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        """Each text must pick its partner, in both directions. So the loss depends on how a batch is split."""
        vectors = self.vectors(flatten_groups(batch), seed)
        cosines = tf.matmul(vectors[::2], vectors[1::2], transpose_b=True) / self.settings.temperature
        partner, filler = tf.range(tf.shape(cosines)[0]), tf.where(batch["weight"] > 0, 0.0, -1e9)
        losses = cross_entropy(partner, cosines + filler) + cross_entropy(partner, tf.transpose(cosines) + filler)
        return weighted_loss(losses / 2, batch)

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        path, least = records.table.path, self.settings.min_score
        require("text_pair" in records.inputs, f"{path}: contrastive training needs pairs of texts.")
        scores = None if records.labels is None else label_numbers(records.labels, records.table.where)
        if training and scores is not None and (least is not None or np.ptp(scores)):
            require(least is not None, f"{path} scores its pairs. Say which belong together, with `min_score=`.")
            close = np.flatnonzero(scores >= (least or 0))
            require(len(close) > 1, f"{path} has fewer than two pairs with a score of {least} or more.")
            log.info(f"Training on the {len(close):,} of {len(records):,} pairs with a score of {least} or more.")
            records, scores = records.select(close), scores[close]
        texts = [text for pair in zip(*records.inputs.values(), strict=True) for text in pair]
        s = self.settings
        examples = self.tokenized(
            records, {"text": texts}, lambda x: layout.encode(self.tokenizer, [x["text"]], s.max_seq_length, s.keep), 2
        )
        return Prepared(records, examples, scores)

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        """The cosine of each pair."""
        vectors = engine.outputs(data.examples)["embedding"]
        return (vectors[::2] * vectors[1::2]).sum(axis=1)

    def check_evaluable(self, data: Prepared) -> None:
        require(
            data.extra is not None,
            f"{data.records.table.path} has no scores to evaluate against. Give an `eval_file=` that has.",
        )

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        return correlations(numbers, data.extra)

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        return Predictions([str(cosine) for cosine in numbers], None, numbers[:, None].tolist())

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        """How far a pair's rank by cosine is from its rank by score."""
        by_cosine, by_score = (np.argsort(np.argsort(x)) / len(x) for x in (numbers, data.extra))
        return Review([str(score) for score in data.extra], np.abs(by_cosine - by_score), is_distance=True)
