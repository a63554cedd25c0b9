"""`xlnet-tf pretrain`, `classify`, `squad` and `prepare`: each hands its flags to a job."""

import logging

from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.data.readers.squad import read_questions
from xlnet_tf.errors import require
from xlnet_tf.runs import fine_tuning, preparing, pretraining, spec

log = logging.getLogger(__name__)


def _require_model_dir(job: spec.Spec) -> None:
    """A Python caller is handed the model. A command's would be lost."""
    require(job.job.model_dir or not job.job.do_train, "Training needs a --model_dir to write to.")


def pretrain(flags: Flags) -> None:
    _require_model_dir(job := spec.pretrain_spec(flags.given))
    pretraining.run(job, console.terminal())


def classify(flags: Flags) -> None:
    _require_model_dir(job := spec.classify_spec(flags.given))
    fine_tuning.run(job, console.terminal())


def squad(flags: Flags) -> None:
    if flags.do_prepro:
        require(flags.train_file or flags.predict_file, "--do_prepro needs a --train_file or a --predict_file.")
        for path in filter(None, (flags.train_file, flags.predict_file)):
            read_questions(path, from_mapping(TableOptions, flags.values))
        log.info("The files are fine. Nothing is written: training builds its features itself, in seconds.")
        return
    _require_model_dir(job := spec.squad_spec(flags.given))
    fine_tuning.run(job, console.terminal())


def prepare(flags: Flags) -> None:
    preparing.run(flags.given)
