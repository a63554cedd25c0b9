"""The rules that choose a setting from the starting model and the data. A new default is a rule here.

A rule takes the settings and returns new ones. It `suggest`s, so what the user gave wins. `plan` has their order.
The rules for a task's own settings, such as its lengths, are in that task's `choose_settings`.
"""

import dataclasses
import logging
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from xlnet_tf import hardware
from xlnet_tf.config import SIZES, PretrainConfig, TrainConfig, Trait, XLNetConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, names_with
from xlnet_tf.config.jobs import LEAST_ROWS_TO_TUNE, TuningOptions
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.pretraining.legacy_records import read_shape
from xlnet_tf.data.shapes import Compiling
from xlnet_tf.errors import require
from xlnet_tf.runs.start import Resumed, Start
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.facts import Recipe
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.training.devices import Devices
from xlnet_tf.weights import saving, tf1

log = logging.getLogger(__name__)

_RACE = {
    "train_steps": 12000,
    "learning_rate": 2e-5,
    "adam_epsilon": 1e-6,
    "eval_batch_size": 32,
    "max_seq_length": 512,
}
_SCRIPT_2019 = XLNetConfig(
    n_layer=6, d_model=32, n_head=4, d_head=8, d_inner=32, ff_activation="relu", untie_r=False, dropout=0, dropatt=0
)
_SHAPE = ["n_layer", "d_model", "n_head", "d_head", "d_inner", "ff_activation", "untie_r", "n_token", "share_layers"]
_BEHAVIOUR = ["attn_type", "same_length", "clamp_len", "dropout", "dropatt", "init", "init_std", "init_range"]
_MUON_RATE_FACTOR = 6  # over a preset's rate for AdamW; tuned at `mini`
_LORA_RATE_FACTOR = 10
_TOKENS_TO_COMPILE = {False: 5_000, True: 500_000}  # that Base trains on meanwhile: on a CPU, on an accelerator
_BYTES_A_WEIGHT = 20  # in training: itself, two moments, a gradient and the sum of the parts' gradients
# The authors fine-tuned Base at 2e-5, and Large in batches of 32 or more. In smaller ones it often collapses.
_MOST_RATE_OF_RELEASED = 2e-5
_LEAST_BATCH_OF_LARGE = 32
_MOST_STEPS = 20_000  # unless one epoch takes more
_FROM_RANDOM_WEIGHTS = Recipe(batch_size=32, epochs=5, least_steps=1000, most_epochs=100, rate_factor=1)


def follows_2019(settings: Choices) -> bool:
    """A run that names its data or its model as the 2019 scripts did keeps their defaults."""
    return bool(settings["task_name"] or settings["model_config_path"])


def begun_with(settings: Choices, start: Start) -> Choices:
    """A resumed run keeps what was chosen for it, whatever the rules are by now."""
    if not isinstance(start, Resumed):
        return settings
    stored = start.progress.fixed | start.progress.schedule
    names = names_with(Trait.BEGUN_WITH, TrainConfig)
    return settings.pin("model", {name: stored[name] for name in names if name in stored})


def as_in_2019(settings: Choices) -> Choices:
    if not follows_2019(settings):
        return settings.suggest("default", {"lr_layer_decay_rate": 1.0})
    race = _RACE if settings["task_name"] == "race" else {}  # which had a script of its own
    return settings.suggest("default", {"layer_decay_mode": "gradient"} | race)


def recipe(settings: Choices, task: type[Supervised], start: Start) -> Recipe | None:
    """Returns None where the run's length and batch do not depend on its data."""
    if follows_2019(settings):
        return None
    if settings["model_size"]:
        return _FROM_RANDOM_WEIGHTS
    facts = task.facts
    # It has learned from far more rows than the user has, and the usual recipe would make it forget them.
    is_ready = start.source and start.source.config.converted_from and not start.lineage.lists_all_seen
    if facts.recipe_for_ready_models and is_ready and start.settings_for(task):
        return facts.recipe_for_ready_models
    return facts.recipe_for_pairs if facts.recipe_for_pairs and settings["pair"] else facts.recipe


def _is_like_released(model: XLNetConfig, size: str) -> bool:
    """Whether it was pretrained as an XLNet, and is at least as wide as the release of that size."""
    return not model.converted_from and model.d_model >= SIZES[size].config.d_model


