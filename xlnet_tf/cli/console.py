"""What the commands print. Messages and progress go to stderr, and results to stdout."""

import json
import logging
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from xlnet_tf.display import Terminal, number, printable
from xlnet_tf.errors import SETTING


def _for_a_shell(value: str) -> str:
    return shlex.quote(value.removeprefix('"').removesuffix('"'))


def as_flags(message: str) -> str:
    """Spells the settings that a message names as flags."""

    def flag(match: re.Match) -> str:
        name, value = match.groups()
        if value == "False":
            return f"--no{name}"
        return f"--{name}" if value in ("", "True") else f"--{name}={_for_a_shell(value)}"

    return SETTING.sub(flag, message)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.ERROR: "Error: ", logging.WARNING: "Warning: "}.get(record.levelno, "")
        print(prefix + printable(as_flags(record.getMessage())), file=sys.stderr)


def show_messages() -> None:
    logger = logging.getLogger("xlnet_tf")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


class _CommandTerminal(Terminal):
    def verdict(self, text: str, is_bad: bool) -> None:
        super().verdict(as_flags(text), is_bad)

    def results(self, results: Mapping[str, Any], notes: Mapping[str, str], in_words: Sequence[Sequence[Any]]) -> None:
        """A pipe gets the keys of eval_results.json, since a program may be reading it."""
        if self.output.isatty():
            super().results(results, notes, in_words)
            return
        for name, value in results.items():
            note = f"  ({notes[name]})" if name in notes else ""
            print(printable(f"{name} = {number(value)}{note}"), file=self.output)


def terminal() -> Terminal:
    return _CommandTerminal(sys.stdout)


def show_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False)
    print(re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text))
