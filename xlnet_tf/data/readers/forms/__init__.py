"""The forms that people keep tables in. Each is a module that recognises its files, and reads one into a Table."""

from collections.abc import Iterable

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.forms import conll, delimited, fasttext, folders, json_rows, parquet, workbook
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns, Input
from xlnet_tf.data.readers.tables import KNOWN_NAMES, Table, key

# The first that recognises a file reads it. The last takes any text.
FORMS = (folders, parquet, workbook, json_rows, fasttext, conll, delimited)


def read_table(
    source: Input | Table,
    options: TableOptions,
    labelled: bool = True,
    names: Iterable[str] = (),
    tagged: bool | None = False,
) -> Table:
    """`names` are more names that mark a header. `tagged` says whether it is for a tagger; None is not known yet."""
    if isinstance(source, Table):
        return source
    if isinstance(source, Columns):
        return json_rows.from_columns(source, labelled)
    named = (options.text_column, options.text_pair_column, options.label_column, *names)
    known = KNOWN_NAMES | {key(name) for name in named if name and not name.isdecimal()}
    file = File(source, options, labelled, known, tagged)
    return next(form for form in FORMS if form.recognises(file)).read(file)
