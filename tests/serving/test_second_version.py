"""The guide to a second version runs as written, while clients keep asking."""

import concurrent.futures
import random
import shutil
import threading
import time

import numpy as np
import pytest

import xlnet_tf
from tests.guides import GUIDES, Shell, commands, wait_for
from tests.support import FILLER, MICRO, close, read_json, write_csv
from xlnet_tf import Client

INTENTS = {"good": "praise", "bad": "complaint", "fine": "thanks", "awful": "cancel"}  # by the word that decides


def messages(count, words, seed):
    rng = random.Random(seed)
    return [(" ".join([*rng.choices(FILLER, k=4), word]), INTENTS[word]) for word in words for _ in range(count)]


@pytest.mark.slow
def test_the_guide_under_load(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MICRO["init_checkpoint"], "sentence-transformers/all-MiniLM-L6-v2")  # found before the hub is asked
    for name, count, words, seed in (("", 30, list(INTENTS)[:3], 0), ("-2", 40, INTENTS, 2)):
        write_csv(f"messages{name}.csv", messages(count, words, seed))
        write_csv(f"dev{name}.csv", messages(15, words, seed + 1))
    texts = [text for text, _ in messages(5, INTENTS, 9)]
    lines = commands(GUIDES / "second-version.md")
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
