"""What `Model.predict` and `Client.predict` return."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np


def typed_labels(found: np.ndarray, labels: Sequence[str], kind: str) -> np.ndarray:
    """In the type that the training labels had: int, float or bool. Any that an earlier model knew may not fit it."""
    try:
        values = np.array([json.loads(label.lower()) for label in labels]).astype(kind)
    except ValueError:
        return found
    places = {label: n for n, label in enumerate(labels)}
    return values[[places[label] for label in found]]


class Predictions(dict[str, np.ndarray]):
    """An array for each output, with a row for each row of the input."""

    labels: Sequence[str] = ()  # in the order of the logits
    version: int | None = None  # of the served model that answered
    index: Sequence[Any] | None = None

    def to_pandas(self) -> Any:
        """A DataFrame with the input's index. Each label's probability is a column; other rows of values are lists."""
        import pandas  # not one of our requirements

        columns: dict[str, Any] = {}
        for name, values in sorted(self.items(), key=lambda item: item[1].ndim):
            if name == "probabilities" and self.labels:
                columns |= {f"probability_{label}": values[:, n] for n, label in enumerate(self.labels)}
            elif values.ndim > 1 and "count" in self:  # a tagger's rows are padded
                columns[name] = [values[n, :count].tolist() for n, count in enumerate(self["count"])]
            else:
                columns[name] = values.tolist() if values.ndim > 1 else values
        return pandas.DataFrame(columns, index=self.index)