def optimizer(settings: Choices, start: Start, recipe: Recipe | None) -> Choices:
    """Chooses the learning rate, and what else a preset, LoRA or Muon brings."""
    is_muon = settings["optimizer"] == "muon"
    if is_muon:
        settings = settings.suggest("default", {"decay_method": "wsd"})
    if settings["lora_rank"]:  # the activations would otherwise take most of the memory that is left
        settings = settings.suggest("default", {"recompute": True})
    if preset := SIZES.get(settings["model_size"]):
        rate = preset.learning_rate * (_MUON_RATE_FACTOR if is_muon else 1)
        return settings.suggest("model", {"learning_rate": rate, "train_batch_size": preset.batch_size})
    factor = _LORA_RATE_FACTOR if settings["lora_rank"] else 1
    if not (start.source and (recipe or start.source.config.converted_from)):
        return settings.suggest("default", {"learning_rate": settings.usual["learning_rate"] * factor})
    # 1e-4 for six layers of width 384. It falls with width and depth: 1e-3 for `tiny`, 4e-5 for Base, 2e-5 for Large.
    model = start.source.config
    rate = min(1e-4 * (384 / model.d_model) * math.sqrt(6 / model.n_layer), 1e-3)
    rate = float(f"{rate * (recipe.rate_factor if recipe else 1):.1g}")
    if _is_like_released(model, "base"):
        rate = min(rate, _MOST_RATE_OF_RELEASED)
    return settings.suggest("model", {"learning_rate": rate * factor})


def fits_head(settings: Choices, start: Start, task: Task) -> bool:
    """Whether the task may fit its head before training: if it is new or has new labels, outside the 2019 way."""
    if not start.source or isinstance(start, Resumed) or follows_2019(settings):
        return False
    return not saving.has_same_outputs(task, start.source.task)


def may_keep_its_start(settings: Choices) -> bool:
    """Whoever chooses how to train, or how to pick a step, gets the result of that."""
    names = (
        "train_steps",
        "epochs",
        "learning_rate",
        "lora_rank",
        "keep_best",
        "patience",
        "best_metric",
        "eval_all_ckpt",
    )
    return not (follows_2019(settings) or any(settings.given.get(name) for name in names))


def tuning(
    settings: Choices, asked: TuningOptions, tunable: Collection[str], rows: int
) -> tuple[Choices, TuningOptions]:
    """Adds what a run that trains fits on its evaluation rows without being asked."""
    if follows_2019(settings) or rows < LEAST_ROWS_TO_TUNE:
        return settings, asked
    calibrates = "calibration_temperature" in tunable and "calibrate" not in settings.pinned
    shares = "label_thresholds" in tunable and not {"tune_thresholds", "predict_threshold"} & settings.pinned
    options = dataclasses.replace(asked, calibrates_unasked=calibrates, shares_threshold=shares)
    return settings.suggest("data", {"calibrate": True} if calibrates else {}), options


def compiling(settings: Choices, devices: Devices, model: XLNetConfig) -> Compiling | None:
    """Compiling and a step both take time by the layer, but only a step by the square of the width."""
    if not settings["xla"]:
        return None
    tokens = _TOKENS_TO_COMPILE[devices.is_accelerator] * (768 / max(model.d_model, 256)) ** 2
    return Compiling(
        tokens, 2 if devices.is_accelerator else 4, settings["train_steps"] * settings["accumulation_steps"]
    )


