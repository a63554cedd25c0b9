"""CoNLL and its kin: a word and its tag on each line, and an empty line after each sentence."""

import collections
import itertools
import re
from collections.abc import Iterator

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.tables import TAG_NAMES, WORD_NAMES, Table, key
from xlnet_tf.errors import counted, require

_SUFFIXES = ("conll", "conllu", "bio", "iob", "iob2", "bmes", "bioes")
_TAG = re.compile(r"O|[BIMES]|[BIMESLU][-_]\S+")
_COMMENT = re.compile(r"# \w+ ?= ")
_NOT_A_UNIVERSAL_WORD = re.compile(r"#|\d+[-.]\d")  # a comment, a contraction or an empty node


def _is_header(fields: list[str]) -> bool:
    names = set(map(key, fields))
    return not (names.isdisjoint(WORD_NAMES) or names.isdisjoint(TAG_NAMES))


def _ends_in_entity_tags(words: list[list[str]], has_sentences: bool) -> bool:
    tags = {fields[-1] for fields in words}
    is_even = list(map(len, words)).count(len(words[0])) > 0.9 * len(words)
    are_tags = len(words[0]) > 1 and len(tags) > 1 and all(map(_TAG.fullmatch, tags))
    return are_tags and is_even and (has_sentences or "O" in tags)


def _may_be_words(file: File, lines: list[list[str]], words: list[list[str]]) -> bool:
    """For a tagger's file whose tags say nothing. Its other form is a table of whole sentences, under a header."""
    if file.labelled:
        return set(map(key, lines[0])).isdisjoint(WORD_NAMES) or max(map(len, lines[:2])) == len(lines[0])
    return [] in lines and len(set(map(len, words))) == 1 and all(len(fields[0]) < 30 for fields in words)


def recognises(file: File) -> bool:
    if file.tagged is False or file.suffix in _SUFFIXES:
        return file.tagged is not False
    lines = [line.split() for line in file.first_lines if not _COMMENT.match(line)]
    words = [fields for fields in lines if fields[:1] not in ([], ["-DOCSTART-"], ["#"])]
    if not words or _is_header(lines[0]):
        return False
    if _ends_in_entity_tags(words, has_sentences=[] in lines):
        return True
    return bool(file.tagged) and file.suffix != "csv" and _may_be_words(file, lines, words)


def _fields(line: str) -> list[str]:
    """Only ASCII blanks part them: a word may be a no-break space."""
    line = line.strip(" \t")
    return re.split(r" *\t[ \t]*" if "\t" in line else r" +", line)


def _field(given: str | None, setting: str, otherwise: int) -> int:
    require(
        given is None or (given.isdecimal() and int(given) > 0), f"For a CoNLL file, `{setting}=` is a number from 1."
    )
    return otherwise if given is None else int(given) - 1


def _word_lines(file: File, least: int) -> Iterator[tuple[int, list[str]]]:
    """Yields each line's number and its fields, which are none at the end of a sentence. Comments are left out."""
    widths = collections.Counter(len(_fields(line)) for line in file.first_lines if line.strip()[:1] not in "#")
    width = max(widths, key=widths.__getitem__, default=0)
    not_a_word = _NOT_A_UNIVERSAL_WORD if file.suffix == "conllu" else _COMMENT
    for number, line in enumerate(split_lines(file.text()), 1):
        fields = _fields(line)
        is_note = line.startswith(("#", "```")) and len(fields) != width  # a hashtag has its tag, like any word
        if fields[0] in ("", "-DOCSTART-"):
            yield number, []
        elif not (is_note or not_a_word.match(line)):
            require(
                least <= len(fields) == width,
                f"{file.path}, line {number}: {counted(len(fields), 'field')}. "
                "Each line needs a word and its tag, like the others.",
            )
            yield number, fields


def read(file: File) -> list[Table]:
    word, tag = (1, 3) if file.suffix == "conllu" else (0, -1)
    wanted = {"tokens": _field(file.options.text_column, "text_column", word)}
    if file.labelled:
        wanted["tags"] = _field(file.options.label_column, "label_column", tag)
    table = Table(file.path, list(wanted), [], [], "line", [f"{file.encoding}, CoNLL"], has_own_columns=True)
    lines = _word_lines(file, least=max(*wanted.values(), len(wanted) - 1) + 1)
    for is_sentence, group in itertools.groupby(lines, key=lambda line: bool(line[1])):
        if is_sentence:
            numbers, words = zip(*group, strict=True)
            table.rows.append([[fields[at] for fields in words] for at in wanted.values()])
            table.lines.append(numbers[0])
    require(table.rows, f"{file.path} is empty.")
    return [table]
