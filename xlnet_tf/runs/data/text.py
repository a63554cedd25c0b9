"""The text that a pretraining run trains on and evaluates on."""

import itertools
import logging
import math
import os
from typing import NamedTuple

from xlnet_tf.config import PretrainConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.data.pretraining.corpus import Corpus, prepare
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.legacy_records import LegacyRows, read_cores, read_shape
from xlnet_tf.data.pretraining.rows import CorpusRows, Rows, least_tokens
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import XLNetError, counted, require
from xlnet_tf.runs import defaults, paths
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Resumed, Start, find_tokenizer, has_early_split
from xlnet_tf.tasks.language.pretraining import HeldOut, Pretraining
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import require_known_script

log = logging.getLogger(__name__)

_HELD_OUT_SEED = 2019


class Text(NamedTuple):
    tokenizer: Tokenizer | None
    corpus: Corpus | None  # None where 2019 records are read, or nothing is trained
    held_out: Corpus | None


def _without(texts: list[str], held_out: list[str]) -> list[str]:
    held = set(map(os.path.realpath, held_out))
    kept = [path for path in texts if os.path.realpath(path) not in held]
    require(kept, "Every file of `input_glob=` is also in `eval_glob=`, which leaves none to train on.")
    if len(kept) < len(texts):
        log.info(f"Not training on the {counted(len(texts) - len(kept), 'file')} that `eval_glob=` also names.")
    return kept


def _prepared(
    spec: Spec, start: Start, run_dir: RunDir, tokenizer: Tokenizer | None, texts: list[str], name: str
) -> Corpus:
    """Tokenizes the texts into the run's folder of this name. Workers share the work, and then all read the whole."""
    if not tokenizer:
        raise XLNetError("The checkpoint came without a vocabulary. Name its spiece.model, with `spiece_model_file=`.")
    named = None
    resumed = ""
    if name == paths.CORPUS:
        named = spec.corpus.corpus_dir
        resumed = start.progress.fixed.get("training data", "") if isinstance(start, Resumed) else ""
    home = spec.job.model_dir if start.trains else None
    overwrite = spec.job.overwrite or not named  # a corpus in `model_dir` is only this run's cache
    folder = named or (os.path.join(home, name) if home else run_dir.scratch_folder())
    devices = start.devices
    corpus = prepare(texts, folder, tokenizer, spec.text, devices.worker, devices.workers, resumed, overwrite)
    devices.exchange(0)
    return corpus or prepare(texts, folder, tokenizer, spec.text, overwrite=overwrite) or Corpus(folder)


def _training_text(spec: Spec, start: Start, run_dir: RunDir) -> Text:
    options = spec.corpus
    if options.record_info_dir or not start.trains:
        uncased = defaults.objective(spec.settings, start)["uncased"]  # which 2019 records may say
        return Text(find_tokenizer(spec, start, None, **{"uncased": True} if uncased else {}), None, None)
    if not options.input_glob:
        corpus = Corpus(str(options.corpus_dir))
        return Text(corpus.tokenizer_for(find_tokenizer(spec, start)), corpus, None)
    texts = paths.find_texts(spec, options.input_glob)
    if not has_early_split(start):
        texts = _without(texts, paths.find_texts(spec, options.eval_glob))
    tokenizer = find_tokenizer(spec, start, lambda: prose.all_sentences(texts, spec.text))
    if tokenizer and not isinstance(start, Resumed) and spec.text.from_raw_text:
        first = itertools.islice(prose.all_sentences(texts[:: len(texts) // 20 + 1], spec.text), 2000)
        require_known_script(tokenizer, first, options.input_glob)
    return Text(tokenizer, _prepared(spec, start, run_dir, tokenizer, texts, paths.CORPUS), None)


def read_text(spec: Spec, start: Start, run_dir: RunDir) -> Text:
    """Tokenizes into `model_dir` what has not been yet."""
    settings = defaults.objective(spec.settings, start)  # which refuses lengths that cannot work, before a long wait
    text = _training_text(spec, start, run_dir)
    if not spec.job.do_eval:
        return text
    if spec.corpus.eval_glob:
        texts = paths.find_texts(spec, spec.corpus.eval_glob)
        return text._replace(held_out=_prepared(spec, start, run_dir, text.tokenizer, texts, paths.EVAL_CORPUS))
    least = least_tokens(settings.section(PretrainConfig))
    if text.corpus and len(text.corpus) >= 10 * least:
        corpus, held = text.corpus.split(max(min(len(text.corpus) // 50, 2**16), least))
        log.info(f"Holding out the last {len(held):,} tokens for evaluation.")
        return Text(text.tokenizer, corpus, held)
    if start.trains:
        log.info("There is no held-out text. Give `eval_glob=` to measure the held-out loss.")
    return text


def held_out_batches(task: Pretraining, text: Corpus, replicas: int, most_batches: int) -> HeldOut:
    # Few rows, so that each has a stretch long enough to fill its memory; the same on 1, 2, 4 or 8 devices.
    size = math.ceil(8 / replicas) * replicas
    rows = CorpusRows(text, task.settings, task.tokenizer.special, size, _HELD_OUT_SEED)
    data = PretrainingData(rows, task.settings, task.tokenizer, task.config.n_token, _HELD_OUT_SEED)
    return HeldOut(data, min(rows.steps_per_epoch, most_batches), size)


def pretraining_batches(settings: Choices, task: Pretraining, corpus: Corpus | None) -> tuple[PretrainingData, int]:
    """Returns the batches, and the number of steps in an epoch."""
    size = settings["train_batch_size"]
    rows: Rows
    if corpus:
        rows = CorpusRows(corpus, task.settings, task.tokenizer.special, size, settings["seed"])
    else:
        folders = settings["record_info_dir"]
        recorded = read_shape(folders, settings.given)
        cores = 1
        if task.settings.bi_data:
            cores = settings["record_cores"] or read_cores(folders, recorded["train_batch_size"])
            log.info(f"With `record_cores={cores}`, the second half of each core's rows count as reversed.")
        rows = LegacyRows(folders, task.settings, size, task.config.n_token, cores, recorded["uncased"])
    batches = PretrainingData(rows, task.settings, task.optional_tokenizer, task.config.n_token, settings["seed"])
    return batches, rows.steps_per_epoch
