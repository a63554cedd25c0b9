"""A run's plan, for testing what it decides without training anything."""

from xlnet_tf import runs
from xlnet_tf.display import Display
from xlnet_tf.runs import spec
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.tasks.base import rebuilt
from xlnet_tf.training.devices import local_device
from xlnet_tf.weights import saving


def plan(command="classify", **settings):
    return runs.decide(getattr(spec, f"{command}_spec")(settings), RunDir(local_device()), Display())


def pretend_to_train(made, path):
    """Saves a model with random weights, which knows all that the planned run's would."""
    saving.save(rebuilt(made.task), path)
    return path


def chosen(plan, *names):
    """Each setting's value, with its origin."""
    return [(plan.settings[name], plan.settings.origins[name]) for name in names]
