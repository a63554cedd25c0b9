"""Tagged sentences: CoNLL's word a line, or JSON with a list of words and a list of tags."""

import re
from collections.abc import Callable

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.pretraining.targets import UNSPACED
from xlnet_tf.data.readers import decoding, records, tables
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import counted, listing, require

_WORDS, _TAGS = (("tokens", "words", "text"), ("tags", "ner_tags", "labels", "label", "ner", "upos", "pos_tags"))

_UNSPACED_PAIR = re.compile(f"[{UNSPACED}\uff00-\uffef]{{2}}")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def join_words(words: list[str]) -> tuple[str, np.ndarray]:
    """The sentence as it would be written, and where each word starts. Chinese gets no spaces."""
    text, starts = "", []
    for word in words:
        if text and not _UNSPACED_PAIR.match(text[-1] + word):
            text += " "
        starts.append(len(text))
        text += word
    return text, np.array(starts, int)


def is_conll(source: Input) -> bool:
    return isinstance(source, str) and decoding.suffix(source) in ("conll", "conllu", "bio", "iob", "iob2")


def _number(given: str | None, flag: str, otherwise: int) -> int:
    require(given is None or (given.isdecimal() and int(given) > 0), f"For a CoNLL file, `{flag}=` is a number from 1.")
    return otherwise if given is None else int(given) - 1


def _read_columns(path: str, text: str, options: TableOptions, labelled: bool) -> Table:
    universal = decoding.suffix(path) == "conllu"
    word_at = _number(options.text_column, "text_column", int(universal))
    tag_at = _number(options.label_column, "label_column", 3 if universal else -1)
    rows: list[list[list[str]]] = []
    lines, width, inside = [], 0, False
    for number, line in enumerate(decoding.split_lines(text), 1):
        # Only ASCII blanks part the fields: a word may be a no-break space.
        fields = re.split(r" *\t[ \t]*" if "\t" in line.strip(" \t") else r" +", line.strip(" \t"))
        if not line.strip(" \t") or fields[0] == "-DOCSTART-":
            inside = False
        elif not (re.match(r"# \w+ ?= ", line) or (universal and re.match(r"#|\d+[-.]\d", line))):
            width = width or len(fields)
            enough = len(fields) > max(word_at, tag_at, 1) if labelled else len(fields) > word_at
            require(
                enough and len(fields) == width,
                f"{path}, line {number}: {counted(len(fields), 'field')}. "
                "Each line needs a word and its tag, like the first.",
            )
            if not inside:
                rows.append([[], []] if labelled else [[]])
                lines.append(number)
            inside = True
            for cell, at in zip(rows[-1], (word_at, tag_at), strict=False):
                cell.append(fields[at])
    require(rows, f"{path} is empty.")
    return Table(path, ["tokens", "tags"] if labelled else ["tokens"], rows, lines, "line", ["CoNLL"])


def read_tagged(path: Input, options: TableOptions, wanted: Wanted) -> Records:
    """Unlabelled text may also come as any table, and is then split at spaces, and Chinese into characters."""
    labelled = wanted.labelled
    if isinstance(path, str) and decoding.suffix(path) not in ("json", "jsonl", "ndjson", "csv", "xlsx"):
        text = decoding.read_text(path, options.encoding)
        lines = [line.split() for line in decoding.split_lines(text[:20000].strip())[:-1] or [text]]
        has_header = any(key(cell) in _WORDS for cell in lines[0]) and len(lines) > 1 and len(lines[1]) > len(lines[0])
        # Unlabelled, only sentences parted by empty lines, with even fields, are likelier CoNLL than a text a line.
        even = (
            [] in lines[:200]
            and len({len(line) for line in lines if line}) == 1
            and all(len(x[0]) < 30 for x in lines if x)
        )
        if is_conll(path) or (not has_header if labelled else even):
            table = _read_columns(path, text, options, labelled)
            extras = {"text": [join_words(words)[0] for words in table.column(0)]}
            return Records(
                table, {"words": table.column(0)}, table.column(1) if labelled else None, extras=extras
            ).announce()
    table = tables.read_table(path, options, (*_WORDS, *_TAGS, *wanted.columns.values()))

    def lists(role: str, usual: tuple[str, ...], split: Callable = str.split) -> tuple[str, list[list[str]]]:
        n = records.pick_column(table, role, options, wanted, usual)
        known = f"Its columns: {listing(table.names, 20)}."
        require(n is not None or len(table.names) == 1, f"{path}: name the column, with `{role}_column=`. {known}")
        n = n or 0
        return table.names[n], [split(cell) if isinstance(cell, str) else cell for cell in table.column(n)]

    name, words = lists("text", _WORDS, str.split if labelled else _WORD.findall)
    found = Records(table, {"words": words}, None, {"text": name})
    found.extras["text"] = [
        x if isinstance(x, str) else join_words(x)[0] for x in table.column(table.names.index(name))
    ]
    if labelled:
        found.columns["label"], found.labels = lists("label", _TAGS)
        for n, (sentence, tags) in enumerate(zip(words, found.labels, strict=True)):
            require(len(sentence) == len(tags), f"{table.where(n)}: {len(sentence)} words, but {len(tags)} tags.")
    return found.announce()
