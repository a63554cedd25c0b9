"""Loading, fine-tuning and pretraining from Python. Each keyword is the flag of the same name."""

import contextlib
import dataclasses
import logging
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xlnet_tf import display, hardware, runs
from xlnet_tf.api.model import Model, Path
from xlnet_tf.config import TextOptions, Trait, from_mapping, schemas
from xlnet_tf.config.fields import names_with
from xlnet_tf.config.jobs import ConversionOptions
from xlnet_tf.config.reading import NONE
from xlnet_tf.conversion.converting import convert
from xlnet_tf.data.pretraining.corpus import is_prepared
from xlnet_tf.data.readers.memory import as_input, is_table
from xlnet_tf.data.readers.prose import corpus_location
from xlnet_tf.errors import listing, require
from xlnet_tf.runs import inheriting, spec
from xlnet_tf.runs.rescue import ModelNotSaved
from xlnet_tf.serving.export import plain_copy
from xlnet_tf.startup import quiet_tensorflow
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.labelling.base import changes_to_cut
from xlnet_tf.tasks.labelling.multi_label import MultiLabel, for_a_given_threshold
from xlnet_tf.tasks.qa.task import QuestionAnswering
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training import reuse
from xlnet_tf.training.callbacks import check as check_callbacks
from xlnet_tf.training.callbacks import wanted_log_steps
from xlnet_tf.training.history import History
from xlnet_tf.weights import saving
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.model_dir import MODEL, stored_results
from xlnet_tf.weights.opening import open_model
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_CONVERSION = schemas.Schema({"": schemas.CONVERSION})


def _as_xlnet(model: Source | BertEncoder, conversion: dict[str, Any]) -> Source:
    xla = conversion.pop("xla", None)  # which holds for a conversion, if there is one
    named = listing(f"`{name}=`" for name in conversion)
    if isinstance(model, Source):
        require(not conversion, f"{model.origin} is an XLNet already, so nothing is adapted. Leave out {named}.")
        return model
    options = from_mapping(ConversionOptions, conversion)
    is_read = options.input_glob or conversion.keys() <= {"train_steps"}
    require(is_read, "`text_layout=`, `text_column=` and `encoding=` need an `input_glob=` to read.")
    with quiet_tensorflow():
        text = from_mapping(TextOptions, conversion)
        return convert(model, display.for_python(True), options=options, text=text, xla=xla)


def load(
    source: Path,
    *,
    model_config_path: Path | None = None,
    spiece_model_file: Path | None = None,
    head: str | None = None,
    uncased: bool | None = None,
    keep_accents: bool | None = None,
    precision: str = "float32",
    **settings: Any,
) -> Model:
    """Opens a model folder or model_dir, a 2019 checkpoint or zip, or a Hugging Face folder or hub name.

    A BERT-family encoder is converted to an XLNet, once. With `input_glob` or `train_steps` among the `settings`, it is
    adapted on that text or for that long, as by `xlnet-tf convert`, and not cached.
    `head` picks one head of a 2019 checkpoint that has several, such as "classification_imdb" or "squad".
    `precision` is float32, mixed_bfloat16, mixed_float16 or auto. The weights and the outputs are float32 in all.
    `settings` replace the task's, as in a classifier's `max_seq_length=256` or `pair=True`. What was loaded is logged.
    """
    hardware.warn_of_gpu_trouble()
    precision = hardware.choose_precision(precision, hardware.default_device_type())
    location = os.path.expanduser(source)
    config_path, vocabulary = (os.fspath(x) if x else None for x in (model_config_path, spiece_model_file))
    conversion = _CONVERSION.checked({name: settings.pop(name, None) for name in _CONVERSION.settings})
    opened = open_model(location, config_path=config_path, vocabulary_path=vocabulary, head=head)
    opened = _as_xlnet(opened, conversion)
    if not registry.is_fine_tuned(opened):
        heads = listing(opened.other_heads)
        require(not head, f"{opened.origin} has no head {head!r}. It has: {heads or 'none'}.")
        if heads:
            log.warning(f"No fine-tuned head is taken, as there are several. Name one, with `head=`: {heads}.")
    cleaning = {"uncased": uncased, "keep_accents": keep_accents}
    changes = changes_to_cut(opened, settings) | settings
    if opened.task["name"] == MultiLabel.name and "predict_threshold" in settings:
        changes = for_a_given_threshold(opened.lineage.given) | changes
    task = registry.restore(opened, changes, {k: x for k, x in cleaning.items() if x is not None}, precision)
    if isinstance(task, Supervised):
        inheriting.remember_also(task, {name: getattr(task.settings, name) for name in settings})
    model = Model(task)
    if opened.origin == os.path.join(location, MODEL):
        model.history = History(location).training
        model.results = {} if settings else stored_results(location)  # other settings give other scores
    return model


def _models_in_memory(settings: dict[str, Any]) -> dict[str, Source]:
    """Takes each Model out of the settings, and leaves a name for it by which a resumed run can know it again."""
    found = {}
    for setting in ("init_checkpoint", "teacher", "baseline"):
        if isinstance(model := settings.get(setting), Model):
            checksum = 0
            for weight in model._task.weights.values():
                checksum = zlib.crc32(weight.numpy().data, checksum)
            settings[setting] = name = f"a Model with checksum {checksum:08x}"
            found[name] = saving.as_source(model._task, name)
    return found


