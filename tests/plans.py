"""A run's plan, for testing what it decides without training anything."""

from xlnet_tf.display import Display
from xlnet_tf.runs import spec
from xlnet_tf.runs.data.splits import read_splits
from xlnet_tf.runs.data.text import read_text
from xlnet_tf.runs.plan import resolve
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import find_start
from xlnet_tf.training.devices import local_device


def plan(command="classify", **settings):
    asked = getattr(spec, f"{command}_spec")(settings)
    start = find_start(asked, local_device(), Display())
    if asked.pretrains:
        return resolve(asked, start, read_text(asked, start, RunDir(start.devices)))
    return resolve(asked, start, read_splits(asked, start, Display()))


def chosen(plan, *names):
    """Each setting's value, with its origin."""
    return [(plan.settings[name], plan.settings.origins[name]) for name in names]
