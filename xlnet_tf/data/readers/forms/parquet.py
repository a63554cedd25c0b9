"""Parquet, with the names that Hugging Face stores for integer labels."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from xlnet_tf import files
from xlnet_tf.data.readers.forms import json_rows
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns, class_names
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, require

MAGIC = b"PAR1"
MAX_BYTES = 2**31  # once decompressed


def import_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise XLNetError('Parquet needs pyarrow. Install the `parquet` extra: pip install ".[parquet]".') from None
    return pyarrow


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    pyarrow = import_pyarrow()
    try:
        with files.open_binary(path) as file:
            yield pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise XLNetError(f"{path} is a Parquet file that is cut short or damaged ({error}).") from None


def recognises(file: File) -> bool:
    return file.start == MAGIC


def read(file: File) -> list[Table]:
    with opened(file.path) as parquet:
        size = sum(parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups))
        require(size <= MAX_BYTES, f"{file.path} holds more than 2 GB, which is the limit. Split it.")
        table = parquet.read()
    require(len(table), f"{file.path} has no rows.")
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = Columns(file.path, table.to_pydict(), range(1, len(table) + 1), class_names(features))
    return [json_rows.from_columns(columns, file.labelled, file.named, "Parquet")]
