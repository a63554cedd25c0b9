"""Evaluation rows with a label that a classifier lacks. They show how well it says "none of these", and no more."""

import dataclasses
import logging

import numpy as np

from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import counted, listing, require
from xlnet_tf.tasks.base import Engine
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.supervised import Supervised

log = logging.getLogger(__name__)

_FEW_CLASSES = 5
_LEAST_USEFUL_SHARE = 0.5


def marks_unfamiliar_texts(task: Supervised) -> bool:
    return isinstance(task, Classification) and task.settings.min_familiarity is not None


def set_apart(task: Supervised, records: Records) -> tuple[Records, Records | None]:
    """Returns the rows with the task's labels, and any others, without their labels."""
    known = set(map(label_key, task.labels))
    labels = records.labels or []
    others = [n for n, label in enumerate(labels) if isinstance(label, str) and label_key(label) not in known]
    if not others:
        return records, None
    require(len(others) < len(records), f"No row of {records.title} has one of the labels {listing(task.labels)}.")
    names = listing(dict.fromkeys(labels[n] for n in others))
    log.info(f"{records.title}: {counted(len(others), 'row')} with another label ({names}) count as off-topic.")
    ordinary, off_topic = records.split(others)
    return ordinary, dataclasses.replace(off_topic, labels=None, held_out=records.held_out)


def results(task: Supervised, engine: Engine, off_topic: Records | None) -> dict[str, float]:
    """Also says where the output `familiar` is of little use, or may be."""
    if not marks_unfamiliar_texts(task):
        return {}
    assert isinstance(task, Classification)
    if off_topic is None:
        if len(task.labels) < _FEW_CLASSES:
            log.warning(
                f"With {len(task.labels)} classes, the model's states may say little about what is off-topic, so "
                "`familiar` may be true of nearly any text. To find out, evaluate on some rows with another label."
            )
        return {}
    caught = float(np.mean(~task.is_familiar(task.run(engine, task.prepare(off_topic)))))
    if caught < _LEAST_USEFUL_SHARE:
        log.warning(f"This model cannot tell off-topic texts well: `familiar` is false for only {caught:.0%} of them.")
    return {"eval_off_topic_caught": caught}
