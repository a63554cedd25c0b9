"""The guide to a second version runs as written, while clients keep asking."""

import concurrent.futures
import contextlib
import random
import re
import shlex
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest

import xlnet_tf
from tests import support
from tests.support import FILLER, MICRO, ROOT, close, read_json, write_csv
from xlnet_tf import Client, XLNetError, cli

GUIDE = ROOT / "docs/second-version.md"
INTENTS = {"good": "praise", "bad": "complaint", "fine": "thanks", "awful": "cancel"}  # by the word that decides


def messages(count, words, seed):
    rng = random.Random(seed)
    return [(" ".join([*rng.choices(FILLER, k=4), word]), INTENTS[word]) for word in words for _ in range(count)]


def wait_for(address, version):
    with Client(address, retries=0) as client:
        for _ in range(1200):
            with contextlib.suppress(XLNetError):
                if client.status() == {version: "AVAILABLE"}:
                    return
            time.sleep(0.1)
    raise AssertionError(f"{address} never served version {version}.")


class Shell(contextlib.ExitStack):
    """Runs the guide's lines, with a free port for each that they use."""

    def __init__(self):
        super().__init__()
        self.addresses = dict(zip((8500, 8501, 8600, 8601), support.free_addresses(4), strict=True))

    def run(self, line):
        words = shlex.split(line, comments=True)
        if words[0] != "xlnet-tf":
            subprocess.run(words, check=True)
        elif words[1] == "serve":
            port = 8600 if "--port=8600" in words else 8500
            ports = [self.addresses[n].rpartition(":")[2] for n in (port, port + 1)]
            server = support.start("serve", export_dir=words[2], port=ports[0], rest_port=ports[1])
            self.callback(server.communicate)
            self.callback(server.terminate)
            wait_for(self.addresses[port], 1)
        else:
            server = self.addresses[8600 if "--server=localhost:8600" in words else 8500]
            assert cli.run(words[1:] + [f"--server={server}"] * (words[1] == "query")) == 0, line


@pytest.mark.slow
def test_the_guide_under_load(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MICRO["init_checkpoint"], "sentence-transformers/all-MiniLM-L6-v2")  # found before the hub is asked
    for name, count, words, seed in (("", 30, list(INTENTS)[:3], 0), ("-2", 40, INTENTS, 2)):
        write_csv(f"messages{name}.csv", messages(count, words, seed))
        write_csv(f"dev{name}.csv", messages(15, words, seed + 1))
    texts = [text for text, _ in messages(5, INTENTS, 9)]
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    answers = []
    stop = threading.Event()

    def ask(address):
        with Client(address, batch_size=2, retries=0) as client:
            while not stop.wait(0.05):
                answers.append(client.predict(texts))

    def wait_for_answers_of(version):
        wait_for(shell.addresses[8500], version)
        enough = len(answers) + 9
        while len(answers) < enough and not any(client.done() for client in clients):
            time.sleep(0.05)

    with Shell() as shell, concurrent.futures.ThreadPoolExecutor(3) as pool:
        addresses = [shell.addresses[8500], shell.addresses[8500], f"http://{shell.addresses[8501]}"]
        clients = []
        try:
            for line in lines:
                shell.run(line)
                if line.startswith("xlnet-tf serve export"):
                    clients = [pool.submit(ask, address) for address in addresses]
                if clients:
                    wait_for_answers_of(2 if (tmp_path / "export/2").exists() else 1)
        finally:
            stop.set()
        for client in clients:
            client.result()

    expected = {version: xlnet_tf.load(f"runs/v{version}").predict(texts) for version in (1, 2)}
    for answer in answers:
        assert answer.keys() == expected[answer.version].keys() >= {"confident", "probability"}
        assert answer.labels == expected[answer.version].labels
        assert {len(values) for values in answer.values()} == {len(texts)}
        close(answer["logits"], expected[answer.version]["logits"])
    versions = [answer.version for answer in answers]
    assert (versions[0], max(versions), versions[-1]) == (1, 2, 1)
    assert expected[2].labels == (*expected[1].labels, "cancel")
    assert np.mean(expected[2]["label"][-5:] == "cancel") >= 0.8
    assert "New: cancel (" in capfd.readouterr().err
    assert read_json("withdrawn-2/assets.extra/model.json")["score"]["status"] == "scored"
