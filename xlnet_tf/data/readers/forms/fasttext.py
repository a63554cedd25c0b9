"""fastText's lines: a text, with `__label__` before each of its labels."""

import re

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.tables import Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def recognises(file: File) -> bool:
    """Where a tab or a comma sets the one label apart, it is an ordinary table."""
    return bool(re.search(r"^__label__[^\s,]+ |[^,\t] __label__\S+ *$", file.first_lines[0]))


def read(file: File) -> list[Table]:
    numbered = [(n, line) for n, line in enumerate(split_lines(file.text()), 1) if line.strip()]
    rows = [[_LABEL.sub("", line).strip(), _LABEL.findall(line)] for _, line in numbered]
    return [Table(file.path, ["text", "label"], rows, [n for n, _ in numbered], "line", [f"{file.encoding}, fastText"])]
