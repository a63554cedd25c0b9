"""The steps of a conversion. The rate stays level for as long as that pays, and then decays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_tf.config import TrainConfig
from xlnet_tf.data.adaptation import AdaptationData, Shape, Texts, shaped_examples
from xlnet_tf.data.batching import Examples
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.tasks.adaptation.task import Adaptation
from xlnet_tf.tasks.base import Core, HeadFit
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.history import History
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.optimizer import WSD_DECAY_SHARE
from xlnet_tf.training.watch import watching
from xlnet_tf.weights.model_dir import whole_checkpoints

_RATE_AT_WIDTH_384 = 1e-4
_WARMUP_STEPS = 12
_ROUND = 24  # steps between two looks at the loss. Each round has the same mix of lengths
_MOST_ROUNDS = 40  # at the level rate


class Patience(NamedTuple):
    least_gain: float  # in the loss, a round
    least_rounds: int  # to take a mean over


_WITHOUT_A_HEAD = Patience(least_gain=0.02, least_rounds=1)
# A head's answers are used as they come, with no fine-tuning to mend them. Their loss is noisier too.
_WITH_A_HEAD = Patience(least_gain=0.005, least_rounds=4)


def _still_pays(losses: Sequence[float], patience: Patience) -> bool:
    """Every step has new texts, so each round's loss is a held-out one. Thirds of the run even out its noise."""
    third = len(losses) // 3
    if third < patience.least_rounds:
        return True
    gain = np.mean(losses[-2 * third : -third]) - np.mean(losses[-third:])
    return bool(gain / third >= patience.least_gain)


def chosen_length(losses: Sequence[float], has_head: bool) -> int | None:
    """Returns the steps of the whole run, from the loss of each round so far. None while more rounds pay."""
    for rounds in range(1, len(losses) + 1):
        if rounds == _MOST_ROUNDS or not _still_pays(losses[:rounds], _WITH_A_HEAD if has_head else _WITHOUT_A_HEAD):
            return _with_decay(rounds * _ROUND)
    return None


def _with_decay(steps: int) -> int:
    """Returns the length of a run whose rate begins to decay after these steps."""
    return _WARMUP_STEPS + math.ceil((steps - _WARMUP_STEPS) / (1 - WSD_DECAY_SHARE))


class Teaching:
    """It goes on from any checkpoint in the folder `work`, and leaves one there when it is stopped or has ended."""

    def __init__(
        self, task: Adaptation, texts: Texts, devices: Devices, xla: bool, work: str | None, display: Display
    ) -> None:
        self.has_head = task.lesson is not None
        self.work = work
        self.display = display
        shape = task.lesson.shape if task.lesson else Shape.ANY

        def compute(function: Core, examples: Examples) -> dict[str, np.ndarray]:
            return Evaluator(task, devices, 16, xla=False, function=function).outputs(examples)

        if task.lesson and task.lesson.head.hidden:
            task.start_head(shaped_examples(texts, task.max_length, shape), HeadFit(compute, frozenset()))
        config = TrainConfig(
            train_steps=_with_decay(_MOST_ROUNDS * _ROUND),
            train_batch_size=1,
            learning_rate=_RATE_AT_WIDTH_384 * 384 / task.config.d_model,
            warmup_steps=_WARMUP_STEPS,
            decay_method="wsd",
            log_steps=_ROUND,
            save_steps=8 * _ROUND,
            max_save=1,
            xla=xla,
        )
        # The pieces that the prose lacks must stay in step with those that it has, so only these two rows change.
        rows = np.array([task.tokenizer.special.cls, task.tokenizer.special.sep])
        self.loop = Loop(
            task,
            AdaptationData(texts, task.max_length, shape),
            config,
            devices,
            work,
            history=History(work),
            table_rows=rows,
            rate_factor=task.rate_factor,
            precision=task.teacher.dtype_policy.name,
        )
        if work and (checkpoint := next(whole_checkpoints(work), None)):
            self.loop.resume(checkpoint)
            display.say(f"Going on from the {self.steps:,} steps of an earlier try.")
        self.loop.history.resume(self.steps)

    @property
    def steps(self) -> int:
        """Those taken so far."""
        return self.loop.progress.step

    def _find_length(self) -> int:
        """Trains until the length is known. An earlier try may have gone past that, and then it is doubled."""

        def losses() -> list[float]:
            return [line["loss"] for line in self.loop.history.training if line["step"] % _ROUND == 0]

        with watching(self.display, self.steps, None, "Converting") as self.loop.observer:
            while not (length := chosen_length(losses(), self.has_head)):
                self.loop.train_until((self.steps // _ROUND + 1) * _ROUND)
        while length < self.steps:
            length *= 2
        return length

    def teach(self, length: int | None) -> bool:
        """Trains up to this step, or for as long as it pays. Returns whether there was anything left to do."""
        began = self.steps
        length = length or self._find_length()
        require(
            length >= began,
            f"An earlier try has taken {began:,} steps already. Ask for more `train_steps=`, or delete {self.work}.",
        )
        self.loop.set_length(length)
        with watching(self.display, self.steps, length, "Converting") as self.loop.observer:
            self.loop.train_until(length)
        return length > began
