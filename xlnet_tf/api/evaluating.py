"""Scoring a model that is already in memory, and reading a table as the model's training data was read."""

import tempfile
from typing import Any

from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.config.jobs import CorpusOptions
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.readers import prose
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.runs.data.splits import wanted_by
from xlnet_tf.runs.data.text import held_out_batches
from xlnet_tf.runs.scoring import checks, off_topic
from xlnet_tf.runs.scoring.scores import Scores, score
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training.devices import local_device
from xlnet_tf.training.evaluator import Evaluator


def local_evaluator(task: Task, batch_size: int) -> Evaluator:
    return Evaluator(task, local_device(), batch_size)


def labelled_rows(task: Supervised, source: Input, options: TableOptions) -> Records:
    return READERS[task.facts.reader](source, options, wanted_by(vars(task.settings), task.lineage))


def scores(task: Supervised, evaluator: Evaluator, source: Input, options: TableOptions) -> Scores:
    """Scores the model, and adds what the rows show to its judgement."""
    records = labelled_rows(task, source, options)
    records, others = off_topic.set_apart(task, records) if off_topic.marks_unfamiliar_texts(task) else (records, None)
    data = task.prepare(records)
    scored = score(task, task.run(evaluator, data), data, options)
    scored.results.update(off_topic.results(task, evaluator, others))
    task.judgement = task.judgement.after(checks.of_evaluation(scored))
    return scored


def evaluate_text(task: Pretraining, evaluator: Evaluator, location: str, options: TextOptions) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as folder:
        if corpus.is_prepared(location):
            text = corpus.Corpus(location)
            text.tokenizer_for(task.tokenizer)
        else:
            text = corpus.prepare(prose.find_files(location), folder, task.tokenizer, options) or corpus.Corpus(folder)
        return task.evaluate(evaluator, held_out_batches(task, text, 1, CorpusOptions.eval_batches))


def read_texts(task: Task, source: Input, options: TableOptions) -> Records:
    """One text of each row, even for a model that was trained on pairs."""
    columns = task.lineage.reading.columns
    return READERS["texts"](
        source, options, Wanted(False, False, {"text": columns["text"]} if "text" in columns else {})
    )


def read_inputs(task: Task, source: Input, options: TableOptions) -> dict[str, list[Any]]:
    """The columns that `serving_default` takes."""
    names = task.inputs()
    if isinstance(task, Supervised) and task.facts.reader != "pairs":  # a model trained on pairs embeds single texts
        wanted = Wanted(False, "text_pair" in names, task.lineage.reading.columns)
        records = READERS[task.facts.reader](source, options, wanted)
    else:
        records = read_texts(task, source, options)
    return {name: values for name, values in (records.extras | records.inputs).items() if name in names}
