"""Which settings each kind of job takes, and the defaults in which it differs from the others."""

import difflib
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xlnet_tf.config import tasks
from xlnet_tf.config.fields import Setting, declared, join_list, split_list, with_defaults, without_defaults
from xlnet_tf.config.jobs import (
    ConversionOptions,
    CorpusOptions,
    DataOptions,
    JobOptions,
    PrepareOptions,
    TuningOptions,
)
from xlnet_tf.config.model import ModelOptions, XLNetConfig
from xlnet_tf.config.reading import FileOptions, TableOptions, TextOptions
from xlnet_tf.config.training import DeviceConfig, ExportConfig, PretrainConfig, TrainConfig
from xlnet_tf.errors import XLNetError, require

# The sections that all runs share. A task's own settings are not among them.
RUN_SECTIONS = (
    JobOptions,
    ModelOptions,
    XLNetConfig,
    DataOptions,
    TableOptions,
    TuningOptions,
    CorpusOptions,
    TextOptions,
    TrainConfig,
    DeviceConfig,
    ExportConfig,
)

_PATHS = ("_dir", "_file", "_path", "_glob", "_checkpoint", "_ckpt", "teacher", "baseline")
_MAY_BE_EMPTY = ("text", "text_pair", "context", "filler")
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


@dataclass(frozen=True)
class Schema:
    groups: dict[str, list[Setting]]  # by the title under which the help lists them
    retired: list[Setting] = field(default_factory=list)  # 2019 flags with no use now. Their help says why

    @property
    def settings(self) -> dict[str, Setting]:
        return {x.name: x for group in (*self.groups.values(), self.retired) for x in group}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: x.default for name, x in self.settings.items()}

    def with_task(self, settings: type) -> "Schema":
        """With those of a task's settings that are declared in its own file."""
        own = [x for x in declared(settings) if x.name not in self.settings]
        return Schema(self.groups | {"This task": own}, self.retired)

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that have a value, each in its declared type."""
        known, found = self.settings, {}
        for name, value in given.items():
            if name not in known:
                nearest = difflib.get_close_matches(name, known, 1, 0.5)
                hint = f" Did you mean `{nearest[0]}=`?" if nearest else ""
                raise XLNetError(f"There is no setting {name}.{hint}", name)
            if value is not None and (value != "" or name in _MAY_BE_EMPTY):
                found[name] = _converted(known[name], value)
        return found


def _converted(setting: Setting, value: Any) -> Any:
    if setting.kind is tuple:
        return tuple(
            map(str, value) if isinstance(value, Iterable) and not isinstance(value, str) else split_list(str(value))
        )
    if setting.kind is str:
        value = _as_string(setting.name, value)
    accepted, description = _KINDS[setting.kind]
    valid = isinstance(value, accepted) and isinstance(value, bool) == (setting.kind is bool)
    require(valid, f"`{setting.name}=` must be {description}, not {value!r:.60}.")
    return os.path.expanduser(value) if setting.kind is str and setting.name.endswith(_PATHS) else setting.kind(value)


def _as_string(name: str, value: Any) -> Any:
    """Python's natural forms, as a flag would spell them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return str(value[0]) if len(value) == 1 else join_list(value)
    return str(value) if isinstance(value, int) and name.endswith(("_column", "_label")) else value


def _helped(settings: list[Setting], **helps: str) -> list[Setting]:
    return [x._replace(help=helps.get(x.name, x.help)) for x in settings]


def _retired(kind: type, reason: str, *names: str) -> list[Setting]:
    return [Setting(name, kind, None, reason) for name in names]


