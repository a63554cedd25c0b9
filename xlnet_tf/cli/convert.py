"""`xlnet-tf convert`."""

import logging
import os

from xlnet_tf import api
from xlnet_tf.cli.flags import Flags
from xlnet_tf.errors import require
from xlnet_tf.weights.folder import check_replaceable
from xlnet_tf.weights.opening import model_in

log = logging.getLogger(__name__)


def load(flags: Flags) -> api.Model:
    require(flags.init_checkpoint, "Name the model, with --init_checkpoint.")
    names = ("model_config_path", "spiece_model_file", "head", "uncased", "keep_accents", "precision")
    return api.load(flags.init_checkpoint, **{name: flags.given[name] for name in names if name in flags.given})


def run(flags: Flags) -> None:
    require(flags.output_dir, "Name the folder to write, with --output_dir.")
    check_replaceable(flags.output_dir)
    if source := flags.init_checkpoint:
        same = os.path.realpath(flags.output_dir) in map(os.path.realpath, (source, model_in(source) or source))
        require(not same, "--output_dir would replace the source. Choose another folder.")
    model = load(flags)
    model.save(flags.output_dir, flags.format)
    log.info(f"Wrote {flags.output_dir}: a {flags.format} model folder for {model.task}.")
