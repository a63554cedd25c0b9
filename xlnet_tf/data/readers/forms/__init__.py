"""The forms that people keep tables in. Each is a module that recognises its files, and reads one into Tables.

A form knows no task. It gives one table, or one for each part of a large file to predict.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from types import ModuleType

from xlnet_tf import files
from xlnet_tf.config import TableOptions, Trait
from xlnet_tf.config.fields import split_list, values_with
from xlnet_tf.data.readers import decoding, nested
from xlnet_tf.data.readers.forms import conll, delimited, fasttext, folders, json_rows, parquet, workbook
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns, Input
from xlnet_tf.data.readers.tables import KNOWN_NAMES, PLAIN_TABLES, Table, key
from xlnet_tf.errors import require

PART_CHARACTERS = 2**21
# The first that recognises a file reads it. The last takes any text.
FORMS = (folders, parquet, workbook, json_rows, fasttext, conll, delimited)


_NOT_READ = {
    rb"(?is)(%[^\n]*\n|\s)*@relation": "Weka's ARFF",
    rb"(?i)\s*<(\?xml|!doctype|html)": "XML or HTML",
    rb"%PDF": "a PDF",
    rb"SQLite format": "an SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow file",
}


def _named(options: TableOptions, remembered: Iterable[str]) -> set[str]:
    """Returns the names of the columns that the user or the model asks for."""
    named: set[str] = set()
    for value in filter(None, (*values_with(Trait.NAMES_COLUMNS, options).values(), *remembered)):
        named.update([value, *split_list(value)] if isinstance(value, str) else value)
    return {key(name) for name in named if not name.isdecimal()}


def _form_of(file: File) -> ModuleType:
    if not files.gfile.isdir(file.path):
        start = decoding.read_start(file.path, 2**14).removeprefix(b"\xef\xbb\xbf")
        for pattern, form in _NOT_READ.items():
            message = f"{file.path} is {form}. Save its rows as CSV or JSON Lines. {PLAIN_TABLES}"
            require(not re.match(pattern, start), message)
    return next(form for form in FORMS if form.recognises(file))


def read_table(
    source: Input | Table,
    options: TableOptions,
    labelled: bool = True,
    remembered: Iterable[str] = (),
    tagged: bool | None = False,
    usual_names: Iterable[str] = (),
) -> Table:
    """Reads a whole table. One that is not `labelled` keeps its empty rows, so that predictions line up with it.

    Args:
        remembered: the names of the columns that were read from earlier data.
        tagged: whether it is for a tagger, or None if that is not known yet.
        usual_names: those of the task's columns, by which a header is recognised.
    """
    if isinstance(source, Table):
        return source
    named = _named(options, remembered)
    if isinstance(source, Columns):
        table = json_rows.from_columns(source, labelled, named)
    else:
        file = File(source, options, labelled, named, {*KNOWN_NAMES, *named, *usual_names}, tagged)
        if not files.gfile.isdir(source):
            decoding.require_within_limit(source)
        [table] = _form_of(file).read(file)
    return nested.with_dotted_columns(table)


def read_in_parts(
    source: Input,
    options: TableOptions,
    remembered: Iterable[str] = (),
    tagged: bool = False,
    usual_names: Iterable[str] = (),
) -> Iterator[Table]:
    """Yields the rows that `read_table` gives for prediction. CSV, TSV and JSON Lines come in bounded parts."""
    if isinstance(source, Columns):
        yield read_table(source, options, False, remembered)
        return
    named = _named(options, remembered)
    file = File(source, options, False, named, {*KNOWN_NAMES, *named, *usual_names}, tagged, PART_CHARACTERS)
    tables = map(nested.with_dotted_columns, _form_of(file).read(file))
    start = list(itertools.islice(tables, 2))
    if len(start) == 1:
        yield from start
        return
    # The first part's columns are chosen for all, so it must know what the others hold.
    varying = _varying_columns(start[0], itertools.chain(start, tables))
    for table in _form_of(file).read(file):
        yield dataclasses.replace(nested.with_dotted_columns(table), varying=varying)


def _varying_columns(first: Table, tables: Iterable[Table]) -> set[str]:
    constants = dict(zip(first.names, first.rows[0], strict=True))
    for table in tables:
        for name in constants.keys() & table.names:
            if table.column(table.names.index(name)).count(constants[name]) < len(table.rows):
                del constants[name]
        if not constants:
            break
    return set(first.names) - constants.keys()
