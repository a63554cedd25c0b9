"""What the user asks of a run, checked and frozen. Flags and keywords both become one, with no 2019 alias left."""

import dataclasses
import glob
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from xlnet_tf import files, outputs
from xlnet_tf.config import DeviceConfig, ExportConfig, TableOptions, TextOptions, TrainConfig, Trait, schemas
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, names_with, split_list, tuned_settings
from xlnet_tf.config.jobs import CorpusOptions, DataOptions, JobOptions, TuningOptions
from xlnet_tf.config.model import ModelOptions
from xlnet_tf.config.tasks import NamedLabelSettings
from xlnet_tf.data.pretraining.corpus import is_prepared
from xlnet_tf.data.readers.forms.parquet import import_pyarrow
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.named_tasks import named_task
from xlnet_tf.errors import listing, require
from xlnet_tf.tasks.labelling.regression import Regression
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.qa.task import QuestionAnswering
from xlnet_tf.tasks.registry import TASKS
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

USES = ("train", "unlabelled", "eval", "predict")
_ONLY_FOR_TRAINING = names_with(Trait.ONLY_FOR_TRAINING, *schemas.RUN_SECTIONS, NamedLabelSettings)
_SHAPES_A_MODEL = {"init_checkpoint", "model_config_path", "n_layer", "d_model", "d_head", "d_inner"}

Tables = Mapping[str, Input]  # by use
Models = Mapping[str, Source]  # those in memory, by the names that the settings give them


@dataclass(frozen=True)
class Spec:
    settings: Choices  # those that were given, over the command's defaults
    inputs: Tables  # the user's own data that is to be read
    models: Models
    more_training_files: tuple[str, ...] = ()  # after the one in `inputs`
    callbacks: tuple[Any, ...] = ()  # Keras's
    inherited: Mapping[str, Any] = field(default_factory=dict)  # what the starting model passes on, used or not

    # The sections of `settings`, typed. Making them checks every value.
    job: JobOptions = field(init=False)
    model: ModelOptions = field(init=False)
    data: DataOptions = field(init=False)
    tables: TableOptions = field(init=False)
    tuning: TuningOptions = field(init=False)
    corpus: CorpusOptions = field(init=False)
    text: TextOptions = field(init=False)
    training: TrainConfig = field(init=False)
    devices: DeviceConfig = field(init=False)
    export: ExportConfig = field(init=False)

    def __post_init__(self) -> None:
        for section in dataclasses.fields(self):
            if not section.init:
                object.__setattr__(self, section.name, self.settings.section(cast(type, section.type)))

    @property
    def pretrains(self) -> bool:
        return self.data.task_type == Pretraining.name

    @property
    def asks_for_tuning(self) -> bool:
        """Whether a setting asks for another to be fitted, as `calibrate` does, and in question answering `do_eval`."""
        task = TASKS.get(self.data.task_type or "")
        requests = tuned_settings(task.Settings).values() if task else ()
        return bool(self.tuning.requested) or any(self.settings[name] for name in requests)


def checked(schema: schemas.Schema, settings: Mapping[str, Any]) -> Choices:
    choices = Choices.of(schema.defaults, schema.checked(settings))
    for setting in schema.retired:
        if setting.name in choices.given:
            log.info(f"`{setting.name}=` has no effect: {setting.help}.")
    return choices.without(*(setting.name for setting in schema.retired))


def _without_aliases(settings: Choices) -> Choices:
    """Turns the 2019 scripts' ways of saying things into ours."""
    given = settings.given
    meant: dict[str, Any] = {}
    if given.get("is_regression"):
        asked = given.get("task_type", Regression.name)
        require(asked == Regression.name, f'`is_regression=True` does not go with `task_type="{asked}"`.')
        meant["task_type"] = asked
    if given.get("use_bfloat16"):
        meant["precision"] = given.get("precision", "mixed_bfloat16")
        require(meant["precision"] == "mixed_bfloat16", "Give `use_bfloat16=True` or `precision=`, not both.")
    if "cls_scope" in given:
        meant["head"] = given.get("head", given["cls_scope"])
    if "target_eval_key" in given and (settings["keep_best"] or settings["patience"]):
        meant["best_metric"] = given.get("best_metric", given["target_eval_key"])
    gone = ["is_regression", "use_bfloat16", "cls_scope", "target_eval_key"]
    gone += [name for name in ("seq_len", "perm_size") if given.get(name) == 0]  # which stood for "not given"
    if (name := given.get("task_name", "").lower()) == "custom":
        gone.append("task_name")
    elif name:
        meant["task_name"] = name
    save_dir = given.get("record_info_dir", "").rstrip("/").removesuffix("/tfrecords")
    if save_dir and is_prepared(save_dir):  # a script names SAVE_DIR/tfrecords, and `prepare` writes to SAVE_DIR
        gone.append("record_info_dir")
        meant["corpus_dir"] = save_dir
    return settings.without(*gone).pin("given", meant)


