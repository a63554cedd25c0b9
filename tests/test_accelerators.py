"""What a GPU and a TPU ask of the code, as far as a CPU can show it. tests/test_gpu.py needs the real thing."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe

import xlnet_tf
from tests import encoders, every_task, gpu_kernels, support
from tests.support import close
from xlnet_tf import diagnostics, files, hardware
from xlnet_tf.config import PretrainConfig, TextOptions, TrainConfig
from xlnet_tf.conversion import adapting
from xlnet_tf.data import adaptation
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.rows import CorpusRows
from xlnet_tf.data.shapes import Shape
from xlnet_tf.model.positions import align_with_keys
from xlnet_tf.tasks.base import TOKENS, flatten_groups
from xlnet_tf.training.devices import Devices, local_device
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.loop import Loop
from xlnet_tf.training.step import StepResult, TrainStep
from xlnet_tf.weights import saving
from xlnet_tf.weights.opening import open_model

ONE_LAYER = {"n_layer": 1}


def first_batch(data):
    return next(iter(data.batches(range(1), range(8))))


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "mixed_bfloat16") for name in every_task.TRAINABLE),
        ("pretraining", "float32"),
        ("pretraining", "mixed_float16"),
        ("completion", "mixed_float16"),
    ],
)
def test_a_gpu_can_train_and_evaluate(name, precision):
    """Exports are walked in the same way where they are made, in tests/serving."""
    task = every_task.make(name, precision=precision, config=ONE_LAYER)
    batch = tf.nest.map_structure(tf.constant, first_batch(every_task.training_data(name, task, 8)))
    tokens = flatten_groups(batch) if batch["input_ids"].shape.rank == 3 else batch
    if name not in ("pretraining", "long_documents") and task.facts.packs and precision == "mixed_bfloat16":
        data = every_task.training_data(name, task, 8)
        data.packs, data.shapes = True, [Shape(8, 48)]
        batch = tf.nest.map_structure(tf.constant, first_batch(data))
    large = 4 * batch["input_ids"].shape.num_elements()
    step = TrainStep(task, TrainConfig(train_batch_size=8), local_device())
    training = tf.function(step.replica_step, jit_compile=True, autograph=False)
    assert gpu_kernels.function_faults(training.get_concrete_function(batch, tf.constant(0)), large) == []

    tokens = {"length": tf.fill([8], 24)} | tokens
    large = 4 * tokens["input_ids"].shape.num_elements()
    evaluation = tf.function(task.outputs, jit_compile=True, autograph=False)
    assert gpu_kernels.function_faults(evaluation.get_concrete_function({x: tokens[x] for x in TOKENS}), large) == []


@pytest.mark.parametrize(
    "head",
    [
        None,
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("SequenceClassification", "TokenClassification", "QuestionAnswering")
        ),
    ],
)
def test_a_gpu_can_convert_an_encoder(head, tmp_path):
    """Its step also trains only some rows of the table, as fine-tuning does with a large one."""
    folder = encoders.write_with_head(tmp_path / "bert", head, 2)[0] if head else encoders.write(tmp_path / "bert")
    task = adapting.unadapted(open_model(str(folder)))
    data = adaptation.AdaptationData(
        adaptation.Texts([[50, 51, 52]] * 3, task.tokenizer),
        task.max_length,
        task.lesson.shape if head else adaptation.Shape.ANY,
    )
    batch = tf.nest.map_structure(tf.constant, next(data.batches(range(1), range(1))))
    step = TrainStep(task, TrainConfig(train_batch_size=1), local_device(), table_rows=np.array([3, 4]))
    training = tf.function(step.replica_step, jit_compile=True, autograph=False)
    large = 4 * batch["input_ids"].shape.num_elements()
    assert gpu_kernels.function_faults(training.get_concrete_function(batch, tf.constant(0)), large) == []


def test_the_walk_finds_each_kind_of_fault():
    counter = tf.Variable(0)

    @tf.function(jit_compile=True, autograph=False)
    def faulty(text):
        return tf.strings.length(text) + tf.range(500) + counter

    faults = gpu_kernels.function_faults(faulty.get_concrete_function(tf.TensorSpec([], tf.string)), 100)
    assert "a GPU cannot hold a variable of int32" in faults
    assert "XLA cannot compile StringLength for a GPU" in faults
    assert "Range keeps 500 values in host memory" in faults


def test_a_step_is_one_compiled_call_and_nothing_is_fetched_between_log_lines(tmp_path, monkeypatch):
    task = every_task.make("pretraining", config=ONE_LAYER)
    data = every_task.training_data("pretraining", task, 8)
    batches = list(data.batches(range(12), range(8)))
    data.batches = lambda *_: batches
    config = TrainConfig(train_batch_size=8, train_steps=12, log_steps=5)
    loop = Loop(task, data, config, local_device(), str(tmp_path))
    step = loop.step.traced(batches[0])
    assert step.function_def.attr["_XlaMustCompile"].b

    # Every op or function that runs passes through one of two calls, and every fetch through `_numpy`.
    events = []

    def record(owner, name, describe):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x: events.append((loop.progress.step, describe(x))) or real(*x))

    record(type(tf.constant(0)), "_numpy", lambda _: "fetch")
    record(pywrap_tfe, "TFE_Py_Execute", lambda x: x[2])
    record(pywrap_tfe, "TFE_Py_FastPathExecute", lambda x: x[1])
    loop.run()
    for done in (1, 2, 3, 4, 6, 7, 8, 9, 11):
        assert [event for at, event in events if at == done] == [step.name.decode()]
    assert (5, "fetch") in events

    # The embedding table's gradient is the only scatter.
    stacked = {name: tf.constant(x[None]) for name, x in batches[0].items()}
    whole = tf.function(loop.step._steps, jit_compile=True, autograph=False)
    program = whole.experimental_get_compiler_ir(stacked, tf.constant(0))("hlo")
    assert re.findall(r"= (\S+?)\{\S* scatter\(", program) == [f"f32[{task.config.n_token},{task.config.d_model}]"]


@pytest.mark.parametrize("objective", ["permutation", "masked"])
def test_a_pretraining_step_sends_little(objective, tokenizer, tmp_path):
    (tmp_path / "a.txt").write_text(support.prose(600))
    text = corpus.prepare([str(tmp_path / "a.txt")], str(tmp_path / "corpus"), tokenizer, TextOptions())
    config = PretrainConfig(seq_len=512, objective=objective)
    data = PretrainingData(CorpusRows(text, config, tokenizer.special, 16, 0), config, tokenizer, len(tokenizer), 0)
    [batch] = data.batches(range(1), range(16))
    assert batch["input_ids"].shape == (16, 512)
    assert sum(x.nbytes for x in batch.values()) < 500_000


def test_the_position_scores_gradient_is_the_gathers():
    rng = np.random.default_rng(0)
    scores, upstream = tf.constant(rng.normal(size=(2, 3, 4, 16))), rng.normal(size=(2, 3, 4, 10))
    rows = np.array([[0, 5, 2, 2], [3, 1, 4, 5]], np.int32)
    with tf.GradientTape() as tape:
        tape.watch(scores)
        total = tf.reduce_sum(align_with_keys(scores, tf.constant(rows), 10) * upstream)
    expected = np.zeros(scores.shape)
    for b, q in np.ndindex(rows.shape):
        expected[b, :, q, 6 - rows[b, q] :][:, :10] = upstream[b, :, q]
    close(tape.gradient(total, scores), expected, 0)


@pytest.mark.parametrize(
    ("device", "capability", "expected"),
    [
        ("CPU", (9, 0), "float32"),
        ("TPU", (0, 0), "mixed_bfloat16"),
        ("GPU", (8, 0), "mixed_bfloat16"),
        ("GPU", (7, 5), "mixed_float16"),
        ("GPU", (6, 1), "float32"),
    ],
)
def test_the_automatic_precision(device, capability, expected, monkeypatch):
    monkeypatch.setattr(hardware, "compute_capabilities", lambda: [(12, 0), capability])
    assert hardware.choose_precision("auto", device) == expected


def as_on_a_gpu(task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "default_device_type", lambda: "GPU")
        return xlnet_tf.Model(task)


@pytest.mark.slow
def test_compiled_inference_gives_the_same_in_few_shapes(monkeypatch):
    task = every_task.make("pretraining", config=ONE_LAYER)
    plain, compiled = xlnet_tf.Model(task), as_on_a_gpu(task, monkeypatch)
    texts = ["the old river " * 9, "a good day", "we saw the house " * 4]
    close(compiled.embed(texts), plain.embed(texts))
    close(compiled.predict(texts)["embedding"], plain.predict(texts)["embedding"])
    for mode in ("frozen", "exact"):
        settings = {"max_new_tokens": 5, "temperature": 0, "mode": mode}
        assert compiled.generate(texts[1:], **settings) == plain.generate(texts[1:], **settings)
    [generator] = [tool for tool in compiled._tools.values() if hasattr(tool, "advance")]
    assert {generator._padded([[9] * length] * rows)[0].shape for rows in range(2, 9) for length in range(1, 64)} == {
        (8, 63)
    }


def test_load_takes_a_precision(tmp_path):
    saving.save(every_task.make("classification", config={"init_std": 0.1}), tmp_path / "model")
    full, half = (xlnet_tf.load(tmp_path / "model", precision=x) for x in ("auto", "mixed_bfloat16"))
    assert (full.backbone.compute_dtype, half.backbone.compute_dtype) == ("float32", "bfloat16")
    found, expected = (model.predict(["a good day"])["logits"] for model in (half, full))
    assert found.dtype == np.float32
    assert 0 < np.abs(found - expected).max() < 0.02
    with pytest.raises(xlnet_tf.XLNetError, match="mixed_bfloat16"):
        xlnet_tf.load(tmp_path / "model", precision="half")


def test_a_remote_corpus_is_copied_once(tmp_path, monkeypatch):
    local = support.FIXTURES / "formats/corpus_v1"
    files.gfile.makedirs("ram://bucket/corpus")
    for path in local.iterdir():
        files.gfile.copy(path, f"ram://bucket/corpus/{path.name}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    opened = []
    for name in ("GFile", "copy"):
        real = getattr(files.gfile, name)
        monkeypatch.setattr(files.gfile, name, lambda path, *x, real=real: opened.append(path) or real(path, *x))
    expected = corpus.Corpus(str(local))
    for _ in range(2):
        found = corpus.Corpus("ram://bucket/corpus")
        np.testing.assert_array_equal(found.read(7, len(found)), expected.read(7, len(expected)))
    assert sum(path.endswith(".tokens") for path in opened) == 1


BROKEN_DRIVER = """
int cuInit(unsigned flags) { return 100; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuGetErrorString(int error, const char **text) { *text = "no device"; return 0; }
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler, for a stand-in driver")
def test_a_driver_without_a_gpu_is_reported(tmp_path):
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=BROKEN_DRIVER, text=True, check=True)
    env = {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    process = support.start("embed", init_checkpoint=support.FIXTURES / "formats/model_v1", text="a day", env=env)
    warning = support.finish(process).splitlines()[0]
    assert "There is an NVIDIA driver, but TensorFlow finds no GPU" in warning
    assert re.search(r"TensorFlow says: .*(cuInit.*nvidia-smi|Could not load.*make setup-gpu)", warning)


@pytest.mark.slow
@pytest.mark.parametrize("name", every_task.TRAINABLE)
def test_the_static_shapes_of_a_tpu_change_no_result(name, command, tmp_path, monkeypatch):
    """One shape, several steps in a call, and compiled evaluation: the branches that only a TPU takes."""
    # Of predictions that hardly differ, a correlation measures the rounding.
    script, flags = every_task.command_line(name, tmp_path, support.lively() if name == "regression" else support.MICRO)
    flags |= {"dropout": 0, "dropatt": 0, "train_steps": 5, "log_steps": 5, "iterations": 3, "learning_rate": 1e-3}
    command(script, **flags, model_dir=tmp_path / "cpu")
    calls, launch, connect = [], TrainStep.launch, Devices.__init__

    def as_a_tpu(self, *arguments):
        connect(self, *arguments)
        self.kind = "TPU"

    monkeypatch.setattr(Devices, "__init__", as_a_tpu)
    monkeypatch.setattr(TrainStep, "launch", lambda self, x, first: calls.append(x) or launch(self, x, first))
    assert "on the TPU" in command(script, **flags | {"xla": True}, model_dir=tmp_path / "tpu")
    assert [len(batches) for batches in calls] == [3, 2]
    assert len({batch["input_ids"].shape for batches in calls for batch in batches}) == 1
    for file in ("train_log.jsonl", "eval_results.json"):
        found, expected = (support.read_json(tmp_path / run / file) for run in ("tpu", "cpu"))
        found["tokens_per_second"] = expected["tokens_per_second"] = 0
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)


