"""The forms that people keep tables in. Each is a module that recognises its files, and reads one into a Table."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import split_list
from xlnet_tf.data.readers import decoding, nested
from xlnet_tf.data.readers.forms import conll, delimited, fasttext, folders, json_rows, parquet, parts, workbook
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns, Input
from xlnet_tf.data.readers.tables import KNOWN_NAMES, Table, key
from xlnet_tf.errors import require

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


def _file(path: str, options: TableOptions, labelled: bool, names: Iterable[str], tagged: bool | None) -> File:
    named = filter(None, (options.text_column, options.text_pair_column, options.label_column, *names))
    given = {key(name) for names in named for name in (names, *split_list(names)) if not name.isdecimal()}
    if not files.gfile.isdir(path):
        start = decoding.read_start(path, 2**14).removeprefix(b"\xef\xbb\xbf")
        for pattern, form in _NOT_READ.items():
            require(not re.match(pattern, start), f"{path} is {form}. Save its rows as CSV or JSON Lines.")
    return File(path, options, labelled, KNOWN_NAMES | given, tagged)


def read_table(
    source: Input | Table,
    options: TableOptions,
    labelled: bool = True,
    names: Iterable[str] = (),
    tagged: bool | None = False,
) -> Table:
    """`names` are more names that mark a header. `tagged` says whether it is for a tagger; None is not known yet.

    A table that is not `labelled` keeps its empty rows, so that predictions line up with it.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, Columns):
        table = json_rows.from_columns(source, labelled)
    else:
        file = _file(source, options, labelled, names, tagged)
        table = next(form for form in FORMS if form.recognises(file)).read(file)
    nested.add_dotted_columns(table)
    return table


def read_in_parts(source: Input, options: TableOptions, names: Iterable[str], tagged: bool) -> Iterator[Input | Table]:
    """For prediction. A large file with a row on each line comes as tables of a bounded size; any other, as it is."""
    if isinstance(source, str) and not files.gfile.isdir(source) and parts.is_large(source):
        file = _file(source, options, False, names, tagged)
        if not any(form.recognises(file) for form in (parquet, workbook)):
            with decoding.open_text(source, options.encoding) as stream:
                sample = dataclasses.replace(file, part=stream.read(2**18))
            form = next(form for form in FORMS if form.recognises(sample))
            if form is delimited or (form is json_rows and parts.are_json_lines(sample)):
                for table in (parts.of_delimited if form is delimited else parts.of_json_lines)(sample):
                    nested.add_dotted_columns(table)
                    yield table
                return
    yield source
