"""`xlnet-tf pretrain`, `classify`, `squad` and `prepare`: each hands its flags to a run."""

import logging

from xlnet_tf import runs
from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.data.readers.squad import read_questions
from xlnet_tf.errors import require
from xlnet_tf.runs import preparing, spec

log = logging.getLogger(__name__)


def _run(asked: spec.Spec) -> None:
    # A Python caller is handed the model. A command's would be lost.
    require(asked.job.model_dir or not asked.job.do_train, "Training needs a --model_dir to write to.")
    runs.run(asked, console.terminal())


def pretrain(flags: Flags) -> None:
    _run(spec.pretrain_spec(flags.given))


def classify(flags: Flags) -> None:
    _run(spec.classify_spec(flags.given))


def squad(flags: Flags) -> None:
    if flags.do_prepro:
        require(flags.train_file or flags.predict_file, "--do_prepro needs a --train_file or a --predict_file.")
        for path in filter(None, (flags.train_file, flags.predict_file)):
            read_questions(path, from_mapping(TableOptions, flags.values))
        log.info("The files are fine. Nothing is written: training builds its features itself, in seconds.")
        return
    _run(spec.squad_spec(flags.given))


def prepare(flags: Flags) -> None:
    preparing.run(flags.given)