def _warn_of_unused(given: Mapping[str, Any], job: JobOptions, is_eval_given: bool) -> None:
    runs_model = job.do_train or job.do_eval or job.do_predict
    needs = [
        (["precision"], runs_model, "on an export. For that, pass `export_precision=`"),
        (field_names(ExportConfig), job.export_dir, "without `export_dir=`"),
        (["folds"], given.get("find_label_errors"), "without `find_label_errors=True`"),
        (["group_column"], job.do_eval or given.get("find_label_errors"), "without `do_eval=True`"),
        (["baseline"], job.do_eval or job.do_predict, "without `do_eval=True`"),
        (["predict_format"], job.do_predict, "without `do_predict=True`"),
        (["predict_ckpt"], not (job.do_train or job.eval_all_ckpt), "with `do_train=True` or `eval_all_ckpt=True`"),
        (["data_dir", "eval_split", "high_only", "middle_only"], given.get("task_name"), "without `task_name=`"),
        (names_with(Trait.NAMES_COLUMNS, TableOptions), not given.get("task_name"), "with `task_name=`"),
        (["eval_fraction"], job.do_eval and not is_eval_given, "unless `do_eval=True` holds rows out"),
        (["vocab_size"], not given.keys() & {"init_checkpoint", "spiece_model_file"}, "with a given vocabulary"),
        (_ONLY_FOR_TRAINING, job.do_train, "without `do_train=True`"),
    ]
    for names, is_met, reason in needs:
        if not is_met and (unused := [f"`{name}=`" for name in names if given.get(name)]):
            log.warning(f"{', '.join(unused)}: no effect {reason}.")
    if given.get("model_size") and given.get("lora_rank"):
        log.warning("With `model_size=`, `lora_rank=` freezes random weights. It is meant for a pretrained model.")


def _training_files(patterns: str, others: list[str | None]) -> list[str]:
    """A pattern leaves out the files that are named for something else."""
    if files.gfile.exists(patterns):
        return [patterns]
    paths = []
    for pattern in map(os.path.expanduser, split_list(patterns)):
        if files.gfile.exists(pattern) or not glob.has_magic(pattern):
            paths.append(pattern)
            continue
        found = files.matching(pattern)
        taken = [path for path in found if any(x and outputs.is_same(path, x) for x in others)]
        if taken:
            log.info(f"Left out of {pattern}, as the run has another use for them: {listing(taken, width=200)}.")
        require(len(found) > len(taken), f"{pattern} matches no file to train on.")
        paths += [path for path in found if path not in taken]
    return list(dict.fromkeys(paths))


def _spec(settings: Choices, inputs: Tables, models: Models | None) -> Spec:
    if settings["epochs"]:
        settings = settings.without("train_steps")
    has_two_shapes = settings["model_size"] and settings["model_config_path"]
    require(not has_two_shapes, "Give `model_size=` or `model_config_path=`, not both.")
    more: list[str] = []
    if isinstance(patterns := inputs.get("train"), str):
        first, *more = _training_files(patterns, [settings[f"{use}_file"] for use in USES if use != "train"])
        inputs = {**inputs, "train": first}
    spec = Spec(settings, inputs, models or {}, tuple(more))
    for name in ("model_dir", "export_dir", "predict_dir"):
        path = settings[name]
        require(not path or files.gfile.isdir(path) or not files.gfile.exists(path), f"`{name}=` {path} is a file.")
    _warn_of_unused(settings.given, spec.job, "eval" in inputs)
    if spec.job.do_predict and spec.job.predict_format == "parquet":
        import_pyarrow()
    return spec


def _inputs(settings: Choices, tables: Tables | None) -> dict[str, Input]:
    return {use: settings[f"{use}_file"] for use in USES if settings[f"{use}_file"]} | dict(tables or {})


def _implied(settings: Choices) -> Choices:
    """Adds what fine-tuning with these settings also asks for."""
    if settings["teacher"] and settings["keep_layers"] and not settings["model_size"]:
        settings = settings.suggest("default", {"init_checkpoint": settings["teacher"]})
    trains = settings["do_train"] or (settings["do_train"] is None and settings["train_file"])
    scores_export = settings["export_dir"] and settings.section(ExportConfig).is_converted
    if settings["eval_file"] and (trains or scores_export):
        settings = settings.suggest("default", {"do_eval": True})
    return settings


