"""Texts as hashes, which is how a model's lineage remembers them."""

import base64
import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np

from xlnet_tf.data.readers.records import Records

_BYTES = 6  # among a million seen texts, one new text in 300 million passes for seen


def _hash(cells: Iterable[str | list[str]]) -> bytes:
    """Stored models depend on this normalisation. It drops case, spacing and the Unicode form."""
    texts = (cell if isinstance(cell, str) else " ".join(cell) for cell in cells)
    folded = (unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()) for text in texts)
    joined = "\n".join("".join(text.split()) for text in folded)
    return hashlib.blake2b(joined.encode(errors="replace"), digest_size=_BYTES).digest()


def _numbers(data: bytes) -> np.ndarray:
    digits = np.frombuffer(data, np.uint8).reshape(-1, _BYTES)
    return np.pad(digits, [(0, 0), (0, 8 - _BYTES)]).view("<i8")[:, 0]


def hashes(records: Records) -> np.ndarray:
    """A number for each row's texts."""
    columns = [cells for name, cells in records.inputs.items() if name != "negative"]
    return _numbers(b"".join(map(_hash, zip(*columns, strict=True))))


def encode(numbers: np.ndarray) -> str:
    digits = np.unique(numbers).astype("<i8")[:, None].view(np.uint8)
    return base64.b64encode(digits[:, :_BYTES].tobytes()).decode()


def decode(text: str) -> np.ndarray:
    return _numbers(base64.b64decode(text))
