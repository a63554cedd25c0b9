"""The one training loop."""

import dataclasses
import json
import logging
import math
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig
from xlnet_tf.config.fields import free_settings
from xlnet_tf.data.batching import Batch, Data
from xlnet_tf.errors import XLNetError, counted, require
from xlnet_tf.model import lora
from xlnet_tf.tasks.base import Task
from xlnet_tf.training import checkpoints, reuse
from xlnet_tf.training.checkpoints import Progress
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.history import EVAL_LOG, TRAIN_LOG, History
from xlnet_tf.training.optimizer import RateFactor
from xlnet_tf.training.step import StepResult, TrainStep
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import checkpoint_path, checkpoint_steps, damage, step_of, whole_checkpoints
from xlnet_tf.weights.source import BACKBONE

log = logging.getLogger(__name__)

# Far above any trained weight, and low enough that a layer's products stay within float32.
_LARGEST_BACKBONE_WEIGHT, _LARGEST_HEAD_WEIGHT = 1e4, 1e12
_FIXED = ("train_batch_size", "seed", "freeze_layers", "best_metric", "optimizer", "lora_rank")
_SCHEDULE = ["train_steps", "learning_rate", "warmup_steps", "decay_method", "min_lr_ratio", "clip"]
_SCHEDULE += ["weight_decay", "adam_epsilon", "lr_layer_decay_rate", "layer_decay_mode"]


class Observer:
    """Hears how a run goes, and can ask it to stop."""

    stop_requested = False  # as by Ctrl-C
    has_had_enough = False  # which ends the run as if it had reached its last step
    needs_loss = False  # at each evaluation, as well as at the log steps
    has_set_weights = False

    def on_step(self, step: int) -> None:
        """The step has been launched. Its loss is not known until the next log line."""

    def on_log(self, line: dict[str, Any]) -> None: ...

    def on_evaluation(self, step: int, results: dict[str, float]) -> None: ...

    def on_end(self) -> None: ...


class Interrupted(KeyboardInterrupt):
    """The run was asked to stop, and has saved."""


