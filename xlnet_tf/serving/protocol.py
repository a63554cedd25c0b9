"""TF Serving's two spellings of a tensor: TensorProto for gRPC, and nested JSON lists for REST."""

import base64
import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from xlnet_tf.config.inference import ServerOptions
from xlnet_tf.data.readers.memory import is_table
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving.padded_rows import padded_rows

DEFAULT_MODEL, GRPC_PORT, REST_PORT = ServerOptions.model_name, ServerOptions.port, ServerOptions.rest_port
DEFAULT_SIGNATURE, LABEL_NAMES = "serving_default", "label_names"
MAX_ROWS = 1024  # in one request
DATA_TYPES = types_pb2.DataType


def map_cells(function: Any, array: np.ndarray) -> np.ndarray:
    result = np.empty(array.size, object)
    result[:] = [function(cell) for cell in array.flat]
    return result.reshape(array.shape)


def readable(array: np.ndarray) -> np.ndarray:
    """Strings as str, not bytes."""
    return map_cells(lambda x: x.decode(errors="replace"), array) if array.dtype == object else array


def _string_from_json(cell: Any) -> bytes:
    if isinstance(cell, dict) and list(cell) == ["b64"]:
        return base64.b64decode(cell["b64"], validate=True)
    if not isinstance(cell, str):
        raise ValueError(f"expected a string, not {str(cell)[:40]}")
    return cell.encode(errors="replace")


def from_json(value: Any, dtype: tf.DType) -> np.ndarray:
    """Raises ValueError or TypeError for lists that are ragged or of the wrong type."""
    cells = np.array(value, object)
    if dtype == tf.string:
        return map_cells(_string_from_json, cells)
    allowed = (bool,) if dtype.is_bool else (int, float) if dtype.is_floating else (int,)
    if any(type(cell) not in allowed for cell in cells.flat):
        raise ValueError(f"expected a rectangular list of {dtype.name}")
    try:
        return cells.astype(dtype.as_numpy_dtype)
    except OverflowError:
        raise ValueError(f"a number does not fit {dtype.name}") from None


def to_reply_proto(array: np.ndarray) -> Any:
    """With the values in `float_val` and its kin, as TF Serving sends them, and not packed in `tensor_content`."""
    proto = tf.make_tensor_proto(array)
    if proto.tensor_content:
        proto.ClearField("tensor_content")
        field = {"f": proto.float_val, "b": proto.bool_val}.get(array.dtype.kind, proto.int_val)
        (proto.int64_val if array.dtype == np.int64 else field).extend(array.ravel().tolist())
    return proto


def as_rows(values: Any, name: str) -> list[Any]:
    """From a list, a Series, an array, a tensor or a generator."""
    require(not isinstance(values, str | bytes), "Each input is a list: put the one text in a list.")
    require(not is_table(values), f"{name} is a table, where one of its columns is needed.")
    require(isinstance(values, Iterable), f"{name} must have a value for each row, but is a {type(values).__name__}.")
    return readable(values.numpy()).tolist() if tf.is_tensor(values) else list(values)


def checked_inputs(given: dict[str, Any], wanted: set[str]) -> dict[str, list[Any]]:
    """A caller's inputs. One named `X_count`, which says how much of each row of `Xs` is real, may be left out."""
    inputs = {name: as_rows(values, name) for name, values in given.items()}
    for name in wanted - set(inputs):
        if name.endswith("_count") and (counted := name.removesuffix("_count") + "s") in inputs:
            inputs = inputs | {name: [len(row) for row in inputs[counted]]}
    require(set(inputs) == wanted, f"The model takes {listing(sorted(wanted))}, not {listing(inputs) or 'nothing'}.")
    require(len(set(map(len, inputs.values()))) == 1, "The inputs must be lists of equal length.")
    return inputs


def from_lists(values: Sequence[Any], dtype: tf.DType, name: str, first_row: int = 0) -> np.ndarray:
    """Rows of unequal length are padded on the right."""
    rows = [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in values]
    if rows and all(isinstance(row, list | tuple) for row in rows):
        width = max(map(len, rows))
        padding = "" if dtype == tf.string else 0
        rows = [list(row) + [padding] * (width - len(row)) for row in rows]
    try:
        return from_json(rows, dtype)
    except (ValueError, TypeError) as error:
        where = next((f"{name}, row {n}" for n, row in enumerate(rows, first_row) if not _fits(row, dtype)), name)
        raise XLNetError(f"{where} has the wrong type: {error}.") from None


def as_arrays(
    columns: dict[str, list[Any]], specs: dict[str, tf.TensorSpec], first_row: int = 0
) -> dict[str, np.ndarray]:
    """Returns a signature's inputs, each with the type and the number of axes that its spec has."""
    arrays = {}
    for name, spec in specs.items():
        array = from_lists(columns[name], spec.dtype, name, first_row)
        if not len(array):
            array = array.reshape([0] * (spec.shape.rank or 1))
        values = "texts" if spec.dtype == tf.string else "numbers"
        each = f"a list of {values}" if spec.shape.rank == 2 else "one value"
        require(spec.shape.rank in (None, array.ndim), f"{name} must hold {each} for each row.")
        arrays[name] = array
    return arrays


def _fits(row: Any, dtype: tf.DType) -> bool:
    try:
        from_json(row, dtype)
    except (ValueError, TypeError):
        return False
    return True


def joined(batches: Iterable[dict[str, np.ndarray]]) -> dict[str, Any]:
    """Where `count` says how much of each row is real, as a tagger's does, the padding is dropped as it comes."""
    parts = collections.defaultdict(list)
    ragged = set()
    for batch in batches:
        for name, values in batch.items():
            if "count" in batch and values.ndim == 2:
                ragged.add(name)
                values = values[np.arange(values.shape[1]) < batch["count"][:, None]]
            parts[name].append(values)
    whole = {name: readable(_stack(parts[name])) for name in sorted(parts)}
    return {name: padded_rows(x, whole["count"]) if name in ragged else x for name, x in whole.items()}


def _stack(parts: list[np.ndarray]) -> np.ndarray:
    """Joins batches, padding those that are narrower."""
    shape = np.max([part.shape for part in parts], axis=0)
    blank = b"" if parts[0].dtype == object else 0
    whole, done = np.full((sum(map(len, parts)), *shape[1:]), blank, parts[0].dtype), 0
    for part in parts:
        whole[(slice(done, done + len(part)), *map(slice, part.shape[1:]))] = part
        done += len(part)
    return whole
