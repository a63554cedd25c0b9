import shutil

import pytest

from tests import support
from tests.support import QUICK, reviews, write_csv
from xlnet_tf import cli


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run, with its train.csv beside it. Tests that would change it take `own_run`."""
    home = tmp_path_factory.mktemp("trained")
    rows = [(text, label.upper() if n == 0 else label) for n, (text, label) in enumerate(reviews(200))]
    flags = QUICK | {"train_file": write_csv(home / "train.csv", rows), "model_dir": home / "run", "log_steps": 20}
    assert cli.run(support.arguments("classify", "do_eval", **flags, save_steps=20)) == 0
    return home / "run"


@pytest.fixture
def own_run(trained, tmp_path):
    """The flags that trained a copy of that run."""
    shutil.copytree(trained.parent, tmp_path, dirs_exist_ok=True)
    return QUICK | {"do_eval": True, "train_file": tmp_path / "train.csv", "model_dir": tmp_path / "run"}
