"""What is timed, and the inputs that every side gets."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ.get("XLNET_TF_TEST_DATA", "")) / "data"
VOCABULARY = DATA / "xlnet_cased_L-12_H-768_A-12/spiece.model"
SST_2 = DATA / "glue/SST-2"
BOOKS = DATA / "text_en_books"
REVIEWS = DATA / "text_en_imdb_unsup"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"

PIECES = 32000
MEMORY, REUSE, TARGETS, NEW_TOKENS = 384, 256, 85, 64
TRAINING_ROWS = 2000  # the first of SST-2


class Workload(NamedTuple):
    kind: str  # the function that runs it, in ours.py and in peers.py
    rows: int
    length: int
    turns: int
    sides: tuple[str, ...] = ("ours", "transformers", "transformers-compiled")
    calls: int = 1  # steps or requests in a turn
    device: str = "cpu"  # gpu also means half precision
    size: str = "base"  # with minilm, we run the converted model, and the peers run its source encoder


BITS = {"float32": 32, "bfloat16": 16, "float16": 16, "int8": 8}


def precision_of(side: str) -> str | None:
    """The precision that a side's name gives it. A side with none has its default."""
    return next((part for part in side.split("-") if part in BITS), None)


_TRANSFORMERS = ("transformers", "transformers-bfloat16")
_COMPILED = ("transformers-compiled", "transformers-compiled-bfloat16")
_TRAINED = ("ours", "ours-float32", *_TRANSFORMERS, *_COMPILED)
_SERVED = ("ours", "ours-xla", "ours-bfloat16", *_TRANSFORMERS, *_COMPILED, "onnxruntime")
_IN_8_BITS = ("ours-int8", "ours-int8-4-layers", "transformers", "onnxruntime-int8")
_FROM_TEXT = ("ours", "ours-bfloat16", "ours-onnx", "ours-int8", *_TRANSFORMERS, "onnxruntime", "onnxruntime-int8")
# Our sides that run without TensorFlow, and the format of each.
STANDALONE = {
    "ours-onnx": "onnx",
    "ours-onnx-float16": "onnx",
    "ours-int8": "onnx",
    "ours-int8-4-layers": "onnx",
    "ours-litert": "litert",
    "ours-litert-int8": "litert",
}
WORKLOADS = {
    "serve-8x128": Workload("serve", 8, 128, 7, _SERVED),
    "serve-2x512": Workload("serve", 2, 512, 7, _SERVED),
    "serve-1x32": Workload("serve", 1, 32, 21, _SERVED),
    "serve-1x128": Workload("serve", 1, 128, 15, _SERVED),
    "int8-1x32": Workload("serve", 1, 32, 21, _IN_8_BITS),
    "int8-1x128": Workload("serve", 1, 128, 15, _IN_8_BITS),
    "int8-8x128": Workload("serve", 8, 128, 7, _IN_8_BITS),
    "formats-1x128": Workload("serve", 1, 128, 15, ("ours", *STANDALONE, "transformers")),
    "predict-sst2": Workload("predict", 32, 128, 27, ("ours", "ours-bfloat16", *_TRANSFORMERS, "onnxruntime")),
    "fine-tune-8x128": Workload("fine_tune", 8, 128, 5, (*_TRAINED, "ours-recompute")),
    "fine-tune-sst2": Workload("fine_tune_sst2", 32, 128, 6, _TRAINED),
    "pretrain-2x512": Workload("pretrain", 2, 512, 3, _TRAINED),
    "generate-256+64": Workload("generate", 1, 256, 3, ("ours", "ours-bfloat16", *_TRANSFORMERS, _COMPILED[0])),
    "minilm-fine-tune": Workload("fine_tune_sst2", 16, 128, 6, _TRAINED[:4], calls=20, size="minilm"),
    "minilm-command": Workload("command", 16, 128, 1, _TRAINED[:4], size="minilm"),
    "minilm-1-text": Workload("predict", 1, 128, 15, _FROM_TEXT, calls=50, size="minilm"),
    "minilm-32-texts": Workload("predict", 32, 128, 9, _FROM_TEXT, calls=3, size="minilm"),
}
GPU_WORKLOADS = {
    "fine-tune-32x128": Workload("fine_tune", 32, 128, 7, calls=50, device="gpu"),
    "fine-tune-16x512": Workload("fine_tune", 16, 512, 7, calls=20, device="gpu"),
    "pretrain-8x512": Workload("pretrain", 8, 512, 7, calls=20, device="gpu"),
    "serve-1x128": Workload("serve", 1, 128, 15, calls=50, device="gpu"),
    "serve-64x128": Workload("serve", 64, 128, 15, calls=10, device="gpu"),
    "generate-256+64": Workload("generate", 1, 256, 7, device="gpu"),
}
ALONE = {"fine-tune": Workload("fine_tune", 1, 0, 2, ("ours",)), "document": Workload("document", 1, 0, 2, ("ours",))}


def random_ids(rows: int, length: int, pieces: int = PIECES) -> np.ndarray:
    return np.random.default_rng(0).integers(20, pieces, (rows, length), np.int32)


def sst2(split: str, work: Workload) -> list[list[tuple[list[str], list[int]]]]:
    """Each turn's batches: dev in the file's order, and train as our first epoch shuffles it."""
    rows = [line.split("\t") for line in (SST_2 / f"{split}.tsv").read_text().splitlines()[1:]]
    rows = rows[:TRAINING_ROWS]
    order = np.random.RandomState([0, 0]).permutation(len(rows)) if split == "train" else np.arange(len(rows))
    turns = order[: work.turns * work.calls * work.rows].reshape(work.turns, work.calls, work.rows)
    return [[([rows[n][0] for n in batch], [int(rows[n][1]) for n in batch]) for batch in turn] for turn in turns]


def prompt(tokens: int) -> str:
    """Each of these words is one piece."""
    return " ".join(np.random.default_rng(0).choice(["the", "river", "was", "old", "and", "we", "saw", "it"], tokens))
