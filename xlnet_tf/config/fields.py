"""Settings as dataclass fields. The flag and the keyword of each both come from its field."""

import csv
import dataclasses
import enum
import io
import math
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xlnet_tf.errors import XLNetError, listing, require

T = TypeVar("T")
MAX_LENGTH = 16384  # attention over one row this long already takes a gigabyte for each head


class Trait(enum.Enum):
    """How a setting behaves. Its field says so, and the code that acts on a trait finds the names with `names_with`."""

    # In a run that trains on from a fine-tuned model. A task's own settings are inherited without a trait.
    INHERITED = "Once it is given, the model remembers it, and its children keep it unless it is given anew."
    NAMES_COLUMNS = "It names columns of the training file, so a child keeps it only where its file has them."
    ABOUT_THE_ROWS = "It holds whatever the rows are used for, so even a child for another job keeps it."
    FROM_THE_DATA = "The training data decides it, so a child works it out again even if it was given."
    ABOUT_THE_LABELS = "A child keeps it only while the labels stay the same."

    # In a resumed run. A task's own settings are all fixed, unless they are free.
    FREE = "Training does not read it, so it may change."
    FIXED = "It must not change."
    SCHEDULE = "It may change while the run is unfinished, and the run says so."
    BEGUN_WITH = "It keeps the value that the run began with, whatever a rule would choose by now."

    # In any run.
    NOT_COMPILED_IN = "The compiled step reads it from a variable, or not at all."
    ONLY_FOR_TRAINING = "It has no effect in a run that does not train."
    ASKS_FOR_EVALUATION = "Giving it makes `fine_tune` evaluate."


def setting(
    default: Any,
    help: str = "",
    *traits: Trait,
    choices: Collection[str] = (),
    least: int | None = None,
    most: int | None = None,
    tuned_by: str = "",
) -> Any:
    """Returns a dataclass field with its checks and its traits. Users can set a field that has `help`.

    A field with `tuned_by` is fitted on the evaluation rows after training, when the setting of that name asks for it.
    """
    if tuned_by:
        traits += (Trait.FREE,)
    checks = {"choices": tuple(choices), "least": least, "most": most}
    return dataclasses.field(default=default, metadata={"help": help, "traits": traits, "tuned_by": tuned_by} | checks)


def field_names(settings: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(settings)]


def names_with(trait: Trait, *sections: Any) -> list[str]:
    """Returns the names of the settings in these dataclasses that have the trait."""
    names = []
    for section in sections:
        for field in dataclasses.fields(section):
            if trait in field.metadata.get("traits", ()):
                names.append(field.name)
    return names


def values_with(trait: Trait, section: Any) -> dict[str, Any]:
    return {name: getattr(section, name) for name in names_with(trait, section)}


def tuned_settings(settings: Any) -> dict[str, str]:
    """Maps each setting that can be tuned to the one that asks for that. A tuned value suits one set of weights."""
    return {x.name: x.metadata["tuned_by"] for x in dataclasses.fields(settings) if x.metadata.get("tuned_by")}


def split_list(text: str) -> list[str]:
    """A list as a flag spells it: with commas between, and quotes around an item that holds one."""
    rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    return [item.strip() for row in rows for item in row]


def join_list(items: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(items)
    return text.getvalue().removesuffix("\r\n")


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
            found[field.name] = Setting(
                field.name, typing.get_origin(kind) or kind, default, help, field.metadata["choices"]
            )
    return [found[name] for name in names or found]


def with_defaults(settings: list[Setting], **defaults: Any) -> list[Setting]:
    return [x._replace(default=defaults.get(x.name, x.default)) for x in settings]


def without_defaults(settings: list[Setting]) -> list[Setting]:
    """For settings that are otherwise taken from the starting model or from the data."""
    return [x._replace(default=None) for x in settings]
