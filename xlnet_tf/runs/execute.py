"""Carrying out a plan: train, choose the checkpoint, tune, score, publish, predict, export and judge."""

import contextlib
import copy
import functools
import logging
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.runs import exporting
from xlnet_tf.runs.data import teacher
from xlnet_tf.runs.plan import Evaluation, Plan, Prediction, Training
from xlnet_tf.runs.reports import mistakes, predictions, preview, report
from xlnet_tf.runs.run_dir import RunDir, stored_results
from xlnet_tf.runs.scoring import baselines, tuning, verdict
from xlnet_tf.runs.scoring.scores import Scores, compared, score
from xlnet_tf.runs.scoring.verdict import Verdict
from xlnet_tf.runs.start import check_resumable
from xlnet_tf.serving import export, gate
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task, rebuilt
from xlnet_tf.tasks.labelling import probe
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training import checkpoints, reuse
from xlnet_tf.training.callbacks import Callbacks
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.history import History
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.step import TrainStep
from xlnet_tf.training.watch import watching
from xlnet_tf.weights import saving
from xlnet_tf.weights.model_dir import step_of
from xlnet_tf.weights.opening import checkpoints_in
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    task: Task
    results: dict[str, Any]  # empty if nothing was evaluated
    history: list[dict[str, Any]]
    step: TrainStep | None  # which trained it


def execute(plan: Plan, run_dir: RunDir, display: Display) -> Outcome:
    evaluation = plan.evaluation
    is_chief = plan.start.devices.is_chief  # every worker computes, and this one shows and writes
    history = run_dir.history()
    evaluators = _Evaluators(plan)
    task = _build(plan)
    train_step = None
    if plan.training:
        if isinstance(task, Supervised) and not plan.start.progress:
            preview.show(display, task, plan.training.rows[0])
            preview.show_choices(display, plan.settings)
        train_step = _train(plan, evaluators, plan.training, task, display, run_dir, history)
    step = {}
    if evaluation and evaluation.among_checkpoints:
        step["step"] = _load_best_checkpoint(plan, evaluators, evaluation, task)
    task = run_dir.with_earlier_tuning(task, plan.tunable)

    tuned: list[str] = []
    scores = None
    results: dict[str, Any] = {}
    if evaluation and isinstance(task, Supervised):
        task, tuned, scores = _tune_and_score(plan, evaluators, evaluation, task, display)
        results = scores.results | step
    elif evaluation:
        with display.bar("Evaluating") as progress:
            results = task.evaluate(evaluators(task, evaluation.batch_size, progress), evaluation.data)
    judged = _judge(plan, evaluators, task, scores)

    if tuned and not plan.start.is_own:
        log.info(f"The model is left as it is, so these hold for this run only: {listing(tuned)}.")
    if path := run_dir.publish(task, results, bool(plan.training), tuned if plan.start.is_own else ()):
        display.say(f"The model is in {path}.")
    if is_chief:
        display.results(results, scores.notes if scores else {})
    if evaluation and scores and judged and isinstance(task, Supervised):
        evaluator = evaluators(task, evaluation.batch_size)
        report.review(evaluator, task, scores._replace(results=results), judged, history, run_dir, display)

    if plan.prediction and isinstance(task, Supervised):
        _predict(plan, evaluators, plan.prediction, task, scores, display)
    if plan.folds:
        _find_label_errors(plan, run_dir, display)
    try:
        if plan.export and is_chief:
            results = _export(plan, task, results, scores, judged, run_dir, display)
    finally:
        if judged and is_chief:
            display.verdict(judged.text, judged.is_bad)
    return Outcome(task, results, history.training, train_step)


