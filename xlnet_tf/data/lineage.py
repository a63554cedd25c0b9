"""What a model knows of its own past: what it learned from, how its data was read and split, and what was tuned.

Every set of texts here is a string of hashes, as `seen.encode` writes it.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data import seen
from xlnet_tf.data.readers.records import Records


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the training file was read, so that later files are read in the same way."""

    columns: Mapping[str, str] = field(default_factory=dict)  # the header's name for each role
    label_names: tuple[str, ...] = ()  # what its integer labels were called
    label_type: str = ""  # int, float or bool, where the labels had such a type


@dataclass(frozen=True, kw_only=True)
class HeldOutPart:
    """The rows of the training file that were evaluated on, and the settings that chose them."""

    texts: str = ""
    fraction: float | None = None
    group_column: str | None = None
    # Model folder 1 hashed each row with its label, which gives the label away. Such hashes are read, and never copied.
    labelled_rows: str = ""


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """One fitting of settings on evaluation rows."""

    texts: str
    options: TuningOptions
    settings: Mapping[str, Any]  # the values that it found


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """It is stored with the weights. The default is that of weights that have never learned from labels."""

    seen_texts: str = ""  # those that the model, its ancestors and its teachers were trained on with labels
    lists_all_seen: bool = True  # false where any of them was fine-tuned, and came without its hashes
    given: Mapping[str, Any] = field(default_factory=dict)  # the settings that a user chose, for children to inherit
    reading: Reading = field(default_factory=Reading)
    held_out: HeldOutPart | None = None
    tunings: tuple[Tuned, ...] = ()
    # The run began in a release that let copies of a text span the split, and it must resume with those same rows.
    has_early_split: bool = False

    def child(
        self,
        *,
        teacher: "Lineage | None" = None,
        rows: Records | None = None,
        given: Mapping[str, Any] | None = None,
        reading: Reading | None = None,
        held_out: HeldOutPart | None = None,
        is_resumed: bool = False,
    ) -> "Lineage":
        """Returns the lineage of a model that is trained on from this one, on these labelled rows.

        What was seen adds up. The rest is the child's own run's, and nothing that was tuned suits its new weights.
        """
        elders = [self, teacher] if teacher else [self]
        hashes = [elder.seen_hashes() for elder in elders]
        if rows:
            hashes.append(seen.hashes(rows))
        return Lineage(
            seen_texts=seen.encode(np.concatenate(hashes)),
            lists_all_seen=all(elder.lists_all_seen for elder in elders),
            given=dict(given or {}),
            reading=reading or Reading(),
            held_out=held_out,
            has_early_split=is_resumed and self.has_early_split,
        )

    def with_given(self, given: Mapping[str, Any]) -> "Lineage":
        return dataclasses.replace(self, given=dict(given))

    def with_tunings(self, tunings: tuple[Tuned, ...]) -> "Lineage":
        return dataclasses.replace(self, tunings=tunings)

    def seen_hashes(self) -> np.ndarray:
        return seen.decode(self.seen_texts)

    def has_seen(self, records: Records) -> np.ndarray:
        """Returns, for each row, whether the model is known to have learned from its texts."""
        return np.isin(seen.hashes(records), self.seen_hashes())
