"""From a spec and the data to a batch size, a schedule and a run of the loop."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable

import numpy as np

from xlnet_tf.config import TrainConfig, XLNetConfig
from xlnet_tf.data.batching import Data
from xlnet_tf.errors import require
from xlnet_tf.runs.job import Job
from xlnet_tf.runs.watch import watching
from xlnet_tf.tasks.base import Task
from xlnet_tf.training.loop import Loop
from xlnet_tf.weights.model_dir import MODEL

log = logging.getLogger(__name__)


def fine_tuning_batch(job: Job) -> TrainConfig:
    """The 2019 fine-tuning scripts gave each GPU a whole batch, so `num_core_per_host` multiplies it."""
    config, cores, replicas = job.spec.training, job.spec.devices.num_core_per_host or 1, job.devices.replicas
    if cores == 1 or job.devices.static_shapes:
        return config
    batch, parts = config.train_batch_size * cores, config.accumulation_steps
    if "accumulation_steps" not in job.spec.given and batch % replicas == 0:
        share = batch // replicas
        parts = next(n for n in range(math.ceil(cores / replicas), share + 1) if share % n == 0)
    log.info(
        f"As in 2019, `num_core_per_host={cores}` multiplies the batch: {batch} rows a step, in "
        f"{parts} accumulated parts on {job.devices.describe()}."
    )
    return dataclasses.replace(config, train_batch_size=batch, accumulation_steps=parts)


def _rate_for_converted(model: XLNetConfig, config: TrainConfig) -> float:
    """1e-4 for six layers of width 384, and lower for a wider or deeper model, as BERT-Base's 3e-5 is."""
    rate = 1e-4 * (384 / max(model.d_model, 384)) * math.sqrt(6 / max(model.n_layer, 6))
    return float(f"{rate:.1g}") * (10 if config.lora_rank else 1)


def _schedule(job: Job, model: XLNetConfig, config: TrainConfig, steps_per_epoch: int, metric: str) -> TrainConfig:
    steps = math.ceil(config.epochs * steps_per_epoch) if config.epochs else config.train_steps
    config = dataclasses.replace(config, train_steps=steps)
    if model.converted_from and "learning_rate" not in job.spec.given:
        config = dataclasses.replace(config, learning_rate=_rate_for_converted(model, config))
    if (job.spec.model.model_size or model.converted_from) and "warmup_steps" not in job.spec.given:
        config = dataclasses.replace(config, warmup_steps=min(steps // 10, 10000))
    if config.keeps_best:
        eval_steps = config.eval_steps or max(1, min(steps_per_epoch, steps // 5))
        config = dataclasses.replace(config, best_metric=config.best_metric or metric, eval_steps=eval_steps)
    return config


def train(
    job: Job,
    task: Task,
    config: TrainConfig,
    data: Data,
    steps_per_epoch: int,
    evaluate: Callable[[], dict[str, float]] | None,
    metric: str = "",
    evaluated_on: int | None = None,
    table_rows: np.ndarray | None = None,
) -> bool:
    """Returns whether any step was left to take.

    `metric` is the task's main one. Pretraining has none, and is evaluated before its first step too.
    `evaluated_on` is a checksum of the evaluation's rows. `table_rows` is as in `Loop`.
    """
    config = _schedule(job, task.config, config, steps_per_epoch, metric)
    require(evaluate or not config.eval_steps, "Evaluating while training needs `do_eval=True`, and data for it.")
    steps = config.train_steps
    loop = Loop(task, data, config, job.devices, job.model_dir, evaluate, history=job.history, table_rows=table_rows)
    loop.progress.evaluated_on = evaluated_on
    if start := job.spec.model.init_checkpoint:
        loop.progress.fixed["init_checkpoint"] = start.rstrip("/")
    is_small_original = task.config.d_model < 512 and not task.config.converted_from
    if job.checkpoint:
        loop.resume(job.checkpoint)
    elif metric and job.source and is_small_original and "learning_rate" not in job.spec.given:
        log.warning(
            f"The default `learning_rate=`, {config.learning_rate:g}, suits XLNet-Base. "
            "A model this small needs about 5e-4."
        )
    if loop.progress.step < steps:
        size = sum(math.prod(weight.shape) for weight in loop.step.optimizer.m.values())
        compiling = " The first step is compiled, which takes a while." if config.xla else ""
        job.display.say(
            f"Training {size:,} weights on {job.devices.describe()}, in {task.backbone.dtype_policy.name}: "
            f"{steps:,} steps of {config.train_batch_size} ({steps / steps_per_epoch:,.2f} epochs) "
            f"at rate {config.learning_rate:g}.{compiling}"
        )
    with watching(job.display, loop.progress.step, steps) as loop.observer:
        loop.run(evaluate_first=not metric, overwrite=job.spec.job.overwrite)
    if job.model_dir:
        job.display.say(f"The model is in {os.path.join(job.model_dir, MODEL)}.")
    return loop.progress.step > loop.resumed_from
