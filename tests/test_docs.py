"""The docs' examples run, and their flags and links exist."""

import re
import runpy
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests import every_task, support
from tests.support import ROOT
from xlnet_tf import Model
from xlnet_tf.cli.commands import COMMANDS
from xlnet_tf.serving.repository import Servable
from xlnet_tf.serving.server import Server
from xlnet_tf.weights import saving

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
CONTRIBUTING = ROOT / "docs/contributing.md"
OTHER_PROGRAMS_FLAGS = {
    "rest_api_timeout_in_ms",
    "logdir",
    "batch",
    "without",
    "glue_dir",
    "squad_dir",
    "model_config_file",
    "enable_batching",
    "grpc_max_threads",
    "batching_parameters_file",
    "xla_cpu_compilation_enabled",
    "tf_xla_persistent_cache_directory",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        x if x.name == "README.md" else pytest.param(x, marks=pytest.mark.slow)
        for x in PAGES
        if blocks(x, "python") and x != CONTRIBUTING
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys, request):
    """On small stand-ins for the demo's models."""
    monkeypatch.chdir(tmp_path)
    support.write_csv("reviews.csv", support.reviews(40))
    # Where the hub would be asked for a model, a folder of that name is found first.
    for name in set(re.findall(r'init_checkpoint="([\w-]+/[\w-]+)"', page.read_text())):
        saving.save(every_task.make("pretraining", config={"n_layer": 1}), name)
    for name in set(re.findall(r'xlnet_tf.load\("((?!runs/)[\w-]+/[\w-]+)"', page.read_text())):
        task = "regression" if "cross-encoder" in name else "question_answering" if "squad" in name else "pretraining"
        saving.save(every_task.make(task, config={"n_layer": 1}), name)
    saving.save(every_task.make("pretraining"), "runs/demo/pretrained/model")
    saving.save(classifier := every_task.make("classification"), "runs/demo/classifier/model")
    code = "\n".join(blocks(page, "python"))
    if "localhost:8500" in code:
        Model(classifier).export("export")
        request.addfinalizer((server := Server("export", port=0, rest_port=0)).close)
        code = code.replace("localhost:8500", f"127.0.0.1:{server.port}")
    exec(compile(code, page, "exec"), names := {})
    assert capsys.readouterr().out
    if "ExportArchive" in code:  # in a Session, as TF Serving would run it
        [scores] = Servable("mine/1").predict("serving_default", {"text": np.array([b"Wait.", b""], object)}).values()
        support.close(scores, names["mine"](names["model"].preprocess(["Wait.", ""])))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_and_links_exist(page):
    text = page.read_text()
    known = {name for command in COMMANDS.values() for name in command.parse([]).values} | {
        "help",
        "helpfull",
        "flagfile",
    }
    flags = set(re.findall(r"(?<![\w-])--([a-z]\w+)", text)) - OTHER_PROGRAMS_FLAGS
    assert {flag for flag in flags if not {flag, flag.removeprefix("no")} & known} == set()

    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if command := re.match(r"xlnet-tf (\w+)", line):
            own = {*COMMANDS[command[1]].parse([]).values, "flagfile"}
            assert set(re.findall(r" --([a-z_]+)", line)) <= own, line

    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], target


@pytest.mark.slow
def test_a_task_takes_one_file_and_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where Python looks first
    tasks = shutil.copytree(ROOT / "xlnet_tf", tmp_path / "xlnet_tf") / "tasks"
    (tasks / "count.py").write_text(*blocks(CONTRIBUTING, "python"))
    registry = (tasks / "registry.py").read_text()
    (tasks / "registry.py").write_text(registry.replace("_CLASSES = [", '_CLASSES = [\n    "count:Count",'))
    rows = [(text, 3 * (label == "pos")) for text, label in support.reviews(200)]
    flags = {"train_file": support.write_csv(tmp_path / "a.csv", rows), "model_dir": "run", "export_dir": "export"}
    flags |= support.MICRO | {"learning_rate": 0.01, "train_steps": 200, "train_batch_size": 16}
    support.finish(
        support.start(
            "classify", "do_train", "do_eval", task_type="count", summary_type="mean", least_count=0.01, **flags
        )
    )
    assert support.read_json("run/model/config.json")["task"]["least_count"] == 0.01
    served = tf.saved_model.load("export/1").signatures["serving_default"]
    scores = served(text=tf.constant(["the film was good", "the film was awful"]))["score"]
    support.close(scores, [3, 0], 0.5)


def test_the_picture_of_the_masks_is_current():
    assert runpy.run_path(ROOT / "docs/draw_masks.py")["draw"]() == (ROOT / "docs/masks.svg").read_text()
