"""`xlnet-tf query`."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.data.readers import forms
from xlnet_tf.data.readers.columns import Wanted, find_column
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.display import printable
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving.client import Client
from xlnet_tf.serving.protocol import DEFAULT_SIGNATURE

_INPUTS = ("text", "text_pair", "question", "context")
_REMARKS = {  # by output and its value
    "familiar": (False, "unlike the training data"),
    "confident": (False, "not confident"),
    "truncated": (True, "the text was cut"),
}
_MOST_OTHERS = 3
_MOST_VALUES = 5


def _from_file(flags: Flags, wanted: dict[str, str]) -> dict[str, list[Any]]:
    options = from_mapping(TableOptions, flags.values)
    if "options" in wanted or "context" in wanted:
        reader = "choices" if "options" in wanted else "questions"
        return READERS[reader](flags.input_file, options, Wanted(labelled=False)).inputs
    if set(wanted) <= {"text", "text_pair"}:
        return READERS["texts"](flags.input_file, options, Wanted(labelled=False, pair="text_pair" in wanted)).inputs
    table = forms.read_table(flags.input_file, options, labelled=False)
    inputs = {name: table.column(find_column(table, name, "input_file")) for name in wanted}
    for name in inputs:
        if wanted[name] != "string":
            try:
                inputs[name] = [list(map(int, x)) if isinstance(x, list) else int(x) for x in inputs[name]]
            except ValueError:
                raise XLNetError(f"{flags.input_file}: {name} must hold whole numbers.") from None
    return inputs


def _inputs(flags: Flags, client: Client) -> dict[str, list[Any]]:
    inputs: dict[str, list[Any]] = {name: [flags.given[name]] for name in _INPUTS if name in flags.given}
    if flags.options:
        inputs["options"] = [flags.options.split("|")]
    require(bool(inputs) != bool(flags.input_file), "Give --text (or --question and --context), or an --input_file.")
    if not flags.input_file:
        return inputs
    known = client.metadata()
    require(flags.signature in known, f"The model has no signature {flags.signature!r}. It has: {listing(known)}.")
    return _from_file(flags, known[flags.signature]["inputs"])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return listing(map(_shown, value), _MOST_VALUES)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _answer_in_words(row: dict[str, Any]) -> str:
    if "entities" in row:
        entities = zip(row["entities"][: row["count"]], row["labels"], strict=False)
        return ", ".join(f"{entity} = {kind}" for entity, kind in entities) or "no entities"
    if "label" in row:
        return f"{row['label']} ({row['probability']:.2f})" if "probability" in row else row["label"]
    if "answer" in row:
        return f"{row['answer']} ({row['score']:.2f})" if row["answer"] else "no answer"
    if "labels" in row:
        return row["labels"] or "no label"
    return "; ".join(f"{name}: {_shown(value)}" for name, value in row.items() if name not in _REMARKS)


def _short_answer(row: dict[str, Any], labels: Sequence[str]) -> str:
    """Returns one line for a person to read: the answer, the next likeliest labels, and any doubt."""
    parts = [_answer_in_words(row)]
    parts += [remark for name, (value, remark) in _REMARKS.items() if row.get(name) is value]
    if labels:
        probabilities = row["probabilities"]
        others = [n for n in np.argsort(probabilities)[::-1] if labels[n] != row.get("label")][:_MOST_OTHERS]
        likeliest = ", ".join(f"{labels[n]} {probabilities[n]:.2f}" for n in others)
        parts.append(f"{'next' if 'label' in row else 'likeliest'}: {likeliest}")
    return "; ".join(parts)


def _show(inputs: dict[str, Any], row: dict[str, Any], labels: Sequence[str], is_short: bool) -> None:
    """`inputs` are shown too, so that an answer can be told from its neighbours."""
    if is_short:
        text = " ".join(" | ".join(inputs.values()).split())
        print(printable(f"{text[:60]}  ->  " * bool(inputs) + _short_answer(row, labels)))
    else:
        console.show_json(inputs | row | ({"label_names": list(labels)} if labels else {}))


def run(flags: Flags) -> None:
    settings = {name: flags.values[name] for name in ("version", "batch_size", "timeout", "retries")}
    with Client(flags.server, flags.model_name, **settings) as client:
        if flags.status or flags.metadata:
            return print(json.dumps(client.status() if flags.status else client.metadata(), indent=2))
        inputs = _inputs(flags, client)
        echoed = [name for name in _INPUTS if name in inputs and flags.input_file]
        is_short = sys.stdout.isatty() and flags.signature == DEFAULT_SIGNATURE
        # A batch at a time, so that the answers flow as they come.
        for start in range(0, len(next(iter(inputs.values()))), flags.batch_size):
            batch = {name: values[start : start + flags.batch_size] for name, values in inputs.items()}
            answers = client.predict(signature=flags.signature, **batch)
            columns = [values.tolist() for values in answers.values()]
            for n, values in enumerate(zip(*columns, strict=True)):
                row = dict(zip(answers, values, strict=True))
                _show({name: batch[name][n] for name in echoed}, row, answers.labels, is_short)
