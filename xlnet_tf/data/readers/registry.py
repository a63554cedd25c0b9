"""Every reader, by the name that a task asks for it under."""

from collections.abc import Callable

from xlnet_tf.data.readers import choices, classes, label_lists, pairs, records, squad, tags
from xlnet_tf.data.readers.records import Records

# Each takes a path or Columns, the user's TableOptions, and a Wanted.
READERS: dict[str, Callable[..., Records]] = {
    "texts": records.read_records,
    "classes": classes.read_classes,
    "label_lists": label_lists.read_label_lists,
    "choices": choices.read_choices,
    "tags": tags.read_tagged,
    "completions": pairs.read_completions,
    "pairs": pairs.read_pairs,
    "questions": squad.read_question_records,
}
