"""The job that trains a vocabulary and tokenizes a corpus, ahead of pretraining."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from xlnet_tf import files, outputs
from xlnet_tf.config import TextOptions, from_mapping, schemas
from xlnet_tf.config.jobs import PrepareOptions
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import require
from xlnet_tf.outputs import Output
from xlnet_tf.runs.spec import checked
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary

log = logging.getLogger(__name__)


def run(settings: Mapping[str, Any]) -> None:
    values = checked(schemas.PREPARE, settings).values
    options, text = from_mapping(PrepareOptions, values), from_mapping(TextOptions, values)
    require(
        values["input_glob"] and options.save_dir, "Give the text, as `input_glob=`, and a `save_dir=` to write to."
    )
    folder = str(options.save_dir)
    if options.split != "train":
        folder = os.path.join(folder, options.split)
    own = [
        path for split in ("", "dev", "test") for path in corpus.own_files(os.path.join(str(options.save_dir), split))
    ]
    paths = prose.find_files(values["input_glob"], without=own)
    cleaning = {name: values[name] for name in ("uncased", "keep_accents") if values[name] is not None}
    vocabulary = options.spiece_model_file or options.sp_path
    corpus.check_destination(folder, vocabulary, "save_dir")
    manifest = Output("save_dir", os.path.join(folder, corpus.MANIFEST), "file")
    outputs.check([Output("save_dir", folder, "folder"), manifest], paths)
    if not vocabulary:
        require(text.from_raw_text, "Lines of ids need the `spiece_model_file=` that made them.")
        require(
            options.num_task == 1,
            "Tasks must share a vocabulary. Prepare a part of the text first, and give its spiece.model.",
        )
        # Kept under a name that says what it was trained from, so that a killed run need not train it again.
        key = corpus.digest([[corpus.file_digest(path) for path in paths], options.vocab_size, cleaning, vars(text)])
        vocabulary = os.path.join(folder, f"vocabulary-{key}.model")
        if not files.gfile.exists(vocabulary):
            trained = train_vocabulary(prose.all_sentences(paths, text), options.vocab_size, **cleaning)
            files.write_bytes(vocabulary, trained.proto)
    tokenizer = Tokenizer(vocabulary, **cleaning)
    if corpus.prepare(paths, folder, tokenizer, text, options.task, options.num_task, overwrite=options.overwrite):
        log.info(f"Pretrain on it with: xlnet-tf pretrain --corpus_dir={folder} --model_size=mini --model_dir=DIR")
