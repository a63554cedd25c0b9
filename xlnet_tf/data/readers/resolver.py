"""Gives a task's roles to a table's columns, for every task and every use.

1. A name from the user or from the model wins.
2. A role then takes the one column that has one of its usual names.
3. A role that is still open takes the one column whose cells fit it, if they fit no other open role.
4. Whatever is left in doubt stops the run, with the settings for each reading.

Ids, dates and columns that never vary are not guessed at.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from xlnet_tf.config import TableOptions, Trait
from xlnet_tf.config.fields import values_with
from xlnet_tf.config.reading import NONE
from xlnet_tf.data.readers import doubts, kinds
from xlnet_tf.data.readers.columns import (
    Wanted,
    columns_called,
    find_column,
    group_column,
    listed_names,
    numbered_columns,
    remembered_columns,
)
from xlnet_tf.data.readers.roles import Reading, Role, Unnamed, header_names
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, listing, require

_FOR_ANY_TASK = ("weight_column", "group_column")


def _require_a_role_for_each_setting(roles: Sequence[Role], options: TableOptions) -> None:
    known = list(itertools.chain(*(role.settings for role in roles)))
    own = listing(f"`{role.settings[0]}=`" for role in roles if role.settings)
    for setting, value in values_with(Trait.NAMES_COLUMNS, options).items():
        is_used = setting in (*known, *_FOR_ANY_TASK) or value in (None, (), NONE, (NONE,))
        require(is_used, f"`{setting}=` is for another task. This one's columns are named with {own}.")


def _given_columns(table: Table, role: Role, setting: str, given: str | Sequence[str]) -> Reading:
    names = listed_names(table, given)
    if names == [NONE] and not columns_called(table, NONE):
        require(not role.is_needed, f'`{setting}="none"` leaves out the {role.noun}, which this task needs.')
        return []
    require(len(names) == 1 or role.takes_several, f"`{setting}=` names {len(names)} columns, and this task takes one.")
    return [find_column(table, name, setting) for name in names]


def named_columns(table: Table, role: Role, options: TableOptions, wanted: Wanted) -> Reading | None:
    """Returns the columns that the user or the model names for a role, or None if neither does."""
    earlier = remembered_columns(table, wanted.columns.get(role.name, ""))
    given = [setting for setting in role.settings if getattr(options, setting)]
    if earlier and (wanted.is_later_file or not given):
        return earlier
    if not given:
        return None
    try:
        return _given_columns(table, role, given[0], getattr(options, given[0]))
    except XLNetError:
        if role.is_needed or not wanted.is_later_file:
            raise
        return None


def usual_columns(table: Table, role: Role, rank: int) -> list[int]:
    """Returns the columns that have one of a role's usual names, of that rank."""
    names = role.usual_names[rank]
    objects = [n for n in table.parents if role.takes_objects and key(table.names[n]) in names]
    return objects or table.named(names)


