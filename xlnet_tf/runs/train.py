"""The part of a run that gives the task its starting weights, and trains them."""

import contextlib
import dataclasses
import functools
import math
import random
from collections.abc import Iterator

import numpy as np

from xlnet_tf.data.batching import Examples
from xlnet_tf.display import Display
from xlnet_tf.runs.data import teacher
from xlnet_tf.runs.evaluate import Evaluators
from xlnet_tf.runs.plan import Plan, Training
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import Resumed, at_step_0, check_resumable
from xlnet_tf.tasks.base import Core, HeadFit, Task, rebuilt
from xlnet_tf.training.callbacks import Callbacks
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.history import History
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.watch import watching
from xlnet_tf.weights import saving
from xlnet_tf.weights.source import BACKBONE, Source


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's initializers draw their seeds from Python's generator. It belongs to the caller, who gets it back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def build(plan: Plan) -> Task:
    """Returns the task with its starting weights. A resumed run gets its own later, with its optimizer's state."""
    start = plan.start
    with _seeded(plan.settings["seed"]), start.devices.strategy.scope():
        task = rebuilt(plan.task, plan.settings["precision"], plan.settings["recompute"])
    if isinstance(start, Resumed):
        return task
    if start.source:
        saving.load(task, start.source, may_be_fresh=start.trains)

    def compute(function: Core, examples: Examples) -> dict[str, np.ndarray]:
        batch_size = plan.settings["eval_batch_size"]  # there are too few batches to repay compiling
        return Evaluator(task, start.devices, batch_size, xla=False, function=function).outputs(examples)

    if plan.training and plan.training.head_data is not None:
        fit = None
        if start.source and plan.training.fits_head:
            fit = HeadFit(compute, frozenset(saving.shared_outputs(task, start.source)))
        task.start_head(plan.training.head_data, fit)
    return task


def starting_weights(plan: Plan, task: Task) -> Source | None:
    """Returns those of step 0, if the run may keep them. `task` is as `build` has just made it."""
    start = at_step_0(plan.start)
    if not (plan.training and plan.evaluation and plan.evaluation.may_keep_start and start.source):
        return None
    if start is not plan.start:
        task = build(
            dataclasses.replace(plan, start=start, training=dataclasses.replace(plan.training, fits_head=True))
        )
    head = {name: weight.numpy().copy for name, weight in task.weights.items() if not name.startswith(BACKBONE)}
    return dataclasses.replace(start.source, tensors=start.source.backbone_tensors() | head)


def _announce(plan: Plan, training: Training, loop: Loop, display: Display) -> None:
    config = training.config
    steps = config.train_steps
    size = sum(math.prod(weight.shape) for weight in loop.step.optimizer.m.values())
    compiling = " The first step is compiled, which takes a while." if config.xla else ""
    display.say(
        f"Training {size:,} weights on {plan.start.devices.describe()}, in {training.precision}: "
        f"{steps:,} steps of {config.train_batch_size} ({steps / training.steps_per_epoch:,.2f} epochs) "
        f"at rate {config.learning_rate:g}.{compiling}"
    )


def train(plan: Plan, task: Task, evaluators: Evaluators, run_dir: RunDir, history: History, display: Display) -> Loop:
    """Trains the task's weights in place. Returns the loop, whose compiled step a later run may use again."""
    start = plan.start
    training = plan.training
    evaluation = plan.evaluation
    assert training is not None
    config = training.config
    batches = training.batches
    if start.teacher:
        batches = teacher.add_outputs(batches, training.rows, task, start, plan.settings, run_dir, display)
    model_dir = plan.settings["model_dir"]
    loop = Loop(
        task,
        batches,
        config,
        start.devices,
        model_dir,
        history=history,
        table_rows=training.table_rows,
        precision=training.precision,
    )
    if evaluation:  # only now, since the loop may have given the task the layers of a step that is already compiled
        loop.evaluate = functools.partial(task.evaluate, evaluators(task, evaluation.batch_size), evaluation.data)
        loop.progress.evaluated_on = evaluation.checksum
    if location := plan.settings["init_checkpoint"]:
        loop.progress.fixed["init_checkpoint"] = location.rstrip("/")
    loop.progress.fixed["vocab_size"] = plan.settings["vocab_size"]
    if isinstance(start, Resumed):
        check_resumable(start.progress, loop.progress, config, model_dir)
        loop.resume(start.source.origin)
    elif evaluation and start.source and training.rows:
        loop.progress.start_checksum = start.source.checksum()
        loop.progress.may_keep_start = evaluation.may_keep_start

    if loop.progress.step < config.train_steps:
        _announce(plan, training, loop, display)
    with watching(display, loop.progress.step, config.train_steps) as watcher:
        loop.observer = Callbacks(watcher, training.callbacks, task, config) if training.callbacks else watcher
        loop.run(bool(evaluation and evaluation.before_training), lambda: run_dir.begin(plan.settings))
    return loop
