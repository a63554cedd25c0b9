"""The rules that choose a setting from the starting model and the data. A new default is a rule here.

A rule takes the settings and returns new ones. It `suggest`s, so what the user gave wins. `plan` has their order.
"""

import dataclasses
import logging
import math
from typing import Any

from xlnet_tf import hardware
from xlnet_tf.config import SIZES, PretrainConfig, TrainConfig, XLNetConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names
from xlnet_tf.data.pretraining.legacy_records import read_shape
from xlnet_tf.errors import require
from xlnet_tf.runs.start import Start
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.training.devices import Devices
from xlnet_tf.weights import tf1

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


def public_set(settings: Choices) -> Choices:
    """RACE had a script of its own."""
    return settings.suggest("default", _RACE) if settings["task_name"] == "race" else settings


def optimizer(settings: Choices, start: Start) -> Choices:
    """The learning rate, and what else a preset, a converted encoder, LoRA or Muon brings."""
    is_muon = settings["optimizer"] == "muon"
    if is_muon:
        settings = settings.suggest("default", {"decay_method": "wsd"})
    if settings["lora_rank"]:  # the activations would otherwise take most of the memory that is left
        settings = settings.suggest("default", {"recompute": True})
    if preset := SIZES.get(settings["model_size"]):
        rate = preset.learning_rate * (_MUON_RATE_FACTOR if is_muon else 1)
        return settings.suggest("model", {"learning_rate": rate, "train_batch_size": preset.batch_size})
    factor = _LORA_RATE_FACTOR if settings["lora_rank"] else 1
    if start.source and (model := start.source.config).converted_from:
        # 1e-4 for six layers of width 384, and lower for a wider or deeper model, as BERT-Base's 3e-5 is.
        rate = 1e-4 * (384 / max(model.d_model, 384)) * math.sqrt(6 / max(model.n_layer, 6))
        return settings.suggest("model", {"learning_rate": float(f"{rate:.1g}") * factor})
    return settings.suggest("default", {"learning_rate": settings["learning_rate"] * factor})


def precision(settings: Choices, devices: Devices) -> Choices:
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


def fine_tuning_batch(settings: Choices, devices: Devices) -> Choices:
    """The 2019 fine-tuning scripts gave each GPU a whole batch, so `num_core_per_host` multiplies it."""
    cores = settings["num_core_per_host"] or 1
    if cores == 1 or devices.static_shapes:
        return settings
    batch = settings["train_batch_size"] * cores
    settings = settings.settle("default", {"train_batch_size": batch})
    if batch % devices.replicas == 0:
        share = batch // devices.replicas
        parts = next(n for n in range(math.ceil(cores / devices.replicas), share + 1) if share % n == 0)
        settings = settings.suggest("default", {"accumulation_steps": parts})
    log.info(
        f"As in 2019, `num_core_per_host={cores}` multiplies the batch: {batch} rows a step, in "
        f"{settings['accumulation_steps']} accumulated parts on {devices.describe()}."
    )
    return settings


def schedule(settings: Choices, model: XLNetConfig, steps_per_epoch: int, metric: str) -> Choices:
    """The run's length and its warm-up; and where it keeps its best step, by what and how often that is judged."""
    if settings["epochs"]:
        settings = settings.settle("data", {"train_steps": math.ceil(settings["epochs"] * steps_per_epoch)})
    steps = settings["train_steps"]
    if settings["model_size"] or model.converted_from:
        settings = settings.suggest("model", {"warmup_steps": min(steps // 10, 10000)})
    if settings.section(TrainConfig).keeps_best:
        interval = settings["eval_steps"] or max(1, min(steps_per_epoch, steps // 5))
        settings = settings.suggest("default", {"best_metric": metric}).settle("data", {"eval_steps": interval})
    return settings
