"""The rules that choose a setting from the starting model and the data. A new default is a rule here.

A rule takes the settings and returns new ones. It `suggest`s, so what the user gave wins. `plan` has their order.
"""

import dataclasses
import heapq
import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf import hardware
from xlnet_tf.config import SIZES, PretrainConfig, TrainConfig, XLNetConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, split_list
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.pretraining.legacy_records import read_shape
from xlnet_tf.data.readers.labels import label_numbers
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.shapes import Compiling
from xlnet_tf.errors import require
from xlnet_tf.runs.start import Start
from xlnet_tf.tasks.base import Embeds, Task
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.language.completion import Completion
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
_BEGUN_WITH = (
    "train_steps",
    "train_batch_size",
    "learning_rate",
    "warmup_steps",
    "lr_layer_decay_rate",
    "layer_decay_mode",
)
_TOKENS_TO_COMPILE = {False: 5_000, True: 500_000}  # that Base trains on meanwhile: on a CPU, on an accelerator
_SHORTEST = 128  # tokens that a model reads at least, since later texts may be longer than its training texts
_LONGEST = 512
_MOST_STEPS = 20_000  # unless one epoch takes more
_MOST_ACTIVATIONS = 2048 * 12 * 768  # tokens x layers x width that a device takes at once: 2,048 tokens of Base


class Recipe(NamedTuple):
    """A small set gets more epochs, to reach `least_steps`; but no more than `most_epochs`."""

    batch_size: int
    epochs: int
    least_steps: int
    most_epochs: int
    rate_factor: float


_FOR_TEXTS = Recipe(batch_size=16, epochs=3, least_steps=100, most_epochs=10, rate_factor=1)
_FOR_PAIRS = Recipe(batch_size=8, epochs=3, least_steps=200, most_epochs=10, rate_factor=0.7)
_FOR_TOKENS = Recipe(batch_size=8, epochs=3, least_steps=500, most_epochs=20, rate_factor=2)
_FOR_EMBEDDINGS = Recipe(batch_size=32, epochs=2, least_steps=50, most_epochs=5, rate_factor=0.5)
_FROM_RANDOM_WEIGHTS = Recipe(batch_size=32, epochs=5, least_steps=1000, most_epochs=100, rate_factor=1)


def follows_2019(settings: Choices) -> bool:
    """A run that names its data or its model as the 2019 scripts did keeps their defaults."""
    return bool(settings["task_name"] or settings["model_config_path"])


def begun_with(settings: Choices, start: Start) -> Choices:
    """A resumed run keeps what was chosen for it, whatever the rules are by now."""
    stored = start.progress.fixed | start.progress.schedule if start.progress else {}
    return settings.pin("model", {name: stored[name] for name in _BEGUN_WITH if name in stored})


def as_in_2019(settings: Choices) -> Choices:
    if not follows_2019(settings):
        return settings.suggest("default", {"lr_layer_decay_rate": 1.0})
    race = _RACE if settings["task_name"] == "race" else {}  # which had a script of its own
    return settings.suggest("default", {"layer_decay_mode": "gradient"} | race)


def recipe(settings: Choices, task: type[Task]) -> Recipe | None:
    """None where the run's length and batch do not depend on its data."""
    if follows_2019(settings) or not issubclass(task, Supervised):
        return None
    if settings["model_size"]:
        return _FROM_RANDOM_WEIGHTS
    if issubclass(task, Embeds):
        return _FOR_EMBEDDINGS
    if not issubclass(task, Labelling):
        return _FOR_TOKENS
    return _FOR_PAIRS if _compares_texts(settings) else _FOR_TEXTS


def optimizer(settings: Choices, start: Start, recipe: Recipe | None) -> Choices:
    """The learning rate, and what else a preset, LoRA or Muon brings."""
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
    return settings.suggest(
        "model", {"learning_rate": float(f"{rate * (recipe.rate_factor if recipe else 1):.1g}") * factor}
    )


def _compares_texts(settings: Choices) -> bool:
    """A pair's label, or an option's, is about how two texts relate, which a frozen backbone's mean does not show."""
    return bool(settings["pair"]) or "max_qa_length" in settings.values


def pooling(settings: Choices, start: Start) -> Choices:
    """The mean, which means something before any training; unless the model has learned to use <cls>, or must."""
    stored = start.source.task if start.source else {}
    if "summary_type" not in settings.values or settings.origins["summary_type"] != "default":
        return settings
    if start.source and any(name.startswith("summary/") for name in start.source.tensors):
        return settings.suggest("model", {"summary_type": stored.get("summary_type", "last")})
    if start.source and _compares_texts(settings):
        return settings.suggest("data", {"summary_type": "last"})
    return settings.suggest("model", {"summary_type": "last" if stored.get("pooling") == "cls" else "mean"})


def _most_tokens(tokenizer: Tokenizer, rows: Iterable[Sequence[str]]) -> int:
    """Of any row's texts together. Only the rows with the most bytes are tokenized."""
    longest = heapq.nlargest(200, rows, key=lambda texts: sum(len(text.encode(errors="replace")) for text in texts))
    return max(map(len, tokenizer.encode(" ".join(texts)[: 20 * _LONGEST] for texts in longest)))


