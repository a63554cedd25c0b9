"""A small instance of every registered task, with data to train on and texts to answer."""

import functools
import tempfile

from tests.support import BAD, GOOD, MICRO, Path, prose, random_task, reviews, write_csv, write_jsonl
from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.rows import CorpusRows
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.tasks.registry import TASKS
from xlnet_tf.tasks.supervised import training_batches

SETTINGS = {
    "encoder": {"max_seq_length": 48},
    "pretraining": {"seq_len": 24, "mem_len": 16},
    "classification": {"max_seq_length": 48, "labels": ("neg", "pos")},
    "long_documents": {"max_seq_length": 8, "labels": ("neg", "pos"), "long_documents": True, "max_segments": 3},
    "regression": {"max_seq_length": 48, "pair": True},
    "multi_label": {"max_seq_length": 48, "labels": ("neg", "pos")},
    "multiple_choice": {"max_seq_length": 48},
    "tagging": {"max_seq_length": 48, "labels": ("B-bad", "B-good", "I-bad", "I-good", "O"), "valid_tags_only": True},
    "question_answering": {"max_seq_length": 32, "doc_stride": 8},
    "completion": {"max_seq_length": 32, "max_completion_length": 6},
    "contrastive": {"max_seq_length": 48},
}
NAMES = [*TASKS, "long_documents"]  # so a newly registered task fails here until it has its settings
TRAINABLE = [name for name in NAMES if name != "encoder"]
_scratch = functools.cache(tempfile.TemporaryDirectory)


def make(name, **options):
    return random_task(TASKS["classification" if name == "long_documents" else name], **SETTINGS[name] | options)


def deciding_word(text):
    return next(word for word in text.split() if word in GOOD + BAD)


def write_data(name, folder, count=22):
    rows, path = reviews(count), Path(folder) / f"{name}.jsonl"
    if name == "pretraining":
        path.with_suffix(".txt").write_text(prose(count * 20))
        return path.with_suffix(".txt")
    if name in ("classification", "long_documents", "multi_label"):
        return write_csv(path.with_suffix(".csv"), rows)

    def record(n, text, label):
        word, tags = deciding_word(text), dict.fromkeys(GOOD, "B-good") | dict.fromkeys(BAD, "B-bad")
        answers = [{"text": word, "answer_start": text.index(word)}] if label == "pos" else []
        return {
            "regression": {"text": text, "text_pair": word, "label": 1.5 * (label == "pos")},
            "multiple_choice": {
                "context": text,
                "question": "it was _",
                "options": ["bad", "good", "old"][: 2 + n % 3 // 2],
                "label": "AB"[n % 2],
            },
            "tagging": {"tokens": text.split(), "tags": [tags.get(x, "O") for x in text.split()]},
            "question_answering": {"id": n, "question": "was good", "context": text, "answers": answers},
            "completion": {"prompt": text, "completion": f"very {word}"},
            "contrastive": {"text": text, "text_pair": " ".join(text.split()[::-1])},
        }[name]

    return write_jsonl(path, [record(n, *row) for n, row in enumerate(rows)])


def command_line(name, folder, start=MICRO):
    """The command, and the flags with which it trains and evaluates this task."""
    path, flags = write_data(name, folder, 23), start | {"train_batch_size": 8}  # an epoch's last batch is uneven
    from_the_data = ("labels", "valid_tags_only")
    flags |= {key: value for key, value in SETTINGS[name].items() if key not in from_the_data}
    if name == "pretraining":
        return "pretrain", flags | {"input_glob": path}
    flags |= {"train_file": path, "eval_file": path, "do_train": True, "do_eval": True}
    if name == "question_answering":
        return "squad", flags
    if name == "contrastive":
        scored = [{"text": text, "text_pair": "good", "score": n % 5} for n, (text, _) in enumerate(reviews(12))]
        flags["eval_file"] = write_jsonl(Path(folder) / "scored.jsonl", scored)
    return "classify", flags | {"task_type": "classification" if name == "long_documents" else name}


def training_data(name, task, batch_size, count=22, parts=None):
    path = str(write_data(name, _scratch().name, count))
    if name == "pretraining":
        text = corpus.prepare([path], f"{_scratch().name}/corpus", task.tokenizer, TextOptions())
        rows = CorpusRows(text, task.settings, task.tokenizer.special, batch_size, 0)
        return PretrainingData(rows, task.settings, task.tokenizer, task.config.n_token, 0)
    examples = task.prepare(READERS[task.facts.reader](path, TableOptions(), Wanted(labelled=True)), True).examples
    return training_batches(task, examples, batch_size, 0, parts)


def request(task, texts):
    """Inputs for `serving_default`, made of these texts."""
    lists = {
        "options": [[text, b"good", b"bad"] for text in texts],
        "option_count": [2 + n % 2 for n in range(len(texts))],
    }
    return {name: lists.get(name, texts) for name in task.inputs()}
