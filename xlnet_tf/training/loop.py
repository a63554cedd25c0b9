"""The one training loop."""

import dataclasses
import json
import logging
import math
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig
from xlnet_tf.config.fields import Trait, names_with, values_with
from xlnet_tf.data.batching import Batch, Data
from xlnet_tf.errors import XLNetError, counted, require
from xlnet_tf.model import lora
from xlnet_tf.tasks.base import Task
from xlnet_tf.training import checkpoints, reuse
from xlnet_tf.training.checkpoints import Progress
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.history import EVAL_LOG, TRAIN_LOG, History
from xlnet_tf.training.optimizer import RateFactor, schedule_of
from xlnet_tf.training.step import StepResult, TrainStep
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import checkpoint_path, checkpoint_steps, damage, step_of, whole_checkpoints
from xlnet_tf.weights.source import BACKBONE

log = logging.getLogger(__name__)

# Far above any trained weight, and low enough that a layer's products stay within float32.
_LARGEST_BACKBONE_WEIGHT, _LARGEST_HEAD_WEIGHT = 1e4, 1e12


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


class _Chores(NamedTuple):
    """What the loop has to do after a step, besides launching the next."""

    log: bool
    evaluate: bool
    save: bool
    stop: bool  # as after Ctrl-C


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
        precision: str | None = None,
    ) -> None:
        """It writes checkpoints and logs. With no `model_dir` it writes nothing, and keeps the best weights in memory.

        `table_rows` are the only rows of the embedding table to train. None is all of them.
        `precision` is what the steps compute in, if that is not the task's own.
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
        precision = precision or task.backbone.dtype_policy.name
        is_plain = table_rows is None and not rate_factor
        spare = reuse.take(task, config, devices, data.varying, precision) if is_plain else None
        self.step = spare or TrainStep(task, config, devices, data.varying, table_rows, rate_factor, precision)
        self.progress = Progress(fixed=self._fixed(), schedule=values_with(Trait.SCHEDULE, config), precision=precision)
        self.resumed_from = 0
        self._saved = 0
        self._best_weights: dict[str, Any] = {}

    def _fixed(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.task.config) | saving.describe(self.task) | self.data.identity()
        settings["task"] = settings.pop("name")
        if tokenizer := self.task.optional_tokenizer:
            settings["vocabulary"] = f"{len(tokenizer)} pieces with checksum {zlib.crc32(tokenizer.proto):08x}"
            settings |= tokenizer.settings
        settings |= values_with(Trait.FIXED, self.config)
        settings["loss scaling"] = self.step.optimizer.scale_loss
        free = names_with(Trait.FREE, self.task.settings)
        return json.loads(json.dumps({name: value for name, value in settings.items() if name not in free}))

    def resume(self, checkpoint: str) -> None:
        stored = checkpoints.read_progress(checkpoint)
        now = self.progress
        self.progress = dataclasses.replace(
            stored,
            fixed=stored.fixed | now.fixed,
            schedule=now.schedule,
            evaluated_on=now.evaluated_on,
            precision=now.precision,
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
        first = self._first_evaluation(evaluate_first)
        if self.model_dir and self.devices.is_chief:
            checkpoints.discard_after(self.model_dir, progress.step)
        before_writing()
        self.history.resume(progress.step)
        if first and evaluate_first:
            self._record_evaluation(first)
        if progress.was_ended:
            log.info("A callback has ended this run. To train on, ask for another number of steps.")
        elif progress.step < config.train_steps and not self._out_of_patience():
            self.train_until(config.train_steps)
        self._restore_best()
        self.observer.on_end()
        if self.observer.has_set_weights and progress.best_step is None:
            self.save()  # or the same call, made again, would end with other weights
        lora.merge(self.task.backbone)

    def set_length(self, steps: int) -> None:
        """Moves the run's end, and with it the decay of the rate. The weights and the optimizer's moments stay."""
        self.config = dataclasses.replace(self.config, train_steps=steps)
        self.progress.schedule = values_with(Trait.SCHEDULE, self.config)
        self.step.optimizer.schedule.assign(schedule_of(self.config))

    def _first_evaluation(self, is_wanted: bool) -> dict[str, float] | None:
        """Evaluates the starting weights, if that is wanted or if it can show that `best_metric` is misspelt."""
        metric = self.config.best_metric
        if not self.evaluate or self.progress.step or not (is_wanted or metric):
            return None
        results = self.evaluate()
        if metric:
            checkpoints.metric_in(results, metric)
        return results

    def _restore_best(self) -> None:
        best_step = self.progress.best_step
        if best_step is None:
            return
        log.info(f"Keeping step {best_step:,}, the best by {self.config.best_metric} ({self.progress.best_value:.4f}).")
        if self.model_dir:
            checkpoints.restore_weights(checkpoint_path(self.model_dir, best_step), self.step)
        else:
            saving.assign(self.task, self._best_weights)

    def _calls(self, last_step: int) -> Iterator[list[Batch]]:
        """The batches for each call to the devices. A call ends wherever the loop has something to do."""
        c, waiting = self.config, list[Batch]()
        steps = range(self.progress.step, last_step)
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

    def _chores(self) -> _Chores:
        config = self.config
        step = self.progress.step
        stop = any(self.devices.exchange(self.observer.stop_requested))  # all workers stop at one step
        evaluates = bool(self.evaluate and (config.eval_steps or config.best_metric))
        evaluate = evaluates and self._due(config.eval_steps, step)
        log_loss = self._due(config.log_steps, step) or (evaluate and self.observer.needs_loss)
        return _Chores(log=log_loss, evaluate=evaluate, save=self._due(config.save_steps, step), stop=stop)

    def train_until(self, last_step: int) -> None:
        """Launches steps without waiting for them, and fetches their results only where something needs them.

        `last_step` must be the run's last, or one at which it logs.
        """
        launched = []
        tokens = 0.0
        seconds = 0.0
        clock = time.perf_counter()
        for batches in self._calls(last_step):
            launched.append(self.step.launch(batches, self.progress.step))
            self.progress.step += len(batches)
            self.observer.on_step(self.progress.step)
            chores = self._chores()
            if not any(chores):
                continue

            results = self.step.fetch(launched)
            launched = []
            self._add_losses(results)
            if chores.save or chores.evaluate or chores.stop:
                self._check_weights()
            tokens += sum(result.tokens for result in results)
            seconds += time.perf_counter() - clock
            if chores.log:
                self._record_loss(results[-1].learning_rate, tokens / seconds)
                tokens = seconds = 0.0
            if self.evaluate and chores.evaluate:
                self._track_best(self.evaluate())
            if self._save_and_decide_to_end(chores):
                return
            clock = time.perf_counter()

    def _save_and_decide_to_end(self, chores: _Chores) -> bool:
        """Saves a checkpoint if one is due or the run ends here. Returns whether it ends before its last step."""
        progress = self.progress
        progress.was_ended = any(self.devices.exchange(self.observer.has_had_enough))
        ends = progress.was_ended or self._out_of_patience()
        if chores.save or chores.stop or ends or progress.best_step == progress.step:
            self.save()
        if progress.was_ended:
            log.info(f"A callback has stopped the training, at step {progress.step:,}.")
        elif ends:
            evaluations = counted(progress.stale, "evaluation")
            log.info(f"Stopping early: {self.config.best_metric} has not improved in {evaluations}.")
        elif chores.stop and self.model_dir:
            raise Interrupted(f"Stopped and saved at step {progress.step:,}. Run it again to resume.")
        elif chores.stop:
            raise Interrupted(f"Stopped at step {progress.step:,}. Only a run with a `model_dir=` can be resumed.")
        return ends

    def save(self) -> None:
        """Writes the checkpoint of this step, with the weights as they are now. Every worker must call it."""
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
