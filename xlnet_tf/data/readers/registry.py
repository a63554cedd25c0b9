"""Every reader, by the name that a task asks for it under, and the roles that it gives to a table's columns."""

from collections.abc import Callable, Sequence

from xlnet_tf.data.readers import choices, classes, completions, label_lists, pairs, records, squad, tags
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.roles import Role

# Each takes a path or Columns, the user's TableOptions, and a Wanted.
READERS: dict[str, Callable[..., Records]] = {
    "texts": records.read_records,
    "classes": classes.read_classes,
    "label_lists": label_lists.read_label_lists,
    "choices": choices.read_choices,
    "tags": tags.read_tagged,
    "completions": completions.read_completions,
    "pairs": pairs.read_pairs,
    "questions": squad.read_question_records,
}
ROLES: dict[str, Sequence[Role]] = {
    "texts": records.ROLES,
    "classes": records.ROLES,
    "label_lists": label_lists.ROLES,
    "choices": choices.ROLES,
    "tags": tags.ROLES,
    "completions": completions.ROLES,
    "pairs": pairs.ROLES,
    "questions": squad.ROLES,
}
