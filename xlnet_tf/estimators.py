"""scikit-learn estimators over texts. Their parameters are the keywords of `fine_tune`."""

import os
import time
import uuid
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, check_random_state, column_or_1d

import xlnet_tf
from xlnet_tf.errors import require


def _inputs(texts: Any) -> dict[str, Any]:
    """From a text for each row, or from one or two columns of them."""
    cells = np.asarray(texts, object)
    require(cells.ndim == 1 or cells.shape[1:] in ((1,), (2,)), "X must hold a text, or a pair of texts, for each row.")
    require(all(isinstance(cell, str) for cell in cells.flat), "X must hold texts only, with none missing.")
    require(len(cells), "X is empty.")
    return dict(zip(("text", "text_pair"), cells.reshape(len(cells), -1).T.tolist(), strict=False))


def _fine_tune_in(home: str | os.PathLike, columns: dict[str, Any], settings: dict[str, Any]) -> "xlnet_tf.Model":
    """Each fit starts afresh, so it has a run folder of its own. The newest model is also stored where `load` looks."""
    from xlnet_tf import files
    from xlnet_tf.weights.model_dir import MODEL

    home = os.path.expanduser(home)
    stored = os.path.join(home, MODEL)
    fits = [os.path.join(home, name, MODEL) for name in files.list_folder(home) if name.startswith("fit-")]
    is_kept_elsewhere = any(map(files.gfile.exists, fits))
    run = os.path.join(home, f"fit-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")
    model = xlnet_tf.fine_tune(columns, model_dir=run, **settings)
    model.save(stored, overwrite=is_kept_elsewhere)
    return model


class _Estimator(BaseEstimator):
    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        """The parameters are attributes, as in any estimator, though any keyword may be one."""
        if name not in vars(self).get("_settings", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return self._settings[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == name.strip("_"):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._settings)

    def set_params(self, **settings: Any) -> Self:
        self._settings = self._settings | settings
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _forget_fit(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _keywords(self) -> dict[str, Any]:
        settings = {"verbose": False} | self.get_params()
        if (state := settings.pop("random_state", None)) is not None:
            require(settings.get("seed") is None, "Give `random_state=` or `seed=`, not both.")
            is_seed = isinstance(state, int | np.integer)
            settings["seed"] = int(state if is_seed else check_random_state(state).randint(2**31 - 1))
        return settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _fit(self, texts: Any, labels: list[Any], weights: Any, **own: Any) -> Self:
        check_consistent_length(texts, labels, weights)
        columns = _inputs(texts) | {"label": labels}
        if weights is not None:
            columns["weight"] = column_or_1d(weights).tolist()
        own |= {f"{name}_column": name for name in columns}
        settings = self._keywords() | own
        home = settings.pop("model_dir", None)
        self.model_ = _fine_tune_in(home, columns, settings) if home else xlnet_tf.fine_tune(columns, **settings)
        return self

    def _outputs(self, texts: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        return self.model_.predict(**_inputs(texts))


class XLNetClassifier(ClassifierMixin, _Estimator):
    """`y` has a class for each row; or, for several labels a row, a column of 0 and 1 for each label."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        from xlnet_tf.data.readers.labels import label_key

        self._forget_fit()
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            marks = np.asarray(y.toarray() if hasattr(y, "toarray") else y, int)
            classes = np.arange(marks.shape[1])
            labels = marks.tolist()
            task = "multi_label"
        else:
            classes, indices = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            labels = indices.tolist()
            task = "classification"
        names = list(map(str, classes))
        if len(set(map(label_key, names)) - {""}) < len(names):  # which a reader would take for one label
            names = list(map(str, range(len(names))))
        self._fit(X, labels, sample_weight, task_type=task, label_names=names, skip_labels="none")
        self.classes_ = classes
        # A starting model keeps its own order of labels.
        keys = list(map(label_key, self.model_.labels))
        self.columns_ = [keys.index(label_key(name)) for name in names]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        probabilities = self._outputs(X)["probabilities"][:, self.columns_].astype(float)
        if self.model_.task == "multi_label":
            return probabilities
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        names = [self.model_.labels[n] for n in self.columns_]
        if self.model_.task == "multi_label":
            return np.array([np.isin(names, row.split(",")) for row in outputs["labels"]], int)
        likeliest = outputs["probabilities"][:, self.columns_].argmax(axis=1)
        chosen = [names.index(x) if x in names else n for x, n in zip(outputs["label"], likeliest, strict=True)]
        return self.classes_[chosen]


class XLNetRegressor(RegressorMixin, _Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._forget_fit()
        targets = column_or_1d(y, dtype=float, warn=True)
        require(np.isfinite(targets).all(), "y must hold finite numbers only.")
        return self._fit(X, targets.tolist(), sample_weight, task_type="regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)["score"].astype(float)
