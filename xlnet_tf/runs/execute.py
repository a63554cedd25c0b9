"""Carrying out a plan: train, choose the checkpoint, tune, score, publish, predict and export. It decides nothing."""

import contextlib
import functools
import logging
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from xlnet_tf.display import Display
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.data import teacher
from xlnet_tf.runs.plan import Evaluation, Plan, Prediction, Training
from xlnet_tf.runs.reports import mistakes, predictions, preview, report
from xlnet_tf.runs.reports.export_scores import score_export
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import check_resumable
from xlnet_tf.serving import export
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task, rebuilt, with_settings
from xlnet_tf.tasks.labelling import probe
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.supervised import Supervised, Tunable, Tuning
from xlnet_tf.training import checkpoints
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.history import History
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.watch import watching
from xlnet_tf.weights import saving
from xlnet_tf.weights.model_dir import step_of
from xlnet_tf.weights.opening import checkpoints_in

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    task: Task
    results: dict[str, Any]  # empty if nothing was evaluated
    history: list[dict[str, Any]]


class Scores(NamedTuple):
    results: dict[str, Any]
    tuning: Tuning  # the settings that were fitted before scoring, and notes on the results
    outputs: Any = None  # of a fine-tuned model, for each evaluation row


def execute(plan: Plan, run_dir: RunDir, display: Display) -> Outcome:
    evaluation = plan.evaluation
    is_chief = plan.start.devices.is_chief  # every worker computes, and this one shows and writes
    history = run_dir.history()
    task = _build(plan)
    if plan.training:
        if isinstance(task, Supervised) and not plan.start.progress:
            preview.show(display, task, plan.training.rows[0])
        _train(plan, plan.training, task, display, run_dir, history)
    step = (
        {"step": _load_best_checkpoint(plan, evaluation, task)} if evaluation and evaluation.among_checkpoints else {}
    )

    task = with_settings(task, run_dir.tuned_earlier(task, plan.tunable))
    scores = _tune_and_score(plan, evaluation, task, display) if evaluation else Scores({}, Tuning({}, {}))
    task = with_settings(task, scores.tuning.settings)
    results = scores.results | step

    is_changed = bool(plan.training or scores.tuning.settings)
    if is_changed and not plan.start.is_own:
        log.info(f"The model is left as it is, so these hold for this run only: {listing(scores.tuning.settings)}.")
    if path := run_dir.publish(task, results, stores_model=is_changed and plan.start.is_own):
        display.say(f"The model is in {path}.")
    if is_chief:
        display.results(results, scores.tuning.notes)
    if evaluation and isinstance(task, Supervised):
        evaluator = _evaluator(plan, task, evaluation.batch_size)
        report.review(evaluator, task, scores.outputs, evaluation.data, results, history, run_dir, display)

    if plan.prediction and isinstance(task, Supervised):
        _predict(plan, plan.prediction, task, scores, display)
    if plan.export and is_chief:
        path = export.export(export.plain_copy(task), plan.settings["export_dir"], plan.export)
        if evaluation and plan.export.is_converted and isinstance(task, Supervised):
            results = results | score_export(task, path, plan.export, evaluation.data, results, display)
            run_dir.publish(task, results, stores_model=False)
    if plan.folds:
        _find_label_errors(plan, run_dir, display)
    return Outcome(task, results, history.training)


def _evaluator(plan: Plan, task: Task, batch_size: int, progress: Any = lambda *_: None) -> Evaluator:
    return Evaluator(task, plan.start.devices, batch_size, progress, plan.settings["xla"])


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras seeds its initializers through the global generators, which belong to the caller."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _build(plan: Plan) -> Task:
    """The task with its starting weights. Those of a resumed run come with its optimizer's state."""
    start = plan.start
    with _seeded(plan.settings["seed"]), start.devices.strategy.scope():
        task = rebuilt(plan.task, plan.settings["precision"], plan.settings["recompute"])
    if start.source and not start.progress:
        saving.load(task, start.source, may_be_fresh=plan.training is not None)
    if plan.training and plan.training.head_data is not None:
        task.initialize_head(plan.training.head_data)
    if plan.training and plan.training.probe and isinstance(task, Labelling):
        evaluator = _evaluator(plan, probe.pooling_only(task), plan.settings["eval_batch_size"])
        probe.fit_head(task, evaluator.outputs(plan.training.probe)["logits"], plan.training.probe.fields)
    return task


