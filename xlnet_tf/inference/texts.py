"""Checking the texts that a caller gives, and padding their ids."""

from collections.abc import Iterable, Sequence

import numpy as np

from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.language.base import LanguageModel


def checked(texts: Iterable[str]) -> list[str]:
    require(not isinstance(texts, str), "Give a list of texts: put the one text in a list.")
    texts = list(texts)
    for n, text in enumerate(texts):
        require(isinstance(text, str), f"Text {n + 1} is a {type(text).__name__}, not a str.")
        require(text.strip(), f"Text {n + 1} is empty.")
    return texts


def padded(rows: Sequence[Sequence[int]], shape: tuple[int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The rows padded on the right, and their lengths. To reach `shape`, filler rows of one token follow."""
    count, width = shape or (len(rows), max(map(len, rows)))
    ids, length = np.zeros((count, width), np.int32), np.ones(count, np.int32)
    for n, row in enumerate(rows):
        ids[n, : len(row)], length[n] = row, len(row)
    return ids, length


def language_model(task: Task, purpose: str, *objectives: str) -> LanguageModel:
    require(
        isinstance(task, LanguageModel) or not task.config.converted_from,
        f"This model was converted from {task.config.converted_from} and has not learned to predict words, so it "
        f"cannot {purpose}. Continue its pretraining first, with `xlnet-tf pretrain`: see docs/encoders.md.",
    )
    require(
        isinstance(task, LanguageModel),
        f"A model for {task.name} has no language-model head, so it cannot {purpose}. Use a pretrained model.",
    )
    assert isinstance(task, LanguageModel)
    require(task.objective in objectives, f"A model pretrained with the {task.objective} objective cannot {purpose}.")
    return task