WORKER = """
import sys, tensorflow as tf
server = tf.distribute.Server({"worker": [sys.argv[1]]}, job_name="worker", task_index=0)
print("listening", flush=True)
server.join()
"""
CLIENT = """
import json, sys
from xlnet_tf import cli
cli.start_tensorflow()
import tensorflow as tf

class StandIn(tf.distribute.OneDeviceStrategy):
    def __init__(self, resolver):
        super().__init__("/job:worker/replica:0/task:0/device:CPU:0")
        with self.scope():
            assert "/job:worker" in tf.Variable(0.0).device

tf.distribute.TPUStrategy, tf.tpu.experimental.initialize_tpu_system = StandIn, lambda resolver: None
print(json.dumps([cli.run(arguments) for arguments in json.loads(sys.argv[1])]))
"""


@pytest.mark.slow
def test_text_and_input_stay_here_when_the_tpu_is_remote(tmp_path):
    """The worker is a stock TensorFlow on loopback, which has no text ops. Its CPU stands in for the TPU."""
    [address] = support.free_addresses(1)
    runs = []
    for name in ("pretraining", "classification"):
        script, flags = every_task.command_line(name, tmp_path)
        flags |= {"master": f"grpc://{address}", "train_steps": 4, "iterations": 2, "model_dir": tmp_path / name}
        runs.append(support.arguments(script, **flags))
    runs[-1] += [f"--export_dir={tmp_path}/export", "--force_export"]  # four steps learn nothing
    with subprocess.Popen([sys.executable, "-c", WORKER, address], stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline() == b"listening\n"
            assert support.python(CLIENT, json.dumps(runs)) == [0, 0]
        finally:
            worker.kill()
    assert support.read_json(tmp_path / "pretraining/eval_results.json")["eval_loss"] > 0
    assert (tmp_path / "export/1/saved_model.pb").exists()


@pytest.mark.slow
def test_the_check_passes_on_two_devices():
    output = support.finish(support.start("check", cpu_devices=2))
    assert "On 2 CPU devices" in output
    assert output.count("  ok  ") == 6


def test_the_check_reports_a_wrong_result(command, monkeypatch):
    monkeypatch.setattr(diagnostics, "_TOLERANCES", {"float32": 0.01})
    monkeypatch.setattr(diagnostics.Trial, "_on_the_cpu", [StepResult(1, 1, 1, 1, 1, 1)] * 2)
    monkeypatch.setattr(diagnostics.Trial, "_take_steps", lambda *_: [StepResult(1.1, 1, 1, 1, 1, 1)] * 2)
    for name in ("resume", "evaluate", "export"):
        monkeypatch.setattr(diagnostics.Trial, name, lambda _: "")
    output = command("check", fails=True)
    assert re.search(r"FAILED +Training in float32.*differs from", output)
    assert f"tensorflow {tf.__version__}" in output
    assert "1 check failed" in output


@pytest.mark.slow
@pytest.mark.parametrize("steps", [30, 10**6])
def test_a_fine_tuning_run_on_an_accelerator_compiles_three_programs_at_most(steps, tmp_path, monkeypatch):
    """The accelerator's path, on the CPU. XLA compiles each function once for each set of shapes."""
    saving.save(every_task.make("encoder", config=ONE_LAYER), tmp_path / "start")
    rows = [(text * (1 + 9 * (n % 50 == 0) + n % 3), label) for n, (text, label) in enumerate(support.reviews(400))]
    path = support.write_csv(tmp_path / "a.csv", rows)
    programs = set()
    compiled = set()
    call = Devices.call
    build = Evaluator.__init__

    def counted_call(devices, function, batch, *more, **_):
        if more or id(function) in compiled:  # a step, or a compiled evaluation
            programs.add((id(function), *(np.shape(x) for x in batch.values())))
        return tf.zeros([1, 6]) + 1 if more else call(devices, function, batch)

    def noted_build(evaluator, *arguments, **options):
        build(evaluator, *arguments, **options)
        compiled.update([id(evaluator._outputs)] * evaluator.compiled)

    monkeypatch.setattr(Devices, "is_accelerator", True)
    monkeypatch.setattr(hardware, "repays_compiling", lambda _: True)
    monkeypatch.setattr(Devices, "call", counted_call)
    monkeypatch.setattr(Evaluator, "__init__", noted_build)
    stops = keras.callbacks.LambdaCallback(on_epoch_end=lambda n, _: setattr(stops.model, "stop_training", n == 5))
    flags = {"train_steps": steps, "eval_fraction": 0.3, "do_predict": True, "predict_file": path, "verbose": False}
    xlnet_tf.fine_tune(path, init_checkpoint=tmp_path / "start", model_dir=tmp_path / "run", callbacks=[stops], **flags)
    assert len(programs) == (2 if steps == 30 else 3)  # a second training shape must repay its compiling


def test_a_gpu_newer_than_tensorflows_kernels_is_warned_of(monkeypatch, capfd):
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"cuda_compute_capabilities": ["sm_89", "compute_90"]})
    for capability, warns in (((9, 0), False), ((12, 0), True)):
        monkeypatch.setattr(hardware, "compute_capabilities", lambda x=capability: [(8, 9), x])
        hardware.warn_of_gpu_trouble.__wrapped__()
        assert ("no kernels for a GPU of compute capability" in capfd.readouterr().err) == warns


@pytest.mark.parametrize(("end", "is_shown"), [("os.abort()", True), ("config = os", False)])
def test_what_tensorflow_says_as_it_loads_is_shown_only_if_it_aborts(end, is_shown, tmp_path):
    stub = f"import os\nos.write(2, b'a missing symbol')\nos.list_physical_devices = list\n{end}\n"
    (tmp_path / "tensorflow.py").write_text(stub)
    code = "from xlnet_tf import startup; startup.import_tensorflow()"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (bool(done.returncode), "a missing symbol" in done.stderr) == (is_shown, is_shown)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is the default on x86 only")
def test_onednn_is_on_for_a_program_that_imports_tensorflow_next():
    code = "import os, xlnet_tf; print(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    env = {name: value for name, value in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "1\n"
