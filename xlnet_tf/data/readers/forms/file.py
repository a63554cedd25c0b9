"""A file as the forms see it."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import decoding
from xlnet_tf.errors import require

T = TypeVar("T")
_BLOCK = 2**18  # characters


def in_parts(items: Iterable[T], size_of: Callable[[T], int], most: float) -> Iterator[list[T]]:
    """Yields the items in lists, each of which ends once it has reached that size."""
    part = []
    size = 0
    for item in items:
        part.append(item)
        size += size_of(item) + 32  # an empty row takes memory too
        if size >= most:
            yield part
            part = []
            size = 0
    if part:
        yield part


@dataclass
class File:
    path: str
    options: TableOptions
    labelled: bool
    named: set[str]  # the columns that the user or the model names
    names: set[str]  # those, and all others that mark a header
    tagged: bool | None  # whether it is for a tagger, if that is known
    part_size: float = math.inf  # the characters in one table, for a form that can be read a part at a time

    @property
    def suffix(self) -> str:
        return decoding.suffix(self.path)

    @functools.cached_property
    def start(self) -> bytes:
        return decoding.read_start(self.path, 4)

    @functools.cached_property
    def _codec(self) -> str:
        return self.options.encoding or decoding.encoding_of(self.path)

    @property
    def encoding(self) -> str:
        return decoding.encoding_name(self._codec)

    def blocks(self) -> Iterator[str]:
        """Yields the text, some whole lines at a time. On Windows, Python's csv may have doubled each CR."""
        with decoding.open_text(self.path, self._codec, newline="\n") as stream:
            while block := stream.read(_BLOCK) + stream.readline():
                yield block.replace("\r\r\n", "\r\n").lstrip("\ufeff").rstrip("\x1a")

    def lines(self) -> Iterator[str]:
        """Yields each line with its end, which is CR, LF or both."""
        return itertools.chain.from_iterable(io.StringIO(block, newline="") for block in self.blocks())

    def text(self) -> str:
        decoding.require_within_limit(self.path)
        return "".join(self.blocks())

    @functools.cached_property
    def sample(self) -> str:
        """The first lines."""
        sample = next((block for block in self.blocks() if block.strip()), "")
        require(sample, f"{self.path} is empty.")
        return sample

    @functools.cached_property
    def first_lines(self) -> list[str]:
        return decoding.split_lines(self.sample.strip())[:1000]
