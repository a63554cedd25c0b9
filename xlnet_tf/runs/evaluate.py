"""The part of a run that finds out how good the weights are: it chooses a checkpoint, tunes, scores and judges."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.display import Display
from xlnet_tf.errors import quietly, require
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.plan import Evaluation, Plan, Training
from xlnet_tf.runs.scoring import baselines, checks, off_topic, tuning, verdict
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.scoring.scores import Scores, compared, score, score_training_rows, with_parent
from xlnet_tf.runs.scoring.verdict import Verdict
from xlnet_tf.tasks import measures, registry
from xlnet_tf.tasks.base import Embeds, Task, with_settings
from xlnet_tf.tasks.labelling import familiarity, head_start
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.tasks.tally import gain_interval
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


class Beginning(NamedTuple):
    """The weights of step 0, for a run that may keep them."""

    source: Source
    save_checkpoint: Callable[[], None]  # so that the same command, run again, ends with the same weights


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

    def forget(self) -> None:
        """For a task whose outputs have changed."""
        self.made.clear()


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


def _review_of(baseline: Baseline, data: Prepared, plan: Plan, task: Supervised) -> tuple[Baseline, Review]:
    """Its model is let go again. One that only lends its vectors computes as the training steps did."""

    def engine_for(model: Source, reads_whole_texts: bool) -> Evaluator:
        precision = plan.training.precision if plan.training and baseline.encoder else plan.settings["precision"]
        with plan.start.devices.strategy.scope(), quietly("xlnet_tf.weights.source"):
            other = registry.restore(model, precision=precision)
        other = other.for_long_documents() if reads_whole_texts and isinstance(other, Embeds) else other
        compiles = plan.settings["xla"] and baseline.is_binding  # what nobody asked for must not wait for a compiler
        return Evaluator(
            other, plan.start.devices, plan.settings["eval_batch_size"], xla=compiles, least_width=plan.width
        )

    return baselines.review(baseline, task, data, engine_for)


def _beside(baseline: Baseline | None, scores: Scores, plan: Plan, task: Supervised) -> Scores:
    """Returns the scores with the baseline's on the same rows."""
    if not (baseline and scores.review):
        return scores
    baseline, theirs = _review_of(baseline, scores.data, plan, task)
    return compared(scores, baseline, theirs.tally, theirs.marks() if theirs.marks and baseline.is_binding else None)


def _loses_to(start: Source, outputs: Any, plan: Plan, task: Supervised) -> bool:
    """Whether training has clearly made the model worse."""
    assert plan.evaluation
    data = plan.evaluation.data
    ours = task.review(outputs, data)
    theirs = _review_of(baselines.as_it_starts(task, start), data, plan, task)[1].tally
    groups = held_out.group_numbers(data.records, plan.settings.section(TableOptions))
    if not ours or gain_interval(ours.tally, theirs, groups)[1] >= 0:
        return False
    log.warning(
        f"Training made the model clearly worse ({measures.in_words(theirs.metric)} {ours.tally.value:.4g}, from "
        f"{theirs.value:.4g}), so the weights that it began with are kept. Give `epochs=` or `learning_rate=` to get "
        "the trained ones."
    )
    return True


def _with_class_means(plan: Plan, training: Training, task: Supervised) -> Supervised:
    assert isinstance(task, Labelling)
    examples = head_start.sample(training.rows[0].examples, range(len(task.labels)))
    evaluator = Evaluator(
        task, plan.start.devices, plan.settings["eval_batch_size"], xla=False, function=task.embedding
    )
    states = evaluator.outputs(examples)["embedding"]
    return with_settings(task, {"class_means": familiarity.class_means(states, examples.fields["label"])})


def _on_evaluation_rows(
    plan: Plan, task: Supervised, start: Beginning | None, evaluators: Evaluators, display: Display
) -> Assessment:
    evaluation = plan.evaluation
    assert evaluation

    def run(task: Supervised) -> Any:
        with display.bar("Evaluating") as progress:
            return task.run(evaluators(task, evaluation.batch_size, progress), evaluation.data)

    outputs = run(task)
    keeps_start = start is not None and _loses_to(start.source, outputs, plan, task)
    if start and keeps_start:
        saving.assign(task, {name: start.source.tensors[name]() for name in task.weights})
        start.save_checkpoint()
        outputs = run(task)
    if plan.training and evaluation.tuning and evaluation.tuning.unfamiliar_rate:
        task = _with_class_means(plan, plan.training, task)
        evaluators.forget()
        outputs = run(task)
    tuned: list[str] = []
    if evaluation.tuning:
        task, tuned = tuning.tune(task, outputs, evaluation.data, evaluation.tuning)
    training_rows = plan.training.rows[0].records if plan.training else None
    scores = score(task, outputs, evaluation.data, plan.settings.section(TableOptions), training_rows)
    scores.results.update(off_topic.results(task, evaluators(task, evaluation.batch_size), evaluation.off_topic))
    if keeps_start or evaluation.among_checkpoints or (plan.training and plan.training.config.keeps_best):
        scores.notes.setdefault(evaluation.metric, "a little high: these rows also chose the step")
    if evaluation.parent:
        scores = with_parent(scores, _beside(evaluation.parent, scores, plan, task).comparison)
    scores = _beside(evaluation.baseline, scores, plan, task)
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
    said = verdict.of_training_rows(_beside(tf_idf, scores, plan, task), plan.settings, so_far.scores)
    return so_far._replace(findings=(*so_far.findings, *failures), verdict=said)


def assess(plan: Plan, task: Task, start: Beginning | None, evaluators: Evaluators, display: Display) -> Assessment:
    """Every model that a run fine-tunes is judged: on its training rows, if no evaluation rows can tell."""
    evaluation = plan.evaluation
    if not isinstance(task, Supervised):
        if not evaluation:
            return Assessment(task, {})
        with display.bar("Evaluating") as progress:
            return Assessment(task, task.evaluate(evaluators(task, evaluation.batch_size, progress), evaluation.data))

    assessment = _on_evaluation_rows(plan, task, start, evaluators, display) if evaluation else Assessment(task, {})
    tuned = assessment.task
    assert isinstance(tuned, Supervised)
    if plan.training and not any(finding.check == Check.LEARNED_NOTHING for finding in assessment.findings):
        assessment = _on_training_rows(plan, tuned, assessment, evaluators)
    tuned.judgement = tuned.judgement.after(assessment.findings)
    return assessment._replace(
        verdict=assessment.verdict and verdict.with_refusals(assessment.verdict, tuned.judgement)
    )
