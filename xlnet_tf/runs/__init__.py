"""A run: read what it needs, decide all of it (`plan`), and then do it (`execute`)."""

from xlnet_tf.display import Display
from xlnet_tf.runs import run_dir
from xlnet_tf.runs.data.splits import read_splits
from xlnet_tf.runs.data.text import read_text
from xlnet_tf.runs.execute import Outcome, execute
from xlnet_tf.runs.plan import resolve
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import find_start
from xlnet_tf.training.devices import connect


def run(spec: Spec, display: Display) -> Outcome:
    devices = connect(spec.devices)
    with run_dir.reserved(spec, devices) as folder:
        start = find_start(spec, devices, display)
        data = read_text(spec, start, folder) if spec.pretrains else read_splits(spec, start, display)
        return execute(resolve(spec, start, data), folder, display)
