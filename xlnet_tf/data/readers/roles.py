"""The roles that a table's columns can have. Each reader declares its own, and `resolver` gives them out."""

import enum
import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from xlnet_tf.data.readers import kinds
from xlnet_tf.data.readers.tables import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, WEAKER_LABEL_NAMES, Table

Reading = list[int]  # the columns that fill one role together


class Unnamed(enum.Enum):
    """What becomes of a column that fits a role, but has none of its usual names."""

    IS_TAKEN = "It gets the role, if it is the only such column."
    IS_ASKED_ABOUT = "The run stops, and offers it."
    IS_LEFT_OUT = "It is offered only in a stop for another role."


@dataclass(frozen=True, kw_only=True, eq=False)
class Role:
    name: str  # which a model stores the column's name under
    noun: str  # for messages
    settings: tuple[str, ...] = ()  # those of `TableOptions` that name its column

    # How its column is recognised
    usual_names: tuple[Collection[str], ...] = ()  # in ranks. Below the first, the cells must fit too
    find: Callable[[Table], list[Reading]] | None = None  # in place of those, where no list of names would do
    pair_names: Collection[tuple[str, str]] = ()  # the usual names of it and of "text_pair", where both are there
    leading_names: tuple[str, ...] = ()  # of the columns that are joined in front of it, as an instruction is
    fits: Callable[[Table, int], bool] = kinds.is_text
    unnamed: Unnamed = Unnamed.IS_TAKEN

    # What it takes
    is_needed: bool = True
    is_gold: bool = False  # it is what the model learns to give, so it is not looked for in rows to predict
    takes_several: bool = True  # columns: as the parts of one text, or as a list
    takes_objects: bool = False  # a column of JSON objects, in place of one of its dotted parts


def header_names(roles: Iterable[Role], ranks: int | None = None) -> set[str]:
    """Returns the names that show a row to be the header of a table for these roles."""
    return set(itertools.chain(*(rank for role in roles for rank in role.usual_names[:ranks])))


TEXT = Role(
    name="text", noun="text", settings=("text_column",), usual_names=(TEXT_NAMES | {"text_a"},), pair_names=PAIR_NAMES
)
SECOND_TEXT = Role(
    name="text_pair", noun="second text", settings=("text_pair_column",), is_needed=False, unnamed=Unnamed.IS_LEFT_OUT
)
LABEL = Role(
    name="label",
    noun="label",
    settings=("label_column",),
    usual_names=(LABEL_NAMES, WEAKER_LABEL_NAMES),
    fits=kinds.is_label,
    is_gold=True,
    takes_several=False,
)
