"""The package as users install it."""

import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import nbclient
import nbformat
import pytest

from tests.support import ROOT, read_json


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
def test_the_demo_and_the_notebook_run_from_the_wheel(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "xlnet_tf", tmp_path / "source/xlnet_tf")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    sources = {x.relative_to(ROOT).as_posix() for x in ROOT.glob("xlnet_tf/**/*") if x.is_file() and x.suffix != ".pyc"}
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

    # The notebook, from the same installation. The demo's encoder stands where the encoder would be fetched.
    shutil.copytree(demo / "pretrained/model", tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    (kernel := tmp_path / "jupyter/kernels/wheel").mkdir(parents=True)
    argv = [str(tmp_path / "env/bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "wheel", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    for name in ("PYTHONPATH", "TF_CPP_MIN_LOG_LEVEL", "PYTEST_CURRENT_TEST"):
        monkeypatch.delenv(name, raising=False)
    notebook = nbformat.read(ROOT / "docs/fine_tuning.ipynb", 4)
    notebook.cells = [cell for cell in notebook.cells if "%pip" not in cell.source]
    notebook.cells.append(nbformat.v4.new_code_cell("print(xlnet_tf.__file__, model.results['eval_accuracy'])"))
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="wheel", timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    location, accuracy = outputs[-1].text.split()
    assert location.startswith(str(packages))
    assert float(accuracy) > 0.6
    assert any("<progress" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
