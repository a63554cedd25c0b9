"""Choosing what a run's model is compared with. Only a model that the user names can keep it from being exported."""

from xlnet_tf.data.readers.labels import are_related
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.runs.scoring import baselines
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.start import Continued, Start
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Embeds
from xlnet_tf.tasks.supervised import Supervised


def _parent(start: Start, task: Supervised) -> Baseline | None:
    """Returns the model that the run goes on from, if that was for the same job."""
    if not isinstance(start, Continued) or isinstance(task, Embeds):  # whose start is its baseline anyway
        return None
    stored = registry.stored_settings(start.source)
    pair = "text_pair" in task.inputs()
    is_same_job = stored["name"] == task.name and stored.get("pair", pair) == pair
    if not (is_same_job and are_related(task.labels, stored["labels"])):
        return None
    return Baseline("the starting model", model=start.source)


def _baseline(asked: str | None, start: Start, task: Supervised, rows: Records | None) -> Baseline | None:
    if asked == baselines.NONE:
        return None
    if start.baseline:
        return baselines.of_model(task, start.baseline, is_binding=True)
    if start.teacher and not asked:
        return baselines.of_model(task, start.teacher, is_binding=False)
    baseline = None
    if rows and start.source and asked != baselines.TF_IDF:
        baseline = baselines.of_encoder(task, rows, start.source, yields_to_tf_idf=not asked)
    elif rows and asked != baselines.FROZEN:
        baseline = baselines.of_rows(task, rows)
    needs = "an `init_checkpoint=`, and contrastive training or" if asked == baselines.FROZEN else "and"
    require(
        baseline or not asked,
        f'`baseline="{asked}"` needs `do_train=True`, {needs} a task with a label, labels or a number for each text.',
    )
    return baseline


def choose(
    asked: str | None, start: Start, task: Supervised, rows: Records | None
) -> tuple[Baseline | None, Baseline | None]:
    """Returns the baseline; and the starting model, if that is worth a second comparison. `rows` are trained on."""
    baseline = _baseline(asked, start, task, rows)
    parent = None if asked == baselines.NONE else _parent(start, task)
    if not baseline:
        return parent, None
    is_the_baseline = parent and parent.model and baseline.model and parent.model.origin == baseline.model.origin
    return baseline, None if is_the_baseline else parent
