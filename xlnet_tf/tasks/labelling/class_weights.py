"""The setting `class_weights`, as a weight for each label."""

import math
import re
from collections.abc import Sequence

import numpy as np

from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.errors import require


def parse(text: str, known: Sequence[str]) -> np.ndarray:
    """A label that is not listed has weight 1."""
    weights = np.ones(len(known), np.float32)
    # A label may hold a comma, so an item ends only after its weight.
    for label, _, weight in (item.rpartition("=") for item in re.findall(r"(.+?=[^,=]*|.+)(?:,|$)", text)):
        valid = label and is_number(weight) and 0 <= float(weight) < math.inf
        require(valid, "`class_weights=` is `balanced`, or a list such as spam=3,ham=1.")
        weights[labels.label_ids([label], known, lambda _: "`class_weights=`")] = float(weight)
    return weights