class Loop:
    def __init__(
        self,
        task: Task,
        data: Data,
        config: TrainConfig,
        devices: Devices,
        model_dir: str | None,
        evaluate: Callable[[], dict[str, float]] | None = None,
        observer: Observer | None = None,
        history: History | None = None,
        table_rows: np.ndarray | None = None,
        rate_factor: RateFactor | None = None,
    ) -> None:
        """It writes checkpoints and logs. With no `model_dir` it writes nothing, and keeps the best weights in memory.

        `table_rows` are the only rows of the embedding table to train. None is all of them.
        """
        self.task = task
        self.data = data
        self.config = config
        self.devices = devices
        self.model_dir = model_dir
        self.evaluate = evaluate
        self.observer = observer or Observer()
        self.history = history or History(None)
        if config.lora_rank:
            with devices.strategy.scope():
                lora.attach(task.backbone, config.lora_rank, config.seed)
        spare = reuse.take(task, config, devices, data.varying) if table_rows is None and not rate_factor else None
        self.step = spare or TrainStep(task, config, devices, data.varying, table_rows, rate_factor)
        self.progress = Progress(fixed=self._fixed(), schedule={name: getattr(config, name) for name in _SCHEDULE})
        self.resumed_from = 0
        self._saved = 0
        self._best_weights: dict[str, Any] = {}

    def _fixed(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.task.config) | saving.describe(self.task) | self.data.identity()
        settings["task"] = settings.pop("name")
        if tokenizer := self.task.optional_tokenizer:
            settings["vocabulary"] = f"{len(tokenizer)} pieces with checksum {zlib.crc32(tokenizer.proto):08x}"
            settings |= tokenizer.settings
        settings |= {name: getattr(self.config, name) for name in _FIXED}
        settings["loss scaling"] = self.step.optimizer.scale_loss
        free = ("trained_on", *free_settings(self.task.settings))
        return json.loads(json.dumps({name: value for name, value in settings.items() if name not in free}))

    def resume(self, checkpoint: str) -> None:
        stored = checkpoints.read_progress(checkpoint)
        now = self.progress
        self.progress = dataclasses.replace(
            stored, fixed=stored.fixed | now.fixed, schedule=now.schedule, evaluated_on=now.evaluated_on
        )
        self.progress.was_ended = stored.was_ended and stored.schedule == now.schedule
        if stored.best_step is not None:
            self._check_best(str(self.model_dir), stored.best_step, stored.evaluated_on in (None, now.evaluated_on))
        checkpoints.restore(checkpoint, self.step)
        self.resumed_from = stored.step
        self._saved = stored.step

    def _check_best(self, model_dir: str, best_step: int, has_same_rows: bool) -> None:
        """Chooses again among the checkpoints if the best one is gone, or was chosen by other rows."""
        best = checkpoint_path(model_dir, best_step)
        if has_same_rows and best_step in checkpoint_steps(model_dir):
            fault = damage(best, [folder.WEIGHTS])
            require(
                not fault,
                f"The best checkpoint, {best}, is damaged ({fault}). Nothing was changed. "
                "Remove that folder to go on with the best of the others.",
            )
            return
        log.warning(f"{best} is gone." if has_same_rows else "The evaluation rows have changed.")
        log.info("Choosing the best step again, among the checkpoints.")

        def evaluate(checkpoint: str) -> dict[str, float]:
            assert self.evaluate is not None
            checkpoints.restore_weights(checkpoint, self.step)
            return self.evaluate()

        best, value = checkpoints.best(list(whole_checkpoints(model_dir))[::-1], evaluate, self.config.best_metric)
        self.progress = dataclasses.replace(self.progress, best_step=step_of(best), best_value=value, stale=0)

    def run(self, evaluate_first: bool = False, before_writing: Callable[[], None] = lambda: None) -> None:
        """Trains to the last step, and leaves the weights (the best ones, if asked) in the task.

        `before_writing` is called once nothing can refuse the run any more.
        """
        config = self.config
        progress = self.progress
        settings = zlib.crc32(json.dumps([progress.step, progress.fixed, progress.schedule]).encode())
        require(
            len(set(self.devices.exchange(settings))) == 1,
            "The workers differ in their settings, data or checkpoints. "
            "They need one command, and one shared model_dir.",
        )
        first = None
        if self.evaluate and not progress.step and (evaluate_first or config.best_metric):
            first = self.evaluate()
            if config.best_metric:
                checkpoints.metric_in(first, config.best_metric)
        if self.model_dir and self.devices.is_chief:
            checkpoints.discard_after(self.model_dir, progress.step)
        before_writing()
        self.history.resume(progress.step)
        if first and evaluate_first:
            self._record_evaluation(first)
        if progress.was_ended:
            log.info("A callback has ended this run. To train on, ask for another number of steps.")
        elif progress.step < config.train_steps and not self._out_of_patience():
            self._train()
        if progress.best_step is not None:
            log.info(
                f"Keeping step {progress.best_step:,}, the best by {config.best_metric} ({progress.best_value:.4f})."
            )
            if self.model_dir:
                checkpoints.restore_weights(checkpoint_path(self.model_dir, progress.best_step), self.step)
            else:
                saving.assign(self.task, self._best_weights)
        self.observer.on_end()
        if self.observer.has_set_weights and progress.best_step is None:
            self._save()  # or the same call, made again, would end with other weights
        lora.merge(self.task.backbone)

    def _calls(self) -> Iterator[list[Batch]]:
        """The batches for each call to the devices. A call ends wherever the loop has something to do."""
        c, waiting = self.config, list[Batch]()
        steps = range(self.progress.step, c.train_steps)
        batches = self.data.batches(steps, self.devices.own_rows(c.train_batch_size))
        for done, batch in enumerate(batches, steps.start + 1):
            if waiting and any(waiting[0][name].shape != x.shape for name, x in batch.items()):
                yield waiting
                waiting = []
            waiting.append(batch)
            intervals = (self.step.steps_per_call, c.log_steps, c.eval_steps, c.save_steps)
            if any(self._due(every, done) for every in intervals):
                yield waiting
                waiting = []

    def _due(self, every: int, step: int) -> bool:
        return step == self.config.train_steps or (every > 0 and step % every == 0)

    def _out_of_patience(self) -> bool:
        return 0 < self.config.patience <= self.progress.stale

    def _train(self) -> None:
        """Launches steps without waiting for them, and fetches their results only where something needs them."""
        c, p = self.config, self.progress
        evaluates = self.evaluate if c.eval_steps or c.best_metric else None
        launched = []
        tokens, seconds, clock = 0.0, 0.0, time.perf_counter()
        for batches in self._calls():
            launched.append(self.step.launch(batches, p.step))
            p.step += len(batches)
            self.observer.on_step(p.step)
            interrupted = any(self.devices.exchange(self.observer.stop_requested))  # all workers stop at one step
            saving_due = self._due(c.save_steps, p.step)
            evaluation_due = evaluates and self._due(c.eval_steps, p.step)
            logging_due = self._due(c.log_steps, p.step) or (evaluation_due and self.observer.needs_loss)
            if not (logging_due or saving_due or evaluation_due or interrupted):
                continue

            results, launched = self.step.fetch(launched), []
            self._add_losses(results)
            if saving_due or evaluation_due or interrupted:
                self._check_weights()
            tokens += sum(result.tokens for result in results)
            seconds += time.perf_counter() - clock
            if logging_due:
                self._record_loss(results[-1].learning_rate, tokens / seconds)
                tokens = seconds = 0.0
            if evaluates and evaluation_due:
                self._track_best(evaluates())
            p.was_ended = any(self.devices.exchange(self.observer.has_had_enough))
            if saving_due or interrupted or p.was_ended or p.best_step == p.step or self._out_of_patience():
                self._save()
            if p.was_ended:
                log.info(f"A callback has stopped the training, at step {p.step:,}.")
                return
            if self._out_of_patience():
                log.info(f"Stopping early: {c.best_metric} has not improved in {counted(p.stale, 'evaluation')}.")
                return
            if interrupted and self.model_dir:
                raise Interrupted(f"Stopped and saved at step {p.step:,}. Run it again to resume.")
            if interrupted:
                raise Interrupted(f"Stopped at step {p.step:,}. Only a run with a `model_dir=` can be resumed.")
            clock = time.perf_counter()

    def _save(self) -> None:
        if self.model_dir:
            checkpoints.save(self.model_dir, self.step, self.progress)
            self._saved = self.progress.step
        elif self.progress.best_step == self.progress.step:
            self._best_weights = saving.values(self.task)

    def _diverged(self, sign: str) -> XLNetError:
        kept = f" The checkpoint of step {self._saved:,} is unharmed." if self._saved else ""
        return XLNetError(
            f"{sign}, so training has stopped.{kept} "
            'Try a lower `learning_rate=`, more `warmup_steps=`, or `precision="float32"`.'
        )

    def _check_weights(self) -> None:
        """A step's loss is taken before its update, so it does not vouch for the weights that the update leaves."""
        for name, weight in self.task.weights.items():
            most = _LARGEST_BACKBONE_WEIGHT if name.startswith(BACKBONE) else _LARGEST_HEAD_WEIGHT
            if not tf.reduce_all(tf.abs(weight.value) < most):
                raise self._diverged(f"{name} has grown too large to compute with at step {self.progress.step:,}")

    def _add_losses(self, results: list[StepResult]) -> None:
        """Every step passes through here before a checkpoint can hold it."""
        p = self.progress
        for step, result in enumerate(results, p.step - len(results) + 1):
            if not (math.isfinite(result.loss) and result.finite):
                raise self._diverged(f"The loss or its gradient is not finite at step {step:,}")
            p.loss_sum += result.loss
            p.loss_steps += 1

    def _record_loss(self, rate: float, speed: float) -> None:
        p = self.progress
        line = {"step": p.step, "loss": p.loss_sum / p.loss_steps, "learning_rate": rate, "tokens_per_second": speed}
        line |= {"replicas": self.devices.replicas, "resumed_from": self.resumed_from}
        p.loss_sum, p.loss_steps = 0.0, 0
        self.history.add(TRAIN_LOG, line)
        self.observer.on_log(line)

    def _record_evaluation(self, results: dict[str, float]) -> None:
        self.history.add(EVAL_LOG, {"step": self.progress.step, **results})
        self.observer.on_evaluation(self.progress.step, results)

    def _track_best(self, results: dict[str, float]) -> None:
        self._record_evaluation(results)
        if metric := self.config.best_metric:
            p = self.progress
            if checkpoints.is_better(metric, results[metric], p.best_value):
                p.best_step, p.best_value, p.stale = p.step, results[metric], 0
            else:
                p.stale += 1
