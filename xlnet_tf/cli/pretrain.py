"""`xlnet-tf pretrain`, or `run_pretraining.py`."""

import functools
import logging
import os
from typing import Any

from xlnet_tf import files
from xlnet_tf.cli.building import build_task, choose_config, choose_tokenizer
from xlnet_tf.cli.flags import Flags
from xlnet_tf.cli.job import Job
from xlnet_tf.cli.training import settle_batch, train
from xlnet_tf.config import SIZES, PretrainConfig, XLNetConfig, from_mapping
from xlnet_tf.data.pretraining import corpus as corpora
from xlnet_tf.data.pretraining.corpus import Corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.legacy_records import LegacyRows, read_shape
from xlnet_tf.data.pretraining.rows import CorpusRows, Rows, least_tokens
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import require
from xlnet_tf.tasks.language.pretraining import HeldOut, Pretraining
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.training.evaluator import Evaluator

log = logging.getLogger(__name__)

_SCRIPT_2019 = XLNetConfig(
    n_layer=6, d_model=32, n_head=4, d_head=8, d_inner=32, ff_activation="relu", untie_r=False, dropout=0, dropatt=0
)
_HELD_OUT_SEED = 2019


def _settings(job: Job) -> PretrainConfig:
    flags, stored = job.flags, job.source.task if job.source else {}
    given = {name: value for name, value in flags.given.items() if value or name not in ("seq_len", "perm_size")}
    defaults: dict[str, Any] = {"seq_len": SIZES[flags.model_size].seq_len if flags.model_size else 512}
    if stored.get("name") == Pretraining.name and "seq_len" in stored:
        # The lengths that were derived together are derived again together.
        shaping = ("objective", "seq_len", "mask_alpha", "mask_beta")
        reshaped = any(given.get(name, stored[name]) != stored[name] for name in shaping)
        derived = ("reuse_len", "mem_len", "eval_mem_len", "perm_size", "num_predict") if reshaped else ()
        defaults = {name: value for name, value in stored.items() if name not in derived}
        if given.get("mem_len", stored["mem_len"]) != stored["mem_len"]:
            defaults.pop("eval_mem_len", None)
    elif not (flags.model_size or job.source):
        defaults["mem_len"] = 0  # as the 2019 script has it
    if flags.record_info_dir:
        recorded = read_shape(flags.record_info_dir, given)
        flags.set(train_batch_size=given.get("train_batch_size", recorded["train_batch_size"]))
        defaults |= recorded
    return from_mapping(PretrainConfig, defaults | given)


def _prepare(job: Job, paths: list[str], folder: str, tokenizer: Tokenizer) -> Corpus:
    """The workers share the work, and then all read the whole."""
    options, devices = from_mapping(prose.TextOptions, job.flags.values), job.devices
    corpus = corpora.prepare(paths, folder, tokenizer, options, devices.worker, devices.workers)
    devices.exchange(0)
    return corpus or corpora.prepare(paths, folder, tokenizer, options) or Corpus(folder)


def _read_text(job: Job) -> tuple[Tokenizer | None, Corpus | None]:
    flags = job.flags
    if not flags.do_train or flags.record_info_dir:
        return choose_tokenizer(job), None
    if flags.input_glob:
        paths, options = prose.find_files(flags.input_glob), from_mapping(prose.TextOptions, flags.values)
        tokenizer = choose_tokenizer(job, lambda: prose.all_sentences(paths, options))
        require(tokenizer, "The checkpoint came without a vocabulary. Name its spiece.model, with --spiece_model_file.")
        assert tokenizer is not None
        return tokenizer, _prepare(job, paths, flags.corpus_dir or os.path.join(flags.model_dir, "corpus"), tokenizer)
    corpus = Corpus(flags.corpus_dir)
    tokenizer, own = choose_tokenizer(job), corpus.tokenizer()
    require(
        tokenizer is None or (tokenizer.pieces, tokenizer.uncased) == (own.pieces, own.uncased),
        f"{flags.corpus_dir} was prepared with another vocabulary or casing than the model's. "
        "Prepare it again, with the model's --spiece_model_file.",
    )
    return own, corpus


