"""Which of a table's columns are the texts and the labels, and whether any that is left out should not be."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers import tables
from xlnet_tf.data.readers.cells import is_flat_list
from xlnet_tf.data.readers.labels import as_label
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, listing, require

OPTION = re.compile(r"(option|choice|ending|answer|选项)_?([a-z]|\d+)|options|choices|endings|选项|[a-h]")
_INPUT = re.compile(
    r"(instruction|system|prompt|input|context|passage|question|query|premise|hypothesis|claim|evidence|aspect|answer"
    r"|reply|response|sent|sentence|text|text_pair)_?[12ab]?"
)
_ROLES = {"text": "text", "text_pair": "second text", "label": "label", "option": "options"}


class Wanted(NamedTuple):
    """What a reader should find."""

    labelled: bool
    pair: bool | None = None  # whether there must be two texts; None takes what the data has
    columns: Mapping[str, str] = MappingProxyType({})  # the name that each role's column had in earlier data
    labels: Sequence[str] = ()  # the classes, where earlier data has settled them
    label_names: Sequence[str] = ()  # what that data's integers were called
    skipped: Sequence[str] = ()  # and the labels that marked its rows as having none


def find_column(table: Table, name: str, flag: str) -> int:
    """By name, or by number counted from 1."""
    matches = [n for n, title in enumerate(table.names) if title == name]
    matches = matches or [n for n, title in enumerate(table.names) if key(title) == key(name)]
    require(len(matches) < 2, f"{table.path} has {len(matches)} columns named {name!r}. Give `{flag}=` a number.")
    if not matches and name.isdecimal() and 1 <= int(name) <= len(table.names):
        return int(name) - 1
    hint = "" if table.header else " If its first row names them, pass `header=True`."
    require(
        matches,
        f"{table.path} has no column {name!r} (`{flag}=`). Its columns, counted from 1: {listing(table.names, 20)}."
        + hint,
    )
    return matches[0]


def earlier_columns(table: Table, wanted: Wanted, role: str) -> list[str]:
    """The names of the several columns that had this role in earlier data, if this table has them all."""
    names = split_list(wanted.columns.get(role, ""))
    return names if set(map(key, names)) <= set(map(key, table.names)) else []


def joined_column(table: Table, names: Sequence[str]) -> int:
    """One text from several columns, with an empty line between their parts."""
    parts = [table.texts(find_column(table, name, "text_column")) for name in names]
    return table.add(join_list(names), ["\n\n".join(filter(str.strip, cells)) for cells in zip(*parts, strict=True)])


def _joined_parts(table: Table, options: TableOptions) -> list[int]:
    """The columns that the user joins into a text. As a label, such a column would give the model its answer."""
    parts = []
    for given in (options.text_column, options.text_pair_column):
        names = split_list(given or "")
        if len(names) > 1 and key(given or "") not in map(key, table.names[: table.saved_width]):
            with contextlib.suppress(XLNetError):  # a later file may have the text under another name
                parts += [find_column(table, name, "text_column") for name in names]
    return parts


def pick_column(
    table: Table, role: str, options: TableOptions, wanted: Wanted, usual: Sequence[str] = ()
) -> int | None:
    """The column that had this role in earlier data; else the one that its setting names; else one of a usual name."""
    keys = list(map(key, table.names))
    earlier = key(wanted.columns.get(role, ""))
    if table.header and keys.count(earlier) == 1:
        return keys.index(earlier)
    given = getattr(options, f"{role}_column")
    several = earlier_columns(table, wanted, role) or split_list(given or "")
    if len(several) > 1 and role != "label" and key(given or "") not in keys:
        return joined_column(table, several)
    if given:
        return find_column(table, given, f"{role}_column")
    parts = _joined_parts(table, options)
    found = [n for name in usual for n in table.named({name}) if n not in parts]
    return min(found, key=lambda n: n >= table.saved_width, default=None)


def require_columns(table: Table, found: Mapping[str, Any], candidates: Mapping[str, list[int]] | None = None) -> None:
    """Names every role that has no column, and the setting for it only where a column is left to name."""
    missing = [role for role, column in found.items() if column is None]
    if not missing:
        return
    columns = f"Its columns: {listing(table.names, 20)}."
    if len(table.names) < len(found):
        lacking = "texts" if "text" in missing else f"{_ROLES[missing[-1]].removesuffix('s')}s"
        raise XLNetError(f"{table.path} has no column of {lacking}. {columns}")
    questions = []
    for role in missing:
        setting = "option_columns" if role == "option" else f"{role}_column"
        choices = [table.names[n] for n in (candidates or {}).get(role, ())]
        hint = f" (perhaps {' or '.join(choices[:8])})" if choices else ""
        questions.append(f"Which column holds the {_ROLES[role]}? Name it with `{setting}=`{hint}.")
    raise XLNetError(f"{table.path}: {' '.join(questions)} {columns}")


def _sample(table: Table, column: int) -> list[Any]:
    return [row[column] for row in table.rows[:: max(1, len(table.rows) // 2000)]]


def _is_prose(cells: list[Any]) -> bool:
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    return sum(bool(re.search(r"\S\s+\S+\s+\S|[\u2e80-\u9fff]{6}", text)) for text in texts) * 2 > len(texts)


def _looks(table: Table, column: int) -> str:
    """What a column seems to hold: "text", "label", "number" or "other"."""
    if column in table.named({"id"}):
        return "other"
    sample = _sample(table, column)
    if any(cell and not isinstance(cell, str) for cell in sample):
        are_labels = all(isinstance(label, str) or is_flat_list(label) for label in map(as_label, sample))
        return "label" if are_labels and any(map(as_label, sample)) else "other"
    cells = [cell.strip() for cell in sample if cell and cell.strip()]
    distinct = len(set(map(key, cells)))
    is_stray = bool(table.header and not table.header[column]) and 2 * len(cells) < len(sample)
    if not cells or is_stray:
        return "other"
    if all(map(tables.is_number, cells)):
        counts_up = distinct == len(cells) > 2 and all(cell.isdecimal() for cell in cells)
        if counts_up:
            return "other"
        return "label" if distinct * 2 <= len(cells) else "number"
    wordy = sum(bool(re.search(r"\S\s+\S|[\u2e80-\u9fff]{4}", cell)) for cell in cells) * 2 > len(cells)
    if wordy and (distinct * 2 > len(cells) or sum(map(len, cells)) > 25 * len(cells)):
        return "text"
    return "label" if distinct < len(cells) or len(cells) < 5 else "other"


def group_column(table: Table, options: TableOptions) -> int | None:
    """None where the table lacks it, as one to evaluate or to predict may."""
    with contextlib.suppress(XLNetError):
        return find_column(table, options.group_column, "group_column") if options.group_column else None
    return None


def option_columns(table: Table) -> list[int]:
    """In the order of their letters or numbers, wherever they stand."""
    names = [key(name).removesuffix(".text").rpartition(".")[2] for name in table.names]  # as in ARC's choices.text
    found = [n for n, name in enumerate(names) if OPTION.fullmatch(name) and n not in table.parents]
    return sorted(found, key=lambda n: (len(names[n]), names[n]))


def _pair(table: Table, free: list[int]) -> tuple[int, int] | None:
    """Two columns with the usual names of a pair, or with one name and two numbers or letters."""
    keys = {table.keys[n]: n for n in free if table.keys.count(table.keys[n]) == 1}
    may_be_numbered = table.header and not keys.keys() & tables.TEXT_NAMES
    numbered = [
        (name, name[:-1] + second)
        for name in keys
        for first, second in ("12", "ab", "01")
        if may_be_numbered and name[1:].endswith(first) and name[:-1] + chr(ord(second) + 1) not in keys
        if not OPTION.fullmatch(name) and _is_prose(_sample(table, keys[name]))
    ]
    return next(((keys[a], keys[b]) for a, b in (*tables.PAIR_NAMES, *numbered) if a in keys and b in keys), None)


def require_no_input_left(
    table: Table, chosen: Mapping[str, int], others: list[int], is_plain: bool, may_pair: bool = True
) -> None:
    """For columns that were guessed. Beside a plainly named text, only a name can mark another as part of it."""

    def may_be_input(column: int) -> bool:
        cells = [cell for cell in _sample(table, column) if isinstance(cell, str) and cell.strip()]
        if all(map(tables.is_number, cells)) or cells == _sample(table, chosen["text"]):
            return False
        is_filled = 2 * len(cells) >= len(_sample(table, column))
        return bool(_INPUT.fullmatch(table.keys[column])) or (not is_plain and is_filled and _is_prose(cells))

    text = table.names[chosen["text"]]
    options = [table.names[n] for n in option_columns(table) if n in others and _looks(table, n) != "number"]
    left = [table.names[n] for n in others if may_be_input(n)]
    alone = " ".join(f'`{role}_column="{table.names[n]}"`' for role, n in chosen.items() if role != "label")
    if may_pair and len(options) > 1 - any(map(is_flat_list, table.rows[0])) and max(map(len, options)) > 1:
        raise XLNetError(
            f'{table.path} seems to have options, in {listing(options)}. To choose among them, pass `task_type="'
            f'multiple_choice"`. To leave them out, pass {alone}.'
        )
    if left:
        pair = f'For a pair, pass `text_column="{text}"` `text_pair_column="{left[0]}"`. '
        raise XLNetError(
            f"{table.path}: {listing(left)} may be part of the input, beside {text}. "
            f"{pair if may_pair and 'text_pair' not in chosen and len(left) == 1 else ''}"
            f'For one text of them all, pass `text_column="{join_list([*left, *split_list(text)])}"`. '
            f"To leave it out, pass {alone}."
        )


def choose_columns(
    table: Table, options: TableOptions, wanted: Wanted, reserved: Sequence[int | None] = ()
) -> dict[str, int]:
    """The column for each role. Those `reserved` for something else are never guessed at."""
    reserved = [*reserved, group_column(table, options), *table.parents, *_joined_parts(table, options)]
    if options.weight_column:
        reserved += table.named({key(options.weight_column)})
    roles = ("text", "text_pair", "label") if wanted.labelled else ("text", "text_pair")
    chosen = {role: n for role in roles if (n := pick_column(table, role, options, wanted)) is not None}
    require(len(set(chosen.values())) == len(chosen), f"{table.path}: one column is named for two purposes.")
    is_guessed = "text" not in chosen
    candidates: dict[str, list[int]] = {}

    def free() -> list[int]:
        return [n for n in range(len(table.names)) if n not in (*chosen.values(), *reserved)]

    def named(names: set[str]) -> list[int]:
        return [n for n in table.named(names) if n in free()]

    def looking(*kinds: str) -> list[int]:
        return [n for n in free() if _looks(table, n) in kinds]

    def choose(role: str, columns: list[int]) -> None:
        candidates[role] = columns
        if len(columns) == 1:
            chosen[role] = columns[0]

    is_plain = True
    if is_guessed and "text_pair" not in chosen and (both := _pair(table, free())):
        chosen["text"], chosen["text_pair"] = both
    elif is_guessed:
        is_plain = bool(texts := named(tables.TEXT_NAMES | {"text_a"}))
        texts = texts or looking("text")
        if not texts and len(table.names) == 1 and not table.named(tables.LABEL_NAMES):
            texts = [0]
        if wanted.pair and len(texts) == 2 and "text_pair" not in chosen:
            chosen["text_pair"] = texts.pop()
        choose("text", texts)
    if wanted.pair and "text_pair" not in chosen:
        choose("text_pair", looking("text"))
    require(
        wanted.pair is not False or "text_pair" not in chosen,
        f"{table.path} has pairs of texts, but single ones are needed. Name one, with `text_column=`.",
    )
    if wanted.labelled and "label" not in chosen:
        labels = named(tables.LABEL_NAMES) or named(tables.WEAKER_LABEL_NAMES)
        choose("label", labels or (free() if len(free()) == 1 else looking("label", "number")))
    needed = {role: chosen.get(role) for role in roles if role in chosen or role in candidates}
    require_columns(table, needed, candidates)
    if is_guessed and wanted.pair is None and not wanted.columns:
        require_no_input_left(table, chosen, free(), is_plain)
    return {role: chosen[role] for role in needed}
