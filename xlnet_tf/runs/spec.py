"""A job's spec: all that the user has decided, checked and frozen. Flags and keywords both become one."""

import dataclasses
import logging
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xlnet_tf import files
from xlnet_tf.config import SIZES, DeviceConfig, ExportConfig, TableOptions, TextOptions, TrainConfig, schemas
from xlnet_tf.config.fields import from_mapping
from xlnet_tf.config.jobs import CorpusOptions, DataOptions, JobOptions, TuningOptions
from xlnet_tf.config.model import ModelOptions
from xlnet_tf.data.pretraining.corpus import is_prepared
from xlnet_tf.data.readers.forms.parquet import import_pyarrow
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.named_tasks import named_task
from xlnet_tf.errors import require
from xlnet_tf.tasks.registry import TASKS
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

QUESTION_ANSWERING = "question_answering"
_RACE = {
    "train_steps": 12000,
    "learning_rate": 2e-5,
    "adam_epsilon": 1e-6,
    "eval_batch_size": 32,
    "max_seq_length": 512,
}
_ONLY_FOR_TRAINING = ["overwrite", "epochs", "train_steps", "learning_rate", "class_weights", "keep_best", "patience"]
_ONLY_FOR_TRAINING += ["lora_rank", "keep_layers", "teacher", "unlabelled_file"]
_MUON_RATE_FACTOR = 6  # over a preset's rate for AdamW; tuned at `mini`
_SHAPES_A_MODEL = {"init_checkpoint", "model_config_path", "n_layer", "d_model", "d_head", "d_inner"}


@dataclass(frozen=True, kw_only=True)
class Spec:
    given: Mapping[str, Any]  # what the user set. For the rest, the starting model or the data may decide
    values: Mapping[str, Any]  # those, and the defaults
    job: JobOptions
    model: ModelOptions
    training: TrainConfig
    devices: DeviceConfig
    export: ExportConfig
    in_memory: Mapping[str, Source]  # models that a setting gives only a name for


@dataclass(frozen=True, kw_only=True)
class FineTuneSpec(Spec):
    data: DataOptions
    tables: TableOptions
    tuning: TuningOptions
    inputs: Mapping[str, Input]  # the user's own data, by its use: "train", "unlabelled", "eval" or "predict"
    scores_predictions: bool  # whether data to predict is also scored, if it turns out to have labels


@dataclass(frozen=True, kw_only=True)
class PretrainSpec(Spec):
    corpus: CorpusOptions
    text: TextOptions


def checked(schema: schemas.Schema, settings: Mapping[str, Any]) -> dict[str, Any]:
    given = schema.checked(settings)
    for setting in schema.retired:
        if setting.name in given:
            log.info(f"`{setting.name}=` has no effect: {setting.help}.")
    return given


def _warn_of_unused(given: Mapping[str, Any], job: JobOptions) -> None:
    runs_model = job.do_train or job.do_eval or job.do_predict
    exporting = [field.name for field in dataclasses.fields(ExportConfig)]
    needs = [
        (["precision", "use_bfloat16"], runs_model, "on an export. For that, pass `export_precision=`"),
        (exporting, job.export_dir, "without `export_dir=`"),
        (["folds"], given.get("find_label_errors"), "without `find_label_errors=True`"),
        (["group_column"], job.do_eval or given.get("find_label_errors"), "without `do_eval=True`"),
        (["predict_format"], job.do_predict, "without `do_predict=True`"),
        (_ONLY_FOR_TRAINING, job.do_train, "without `do_train=True`"),
    ]
    for names, is_met, reason in needs:
        if not is_met and (unused := [f"`{name}=`" for name in names if given.get(name)]):
            log.warning(f"{', '.join(unused)}: no effect {reason}.")


