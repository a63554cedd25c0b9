"""The data sets that ``task_name=`` knows: GLUE, and the others of the 2019 code."""

import os
from typing import NamedTuple

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import choices, records
from xlnet_tf.data.readers.columns import find_column
from xlnet_tf.data.readers.forms import folders, read_table
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import listing, require


class NamedTask(NamedTuple):
    columns: tuple[str, ...]  # the texts, then the label
    labels: tuple[str, ...] = ("0", "1")
    metric: str = "eval_accuracy"
    task: str = "classification"
    suffix: str = ""  # of the dev and test files' names

    @property
    def pair(self) -> bool:
        return len(self.columns) == 3


_SENTENCES = ("sentence1", "sentence2")
_NLI = ("contradiction", "entailment", "neutral")
_ENTAILMENT = ("entailment", "not_entailment")
NAMED_TASKS = {
    "cola": NamedTask(("4", "2"), metric="eval_matthews_corrcoef"),
    "sst-2": NamedTask(("sentence", "label")),
    "mrpc": NamedTask(("#1 String", "#2 String", "Quality"), metric="eval_f1"),
    "sts-b": NamedTask((*_SENTENCES, "score"), (), "eval_pearsonr", "regression"),
    "qqp": NamedTask(("question1", "question2", "is_duplicate"), metric="eval_f1"),
    "mnli_matched": NamedTask((*_SENTENCES, "gold_label"), _NLI, suffix="_matched"),
    "mnli_mismatched": NamedTask((*_SENTENCES, "gold_label"), _NLI, suffix="_mismatched"),
    "qnli": NamedTask(("question", "sentence", "label"), _ENTAILMENT),
    "rte": NamedTask((*_SENTENCES, "label"), _ENTAILMENT),
    "wnli": NamedTask((*_SENTENCES, "label")),
    "imdb": NamedTask(("text", "label"), ("neg", "pos")),
    "yelp5": NamedTask(("2", "1"), ("1", "2", "3", "4", "5")),
    "race": NamedTask((), (), task="multiple_choice"),
}
RACE_LEVELS = ("middle", "high")


def named_task(name: str) -> NamedTask:
    require(name in NAMED_TASKS, f"Unknown `task_name=` {name!r}. Known: {listing(NAMED_TASKS, 20)}.")
    return NAMED_TASKS[name]


def read_split(name: str, folder: str, split: str, *, labelled: bool, levels: tuple[str, ...] = RACE_LEVELS) -> Records:
    """`split` is train, dev or test. IMDB and Yelp have no dev set, so their test set serves as one."""
    task = named_task(name)
    require(files.gfile.isdir(folder), f"`data_dir=` {folder}: no such folder.")
    if name == "race":
        return choices.read_race(os.path.join(folder, split), levels)
    columns, two_way = task.columns, "train" if split == "train" else "test"
    if name == "imdb":
        path = os.path.join(folder, two_way)
        require(files.gfile.isdir(path), f"{path}: no such folder. `data_dir=` should be the aclImdb folder.")
        table = folders.read_classes(path, None, list(task.labels))
        for row in table.rows:
            row[1] = row[1].replace("<br />", " ")
    elif name == "yelp5":
        options = TableOptions(separator=",", quoting="csv", header=False)
        table = read_table(os.path.join(folder, f"{two_way}.csv"), options)
        for row in table.rows:
            row[-1] = row[-1].replace('""', '"').replace('\\"', '"')
    else:
        if name == "cola" and split == "test":
            columns = ("sentence", "label")
        options = TableOptions(separator="\t", quoting="none", header=not columns[0].isdecimal())
        stem = split if split == "train" else split + task.suffix
        table = read_table(os.path.join(folder, f"{stem}.tsv"), options)
    roles = dict(zip(("text", "text_pair"), columns[:-1], strict=False)) | ({"label": columns[-1]} if labelled else {})
    return records.from_columns(
        table, {role: [find_column(table, x, "task_name")] for role, x in roles.items()}
    ).announce()
