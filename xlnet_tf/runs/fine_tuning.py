"""The fine-tuning job, for every supervised task: read, build, train, evaluate, predict and export."""

import dataclasses
import functools
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import Display
from xlnet_tf.errors import listing, require
from xlnet_tf.runs import evaluating, held_out, label_errors, paths, predictions, preview, report, schedule, task_choice
from xlnet_tf.runs.building import build_task, choose_tokenizer, fine_tuning_config
from xlnet_tf.runs.job import Job, Outcome
from xlnet_tf.runs.spec import FineTuneSpec
from xlnet_tf.runs.splits import Splits, read_splits
from xlnet_tf.runs.teacher import open_teacher, taught
from xlnet_tf.tasks.language.base import LanguageModel
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.vocabulary import warn_of_unknown
from xlnet_tf.training.loop import is_better
from xlnet_tf.training.step import micro_batches
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import MODEL, PROGRESS, RESULTS, damage
from xlnet_tf.weights.opening import checkpoints_in

log = logging.getLogger(__name__)

_LARGE_TABLE = 2**16  # rows. Updating all of a multilingual table would take longer than the rest of a step


def run(spec: FineTuneSpec, display: Display) -> Outcome:
    job = Job(spec, display, _head(spec))
    if job.devices.is_chief:  # which alone writes
        paths.check_fine_tuning(spec)
    with job:
        config = fine_tuning_config(job)
        teacher = open_teacher(spec)
        cls, training_table = task_choice.choose_task(job, teacher)
        stored = task_choice.stored_settings(job, cls)
        splits = read_splits(spec, cls, stored, training_table)
        settings = task_choice.choose_settings(job, cls, stored, splits, teacher)
        tokenizer = choose_tokenizer(job, splits.training_texts)
        task = build_task(job, cls, config, tokenizer, settings)
        task.trained_on = splits.trained_on
        data = _prepare(task, splits)
        folds = label_errors.make_folds(job, task, splits.whole) if spec.data.find_label_errors and splits.whole else []

        if "train" in data:
            if not job.checkpoint:
                preview.show(job.display, task, data["train"])
            task.initialize_head(data["train"])
            _train(job, task, taught(job, teacher, task, data) if teacher else data["train"], data.get("eval"))
        if "min_probability" in spec.given:
            _store(job, task, {"min_probability": spec.given["min_probability"]})
        numbers = _evaluate(job, task, data["eval"]) if "eval" in data else None
        if "predict" in data:
            parts: Iterable[predictions.Part] = _predict(job, task, data["predict"])
            if data["predict"] is data.get("eval"):
                parts = [(data["eval"].records.table, task.predictions(numbers, data["eval"]))]
            if job.devices.is_chief:
                predictions.write(spec, parts)
            else:
                for _ in parts:  # every worker takes its share of each batch
                    pass
        if (path := job.export(task)) and "eval" in data and spec.export.is_converted:
            job.results |= evaluating.score_export(task, path, spec.export, data["eval"], job.results, display)
            job.write_beside_model(RESULTS, lambda path: files.write_json(path, job.results))
        if folds:
            label_errors.find(job, folds, functools.partial(_train_afresh, task))
        return job.outcome(task)


def _head(spec: FineTuneSpec) -> str | None:
    """The scope that the 2019 scripts gave this task's head. With "", no head is taken."""
    if spec.data.task_name == "race":
        return "race"
    return spec.model.head or spec.model.cls_scope or spec.data.task_name or ("" if spec.job.do_train else None)


def _prepare(task: Supervised, splits: Splits) -> dict[str, Prepared]:
    """All the data is tokenized, and so checked, before any training starts."""
    data: dict[str, Prepared] = {}
    for use, records in splits.by_use.items():
        if use == "predict" and records is splits.by_use.get("eval"):
            data[use] = data["eval"]
            continue
        data[use] = task.prepare(records, training=use in ("train", "unlabelled"))
        warn_of_unknown(task.tokenizer, data[use].examples.tokens["input_ids"], records.title)
    if "eval" in data:
        task.check_evaluable(data["eval"])
    return data


def trained_table_rows(task: Supervised, training: Prepared) -> np.ndarray | None:
    """Of a large table, the rows that the data reads. No other gets a gradient, unless the table is an output layer."""
    if task.config.n_token <= _LARGE_TABLE or isinstance(task, LanguageModel):
        return None
    return np.unique(training.examples.tokens["input_ids"])


def _train(job: Job[FineTuneSpec], task: Supervised, training: Prepared, evaluation: Prepared | None) -> None:
    config = schedule.fine_tuning_batch(job)
    parts = micro_batches(config.train_batch_size, config.accumulation_steps, job.devices)
    batches = task.training_data(
        training.examples, config.train_batch_size, config.seed, None if job.devices.static_shapes else parts
    )
    evaluator = job.evaluator(task, job.spec.job.eval_batch_size)
    evaluate = functools.partial(task.evaluate, evaluator, evaluation) if evaluation else None
    home = os.path.join(job.model_dir or "", MODEL)
    earlier = folder.open_folder(home).task if job.checkpoint and folder.is_folder(home) else {}
    metric = task_choice.main_metric(job.spec, task, evaluation)
    rows = zlib.crc32(held_out.row_hashes(evaluation.records).encode()) if evaluation and config.keeps_best else None
    table_rows = trained_table_rows(task, training)
    if not schedule.train(job, task, config, batches, batches.steps_per_epoch, evaluate, metric, rows, table_rows):
        # The weights are those that were there, so what was tuned for them still holds.
        _store(job, task, {name: earlier[name] for name in _tunable(job, task) if name in earlier})


