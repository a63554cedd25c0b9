"""The stops for a table whose columns could be read in more than one way, or in none. Each gives the way forward."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from xlnet_tf.config.fields import join_list
from xlnet_tf.data.readers import kinds
from xlnet_tf.data.readers.cells import is_flat_list
from xlnet_tf.data.readers.roles import Reading, Role, Unnamed
from xlnet_tf.data.readers.tables import KNOWN_NAMES, PLAIN_TABLES, TEXT_NAMES, Table, key
from xlnet_tf.errors import XLNetError, listing

OPTION = re.compile(r"(option|choice|ending|answer|选项)_?([a-z]|\d+)|options|choices|endings|选项|[a-h]")
_INPUT = re.compile(
    r"(instruction|system|prompt|input|context|passage|question|query|premise|hypothesis|claim|evidence|aspect|answer"
    r"|reply|response|sent|sentence|text|text_pair)_?[12ab]?"
)
_MOST_READINGS = 6
_MOST_CANDIDATES = 8


def option_columns(table: Table) -> list[int]:
    """Returns them in the order of their letters or numbers, wherever they stand."""
    names = [key(name).removesuffix(".text").rpartition(".")[2] for name in table.names]  # as in ARC's choices.text
    found = [n for n, name in enumerate(names) if OPTION.fullmatch(name) and n not in table.parents]
    return sorted(found, key=lambda n: (len(names[n]), names[n]))


def _spelled(table: Table, columns: Reading) -> str:
    """As a setting takes them: by name, or by number where a name would not do."""
    names = table.names
    return join_list(names[n] if table.header and names.count(names[n]) == 1 else n + 1 for n in columns) or "none"


def _setting(table: Table, name: str, columns: Reading) -> str:
    return f'`{name}="{_spelled(table, columns)}"`'


def _readings(table: Table, offered: Mapping[Role, list[Reading]]) -> Iterator[str]:
    """Yields the settings for each way to give the roles different columns, first those that use the most."""
    choices = [readings[:_MOST_CANDIDATES] + [[]] * (not role.is_needed) for role, readings in offered.items()]
    for combination in sorted(itertools.product(*choices), key=lambda x: x.count([])):
        columns = list(itertools.chain(*combination))
        if len(set(columns)) == len(columns):
            pairs = zip(offered, combination, strict=True)
            said = [(role, x) for role, x in pairs if x or role.unnamed is not Unnamed.IS_LEFT_OUT]
            yield " ".join(_setting(table, role.settings[0], x) for role, x in said)


def which_columns(table: Table, offered: Mapping[Role, list[Reading]], asked: Collection[Role]) -> XLNetError:
    """`offered` has the candidates of the roles that are `asked` about, and of any that could be filled beside them."""
    ending = f"Its columns: {listing(table.names, 20)}. {PLAIN_TABLES}"
    readings = list(_readings(table, offered))
    if not readings:
        lacking = " or of ".join(f"{role.noun.removesuffix('s')}s" for role in asked if role.is_needed)
        return XLNetError(f"{table.path} has no column of {lacking}, which this task needs. {ending}")
    sentences = []
    for role in asked:
        perhaps = " or ".join(_spelled(table, columns) for columns in offered[role][:_MOST_CANDIDATES])
        if_any = "" if role.is_needed else ", if any"
        sentences.append(f"Which column holds the {role.noun}{if_any}? Name it with `{role.settings[0]}=` ({perhaps}).")
    sentences.append(f"For example, pass {'. Or pass '.join(readings[:_MOST_READINGS])}.")
    return XLNetError(f"{table.path}: {' '.join(sentences)} {ending}")


def _require_no_options_left(table: Table, others: list[int], without_them: str) -> None:
    columns = [n for n in option_columns(table) if n in others and kinds.kind_of(table, n) is not kinds.Kind.NUMBER]
    names = [table.names[n] for n in columns]
    if len(names) > 1 - any(map(is_flat_list, table.rows[0])) and max(map(len, names)) > 1:
        raise XLNetError(
            f'{table.path} seems to have options, in {listing(names)}. To choose among them, pass `task_type="'
            f'multiple_choice"`. To leave them out, pass {without_them}.'
        )


def require_no_input_left(table: Table, chosen: Mapping[str, Reading], others: list[int], may_pair: bool) -> None:
    """For a text that was guessed. Beside one that is plainly named, only a name can mark another as part of it."""
    text = chosen["text"]
    is_plain = table.keys[text[-1]] in (KNOWN_NAMES if "text_pair" in chosen else {*TEXT_NAMES, "prompt"})

    def may_be_input(column: int) -> bool:
        if table.column(column) == table.column(text[0]) or not kinds.varies(table, column):
            return False
        if _INPUT.fullmatch(table.keys[column]):
            return kinds.kind_of(table, column) not in (kinds.Kind.NUMBER, kinds.Kind.BOOKKEEPING)
        return not is_plain and kinds.is_prose(table, column)

    alone = " ".join(_setting(table, f"{role}_column", columns) for role, columns in chosen.items() if role != "label")
    if may_pair:
        _require_no_options_left(table, others, alone)
    if left := list(filter(may_be_input, others)):
        pair = f"For a pair, pass {alone} {_setting(table, 'text_pair_column', left)}. "
        raise XLNetError(
            f"{table.path}: {listing(table.names[n] for n in left)} may be part of the input, beside "
            f"{_spelled(table, text)}. {pair if may_pair and 'text_pair' not in chosen and len(left) == 1 else ''}"
            f"For one text of them all, pass {_setting(table, 'text_column', [*left, *text])}. "
            f"To leave it out, pass {alone}."
        )
