import csv
import json
import re
import subprocess
import sys

import pytest

from tests import support
from xlnet_tf.cli.commands import COMMANDS

SCRIPTS = {
    "run_classifier.py": "classify",
    "run_race.py": "classify",
    "run_squad.py": "squad",
    "train.py": "pretrain",
    "train_gpu.py": "pretrain",
    "data_utils.py": "prepare",
}
with open(support.FIXTURES / "original_flags.tsv") as table:
    ORIGINAL = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
# Defaults that differ on purpose; docs/migrating.md says why.
CHANGED = {"num_core_per_host", "save_steps", "max_save", "do_train"}


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_2019_flag_is_accepted(script):
    command, rows = COMMANDS[SCRIPTS[script]], [row for row in ORIGINAL if row["script"] == script]
    retired = {flag.name for flag in command.schema.retired}
    assert len(rows) > 15
    for row in rows:
        name, default = row["flag"], json.loads(row["default"])
        value = {"string": "x", "integer": 3}[row["type"]] if default in (None, "") else default
        assert command.parse([f"--{name}={value}"]).given == {name: value}
        if row["type"] == "bool":
            assert command.parse([f"--no{name}"]).given == {name: False}
        if script in ("run_classifier.py", "run_squad.py") and name not in CHANGED | retired:
            assert command.parse([]).values[name] == (None if default == "" else default), name


@pytest.mark.parametrize("path", sorted((support.ROOT / "recipes").glob("*.flags")), ids=lambda path: path.stem)
def test_the_recipes_parse(path):
    command = {"squad_base": "squad", "squad_large": "squad", "converted": "pretrain"}.get(path.stem, "classify")
    flags = COMMANDS[command].parse([f"--flagfile={path}"])
    assert flags.given.keys() >= {"train_batch_size", "learning_rate", "train_steps", "warmup_steps"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short_and_the_full_help_has_every_flag(command, name):
    def shown(switch):
        return set(re.findall(r"--(?:\[no\])?(\w+)", command(name, switch))) - {"helpfull", "flagfile"}

    assert set(COMMANDS[name].usual) <= shown("help")
    assert len(shown("help")) <= 40
    assert shown("helpfull") >= COMMANDS[name].schema.settings.keys()


def test_help_needs_no_tensorflow():
    code = """
import json, sys
from xlnet_tf import cli
statuses = [cli.run([name, "--help"]) for name in ["--help", *cli.COMMANDS]] + [cli.run(["classify", "--no_such_flag"])]
print(json.dumps([statuses, [name for name in ("tensorflow", "keras", "numpy") if name in sys.modules]]))
"""
    assert support.python(code) == [[0] * (len(COMMANDS) + 1) + [1], []]


@pytest.mark.parametrize("script", ["run_pretraining.py", "run_classifier.py", "run_squad.py"])
def test_the_scripts_show_their_own_help(script):
    shown = subprocess.check_output([sys.executable, support.ROOT / script, "--help"], text=True)
    assert shown.startswith(f"{script}: ")
    assert "Devices and memory:" in shown