def _train(plan: Plan, training: Training, task: Task, display: Display, run_dir: RunDir, history: History) -> None:
    start = plan.start
    config = training.config
    evaluation = plan.evaluation
    batches = training.batches
    if start.teacher:
        batches = teacher.add_outputs(batches, training.rows, task, start, plan.settings, run_dir, display)
    evaluate = None
    if evaluation:
        evaluate = functools.partial(task.evaluate, _evaluator(plan, task, evaluation.batch_size), evaluation.data)
    model_dir = plan.settings["model_dir"]
    loop = Loop(task, batches, config, start.devices, model_dir, evaluate, None, history, training.table_rows)
    loop.progress.evaluated_on = evaluation.checksum if evaluation else None
    if location := plan.settings["init_checkpoint"]:
        loop.progress.fixed["init_checkpoint"] = location.rstrip("/")
    if start.source and start.progress:
        check_resumable(start.progress, loop.progress, config, model_dir)
        loop.resume(start.source.origin)

    steps = config.train_steps
    if loop.progress.step < steps:
        size = sum(math.prod(weight.shape) for weight in loop.step.optimizer.m.values())
        compiling = " The first step is compiled, which takes a while." if config.xla else ""
        display.say(
            f"Training {size:,} weights on {start.devices.describe()}, in {plan.settings['precision']}: "
            f"{steps:,} steps of {config.train_batch_size} ({steps / training.steps_per_epoch:,.2f} epochs) "
            f"at rate {config.learning_rate:g}.{compiling}"
        )
    with watching(display, loop.progress.step, steps) as loop.observer:
        loop.run(bool(evaluation and evaluation.before_training), lambda: run_dir.begin(plan.settings))


def _load_best_checkpoint(plan: Plan, evaluation: Evaluation, task: Task) -> int:
    """Returns its step."""
    model_dir = plan.settings["model_dir"]
    evaluator = _evaluator(plan, task, evaluation.batch_size)
    sources = {path: plan.start.open(path) for path in checkpoints_in(model_dir)}
    for path in [path for path, source in sources.items() if not registry.is_fine_tuned(source)]:
        log.info(f"{path} has no fine-tuned head, so it is skipped.")
        del sources[path]

    def evaluate(path: str) -> dict[str, float]:
        saving.load(task, sources[path], may_be_fresh=False)
        return task.evaluate(evaluator, evaluation.data)

    require(sources, f"{model_dir} holds no checkpoints for `eval_all_ckpt=True`.")
    best, _ = checkpoints.best(sources, evaluate, evaluation.metric)
    log.info(f"The best is {best}.")
    saving.load(task, sources[best], may_be_fresh=False)
    return step_of(best)


def _tune_and_score(plan: Plan, evaluation: Evaluation, task: Task, display: Display) -> Scores:
    data = evaluation.data
    tuning = Tuning({}, {})
    with display.bar("Evaluating") as progress:
        evaluator = _evaluator(plan, task, evaluation.batch_size, progress)
        if not isinstance(task, Supervised):
            return Scores(task.evaluate(evaluator, data), tuning)
        outputs = task.run(evaluator, data)
    if evaluation.tuning and isinstance(task, Tunable):
        tuning = task.tune(outputs, data, evaluation.tuning)
    results = with_settings(task, tuning.settings).results(outputs, data)
    return Scores(results, Tuning(tuning.settings, {**task.metrics(data).notes, **tuning.notes}), outputs)


def _predict(plan: Plan, prediction: Prediction, task: Supervised, scores: Scores, display: Display) -> None:
    data = prediction.data
    if plan.evaluation and data is plan.evaluation.data:
        parts = iter([(data.records.table, task.predictions(scores.outputs, data))])
    else:
        parts = predictions.compute(_evaluator(plan, task, prediction.batch_size), task, data, display)
    if plan.start.devices.is_chief:
        predictions.write(parts, prediction.paths)
    for _ in parts:  # every other worker takes its share of each batch
        pass


def _find_label_errors(plan: Plan, run_dir: RunDir, display: Display) -> None:
    """Each training row is judged by a model that has not seen it."""
    if plan.start.initial and plan.start.initial.task.get("trained_on"):
        log.warning("The starting model is fine-tuned. The wrong labels of rows that it was trained on may be missed.")
    reviews = []
    for number, fold in enumerate(plan.folds, 1):
        display.say(f"Looking for wrong labels: fold {number} of {len(plan.folds)}.")
        task = _build(fold)
        assert fold.training and fold.evaluation and isinstance(task, Supervised)
        _train(fold, fold.training, task, display, RunDir(fold.start.devices), History(None))
        judged = fold.evaluation.data
        outputs = task.run(_evaluator(fold, task, fold.evaluation.batch_size), judged)
        reviews.append((judged.records, mistakes.review(task, outputs, judged)))
    mistakes.report_label_errors(reviews, run_dir, display)
