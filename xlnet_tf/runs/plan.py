"""Deciding a run. `resolve` writes nothing, and leaves nothing for `execute` to decide.

The rules that choose each setting are in `defaults`. Those of a fine-tuning task's own are in `task_settings`.
"""

import dataclasses
import logging
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.config import ExportConfig, PretrainConfig, TableOptions, TrainConfig, Trait
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import names_with, tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.batching import Data, Examples
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.runs import comparing, defaults, inheriting, paths, task_settings
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.data.splits import Splits, for_training, prepare
from xlnet_tf.runs.data.text import Text, held_out_batches, pretraining_batches
from xlnet_tf.runs.scoring import off_topic
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Fresh, Resumed, Start, Used, at_step_0, find_tokenizer
from xlnet_tf.serving import export, gate
from xlnet_tf.tasks.base import Embeds, Task
from xlnet_tf.tasks.labelling.base import Labelling, in_one_pass
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import Prepared, Supervised, training_batches
from xlnet_tf.text.vocabulary import require_known_script
from xlnet_tf.training.optimizer import LARGE_TABLE
from xlnet_tf.training.step import micro_batches
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import MODEL

log = logging.getLogger(__name__)

_SMALL_TABLE = 2**14  # rows, which take too little time to be worth picking among
_FEW_SEQUENCES = 20_000


@dataclass(frozen=True)
class Training:
    config: TrainConfig
    batches: Data
    steps_per_epoch: int
    precision: str  # of its steps
    head_data: Any = None  # what a fresh head starts from, if anything
    fits_head: bool = False  # whether the task may fit it to the frozen backbone first
    rows: tuple[Prepared, ...] = ()  # in fine-tuning: the labelled rows, and then any that only a teacher labels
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
    parent: Baseline | None = None  # the model for the same job that the run goes on from, unless that is the baseline
    may_keep_start: bool = False  # whether the weights of step 0 replace the trained ones, if they are clearly better
    off_topic: Records | None = None  # the rows with a label that the model lacks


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
    width: int = 0  # the one width that an accelerator reads all rows at, where they are too few to repay more
    folds: tuple["Plan", ...] = ()  # each trains a model, whose evaluation rows are searched for wrong labels


def resolve(spec: Spec, start: Start, data: Splits | Text) -> Plan:
    settings = defaults.begun_with(spec.settings, start)
    settings = defaults.as_in_2019(settings)
    settings = defaults.computing(settings, start.devices)
    if isinstance(data, Text):
        plan = _pretraining(spec, settings, start, data)
    else:
        plan = _with_tuning(spec, _fine_tuning(spec, settings, start, data))
    if plan.training and spec.callbacks:
        settings = defaults.for_callbacks(plan.settings, bool(plan.evaluation), plan.training.steps_per_epoch)
        training = dataclasses.replace(plan.training, config=settings.section(TrainConfig), callbacks=spec.callbacks)
        plan = dataclasses.replace(plan, settings=settings, training=training)
    if plan.training and plan.training.config.eval_steps:
        require(plan.evaluation, "Evaluating while training needs `do_eval=True`, and data for it.")
    return _with_export(plan, spec, spec.job.export_dir) if spec.job.export_dir else plan


def _with_export(plan: Plan, spec: Spec, export_dir: str) -> Plan:
    """Says before any work if the export will be refused for what the plan already shows."""
    export.check(plan.task if spec.export.export_format == "saved_model" else in_one_pass(plan.task), spec.export)
    if not spec.export.force_export and (changes := gate.breaking_changes(plan.task, export_dir, spec.export)):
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
    task.lineage = start.lineage.child(is_resumed=isinstance(start, Resumed)) if start.trains else start.lineage
    evaluation = None
    if text.held_out:
        held = held_out_batches(task, text.held_out, start.devices.replicas, spec.corpus.eval_batches)
        evaluation = Evaluation(held, batch_size=1, before_training=True)
    if not start.trains:
        return Plan(settings, start, task, evaluation=evaluation)

    batches, steps_per_epoch = pretraining_batches(settings, task, text.corpus)
    settings = defaults.schedule(settings, None, task, steps_per_epoch, metric="")
    # A source keeps any output bias that it has. Random weights without a preset start as they did in 2019.
    starts_at_unigram = "lm/bias" not in start.source.tensors if start.source else settings["model_size"]
    counts = text.corpus.piece_counts(config.n_token) if text.corpus and starts_at_unigram else None
    precision = defaults.training_precision(settings, start, config)
    training = Training(settings.section(TrainConfig), batches, steps_per_epoch, precision, head_data=counts)
    return Plan(settings, start, task, training, evaluation)


def _lineage(spec: Spec, settings: Choices, start: Start, splits: Splits) -> Lineage:
    if not splits.whole:
        return start.lineage
    return start.lineage.child(
        teacher=start.teacher.lineage if start.teacher else None,
        rows=splits.by_use["train"],
        given=inheriting.to_remember(spec, settings, splits.task, splits.whole.table),
        reading=splits.reading,
        held_out=splits.held_out,
        is_resumed=isinstance(start, Resumed),
    )


