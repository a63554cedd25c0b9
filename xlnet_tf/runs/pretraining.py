"""The pretraining job: prepare the text, build, train, evaluate and export."""

import dataclasses
import functools
import logging
import math
import os
import tempfile
from typing import Any

from xlnet_tf.config import SIZES, PretrainConfig, XLNetConfig, from_mapping
from xlnet_tf.data.pretraining import corpus as corpora
from xlnet_tf.data.pretraining.corpus import Corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.legacy_records import LegacyRows, read_cores, read_shape
from xlnet_tf.data.pretraining.rows import CorpusRows, Rows, least_tokens
from xlnet_tf.data.readers import prose
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.runs import paths, schedule
from xlnet_tf.runs.building import build_task, choose_config, choose_tokenizer
from xlnet_tf.runs.job import Job, Outcome
from xlnet_tf.runs.spec import PretrainSpec
from xlnet_tf.tasks.language.pretraining import HeldOut, Pretraining
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.training.checkpoints import read_progress
from xlnet_tf.weights.model_dir import CORPUS, EVAL_CORPUS

log = logging.getLogger(__name__)

_SCRIPT_2019 = XLNetConfig(
    n_layer=6, d_model=32, n_head=4, d_head=8, d_inner=32, ff_activation="relu", untie_r=False, dropout=0, dropatt=0
)
_HELD_OUT_SEED = 2019


def run(spec: PretrainSpec, display: Display) -> Outcome:
    texts, eval_paths = (
        paths.find_texts(spec, patterns) for patterns in (spec.corpus.input_glob, spec.corpus.eval_glob)
    )
    job = Job(spec, display, head="")
    if job.devices.is_chief:
        paths.check_pretraining(spec, texts + eval_paths)
    with job:
        settings, batch_size = _settings(job)
        attn_type = "uni" if settings.objective == "causal" else "bi"
        config = choose_config(job, _SCRIPT_2019, attn_type=attn_type)
        require(config.attn_type == attn_type, f"The {settings.objective} objective fixes `attn_type=`.")
        tokenizer, corpus = _read_text(job, texts)
        task = build_task(job, Pretraining, config, tokenizer, settings)

        evaluate = None
        if spec.job.do_eval:
            corpus, held = _hold_out(job, task, corpus, eval_paths)
            if held:
                batches = held_out_batches(task, held, job.devices.replicas, spec.corpus.eval_batches)
                evaluate = functools.partial(task.evaluate, job.evaluator(task, 1), batches)
        if spec.job.do_train:
            if corpus and not job.checkpoint and _starts_at_unigram(job):
                task.initialize_head(corpus.piece_counts(task.config.n_token))
            rows = _training_rows(job, task, corpus, batch_size)
            data = PretrainingData(rows, settings, tokenizer, task.config.n_token, spec.training.seed)
            training = dataclasses.replace(spec.training, train_batch_size=batch_size)
            schedule.train(job, task, training, data, rows.steps_per_epoch, evaluate)
        if evaluate:
            job.report(evaluate(), {})
        job.export(task)
        return job.outcome(task)


def _starts_at_unigram(job: Job[PretrainSpec]) -> bool:
    """A source keeps any output bias that it has. Random weights without a preset start as they did in 2019."""
    return "lm/bias" not in job.source.tensors if job.source else bool(job.spec.model.model_size)


def _given(spec: PretrainSpec) -> dict[str, Any]:
    """The 2019 scripts' defaults of 0 stand for "not given"."""
    return {name: value for name, value in spec.given.items() if value or name not in ("seq_len", "perm_size")}


def _settings(job: Job[PretrainSpec]) -> tuple[PretrainConfig, int]:
    """The objective with its lengths, and the batch size, which 2019 records also decide."""
    spec, stored = job.spec, job.source.task if job.source else {}
    size, batch_size = spec.model.model_size, spec.training.train_batch_size
    given = _given(spec)
    defaults: dict[str, Any] = {"seq_len": SIZES[size].seq_len} if size else {}
    if stored.get("name") == Pretraining.name and "seq_len" in stored:
        # The lengths that were derived together are derived again together.
        shaping = ("objective", "seq_len", "mask_alpha", "mask_beta")
        reshaped = any(given.get(name, stored[name]) != stored[name] for name in shaping)
        derived = ("reuse_len", "mem_len", "eval_mem_len", "perm_size", "num_predict") if reshaped else ()
        defaults = {name: value for name, value in stored.items() if name not in derived}
        if given.get("mem_len", stored["mem_len"]) != stored["mem_len"]:
            defaults.pop("eval_mem_len", None)
    elif not (size or job.source):
        defaults["mem_len"] = 0  # as the 2019 script has it
    if spec.corpus.record_info_dir:
        defaults |= read_shape(spec.corpus.record_info_dir, given)
        batch_size = given.get("train_batch_size", defaults["train_batch_size"])
    return from_mapping(PretrainConfig, defaults | given), batch_size


