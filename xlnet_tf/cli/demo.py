"""`xlnet-tf demo`: the whole path, through the same commands that a user would type."""

import csv
import io
import itertools
import logging
import os
import shlex
import zlib

from xlnet_tf import cli, files
from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.data.readers.docstrings import read_docstrings
from xlnet_tf.serving.client import Client
from xlnet_tf.serving.server import Server

log = logging.getLogger(__name__)

_SENTENCES = [
    "Open a connection to the host and send the request headers.",
    "Round the quotient to the nearest integer, with the given precision.",
    "Copy every file in the directory into a compressed archive.",
    "Block until another thread releases the lock.",
    "Fail the test unless the mock was called exactly once.",
]


def _write_data(folder: str) -> None:
    """The evaluation docstrings are kept out of pretraining too."""
    docstrings = list(read_docstrings())
    held_out = {text for text, _, area in docstrings if area and zlib.crc32(text.encode()) % 7 == 0}
    kept = [item for item in docstrings if item[0] not in held_out]
    modules = ("\n".join(item[0] for item in items) for _, items in itertools.groupby(kept, lambda item: item[1]))
    files.write_text(os.path.join(folder, "corpus.txt"), corpus := "\n\n".join(modules) + "\n")
    for name, wanted in (("train.csv", False), ("eval.csv", True)):
        out = io.StringIO()
        rows = [(text, area) for text, _, area in docstrings if area and (text in held_out) == wanted]
        csv.writer(out).writerows([("text", "label"), *rows])
        files.write_text(os.path.join(folder, name), out.getvalue())
    log.info(f"{len(corpus) / 1e6:.1f} MB of docstrings to pretrain on; {len(held_out)} others are held out.")


def _command(name: str, *switches: str, **flags: object) -> None:
    arguments = [name, *(f"--{x}" for x in switches), *(f"--{flag}={value}" for flag, value in flags.items())]
    log.info(f"$ xlnet-tf {shlex.join(arguments)}")
    cli.execute(arguments)


def run(flags: Flags) -> None:
    names = ("data", "pretrained", "classifier", "export")
    data, pretrained, classifier, export = (os.path.join(flags.output_dir, name) for name in names)
    log.info("1/4  Reading the docstrings of Python's standard library.")
    _write_data(data)
    log.info("\n2/4  Training a vocabulary, and pretraining a tiny XLNet.")
    _command(
        "pretrain",
        input_glob=f"{data}/corpus.txt",
        model_size="tiny",
        vocab_size=3000,
        learning_rate=0.003,
        train_steps=1500,
        log_steps=250,
        model_dir=pretrained,
    )
    log.info("\n3/4  Fine-tuning it to tell which area a docstring comes from, and exporting it.")
    _command(
        "classify",
        "do_train",
        "do_eval",
        init_checkpoint=pretrained,
        train_file=f"{data}/train.csv",
        eval_file=f"{data}/eval.csv",
        max_seq_length=64,
        epochs=8,
        model_dir=classifier,
        export_dir=export,
    )
    log.info("\n4/4  Serving the export on this machine, and asking it about new sentences.")
    with Server(export, port=0, rest_port=0) as server, Client(f"localhost:{server.port}") as client:
        answers = client.predict(text=_SENTENCES)
    rows = zip(_SENTENCES, answers["label"], answers["probabilities"].max(axis=1).tolist(), strict=True)
    console.terminal().table(["Sentence", "Area", "Probability"], list(rows))
    log.info(
        "\nTo go further:\n"
        f"  xlnet-tf serve {shlex.quote(export)}\n"
        '  xlnet-tf query --text="Cancel the task and wait for it."    (in a second terminal)\n'
        f"  tensorboard --logdir={shlex.quote(flags.output_dir)}\n"
        "  xlnet-tf classify --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --train_file=YOURS.csv \\\n"
        "      --do_train --do_eval --model_dir=runs/yours --export_dir=runs/yours/export"
    )