class _Resolver:
    def __init__(self, table: Table, roles: Sequence[Role], options: TableOptions, wanted: Wanted) -> None:
        self.table = table
        self.wanted = wanted
        self.roles = [role for role in roles if wanted.labelled or not role.is_gold]
        self.chosen: dict[str, Reading] = {}
        for role in self.roles:
            if (columns := named_columns(table, role, options, wanted)) is not None:
                self.chosen[role.name] = columns
        self.named = set(self.chosen)
        self.reserved = set(columns_called(table, options.weight_column or ""))
        group = group_column(table, options)
        if group is not None and not kinds.is_text(table, group):  # a query may be a group, and an input too
            self.reserved.add(group)
        for role in set(roles).difference(self.roles):  # rows to predict may still have their labels
            self.reserved.update(table.named(header_names([role], ranks=1)))

    def taken(self) -> list[int]:
        return list(itertools.chain(*self.chosen.values()))

    def free(self) -> list[int]:
        taken = {*self.table.with_parts(self.taken()), *self.reserved}
        return [n for n in range(len(self.table.names)) if n not in taken]

    def plain(self) -> list[int]:
        """Returns the free columns, with those of objects replaced by their parts."""
        return sorted(set(self.free()).difference(self.table.parents))

    def open_roles(self) -> list[Role]:
        return [role for role in self.roles if role.name not in self.chosen]

    def fitting(self, role: Role) -> list[int]:
        return [n for n in self.plain() if kinds.varies(self.table, n) and role.fits(self.table, n)]

    def by_name(self, role: Role) -> tuple[list[Reading], list[Reading]]:
        """Returns the readings that names make sure of. If there are none, also those that they only suggest."""
        table = self.table
        free = set(self.free())
        if role.find:
            return [reading for reading in role.find(table) if free.issuperset(reading)], []
        suggested: list[Reading] = []
        for rank in range(len(role.usual_names)):
            named = [n for n in usual_columns(table, role, rank) if n in free]
            is_enough = rank == 0 or role.unnamed is not Unnamed.IS_TAKEN
            sure = [[n] for n in named if kinds.varies(table, n) and (is_enough or role.fits(table, n))]
            if sure:
                return sure, []
            if not suggested and (role.is_needed or rank == 0):
                suggested = [[n] for n in named]
        return [], suggested

    def take_a_pair(self, role: Role) -> None:
        """Takes two columns with the usual names of a pair, or with one name and two numbers or letters."""
        table = self.table
        pairs = [table.named({first}) + table.named({second}) for first, second in role.pair_names]
        if not any(self.by_name(role)):
            pairs += [pair for pair in numbered_columns(table) if kinds.is_prose(table, pair[0])]
        free = set(self.free()).difference(doubts.option_columns(table))
        for pair in pairs:
            if len(pair) == len({table.keys[n] for n in pair}) == 2 and free.issuperset(pair):
                self.chosen |= {role.name: pair[:1], "text_pair": pair[1:]}
                return

    def take_usual_names(self) -> None:
        for role in sorted(self.open_roles(), key=lambda role: not role.find):  # those may have numbered names too
            if role.pair_names and "text_pair" not in self.chosen:
                self.take_a_pair(role)
            sure, _ = self.by_name(role)
            if len(sure) == 1:
                self.chosen.setdefault(role.name, sure[0])

    def candidates(self, role: Role) -> list[Reading]:
        sure, suggested = self.by_name(role)
        if sure or not self.is_looked_for(role):
            return sure or suggested
        return suggested + [[n] for n in self.fitting(role) if [n] not in suggested]

    def is_looked_for(self, role: Role) -> bool:
        """Whether a column that has none of a role's names may be meant for it."""
        if role.is_needed:
            return True
        is_settled = self.wanted.columns or role.unnamed is Unnamed.IS_LEFT_OUT
        are_all_named = self.named.issuperset(other.name for other in self.roles if other.is_needed)
        return not (is_settled or (are_all_named and role.unnamed is Unnamed.IS_ASKED_ABOUT))

    def doubts(self) -> dict[Role, list[Reading]]:
        """Maps each open role that is needed, or that some column may be meant for, to its candidates."""
        found = {role: self.candidates(role) for role in self.open_roles()}
        return {role: readings for role, readings in found.items() if readings or role.is_needed}

    def take_what_alone_fits(self) -> None:
        doubts = self.doubts()
        for role, readings in doubts.items():
            others = [x for other in doubts if other is not role and other.is_needed for x in doubts[other]]
            may_be_taken = role.unnamed is Unnamed.IS_TAKEN or readings == self.by_name(role)[1]
            if len(readings) == 1 and readings[0] not in others and may_be_taken:
                self.chosen[role.name] = readings[0]
                self.take_what_alone_fits()
                return

    def take_the_rest_in_order(self) -> None:
        """One column that is left fills one role that is left. With no header, several fill theirs in order."""
        table = self.table
        roles = [role for role in self.open_roles() if role.is_needed]
        columns = [n for n in self.plain() if kinds.is_data(table, n) or kinds.is_label(table, n)]
        columns = [n for n in columns if kinds.varies(table, n)] or columns
        are_alike = len({role.fits for role in roles}) == 1 and (len(roles) == 1 or not table.header)
        if are_alike and len(columns) == len(roles) and all(role.unnamed is Unnamed.IS_TAKEN for role in roles):
            self.chosen |= {role.name: [n] for role, n in zip(roles, columns, strict=True)}

    def add_leading_columns(self, role: Role) -> None:
        leading = [n for name in role.leading_names for n in self.table.named({name})]
        self.chosen[role.name][:0] = [n for n in leading if n in self.free() and kinds.varies(self.table, n)]

    def stop(self) -> XLNetError:
        """For a role that nothing fits, any column that is left is offered."""
        offered = {}
        unsure = self.doubts()
        for role in self.open_roles():
            if role in unsure:
                offered[role] = unsure[role] or [[n] for n in self.free()]
            elif "text" not in self.chosen and role.settings and self.fitting(role):
                offered[role] = [[n] for n in self.fitting(role)]
        return doubts.which_columns(self.table, offered, asked=unsure)


def resolve(table: Table, roles: Sequence[Role], options: TableOptions, wanted: Wanted) -> dict[str, Reading]:
    """Returns the columns of each role that has any, by the role's name."""
    _require_a_role_for_each_setting(roles, options)
    resolver = _Resolver(table, roles, options, wanted)
    taken = resolver.taken()
    require(len(set(taken)) == len(taken), f"{table.path}: one column is named for two purposes.")
    if not table.is_later_part:
        resolver.take_usual_names()
        resolver.take_what_alone_fits()
        resolver.take_the_rest_in_order()
        if resolver.doubts():
            raise resolver.stop()
    chosen = {}
    for role in resolver.roles:
        if resolver.chosen.get(role.name):
            if role.name not in resolver.named:
                resolver.add_leading_columns(role)
            chosen[role.name] = resolver.chosen[role.name]
        require(role.name in chosen or not role.is_needed, f"{table.where(0)} and on have no {role.noun}.")
    return chosen


def resolve_texts(table: Table, roles: Sequence[Role], options: TableOptions, wanted: Wanted) -> dict[str, Reading]:
    """As `resolve`, for a task whose input is one text or a pair, and so has no role that a further text could fill."""
    if wanted.pair:
        roles = [_as_needed(role) if role.name == "text_pair" else role for role in roles]
    chosen = resolve(table, roles, options, wanted)
    require(
        wanted.pair is not False or "text_pair" not in chosen,
        f"{table.path} has pairs of texts, but single ones are needed. Name one, with `text_column=`.",
    )
    if not (options.text_column or wanted.columns) and wanted.pair is None:
        resolver = _Resolver(table, roles, options, wanted)
        resolver.chosen = chosen
        doubts.require_no_input_left(table, chosen, resolver.free(), may_pair=len(roles) > 2)
    return chosen


def _as_needed(role: Role) -> Role:
    return dataclasses.replace(role, is_needed=True, unnamed=Unnamed.IS_TAKEN)