def _corpus_folder(job: Job, name: str) -> str:
    if job.model_dir and job.spec.job.do_train:
        return os.path.join(job.model_dir, name)
    return job.enter_context(tempfile.TemporaryDirectory(prefix="xlnet-tf-"))


def _prepare(job: Job[PretrainSpec], texts: list[str], folder: str, tokenizer: Tokenizer, resumed: str = "") -> Corpus:
    """The workers share the work, and then all read the whole."""
    options, devices = job.spec.text, job.devices
    corpus = corpora.prepare(texts, folder, tokenizer, options, devices.worker, devices.workers, resumed)
    devices.exchange(0)
    return corpus or corpora.prepare(texts, folder, tokenizer, options) or Corpus(folder)


def _read_text(job: Job[PretrainSpec], texts: list[str]) -> tuple[Tokenizer | None, Corpus | None]:
    options = job.spec.corpus
    if options.record_info_dir and read_shape(options.record_info_dir, _given(job.spec))["uncased"]:
        return choose_tokenizer(job, uncased=True), None
    if not job.spec.job.do_train or options.record_info_dir:
        return choose_tokenizer(job), None
    if options.input_glob:
        tokenizer = choose_tokenizer(job, lambda: prose.all_sentences(texts, job.spec.text))
        require(
            tokenizer, "The checkpoint came without a vocabulary. Name its spiece.model, with `spiece_model_file=`."
        )
        assert tokenizer is not None
        resumed = read_progress(job.checkpoint).fixed.get("training data", "") if job.checkpoint else ""
        return tokenizer, _prepare(job, texts, options.corpus_dir or _corpus_folder(job, CORPUS), tokenizer, resumed)
    corpus = Corpus(str(options.corpus_dir))
    return corpus.tokenizer_for(choose_tokenizer(job)), corpus


def _hold_out(
    job: Job[PretrainSpec], task: Pretraining, corpus: Corpus | None, eval_paths: list[str]
) -> tuple[Corpus | None, Corpus | None]:
    """What is left to train on, and the text to evaluate on."""
    if eval_paths:
        return corpus, _prepare(job, eval_paths, _corpus_folder(job, EVAL_CORPUS), task.tokenizer)
    least = least_tokens(task.settings)
    if corpus and len(corpus) >= 10 * least:
        corpus, held = corpus.split(max(min(len(corpus) // 50, 2**16), least))
        log.info(f"Holding out the last {len(held):,} tokens for evaluation.")
        return corpus, held
    if job.spec.job.do_train:
        log.info("There is no held-out text. Give `eval_glob=` to measure the held-out loss.")
    return corpus, None


def held_out_batches(task: Pretraining, text: Corpus, replicas: int, most_batches: int) -> HeldOut:
    # Few rows, so that each has a stretch long enough to fill its memory; the same on 1, 2, 4 or 8 devices.
    size = math.ceil(8 / replicas) * replicas
    rows = CorpusRows(text, task.settings, task.tokenizer.special, size, _HELD_OUT_SEED)
    data = PretrainingData(rows, task.settings, task.tokenizer, task.config.n_token, _HELD_OUT_SEED)
    return HeldOut(data, min(rows.steps_per_epoch, most_batches), size)


def _training_rows(job: Job[PretrainSpec], task: Pretraining, corpus: Corpus | None, batch_size: int) -> Rows:
    spec = job.spec
    if corpus:
        return CorpusRows(corpus, task.settings, task.tokenizer.special, batch_size, spec.training.seed)
    folders, cores = str(spec.corpus.record_info_dir), 1
    recorded = read_shape(folders, _given(spec))
    if task.settings.bi_data:
        cores = spec.corpus.record_cores or read_cores(folders, recorded["train_batch_size"])
        log.info(f"With `record_cores={cores}`, the second half of each core's rows count as reversed.")
    return LegacyRows(folders, task.settings, batch_size, task.config.n_token, cores, recorded["uncased"])