def _train_afresh(like: Supervised, job: Job[FineTuneSpec], records: Records) -> Supervised:
    settings = dataclasses.replace(like.settings, **dict.fromkeys(like.tuned_settings))
    task = build_task(job, type(like), like.config, like.tokenizer, settings)
    task.initialize_head(data := task.prepare(records, training=True))
    _train(job, task, data, None)
    return task


def _tunable(job: Job, task: Supervised) -> list[str]:
    return [name for name in task.tuned_settings if name not in job.spec.given]


def _is_own_model(job: Job) -> bool:
    """Whether the task is the model in `model_dir`, and not one that came from elsewhere."""
    if job.spec.job.do_train:
        return True
    return bool(job.model_dir and job.source and job.source.origin == os.path.join(job.model_dir, MODEL))


def _store(job: Job, task: Supervised, tuned: dict[str, Any]) -> None:
    task.settings = from_mapping(task.Settings, dataclasses.asdict(task.settings) | tuned)
    if tuned and job.model_dir and _is_own_model(job):
        job.write_beside_model(MODEL, lambda path: folder.update_task(path, **tuned))
    elif tuned and job.source and not (job.spec.job.do_train or job.spec.in_memory):
        log.info(f"{job.source.origin} is left as it is, so these hold for this run only: {listing(tuned)}.")


def _evaluate(job: Job[FineTuneSpec], task: Supervised, data: Prepared) -> Any:
    """Scores the model and reports on it. Returns its numbers for the data."""
    spec, notes = job.spec, task.metric_notes()
    step = {"step": _load_best_checkpoint(job, task, data)} if spec.job.eval_all_ckpt else {}
    with job.evaluator_with_bar(task, spec.job.eval_batch_size, "Evaluating") as evaluator:
        numbers = task.run(evaluator, data)

    # What was tuned earlier is kept unless an evaluation is asked for, so that a test set is scored fairly.
    tunable = _tunable(job, task)
    is_untuned = _is_own_model(job) and all(getattr(task.settings, name) is None for name in tunable)
    is_asked_for = spec.given.get("do_eval") or spec.tuning.requested
    if tunable and (is_asked_for or is_untuned) and (tuning := task.tune(numbers, data, spec.tuning)):
        _store(job, task, tuning.settings)
        notes |= tuning.notes
    results = task.results(numbers, data) | step
    job.report(results, notes)
    evaluator.progress = lambda *_: None
    report.review(job, evaluator, task, numbers, data, results)
    return numbers


def _predict(job: Job[FineTuneSpec], task: Supervised, data: Prepared) -> Iterator[predictions.Part]:
    """A part at a time, so that the outputs of all rows are never in memory together."""
    evaluator, done = job.evaluator(task, job.spec.job.predict_batch_size), 0
    with job.display.bar("Predicting") as update:
        for part in task.in_parts(data) if data.records.labels is None else [data]:
            evaluator.progress = functools.partial(_show_progress, update, done, len(data.examples.lengths))
            yield part.records.table, task.predictions(task.run(evaluator, part), part)
            done += len(part.examples.lengths)


def _show_progress(update: Callable[[int, int], None], earlier: int, total: int, done: int, _: int) -> None:
    update(earlier + done, total)


def _is_whole(checkpoint: str) -> bool:
    is_ours = files.gfile.exists(os.path.join(checkpoint, PROGRESS))
    if is_ours and (fault := damage(checkpoint, [folder.WEIGHTS])):
        log.warning(f"The checkpoint {checkpoint} is damaged ({fault}), so it is skipped.")
        return False
    return True


def _load_best_checkpoint(job: Job[FineTuneSpec], task: Supervised, data: Prepared) -> int:
    """Evaluates each checkpoint, leaves the best in the task, and returns its step."""
    found = list(filter(_is_whole, checkpoints_in(str(job.model_dir))))
    require(found, f"{job.model_dir} holds no checkpoints for `eval_all_ckpt=True`.")
    metric = job.spec.training.best_metric or task_choice.main_metric(job.spec, task, data)
    evaluator, best, best_value = job.evaluator(task, job.spec.job.eval_batch_size), found[0], None
    for path in found:
        source = job.open(path)
        if source.task["name"] in ("pretraining", "encoder"):
            log.info(f"{path} has no fine-tuned head, so it is skipped.")
            continue
        saving.load(task, source, may_be_fresh=False)
        results = task.evaluate(evaluator, data)
        require(metric in results, f'`best_metric="{metric}"` is not among this task\'s: {listing(results, 20)}.')
        log.info(f"{path}: {metric} {results[metric]:.4f}")
        if is_better(task, metric, results[metric], best_value):
            best, best_value = path, results[metric]
    log.info(f"The best is {best}.")
    saving.load(task, job.open(best), may_be_fresh=False)
    step = best.rpartition("-")[2]
    return int(step) if step.isdigit() else 0