def _fine_tuning_task(spec: Spec, settings: Choices, start: Start, splits: Splits) -> tuple[Choices, Supervised]:
    """Returns the settings with the task's and the backbone's, and the task without its weights."""
    tokenizer = find_tokenizer(spec, start, splits.training_texts)
    settings = task_settings.choose(settings, start, splits, tokenizer)
    settings = defaults.optimizer(settings, start, defaults.recipe(settings, splits.task, start))
    own: tuple[str, ...] = ()
    if splits.whole and not isinstance(start, Resumed):
        own = ("dropout", "dropatt")  # which belong to a new run, not to the model that it starts from
        if tokenizer:
            require_known_script(tokenizer, splits.whole.texts(), splits.whole.title)
    settings, config = defaults.backbone(settings, start, tokenizer, *own)
    task = splits.task(config, tokenizer, settings.section(splits.task.Settings), build=False)
    task.lineage = _lineage(spec, settings, start, splits)
    if isinstance(start, Used):
        saving.require_output_layer(task, start.source)
        task.judgement = start.source.judgement
    return settings, task


def _shared_width(task: Supervised, data: dict[str, Prepared]) -> int:
    """Returns the one width at which to evaluate all rows, or 0 if they are enough to repay compiling several."""
    uses = [use for use in ("eval", "predict") if use in data] if "eval" in data else list(data)
    lengths = [data[use].examples.lengths for use in uses]
    if task.long_documents or sum(map(len, lengths)) > _FEW_SEQUENCES:
        return 0
    return max(map(max, lengths), default=0)


def _fine_tuning(spec: Spec, settings: Choices, start: Start, splits: Splits) -> Plan:
    settings, task = _fine_tuning_task(spec, settings, start, splits)
    with inheriting.explained(settings):
        splits, off_topic_rows = _without_off_topic_rows(spec, task, splits)
        data = prepare(task, splits, spec.tables)
    tunable = tuple(name for name in tuned_settings(task.settings) if name not in settings.pinned)
    plan = Plan(settings, start, task, tunable=tunable, width=_shared_width(task, data))
    if "eval" in data:
        plan = _with_evaluation(spec, plan, task, splits, data["eval"], off_topic_rows)
    if "predict" in data:
        prediction = Prediction(
            data["predict"], spec.job.predict_batch_size, paths.predictions(spec), splits.more_to_predict
        )
        plan = dataclasses.replace(plan, prediction=prediction)
    if not splits.whole:
        return plan

    recipe = defaults.recipe(settings, splits.task, start)
    plan = dataclasses.replace(
        plan, settings=defaults.batch(plan.settings, start.devices, recipe, task, data["train"].examples)
    )
    folds = []
    if spec.data.find_label_errors:
        require(task.facts.finds_label_errors, f"`find_label_errors=True` does not go with the task {task.name}.")
        for training_rows, judged in held_out.folds(splits.whole, spec.tables, spec.data.folds, settings["seed"]):
            folds.append(_fold(plan, task, training_rows, judged))
    rows = [data[use] for use in ("train", "unlabelled") if use in data]
    return dataclasses.replace(_with_training(plan, task, *rows), folds=tuple(folds))


def _without_off_topic_rows(spec: Spec, task: Supervised, splits: Splits) -> tuple[Splits, Records | None]:
    if "eval" not in splits.by_use or not (spec.tuning.unfamiliar_rate or off_topic.marks_unfamiliar_texts(task)):
        return splits, None
    ordinary, others = off_topic.set_apart(task, splits.by_use["eval"])
    if rate := spec.tuning.unfamiliar_rate:
        least = math.ceil(1 / rate) - 1
        require(
            len(ordinary) >= least,
            f"`unfamiliar_rate={rate:g}` takes {least:,} evaluation rows, and there are {len(ordinary):,}.",
        )
        require(
            splits.whole or task.settings.class_means,
            "`unfamiliar_rate=` needs the training rows. Add it to the command that trained the model, and run that "
            "again. With the same `model_dir=`, no step is repeated.",
        )
    return dataclasses.replace(splits, by_use=splits.by_use | {"eval": ordinary}), others


def _repeats_a_finished_run(plan: Plan) -> bool:
    """A default must not change the model that such a run has stored."""
    start = plan.start
    if not isinstance(start, Resumed) or not folder.is_folder(os.path.join(plan.settings["model_dir"], MODEL)):
        return False
    progress = start.progress
    has_stopped = progress.was_ended or 0 < plan.settings["patience"] <= progress.stale
    return has_stopped or progress.step >= plan.settings["train_steps"]


