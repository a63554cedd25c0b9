"""The part of a run that finds out how good the weights are: it chooses a checkpoint, tunes, scores and judges."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.runs.plan import Evaluation, Plan
from xlnet_tf.runs.scoring import baselines, checks, tuning, verdict
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.scoring.scores import Scores, compared, score, score_training_rows
from xlnet_tf.runs.scoring.verdict import Verdict
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training import checkpoints
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.weights import saving
from xlnet_tf.weights.judgement import Check, Finding
from xlnet_tf.weights.model_dir import step_of
from xlnet_tf.weights.opening import checkpoints_in
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_LEAST_ROWS_FOR_TF_IDF = 50


class Assessment(NamedTuple):
    """All that a run has found out about its model."""

    task: Task  # as tuned, and with its new judgement
    results: dict[str, Any]  # empty if nothing was evaluated
    scores: Scores | None = None  # of a fine-tuned model's evaluation
    tuned: tuple[str, ...] = ()  # the names of the settings that were fitted
    findings: tuple[Finding, ...] = ()
    verdict: Verdict | None = None


class Evaluators:
    """All of a run's passes over the same weights share one evaluator, so that it is traced and compiled once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.made: dict[tuple[int, int], Evaluator] = {}

    def __call__(self, task: Task, batch_size: int, progress: Callable[..., None] = lambda *_: None) -> Evaluator:
        plan = self.plan
        key = (id(task.backbone), batch_size)
        if key not in self.made:
            self.made[key] = Evaluator(
                task, plan.start.devices, batch_size, xla=plan.settings["xla"], least_width=plan.width
            )
        self.made[key].progress = progress
        return self.made[key]


def load_best_checkpoint(plan: Plan, evaluation: Evaluation, task: Task, evaluators: Evaluators) -> int:
    """Gives the task the weights of the checkpoint that scores best, with their judgement. Returns its step."""
    model_dir = plan.settings["model_dir"]
    evaluator = evaluators(task, evaluation.batch_size)
    sources = {}
    for path in checkpoints_in(model_dir):
        source = plan.start.open(path)
        if registry.is_fine_tuned(source):
            sources[path] = source
        else:
            log.info(f"{path} has no fine-tuned head, so it is skipped.")

    def evaluate(path: str) -> dict[str, float]:
        saving.load(task, sources[path], may_be_fresh=False)
        return task.evaluate(evaluator, evaluation.data)

    require(sources, f"{model_dir} holds no checkpoints for `eval_all_ckpt=True`.")
    best, _ = checkpoints.best(sources, evaluate, evaluation.metric)
    log.info(f"The best is {best}.")
    saving.load(task, sources[best], may_be_fresh=False)
    task.judgement = sources[best].judgement
    return step_of(best)


def _beside(baseline: Baseline | None, scores: Scores, plan: Plan, task: Supervised, evaluators: Evaluators) -> Scores:
    """Returns the scores with the baseline's on the same rows."""

    def engine_for(model: Source) -> Evaluator:
        with plan.start.devices.strategy.scope():
            other = registry.restore(model, precision=plan.settings["precision"])
        return evaluators(other, plan.settings["eval_batch_size"])

    if not (baseline and scores.review):
        return scores
    theirs = baselines.review(baseline, task, scores.data, engine_for)
    return compared(scores, baseline, theirs.tally, theirs.marks() if theirs.marks and baseline.is_binding else None)


def _on_evaluation_rows(
    plan: Plan, evaluation: Evaluation, task: Supervised, evaluators: Evaluators, display: Display
) -> Assessment:
    with display.bar("Evaluating") as progress:
        outputs = task.run(evaluators(task, evaluation.batch_size, progress), evaluation.data)
    tuned: list[str] = []
    if evaluation.tuning:
        task, tuned = tuning.tune(task, outputs, evaluation.data, evaluation.tuning)
    training_rows = plan.training.rows[0].records if plan.training else None
    scores = score(task, outputs, evaluation.data, plan.settings.section(TableOptions), training_rows)
    if evaluation.among_checkpoints or (plan.training and plan.training.config.keeps_best):
        scores.notes.setdefault(evaluation.metric, "a little high: these rows also chose the step")
    scores = _beside(evaluation.baseline, scores, plan, task, evaluators)
    findings = checks.of_evaluation(scores, is_first=plan.start.trains)
    said = verdict.of_scores(scores, plan.settings if plan.training else None) if scores.review else None
    return Assessment(task, scores.results, scores, tuple(tuned), tuple(findings), said)


def _on_training_rows(plan: Plan, task: Supervised, so_far: Assessment, evaluators: Evaluators) -> Assessment:
    """These rows cannot show that a model is good. They do show one that has not even learned them."""
    assert plan.training is not None
    sample, others = checks.training_sample(task, plan.training.rows[0])
    scores = score_training_rows(task, task.run(evaluators(task, plan.settings["eval_batch_size"]), sample), sample)
    failures = checks.of_training_rows(scores)
    if not failures and (so_far.verdict or not verdict.is_useless(scores)):
        return so_far
    tf_idf = baselines.of_rows(task, others) if len(others) > _LEAST_ROWS_FOR_TF_IDF else None
    said = verdict.of_training_rows(_beside(tf_idf, scores, plan, task, evaluators), plan.settings, so_far.scores)
    return so_far._replace(findings=(*so_far.findings, *failures), verdict=said)


def assess(plan: Plan, task: Task, evaluators: Evaluators, display: Display) -> Assessment:
    """Every model that a run fine-tunes is judged: on its training rows, if no evaluation rows can tell."""
    evaluation = plan.evaluation
    if not isinstance(task, Supervised):
        if not evaluation:
            return Assessment(task, {})
        with display.bar("Evaluating") as progress:
            return Assessment(task, task.evaluate(evaluators(task, evaluation.batch_size, progress), evaluation.data))

    assessment = (
        _on_evaluation_rows(plan, evaluation, task, evaluators, display) if evaluation else Assessment(task, {})
    )
    tuned = assessment.task
    assert isinstance(tuned, Supervised)
    if plan.training and not any(finding.check == Check.LEARNED_NOTHING for finding in assessment.findings):
        assessment = _on_training_rows(plan, tuned, assessment, evaluators)
    tuned.judgement = tuned.judgement.after(assessment.findings)
    return assessment._replace(
        verdict=assessment.verdict and verdict.with_refusals(assessment.verdict, tuned.judgement)
    )