def for_callbacks(settings: Choices, evaluates: bool, steps_per_epoch: int) -> Choices:
    """Keras callbacks expect to hear of the loss, and of any evaluation, at the end of each epoch."""
    interval = settings["eval_steps"] or min(steps_per_epoch, max(settings["train_steps"] // 3, 1))
    log_steps = max(n for n in range(1, settings["log_steps"] + 1) if interval % n == 0) if evaluates else interval
    return settings.suggest("data", {"log_steps": log_steps} | ({"eval_steps": interval} if evaluates else {}))


def computing(settings: Choices, devices: Devices) -> Choices:
    """Chooses the precision, and whether XLA compiles the step."""
    settings = settings.suggest("default", {"xla": hardware.repays_compiling(devices.kind)})
    precision = {"precision": hardware.choose_precision(settings["precision"], devices.kind)}
    if settings["precision"] == "auto" and devices.kind == "CPU":  # whose default is its fastest
        return settings.without("precision").with_new(precision)
    return settings.settle("default", precision)


def training_precision(settings: Choices, start: Start, model: XLNetConfig) -> str:
    """Chooses what the training steps compute in. All else in the run computes in `settings["precision"]`."""
    if settings.is_given("precision"):
        return settings["precision"]
    if isinstance(start, Resumed):
        if (
            start.progress.precision == "mixed_bfloat16"
            and start.devices.kind == "CPU"
            and not hardware.cpu_has_bfloat16()
        ):
            log.warning('This run trains in bfloat16, which is slow on this CPU. Go on with `precision="float32"`.')
        return start.progress.precision
    has_2019_defaults = follows_2019(settings) or not (start.source or settings["model_size"])
    if has_2019_defaults:
        return "float32"
    return hardware.training_precision(start.devices.kind, model.d_model, settings["xla"])


def objective(settings: Choices, start: Start) -> Choices:
    """Chooses pretraining's objective and lengths."""
    stored = start.settings_for(Pretraining)
    if preset := SIZES.get(settings["model_size"]):
        settings = settings.suggest("model", {"seq_len": preset.seq_len, "weight_decay": 0.01, "adam_epsilon": 1e-6})
    if "seq_len" in stored:
        changed = {name for name, value in settings.given.items() if stored.get(name, value) != value}
        derived_again = {"eval_mem_len"} if "mem_len" in changed else set()
        if changed & {"objective", "seq_len", "mask_alpha", "mask_beta"}:
            derived_again |= {"reuse_len", "mem_len", "eval_mem_len", "perm_size", "num_predict"}
        kept = (stored.keys() & field_names(PretrainConfig)) - derived_again
        settings = settings.suggest("model", {name: stored[name] for name in kept})
    elif not (preset or start.source):
        settings = settings.suggest("default", {"mem_len": 0})  # as the 2019 script has it
    if settings["record_info_dir"]:
        settings = settings.suggest("data", read_shape(settings["record_info_dir"], settings.given))
    attn_type = "uni" if settings["objective"] == "causal" else "bi"
    require(settings["attn_type"] in (None, attn_type), f"The {settings['objective']} objective fixes `attn_type=`.")
    return settings.suggest("default", {"attn_type": attn_type}).completed(settings.section(PretrainConfig))


def _named_shape(settings: Choices) -> XLNetConfig | None:
    if settings["model_size"]:
        return SIZES[settings["model_size"]].config
    if settings["model_config_path"] and not settings["init_checkpoint"]:
        return tf1.read_config(settings["model_config_path"])
    return None


def _shape(settings: Choices, start: Start, tokenizer: Tokenizer | None) -> XLNetConfig:
    """Returns the source's config, or else the named one with the sizes that the user changes."""
    changes: dict[str, Any] = {name: settings[name] for name in _SHAPE if settings.is_given(name)}
    if settings["embedding_size"]:
        changes["d_embed"] = settings["embedding_size"]
    named = _named_shape(settings)
    if isinstance(start, Resumed) and named:  # so that the checkpoint is checked against it
        sizes = {name: getattr(named, name) for name in _SHAPE if name != "n_token"}
        return dataclasses.replace(start.source.config, **sizes | changes)
    if start.source:
        base = start.source.config
        wrong = [f"{name} is {getattr(base, name)}" for name, value in changes.items() if value != getattr(base, name)]
        require(not wrong, f"The settings differ from {start.source.origin}, where {', '.join(wrong)}. Leave them out.")
        return base
    base = named or _SCRIPT_2019
    if tokenizer:
        rows = changes.setdefault("n_token", base.n_token if settings["model_config_path"] else len(tokenizer))
        require(len(tokenizer) <= rows, f"The vocabulary's {len(tokenizer):,} pieces exceed n_token {rows}.")
    return dataclasses.replace(base, **changes)


def backbone(settings: Choices, start: Start, tokenizer: Tokenizer | None, *own: str) -> tuple[Choices, XLNetConfig]:
    """Chooses the backbone's config. The settings named in `own` are the run's, and never the starting model's."""
    shape = _shape(settings, start, tokenizer)
    settings = settings.suggest(
        "model", {name: getattr(shape, name) for name in _SHAPE + _BEHAVIOUR if name not in own}
    )
    if tokenizer and start.source:
        settings = settings.suggest("model", tokenizer.settings)
    return settings, dataclasses.replace(shape, **{name: settings[name] for name in _BEHAVIOUR})


def _gigabytes_for_activations(model: XLNetConfig, devices: Devices) -> float:
    """A GPU gives half of what the weights, their gradients and Adam's moments leave."""
    if not devices.is_accelerator:
        return 2
    memory = hardware.gpu_memory() if devices.kind == "GPU" else 0
    in_a_layer = 5 * model.n_head * model.d_head + 2 * model.d_inner  # five projections, and the feed-forward block
    taken = _BYTES_A_WEIGHT * model.d_model * (model.n_token + model.n_layer * in_a_layer)
    return max((memory - taken) / 2e9, 4)


def _parts_that_fit(task: Supervised, examples: Examples, rows: int, devices: Devices) -> int:
    """Returns the fewest parts in which one device can take this many rows. Long documents bound their own memory."""
    width = min(np.percentile(examples.lengths, 90), task.max_length)
    room = lengths.tokens_that_fit(task.config, width) * _gigabytes_for_activations(task.config, devices) / 2
    for_backbone = 1 if task.long_documents else math.ceil(rows * (examples.group or 1) * width / max(room, 1))
    return max(for_backbone, math.ceil(rows / (task.most_rows or rows or 1)))


def batch(settings: Choices, devices: Devices, recipe: Recipe | None, task: Supervised, examples: Examples) -> Choices:
    """Chooses the batch, and the parts that it is accumulated in, which change no result."""
    cores = 1 if devices.static_shapes else settings["num_core_per_host"] or 1
    if recipe:
        size = recipe.batch_size * (2 if len(examples) >= 20_000 and not settings["model_size"] else 1)
        if _is_like_released(task.config, "large"):
            size = max(size, _LEAST_BATCH_OF_LARGE)
        multiple = devices.replicas * settings["accumulation_steps"]
        settings = settings.suggest("data", {"train_batch_size": math.ceil(size / multiple) * multiple})
    # The 2019 fine-tuning scripts gave each GPU a whole batch.
    is_per_core = settings.is_given("train_batch_size") or "train_batch_size" not in settings.pinned
    if cores > 1 and is_per_core:
        settings = settings.settle("default", {"train_batch_size": settings["train_batch_size"] * cores})
    share, left = divmod(settings["train_batch_size"], devices.replicas)
    least = math.ceil(cores / devices.replicas)
    if recipe:
        least = max(least, _parts_that_fit(task, examples, share, devices))
    if least > 1 and not left:
        parts = next(n for n in range(min(least, share), share + 1) if share % n == 0)
        settings = settings.suggest("data", {"accumulation_steps": parts})
    if cores > 1:
        log.info(
            f"As in 2019, `num_core_per_host={cores}` multiplies the batch: {settings['train_batch_size']} rows a "
            f"step, in {settings['accumulation_steps']} accumulated parts on {devices.describe()}."
        )
    return settings


def schedule(settings: Choices, recipe: Recipe | None, task: Task, steps_per_epoch: int, metric: str) -> Choices:
    """Chooses the run's length and its warm-up; and if it keeps its best step, how and how often that is judged."""
    if recipe:
        least_steps = max(recipe.least_steps, recipe.least_steps_a_label * len(task.labels))
        epochs = min(max(recipe.epochs, math.ceil(least_steps / steps_per_epoch)), recipe.most_epochs)
        epochs = min(epochs, max(_MOST_STEPS // steps_per_epoch, 1))
        settings = settings.suggest("data", {"train_steps": epochs * steps_per_epoch})
    if settings["epochs"]:
        settings = settings.settle("data", {"train_steps": math.ceil(settings["epochs"] * steps_per_epoch)})
    steps = settings["train_steps"]
    if recipe:  # so that a short run has a curve too
        settings = settings.suggest("data", {"log_steps": min(settings.usual["log_steps"], max(steps // 10, 1))})
    if recipe or settings["model_size"] or task.config.converted_from:
        settings = settings.suggest("data", {"warmup_steps": min(steps // 10, 10000)})
    if settings.section(TrainConfig).keeps_best:
        interval = settings["eval_steps"] or max(1, min(steps_per_epoch, steps // 5))
        settings = settings.suggest("default", {"best_metric": metric}).settle("data", {"eval_steps": interval})
    return settings