def _held_out(job: Job, task: Pretraining, corpus: Corpus | None) -> tuple[Corpus | None, HeldOut | None]:
    """What is left to train on, and the text to evaluate on."""
    flags, settings, least = job.flags, task.settings, least_tokens(task.settings)
    if not flags.do_eval:
        return corpus, None
    if flags.eval_glob:
        home = os.path.join(flags.model_dir, "eval_corpus") if flags.do_train else files.scratch_folder()
        held = _prepare(job, prose.find_files(flags.eval_glob), home, task.tokenizer)
    elif corpus and len(corpus) >= 10 * least:
        corpus, held = corpus.split(max(min(len(corpus) // 50, 2**16), least))
        log.info(f"Holding out the last {len(held):,} tokens for evaluation.")
    else:
        if flags.do_train:
            log.info("There is no held-out text. Give --eval_glob to measure the held-out loss.")
        return corpus, None
    # Few rows, so that each has a stretch long enough to fill its memory; the same on 1, 2, 4 or 8 devices.
    size = -(-8 // job.devices.replicas) * job.devices.replicas
    rows = CorpusRows(held, settings, task.tokenizer.special, size, _HELD_OUT_SEED)
    data = PretrainingData(rows, settings, task.tokenizer, task.config.n_token, _HELD_OUT_SEED)
    require(flags.eval_batches >= 1, "--eval_batches must be at least 1.")
    return corpus, HeldOut(data, min(rows.steps_per_epoch, flags.eval_batches), size)


def run(flags: Flags) -> None:
    save_dir = (flags.record_info_dir or "").rstrip("/").removesuffix("/tfrecords")
    if save_dir and files.gfile.exists(os.path.join(save_dir, corpora.MANIFEST)):
        # A 2019 script names SAVE_DIR/tfrecords, where `prepare` now leaves a corpus in SAVE_DIR.
        flags.set(corpus_dir=save_dir, record_info_dir=None)
    has_text = bool(flags.input_glob or flags.corpus_dir or flags.record_info_dir)
    flags.default_to(do_train=has_text)
    require(
        has_text if flags.do_train else flags.eval_glob or flags.export_dir,
        "Give the text to train on: --input_glob, --corpus_dir or --record_info_dir.",
    )
    if not flags.given.keys() & {"init_checkpoint", "model_config_path", "n_layer", "d_model", "d_head", "d_inner"}:
        flags.default_to(model_size="mini" if flags.do_train else None)
    if flags.model_size:
        flags.default_to(weight_decay=0.01, adam_epsilon=1e-6)
    with Job(flags, head="") as job:
        settings = _settings(job)
        one_way = {"attn_type": "uni" if settings.objective == "causal" else "bi"}
        config = choose_config(job, _SCRIPT_2019, **one_way)
        require(config.attn_type == one_way["attn_type"], f"The {settings.objective} objective fixes --attn_type.")
        batch_size = settle_batch(job, fine_tuning=False)
        if flags.eval_glob:
            prose.find_files(flags.eval_glob)
        tokenizer, corpus = _read_text(job)
        task = build_task(job, Pretraining, config, tokenizer, settings)
        corpus, held_out = _held_out(job, task, corpus)
        evaluate = held_out and functools.partial(
            task.evaluate, Evaluator(task, job.devices, 1, xla=flags.xla), held_out
        )
        if flags.do_train:
            rows: Rows
            if corpus:
                rows = CorpusRows(corpus, settings, task.tokenizer.special, batch_size, flags.seed)
                if flags.model_size and not job.checkpoint:  # without a preset, the start is the 2019 one
                    task.initialize_head(corpus.piece_counts(task.config.n_token))
            else:
                cores = flags.record_cores or ((flags.num_core_per_host or 8) if job.devices.static_shapes else 1)
                if settings.bi_data:
                    log.info(f"With --record_cores={cores}, the second half of each core's rows count as reversed.")
                rows = LegacyRows(flags.record_info_dir, settings, batch_size, task.config.n_token, cores)
            data = PretrainingData(rows, settings, tokenizer, task.config.n_token, flags.seed)
            train(job, task, data, rows.steps_per_epoch, evaluate)
        if evaluate:
            job.report(evaluate())
        job.export(task)
