"""Deciding a run. `resolve` writes nothing, and leaves nothing for `execute` to decide.

The rules that choose each setting are in `defaults`. Those of a fine-tuning task's own are in `inheriting`.
"""

import dataclasses
import logging
import math
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.config import ExportConfig, PretrainConfig, TableOptions, TrainConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data import seen
from xlnet_tf.data.batching import Data, Examples
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.runs import defaults, inheriting, paths
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.data.splits import Splits, for_training, prepare
from xlnet_tf.runs.data.text import Text, held_out_batches, pretraining_batches
from xlnet_tf.runs.scoring import baselines
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import EARLIER_DIVISION, Start, find_tokenizer
from xlnet_tf.serving import export, gate
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.language.base import LanguageModel
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import Prepared, Supervised, training_batches
from xlnet_tf.text.vocabulary import require_known_script
from xlnet_tf.training.step import micro_batches
from xlnet_tf.weights import saving
from xlnet_tf.weights.model_dir import MODEL

log = logging.getLogger(__name__)

_LARGE_TABLE = 2**16  # rows. Updating all of a multilingual table would take longer than the rest of a step
_PROBE_ROWS = 1024
_CHECKED_ROWS = 128
_FEW_SEQUENCES = 20_000
_FOR_A_FOLD = {"model_dir": None, "keep_best": False, "best_metric": "", "patience": 0, "eval_steps": 0}


@dataclass(frozen=True)
class Training:
    config: TrainConfig
    batches: Data
    steps_per_epoch: int
    head_data: Any = None  # what a fresh head starts from, if anything
    probe: Examples | None = None  # those to fit the head to, before the backbone is trained
    rows: tuple[Prepared, ...] = ()  # in fine-tuning: the labelled rows, and then any that only a teacher labels
    prior: dict[str, np.ndarray] | None = None  # the labels that a new head's bias starts from
    table_rows: np.ndarray | None = None  # the only rows of the embedding table to train. None is all
    callbacks: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Evaluation:
    data: Any  # as the task's `evaluate` takes it
    batch_size: int
    metric: str = ""  # the one that picks the best step or checkpoint
    checksum: int | None = None  # of the rows, so that a resumed run can tell whether they have changed
    before_training: bool = False
    among_checkpoints: bool = False  # whether the best checkpoint takes the place of the final weights
    tuning: TuningOptions | None = None  # what to fit on these rows
    baseline: Baseline | None = None


@dataclass(frozen=True)
class Prediction:
    data: Prepared
    batch_size: int
    paths: dict[str, str]  # by what each file holds
    more: Iterable[Records] = ()  # the rest of a large file


@dataclass(frozen=True)
class Plan:
    """A step that is None is not taken."""

    settings: Choices  # every one, with its final value and its origin
    start: Start
    task: Task  # without weights
    training: Training | None = None
    evaluation: Evaluation | None = None
    tunable: tuple[str, ...] = ()  # the task's settings that tuning may set, now or in an earlier run
    prediction: Prediction | None = None
    export: ExportConfig | None = None
    scored_in: str | None = None  # the folder whose stored scores are this model's, should it not be evaluated
    sanity_check: Evaluation | None = None  # with no evaluation: training rows, to tell if anything was learned
    width: int = 0  # the one width that an accelerator reads all rows at, where they are too few to repay more
    folds: tuple["Plan", ...] = ()  # each trains a model, whose evaluation rows are searched for wrong labels


def resolve(spec: Spec, start: Start, data: Splits | Text) -> Plan:
    settings = defaults.begun_with(spec.settings, start)
    settings = defaults.as_in_2019(settings)
    settings = defaults.computing(settings, start.devices)
    if isinstance(data, Text):
        plan = _pretraining(spec, settings, start, data)
    else:
        plan = _fine_tuning(spec, settings, start, data)
    if plan.training and spec.callbacks:
        settings = defaults.for_callbacks(plan.settings, bool(plan.evaluation), plan.training.steps_per_epoch)
        training = dataclasses.replace(plan.training, config=settings.section(TrainConfig), callbacks=spec.callbacks)
        plan = dataclasses.replace(plan, settings=settings, training=training)
    if plan.training and plan.training.config.eval_steps:
        require(plan.evaluation, "Evaluating while training needs `do_eval=True`, and data for it.")
    if not spec.job.export_dir:
        return plan
    export.check(plan.task, spec.export)
    if not spec.export.force_export and (changes := gate.breaking_changes(plan.task, spec.job.export_dir, spec.export)):
        if not plan.training:
            gate.refuse(changes, spec.export)
        log.warning(f"The model will be trained but not exported: {changes[0]}. See `force_export=`.")
    return dataclasses.replace(plan, export=spec.export, scored_in=_scored_in(plan))


