"""A corpus shard: blocks of little-endian uint32 entries, each block followed by its CRC-32.

An entry is twice the piece's id, plus one where a sentence starts. A block is checked whenever it is read,
so damage is found without a pass over the whole corpus.
"""

import zlib
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from xlnet_tf import files
from xlnet_tf.errors import require

BLOCK = 4096  # entries; only a shard's last block is shorter
_BLOCK_BYTES = 4 * BLOCK + 4


def write_shard(path: str, chunks: Iterable[np.ndarray]) -> None:
    def write(file: BinaryIO, block: np.ndarray) -> None:
        data = block.astype("<u4").tobytes()
        file.write(data + zlib.crc32(data).to_bytes(4, "little"))

    with files.publishing(path) as staged, open(staged, "wb") as file:
        waiting = np.empty(0, np.uint32)
        for chunk in chunks:
            waiting = np.concatenate([waiting, chunk])
            while len(waiting) >= BLOCK:
                write(file, waiting[:BLOCK])
                waiting = waiting[BLOCK:]
        if len(waiting):
            write(file, waiting)


def token_count(path: str) -> int:
    blocks, rest = divmod(files.gfile.stat(path).length, _BLOCK_BYTES)
    return blocks * BLOCK + max(rest - 4, 0) // 4


def damaged(path: str) -> str:
    return f"The corpus shard {path} is missing or damaged. Delete it, and prepare the same text again."


def read_block(path: str, index: int) -> np.ndarray:
    with files.open_binary(path) as file:
        file.seek(index * _BLOCK_BYTES)
        data = file.read(_BLOCK_BYTES)
    require(len(data) > 4 and zlib.crc32(data[:-4]) == int.from_bytes(data[-4:], "little"), damaged(path))
    return np.frombuffer(data[:-4], "<u4").astype(np.int32)
