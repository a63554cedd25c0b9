import collections

import pytest

from tests import support
from tests.support import MICRO
from xlnet_tf import XLNetError, runs
from xlnet_tf.runs.reports import preview

Read = collections.namedtuple("Read", "task records output")


@pytest.fixture
def read(command, tmp_path, monkeypatch):
    """Runs `classify` up to its first step. A list is written as JSON Lines first, and a string as it is."""

    def run(source, name="data.jsonl", **flags):
        if isinstance(source, str):
            (tmp_path / name).write_text(source)
        elif isinstance(source, list):
            support.write_jsonl(tmp_path / name, source)
        plans = []

        def stop(plan, _, display):
            plans.append(plan)
            preview.show(display, plan.task, plan.training.rows[0])
            raise XLNetError("Stopped before training.")

        with monkeypatch.context() as patch:
            patch.setattr(runs, "execute", stop)
            patch.setattr(runs.plan, "require_known_script", lambda *_: None)  # the test vocabulary is English
            path = tmp_path / name if isinstance(source, str | list) else source
            output = command(
                "classify", "do_train", **MICRO | flags, train_file=path, model_dir=tmp_path / "run", fails=True
            )
        if "Stopped before training" not in output:
            return Read(None, None, output)
        [plan] = plans
        return Read(plan.task, plan.training.rows[0].records, output)

    return run
