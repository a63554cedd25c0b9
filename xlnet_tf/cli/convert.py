"""`xlnet-tf convert`."""

import logging

from xlnet_tf import api, outputs
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import schemas
from xlnet_tf.data.readers.prose import find_files
from xlnet_tf.errors import require
from xlnet_tf.weights.folder import check_replaceable
from xlnet_tf.weights.opening import model_in

log = logging.getLogger(__name__)


def load(flags: Flags, *more_names: str) -> api.Model:
    require(flags.init_checkpoint, "Name the model, with --init_checkpoint.")
    names = ("model_config_path", "spiece_model_file", "head", "uncased", "keep_accents", "precision", *more_names)
    return api.load(flags.init_checkpoint, **{name: flags.given[name] for name in names if name in flags.given})


def run(flags: Flags) -> None:
    require(flags.output_dir, "Name the folder to write, with --output_dir.")
    check_replaceable(flags.output_dir)
    inputs = [flags.init_checkpoint, flags.init_checkpoint and model_in(flags.init_checkpoint)]
    inputs += [flags.model_config_path, flags.spiece_model_file]
    inputs += find_files(flags.input_glob) if flags.input_glob else []
    outputs.check([outputs.Output("output_dir", flags.output_dir, "replaced folder")], filter(None, inputs))
    model = load(flags, *(setting.name for setting in schemas.CONVERSION))
    model.save(flags.output_dir, flags.format, overwrite=flags.overwrite)
    log.info(f"Wrote {flags.output_dir}: a {flags.format} model folder for {model.task}.")
