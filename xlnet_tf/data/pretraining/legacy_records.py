"""The pretraining records of the 2019 `data_utils.py`: a batch at a time, with the targets already marked."""

import itertools
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config import PretrainConfig
from xlnet_tf.config.fields import split_list
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError, require

log = logging.getLogger(__name__)

_DEFAULT_CORES = 8
_NAME = re.compile(
    r"record_info-train-.*\.bsz-(?P<train_batch_size>\d+)\.seqlen-(?P<seq_len>\d+)\.(reuse-(?P<reuse_len>\d+)\.)?"
    r"(?P<uncased>uncased\.)?(?P<bi_data>bi|uni)\.alpha-(?P<mask_alpha>\d+)\.beta-(?P<mask_beta>\d+)\.(fnp-(?P<num_predict>\d+)\.)?json"
)


def _find(folders: str, wanted: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The record_info files that fit the flags, and the shape that their names give."""
    found: dict[str, dict[str, Any]] = {}
    for folder in split_list(folders):
        for name in filter(None, map(_NAME.fullmatch, files.list_folder(folder))):
            shape = {k: int(v) for k, v in name.groupdict().items() if v and v.isdecimal()}
            shape |= {"bi_data": name["bi_data"] == "bi", "uncased": bool(name["uncased"])}
            found[os.path.join(folder, name[0])] = shape
    require(
        found, f"{folders} holds no record_info-train-*.json. Name the `tfrecords` folder of the 2019 data_utils.py."
    )

    def fits(key: str, value: int) -> bool:
        if key == "train_batch_size":
            return wanted.get(key, value) % value == 0
        return wanted.get(key, value) == value

    fitting = {path: shape for path, shape in found.items() if all(fits(*item) for item in shape.items())}
    shapes = {", ".join(f"{k}={v}" for k, v in shape.items()) for shape in (fitting or found).values()}
    require(
        fitting, f"The records in {folders} were made with {'; or '.join(sorted(shapes))}. The settings must agree."
    )
    require(
        len(shapes) == 1,
        f"{folders} holds records of several shapes. Choose by their settings: {'; or '.join(sorted(shapes))}.",
    )
    return list(fitting), next(iter(fitting.values()))


def read_shape(folders: str, wanted: dict[str, Any]) -> dict[str, Any]:
    return _find(folders, wanted)[1]


def read_cores(folders: str, stored_size: int) -> int:
    """The `num_core_per_host` that the records were made for, which decides the rows that are reversed."""
    for folder in (x.rstrip("/") for x in split_list(folders)):
        for home in (os.path.dirname(folder), folder):
            if files.gfile.exists(path := os.path.join(home, "corpus_info.json")):
                return files.read_json(path).get("num_core_per_host", _DEFAULT_CORES)
    # data_utils.py refuses a batch that its cores cannot halve.
    cores = _DEFAULT_CORES if stored_size % (2 * _DEFAULT_CORES) == 0 else 1
    log.warning(f"{folders} has no corpus_info.json beside it, so `record_cores={cores}` is assumed.")
    return cores


class LegacyRows:
    """A batch that is n times the records' own reads them at n places. `cores` is data_utils' num_core_per_host."""

    def __init__(
        self, folders: str, config: PretrainConfig, batch_size: int, n_token: int, cores: int = 1, uncased: bool = False
    ) -> None:
        require(config.objective != "causal", "The 2019 records hold pairs of segments, so they cannot train `causal`.")
        require(config.pair_loss != "sentence_order", "The 2019 records are labelled for next_sentence only.")
        infos, shape = _find(folders, vars(config) | {"train_batch_size": batch_size, "uncased": uncased})
        self.batch_size, self.stored_size = batch_size, shape["train_batch_size"]
        self.config, self.n_token = config, n_token
        self.paths, self.stored_batches = list[str](), 0
        for path in infos:
            info = files.read_json(path)
            require({"num_batch", "filenames"} <= info.keys(), f"{path} lacks num_batch or filenames.")
            self.paths += [os.path.join(os.path.dirname(path), os.path.basename(name)) for name in info["filenames"]]
            self.stored_batches += info["num_batch"]
        missing = [path for path in self.paths if not files.gfile.exists(path)]
        require(not missing, f"The records {', '.join(missing[:2])} are missing.")
        require(self.stored_batches, f"The records in {folders} are empty.")
        self.steps_per_epoch = max(1, self.stored_batches * self.stored_size // batch_size)
        per_core = max(self.stored_size // cores, 1)
        self.reversed = config.bi_data & (np.arange(self.stored_size) % per_core >= per_core / 2)

    def identity(self) -> dict[str, Any]:
        return {"training data": f"{self.stored_batches} batches of 2019 records"}

    def _stream(self, first: int) -> Iterator[Batch]:
        row = tf.io.FixedLenFeature([self.config.seq_len], tf.int64)
        features = {"input": row, "seg_id": row, "is_masked": row, "label": tf.io.FixedLenFeature([], tf.int64)}
        records = tf.data.TFRecordDataset(self.paths).batch(self.stored_size, drop_remainder=True)
        try:
            for batch in records.repeat().skip(first % self.stored_batches):
                found = {name: x.numpy().astype(np.int32) for name, x in tf.io.parse_example(batch, features).items()}
                require(found["input"].max() < self.n_token, f"{self.paths[0]} has ids beyond n_token {self.n_token}.")
                yield {
                    "input_ids": found["input"],  # `target` is the next token, and is not needed
                    "segment_ids": found["seg_id"],
                    "is_masked": found["is_masked"] > 0,
                    "is_next": found["label"],
                    "reversed": self.reversed,
                }
        except (tf.errors.DataLossError, tf.errors.InvalidArgumentError):
            pass
        raise XLNetError(f"The records {', '.join(self.paths[:2])} are cut short or damaged.")

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        places = range(rows.start // self.stored_size, -(-rows.stop // self.stored_size))
        streams = [self._stream(n * self.steps_per_epoch + steps.start) for n in places]
        skipped = places.start * self.stored_size
        own = slice(rows.start - skipped, rows.stop - skipped)
        for parts in itertools.islice(zip(*streams, strict=True), len(steps)):
            yield {name: np.concatenate([part[name] for part in parts])[own] for name in parts[0]}
