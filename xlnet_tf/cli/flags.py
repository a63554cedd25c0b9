"""Parsing and showing a command's flags. Each command has its own `FlagValues`, since names repeat."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from absl import flags as absl_flags

from xlnet_tf.cli.console import as_flags
from xlnet_tf.config.fields import Setting
from xlnet_tf.config.schemas import Schema
from xlnet_tf.errors import XLNetError, listing, require

_DEFINE: dict[type, Any] = {
    bool: absl_flags.DEFINE_bool,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    str: absl_flags.DEFINE_string,
    tuple: absl_flags.DEFINE_string,  # which the schema splits
}


class UnknownFlag(XLNetError):
    pass


@dataclass(frozen=True)
class Flags:
    given: dict[str, Any]
    values: dict[str, Any]  # those, and the defaults

    def __getattr__(self, name: str) -> Any:
        return self.values[name]


def _described(setting: Setting, is_chosen: bool) -> str:
    head, text = f"--{setting.name}", as_flags(setting.help)
    if is_chosen:
        setting = setting._replace(default=None)
        text += "" if "default" in text.lower() or "unless" in text.lower() else " The run chooses the default."
    if setting.kind is bool and setting.default is not False:
        head = f"--[no]{setting.name}"
    elif setting.kind is not bool and setting.default is not None:
        head += f"={setting.default}"
    if setting.default is True and "by default" not in text.lower():
        text += " On by default."
    if setting.kind is tuple:
        text += " With commas between."
    if setting.choices:
        text += f" One of: {', '.join(setting.choices)}."
    text = textwrap.fill(text, 110, initial_indent=" " * 32, subsequent_indent=" " * 32)
    return f"  {head:<29} {text.lstrip()}" if len(head) < 30 else f"  {head}\n{text}"


@dataclass(frozen=True)
class Command:
    summary: str
    example: str
    function: str  # "module:function", imported only once the flags are known to be good
    schema: Schema
    argument: str = ""  # the flag that a bare argument sets
    usual: Collection[str] = ()  # the flags that most runs need, where there are too many to show
    chosen: Collection[str] = ()  # those whose default a run chooses, so that the schema's would mislead

    def help(self, program: str, full: bool = False) -> str:
        example = textwrap.indent(self.example.replace("COMMAND", program), "  ")
        lines = [f"{program}: {self.summary}", "", "Example:", example]
        is_short = self.usual and not full
        for title, settings in self.schema.groups.items():
            if shown := [setting for setting in settings if setting.name in self.usual or not is_short]:
                lines += ["", f"{title}:", *(_described(x, x.name in self.chosen) for x in shown)]
        if is_short:
            return "\n".join([*lines, "", f"--helpfull lists all {len(self.schema.settings)} flags."])
        if self.schema.retired:
            names = ", ".join(f"--{setting.name}" for setting in self.schema.retired)
            lines += ["", textwrap.fill(f"Accepted from the 2019 scripts, with no effect: {names}.", 110)]
        return "\n".join([*lines, "", "--flagfile=FILE reads flags from a file, one a line."])

    def parse(self, arguments: list[str], known_only: bool = False) -> Flags:
        values = absl_flags.FlagValues()
        for name, kind, _, help, choices in self.schema.settings.values():
            if choices:
                absl_flags.DEFINE_enum(name, None, choices, help, values)
            else:
                _DEFINE[kind](name, None, help, flag_values=values)
        try:
            rest = values(["", *arguments], known_only=known_only)[1:]
        except absl_flags.UnrecognizedFlagError as error:
            raise UnknownFlag(f"{str(error).rstrip('.?')}. --helpfull lists the flags.") from None
        except absl_flags.Error as error:
            raise XLNetError(str(error)) from None
        if rest and self.argument:
            values[self.argument].parse(rest.pop(0))
        require(
            known_only or not rest,
            f"Unexpected argument {listing(rest[:1])!r}. Flags look like --name=value; quote a pattern that has a *.",
        )
        given = self.schema.checked(values.flag_values_dict())
        return Flags(given, self.schema.defaults | given)
