"""Reading `pytorch_model.bin` without PyTorch, and without running anything that the file names.

The file is a pickle. Only the few names that rebuild a tensor are allowed, and each maps to a record of ours.
"""

import collections
import functools
import io
import math
import pickle
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.weights.source import Reader

_MAGIC = 0x1950A86A20F9469CFC6C  # opens the layout from before zip files
_DTYPES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
_DAMAGE = (pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class _Storage(NamedTuple):
    key: str
    kind: str
    size: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES[self.kind])


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, path: str) -> None:
        super().__init__(file, encoding="utf-8")
        self.path = path
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return name
        raise XLNetError(
            f"{self.path} asks for {module}.{name}, which no tensor needs and which could run code, so it is refused. "
            "If you trust it, save its state_dict as safetensors with PyTorch."
        )

    def persistent_load(self, identity: Any) -> _Storage:
        _, kind, key, _, size, *view = identity
        require(not any(view), f"{self.path} is from a PyTorch before 0.4. Save it again with a newer one.")
        return self.storages.setdefault(key, _Storage(key, kind, size))


def _open_zip(path: str) -> tuple[Any, Callable[[_Storage], bytes]]:
    with zipfile.ZipFile(path) as archive:
        index = next(name for name in [*archive.namelist(), "/data.pkl"] if name.endswith("/data.pkl"))
        state = _Unpickler(io.BytesIO(archive.read(index)), path).load()

    def read(storage: _Storage) -> bytes:
        with zipfile.ZipFile(path) as archive, archive.open(f"{index.removesuffix('.pkl')}/{storage.key}") as entry:
            return entry.read(storage.size * storage.dtype.itemsize)

    return state, read


def _open_legacy(path: str) -> tuple[Any, Callable[[_Storage], bytes]]:
    """Five pickles, and then each storage as its length and its bytes."""
    with open(path, "rb") as file:
        magic, _, _ = (_Unpickler(file, path).load() for _ in range(3))
        if magic != _MAGIC:
            raise ValueError("not a PyTorch file")
        unpickler = _Unpickler(file, path)
        state, starts = unpickler.load(), {}
        for key in _Unpickler(file, path).load():
            starts[key] = file.tell() + 8
            file.seek(starts[key] + unpickler.storages[key].size * unpickler.storages[key].dtype.itemsize)
        if file.tell() > file.seek(0, io.SEEK_END):
            raise EOFError

    def read(storage: _Storage) -> bytes:
        with open(path, "rb") as file:
            file.seek(starts[storage.key])
            return file.read(storage.size * storage.dtype.itemsize)

    return state, read


def read_tensors(path: str) -> dict[str, Reader]:
    files.refuse_lfs_pointer(path)
    local = files.local_copy(path)

    def guarded(function: Callable, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except XLNetError:
            raise
        except (*_DAMAGE, AttributeError, OverflowError, MemoryError):
            raise XLNetError(f"{path} is cut short or damaged. Copy or download it again.") from None

    with open(local, "rb") as file:
        state, read = guarded(_open_zip if file.read(2) == b"PK" else _open_legacy, local)

    def array(tensor: _Tensor) -> np.ndarray:
        dtype = tensor.storage.dtype
        if math.prod(tensor.shape) > tensor.storage.size:
            raise ValueError("larger than its storage")
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        # This constructor refuses a view that reaches outside its buffer.
        return np.ndarray(tensor.shape, dtype, read(tensor.storage), tensor.offset * dtype.itemsize, strides)

    require(isinstance(state, dict), f"{path} holds no named weights.")
    return {str(name): functools.partial(guarded, array, x) for name, x in state.items() if isinstance(x, _Tensor)}
