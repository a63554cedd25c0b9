"""Hugging Face folders of XLNets, read and written without transformers or PyTorch."""

import dataclasses
import functools
import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from xlnet_tf import files, templating
from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.config.fields import MAX_LENGTH
from xlnet_tf.config.model import provenance
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.text.tokenizer import read_vocabulary
from xlnet_tf.weights import folder, hub, hub_tokenizer, past, torch_file
from xlnet_tf.weights.names import Name, backbone_names, head_names
from xlnet_tf.weights.source import Reader, Source

log = logging.getLogger(__name__)

_OWN_KEY = "xlnet_tf"  # in config.json: what a model must still know of itself when it comes back
TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")
_POOLING_KEYS = [field.name for field in dataclasses.fields(PoolingSettings)]
_READER_KEYS = ("start_n_top", "end_n_top", "question_first")
_SHARED_KEYS = ["n_layer", "d_model", "n_head", "d_head", "d_inner", "attn_type", "same_length", "clamp_len", "dropout"]
# The settings that are folded into the weights, or that `not_carried` names. All others come back with the model.
_LEFT_BEHIND = {
    *("name", "labels", "calibration_temperature", "target_mean", "target_scale", "class_weights"),
    *("label_thresholds", "predict_threshold", "class_means", "min_familiarity", "min_probability", "null_threshold"),
}
_USUAL_LENGTH = 512  # for a model from elsewhere, whose tokenizer states none
_PIPELINES = dict.fromkeys(("classification", "regression", "multi_label"), "text-classification")
_PIPELINES["tagging"] = "token-classification"
_ARCHITECTURES = {
    "classification": "XLNetForSequenceClassification",
    "multi_label": "XLNetForSequenceClassification",
    "regression": "XLNetForSequenceClassification",
    "multiple_choice": "XLNetForMultipleChoice",
    "tagging": "XLNetForTokenClassification",
    "question_answering": "XLNetForQuestionAnswering",
}
_PROBLEMS = {
    "classification": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}


def weights_path(path: str) -> str:
    """Empty if the folder has no weights file."""
    return next(filter(files.gfile.exists, (os.path.join(path, name) for name in hub.WEIGHT_FILES)), "")


def read_tensors(path: str) -> dict[str, Reader]:
    weights = weights_path(path)
    require(weights, f"{path} has neither {' nor '.join(hub.WEIGHT_FILES)}.")
    return folder.read_tensors(weights) if weights.endswith(".safetensors") else torch_file.read_tensors(weights)


def download(repository: hub.Repository) -> None:
    """Fetches an XLNet's vocabulary and one weights file, to where its config is."""
    read_config(os.path.join(repository.folder, folder.CONFIG))  # before a large download
    repository.fetch(folder.VOCABULARY, "tokenizer.json")
    repository.fetch("tokenizer_config.json")
    repository.fetch("added_tokens.json")
    repository.fetch_weights()