SOURCE = declared(ModelOptions, "init_checkpoint", "model_config_path", "spiece_model_file", "uncased", "keep_accents")
TABLES = declared(TableOptions, "encoding", "separator", "quoting", "header", "sheet")
_MODEL = [
    *SOURCE,
    *declared(ModelOptions, "model_size", "vocab_size", "keep_layers"),
    *without_defaults(declared(XLNetConfig, "attn_type")),
    *declared(XLNetConfig, "dropout", "dropatt", "clamp_len", "init", "init_std", "init_range"),
]
_OF_DEVICES = declared(TrainConfig, "accumulation_steps", "xla", "iterations")
_OF_FINE_TUNING = declared(
    TrainConfig, "lr_layer_decay_rate", "layer_decay_mode", "freeze_layers", "keep_best", "best_metric", "patience"
)
_TRAINING = [
    *declared(JobOptions, "model_dir", "overwrite"),
    *(x for x in declared(TrainConfig) if x not in _OF_DEVICES + _OF_FINE_TUNING),
]
_DEVICES_AND_EXPORT = {
    "Devices and memory": [
        *declared(ModelOptions, "precision", "recompute"),
        Setting("use_bfloat16", bool, False, 'The same as `precision="mixed_bfloat16"`.'),
        *_OF_DEVICES,
        *declared(DeviceConfig),
    ],
    "Export": [*declared(JobOptions, "export_dir"), *declared(ExportConfig)],
}
_TEXT_FILES = [
    *declared(CorpusOptions, "input_glob"),
    *declared(TextOptions, "text_layout", "text_column", "use_eod"),
    *declared(FileOptions),
]
CONVERSION = [
    *declared(ConversionOptions),
    *declared(TrainConfig, "xla"),
    *declared(TextOptions, "text_layout", "text_column"),
    *declared(FileOptions),
]
_RETIRED = [
    *_retired(int, "the hosts are found from the TPU or from TF_CONFIG", "num_hosts"),
    *_retired(bool, "messages always go to stderr", "logtostderr", "alsologtostderr"),
]
_RETIRED_IN_FINE_TUNING = [
    *_RETIRED,
    *_retired(str, "the TPU's job is found by TensorFlow", "tpu_job_name"),
    *_retired(bool, "features are built anew on every run", "overwrite_data"),
    *_retired(str, "features are not cached on disk", "output_dir"),
    *_retired(int, "all the examples are shuffled for each epoch", "shuffle_buffer"),
]
_SAMPLED_AFRESH = "every pass over the data is sampled afresh"
_TRAIN_IF_GIVEN = Setting("do_train", bool, None, "Train. On by default, where there is data to train on.")

PRETRAIN = Schema(
    {
        "Text": [
            *_TEXT_FILES,
            *declared(CorpusOptions, "corpus_dir", "record_info_dir", "record_cores", "eval_glob", "eval_batches"),
            _TRAIN_IF_GIVEN,
            Setting("do_eval", bool, True, "Measure the held-out loss: first, last, and every `eval_steps=`."),
        ],
        "Objective": with_defaults(declared(PretrainConfig), seq_len=None),
        "Model": _MODEL,
        "Shape, which changes a preset or else the 2019 script's defaults": [
            *without_defaults(declared(XLNetConfig, "n_layer", "d_model", "n_head", "d_head", "d_inner")),
            *without_defaults(declared(XLNetConfig, "ff_activation", "untie_r", "n_token")),
            *declared(ModelOptions, "embedding_size"),
            *declared(XLNetConfig, "share_layers", "same_length"),
        ],
        "Training": with_defaults(
            _TRAINING, train_steps=100000, train_batch_size=16, learning_rate=1e-4, min_lr_ratio=0.001
        ),
        **_DEVICES_AND_EXPORT,
    },
    [
        *_RETIRED,
        *_retired(int, _SAMPLED_AFRESH, "num_passes"),
        *_retired(bool, "the logged loss is always the mean since the last line", "track_mean"),
        *_retired(str, "a summary is chosen when fine-tuning", "summary_type"),
        *_retired(int, "the 2019 model never read it either. For a narrower table, see `embedding_size=`", "d_embed"),
    ],
)

