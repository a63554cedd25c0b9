"""How time and memory grow with the input. The figures in docs/results.md come from here.

    python -m benchmarks.limits CHECK...

Each command runs in a process of its own. Needs Linux, and XLNET_TF_TEST_DATA for the public data.
"""

import concurrent.futures
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.workloads import BOOKS, DATA, VOCABULARY

WORK = Path(tempfile.mkdtemp(prefix="xlnet-limits-"))
WORDS = re.findall(r"\w+", "the ferry left at dawn and nobody on board had slept since the storm began")


def start(name: str, **flags: Any) -> subprocess.Popen:
    command = [sys.executable, "-m", "xlnet_tf", name, *(f"--{key}={value}" for key, value in flags.items())]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run(title: str, name: str, **flags: Any) -> str:
    """Prints the command's time and peak resident memory."""
    began, process = time.perf_counter(), start(name, **flags)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    print(f"{title}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    return output


def labelled(name: str, rows: int, words: int, classes: int = 2) -> Path:
    rng = random.Random(0)
    with open(WORK / name, "w") as file:
        file.write("text,label\n")
        file.writelines(f"{' '.join(rng.choices(WORDS, k=words))},{n % classes}\n" for n in range(rows))
    return WORK / name


def memory(sizes: tuple[str, ...] = ("base", "large")) -> None:
    """One fine-tuning step of 8 x 512, with its checkpoint."""
    flags = {"train_file": labelled("long.csv", 8, 600), "spiece_model_file": VOCABULARY, "max_seq_length": 512}
    flags |= {"do_train": True, "train_steps": 1, "train_batch_size": 8, "recompute": True, "xla": True}
    for size in sizes:
        run(f"{size}, 8 x 512, --recompute", "classify", **flags, model_size=size, model_dir=WORK / size)
        shutil.rmtree(WORK / size)


def lora() -> None:
    """Two fine-tuning steps of Large at 8 x 128, with the checkpoint and the saved model."""
    flags = {"train_file": labelled("long.csv", 8, 200), "spiece_model_file": VOCABULARY, "max_seq_length": 128}
    flags |= {"do_train": True, "train_steps": 2, "train_batch_size": 8, "model_size": "large", "xla": True}
    for rank in (8, 0):
        run(f"large, 8 x 128, --lora_rank={rank}", "classify", **flags, lora_rank=rank, model_dir=WORK / "large")
        shutil.rmtree(WORK / "large")


def corpus() -> None:
    """Preparing the books once and ten times over, and training on each."""
    (WORK / "tiny.txt").write_text("Good day.")
    (WORK / "line.txt").write_text(" ".join(WORDS) * (10**8 // len(" ".join(WORDS))))
    for n in range(10):
        shutil.copytree(BOOKS, WORK / f"ten/{n}", copy_function=shutil.copyfile)
    texts = {
        "start-up": WORK / "tiny.txt",
        "1x": BOOKS,
        "10x": WORK / "ten",
        "100 MB line": WORK / "line.txt",
    }
    for title, text in texts.items():
        run(f"prepare, {title}", "prepare", input_glob=text, spiece_model_file=VOCABULARY, save_dir=WORK / title)
    for title in ("1x", "10x"):
        flags = {"model_size": "tiny", "train_steps": 40, "do_eval": False, "xla": False}
        run(f"pretrain, {title}", "pretrain", **flags, corpus_dir=WORK / title, model_dir=WORK / f"run-{title}")

    from xlnet_tf.config import PretrainConfig
    from xlnet_tf.data.pretraining.corpus import Corpus
    from xlnet_tf.data.pretraining.inputs import PretrainingData
    from xlnet_tf.data.pretraining.rows import CorpusRows

    text, config = Corpus(str(WORK / "10x")), PretrainConfig(seq_len=512)
    tokenizer = text.tokenizer()
    batches = PretrainingData(CorpusRows(text, config, tokenizer.special, 16, 0), config, tokenizer, 32000, 0).batches(
        range(201), range(16)
    )
    next(batches)
    began = time.perf_counter()
    print(f"input pipeline, 16 x 512: {sum(16 * 512 for _ in batches) / (time.perf_counter() - began):,.0f} tokens/s")


def rows() -> None:
    """To the end of the first step on a million rows, and long documents of two lengths."""
    flags = {"model_size": "tiny", "spiece_model_file": VOCABULARY, "do_train": True, "train_steps": 1}
    million = labelled("million.csv", 10**6, 20)
    run("a million rows", "classify", **flags, train_file=million, xla=True, model_dir=WORK / "million")
    run(
        "long documents, training",
        "classify",
        **flags,
        train_file=labelled("few.csv", 4, 9),
        long_documents=True,
        xla=False,
        model_dir=WORK / "long",
    )
    for words in (20_000, 200_000):
        run(
            f"predicting {words:,} words",
            "classify",
            do_predict=True,
            predict_file=labelled("one.csv", 1, words),
            model_dir=WORK / "long",
        )


def predictions() -> None:
    """The peak of predicting a file, at two sizes; and of a tagger's `predict`, with one long text among short ones."""
    flags = {
        "model_config_path": "tests/fixtures/one_layer_config.json",
        "spiece_model_file": "tests/fixtures/spiece.model",
    }
    flags |= {"do_train": True, "train_steps": 1, "xla": False}
    run("training", "classify", **flags, train_file=labelled("few.csv", 4, 9), model_dir=WORK / "few")
    for count in (10**5, 10**6):
        data = labelled("rows.csv", count, 8)
        run(f"predicting {count:,} rows", "classify", do_predict=True, predict_file=data, model_dir=WORK / "few")

    import xlnet_tf

    sentences = [{"tokens": WORDS, "tags": [("NOUN", "VERB")[n % 2] for n in range(len(WORDS))]}]
    tagger = xlnet_tf.fine_tune(sentences, task_type="tagging", verbose=False, **flags)
    found = tagger.predict(["the ferry left"] * 10_000 + [" ".join(WORDS * 1500)])
    peak = resident_memory(os.getpid(), "VmHWM")
    print(f"tagging 10,000 short texts and one with {found['count'].max():,} entities: {peak:.2f} GB")


def questions() -> None:
    """Building SQuAD features, and answering from a context of 50,000 words."""
    import xlnet_tf
    from xlnet_tf.config import TableOptions
    from xlnet_tf.config.tasks import AnswerSettings
    from xlnet_tf.data.readers.columns import Wanted
    from xlnet_tf.data.readers.squad import read_question_records
    from xlnet_tf.tasks.qa.task import QuestionAnswering

    task = QuestionAnswering(xlnet_tf.XLNetConfig.of_size("tiny"), xlnet_tf.Tokenizer(VOCABULARY), AnswerSettings())
    began = time.perf_counter()
    found = read_question_records(str(DATA / "squad2/dev-v2.0.json"), TableOptions(), Wanted(labelled=True))
    task.prepare(found, training=True)
    print(f"reading and features: {len(found) / (time.perf_counter() - began):,.0f} questions/s")
    xlnet_tf.Model(task).export(WORK / "qa")
    with Served(WORK / "qa") as server, xlnet_tf.Client(server.grpc, timeout=600) as client:
        for words in (5_000, 50_000):
            began, context = time.perf_counter(), " ".join(random.Random(0).choices(WORDS, k=words))
            answer = client.predict(question=["Who slept?"], context=[context])
            assert answer["answer"][0] == context[answer["start"][0] : answer["end"][0]] and not answer["truncated"][0]
            print(
                f"{words:,} words: {time.perf_counter() - began:.1f} s, server's peak {server.memory('VmHWM'):.2f} GB"
            )


def repeated() -> None:
    """Ten calls of `fine_tune` in one process, as in a notebook."""
    import xlnet_tf

    data = labelled("ten.csv", 200, 20)
    settings = {
        "model_size": "mini",
        "spiece_model_file": VOCABULARY,
        "train_steps": 5,
        "eval_fraction": 0.1,
        "xla": True,
    }
    for number in range(1, 11):
        began = time.perf_counter()
        xlnet_tf.fine_tune(data, **settings, seed=number, verbose=False).predict(["The ferry left."])
        seconds = time.perf_counter() - began
        print(f"call {number}: {seconds:.1f} s, {resident_memory(os.getpid(), 'VmRSS'):.2f} GB", flush=True)


def labels() -> None:
    """Predicting with 1,000 labels, on two numbers of rows."""
    flags = {"model_size": "tiny", "spiece_model_file": VOCABULARY, "do_train": True, "train_steps": 1, "xla": False}
    run("training", "classify", **flags, train_file=labelled("many.csv", 4000, 8, 1000), model_dir=WORK / "many")
    for count in (10_000, 100_000):
        data = labelled("rows.csv", count, 8)
        run(f"predicting {count:,} rows", "classify", do_predict=True, predict_file=data, model_dir=WORK / "many")


def padding() -> None:
    """The most that `tokenize` and `tokens` can be asked for, with the server's data capped at 3 GB."""
    import requests

    flags = {"model_size": "tiny", "spiece_model_file": VOCABULARY, "do_train": True, "train_steps": 1, "xla": False}
    flags |= {"train_file": labelled("few.csv", 4, 9), "model_dir": WORK / "few", "export_dir": WORK / "padding"}
    run("training", "classify", **flags)
    with Served(WORK / "padding") as served:
        resource.prlimit(served.process.pid, resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
        wide = {"input_ids": [[9] * 4096] * 32, "segment_ids": [[0] * 4096] * 32, "length": [4096] + [5] * 31}
        body = {"signature_name": "tokens", "inputs": wide}
        invalid = requests.post(f"{served.rest}:predict", json=body, timeout=600).json()["outputs"]["invalid"]
        print(f"32 rows of 4,096 ids: {sum(invalid)} flagged, server's peak {served.memory('VmHWM'):.2f} GB")
        for words in (30_000, 200_000):
            texts = [" ".join(random.Random(0).choices(WORDS, k=words)), *["a"] * 1000]
            began, body = time.perf_counter(), {"signature_name": "tokenize", "inputs": texts}
            status = requests.post(f"{served.rest}:predict", json=body, timeout=600).status_code
            seconds, peak = time.perf_counter() - began, served.memory("VmHWM")
            print(f"{words:,} words: HTTP {status} in {seconds:.2f} s, server's peak {peak:.2f} GB")


def resident_memory(process: int, field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e9


class Served:
    def __init__(self, export_dir: Path) -> None:
        self.process = start("serve", export_dir=export_dir, builtin=True, port=0, rest_port=0, max_request_mb=1)
        self.grpc, self.rest = re.search(r"gRPC at (\S+), REST at (\S+)\.", self.process.stdout.readline()).groups()

    def memory(self, field: str) -> float:
        return resident_memory(self.process.pid, field)

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()


def server() -> None:
    """16 clients and 5,000 requests on loopback, half over REST and half over gRPC, one in ten of them bad."""
    import grpc
    import numpy as np
    import requests
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    import xlnet_tf
    from xlnet_tf.tasks.labelling.classification import Classification

    config = xlnet_tf.XLNetConfig.of_size("tiny", init_std=0.2)
    model = xlnet_tf.Model(
        Classification(config, xlnet_tf.Tokenizer(VOCABULARY), Classification.Settings(labels=("a", "b")))
    )
    model.export(WORK / "export")
    texts = [" ".join(random.Random(n).choices(WORDS, k=20)) for n in range(5000)]
    expected = model.predict(texts)["logits"]

    with Served(WORK / "export") as served, grpc.insecure_channel(served.grpc) as channel:
        stub, resident = prediction_service_pb2_grpc.PredictionServiceStub(channel), {}

        def ask(n: int) -> float | None:
            fault = {0: "malformed", 1: "oversized"}.get(n // 2 % 20)
            value, began = {"malformed": 7, "oversized": "a" * 2**20}.get(fault, texts[n]), time.perf_counter()
            if n % 2:
                reply = requests.post(f"{served.rest}:predict", json.dumps({"instances": [value]}), timeout=60)
                assert reply.status_code == {"malformed": 400, "oversized": 413, None: 200}[fault]
                logits = None if fault else reply.json()["predictions"][0]["logits"]
            else:
                request = predict_pb2.PredictRequest(
                    model_spec={"name": "xlnet"}, inputs={"text": tf.make_tensor_proto([value])}
                )
                call = stub.Predict.future(request, timeout=60)
                assert (
                    call.code().name
                    == {"malformed": "INVALID_ARGUMENT", "oversized": "RESOURCE_EXHAUSTED", None: "OK"}[fault]
                )
                logits = None if fault else call.result().outputs["logits"].float_val
            if n % 1000 == 999:
                resident[n + 1] = round(served.memory("VmRSS"), 3)
            assert fault or np.allclose(logits, expected[n], atol=1e-4)
            return None if fault else time.perf_counter() - began

        began = time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(16) as clients:
            seconds = [x for x in clients.map(ask, range(5000)) if x]
        rate, (median, p99) = 5000 / (time.perf_counter() - began), np.percentile(seconds, [50, 99]) * 1000
    print(f"all right; {rate:.0f} requests/s; median {median:.0f} ms, p99 {p99:.0f} ms; GB by request: {resident}")


CHECKS: dict[str, Callable[[], None]] = {
    check.__name__: check
    for check in (memory, lora, corpus, rows, predictions, questions, repeated, labels, padding, server)
}

if __name__ == "__main__":
    from xlnet_tf import cli

    try:
        if not (sys.argv[1:] and set(sys.argv[1:]) <= CHECKS.keys() and VOCABULARY.exists()):
            sys.exit(f"{__doc__}\nThe checks: {', '.join(CHECKS)}.")
        *earlier, last = sys.argv[1:]
        for chosen in earlier:  # each in a process of its own, since a child's peak starts at its parent's
            subprocess.run([sys.executable, "-m", "benchmarks.limits", chosen], check=True)
        if last in ("corpus", "questions", "server"):
            cli.start_tensorflow()
        CHECKS[last]()
    finally:
        shutil.rmtree(WORK)
