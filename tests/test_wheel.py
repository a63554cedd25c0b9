"""The package as users install it."""

import csv
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support import ROOT, read_json


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
def test_the_demo_runs_from_the_wheel(tmp_path):
    shutil.copytree(ROOT / "xlnet_tf", tmp_path / "source/xlnet_tf")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    sources = {x.relative_to(ROOT).as_posix() for x in ROOT.glob("xlnet_tf/**/*") if x.suffix in (".py", ".typed")}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())

    # A new environment, which borrows this one's dependencies but not its editable copy of the package.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", "--no-index", wheel)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "PYTHONPATH")}
    output = run(tmp_path / "env/bin/xlnet-tf", "demo", cwd=tmp_path, env=env)

    demo = tmp_path / "runs/demo"
    assert read_json(demo / "classifier/eval_results.json")["eval_accuracy"] >= 0.75
    assert "networking" in output.partition("Probability")[2]
    held_out = [row[0] for row in csv.reader((demo / "data/eval.csv").read_text().splitlines())]
    assert len(held_out) > 200
    assert set((demo / "data/corpus.txt").read_text().splitlines()).isdisjoint(held_out)
