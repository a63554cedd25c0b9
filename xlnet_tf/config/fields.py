"""Settings as dataclass fields. The flag and the keyword of each both come from its field."""

import dataclasses
import math
import typing
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xlnet_tf.errors import XLNetError, listing, require

T = TypeVar("T")
MAX_LENGTH = 16384  # attention over one row this long already takes a gigabyte for each head


def setting(
    default: Any, help: str = "", *, choices: Collection[str] = (), least: int | None = None, most: int | None = None
) -> Any:
    """A field with its checks. One that has `help` can be set by users."""
    metadata = {"help": help, "choices": tuple(choices), "least": least, "most": most}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field against its declaration."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if choices := field.metadata.get("choices"):
                require(value in choices, f"{name} must be one of {listing(choices)}, not {value!r}.", name)
            if (least := field.metadata.get("least")) is not None:
                valid = isinstance(value, int | float) and least <= value < math.inf
                require(valid, f"{name} must be at least {least}, not {value!r}.", name)
            if (most := field.metadata.get("most")) is not None:
                require(value <= most, f"{name} must be at most {most}, not {value!r}.", name)


def from_mapping(cls: type[T], values: Mapping[str, Any]) -> T:
    """A dataclass from those of `values` that it has a field for. None leaves the default."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    given = {name: value for name, value in values.items() if name in names and value is not None}
    try:
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items()})
    except TypeError as error:
        raise XLNetError(f"A setting has the wrong type: {error}.") from None


class Setting(NamedTuple):
    """A setting as a front end sees it."""

    name: str
    kind: type
    default: Any
    help: str
    choices: tuple[str, ...] = ()


def declared(cls: type, *names: str) -> list[Setting]:
    """Those of a dataclass's fields that users can set; or only the named ones."""
    hints, found = typing.get_type_hints(cls), {}
    for field in dataclasses.fields(cls):
        if help := field.metadata.get("help"):
            kind, *_ = typing.get_args(hints[field.name]) or [hints[field.name]]  # `int | None` is an int
            default = None if field.default == "" else field.default
            found[field.name] = Setting(field.name, kind, default, help, field.metadata["choices"])
    return [found[name] for name in names or found]


def with_defaults(settings: list[Setting], **defaults: Any) -> list[Setting]:
    return [x._replace(default=defaults.get(x.name, x.default)) for x in settings]


def without_defaults(settings: list[Setting]) -> list[Setting]:
    """For settings that are otherwise taken from the starting model or from the data."""
    return [x._replace(default=None) for x in settings]