def _scored_in(plan: Plan) -> str | None:
    source = plan.start.source
    if plan.training or not source:
        return plan.settings["model_dir"]
    home, name = os.path.split(source.origin)
    return home if name == MODEL and saving.is_set_as(plan.task, source) else None


def _pretraining(spec: Spec, settings: Choices, start: Start, text: Text) -> Plan:
    settings = defaults.optimizer(settings, start, recipe=None)
    settings = defaults.objective(settings, start)
    settings, config = defaults.backbone(settings, start, text.tokenizer, "attn_type")
    task = Pretraining(config, text.tokenizer, settings.section(PretrainConfig), build=False)
    task.trained_on = {seen.KEY: seen.encode(seen.by(*start.trained_on()))}
    if start.keeps_its_data:
        task.trained_on[EARLIER_DIVISION] = True
    evaluation = None
    if text.held_out:
        held = held_out_batches(task, text.held_out, start.devices.replicas, spec.corpus.eval_batches)
        evaluation = Evaluation(held, batch_size=1, before_training=True)
    if not spec.job.do_train:
        return Plan(settings, start, task, evaluation=evaluation)

    batches, steps_per_epoch = pretraining_batches(settings, task, text.corpus)
    settings = defaults.schedule(settings, None, config, steps_per_epoch, metric="")
    # A source keeps any output bias that it has. Random weights without a preset start as they did in 2019.
    starts_at_unigram = "lm/bias" not in start.source.tensors if start.source else settings["model_size"]
    counts = text.corpus.piece_counts(config.n_token) if text.corpus and starts_at_unigram else None
    training = Training(settings.section(TrainConfig), batches, steps_per_epoch, head_data=counts)
    return Plan(settings, start, task, training, evaluation)


def _fine_tuning(spec: Spec, settings: Choices, start: Start, splits: Splits) -> Plan:
    settings = defaults.completion_room(settings)
    settings = inheriting.task_settings(settings, start, splits)
    tokenizer = find_tokenizer(spec, start, splits.training_texts)
    recipe = defaults.recipe(settings, splits.task)
    settings = defaults.optimizer(settings, start, recipe)
    settings = defaults.stride(settings, start)
    if splits.whole and tokenizer and not start.progress:
        require_known_script(tokenizer, splits.whole.texts(), splits.whole.title)
        settings = defaults.target_units(settings, splits.whole)
        if recipe:
            settings = defaults.pooling(settings, start)
            settings = defaults.kept_part(settings, splits.whole)
            settings = defaults.lengths(settings, splits.task, tokenizer, splits.whole)
    # Dropout belongs to a new run, not to the model that it starts from.
    own = ("dropout", "dropatt") if spec.job.do_train and not start.progress else ()
    settings, config = defaults.backbone(settings, start, tokenizer, *own)
    task = splits.task(config, tokenizer, settings.section(splits.task.Settings), build=False)
    task.trained_on = splits.trained_on
    if start.source and not spec.job.do_train:
        saving.require_output_layer(task, start.source)
    data = prepare(task, splits, spec.tables)

    tunable = tuple(name for name in tuned_settings(task.settings) if name not in settings.given)
    lengths = [rows.examples.lengths for use, rows in data.items() if use in ("eval", "predict") or "eval" not in data]
    is_small = sum(map(len, lengths)) <= _FEW_SEQUENCES and not task.long_documents
    plan = Plan(settings, start, task, tunable=tunable, width=max(map(max, lengths), default=0) if is_small else 0)
    if "eval" in data:
        evaluation = _evaluation(spec, settings, task, data["eval"], tunable)
        baseline = _baseline(spec, start, task, splits)
        plan = dataclasses.replace(plan, evaluation=dataclasses.replace(evaluation, baseline=baseline))
    if "predict" in data:
        prediction = Prediction(
            data["predict"], spec.job.predict_batch_size, paths.predictions(spec), splits.more_to_predict
        )
        plan = dataclasses.replace(plan, prediction=prediction)
    if not splits.whole:
        return plan

    settings = defaults.batch(settings, start.devices, recipe, task, data["train"].examples)
    plan = dataclasses.replace(plan, settings=settings)
    folds: list[Plan] = []
    if spec.data.find_label_errors:
        require(task.finds_label_errors, f"`find_label_errors=True` does not go with the task {task.name}.")
        folds += (
            _fold(plan, task, *x) for x in held_out.folds(splits.whole, spec.tables, spec.data.folds, settings["seed"])
        )
    rows = [data[use] for use in ("train", "unlabelled") if use in data]
    check = None if plan.evaluation else _sanity_check(task, data["train"], settings["eval_batch_size"])
    return dataclasses.replace(_with_training(plan, task, *rows), folds=tuple(folds), sanity_check=check)


