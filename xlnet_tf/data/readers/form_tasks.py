"""The task that the form of the training data settles, if it settles one."""

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import cells, choices, label_lists, nested, pairs, tags
from xlnet_tf.data.readers.columns import Wanted, choose_columns, option_columns
from xlnet_tf.data.readers.labels import as_label
from xlnet_tf.data.readers.tables import LABEL_NAMES, Table
from xlnet_tf.errors import XLNetError


def _has_a_tag_for_each_word(table: Table, options: TableOptions) -> bool:
    word_column, tag_column = tags.word_and_tag_columns(table, options, Wanted(labelled=True))
    if word_column is None or tag_column is None:
        return False
    rows = [(cells.parsed(row[word_column]), cells.parsed(row[tag_column])) for row in table.rows[:200]]
    if all(cells.is_flat_list(words) and cells.is_flat_list(found) for words, found in rows):
        return sum(len(words) == len(found) for words, found in rows) * 2 > len(rows)
    if table.keys[word_column] in tags.ONE_WORD_NAMES and tags.sentence_starts(table, word_column, tag_column):
        return True
    # Sentences with spaces between their words, and as many tags, among them an O and a B-.
    split = [[cell.split() if isinstance(cell, str) else cell for cell in row] for row in rows]
    if not all(cells.is_flat_list(found) and len(words) == len(found) for words, found in split):
        return False
    names = {tag for _, found in split for tag in found}
    return "O" in names and any(tag.startswith("B-") for tag in names)


def task_of(table: Table, options: TableOptions) -> tuple[str, str] | None:
    """The task's name, and what in the data says so."""
    if options.option_columns:
        return "multiple_choice", "options"
    if label_lists.marked_columns(table, options, Wanted(labelled=True)):
        return "multi_label", "a column for each label"
    if tags.span_column(table, options) is not None:
        return "tagging", "spans"
    if _has_a_tag_for_each_word(table, options):
        return "tagging", "a tag for each word"
    if nested.chat_columns(table) and not (options.label_column or table.named(LABEL_NAMES)):
        return "completion", "chats"
    if not (options.text_column or options.label_column):
        listed = option_columns(table)
        has_options = len(listed) > 1 or (listed and isinstance(cells.parsed(table.rows[0][listed[0]]), list))
        if has_options and table.named(choices.ANSWERS) and table.named(choices.QUESTIONS):
            return "multiple_choice", "options"
        if (
            table.named(pairs.PROMPT_NAMES[:2])
            and table.named(pairs.COMPLETION_NAMES[:3])
            and not table.named(LABEL_NAMES)
        ):
            return "completion", "prompts and their completions"
    try:
        column = choose_columns(table, options, Wanted(labelled=True))["label"]
    except XLNetError:  # the reader will say it
        return None
    structures = (cell for cell in table.column(column) if not isinstance(cell, str) or "[" in cell or "{" in cell)
    labels = map(as_label, structures)
    if any(cells.is_flat_list(label) and len(label) > 1 for label in labels):
        return "multi_label", "lists of labels"
    return None
