"""What the three scripts share: from flags to devices, a starting model, a training run and an export."""

import contextlib
import dataclasses
import errno
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.cli.watch import watching
from xlnet_tf.config import SIZES, TrainConfig, XLNetConfig, from_mapping
from xlnet_tf.data.batching import Data, Examples, Shuffled
from xlnet_tf.errors import require
from xlnet_tf.serving import export
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.training import checkpoints
from xlnet_tf.training.devices import DeviceConfig, connect
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.step import micro_batches
from xlnet_tf.weights import folder, tf1
from xlnet_tf.weights.model_dir import MODEL
from xlnet_tf.weights.source import Source
from xlnet_tf.weights.sources import model_in, open_source

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Task)

_SHAPE = ["n_layer", "d_model", "n_head", "d_head", "d_inner", "ff_activation", "untie_r", "n_token", "share_layers"]
_BEHAVIOUR = ["attn_type", "same_length", "clamp_len", "dropout", "dropatt", "init", "init_std", "init_range"]


class Job(contextlib.ExitStack):
    """Holds the lock on `model_dir` while it lasts. `head` names the head to take from a 2019 checkpoint."""

    def __init__(self, flags: Flags, head: str | None = None) -> None:
        super().__init__()
        self.flags, self.head = flags, head
        self.checkpoint: str | None = None
        require(not (flags.init_checkpoint and flags.model_size), "Give --init_checkpoint or --model_size, not both.")
        require(flags.epochs is None or 0 < flags.epochs < math.inf, "--epochs must be above 0.")
        require(flags.model_dir or not flags.do_train, "Training needs a --model_dir to write to.")
        require((flags.num_core_per_host or 1) > 0, "--num_core_per_host must be at least 1.")
        for name in ("model_dir", "export_dir", "predict_dir"):
            path = flags.values.get(name)
            require(not path or files.gfile.isdir(path) or not files.gfile.exists(path), f"--{name} {path} is a file.")
        self.devices = connect(from_mapping(DeviceConfig, flags.values | {"most_gpus": flags.num_core_per_host}))

    def __enter__(self) -> "Job":
        flags = self.flags
        try:
            if flags.do_train:
                require(
                    not tf1.find_prefixes(flags.model_dir),
                    f"{flags.model_dir} holds 2019 checkpoints. To train on from them, pass it as --init_checkpoint, "
                    "with a new --model_dir.",
                )
                if self.devices.is_chief:
                    self.enter_context(checkpoints.locked(flags.model_dir))
                folder.check_replaceable(os.path.join(flags.model_dir, MODEL))
                self.checkpoint = checkpoints.newest(flags.model_dir)
                require(
                    self.checkpoint or not folder.is_folder(os.path.join(flags.model_dir, MODEL)),
                    f"{flags.model_dir} has a model but no checkpoint to resume from, and training would replace it. "
                    "Choose a new --model_dir; to train on from that model, pass it as --init_checkpoint.",
                )
            self.source = self._find_source()
        except BaseException:
            self.close()
            raise
        return self

    def open(self, location: str) -> Source:
        flags = self.flags
        return open_source(
            location, config_path=flags.model_config_path, vocabulary_path=flags.spiece_model_file, head=self.head
        )

    def _find_source(self) -> Source | None:
        flags = self.flags
        if flags.do_train:
            location = flags.init_checkpoint
            if self.checkpoint and not (flags.model_size or flags.model_config_path):
                # The checkpoint says all that its source did, which may be gone or far away by now.
                location = self.checkpoint
            return self.open(location) if location else None
        location = flags.predict_ckpt or (flags.model_dir and model_in(flags.model_dir)) or flags.init_checkpoint
        nothing = f"{flags.model_dir} holds no model. " if flags.model_dir else ""
        require(location, f"{nothing}Give a trained --model_dir or an --init_checkpoint, or pass --do_train.")
        return self.open(location)

    def config(self, fallback: XLNetConfig | None = None, **changes: Any) -> XLNetConfig:
        """The source's or the preset's, with what the flags change."""
        flags = self.flags
        shape = {name: flags.given[name] for name in _SHAPE if name in flags.given}
        shape |= {"d_embed": flags.embedding_size} if flags.embedding_size else {}
        if self.source:
            base = self.source.config
            wrong = [f"{name} is {getattr(base, name)}" for name in shape if shape[name] != getattr(base, name)]
            require(not wrong, f"The flags differ from {self.source.origin}, where {', '.join(wrong)}. Leave them out.")
        elif flags.model_size:
            base = SIZES[flags.model_size].config
        elif flags.model_config_path:
            base = tf1.read_config(flags.model_config_path)
        else:
            require(
                fallback,
                "Say where to start: --init_checkpoint for a pretrained model, or --model_size for random weights.",
            )
            base = fallback or XLNetConfig()
        changes |= shape | {name: flags.given[name] for name in _BEHAVIOUR if name in flags.given}
        return dataclasses.replace(base, **changes)

    def tokenizer(self, texts: Callable[[], Iterable[str]] | None = None) -> Tokenizer | None:
        """The source's, the named one or the resumed run's. Failing those, one is trained from `texts`."""
        flags = self.flags
        text = {name: flags.given[name] for name in ("uncased", "keep_accents") if name in flags.given}
        if self.source:
            return self.source.tokenizer(**text)
        if flags.spiece_model_file:
            return Tokenizer(flags.spiece_model_file, **text)
        if self.checkpoint:
            return folder.open_folder(self.checkpoint).tokenizer(**text)
        size = flags.vocab_size or SIZES[flags.model_size or "mini"].vocab_size
        return train_vocabulary(texts(), size, **text) if texts else None

    def build(self, cls: type[T], config: XLNetConfig, tokenizer: Tokenizer | None, settings: Any) -> T:
        flags = self.flags
        if tokenizer and not self.source:
            fixed = flags.n_token or (flags.model_config_path and config.n_token)
            require(
                len(tokenizer) <= (fixed or math.inf),
                f"The vocabulary's {len(tokenizer):,} pieces exceed n_token {fixed}.",
            )
            config = dataclasses.replace(config, n_token=fixed or len(tokenizer))
        require(0 <= flags.seed < 2**31, f"--seed must be from 0 to {2**31 - 1}.")
        keras.utils.set_random_seed(flags.seed)
        precision = "mixed_bfloat16" if flags.use_bfloat16 else flags.precision
        with self.devices.strategy.scope():
            task = cls(config, tokenizer, settings, precision=precision, recompute=flags.recompute)
        if self.source and not self.checkpoint:
            task.load(self.source, may_be_fresh=bool(flags.do_train))
        return task

    def fine_tuning_config(self) -> XLNetConfig:
        """Dropout belongs to the run, not to the model that it starts from."""
        flags, changes = self.flags, {}
        if flags.do_train and not self.checkpoint:
            changes = {"dropout": flags.dropout, "dropatt": flags.dropatt}
        return self.config(**changes)

    def settle_batch(self, fine_tuning: bool) -> int:
        """The global batch size, which the data must know before training starts."""
        flags, replicas = self.flags, self.devices.replicas
        if flags.model_size:
            size = SIZES[flags.model_size]
            flags.default_to(learning_rate=size.learning_rate, train_batch_size=size.batch_size)
        require(flags.train_batch_size >= 1, f"--train_batch_size must be at least 1, not {flags.train_batch_size}.")
        cores = flags.num_core_per_host or 1
        if fine_tuning and cores > 1 and not self.devices.static_shapes:
            batch = flags.train_batch_size * cores
            if "accumulation_steps" not in flags.given and batch % replicas == 0:
                share = batch // replicas
                parts = next(n for n in range(-(-cores // replicas), share + 1) if share % n == 0)
                flags.set(accumulation_steps=parts)
            log.info(
                f"As in 2019, --num_core_per_host={cores} multiplies the batch: {batch} rows a step, in "
                f"{flags.accumulation_steps} accumulated parts on {self.devices.describe()}."
            )
            flags.set(train_batch_size=batch)
        return flags.train_batch_size

    def shuffled(self, task: Task, examples: Examples) -> Shuffled:
        size = self.settle_batch(True)
        parts = micro_batches(size, self.flags.accumulation_steps, self.devices)
        return task.training_data(examples, size, self.flags.seed, None if self.devices.static_shapes else parts)

    def train(
        self,
        task: Task,
        data: Data,
        steps_per_epoch: int,
        evaluate: Callable[[], dict[str, float]] | None,
        metric: str = "",
    ) -> Loop:
        """`metric` is the task's own. Pretraining has none, and is evaluated before its first step too."""
        flags = self.flags
        steps = math.ceil(flags.epochs * steps_per_epoch) if flags.epochs else flags.train_steps
        if flags.model_size:
            flags.default_to(warmup_steps=min(steps // 10, 10000))
        best = bool(flags.keep_best or flags.patience or flags.best_metric)
        require(
            evaluate or not (best or flags.eval_steps), "Evaluating while training needs --do_eval, and data for it."
        )
        changes = {
            "train_steps": steps,
            "best_metric": (flags.best_metric or metric) if best else "",
            "eval_steps": flags.eval_steps or (max(1, min(steps_per_epoch, steps // 5)) if best else 0),
            "iterations": flags.iterations if self.devices.static_shapes else 1,
        }
        config = from_mapping(TrainConfig, flags.values | changes)
        loop = Loop(task, data, config, self.devices, flags.model_dir, evaluate)
        if flags.init_checkpoint:
            loop.progress.fixed["init_checkpoint"] = flags.init_checkpoint.rstrip("/")
        if self.checkpoint:
            loop.resume(self.checkpoint)
        elif metric and self.source and task.config.d_model < 512 and "learning_rate" not in flags.given:
            log.warning(
                f"The default rate, {config.learning_rate:g}, suits XLNet-Base. A model this small wants about 5e-4."
            )
        if loop.progress.step < steps:
            size = sum(math.prod(weight.shape) for weight in loop.step.optimizer.weights.values())
            log.info(
                f"Training {size:,} weights on {self.devices.describe()}: {steps:,} steps of {config.train_batch_size} "
                f"({steps / steps_per_epoch:,.2f} epochs) at rate {config.learning_rate:g}."
                + " The first step is compiled, which takes a while."
                * config.xla
            )
        with watching(loop.progress.step, steps) as loop.observer:
            loop.run(evaluate_first=not metric)
        log.info(f"The model is in {os.path.join(flags.model_dir, MODEL)}.")
        return loop

    @contextlib.contextmanager
    def engine(self, task: Task, batch_size: int, title: str) -> Iterator[Evaluator]:
        with console.bar(title) as update:
            yield Evaluator(task, self.devices, batch_size, update)

    def predict_dir(self) -> str:
        path = self.flags.predict_dir or self.flags.model_dir
        require(path, "--do_predict needs a --predict_dir to write to.")
        return path

    def report(self, results: dict[str, Any], notes: dict[str, str] | None = None) -> None:
        if self.devices.is_chief:
            console.show_results(results, notes)
            self.write_beside_model("eval_results.json", lambda path: files.write_json(path, results))

    def write_beside_model(self, name: str, write: Callable[[str], None]) -> str | None:
        """A model_dir that is only read from may well be read-only."""
        home = self.flags.model_dir or self.flags.predict_dir
        if not (home and self.devices.is_chief):
            return None
        try:
            write(path := os.path.join(home, name))
        except (OSError, tf.errors.PermissionDeniedError) as error:
            if getattr(error, "errno", errno.EACCES) not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            log.warning(f"{home} is read-only, so {name} was not written.")
            return None
        return path

    def export(self, task: Task) -> None:
        flags = self.flags
        if flags.export_dir and self.devices.is_chief:
            export.export(task.plain_copy(), flags.export_dir, flags.export_inputs, flags.export_xla)
