"""The one exception that a user's mistake raises.

A message names a setting as Python does, between backticks: `seed=`, `strategy="single"`, `header=False`. The command
line spells these as flags.
"""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator

SETTING = re.compile(r"`([a-z][a-z_0-9]*)=([^`\n]*)`")


class XLNetError(ValueError):
    """A fault in a file or a setting. The message names the cause and, where there is one, the remedy."""

    def __init__(self, message: str = "", *settings: str) -> None:
        super().__init__(message)
        self.settings = (*settings, *(name for name, _ in SETTING.findall(str(message))))  # those that it is about


def require(condition: object, message: str, *settings: str) -> None:
    if not condition:
        raise XLNetError(message, *settings)


def listing(items: Iterable[object], most: int = 8, width: int = 60) -> str:
    """The first few items, for a message."""
    names = [str(item)[:width] for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@contextlib.contextmanager
def quietly(logger: str) -> Iterator[None]:
    """Keeps the messages of this part of the package out of the log."""
    quiet = logging.getLogger(logger)
    level = quiet.level
    quiet.setLevel(logging.ERROR)
    try:
        yield
    finally:
        quiet.setLevel(level)
