"""What users can say about their files. Whatever they leave out is detected."""

from dataclasses import dataclass

from xlnet_tf.config.fields import Settings, setting
from xlnet_tf.errors import require

_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class FileOptions(Settings):
    encoding: str | None = setting(None, "The encoding of the input files. Detected by default.")


@dataclass(frozen=True, kw_only=True)
class TableOptions(FileOptions):
    separator: str | None = setting(None, "One character, `tab` or `space`. Detected by default.")
    quoting: str = setting(
        "auto", "Whether quotes enclose fields, or are ordinary characters.", choices=("auto", "csv", "none")
    )
    header: bool | None = setting(None, "Whether the first row names the columns. Detected by default.")
    sheet: str | None = setting(None, "The sheet of a workbook, or the split of a JSON file, that has several.")
    text_column: str | None = setting(
        None, "The texts' column: a name, a dotted path, a number from 1, or several to join. Detected by default."
    )
    text_pair_column: str | None = setting(None, "The column of a pair's second text.")
    label_column: str | None = setting(None, "The labels' column; or a column of 0 and 1 for each label.")
    negative_column: str | None = setting(None, "Contrastive: the column of hard negatives. By default `negative`.")
    weight_column: str | None = setting(None, "A column with a weight for each training row.")
    group_column: str | None = setting(None, "Rows with the same value here stay on one side of the held-out split.")
    option_columns: tuple[str, ...] | None = setting(None, "The options' columns in multiple choice.")
    label_names: tuple[str, ...] | None = setting(None, "Names for integer labels or tags, in order from 0.")
    skip_labels: tuple[str, ...] | None = setting(
        None, "Skip the rows with these labels, or `none`. By default -, -1 and unsup, unless they look like classes."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator in _SPELLED_OUT:
            object.__setattr__(self, "separator", _SPELLED_OUT[self.separator])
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
