"""From a job's flags to its batch size, its schedule and a run of the loop."""

import logging
import math
import os
from collections.abc import Callable

from xlnet_tf.cli.job import Job
from xlnet_tf.cli.watch import watching
from xlnet_tf.config import SIZES, TrainConfig, from_mapping
from xlnet_tf.data.batching import Data, Examples, Shuffled
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Task
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.step import micro_batches
from xlnet_tf.weights.model_dir import MODEL

log = logging.getLogger(__name__)


def settle_batch(job: Job, fine_tuning: bool) -> int:
    """The global batch size, which the data must know before training starts."""
    flags, replicas = job.flags, job.devices.replicas
    if flags.model_size:
        size = SIZES[flags.model_size]
        flags.default_to(learning_rate=size.learning_rate, train_batch_size=size.batch_size)
    require(flags.train_batch_size >= 1, f"--train_batch_size must be at least 1, not {flags.train_batch_size}.")
    cores = flags.num_core_per_host or 1
    if fine_tuning and cores > 1 and not job.devices.static_shapes:
        batch = flags.train_batch_size * cores
        if "accumulation_steps" not in flags.given and batch % replicas == 0:
            share = batch // replicas
            parts = next(n for n in range(-(-cores // replicas), share + 1) if share % n == 0)
            flags.set(accumulation_steps=parts)
        log.info(
            f"As in 2019, --num_core_per_host={cores} multiplies the batch: {batch} rows a step, in "
            f"{flags.accumulation_steps} accumulated parts on {job.devices.describe()}."
        )
        flags.set(train_batch_size=batch)
    return flags.train_batch_size


def shuffled(job: Job, task: Task, examples: Examples) -> Shuffled:
    size = settle_batch(job, fine_tuning=True)
    parts = micro_batches(size, job.flags.accumulation_steps, job.devices)
    return task.training_data(examples, size, job.flags.seed, None if job.devices.static_shapes else parts)


def train(
    job: Job,
    task: Task,
    data: Data,
    steps_per_epoch: int,
    evaluate: Callable[[], dict[str, float]] | None,
    metric: str = "",
) -> Loop:
    """`metric` is the task's own. Pretraining has none, and is evaluated before its first step too."""
    flags = job.flags
    steps = math.ceil(flags.epochs * steps_per_epoch) if flags.epochs else flags.train_steps
    if flags.model_size:
        flags.default_to(warmup_steps=min(steps // 10, 10000))
    best = bool(flags.keep_best or flags.patience or flags.best_metric)
    require(evaluate or not (best or flags.eval_steps), "Evaluating while training needs --do_eval, and data for it.")
    changes = {
        "train_steps": steps,
        "best_metric": (flags.best_metric or metric) if best else "",
        "eval_steps": flags.eval_steps or (max(1, min(steps_per_epoch, steps // 5)) if best else 0),
        "iterations": flags.iterations if job.devices.static_shapes else 1,
    }
    config = from_mapping(TrainConfig, flags.values | changes)
    loop = Loop(task, data, config, job.devices, flags.model_dir, evaluate)
    if flags.init_checkpoint:
        loop.progress.fixed["init_checkpoint"] = flags.init_checkpoint.rstrip("/")
    if job.checkpoint:
        loop.resume(job.checkpoint)
    elif metric and job.source and task.config.d_model < 512 and "learning_rate" not in flags.given:
        log.warning(
            f"The default rate, {config.learning_rate:g}, suits XLNet-Base. A model this small wants about 5e-4."
        )
    if loop.progress.step < steps:
        size = sum(math.prod(weight.shape) for weight in loop.step.optimizer.weights.values())
        compiling = " The first step is compiled, which takes a while." if config.xla else ""
        log.info(
            f"Training {size:,} weights on {job.devices.describe()}, in {task.backbone.dtype_policy.name}: "
            f"{steps:,} steps of {config.train_batch_size} ({steps / steps_per_epoch:,.2f} epochs) "
            f"at rate {config.learning_rate:g}.{compiling}"
        )
    with watching(loop.progress.step, steps) as loop.observer:
        loop.run(evaluate_first=not metric)
    log.info(f"The model is in {os.path.join(flags.model_dir, MODEL)}.")
    return loop
