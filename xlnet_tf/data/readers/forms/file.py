"""A file as the forms see it."""

import functools
from dataclasses import dataclass

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import decoding
from xlnet_tf.errors import require


@dataclass
class File:
    path: str
    options: TableOptions
    labelled: bool
    names: set[str]  # those that mark a header
    tagged: bool | None  # whether it is for a tagger, if that is known
    part: str | None = None  # where the file is read a part at a time: the text of one
    first_line: int = 1

    @property
    def is_part(self) -> bool:
        return self.part is not None

    @property
    def suffix(self) -> str:
        return decoding.suffix(self.path)

    @functools.cached_property
    def start(self) -> bytes:
        return decoding.read_start(self.path, 4)

    @functools.cached_property
    def _decoded(self) -> tuple[str, str]:
        if self.part is not None:
            return self.part, "in parts"
        text, encoding = decoding.decode(self.path, decoding.read_unzipped(self.path), self.options.encoding)
        require(text and not text.isspace(), f"{self.path} is empty.")
        return text, encoding

    @property
    def text(self) -> str:
        return self._decoded[0]

    @property
    def encoding(self) -> str:
        return self._decoded[1]

    @functools.cached_property
    def first_lines(self) -> list[str]:
        lines = decoding.split_lines(self.text[:20000].strip())
        return lines[:-1] if len(self.text) > 20000 and len(lines) > 1 else lines  # the last may be cut
