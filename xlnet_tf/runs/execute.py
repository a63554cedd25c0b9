"""Carrying out a plan: train, choose the checkpoint, assess, store, report, predict and export."""

import logging
from typing import Any, NamedTuple

from xlnet_tf.display import Display
from xlnet_tf.runs import exporting, rescue, storing
from xlnet_tf.runs.evaluate import Assessment, Beginning, Evaluators, assess, load_best_checkpoint
from xlnet_tf.runs.plan import Plan, Prediction
from xlnet_tf.runs.reports import mistakes, predictions, preview, report
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import Resumed
from xlnet_tf.runs.train import build, starting_weights, train
from xlnet_tf.serving import export
from xlnet_tf.tasks import measures, registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training import reuse
from xlnet_tf.training.history import History
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights.model_dir import stored_results

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    task: Task
    results: dict[str, Any]  # empty if nothing was evaluated
    history: list[dict[str, Any]]
    step: TrainStep | None  # which trained it


def execute(plan: Plan, run_dir: RunDir, display: Display) -> Outcome:
    return _Run(plan, run_dir, display).carry_out()


class _Run:
    """Every worker computes. Only the chief shows and writes."""

    def __init__(self, plan: Plan, run_dir: RunDir, display: Display) -> None:
        self.plan = plan
        self.run_dir = run_dir
        self.display = display
        self.is_chief = plan.start.devices.is_chief
        self.history = run_dir.history()
        self.evaluators = Evaluators(plan)
        self.task = build(plan)
        self.start = starting_weights(plan, self.task)
        self.loop: Loop | None = None  # once it has trained
        self.stored_in: str | None = None  # the model's folder, once this run has written it

    def carry_out(self) -> Outcome:
        plan = self.plan
        if not plan.training:
            results = self._use()
            return Outcome(self.task, results, self.history.training, None)

        if isinstance(self.task, Supervised) and not isinstance(plan.start, Resumed):
            preview.show(self.display, self.task, plan.training.rows[0])
            preview.show_choices(self.display, plan.settings)
        self.loop = train(plan, self.task, self.evaluators, self.run_dir, self.history, self.display)
        try:
            results = self._use()
        except Exception as error:
            if self.is_chief:
                rescue.add_note(error, self._where_the_model_is(error))
            raise
        return Outcome(self.task, results, self.history.training, self.loop.step)

    def _where_the_model_is(self, error: Exception) -> str:
        """Returns a sentence for an error that came after the training. A model that is only in memory is saved."""
        model_dir = self.run_dir.model_dir
        if model_dir and not self.stored_in:
            return f"The training is kept in the checkpoints of {model_dir}, where the same command goes on."
        home = model_dir or rescue.save_somewhere(self.task, self.plan.settings["export_dir"], error)
        return f"The trained model is in {home}."

    def _use(self) -> dict[str, Any]:
        """Does all that follows any training. Returns the results."""
        plan = self.plan
        assessment = self._assess()
        results = assessment.results
        if self.is_chief:
            self.stored_in = storing.store(plan, assessment, self.run_dir)
            if self.stored_in:
                self.display.say(f"The model is in {self.stored_in}.")
            if assessment.verdict:
                self.display.verdict(assessment.verdict.text, is_bad=False)
            notes = assessment.scores.notes if assessment.scores else {}
            self.display.results(results, notes, measures.table(results, notes))
        if isinstance(self.task, Supervised):
            self._report(self.task, assessment)
            if plan.prediction:
                self._predict(self.task, plan.prediction, assessment)
        if plan.folds:
            self._find_label_errors()
        try:
            if plan.export and self.is_chief:
                results = self._export(assessment)
        finally:
            if assessment.verdict and assessment.verdict.is_bad and self.is_chief:  # it must not scroll away
                self.display.verdict(assessment.verdict.text, is_bad=True)
        return results

    def _assess(self) -> Assessment:
        plan = self.plan
        chosen = {}
        if plan.evaluation and plan.evaluation.among_checkpoints:
            chosen["step"] = load_best_checkpoint(plan, plan.evaluation, self.task, self.evaluators)
        self.task = storing.restore_tuning_and_judgement(self.task, plan.tunable, self.run_dir)
        start = Beginning(self.start, self.loop.save) if self.start and self.loop else None
        assessment = assess(plan, self.task, start, self.evaluators, self.display)
        self.task = assessment.task
        return assessment._replace(results=assessment.results | chosen)

    def _report(self, task: Supervised, assessment: Assessment) -> None:
        if not (self.plan.evaluation and assessment.scores and assessment.scores.review and assessment.verdict):
            return
        evaluator = self.evaluators(task, self.plan.evaluation.batch_size)
        scores = assessment.scores._replace(results=assessment.results)
        report.review(evaluator, task, scores, assessment.verdict, self.history, self.run_dir, self.display)

    def _predict(self, task: Supervised, prediction: Prediction, assessment: Assessment) -> None:
        data = prediction.data
        scores = assessment.scores
        if scores and data is scores.data:
            parts = iter([(data.records.table, task.predictions(scores.outputs, data))])
        else:
            evaluator = self.evaluators(task, prediction.batch_size)
            parts = predictions.compute(evaluator, task, data, prediction.more, self.display)
        if self.is_chief:
            predictions.write(parts, prediction.paths)
        for _ in parts:  # every other worker takes its share of each batch
            pass

    def _export(self, assessment: Assessment) -> dict[str, Any]:
        """Returns the run's results, with the export's own if it was scored too."""
        plan = self.plan
        assert plan.export is not None
        scores = assessment.scores
        results = assessment.results or (stored_results(plan.scored_in) if plan.scored_in else {})
        rows = scores.data.records if scores else None
        if not rows and plan.training and plan.training.rows:
            rows = plan.training.rows[0].records
        task = export.plain_copy(self.task)
        published = exporting.publish(
            task, plan.settings["export_dir"], plan.export, results, self.display, scores, rows
        )
        if not (scores and plan.export.is_converted):
            return assessment.results
        storing.store_results(self.task, published.results, self.run_dir)
        return published.results

    def _find_label_errors(self) -> None:
        """Each training row is judged by a model that has not seen it."""
        folds = self.plan.folds
        if (source := folds[0].start.source) and registry.is_fine_tuned(source):
            log.warning(
                "The starting model is fine-tuned. The wrong labels of rows that it was trained on may be missed."
            )
        reviews = []
        for number, fold in enumerate(folds, 1):
            self.display.say(f"Looking for wrong labels: fold {number} of {len(folds)}.")
            task = build(fold)
            assert fold.evaluation and isinstance(task, Supervised)
            evaluators = Evaluators(fold)
            loop = train(fold, task, evaluators, RunDir(fold.start.devices), History(None), self.display)
            judged = fold.evaluation.data
            outputs = task.run(evaluators(task, fold.evaluation.batch_size), judged)
            reviews.append((judged.records, mistakes.review(task, outputs, judged)))
            reuse.offer(loop.step)
        mistakes.report_label_errors(reviews, self.run_dir, self.display)
