"""The model that a job starts from: its config, its tokenizer and its weights."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import keras

from xlnet_tf import hardware
from xlnet_tf.cli.job import Job
from xlnet_tf.config import SIZES, XLNetConfig
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.weights import folder, tf1

T = TypeVar("T", bound=Task)

_SHAPE = ["n_layer", "d_model", "n_head", "d_head", "d_inner", "ff_activation", "untie_r", "n_token", "share_layers"]
_BEHAVIOUR = ["attn_type", "same_length", "clamp_len", "dropout", "dropatt", "init", "init_std", "init_range"]


def choose_config(job: Job, fallback: XLNetConfig | None = None, **changes: Any) -> XLNetConfig:
    """The source's or the preset's, with what the flags change."""
    flags = job.flags
    shape = {name: flags.given[name] for name in _SHAPE if name in flags.given}
    shape |= {"d_embed": flags.embedding_size} if flags.embedding_size else {}
    if job.source:
        base = job.source.config
        wrong = [f"{name} is {getattr(base, name)}" for name in shape if shape[name] != getattr(base, name)]
        require(not wrong, f"The flags differ from {job.source.origin}, where {', '.join(wrong)}. Leave them out.")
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


def choose_tokenizer(job: Job, texts: Callable[[], Iterable[str]] | None = None) -> Tokenizer | None:
    """The source's, the named one or the resumed run's. Failing those, one is trained from `texts`."""
    flags = job.flags
    text = {name: flags.given[name] for name in ("uncased", "keep_accents") if name in flags.given}
    if job.source:
        return job.source.tokenizer(**text)
    if flags.spiece_model_file:
        return Tokenizer(flags.spiece_model_file, **text)
    if job.checkpoint:
        return folder.open_folder(job.checkpoint).tokenizer(**text)
    size = flags.vocab_size or SIZES[flags.model_size or "mini"].vocab_size
    return train_vocabulary(texts(), size, **text) if texts else None


def build_task(job: Job, cls: type[T], config: XLNetConfig, tokenizer: Tokenizer | None, settings: Any) -> T:
    flags = job.flags
    if tokenizer and not job.source:
        fixed = flags.n_token or (flags.model_config_path and config.n_token)
        require(
            len(tokenizer) <= (fixed or math.inf),
            f"The vocabulary's {len(tokenizer):,} pieces exceed n_token {fixed}.",
        )
        config = dataclasses.replace(config, n_token=fixed or len(tokenizer))
    require(0 <= flags.seed < 2**31, f"--seed must be from 0 to {2**31 - 1}.")
    keras.utils.set_random_seed(flags.seed)
    precision = hardware.choose_precision("mixed_bfloat16" if flags.use_bfloat16 else flags.precision, job.devices.kind)
    with job.devices.strategy.scope():
        task = cls(config, tokenizer, settings, precision=precision, recompute=flags.recompute)
    if job.source and not job.checkpoint:
        task.load(job.source, may_be_fresh=bool(flags.do_train))
    return task


def fine_tuning_config(job: Job) -> XLNetConfig:
    """Dropout belongs to the run, not to the model that it starts from."""
    flags, changes = job.flags, {}
    if flags.do_train and not job.checkpoint:
        changes = {"dropout": flags.dropout, "dropatt": flags.dropatt}
    return choose_config(job, **changes)
