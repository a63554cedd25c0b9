"""A run, from what the user asks to what is stored and exported.

1. `spec` checks the settings. `run_dir` checks the outputs and takes the lock.
2. `start` opens the models, and tells which kind of run this is: fresh, continued, resumed or only used.
3. `inheriting` adds the settings that the starting model remembers. `data/` reads and splits the rows.
4. `plan` decides all the rest, by `task_settings` and `defaults`. It writes nothing.
5. `execute` carries the plan out. `storing` writes the model, and says when it may.
"""

from xlnet_tf.display import Display
from xlnet_tf.runs import inheriting, run_dir
from xlnet_tf.runs.data.splits import read_splits
from xlnet_tf.runs.data.text import read_text
from xlnet_tf.runs.execute import Outcome, execute
from xlnet_tf.runs.plan import Plan, resolve
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Resumed, Start, find_start
from xlnet_tf.training.devices import connect


def _plan_fine_tuning(spec: Spec, start: Start, display: Display) -> Plan:
    spec = inheriting.inherit(spec, start, display)
    with inheriting.explained(spec.settings):
        splits = read_splits(spec, start, display)
    return resolve(spec, inheriting.without_an_unsuited_head(start, splits, spec.settings), splits)


def decide(spec: Spec, folder: run_dir.RunDir, display: Display) -> Plan:
    start = find_start(spec, folder.devices, display)
    if spec.pretrains:
        return resolve(spec, start, read_text(spec, start, folder))
    plan = _plan_fine_tuning(spec, start, display)
    # Only a plan tells whether a resumed run has steps left. If so, it fits again what its model was tuned with since.
    if not isinstance(start, Resumed) or plan.settings["train_steps"] <= start.progress.step:
        return plan
    as_tuned = inheriting.with_later_tuning(start, str(spec.job.model_dir))
    return _plan_fine_tuning(spec, as_tuned, display) if as_tuned else plan


def run(spec: Spec, display: Display) -> Outcome:
    with run_dir.reserved(spec, connect(spec.devices)) as folder:
        return execute(decide(spec, folder, display), folder, display)