class _Evaluators:
    """All of a run's passes over the same weights share one, so that it is traced and compiled once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.made: dict[tuple[int, int], Evaluator] = {}

    def __call__(self, task: Task, batch_size: int, progress: Any = lambda *_: None) -> Evaluator:
        plan = self.plan
        key = (id(task.backbone), batch_size)
        if key not in self.made:
            self.made[key] = Evaluator(
                task, plan.start.devices, batch_size, xla=plan.settings["xla"], least_width=plan.width
            )
        self.made[key].progress = progress
        return self.made[key]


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
        # Too few batches to repay compiling.
        evaluator = Evaluator(probe.pooling_only(task), start.devices, plan.settings["eval_batch_size"], xla=False)
        probe.fit_head(task, evaluator.outputs(plan.training.probe)["logits"], plan.training.probe.fields)
    elif plan.training and plan.training.prior and isinstance(task, Labelling):
        probe.fit_bias(task, plan.training.prior)
    return task


def _train(
    plan: Plan,
    evaluators: _Evaluators,
    training: Training,
    task: Task,
    display: Display,
    run_dir: RunDir,
    history: History,
) -> TrainStep:
    start = plan.start
    config = training.config
    evaluation = plan.evaluation
    batches = training.batches
    if start.teacher:
        batches = teacher.add_outputs(batches, training.rows, task, start, plan.settings, run_dir, display)
    model_dir = plan.settings["model_dir"]
    loop = Loop(task, batches, config, start.devices, model_dir, history=history, table_rows=training.table_rows)
    if evaluation:  # only now, since the loop may have given the task the layers of a step that is already compiled
        loop.evaluate = functools.partial(task.evaluate, evaluators(task, evaluation.batch_size), evaluation.data)
    loop.progress.evaluated_on = evaluation.checksum if evaluation else None
    if location := plan.settings["init_checkpoint"]:
        loop.progress.fixed["init_checkpoint"] = location.rstrip("/")
    loop.progress.fixed["vocab_size"] = plan.settings["vocab_size"]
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
    with watching(display, loop.progress.step, steps) as watcher:
        loop.observer = Callbacks(watcher, training.callbacks, task, config) if training.callbacks else watcher
        loop.run(bool(evaluation and evaluation.before_training), lambda: run_dir.begin(plan.settings))
    return loop.step


def _load_best_checkpoint(plan: Plan, evaluators: _Evaluators, evaluation: Evaluation, task: Task) -> int:
    """Returns its step."""
    model_dir = plan.settings["model_dir"]
    evaluator = evaluators(task, evaluation.batch_size)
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


def _compared(plan: Plan, evaluators: _Evaluators, evaluation: Evaluation, task: Supervised, scores: Scores) -> Scores:
    def engine_for(model: Source) -> Evaluator:
        with plan.start.devices.strategy.scope():
            other = registry.restore(model, precision=plan.settings["precision"])
        return evaluators(other, evaluation.batch_size)

    if not (evaluation.baseline and scores.review):
        return scores
    return compared(scores, evaluation.baseline, baselines.tally(evaluation.baseline, task, scores.data, engine_for))


def _tune_and_score(
    plan: Plan, evaluators: _Evaluators, evaluation: Evaluation, task: Supervised, display: Display
) -> tuple[Supervised, list[str], Scores]:
    """The task as tuned, the names of the settings that were, and its scores."""
    with display.bar("Evaluating") as progress:
        outputs = task.run(evaluators(task, evaluation.batch_size, progress), evaluation.data)
    tuned: list[str] = []
    if evaluation.tuning:
        task, tuned = tuning.tune(task, outputs, evaluation.data, evaluation.tuning)
    scores = score(task, outputs, evaluation.data, plan.settings.section(TableOptions))
    if evaluation.among_checkpoints or (plan.training and plan.training.config.keeps_best):
        scores.notes.setdefault(evaluation.metric, "a little high: these rows also chose the step")
    return task, tuned, _compared(plan, evaluators, evaluation, task, scores)


def _judge(plan: Plan, evaluators: _Evaluators, task: Task, scores: Scores | None) -> Verdict | None:
    """A run with no evaluation has a verdict only if it has not even learned its training rows."""
    settings = plan.settings if plan.training else None
    if scores:
        return verdict.of_scores(scores, settings) if scores.review else None
    check = plan.sanity_check
    if not (check and isinstance(task, Supervised)):
        return None
    outputs = task.run(evaluators(task, check.batch_size), check.data)
    view = copy.copy(task)
    view.trained_on = {}  # so that the rows count, though it has seen them
    found = score(view, outputs, check.data, TableOptions())
    if not (found.review and verdict.is_useless(found.review, found.review.tally)):
        return None
    rows = f"{len(check.data.records):,} of its training rows"
    return verdict.of_useless(_compared(plan, evaluators, check, view, found), found.review.tally, settings, rows)


def _export(
    plan: Plan,
    task: Task,
    results: dict[str, Any],
    scores: Scores | None,
    judged: Verdict | None,
    run_dir: RunDir,
    display: Display,
) -> dict[str, Any]:
    """Returns the results, with the export's own."""
    assert plan.export is not None
    export_dir = plan.settings["export_dir"]
    known = results or (stored_results(plan.scored_in) if plan.scored_in else {})
    if judged and judged.learned_nothing:  # which its training rows can show too
        known = known | {gate.LEARNED_NOTHING: True}
    rows = scores.data if scores else plan.sanity_check.data if plan.sanity_check else None
    try:
        published = exporting.publish(
            export.plain_copy(task), export_dir, plan.export, known, display, scores, rows and rows.records
        )
    except XLNetError as error:
        if not plan.training:
            raise
        if not (home := run_dir.model_dir):  # then the model is in memory only, and would be lost
            saving.save(task, home := f"{export_dir.rstrip('/')}-refused", keep_replaced=True)
        raise XLNetError(f"{error} The trained model is in {home}.") from None
    if scores and plan.export.is_converted:
        run_dir.publish(task, published.results)
        return published.results
    return results


def _predict(
    plan: Plan,
    evaluators: _Evaluators,
    prediction: Prediction,
    task: Supervised,
    scores: Scores | None,
    display: Display,
) -> None:
    data = prediction.data
    if scores and data is scores.data:
        parts = iter([(data.records.table, task.predictions(scores.outputs, data))])
    else:
        parts = predictions.compute(evaluators(task, prediction.batch_size), task, data, prediction.more, display)
    if plan.start.devices.is_chief:
        predictions.write(parts, prediction.paths)
    for _ in parts:  # every other worker takes its share of each batch
        pass


def _find_label_errors(plan: Plan, run_dir: RunDir, display: Display) -> None:
    """Each training row is judged by a model that has not seen it."""
    if plan.start.initial and registry.is_fine_tuned(plan.start.initial):
        log.warning("The starting model is fine-tuned. The wrong labels of rows that it was trained on may be missed.")
    reviews = []
    for number, fold in enumerate(plan.folds, 1):
        display.say(f"Looking for wrong labels: fold {number} of {len(plan.folds)}.")
        task = _build(fold)
        assert fold.training and fold.evaluation and isinstance(task, Supervised)
        step = _train(fold, _Evaluators(fold), fold.training, task, display, RunDir(fold.start.devices), History(None))
        judged = fold.evaluation.data
        outputs = task.run(_Evaluators(fold)(task, fold.evaluation.batch_size), judged)
        reviews.append((judged.records, mistakes.review(task, outputs, judged)))
        reuse.offer(step)
    mistakes.report_label_errors(reviews, run_dir, display)
