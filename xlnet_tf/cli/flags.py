"""Declaring, parsing and showing a command's flags. Each command has its own `FlagValues`, since names repeat."""

import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from absl import flags as absl_flags

from xlnet_tf.errors import XLNetError, listing, require

_PATHS = ("_dir", "_file", "_path", "_glob", "_checkpoint", "_ckpt")


class Flag(NamedTuple):
    """`default` may be a type, for a flag with no default, or a tuple of choices, of which the first is the default."""

    name: str
    default: Any
    help: str

    @property
    def value(self) -> Any:
        return (
            None
            if isinstance(self.default, type)
            else self.default[0]
            if isinstance(self.default, tuple)
            else self.default
        )

    @property
    def kind(self) -> type:
        return (
            self.default
            if isinstance(self.default, type)
            else str
            if isinstance(self.default, tuple)
            else type(self.default)
        )


@dataclass(frozen=True)
class Command:
    summary: str
    example: str
    module: str  # "module" or "module:function", imported only once the flags are known to be good
    groups: dict[str, list[Flag]]
    retired: list[Flag] = field(default_factory=list)  # 2019 flags with no use now. Their help says why
    argument: str = ""  # the flag that a bare argument sets

    def help(self, program: str) -> str:
        lines = [
            f"{program}: {self.summary}",
            "",
            "Example:",
            textwrap.indent(self.example.replace("COMMAND", program), "  "),
        ]
        for title, flags in self.groups.items():
            lines += ["", f"{title}:"]
            for flag in flags:
                if flag.kind is bool:
                    head = f"--[no]{flag.name}" if flag.value is not False else f"--{flag.name}"
                    note = " On by default." * bool(flag.value)
                else:
                    head = f"--{flag.name}" + f"={flag.value}" * (flag.value is not None)
                    note = (
                        f" One of: {', '.join(filter(None, flag.default))}." if isinstance(flag.default, tuple) else ""
                    )
                text = textwrap.fill(flag.help + note, 110, initial_indent=" " * 32, subsequent_indent=" " * 32)
                lines.append(f"  {head:<29} {text.lstrip()}" if len(head) < 30 else f"  {head}\n{text}")
        if self.retired:
            names = ", ".join(f"--{flag.name}" for flag in self.retired)
            lines += ["", textwrap.fill(f"Accepted from the 2019 scripts, with no effect: {names}.", 110)]
        return "\n".join([*lines, "", "--flagfile=FILE reads flags from a file, one a line."])

    def parse(self, arguments: list[str]) -> "Flags":
        values = absl_flags.FlagValues()
        define = {bool: absl_flags.DEFINE_bool, int: absl_flags.DEFINE_integer, float: absl_flags.DEFINE_float}
        for flag in [*(flag for group in self.groups.values() for flag in group), *self.retired]:
            if isinstance(flag.default, tuple):
                absl_flags.DEFINE_enum(flag.name, flag.value, list(filter(None, flag.default)), flag.help, values)
            else:
                definer: Any = define.get(flag.kind, absl_flags.DEFINE_string)
                definer(flag.name, flag.value, flag.help, flag_values=values)
        try:
            rest = values(["", *arguments])[1:]
        except absl_flags.UnrecognizedFlagError as error:
            raise XLNetError(f"{str(error).rstrip('.?')}. --help lists the flags.") from None
        except absl_flags.Error as error:
            raise XLNetError(str(error)) from None
        if rest and self.argument:
            values[self.argument].parse(rest.pop(0))
        require(
            not rest,
            f"Unexpected argument {listing(rest[:1])!r}. Flags look like --name=value; quote a pattern that has a *.",
        )
        parsed = {name: _tidy(name, values[name].value) for name in values}
        return Flags(parsed, {name for name in values if values[name].present and parsed[name] is not None})


def _tidy(name: str, value: Any) -> Any:
    if isinstance(value, str) and name.endswith(_PATHS):
        value = os.path.expanduser(value)
    return None if value == "" and name not in ("text", "text_pair", "context", "filler") else value


class Flags:
    """Parsed values, as attributes. A flag that this command lacks reads as None."""

    def __init__(self, values: dict[str, Any], given: Iterable[str]) -> None:
        self.values = values
        self.given = {name: values[name] for name in given}

    def __getattr__(self, name: str) -> Any:
        return self.values.get(name)

    def set(self, **values: Any) -> None:
        """As if the user had given these."""
        self.values |= values
        self.given |= values

    def default_to(self, **defaults: Any) -> None:
        """Replaces the defaults of flags that the user has left alone."""
        self.values |= defaults | self.given