def _run(job: spec.Spec, callbacks: Iterable[Any], verbose: bool) -> Model:
    """Returns a copy that belongs to no strategy, so that it goes into any Keras model."""
    job = dataclasses.replace(job, callbacks=tuple(callbacks or ()))
    check_callbacks(job.callbacks)
    if interval := wanted_log_steps(job.callbacks):
        job = dataclasses.replace(job, settings=job.settings.pin("default", {"log_steps": interval}))
    try:
        outcome = runs.run(job, display.for_python(verbose))
    except ModelNotSaved as error:
        error.model = Model(error.task)
        raise
    model = Model(plain_copy(outcome.task, outcome.task.backbone.dtype_policy.name))
    model.results = outcome.results
    model.history = outcome.history
    if outcome.step:
        reuse.offer(outcome.step)
    return model


def _given(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """A call's named and further keywords, as one set."""
    named = {
        name: value for name, value in arguments.items() if name not in ("settings", "callbacks", "verbose", *others)
    }
    return {name: value for name, value in (named | arguments["settings"]).items() if value is not None}


def _asks_for_evaluation(given: dict[str, Any]) -> bool:
    values = [given.get(name) for name in names_with(Trait.ASKS_FOR_EVALUATION, *schemas.RUN_SECTIONS)]
    return any(value and value != NONE for value in values)


def fine_tune(
    train: Any,
    eval: Any = None,
    *,
    init_checkpoint: Path | Model | None = None,
    model_size: str | None = None,
    task_type: str | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    label_column: str | int | Sequence[str] | None = None,
    eval_fraction: float | None = None,
    epochs: float | None = None,
    train_steps: int | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    warmup_steps: int | None = None,
    weight_decay: float | None = None,
    max_seq_length: int | None = None,
    class_weights: str | Mapping[str, float] | None = None,
    keep_best: bool | None = None,
    precision: str | None = None,
    seed: int | None = None,
    model_dir: Path | None = None,
    export_dir: Path | None = None,
    callbacks: Iterable[Any] = (),
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Trains a model for any task, as `xlnet-tf classify` does; or `xlnet-tf squad`, for question_answering.

    Args:
        train, eval: a path, a pandas DataFrame, a dict of columns, a list of dicts or a Hugging Face Dataset.
            `train` may also be a glob, or a list of paths.
            With no `eval`, a setting that needs an evaluation, such as `eval_fraction`, holds out a part of `train`.
        init_checkpoint: whatever `load` opens, or a Model, which is left as it was. So may `teacher` and
            `baseline` be.
        model_dir: where checkpoints go, and where the same call resumes. Without it, nothing is written.
        callbacks: Keras callbacks, which are called at log and evaluation steps.
        verbose: show progress and results.
        settings: any other flag of that command. None leaves a flag's default.
            `unlabelled_file` may also be a table in memory, or a list of texts.
    """
    given = _given(locals(), "train", "eval")
    models, tables = _models_in_memory(given), {}
    for use, data in (("train", train), ("eval", eval)):
        if data is None:
            continue
        require(f"{use}_file" not in given, f"Give `{use}` or `{use}_file=`, not both.")
        if use == "train" and isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
            given["train_file"] = data
        else:
            tables[use] = as_input(use, data)
    if (unlabelled := given.pop("unlabelled_file", None)) is not None:
        is_texts = not isinstance(unlabelled, str | os.PathLike) and not is_table(unlabelled)
        tables["unlabelled"] = as_input("unlabelled_file", {"text": unlabelled} if is_texts else unlabelled)
    given.setdefault("do_train", True)
    given.setdefault("do_eval", eval is not None or _asks_for_evaluation(given))
    if task_type == QuestionAnswering.name:
        del given["task_type"]
        job = spec.squad_spec(given, tables, models)
    else:
        job = spec.classify_spec(given, tables, models)
    with quiet_tensorflow():
        return _run(job, callbacks, verbose)


def pretrain(
    corpus: Path | Iterable[str] | None,
    eval: Path | Iterable[str] | None = None,
    *,
    init_checkpoint: Path | Model | None = None,
    model_size: str | None = None,
    vocab_size: int | None = None,
    objective: str | None = None,
    seq_len: int | None = None,
    mem_len: int | None = None,
    epochs: float | None = None,
    train_steps: int | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    warmup_steps: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
    model_dir: Path | None = None,
    export_dir: Path | None = None,
    callbacks: Iterable[Any] = (),
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Pretrains a model, or continues pretraining one, as `xlnet-tf pretrain` does.

    `corpus` is a glob, a prepared corpus, or an iterable of documents; `eval` is a glob or documents. The other
    arguments are as in `fine_tune`.
    """
    given = _given(locals(), "corpus", "eval")
    models = _models_in_memory(given)
    with quiet_tensorflow(), contextlib.ExitStack() as stack:
        for argument, name, text in (("corpus", "input_glob", corpus), ("eval", "eval_glob", eval)):
            if text is not None:
                location = stack.enter_context(corpus_location(argument, text, given.get("text_column")))
                name = "corpus_dir" if argument == "corpus" and is_prepared(location) else name
                require(name not in given, f"Give `{argument}` or `{name}=`, not both.")
                given[name] = location
        return _run(spec.pretrain_spec(given, models), callbacks, verbose)
