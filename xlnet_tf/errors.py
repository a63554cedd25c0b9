"""The one exception that a user's mistake raises."""

from collections.abc import Iterable


class XLNetError(ValueError):
    """A fault in a file or a setting. The message names the cause and, where there is one, the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise XLNetError(message)


def listing(items: Iterable[object], most: int = 8, width: int = 60) -> str:
    """The first few items, for a message."""
    names = [str(item)[:width] for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}" + "s" * (count != 1)