def _shared(given: dict[str, Any], defaults: dict[str, Any], in_memory: Mapping[str, Source] | None) -> dict[str, Any]:
    """The fields of Spec."""
    if given.get("lora_rank"):  # the activations would otherwise take most of the memory that is left
        defaults = defaults | {"recompute": True}
    if given.get("optimizer") == "muon":
        defaults = defaults | {"decay_method": "wsd"}
    if size := SIZES.get((defaults | given)["model_size"]):
        rate = size.learning_rate * (_MUON_RATE_FACTOR if given.get("optimizer") == "muon" else 1)
        defaults = defaults | {"learning_rate": rate, "train_batch_size": size.batch_size}
    elif given.get("lora_rank"):
        defaults = defaults | {"learning_rate": 10 * defaults["learning_rate"]}
    if size and given.get("lora_rank"):
        log.warning("With `model_size=`, `lora_rank=` freezes random weights. It is meant for a pretrained model.")
    values = defaults | given
    if values["epochs"]:
        del values["train_steps"]
    job = from_mapping(JobOptions, values)
    for name in ("model_dir", "export_dir", "predict_dir"):
        path = getattr(job, name)
        require(not path or files.gfile.isdir(path) or not files.gfile.exists(path), f"`{name}=` {path} is a file.")
    _warn_of_unused(given, job)
    if job.do_predict and job.predict_format == "parquet":
        import_pyarrow()
    return {
        "given": types.MappingProxyType(given),
        "values": types.MappingProxyType(values),
        "job": job,
        "model": from_mapping(ModelOptions, values),
        "training": from_mapping(TrainConfig, values),
        "devices": from_mapping(DeviceConfig, values),
        "export": from_mapping(ExportConfig, values),
        "in_memory": types.MappingProxyType(dict(in_memory or {})),
    }


def _fine_tuning(
    given: dict[str, Any], defaults: dict[str, Any], tables: Mapping[str, Input], in_memory: Mapping[str, Source] | None
) -> FineTuneSpec:
    if given.keys() >= {"teacher", "keep_layers"} and "model_size" not in given:
        given.setdefault("init_checkpoint", given["teacher"])
    if given.keys() >= {"eval_file", "export_dir"} and from_mapping(ExportConfig, given).is_converted:
        defaults = defaults | {"do_eval": True}  # to score the export
    shared = _shared(given, defaults, in_memory)
    values = shared["values"]
    paths = {use: path for use in ("train", "unlabelled", "eval", "predict") if (path := values.get(f"{use}_file"))}
    spec = FineTuneSpec(
        **shared,
        data=from_mapping(DataOptions, values),
        tables=from_mapping(TableOptions, values),
        tuning=from_mapping(TuningOptions, values),
        inputs=types.MappingProxyType(paths | dict(tables)),
        scores_predictions=values["task_type"] == QUESTION_ANSWERING,
    )
    job = spec.job
    wanted = job.do_train or job.do_eval or job.do_predict or job.export_dir
    require(wanted, "Nothing to do. Pass `do_train=True`, `do_eval=True`, `do_predict=True` or `export_dir=`.")
    require(
        job.predict_dir or job.model_dir or not job.do_predict, "`do_predict=True` needs a `predict_dir=` to write to."
    )
    require(
        (job.model_dir and job.do_eval) or not job.eval_all_ckpt,
        "`eval_all_ckpt=True` needs `do_eval=True` and a `model_dir=`.",
    )
    for name in spec.tuning.requested:
        require(job.do_eval, f"`{name}=` is fitted on the evaluation rows, so it needs `do_eval=True`.")
    require(
        not {"min_probability", "target_precision"} <= given.keys(),
        "Give `min_probability=` or `target_precision=`, not both.",
    )
    require(spec.data.teacher or "unlabelled" not in spec.inputs, "`unlabelled_file=` needs a `teacher=` to label it.")
    require(
        not (spec.data.teacher and spec.data.find_label_errors),
        "`find_label_errors=True` does not go with `teacher=`, which may have learned the wrong labels.",
    )
    require(job.do_train or not spec.data.find_label_errors, "`find_label_errors=True` needs `do_train=True`.")
    if not spec.data.task_name:
        require("predict" in spec.inputs or not job.do_predict, "`do_predict=True` needs a `predict_file=`.")
    return spec


