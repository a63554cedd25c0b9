"""A text in each file, and a folder for each class."""

import os

from xlnet_tf import files
from xlnet_tf.data.readers.decoding import read_text
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.tables import PLAIN_TABLES, Table
from xlnet_tf.errors import XLNetError, listing, require

_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}


def visible_files(folder: str) -> list[str]:
    """All files under a folder, in order, but for hidden ones and what Windows leaves there."""
    found = []
    for name in files.list_folder(folder):
        if not name.startswith(".") and name.lower() not in ("thumbs.db", "desktop.ini", "__macosx"):
            path = os.path.join(folder, name)
            found += visible_files(path) if files.gfile.isdir(path) else [path]
    return found


def _subfolders(folder: str) -> list[str]:
    names = [name for name in files.list_folder(folder) if not name.startswith((".", "__"))]
    return [name for name in names if files.gfile.isdir(os.path.join(folder, name))]


def recognises(file: File) -> bool:
    return files.gfile.isdir(file.path)


def read_classes(path: str, encoding: str | None, classes: list[str]) -> Table:
    """With no classes, the texts have no labels."""
    rows = []
    for name in classes or [""]:
        for file in visible_files(os.path.join(path, name)):
            row = [os.path.relpath(file, path), read_text(file, encoding)]
            rows.append([*row, name] if classes else row)
    require(rows, f"{path} is empty.")
    header, form = (
        (["file", "text", "label"], "a folder for each class") if classes else (["file", "text"], "a text in each file")
    )
    return Table(path, header, rows, [row[0] for row in rows], "file", [form])


def read(file: File) -> list[Table]:
    names = _subfolders(file.path)
    splits = [name for name in names if name.lower() in _SPLITS]
    are_splits = len(splits) == len(names) or any(_subfolders(os.path.join(file.path, name)) for name in splits)
    annotations = [path for path in visible_files(file.path) if path.endswith(".ann")] if file.labelled else []
    require(
        not annotations,
        f"{file.path} has brat's annotations, which are not read. Make a table with a row for each text, and its "
        f"spans in a second column. {PLAIN_TABLES}",
    )
    if file.labelled and splits and are_splits:
        example = os.path.join(file.path, next((x for x in splits if x.lower().startswith("train")), splits[0]))
        raise XLNetError(f"{file.path} holds the splits {listing(splits)}, not classes. Name one, such as {example}.")
    return [read_classes(file.path, file.options.encoding, names)]
