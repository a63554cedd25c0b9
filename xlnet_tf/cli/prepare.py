"""`xlnet-tf prepare`."""

import logging
import os

from xlnet_tf import files
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import from_mapping
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import require
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary

log = logging.getLogger(__name__)


def run(flags: Flags) -> None:
    require(flags.input_glob and flags.save_dir, "Give the text, as --input_glob, and a --save_dir to write to.")
    if flags.split != "train":
        flags.set(save_dir=os.path.join(flags.save_dir, flags.split))
    paths, options = prose.find_files(flags.input_glob), from_mapping(prose.TextOptions, flags.values)
    text = {"uncased": flags.uncased, "keep_accents": flags.keep_accents}
    if given := flags.spiece_model_file or flags.sp_path:
        tokenizer = Tokenizer(given, **text)
    else:
        require(options.from_raw_text, "Lines of ids need the --spiece_model_file that made them.")
        require(
            flags.num_task == 1,
            "Tasks must share a vocabulary. Prepare a part of the text first, and give its spiece.model.",
        )
        # Kept under a name that says what it was trained from, so that a killed run need not train it again.
        key = corpus.digest([[corpus.file_digest(path) for path in paths], flags.vocab_size, text, vars(options)])
        kept = os.path.join(flags.save_dir, f"vocabulary-{key}.model")
        if not files.gfile.exists(kept):
            sentences = prose.all_sentences(paths, options)
            files.write_bytes(kept, train_vocabulary(sentences, flags.vocab_size, **text).proto)
        tokenizer = Tokenizer(kept, **text)
    if corpus.prepare(paths, flags.save_dir, tokenizer, options, flags.task, flags.num_task):
        log.info(
            f"Pretrain on it with: xlnet-tf pretrain --corpus_dir={flags.save_dir} --model_size=mini --model_dir=DIR"
        )