def completion_room(settings: Choices) -> Choices:
    """A given length of completions leaves room for a prompt, until the data or the model says how much."""
    if "max_completion_length" not in settings.given or follows_2019(settings):
        return settings
    return settings.suggest("default", {"max_seq_length": settings["max_completion_length"] + _SHORTEST})


def kept_part(settings: Choices, rows: Records) -> Choices:
    """A chat, or a prompt of several columns, has its instructions first and what must be answered last."""
    has_parts = any(rows.extras.get("chat", ())) or len(split_list(rows.columns.get("text", ""))) > 1
    is_open = rows.labels_are_texts and settings.origins["keep"] == "default"
    return settings.suggest("data", {"keep": "both"}) if is_open and has_parts else settings


def _lengthened(settings: Choices, name: str, length: int) -> Choices:
    """A length that the starting model was trained with only grows."""
    is_enough = settings.origins[name] == "model" and settings[name] >= length
    return settings if is_enough else settings.suggest("data", {name: length})


def lengths(settings: Choices, task: type[Task], tokenizer: Tokenizer, rows: Records) -> Choices:
    """Long enough for every training text, up to 512 tokens. Short texts are packed, so they pay nothing for it."""
    reads_in_windows = task.per_token or "doc_stride" in settings.values or settings["long_documents"]
    was_made_short = settings.origins["max_seq_length"] == "model" and settings["max_seq_length"] < _SHORTEST
    if reads_in_windows or was_made_short:
        return settings
    # A multiple-choice question is read with one option at a time, and each text of a pair to embed alone.
    columns = [[x if isinstance(x, str) else max(x, key=len) for x in texts] for texts in rows.inputs.values()]
    sequences = zip(itertools.chain(*columns)) if issubclass(task, Embeds) else zip(*columns, strict=True)
    needed = _most_tokens(tokenizer, sequences) + 3
    longest = _LONGEST
    if "options" in rows.inputs:
        by_input = dict(zip(rows.inputs, columns, strict=True))
        asked = _most_tokens(tokenizer, zip(by_input["question"], by_input["options"], strict=True))
        settings = _lengthened(settings, "max_qa_length", min(max(asked, _SHORTEST), _LONGEST - _SHORTEST))
    if rows.labels_are_texts and rows.labels:
        room = min(settings.given.get("max_seq_length", _LONGEST) // 2, _most_tokens(tokenizer, zip(rows.labels)) + 1)
        settings = _lengthened(settings, "max_completion_length", max(room, settings.usual["max_completion_length"]))
        needed += settings["max_completion_length"]
        longest = max(longest, settings["max_completion_length"] + _SHORTEST)
    return _lengthened(settings, "max_seq_length", min(max(math.ceil(needed / 64) * 64, _SHORTEST), longest))


def stride(settings: Choices, start: Start) -> Choices:
    """Windows overlap even beside the longest question, so that an answer at one's edge lies inside the next."""
    is_stored = settings.origins.get("doc_stride") == "model" and "max_seq_length" not in settings.given
    if "doc_stride" not in settings.values or start.progress or (is_stored and not settings["do_train"]):
        return settings
    space = settings["max_seq_length"] - 3
    room = space - min(settings["max_query_length"], space * 3 // 4)
    most = max(room * 3 // 4, 1)
    return settings.suggest("default", {"doc_stride": most}) if most < settings["doc_stride"] else settings


def target_units(settings: Choices, rows: Records) -> Choices:
    """A regression's targets are standardised, unless they are near enough to the model's units as they are."""
    if "target_scale" not in settings.values:
        return settings
    targets = label_numbers(rows.labels or (), rows.table.where).astype(float)
    standard = (targets - settings["target_mean"]) / settings["target_scale"]
    if abs(standard.mean()) <= 5 and 0.3 <= standard.std() <= 3:
        return settings
    return settings.suggest("data", {"target_mean": float(targets.mean()), "target_scale": float(targets.std()) or 1.0})


def starts_from_prior(settings: Choices, start: Start, task: Task) -> bool:
    """Whether a new head on a pretrained backbone starts at the best constant answer."""
    if not (start.source and isinstance(task, Labelling)) or start.progress or follows_2019(settings):
        return False
    return task.can_be_distilled and not saving.keeps_outputs(task, start.source)


def starts_from_probe(settings: Choices, start: Start, task: Task) -> bool:
    """Whether it goes further, to a linear model of the pooled states."""
    is_plain = settings["use_summ_proj"] and settings["summary_type"] != "attn" and not settings["long_documents"]
    return is_plain and not _compares_texts(settings) and starts_from_prior(settings, start, task)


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
    """The precision, and whether XLA compiles the step."""
    settings = settings.suggest("default", {"xla": hardware.repays_compiling(devices.kind)})
    return settings.settle("default", {"precision": hardware.choose_precision(settings["precision"], devices.kind)})


def objective(settings: Choices, start: Start) -> Choices:
    """Pretraining's objective and lengths."""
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


def backbone(settings: Choices, start: Start, tokenizer: Tokenizer | None, *own: str) -> tuple[Choices, XLNetConfig]:
    """The source's config or the named one, with what the user changes and with the run's `own` settings."""
    given = settings.given
    changes: dict[str, Any] = {name: given[name] for name in _SHAPE if name in given}
    if settings["embedding_size"]:
        changes["d_embed"] = settings["embedding_size"]
    named = None
    if settings["model_size"]:
        named = SIZES[settings["model_size"]].config
    elif settings["model_config_path"] and not settings["init_checkpoint"]:
        named = tf1.read_config(settings["model_config_path"])
    base = start.source.config if start.source else named or _SCRIPT_2019
    if start.progress and named:  # so that the checkpoint is checked against it
        changes = {name: getattr(named, name) for name in _SHAPE if name != "n_token"} | changes
    elif start.source:
        wrong = [f"{name} is {getattr(base, name)}" for name, value in changes.items() if value != getattr(base, name)]
        require(not wrong, f"The settings differ from {start.source.origin}, where {', '.join(wrong)}. Leave them out.")
    elif tokenizer:
        rows = changes.setdefault("n_token", base.n_token if settings["model_config_path"] else len(tokenizer))
        require(len(tokenizer) <= rows, f"The vocabulary's {len(tokenizer):,} pieces exceed n_token {rows}.")
    inherited = [name for name in _SHAPE + _BEHAVIOUR if name not in own]
    settings = settings.suggest("model", {name: changes.get(name, getattr(base, name)) for name in inherited})
    settings = settings.suggest("model", tokenizer.settings if tokenizer and start.source else {})
    return settings, dataclasses.replace(base, **changes, **{name: settings[name] for name in _BEHAVIOUR})


def batch(settings: Choices, devices: Devices, recipe: Recipe | None, task: Task, examples: Examples) -> Choices:
    """The batch, and the parts that it is accumulated in, which change no result."""
    cores = 1 if devices.static_shapes else settings["num_core_per_host"] or 1
    if recipe:
        size = recipe.batch_size * (2 if len(examples) >= 20_000 and not settings["model_size"] else 1)
        multiple = devices.replicas * settings["accumulation_steps"]
        settings = settings.suggest("data", {"train_batch_size": math.ceil(size / multiple) * multiple})
    # The 2019 fine-tuning scripts gave each GPU a whole batch.
    is_per_core = settings.origins["train_batch_size"] == "given" or "train_batch_size" not in settings.pinned
    if cores > 1 and is_per_core:
        settings = settings.settle("default", {"train_batch_size": settings["train_batch_size"] * cores})
    share, left = divmod(settings["train_batch_size"], devices.replicas)
    least = math.ceil(cores / devices.replicas)
    if recipe:
        tokens = share * (examples.group or 1) * min(np.percentile(examples.lengths, 90), task.max_length)
        least = max(least, math.ceil(tokens * task.config.n_layer * task.config.d_model / _MOST_ACTIVATIONS))
        if isinstance(task, Completion):
            least = max(least, math.ceil(share / task.most_rows))
    if least > 1 and not left:
        parts = next(n for n in range(min(least, share), share + 1) if share % n == 0)
        settings = settings.suggest("data", {"accumulation_steps": parts})
    if cores > 1:
        log.info(
            f"As in 2019, `num_core_per_host={cores}` multiplies the batch: {settings['train_batch_size']} rows a "
            f"step, in {settings['accumulation_steps']} accumulated parts on {devices.describe()}."
        )
    return settings


def schedule(
    settings: Choices, recipe: Recipe | None, model: XLNetConfig, steps_per_epoch: int, metric: str
) -> Choices:
    """The run's length and its warm-up; and where it keeps its best step, by what and how often that is judged."""
    if recipe:
        epochs = min(max(recipe.epochs, math.ceil(recipe.least_steps / steps_per_epoch)), recipe.most_epochs)
        epochs = min(epochs, max(_MOST_STEPS // steps_per_epoch, 1))
        settings = settings.suggest("data", {"train_steps": epochs * steps_per_epoch})
    if settings["epochs"]:
        settings = settings.settle("data", {"train_steps": math.ceil(settings["epochs"] * steps_per_epoch)})
    steps = settings["train_steps"]
    if recipe:  # so that a short run has a curve too
        settings = settings.suggest("data", {"log_steps": min(settings.usual["log_steps"], max(steps // 10, 1))})
    if recipe or settings["model_size"] or model.converted_from:
        settings = settings.suggest("data", {"warmup_steps": min(steps // 10, 10000)})
    if settings.section(TrainConfig).keeps_best:
        interval = settings["eval_steps"] or max(1, min(steps_per_epoch, steps // 5))
        settings = settings.suggest("default", {"best_metric": metric}).settle("data", {"eval_steps": interval})
    return settings