def _baseline(spec: Spec, start: Start, task: Supervised, splits: Splits) -> Baseline | None:
    asked = spec.data.baseline
    if asked == baselines.NONE:
        return None
    if start.baseline:
        return baselines.of_model(task, start.baseline, is_binding=True)
    if start.teacher and not asked:
        return baselines.of_model(task, start.teacher, is_binding=False)
    tf_idf = baselines.of_rows(task, splits.by_use["train"]) if splits.whole else None
    require(
        tf_idf or not asked,
        '`baseline="tfidf"` needs `do_train=True`, and a task with a label, labels or a number for each text.',
    )
    return tf_idf


def _sample(task: Supervised, data: Prepared, most: int) -> tuple[Prepared, Records]:
    """Some rows as for evaluation, and the others. They are drawn at random, since a file may be sorted by label."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(data.records))[:most])
    others, records = data.records.split(chosen)
    records = dataclasses.replace(records, held_out=False)
    if not isinstance(task, Labelling):
        return task.prepare(records), others
    return Prepared(records, Examples.join([data.examples.part(n, n + 1) for n in chosen])), others


def _sanity_check(task: Supervised, data: Prepared, batch_size: int) -> Evaluation:
    sample, others = _sample(task, data, _CHECKED_ROWS)
    return Evaluation(sample, batch_size, baseline=baselines.of_rows(task, others) if len(others) > 50 else None)


def _evaluation(
    spec: Spec, settings: Choices, task: Supervised, data: Prepared, tunable: tuple[str, ...]
) -> Evaluation:
    public = NAMED_TASKS.get(settings["task_name"])
    main_metric = public.metric if public and public.task == task.name else task.metrics(data).main
    # A run that does not train tunes only what it is asked to, so that a test set is scored fairly.
    askers = [tuned_settings(task.settings)[name] for name in tunable]
    is_asked = any(settings.given.get(name, False) is not False for name in askers)
    tunes = is_asked or (tunable and spec.job.do_train)
    return Evaluation(
        data,
        settings["eval_batch_size"],
        metric=settings["best_metric"] or main_metric,
        checksum=zlib.crc32(held_out.row_hashes(data.records).encode()),
        among_checkpoints=spec.job.eval_all_ckpt,
        tuning=dataclasses.replace(spec.tuning, retune=is_asked) if tunes else None,
    )


def trained_table_rows(task: Supervised, examples: Examples) -> np.ndarray | None:
    """Of a large table, the rows that the data reads. No other gets a gradient, unless the table is an output layer."""
    if task.config.n_token <= _LARGE_TABLE or isinstance(task, LanguageModel):
        return None
    return np.unique(examples.tokens["input_ids"])


def _with_training(plan: Plan, task: Supervised, *rows: Prepared) -> Plan:
    settings = plan.settings
    devices = plan.start.devices
    examples = rows[0].examples
    if len(rows) > 1:  # the teacher's outputs will bring the fields
        examples = Examples.join([dataclasses.replace(part.examples, fields={}) for part in rows])
    size = settings["train_batch_size"]
    parts = micro_batches(size, settings["accumulation_steps"], devices)
    metric = plan.evaluation.metric if plan.evaluation else ""
    recipe = defaults.recipe(settings, type(task))
    settings = defaults.schedule(settings, recipe, task.config, math.ceil(len(examples) / size), metric)
    compiling = defaults.compiling(settings, devices, task.config)
    batches = training_batches(
        task, examples, size, settings["seed"], None if devices.static_shapes else parts, compiling
    )
    probes = defaults.starts_from_probe(settings, plan.start, task)
    training = Training(
        settings.section(TrainConfig),
        batches,
        batches.steps_per_epoch,
        head_data=rows[0],
        probe=_sample(task, rows[0], _PROBE_ROWS)[0].examples if probes else None,
        prior=rows[0].examples.fields if defaults.starts_from_prior(settings, plan.start, task) else None,
        rows=rows,
        table_rows=trained_table_rows(task, examples),
    )
    return dataclasses.replace(plan, settings=settings, training=training)


def _fold(plan: Plan, task: Supervised, trained_on: Records, judged: Records) -> Plan:
    """The same run from its very start, on other rows. It writes nothing, and evaluates nothing on the way."""
    fold = dataclasses.replace(
        plan,
        settings=plan.settings.settle("default", _FOR_A_FOLD),
        start=dataclasses.replace(plan.start, source=plan.start.initial, progress=None),
        evaluation=Evaluation(task.prepare(judged), plan.settings["eval_batch_size"]),
        prediction=None,
    )
    return _with_training(fold, task, for_training(task, trained_on, plan.settings.section(TableOptions)))
