"""Sentence vectors from pairs that belong together. The other pairs of a batch are negatives."""

import itertools
import logging
from typing import ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.tasks import ContrastiveSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers.labels import label_numbers
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.masks import comparable
from xlnet_tf.tasks import lengths, retrieval
from xlnet_tf.tasks.base import Engine, Loss, Tensors, cross_entropy, flatten_groups, weighted_loss
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.facts import FOR_EMBEDDINGS, Facts
from xlnet_tf.tasks.labelling.regression import correlation, correlations
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation, Supervised, tokenized
from xlnet_tf.text import layout

log = logging.getLogger(__name__)


def _same(ids: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Which rows are equal, [B, B]."""
    return tf.reduce_all(tf.equal(comparable(ids)[:, None], comparable(other)), axis=-1)


def _has_scores(data: Prepared) -> bool:
    return data.extra is not None and bool(np.ptp(data.extra))


def _cosines(vectors: np.ndarray) -> np.ndarray:
    return (vectors[:, 0] * vectors[:, 1]).sum(axis=1)


def _negatives(records: Records) -> list[list[str]]:
    return records.inputs.get("negative") or [[]] * len(records)


def _search(vectors: np.ndarray, records: Records) -> retrieval.Search:
    negatives = _negatives(records)
    is_given = np.arange(vectors.shape[1] - 2) < np.array(list(map(len, negatives)))[:, None]
    passages = [*records.inputs["text_pair"], *itertools.chain(*negatives)]
    passage_vectors = np.concatenate([vectors[:, 1], vectors[:, 2:][is_given]])
    return retrieval.search(records.inputs["text"], vectors[:, 0], passages, passage_vectors)


def _texts(records: Records) -> list[list[str]]:
    """Returns each row's query, passage and negatives. Empty texts fill up a row that has fewer of those."""
    negatives = _negatives(records)
    most = max(map(len, negatives))
    rows = zip(records.inputs["text"], records.inputs["text_pair"], negatives, strict=True)
    return [[query, passage, *listed, *[""] * (most - len(listed))] for query, passage, listed in rows]


class Contrastive(Supervised, Encoder):
    name = "contrastive"
    Settings: ClassVar[type] = ContrastiveSettings
    facts = Facts(reader="pairs", row_parts=("query", "passage", "negative"), recipe=FOR_EMBEDDINGS)

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """Each text of a pair is read alone, so the length must hold only the longest one."""
        if situation.rows and situation.rows.labels is None:
            require(
                not settings.is_given("min_score"),
                f"`min_score=` needs scores, and {situation.rows.title} has none that is recognised. "
                "See `label_column=`.",
            )
        if not (data := situation.to_choose_from()):
            return settings
        rows, tokenizer = data
        texts = itertools.chain(*_texts(rows))
        return lengths.with_room_for(settings, tokenizer, lengths.most_tokens(tokenizer, zip(texts)))

    def vectors(self, batch: Batch, seed: Seed) -> tf.Tensor:
        return tf.math.l2_normalize(self.pooled_state(batch, seed), axis=-1)

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        return {"embedding": self.vectors(batch, seed)}

    def row_vectors(self, batch: Batch, seed: Seed) -> tf.Tensor:
        """[B, G, D]: a query's, its passage's, and those of any hard negatives."""
        vectors = self.vectors(flatten_groups(batch), seed)
        return tf.reshape(vectors, [-1, batch["input_ids"].shape[1], self.config.d_model])

    def _losses(self, vectors: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Each text must pick its partner, in both directions."""
        ids = batch["input_ids"]
        is_real = batch["weight"] > 0
        partner = tf.range(tf.shape(ids)[0])

        def logits(member: int) -> tf.Tensor:
            return tf.matmul(vectors[:, 0], vectors[:, member], transpose_b=True) / self.settings.temperature

        # A copy of a query's passage is no negative, and neither is another passage of the same query.
        also_belongs = _same(ids[:, 0], ids[:, 0]) | _same(ids[:, 1], ids[:, 1])
        is_partner = tf.eye(tf.shape(ids)[0]) > 0
        mask = tf.where(is_partner | (is_real & ~also_belongs), 0.0, -1e9)
        cosines = logits(1)
        to_passages = cosines + mask
        for member in range(2, ids.shape[1]):
            is_given = is_real & (comparable(batch["length"][:, member]) > 2)
            is_negative = is_given & ~_same(ids[:, 1], ids[:, member])
            to_passages = tf.concat([to_passages, logits(member) + tf.where(is_negative, 0.0, -1e9)], axis=1)
        return (cross_entropy(partner, to_passages) + cross_entropy(partner, tf.transpose(cosines) + mask)) / 2

    def compared(self, vectors: tf.Tensor, batch: Batch) -> Tensors:
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            losses = self._losses(vectors, batch)
            total = weighted_loss(losses, batch).total
        return {"loss": losses, "vector_gradient": tape.gradient(total, vectors)}

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        vectors = self.row_vectors(batch, seed)
        if "loss" not in batch:
            return weighted_loss(self._losses(vectors, batch), batch)
        # A part of a batch. This term is 0, and has the gradient that the whole batch's loss has for these vectors.
        pull = tf.reduce_sum((vectors - tf.stop_gradient(vectors)) * batch["vector_gradient"])
        loss = weighted_loss(batch["loss"], batch)
        return loss._replace(total=loss.total + pull)

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        path, least = records.table.path, self.settings.min_score
        require("text_pair" in records.inputs, f"{path}: contrastive training needs pairs of texts.")
        scores = None if records.labels is None else label_numbers(records.labels, records.table.where)
        if training and scores is not None and (least is not None or np.ptp(scores)):
            require(
                least is not None,
                f"{path} scores its pairs. Say which belong together, with `min_score=`: the scores go from "
                f'{scores.min():g} to {scores.max():g}. If that column is no score, pass `label_column="none"`.',
            )
            close = np.flatnonzero(scores >= (least or 0))
            require(len(close) > 1, f"{path} has fewer than two pairs with a score of {least} or more.")
            log.info(f"Training on the {len(close):,} of {len(records):,} pairs with a score of {least} or more.")
            records, scores = records.select(close), scores[close]
        require(
            not training or len(records) < 3 or len(set(records.inputs["text_pair"])) > 1,
            f"{path}: every row has the same passage, so nothing can be learned. See `text_pair_column=`.",
        )
        rows = _texts(records)
        texts = list(itertools.chain(*rows))

        def encode(inputs: Tensors) -> layout.Row:
            return layout.encode(self.tokenizer, [inputs["text"]], self.max_length, self.settings.keep)

        limit = f"`max_seq_length={self.max_length}` tokens."
        return Prepared(records, tokenized(records, {"text": texts}, encode, limit, len(rows[0])), scores)

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        """The vectors of each row's texts, [rows, G, D]."""
        return engine.outputs(data.examples)["embedding"].reshape(len(data.records), -1, self.config.d_model)

    def metrics(self, data: Prepared) -> Metrics:
        return Metrics("eval_spearmanr" if _has_scores(data) else "eval_mrr")

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        if _has_scores(data):
            return correlations(_cosines(numbers), data.extra)
        inputs = data.records.inputs
        return retrieval.scores(inputs["text"], inputs["text_pair"], _search(numbers, data.records).rank)

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        cosines = _cosines(numbers)
        return Predictions([str(cosine) for cosine in cosines], None, cosines[:, None].tolist())

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        """How far a pair's rank by cosine is from its rank by score; or how many wrong passages rank above its own."""
        if not _has_scores(data):
            found = _search(numbers, data.records)
            inputs = data.records.inputs
            passages = inputs["text_pair"]
            chance = retrieval.random_mrr([*passages, *itertools.chain(*_negatives(data.records))])
            tally = retrieval.reciprocal_ranks(inputs["text"], found.rank, chance)
            return Review(tally, passages, found.wrong_above, is_distance=True, predicted=found.top)
        by_cosine, by_score = (np.argsort(np.argsort(x)) / len(x) for x in (_cosines(numbers), data.extra))
        by_rank = correlation(_cosines(numbers), data.extra, by_rank=True)
        return Review(by_rank, [str(score) for score in data.extra], np.abs(by_cosine - by_score), is_distance=True)