def read_config(path: str) -> tuple[XLNetConfig, dict[str, Any]]:
    """Our config, and the file's values that are not null."""
    values = {key: value for key, value in files.read_json(path).items() if value is not None}
    kind = values.get("model_type", "xlnet" if "d_model" in values else "unknown")
    require(kind == "xlnet", f"{path} describes a model of type {kind!r}, not an XLNet.")
    epsilon = values.get("layer_norm_eps", 1e-12)
    require(epsilon == 1e-12, f"{path} has layer_norm_eps {epsilon}, and XLNet's is fixed at 1e-12.")
    activation = values.get("ff_activation", "gelu")
    large = XLNetConfig.of_size("large")  # what transformers assumes for a missing key
    ours: dict[str, Any] = {key: values.get(key, getattr(large, key)) for key in _SHARED_KEYS} | {
        # Early uploads have a vocab_size of -1.
        "n_token": values.get("n_token") if values.get("vocab_size", -1) == -1 else values["vocab_size"],
        # The released weights were trained with the tanh form, though the hub calls it "gelu".
        "ff_activation": "gelu" if activation in TANH_GELUS else activation,
        "dropatt": values.get("dropout"),
        "init_std": values.get("initializer_range"),
    }
    ours |= {key: values.get(key) for key in provenance(large)}
    try:
        ours["d_head"] = values.get("d_head", ours["d_model"] // ours["n_head"])
        return from_mapping(XLNetConfig, ours), values  # transformers never ties the biases
    except (XLNetError, TypeError, ZeroDivisionError) as error:
        raise XLNetError(f"{path}: {error}") from None


def named_labels(values: dict[str, Any], count: int) -> dict[str, Any]:
    """A head's labels from its config.json; or only their count, if they have the names that transformers makes up."""
    labels = [str(values.get("id2label", {}).get(str(n), f"LABEL_{n}")) for n in range(count)]
    return {"label_count": count} if labels == [f"LABEL_{n}" for n in range(count)] else {"labels": labels}


def _task(values: dict[str, Any], tensors: dict[str, Reader]) -> dict[str, Any]:
    if "start_logits.dense.weight" in tensors:
        return {"name": "question_answering"} | {key: values[key] for key in _READER_KEYS if key in values}
    last = tensors.get("logits_proj.bias") or tensors.get("classifier.bias")
    if last is None:
        if "lm_loss.bias" in tensors:
            return {"name": "pretraining"}
        return {"name": "encoder"} | {key: values[key] for key in _POOLING_KEYS if key in values}
    count = len(last())
    named = named_labels(values, count)
    if "classifier.bias" in tensors:
        return {"name": "tagging", **named}
    activation = values.get("summary_activation", "tanh")
    require(activation == "tanh", f"The model's summary_activation is {activation!r}, and XLNet's is tanh.")
    summary = {
        "summary_type": values.get("summary_type", "last"),
        "use_summ_proj": "sequence_summary.summary.bias" in tensors,
    }
    if "XLNetForMultipleChoice" in values.get("architectures", ()):
        return {"name": "multiple_choice", **summary}
    if count == 1:
        return {"name": "regression", **summary}
    several = values.get("problem_type") == _PROBLEMS["multi_label"]
    return {"name": "multi_label" if several else "classification", **named, **summary}


def _names(config: XLNetConfig, task: str) -> list[Name]:
    heads = head_names(hub_logits="classifier" if task == "tagging" else "logits_proj")
    return [name for name in (*backbone_names(config), *heads) if name.hub]


def _beside(path: str, name: str) -> str | None:
    return os.path.join(path, name) if files.gfile.exists(os.path.join(path, name)) else None


def _read_past(source: Source, values: dict[str, Any]) -> None:
    """This format is for publishing, so it holds no hashes of texts. Those that an earlier release wrote are read."""
    judgement = values.get(_OWN_KEY, {}).get("judgement")
    if "seen_texts" in values:
        source.lineage = Lineage(seen_texts=values["seen_texts"])
    elif judgement:
        source.lineage = Lineage(lists_all_seen=False)
    else:
        source.lineage = past.unrecorded_lineage(source.task["name"])
    if judgement:
        source.judgement = past.judgement_from_json(judgement)


def _stored_settings(path: str, values: dict[str, Any], task: str) -> dict[str, Any]:
    """Returns the settings that we wrote for this task; or for another program's head, the length that it reads."""
    if (own := values.get(_OWN_KEY, {})).get("task") == task:
        return own["settings"]
    if task not in _ARCHITECTURES:
        return {}
    stated = files.read_json_if_any(os.path.join(path, "tokenizer_config.json")).get("model_max_length")
    return {"max_seq_length": stated if isinstance(stated, int) and stated <= MAX_LENGTH else _USUAL_LENGTH}


def _read_tokenizer(source: Source, path: str) -> None:
    if vocabulary := _beside(path, folder.VOCABULARY):
        source.vocabulary = read_vocabulary(vocabulary)
    elif vocabulary := _beside(path, "tokenizer.json"):
        source.vocabulary, source.text = hub_tokenizer.read_tokenizer_json(vocabulary)
    given = files.read_json_if_any(os.path.join(path, "tokenizer_config.json"))
    for ours, theirs in (("uncased", "do_lower_case"), ("keep_accents", "keep_accents")):
        if given.get(theirs) is not None:
            source.text[ours] = bool(given[theirs])
    if source.vocabulary:
        source.added_tokens = hub_tokenizer.added_tokens(path, hub_tokenizer.piece_count(source.vocabulary))


def open_folder(path: str, config_path: str | None = None) -> Source:
    config_path = config_path or _beside(path, folder.CONFIG) or _beside(path, "xlnet_config.json")
    config, values = read_config(config_path or os.path.join(path, folder.CONFIG))
    stored = read_tensors(path)
    # A bare XLNetModel has no prefix.
    tensors = {re.sub(r"^(?=layer\.|mask_emb|word_embedding)", "transformer.", key): x for key, x in stored.items()}
    if tied := tensors.pop("lm_loss.weight", None):
        tensors.setdefault("transformer.word_embedding.weight", tied)
    task = _task(values, tensors)
    task = _stored_settings(path, values, task["name"]) | task

    def read(name: Name) -> np.ndarray:
        value = tensors[name.hub]()
        return value.T if name.linear else value.reshape(-1) if name.ours.endswith("mask_emb") else value

    names = [name for name in _names(config, task["name"]) if name.hub in tensors]
    left = sorted(set(tensors) - {name.hub for name in names})
    extra = [name for name in left if name.startswith("transformer.layer.")]
    require(not extra, f"{path} has more layers than the {config.n_layer} in its config: {listing(extra, 2)}.")
    source = Source(path, config, {name.ours: functools.partial(read, name) for name in names}, task, left=left)
    _read_past(source, values)
    _read_tokenizer(source, path)
    return source


def _inexpressible(config: XLNetConfig, task: dict[str, Any], weights: Collection[str]) -> str | None:
    reasons = {
        f"it has no head for {task['name']}": "logits/bias" in weights and task["name"] not in _ARCHITECTURES,
        "it needs n_head * d_head to equal d_model": config.n_head * config.d_head != config.d_model,
        "it has no factorised embedding (d_embed)": bool(config.d_embed),
        "it has no `attn` summary": task.get("summary_type") == "attn",
        "it applies tanh to the summary even without the projection": not task.get("use_summ_proj", True),
        "it has no long-document mode": bool(task.get("long_documents")),
        "its same_length mask differs from the 2019 one": config.same_length and config.attn_type == "uni",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def not_carried(task: dict[str, Any]) -> list[str]:
    """What the model does here, and would not do there."""
    reasons = {
        "the thresholds that choose the labels": task.get("label_thresholds") or task.get("predict_threshold"),
        "giving the likeliest label where none passes": task.get("at_least_one_label"),
        "the output `familiar`": task.get("class_means"),
        "the threshold of `confident`": task.get("min_probability") is not None,
        "the no-answer threshold": task.get("null_threshold") is not None,
        "decoding only valid sequences of tags": task.get("valid_tags_only"),
        "keeping both ends of a text that is cut": task.get("keep") == "both",
    }
    return [reason for reason, holds in reasons.items() if holds]


def _with_scale_folded_in(task: dict[str, Any], weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """transformers has no place for a scale or a temperature but the output layer."""
    if "logits/bias" not in weights:
        return weights
    scale = np.float32(task.get("target_scale", 1) / (task.get("calibration_temperature") or 1))
    bias = weights["logits/bias"] * scale + np.float32(task.get("target_mean", 0))
    return {**weights, "logits/kernel": weights["logits/kernel"] * scale, "logits/bias": bias}


def _hub_tensors(model: folder.Contents) -> dict[str, np.ndarray]:
    """Tied biases and shared layers are written out once for each layer."""
    config = model.config
    weights = _with_scale_folded_in(model.task, model.weights)
    tensors = {}
    used = set()
    for name in _names(dataclasses.replace(config, share_layers=False), model.task["name"]):
        ours = re.sub(r"^(xlnet/(?:layer|biases))_\d+/", r"\1_0/", name.ours) if config.share_layers else name.ours
        if ours not in weights or (ours.startswith("summary/") and model.task["name"] == "pretraining"):
            continue
        value = weights[ours]
        if ours.endswith("mask_emb"):
            value = value[None, None]
        tensors[name.hub] = value.T if name.linear else value
        used.add(ours)
    if unused := sorted(set(weights) - used):
        log.info(f"Left out, as transformers has no place for them: {listing(unused)}.")
    return tensors


def _hub_config(model: folder.Contents, architecture: str) -> dict[str, Any]:
    config = model.config
    task = model.task
    values: dict[str, Any] = {key: getattr(config, key) for key in _SHARED_KEYS} | {
        "model_type": "xlnet",
        "architectures": [architecture],
        "vocab_size": config.n_token,
        "ff_activation": "gelu_new" if config.ff_activation == "gelu" else config.ff_activation,
        "initializer_range": config.init_std,
        "summary_last_dropout": config.dropout,
        "mem_len": config.mem_len or None,
        "pad_token_id": model.tokenizer.special.pad if model.tokenizer else 5,
        # Only generation reads the memory, and `pipeline` cannot split a batch of outputs that have one.
        "use_mems_eval": architecture == "XLNetLMHeadModel",
        _OWN_KEY: {"task": task["name"], "settings": {x: task[x] for x in task if x not in _LEFT_BEHIND}},
    }
    values |= {key: task[key] for key in ("summary_type", *_READER_KEYS) if key in task}
    if model.lineage.seen_texts or not model.lineage.lists_all_seen or model.judgement.refusals:
        values[_OWN_KEY]["judgement"] = past.judgement_as_json(model.judgement)
    if config.converted_from:
        values |= provenance(config)
        values |= {key: task[key] for key in _POOLING_KEYS if key in task}
    if "logits/bias" in model.weights:
        labels = task.get("labels") or ["LABEL_0"]
        values |= {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
        values["problem_type"] = _PROBLEMS.get(task["name"])
    return values


def _takes_no_padding(task: dict[str, Any]) -> bool:
    """transformers would count the padding in the mean."""
    return task["name"] in _ARCHITECTURES and task.get("summary_type") == "mean"


def _tokenizer_settings(task: dict[str, Any]) -> dict[str, Any]:
    """Returns those with which a batch gets the answers of its single texts, or else an error."""
    settings = {
        "padding_side": "right" if task.get("summary_type") == "first" else "left",
        "truncation_side": "left" if task.get("keep") == "tail" else "right",
    }
    if "max_seq_length" in task:
        settings["model_max_length"] = task["max_seq_length"]
    return settings | ({"pad_token": None} if _takes_no_padding(task) else {})


def write_folder(path: str, model: folder.Contents) -> None:
    """Fills a new local folder, for transformers to open."""
    task = model.task
    reason = _inexpressible(model.config, task, model.weights)
    require(not reason, f'transformers cannot express this model: {reason}. Use `format="native"`.')
    if lost := not_carried(task):
        log.warning(f"transformers will answer differently, since it has no place for: {'; '.join(lost)}.")
    if _takes_no_padding(task):
        log.info(
            "In transformers this model takes one text at a time, so its tokenizer has no pad token. For a model that "
            'takes batches there, train with `summary_type="last"`.'
        )
    architecture = _ARCHITECTURES.get(task["name"], "XLNetLMHeadModel" if "lm/bias" in model.weights else "XLNetModel")
    os.makedirs(path)
    folder.write_tensors(os.path.join(path, folder.WEIGHTS), _hub_tensors(model), {"format": "pt"})
    if model.tokenizer:
        files.write_bytes(os.path.join(path, folder.VOCABULARY), model.tokenizer.proto)
        hub_tokenizer.write(path, model.tokenizer, bool(model.config.converted_from), _tokenizer_settings(task))
    files.write_json(os.path.join(path, folder.CONFIG), _hub_config(model, architecture))
    card = templating.render(
        "hub_card.md",
        task=task,
        architecture=architecture,
        pipeline=_PIPELINES.get(task["name"]),
        labels=json.dumps(task.get("labels", ()), ensure_ascii=False),
        lost=lost,
        takes_no_padding=_takes_no_padding(task),
        **provenance(model.config),
    )
    files.write_text(os.path.join(path, folder.CARD), card)
