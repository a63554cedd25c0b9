"""The model that a job starts from: its config, its tokenizer and its weights."""

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import keras
import numpy as np

from xlnet_tf import hardware
from xlnet_tf.config import SIZES, XLNetConfig
from xlnet_tf.errors import require
from xlnet_tf.runs.job import Job
from xlnet_tf.serving import export
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.weights import folder, saving, tf1

T = TypeVar("T", bound=Task)

_SHAPE = ["n_layer", "d_model", "n_head", "d_head", "d_inner", "ff_activation", "untie_r", "n_token", "share_layers"]
_BEHAVIOUR = ["attn_type", "same_length", "clamp_len", "dropout", "dropatt", "init", "init_std", "init_range"]


def _given(job: Job, names: Iterable[str]) -> dict[str, Any]:
    return {name: job.spec.given[name] for name in names if name in job.spec.given}


def choose_config(job: Job, fallback: XLNetConfig | None = None, **changes: Any) -> XLNetConfig:
    """The source's or the preset's, with what the user changes."""
    options, shape = job.spec.model, _given(job, _SHAPE)
    if options.embedding_size:
        shape["d_embed"] = options.embedding_size
    if job.source:
        base = job.source.config
        wrong = [f"{name} is {getattr(base, name)}" for name in shape if shape[name] != getattr(base, name)]
        require(not wrong, f"The settings differ from {job.source.origin}, where {', '.join(wrong)}. Leave them out.")
    elif options.model_size:
        base = SIZES[options.model_size].config
    elif options.model_config_path:
        base = tf1.read_config(options.model_config_path)
    else:
        require(
            fallback,
            "Say where to start: `init_checkpoint=` for a pretrained model, or `model_size=` for random weights.",
        )
        base = fallback or XLNetConfig()
    return dataclasses.replace(base, **changes | shape | _given(job, _BEHAVIOUR))


def fine_tuning_config(job: Job) -> XLNetConfig:
    """Dropout belongs to the run, not to the model that it starts from."""
    if job.spec.job.do_train and not job.checkpoint:
        return choose_config(job, dropout=job.spec.values["dropout"], dropatt=job.spec.values["dropatt"])
    return choose_config(job)


def choose_tokenizer(job: Job, texts: Callable[[], Iterable[str]] | None = None, **cleaning: bool) -> Tokenizer | None:
    """The source's, the named one or the resumed run's. Failing those, one is trained from `texts`."""
    options, cleaning = job.spec.model, cleaning | _given(job, ("uncased", "keep_accents"))
    if job.source:
        return job.source.tokenizer(**cleaning)
    if options.spiece_model_file:
        return Tokenizer(options.spiece_model_file, **cleaning)
    if job.checkpoint:
        return folder.open_folder(job.checkpoint).tokenizer(**cleaning)
    size = options.vocab_size or SIZES[options.model_size or "mini"].vocab_size
    return train_vocabulary(texts(), size, **cleaning) if texts else None


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras seeds its initializers through the global generators, which belong to the caller."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def build_task(job: Job, cls: type[T], config: XLNetConfig, tokenizer: Tokenizer | None, settings: Any) -> T:
    spec, options = job.spec, job.spec.model
    if tokenizer and not job.source:
        fixed = config.n_token if options.model_config_path or "n_token" in spec.given else None
        require(
            len(tokenizer) <= (fixed or math.inf), f"The vocabulary's {len(tokenizer):,} pieces exceed n_token {fixed}."
        )
        config = dataclasses.replace(config, n_token=fixed or len(tokenizer))
    precision = "mixed_bfloat16" if options.use_bfloat16 else options.precision
    precision = hardware.choose_precision(precision, job.devices.kind)
    with _seeded(spec.training.seed), job.devices.strategy.scope():
        task = cls(config, tokenizer, settings, precision=precision, recompute=options.recompute)
    if spec.job.export_dir:
        export.check(task, spec.export)
    if job.source and not job.checkpoint:
        saving.load(task, job.source, may_be_fresh=spec.job.do_train)
    return task
