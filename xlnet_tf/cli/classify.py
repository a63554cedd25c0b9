"""`xlnet-tf classify`, or `run_classifier.py`."""

import dataclasses
import functools
import logging
from typing import Any

from xlnet_tf.cli import predictions, review
from xlnet_tf.cli.building import build_task, choose_tokenizer, fine_tuning_config
from xlnet_tf.cli.flags import Flags
from xlnet_tf.cli.job import Job
from xlnet_tf.cli.training import shuffled, train
from xlnet_tf.config import from_mapping
from xlnet_tf.data.readers import conll, named_tasks
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import TableOptions, is_number
from xlnet_tf.errors import listing, require
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.vocabulary import warn_of_unknown
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.weights.opening import checkpoints_in

log = logging.getLogger(__name__)

_TASKS = {name: task for name, task in registry.TASKS.items() if issubclass(task, Supervised)}
_RACE = {
    "train_steps": 12000,
    "learning_rate": 2e-5,
    "adam_epsilon": 1e-6,
    "eval_batch_size": 32,
    "max_seq_length": 512,
}


def _check(flags: Flags) -> None:
    wanted = flags.do_train or flags.do_eval or flags.do_predict or flags.export_dir
    require(wanted, "Nothing to do. Pass --do_train, --do_eval, --do_predict or --export_dir.")
    if flags.task_name:
        named_tasks.named_task(flags.task_name)
        own = flags.train_file or flags.eval_file or flags.predict_file
        require(not own, "Give --task_name with --data_dir, or your own files, not both.")
        reads = flags.do_train or flags.do_eval or flags.do_predict
        require(flags.data_dir or not reads, f"--task_name={flags.task_name} needs a --data_dir.")
        require(not (flags.high_only and flags.middle_only), "Give --high_only or --middle_only, not both.")
    else:
        require(
            flags.train_file or not flags.do_train, "--do_train needs a --train_file, or --task_name and --data_dir."
        )
        require(
            flags.eval_file or flags.train_file or not flags.do_eval,
            "--do_eval needs an --eval_file, or the --train_file to take the held-out rows from.",
        )
        require(flags.predict_file or not flags.do_predict, "--do_predict needs a --predict_file.")
        require(0 < flags.eval_fraction < 1, "--eval_fraction must be between 0 and 1.")
        for name, action in (("eval_file", "do_eval"), ("predict_file", "do_predict")):
            if flags.values[name] and not flags.values[action]:
                log.warning(f"--{name} is not read without --{action}.")
    require(
        (flags.model_dir and flags.do_eval) or not flags.eval_all_ckpt,
        "--eval_all_ckpt needs --do_eval and a --model_dir.",
    )


def _head(flags: Flags) -> str | None:
    """The scope that the 2019 scripts gave this task's head."""
    if flags.task_name == "race":
        return "race"
    return flags.head or flags.cls_scope or flags.task_name or ("" if flags.do_train else None)


def _task_class(job: Job) -> type[Supervised]:
    flags, name = job.flags, job.flags.task_type
    if flags.is_regression:
        require(name in (None, "regression"), f"--is_regression does not go with --task_type={name}.")
        name = "regression"
    if flags.task_name:
        named = named_tasks.named_task(flags.task_name)
        numbers = named.task != "multiple_choice" and all(map(is_number, named.labels))
        fits = (None, named.task, *["regression"] * numbers, *["contrastive"] * (numbers and named.pair))
        require(name in fits, f"--task_name={flags.task_name} holds no data for --task_type={name}.")
        name = name or named.task
    elif job.source and (job.checkpoint or not flags.do_train) and job.source.task["name"] in _TASKS:
        name = name or job.source.task["name"]
    elif flags.train_file and conll.is_conll(flags.train_file):
        name = name or "tagging"
    require(name in (None, *_TASKS), f"--task_type must be one of {listing(_TASKS)}, not {name!r}.")
    return _TASKS[name or "classification"]


def _read(job: Job, cls: type[Supervised], pair: bool | None, notes: dict[str, Any]) -> dict[str, Records]:
    """The records for each of "train", "eval" and "predict" that was asked for.

    `notes` has the columns and the held-out part that the model was trained with, and gains them in training.
    """
    flags, found = job.flags, dict[str, Records]()
    wanted = [use for use in ("train", "eval", "predict") if flags.values[f"do_{use}"]]
    if flags.task_name:
        levels = ("high",) if flags.high_only else ("middle",) if flags.middle_only else named_tasks.RACE_LEVELS
        read = functools.partial(named_tasks.read_split, flags.task_name, flags.data_dir)
        for use in wanted:
            if use == "train":
                found[use] = read("train", labelled=True)
            else:
                found[use] = found.get("eval") or read(flags.eval_split, labelled=use == "eval", levels=levels)
        return found

    options = from_mapping(TableOptions, flags.values)
    held_out = "eval" in wanted and not flags.eval_file
    like = {role: name for role, name in notes.get("columns", {}).items() if not flags.values.get(f"{role}_column")}
    for use in ("train", "eval", "predict"):
        if flags.values[f"{use}_file"] and (use in wanted or (use == "train" and held_out)):
            path = flags.values[f"{use}_file"]
            records = found[use] = cls.read_file(path, options, labelled=use != "predict", pair=pair, like=like)
            if len(found) == 1:
                pair, like = "text_pair" in records.inputs, records.columns if records.table.header else {}
    if flags.do_train:
        notes["columns"] = like
        notes["held_out"] = [flags.eval_fraction, flags.seed] if held_out else None
    if held_out:
        part = notes.get("held_out", [flags.eval_fraction, flags.seed])
        require(part, "The model was trained on all of its training file, so evaluating it needs an --eval_file.")
        whole = found["whole"] = found["train"]
        found["train"], found["eval"] = whole.hold_out(part[0], part[1], cls.strata(whole))
        log.info(f"Holding out {len(found['eval']):,} of the {len(whole):,} rows for evaluation.")
    return found