def _check_fine_tuning(spec: Spec, named: Tables) -> Spec:
    job = spec.job
    data = spec.data
    wanted = job.do_train or job.do_eval or job.do_predict or job.export_dir
    require(wanted, "Nothing to do. Pass `do_train=True`, `do_eval=True`, `do_predict=True` or `export_dir=`.")
    if job.do_predict:
        require(job.predict_dir or job.model_dir, "`do_predict=True` needs a `predict_dir=` to write to.")
        require("predict" in named or data.task_name, "`do_predict=True` needs a `predict_file=`.")
    if job.eval_all_ckpt:
        require(job.model_dir and job.do_eval, "`eval_all_ckpt=True` needs `do_eval=True` and a `model_dir=`.")
    for name in spec.tuning.requested:
        require(job.do_eval, f"`{name}=` is fitted on the evaluation rows, so it needs `do_eval=True`.")
    has_both = "min_probability" in spec.settings.given and spec.tuning.target_precision is not None
    require(not has_both, "Give `min_probability=` or `target_precision=`, not both.")
    require(data.teacher or "unlabelled" not in named, "`unlabelled_file=` needs a `teacher=` to label it.")
    if data.find_label_errors:
        require(job.do_train, "`find_label_errors=True` needs `do_train=True`.")
        require(job.model_dir or job.predict_dir, "`find_label_errors=True` needs a `model_dir=` to write to.")
        require(not data.teacher, "`find_label_errors=True` does not go with `teacher=`, which may know wrong labels.")
    return spec


def classify_spec(given: Mapping[str, Any], tables: Tables | None = None, models: Models | None = None) -> Spec:
    """For every task but question answering, whose defaults differ. `tables` are the inputs that are not files."""
    task = TASKS.get(given.get("task_type", ""))
    require(task is not QuestionAnswering, "Question answering has a command of its own: `xlnet-tf squad`.")
    require(task is not Pretraining, "Pretraining has a command of its own: `xlnet-tf pretrain`.")
    schema = schemas.CLASSIFY.with_task(task.Settings) if task else schemas.CLASSIFY
    settings = _implied(_without_aliases(checked(schema, given)))
    # Of a 2019 checkpoint's heads, the one in the scope that its scripts gave this task. With "", none is taken.
    settings = settings.suggest("default", {"head": settings["task_name"] or ("" if settings["do_train"] else None)})
    named = _inputs(settings, tables)
    trains = settings["do_train"]
    is_read = {
        "train": trains or (settings["do_eval"] and "eval" not in named),
        "unlabelled": trains,
        "eval": settings["do_eval"],
        "predict": settings["do_predict"],
    }
    spec = _check_fine_tuning(_spec(settings, {use: x for use, x in named.items() if is_read[use]}, models), named)
    if name := spec.data.task_name:
        named_task(name)
        require(not spec.tables.group_column, "`group_column=` is for your own files, not for `task_name=`.")
        require(not spec.tables.weight_column, "`weight_column=` is for your own files, not for `task_name=`.")
        require(not named.keys() - {"unlabelled"}, "Give `task_name=` with `data_dir=`, or your own files, not both.")
        require(spec.data.data_dir or not any(is_read.values()), f'`task_name="{name}"` needs a `data_dir=`.')
        return spec
    require("train" in named or not trains, "`do_train=True` needs a `train_file=`, or `task_name=` and `data_dir=`.")
    require(
        "train" in named or not is_read["train"],
        "`do_eval=True` needs an `eval_file=`, or the `train_file=` to take the held-out rows from.",
    )
    for use in ("eval", "predict"):
        if use in named and not is_read[use]:
            log.warning(f"`{use}_file=` is not read without `do_{use}=True`.")
    return spec


def squad_spec(given: Mapping[str, Any], tables: Tables | None = None, models: Models | None = None) -> Spec:
    settings = _implied(_without_aliases(checked(schemas.SQUAD, given)))
    named = _inputs(settings, tables)
    own = {"task_type": QuestionAnswering.name, "head": "squad", "eval_batch_size": settings["predict_batch_size"]}
    settings = settings.suggest("default", own | {"do_train": "train" in named})
    questions = named.get("eval") or named.get("predict")
    inputs = {"train": named["train"]} if settings["do_train"] and "train" in named else {}
    if settings["do_predict"]:  # they are scored too, if they have answers and there is no `eval_file=`
        inputs |= {use: named[use] for use in ("eval", "predict") if use in named}
    elif questions and settings["do_eval"]:
        inputs["eval"] = questions
    elif questions:
        log.warning("`eval_file=` and `predict_file=` are not read without `do_eval=True` or `do_predict=True`.")
    spec = _check_fine_tuning(_spec(settings, inputs, models), named)
    require("train" in named or not spec.job.do_train, "`do_train=True` needs a `train_file=`.")
    require(questions or not spec.job.do_eval, "`do_eval=True` needs an `eval_file=`.")
    return spec


def pretrain_spec(given: Mapping[str, Any], models: Models | None = None) -> Spec:
    settings = _without_aliases(checked(schemas.PRETRAIN, given))
    has_text = any(settings[name] for name in ("input_glob", "corpus_dir", "record_info_dir"))
    settings = settings.suggest("default", {"task_type": Pretraining.name, "head": "", "do_train": has_text})
    require(
        has_text if settings["do_train"] else settings["eval_glob"] or settings["export_dir"],
        "Give the text to train on: `input_glob=`, `corpus_dir=` or `record_info_dir=`.",
    )
    if settings["do_train"] and not settings.given.keys() & _SHAPES_A_MODEL:
        settings = settings.suggest("default", {"model_size": "mini"})
    return _spec(settings, {}, models)