def classify_spec(
    settings: Mapping[str, Any],
    tables: Mapping[str, Input] | None = None,
    in_memory: Mapping[str, Source] | None = None,
) -> FineTuneSpec:
    """For every task but question answering, whose defaults differ. `tables` are the inputs that are not files."""
    schema, task = schemas.CLASSIFY, TASKS.get(settings.get("task_type", ""))
    require(
        settings.get("task_type") != QUESTION_ANSWERING,
        "Question answering has a command of its own: `xlnet-tf squad`.",
    )
    given = checked(schema.with_task(task.Settings) if task else schema, settings)
    if (name := given.pop("task_name", "custom").lower()) != "custom":
        given["task_name"] = name
    spec = _fine_tuning(given, schema.defaults | (_RACE if name == "race" else {}), tables or {}, in_memory)
    job, inputs = spec.job, spec.inputs
    if spec.data.task_name:
        named_task(name)
        require(not spec.tables.group_column, "`group_column=` is for your own files, not for `task_name=`.")
        require(not inputs.keys() - {"unlabelled"}, "Give `task_name=` with `data_dir=`, or your own files, not both.")
        reads = job.do_train or job.do_eval or job.do_predict
        require(spec.data.data_dir or not reads, f'`task_name="{name}"` needs a `data_dir=`.')
        return spec
    require(
        "train" in inputs or not job.do_train, "`do_train=True` needs a `train_file=`, or `task_name=` and `data_dir=`."
    )
    require(
        "eval" in inputs or "train" in inputs or not job.do_eval,
        "`do_eval=True` needs an `eval_file=`, or the `train_file=` to take the held-out rows from.",
    )
    for use, is_wanted in (("eval", job.do_eval), ("predict", job.do_predict)):
        if use in inputs and not is_wanted:
            log.warning(f"`{use}_file=` is not read without `do_{use}=True`.")
    return spec


def squad_spec(
    settings: Mapping[str, Any],
    tables: Mapping[str, Input] | None = None,
    in_memory: Mapping[str, Source] | None = None,
) -> FineTuneSpec:
    given, tables = checked(schemas.SQUAD, settings), tables or {}
    defaults = schemas.SQUAD.defaults | {"task_type": QUESTION_ANSWERING, "head": "squad"}
    defaults |= {"do_train": "train_file" in given or "train" in tables}
    defaults |= {"eval_batch_size": (defaults | given)["predict_batch_size"]}
    spec = _fine_tuning(given, defaults, tables, in_memory)
    job, has_questions = spec.job, bool(spec.inputs.keys() & {"eval", "predict"})
    require("train" in spec.inputs or not job.do_train, "`do_train=True` needs a `train_file=`.")
    require(has_questions or not job.do_eval, "`do_eval=True` needs an `eval_file=`.")
    if has_questions and not (job.do_eval or job.do_predict):
        log.warning("`eval_file=` and `predict_file=` are not read without `do_eval=True` or `do_predict=True`.")
    return spec


def pretrain_spec(settings: Mapping[str, Any], in_memory: Mapping[str, Source] | None = None) -> PretrainSpec:
    given = checked(schemas.PRETRAIN, settings)
    save_dir = given.get("record_info_dir", "").rstrip("/").removesuffix("/tfrecords")
    if save_dir and is_prepared(save_dir):
        # A 2019 script names SAVE_DIR/tfrecords, where `prepare` now leaves a corpus in SAVE_DIR.
        del given["record_info_dir"]
        given["corpus_dir"] = save_dir
    has_text = bool(given.keys() & {"input_glob", "corpus_dir", "record_info_dir"})
    trains = given.get("do_train", has_text)
    require(
        has_text if trains else given.keys() & {"eval_glob", "export_dir"},
        "Give the text to train on: `input_glob=`, `corpus_dir=` or `record_info_dir=`.",
    )
    defaults = schemas.PRETRAIN.defaults | {"do_train": trains}
    if trains and not given.keys() & _SHAPES_A_MODEL:
        defaults["model_size"] = "mini"
    if (defaults | given)["model_size"]:
        defaults |= {"weight_decay": 0.01, "adam_epsilon": 1e-6}
    shared = _shared(given, defaults, in_memory)
    values = shared["values"]
    return PretrainSpec(**shared, corpus=from_mapping(CorpusOptions, values), text=from_mapping(TextOptions, values))