def _settings(job: Job, cls: type[Supervised], stored: dict[str, Any], records: dict[str, Records]) -> Any:
    flags = job.flags
    from_data: dict[str, Any] = {}
    if flags.do_train:
        from_data = cls.settings_from(records.get("whole") or records["train"])
        known = stored.get("labels", ()) if job.source and "labels" in job.source.task else ()
        if known and set(map(label_key, from_data.get("labels", ()))) == set(map(label_key, known)):
            from_data["labels"] = known  # in its order, so that its head can be kept
        stored = stored if job.checkpoint else {}
    elif records and "pair" not in stored:
        from_data = {"pair": "text_pair" in next(iter(records.values())).inputs}
    if flags.task_name:
        named = named_tasks.named_task(flags.task_name)
        from_data["pair"] = named.pair
        had = set(map(label_key, stored.get("labels", ())))
        if cls.name == named.task and (flags.do_train or had != set(named.labels)):
            from_data["labels"] = named.labels
            if job.source and not flags.do_train and had.isdisjoint(named.labels) and len(had) == len(named.labels) > 0:
                log.info(f"The model's labels {listing(stored['labels'])} stand for {listing(named.labels)}.")
                job.source.task["labels"] = named.labels
    own = {field.name for field in dataclasses.fields(cls.Settings)}
    for field in (field for task in _TASKS.values() for field in dataclasses.fields(task.Settings)):
        unused = field.name not in own and flags.given.get(field.name, field.default) != field.default
        require(not unused, f"--{field.name} does not go with the task {cls.name}.")
    return from_mapping(cls.Settings, flags.values | stored | flags.given | from_data)


def _best_checkpoint(job: Job, task: Supervised, data: Prepared, metric: str) -> int:
    """Evaluates each checkpoint, leaves the best in the task, and returns its step."""
    folder = job.flags.model_dir
    paths = checkpoints_in(folder)
    require(paths, f"{folder} holds no checkpoints for --eval_all_ckpt.")
    engine, best, best_value = (
        Evaluator(task, job.devices, job.flags.eval_batch_size, xla=job.flags.xla),
        paths[0],
        None,
    )
    for path in paths:
        task.load(job.open(path), may_be_fresh=False)
        results = task.evaluate(engine, data)
        require(metric in results, f"--best_metric={metric} is not among this task's: {listing(results, 20)}.")
        log.info(f"{path}: {metric} {results[metric]:.4f}")
        if task.is_better(metric, results[metric], best_value):
            best, best_value = path, results[metric]
    log.info(f"The best is {best}.")
    task.load(job.open(best), may_be_fresh=False)
    return int(step) if (step := best.rpartition("-")[2]).isdigit() else 0


def run(flags: Flags) -> None:
    name = (flags.task_name or "custom").lower()
    flags.set(task_name=None if name == "custom" else name)
    flags.default_to(**_RACE if name == "race" else {})
    _check(flags)
    with Job(flags, _head(flags)) as job:
        cls, config = _task_class(job), fine_tuning_config(job)
        predict_dir = job.predict_dir() if flags.do_predict else ""
        stored = registry.stored_settings(job.source) if job.source and job.source.task["name"] == cls.name else {}
        notes = {} if flags.do_train else dict(stored.get("trained_on", {}))
        records = _read(job, cls, flags.given.get("pair", None if flags.do_train else stored.get("pair")), notes)
        settings = _settings(job, cls, stored, records)
        tokenizer = choose_tokenizer(job, lambda: records["train"].texts())
        task = build_task(job, cls, config, tokenizer, settings)
        task.trained_on = notes
        # All files are checked before any training starts.
        data = {use: task.prepare(records[use], use == "train") for use in records if flags.values.get(f"do_{use}")}
        for prepared in data.values():
            warn_of_unknown(task.tokenizer, prepared.examples.tokens["input_ids"], prepared.records.title)
        if flags.do_eval:
            task.check_evaluable(data["eval"])
        named = named_tasks.NAMED_TASKS.get(name)
        metric = named.metric if named and named.task == cls.name else task.metric

        if flags.do_train:
            task.initialize_head(data["train"])
            batches = shuffled(job, task, data["train"].examples)
            engine = Evaluator(task, job.devices, flags.eval_batch_size, xla=flags.xla)
            evaluate = functools.partial(task.evaluate, engine, data["eval"]) if flags.do_eval else None
            train(job, task, batches, batches.steps_per_epoch, evaluate, metric)
        if flags.do_eval:
            step = (
                {"step": _best_checkpoint(job, task, data["eval"], flags.best_metric or metric)}
                if flags.eval_all_ckpt
                else {}
            )
            with job.engine(task, flags.eval_batch_size, "Evaluating") as engine:
                numbers = task.run(engine, data["eval"])
            results = task.results(numbers, data["eval"]) | step
            job.report(results)
            review.review(job, task, numbers, data["eval"], results)
        if flags.do_predict:
            with job.engine(task, flags.predict_batch_size, "Predicting") as engine:
                numbers = task.run(engine, data["predict"])
            if job.devices.is_chief:
                predictions.write(predict_dir, name, task, numbers, data["predict"])
        job.export(task)