CLASSIFY = Schema(
    {
        "What to do": [
            *declared(JobOptions, "do_train", "do_eval", "do_predict", "predict_dir", "predict_format"),
            *declared(ModelOptions, "predict_ckpt"),
            *declared(JobOptions, "eval_all_ckpt", "eval_batch_size", "predict_batch_size"),
        ],
        "Your own files": [
            *declared(DataOptions, "train_file", "eval_file", "predict_file", "eval_fraction", "baseline"),
            *declared(TableOptions),
        ],
        "Public data sets": declared(DataOptions, "task_name", "data_dir", "eval_split", "high_only", "middle_only"),
        "Task": [
            *declared(DataOptions, "task_type"),
            Setting("is_regression", bool, False, 'The same as `task_type="regression"`.'),
            *with_defaults(declared(tasks.ClassificationSettings), pair=None),
            *declared(tasks.ChoiceSettings, "max_qa_length"),
            *declared(tasks.CompletionSettings, "max_completion_length"),
            *declared(tasks.ContrastiveSettings, "min_score", "temperature"),
        ],
        "Distillation": declared(DataOptions, "teacher", "unlabelled_file"),
        "Confidence and data quality": [*declared(TuningOptions), *declared(DataOptions, "find_label_errors", "folds")],
        "Model": [
            *_MODEL,
            *declared(ModelOptions, "head"),
            Setting("cls_scope", str, None, "The 2019 name of `head=`."),
        ],
        "Training": _TRAINING + _OF_FINE_TUNING,
        **_DEVICES_AND_EXPORT,
    },
    [*_RETIRED_IN_FINE_TUNING, *_retired(int, _SAMPLED_AFRESH, "num_passes")],
)

SQUAD = Schema(
    {
        "What to do": [
            *_helped(
                declared(DataOptions, "train_file", "predict_file", "eval_file"),
                train_file="SQuAD 1.1 or 2.0, CMRC 2018, or a table with the columns question, context and answer.",
                predict_file="Questions to answer. If they have answers, they are scored too.",
                eval_file="Questions to score, in place of `predict_file=`.",
            ),
            *_helped(declared(DataOptions, "baseline"), baseline="A model to compare with, on the same questions."),
            _TRAIN_IF_GIVEN,
            *_helped(
                declared(JobOptions, "do_eval", "do_predict", "predict_dir"),
                do_eval="Score the answers, and tune the no-answer threshold.",
            ),
            Setting("do_prepro", bool, False, "Only read and check the files. Training needs no such step."),
            *with_defaults(declared(JobOptions, "predict_batch_size"), predict_batch_size=32),
            *declared(TableOptions, "question_column", "context_column", "answer_column"),
            *TABLES,
        ],
        "Task": [
            *declared(tasks.AnswerSettings),
            Setting("target_eval_key", str, "best_f1", "The metric for `keep_best=True`."),
        ],
        "Model": _MODEL,
        "Training": with_defaults(
            _TRAINING + _OF_FINE_TUNING,
            train_steps=8000,
            train_batch_size=48,
            learning_rate=3e-5,
            adam_epsilon=1e-6,
            lr_layer_decay_rate=0.75,
        ),
        **_DEVICES_AND_EXPORT,
    },
    [
        *_RETIRED_IN_FINE_TUNING,
        *_retired(int, "features are built in seconds, by one process", "num_proc", "proc_id"),
        *_retired(str, "the span head reads no summary", "summary_type"),
        *_retired(bool, "a 2019 checkpoint gives its weights only, never its optimizer's state", "init_global_vars"),
    ],
)

_AT_TRAINING = "it is chosen when training, since the corpus does not depend on it"
PREPARE = Schema(
    {
        "Text": [*_TEXT_FILES, *declared(PrepareOptions, "save_dir", "overwrite")],
        "Vocabulary": [
            *declared(PrepareOptions, "spiece_model_file", "sp_path", "vocab_size"),
            *declared(ModelOptions, "uncased", "keep_accents"),
        ],
        "Sharing the work": declared(PrepareOptions, "num_task", "task"),
        "From 2019": [*declared(TextOptions, "from_raw_text"), *declared(PrepareOptions, "split")],
    },
    [
        *_retired(bool, _AT_TRAINING, "use_tpu", "bi_data"),
        *_retired(int, _AT_TRAINING, "bsz_per_host", "num_core_per_host", "seq_len", "reuse_len"),
        *_retired(int, _AT_TRAINING, "mask_alpha", "mask_beta", "num_predict"),
        *_retired(int, _SAMPLED_AFRESH, "pass_id"),
    ],
)
