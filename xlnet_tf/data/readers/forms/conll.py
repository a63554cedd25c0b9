"""CoNLL and its kin: a word and its tag on each line, and an empty line after each sentence."""

import collections
import re

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.tables import TAG_NAMES, WORD_NAMES, Table, key
from xlnet_tf.errors import counted, require

_SUFFIXES = ("conll", "conllu", "bio", "iob", "iob2", "bmes", "bioes")
_TAG = re.compile(r"O|[BIMES]|[BIMESLU][-_]\S+")
_COMMENT = re.compile(r"# \w+ ?= ")


def recognises(file: File) -> bool:
    if file.suffix in _SUFFIXES:
        return file.tagged is not False
    lines = [line.split() for line in file.first_lines if not _COMMENT.match(line)]
    words = [fields for fields in lines if fields and fields[0] not in ("-DOCSTART-", "#")]
    if file.tagged is False or not words:
        return False
    if {key(cell) for cell in lines[0]} & set(WORD_NAMES) and {key(cell) for cell in lines[0]} & set(TAG_NAMES):
        return False  # a table, under its header
    is_even, has_sentences = len(set(map(len, words))) == 1, [] in lines
    tags = {fields[-1] for fields in words}
    if len(words[0]) > 1 and all(map(_TAG.fullmatch, tags)) and len(tags) > 1:
        few_fields = sum(len(fields) == len(words[0]) for fields in words) > 0.9 * len(words)
        if few_fields and (has_sentences or "O" in tags):
            return True
    if not file.tagged or file.suffix == "csv":
        return False
    if file.labelled:  # a tagger's other form is a table of whole sentences, under a header
        return not (
            any(key(cell) in WORD_NAMES for cell in lines[0]) and len(lines) > 1 and len(lines[1]) > len(lines[0])
        )
    return has_sentences and is_even and all(len(fields[0]) < 30 for fields in words)


def _fields(line: str) -> list[str]:
    """Only ASCII blanks part them: a word may be a no-break space."""
    line = line.strip(" \t")
    return re.split(r" *\t[ \t]*" if "\t" in line else r" +", line)


def _field(given: str | None, setting: str, otherwise: int) -> int:
    require(
        given is None or (given.isdecimal() and int(given) > 0), f"For a CoNLL file, `{setting}=` is a number from 1."
    )
    return otherwise if given is None else int(given) - 1


def read(file: File) -> Table:
    path, universal = file.path, file.suffix == "conllu"
    wanted = [_field(file.options.text_column, "text_column", 1 if universal else 0)]
    if file.labelled:
        wanted.append(_field(file.options.label_column, "label_column", 3 if universal else -1))
    least = max(*wanted, len(wanted) - 1) + 1
    rows: list[list[list[str]]] = []
    lines = []
    in_sentence = False
    widths = collections.Counter(len(_fields(line)) for line in file.first_lines if line.strip() and line[0] != "#")
    width = max(widths, key=widths.__getitem__, default=0)
    for number, line in enumerate(split_lines(file.text), 1):
        fields = _fields(line)
        is_note = line.startswith(("#", "```")) and len(fields) != width  # a hashtag has its tag, like any word
        if not fields[0] or fields[0] == "-DOCSTART-":
            in_sentence = False
        elif not (is_note or _COMMENT.match(line) or (universal and re.match(r"#|\d+[-.]\d", line))):
            require(
                least <= len(fields) == width,
                f"{path}, line {number}: {counted(len(fields), 'field')}. "
                "Each line needs a word and its tag, like the others.",
            )
            if not in_sentence:
                rows.append([[] for _ in wanted])
                lines.append(number)
            in_sentence = True
            for cell, at in zip(rows[-1], wanted, strict=True):
                cell.append(fields[at])
    require(rows, f"{path} is empty.")
    header = ["tokens", "tags"] if file.labelled else ["tokens"]
    return Table(path, header, rows, lines, "line", [f"{file.encoding}, CoNLL"], has_own_columns=True)
