"""A run with no `model_dir` has its model in memory only. So whatever fails after its training must not lose that."""

import tempfile

import tensorflow as tf

from xlnet_tf.errors import XLNetError
from xlnet_tf.tasks.base import Task
from xlnet_tf.weights import saving


class ModelNotSaved(XLNetError):
    """No disk would take the trained model, so this error carries it."""

    def __init__(self, message: str, task: Task) -> None:
        super().__init__(message)
        self.task = task
        self.model: object = None  # the task as a `Model`, which `api` fills in


def save_somewhere(task: Task, export_dir: str | None, cause: Exception) -> str:
    """Saves the model beside the export's folder, or else in a temporary one that stays. Returns its path."""
    try:
        if export_dir:
            saving.save(task, path := f"{export_dir.rstrip('/')}-refused", keep_replaced=True)
            return path
    except (OSError, tf.errors.OpError, XLNetError):  # most likely for the same reason as the export
        pass
    try:
        saving.save(task, path := tempfile.mkdtemp(prefix="xlnet-tf-model-"))
    except (OSError, tf.errors.OpError, XLNetError) as error:
        message = (
            f"{cause} The trained model could not be saved either ({error}). It is this error's attribute `model`."
        )
        raise ModelNotSaved(message, task) from cause
    return path


def add_note(error: Exception, note: str) -> None:
    """Our own errors are shown as one message, so theirs gets the note."""
    if isinstance(error, XLNetError):
        error.args = (f"{error} {note}",)
    else:
        error.add_note(note)
