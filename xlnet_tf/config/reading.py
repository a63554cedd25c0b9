"""What users can say about their files. Whatever they leave out is detected."""

from dataclasses import dataclass

from xlnet_tf.config.fields import Settings, Trait, setting
from xlnet_tf.errors import require

NONE = "none"  # in place of a column or a list, which turns off one that would be inherited
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class FileOptions(Settings):
    encoding: str | None = setting(None, "The encoding of the input files. Detected by default.")


@dataclass(frozen=True, kw_only=True)
class TableOptions(FileOptions):
    """How a file is saved is detected for each file, and never inherited. What its columns and labels mean is."""

    separator: str | None = setting(None, "One character, `tab` or `space`. Detected by default.")
    quoting: str = setting(
        "auto", "Whether quotes enclose fields, or are ordinary characters.", choices=("auto", "csv", "none")
    )
    header: bool | None = setting(None, "Whether the first row names the columns. Detected by default.")
    sheet: str | None = setting(None, "The sheet of a workbook, or the split of a JSON file, that has several.")
    text_column: str | None = setting(
        None,
        "The texts' column: a name, a dotted path, a number from 1, or several to join. Detected by default.",
        Trait.INHERITED,
        Trait.NAMES_COLUMNS,
    )
    text_pair_column: str | None = setting(
        None, "The column of a pair's second text.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    label_column: str | None = setting(
        None,
        "The labels' column; several, for multi-label; or `none`, for pairs that have no score.",
        Trait.INHERITED,
        Trait.NAMES_COLUMNS,
    )
    negative_column: str | None = setting(
        None, "Contrastive: one or more columns of hard negatives, or `none`.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    question_column: str | None = setting(
        None, "The questions' column, in question answering or multiple choice.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    context_column: str | None = setting(
        None, "The column of the passages that the questions are about.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    answer_column: str | None = setting(
        None, "The answers' column, or several if a question has several.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    weight_column: str | None = setting(
        None,
        "A column with a weight for each training row.",
        Trait.INHERITED,
        Trait.NAMES_COLUMNS,
        Trait.ONLY_FOR_TRAINING,
    )
    group_column: str | None = setting(
        None,
        "Rows with the same value here stay on one side of the held-out split.",
        Trait.ABOUT_THE_ROWS,
        Trait.INHERITED,
        Trait.NAMES_COLUMNS,
        Trait.ASKS_FOR_EVALUATION,
    )
    option_columns: tuple[str, ...] | None = setting(
        None, "The options' columns in multiple choice.", Trait.INHERITED, Trait.NAMES_COLUMNS
    )
    label_names: tuple[str, ...] | None = setting(
        None, "Names for integer labels or tags, in order from 0.", Trait.INHERITED
    )
    skip_labels: tuple[str, ...] | None = setting(
        None,
        "Skip the rows with these labels, or `none`. By default -, -1 and unsup, unless they look like classes.",
        Trait.INHERITED,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator in _SPELLED_OUT:
            object.__setattr__(self, "separator", _SPELLED_OUT[self.separator])
        for name in ("text_pair_column", "weight_column", "group_column", "label_names"):
            if getattr(self, name) in (NONE, (NONE,)):
                object.__setattr__(self, name, None)
        valid = self.separator is None or (len(self.separator) == 1 and self.separator not in '"\r\n')
        require(valid, f"`separator=` must be one character, `tab` or `space`, not {self.separator!r}.")


@dataclass(frozen=True, kw_only=True)
class TextOptions(Settings):
    """A corpus's shards are named by these values, in this order."""

    text_layout: str = setting(
        "auto",
        "What a line is. With sentences, an empty line ends a document.",
        choices=("auto", "sentences", "paragraphs", "wrapped"),
    )
    encoding: str | None = None  # declared in FileOptions
    text_column: str = setting("text", "The column or key that holds the texts, in a table or JSON Lines.")
    use_eod: bool = setting(True, "End each document with <eod>.")
    from_raw_text: bool = setting(True, "Turn off for lines of ids with spaces between.")
