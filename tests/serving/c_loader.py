"""Runs an export through TensorFlow's C API, which takes the C++ loader's path as TF Serving does.

Usage: c_loader.py REQUESTS.pkl RESULTS.pkl. Imports neither TensorFlow's Python side, nor Keras, nor xlnet_tf.
"""

import ctypes as c
import importlib.util
import pickle
import sys
from pathlib import Path

import numpy as np

P = c.c_void_p
TYPES = {1: np.float32, 3: np.int32, 9: np.int64, 10: np.bool_}
STRING = 7


class Output(c.Structure):
    _fields_ = (("operation", P), ("index", c.c_int))


def home(package):
    return Path(importlib.util.find_spec(package).origin).parent


LIBRARIES = [c.CDLL(home("tensorflow") / f"libtensorflow_{x}.so.2", c.RTLD_GLOBAL) for x in ("framework", "cc")]


def call(name, *arguments, returns=P):
    function = next(getattr(library, name) for library in LIBRARIES if hasattr(library, name))
    function.restype = returns
    result = function(*arguments)
    return P(result) if returns is P else result


STATUS = call("TF_NewStatus")


def checked(name, *arguments):
    result = call(name, *arguments, STATUS)
    assert not call("TF_GetCode", STATUS, returns=c.c_int), call("TF_Message", STATUS, returns=c.c_char_p)
    return result


def to_tensor(array):
    kind, size = (STRING, 24) if array.dtype == object else (3, 4)
    shape = (c.c_int64 * array.ndim)(*array.shape)
    tensor = call("TF_AllocateTensor", kind, shape, array.ndim, c.c_size_t(size * array.size))
    data = call("TF_TensorData", tensor).value
    for n, cell in enumerate(array.flat if kind == STRING else ()):
        call("TF_StringInit", P(data + size * n))
        call("TF_StringCopy", P(data + size * n), cell, c.c_size_t(len(cell)))
    if kind != STRING and array.size:
        c.memmove(data, array.astype(np.int32).tobytes(), size * array.size)
    return tensor


def from_tensor(tensor):
    shape = [call("TF_Dim", tensor, n, returns=c.c_int64) for n in range(call("TF_NumDims", tensor, returns=c.c_int))]
    kind, data = call("TF_TensorType", tensor, returns=c.c_int), call("TF_TensorData", tensor).value
    if kind != STRING:
        size = call("TF_TensorByteSize", tensor, returns=c.c_size_t)
        return np.frombuffer(c.string_at(data, size) if size else b"", TYPES[kind]).reshape(shape)
    cells = (P(data + 24 * n) for n in range(int(np.prod(shape))))
    texts = [
        c.string_at(call("TF_StringGetDataPointer", x), call("TF_StringGetSize", x, returns=c.c_size_t)) for x in cells
    ]
    return np.array(texts, object).reshape(shape)


def main():
    folder, text_ops, requests = pickle.loads(Path(sys.argv[1]).read_bytes())
    if text_ops:
        checked("TF_LoadLibrary", bytes(home("tensorflow_text") / "python/ops/_sentencepiece_tokenizer.so"))
    graph, tags = call("TF_NewGraph"), (c.c_char_p * 1)(b"serve")
    session = checked(
        "TF_LoadSessionFromSavedModel", call("TF_NewSessionOptions"), None, folder.encode(), tags, 1, graph, None
    )

    def ends(names):
        parts = (name.rpartition(":") for name in names)
        return (Output * len(names))(
            *(Output(call("TF_GraphOperationByName", graph, x.encode()), int(n)) for x, _, n in parts)
        )

    results = []
    for feeds, fetches in requests:
        values, found = (P * len(feeds))(*map(to_tensor, feeds.values())), (P * len(fetches))()
        checked(
            "TF_SessionRun",
            session,
            None,
            ends(feeds),
            values,
            len(feeds),
            ends(fetches.values()),
            found,
            len(fetches),
            None,
            0,
            None,
        )
        results.append({name: from_tensor(P(tensor)) for name, tensor in zip(fetches, found, strict=True)})
    assert not {"keras", "xlnet_tf", "tensorflow"} & set(sys.modules)
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
