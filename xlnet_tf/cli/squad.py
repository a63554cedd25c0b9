"""`xlnet-tf squad`, or `run_squad.py`."""

import functools
import logging
import os

from xlnet_tf import files
from xlnet_tf.cli.building import build_task, choose_tokenizer, fine_tuning_config
from xlnet_tf.cli.flags import Flags
from xlnet_tf.cli.job import Job
from xlnet_tf.cli.training import shuffled, train
from xlnet_tf.config import from_mapping
from xlnet_tf.data.readers.squad import Question, read_questions
from xlnet_tf.errors import counted, require
from xlnet_tf.tasks.qa.task import Answers, AnswerSettings, Features, QuestionAnswering
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.weights import folder
from xlnet_tf.weights.model_dir import MODEL

log = logging.getLogger(__name__)


def _is_labelled(questions: list[Question]) -> bool:
    return any(question.answers is not None for question in questions)


def _fine_tune(job: Job, task: QuestionAnswering, questions: list[Question], scored: Features | None) -> None:
    flags, home = job.flags, os.path.join(job.flags.model_dir, MODEL)
    examples = task.training_examples(questions)
    log.info(f"{len(examples):,} windows to train on.")
    batches = shuffled(job, task, examples)
    engine = Evaluator(task, job.devices, flags.predict_batch_size, xla=flags.xla)
    earlier = folder.open_folder(home).task.get("null_threshold") if folder.is_folder(home) else None
    evaluate = functools.partial(task.evaluate, engine, scored) if scored else None
    loop = train(job, task, batches, batches.steps_per_epoch, evaluate, flags.target_eval_key)
    if loop.progress.step == loop.resumed_from and earlier is not None and flags.null_threshold is None:
        _store_threshold(job, task, earlier)  # the same weights as before


def _is_own_model(job: Job) -> bool:
    home = os.path.join(job.flags.model_dir or "", MODEL)
    return bool(job.flags.do_train or (job.flags.model_dir and job.source and job.source.origin == home))


def _store_threshold(job: Job, task: QuestionAnswering, threshold: float) -> None:
    task.set_threshold(threshold)
    if _is_own_model(job):
        job.write_beside_model(MODEL, lambda path: folder.update_task(path, null_threshold=threshold))


def _score(job: Job, task: QuestionAnswering, questions: list[Question], answers: Answers) -> None:
    """A stored threshold is kept unless --do_eval asks for a new one, so that a test set is scored fairly."""
    flags = job.flags
    results, best = task.score(questions, answers)
    wanted = flags.do_eval or (_is_own_model(job) and task.settings.null_threshold is None)
    notes = dict.fromkeys(("best_exact", "best_f1"), "tuned on these questions")
    if wanted and flags.null_threshold is None and "NoAns_total" in results:
        _store_threshold(job, task, best)
        log.info(f"The no-answer threshold is now {best:.4f}, tuned for F1 on these questions.")
        results, _ = task.score(questions, answers)
        notes |= dict.fromkeys(("exact", "f1"), "with the threshold tuned on these questions")
    threshold = task.settings.null_threshold
    job.report(results | ({} if threshold is None else {"null_threshold": threshold}), notes)


def _write(path: str, task: QuestionAnswering, questions: list[Question], answers: Answers) -> None:
    threshold, odds = task.settings.null_threshold, answers.null_odds.tolist()
    texts = [
        "" if threshold is not None and x > threshold else span for span, x in zip(answers.spans, odds, strict=True)
    ]
    for name, values in (("predictions", texts), ("nbest_predictions", answers.n_best), ("null_odds", odds)):
        by_id = {question.id: value for question, value in zip(questions, values, strict=True)}
        files.write_json(os.path.join(path, f"{name}.json"), by_id)
    log.info(f"Wrote {counted(len(texts), 'answer')} to {os.path.join(path, 'predictions.json')}.")


def run(flags: Flags) -> None:
    if flags.do_prepro:
        require(flags.train_file or flags.predict_file, "--do_prepro needs a --train_file or a --predict_file.")
        for path in filter(None, (flags.train_file, flags.predict_file)):
            read_questions(path, flags.encoding)
        return log.info("The files are fine. Nothing is written: training builds its features itself, in seconds.")
    flags.default_to(do_train=bool(flags.train_file))
    wanted = flags.do_train or flags.do_eval or flags.do_predict or flags.export_dir
    require(wanted, "Nothing to do. Give a --train_file, or pass --do_predict, --do_eval or --export_dir.")
    require(flags.train_file or not flags.do_train, "--do_train needs a --train_file.")
    require(flags.predict_file or not flags.do_predict, "--do_predict needs a --predict_file.")
    require(flags.eval_file or flags.predict_file or not flags.do_eval, "--do_eval needs an --eval_file.")
    if (flags.eval_file or flags.predict_file) and not (flags.do_eval or flags.do_predict):
        log.warning("--eval_file and --predict_file are not read without --do_eval or --do_predict.")
    with Job(flags, head="squad") as job:
        config = fine_tuning_config(job)
        predict_dir = job.predict_dir() if flags.do_predict else ""
        same = (
            job.source and job.source.task["name"] == QuestionAnswering.name and (job.checkpoint or not flags.do_train)
        )
        settings = from_mapping(AnswerSettings, (job.source.task if job.source and same else {}) | flags.given)
        training = read_questions(flags.train_file, flags.encoding) if flags.do_train else []
        scored_path = (flags.eval_file or flags.predict_file) if flags.do_eval or flags.do_predict else None
        paths = dict.fromkeys(filter(None, (scored_path, flags.do_predict and flags.predict_file)))
        questions = {path: read_questions(path, flags.encoding) for path in paths}
        labelled = bool(scored_path and _is_labelled(questions[scored_path]))
        require(labelled or not flags.do_eval, f"{scored_path} has no answers to score against.")
        texts = dict.fromkeys(text for x in training for text in (x.context, x.question))
        tokenizer = choose_tokenizer(job, texts.keys)
        task = build_task(job, QuestionAnswering, config, tokenizer, settings)
        features = {path: task.features(found) for path, found in questions.items()}

        if flags.do_train:
            _fine_tune(job, task, training, features[scored_path] if labelled else None)
        for path, found in features.items():
            with job.engine(task, flags.predict_batch_size, "Answering") as engine:
                answers = task.run(engine, found)
            if labelled and path == scored_path:
                _score(job, task, found.questions, answers)
            if flags.do_predict and path == flags.predict_file and job.devices.is_chief:
                _write(predict_dir, task, found.questions, answers)
        job.export(task)
