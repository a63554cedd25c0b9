"""`xlnet-tf query`."""

import json
from typing import Any

from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.data.readers import forms, records
from xlnet_tf.data.readers.columns import Wanted, find_column
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving.client import Client
from xlnet_tf.serving.protocol import LABEL_NAMES

_INPUTS = ("text", "text_pair", "question", "context")


def _from_file(flags: Flags, wanted: dict[str, str]) -> dict[str, list[Any]]:
    options = from_mapping(TableOptions, flags.values)
    if set(wanted) <= {"text", "text_pair"}:
        return records.read_records(
            flags.input_file, options, Wanted(labelled=False, pair="text_pair" in wanted)
        ).inputs
    table = forms.read_table(flags.input_file, options, labelled=False)
    inputs = {name: table.column(find_column(table, name, "input_file")) for name in wanted if name != "option_count"}
    for name in inputs:
        if wanted[name] != "string":
            try:
                inputs[name] = [list(map(int, x)) if isinstance(x, list) else int(x) for x in inputs[name]]
            except ValueError:
                raise XLNetError(f"{flags.input_file}: {name} must hold whole numbers.") from None
    return inputs


def _label_names(client: Client, count: int) -> list[str]:
    return client.predict(signature=LABEL_NAMES, index=range(count))["label"].tolist()


def run(flags: Flags) -> None:
    settings = {name: flags.values[name] for name in ("version", "batch_size", "timeout", "retries")}
    with Client(flags.server, flags.model_name, **settings) as client:
        if flags.status or flags.metadata:
            return print(json.dumps(client.status() if flags.status else client.metadata(), indent=2))
        inputs: dict[str, list[Any]] = {name: [flags.given[name]] for name in _INPUTS if name in flags.given}
        if flags.options:
            inputs["options"] = [flags.options.split("|")]
        require(
            bool(inputs) != bool(flags.input_file), "Give --text (or --question and --context), or an --input_file."
        )
        known = client.metadata()
        if flags.input_file:
            require(
                flags.signature in known, f"The model has no signature {flags.signature!r}. It has: {listing(known)}."
            )
            inputs = _from_file(flags, known[flags.signature]["inputs"])
        names = None
        # A batch at a time, so that the answers flow as they come.
        for start in range(0, len(next(iter(inputs.values()))), flags.batch_size):
            batch = {name: values[start : start + flags.batch_size] for name, values in inputs.items()}
            outputs = {name: x.tolist() for name, x in client.predict(signature=flags.signature, **batch).items()}
            if "probabilities" in outputs and LABEL_NAMES in known:
                names = names or _label_names(client, len(outputs["probabilities"][0]))
                outputs["label_names"] = [names] * len(outputs["probabilities"])
            if flags.input_file:  # so that an answer can be told from its neighbours
                outputs = {name: batch[name] for name in _INPUTS if name in batch} | outputs
            for row in zip(*outputs.values(), strict=True):
                console.show_json(dict(zip(outputs, row, strict=True)))