def _may_keep_start(plan: Plan) -> bool:
    """Only a fresh start that already answers can be kept: a linear model, or an encoder for search."""
    task, start = plan.task, at_step_0(plan.start)
    answers = isinstance(task, Embeds) or (isinstance(task, Labelling) and task.has_linear_start)
    began_so = not isinstance(plan.start, Resumed) or plan.start.progress.may_keep_start
    is_fresh = isinstance(start, Fresh) and start.source is not None
    return answers and began_so and is_fresh and defaults.may_keep_its_start(plan.settings)


def _with_evaluation(
    spec: Spec, plan: Plan, task: Supervised, splits: Splits, data: Prepared, off_topic_rows: Records | None
) -> Plan:
    settings = plan.settings
    public = NAMED_TASKS.get(settings["task_name"])
    main_metric = public.metric if public and public.task == task.name else task.metrics(data).main
    start = at_step_0(plan.start)
    baseline, parent = comparing.choose(
        spec.data.baseline, start, task, splits.by_use.get("train") if splits.whole else None
    )
    evaluation = Evaluation(
        data,
        settings["eval_batch_size"],
        metric=settings["best_metric"] or main_metric,
        checksum=held_out.checksum(data.records),
        among_checkpoints=spec.job.eval_all_ckpt,
        baseline=baseline,
        parent=parent,
        may_keep_start=_may_keep_start(plan),
        off_topic=off_topic_rows,
    )
    return dataclasses.replace(plan, evaluation=evaluation)


def _with_tuning(spec: Spec, plan: Plan) -> Plan:
    """A run that does not train tunes only what it is asked to, so that a test set is scored fairly."""
    settings, evaluation = plan.settings, plan.evaluation
    if not evaluation:
        return plan
    is_repeated = _repeats_a_finished_run(plan)
    evaluation = dataclasses.replace(evaluation, may_keep_start=evaluation.may_keep_start and not is_repeated)
    requests = [tuned_settings(plan.task.settings)[name] for name in plan.tunable]
    is_asked = any(name in settings.pinned and settings[name] is not False for name in requests)
    options = None
    if is_asked or (plan.tunable and plan.training):
        options = dataclasses.replace(spec.tuning, retune=is_asked)
    if options and plan.training and not is_repeated:
        settings, options = defaults.tuning(settings, options, plan.tunable, len(evaluation.data.records))
    return dataclasses.replace(plan, settings=settings, evaluation=dataclasses.replace(evaluation, tuning=options))


def trained_table_rows(task: Supervised, examples: Examples, config: TrainConfig) -> np.ndarray | None:
    """Returns the rows of the embedding table that the data reads, where it saves time to leave out the rest."""
    n_token = task.config.n_token
    if n_token <= _SMALL_TABLE or task.facts.table_is_output_layer:
        return None
    rows = np.unique(examples.tokens["input_ids"])
    # Only weight decay would move the others. A compiled step is kept for the next run, which reads other rows.
    is_same_and_faster = not (config.weight_decay or config.xla) and len(rows) < n_token / 2
    return rows if n_token > LARGE_TABLE or is_same_and_faster else None


def _with_training(plan: Plan, task: Supervised, *rows: Prepared) -> Plan:
    settings = plan.settings
    devices = plan.start.devices
    examples = rows[0].examples
    if len(rows) > 1:  # the teacher's outputs will bring the fields
        examples = Examples.join([dataclasses.replace(part.examples, fields={}) for part in rows])
    size = settings["train_batch_size"]
    parts = micro_batches(size, settings["accumulation_steps"], devices)
    metric = plan.evaluation.metric if plan.evaluation else ""
    recipe = defaults.recipe(settings, type(task), plan.start)
    settings = defaults.schedule(settings, recipe, task, math.ceil(len(examples) / size), metric)
    compiling = defaults.compiling(settings, devices, task.config)
    batches = training_batches(
        task, examples, size, settings["seed"], None if devices.static_shapes else parts, compiling
    )
    training = Training(
        settings.section(TrainConfig),
        batches,
        batches.steps_per_epoch,
        defaults.training_precision(settings, plan.start, task.config),
        head_data=rows[0],
        fits_head=defaults.fits_head(settings, plan.start, task),
        rows=rows,
        table_rows=trained_table_rows(task, examples, settings.section(TrainConfig)),
    )
    return dataclasses.replace(plan, settings=settings, training=training)


def _fold(plan: Plan, task: Supervised, training_rows: Records, judged: Records) -> Plan:
    """Plans the same run from its very start, on other rows. It writes nothing, and evaluates nothing on the way."""
    without_evaluation = {
        name: getattr(TrainConfig, name) for name in names_with(Trait.ASKS_FOR_EVALUATION, TrainConfig)
    }
    fold = dataclasses.replace(
        plan,
        settings=plan.settings.settle("default", without_evaluation | {"model_dir": None}),
        start=at_step_0(plan.start),
        evaluation=Evaluation(task.prepare(judged), plan.settings["eval_batch_size"]),
        prediction=None,
    )
    return _with_training(fold, task, for_training(task, training_rows, plan.settings.section(TableOptions)))
