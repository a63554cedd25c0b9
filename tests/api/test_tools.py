"""The model inside Keras, scikit-learn and other TensorFlow programs."""

import copy
import csv
import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import xlnet_tf
from tests import every_task, support
from tests.support import MICRO, close, reviews
from xlnet_tf import Model, XLNetClassifier, XLNetError, XLNetRegressor
from xlnet_tf.training import reuse
from xlnet_tf.weights import saving

TEXTS, MOODS = (list(column) for column in zip(*reviews(96), strict=True))
Y = np.array(MOODS) == "pos"
LEARNS = MICRO | {"train_steps": 60, "train_batch_size": 16, "learning_rate": 0.01, "verbose": False}
ONE_LAYER = {"config": {"n_layer": 1}}


@pytest.mark.parametrize("name", ["classification", "regression", "tagging", "encoder"])
def test_the_keras_model_gives_the_models_numbers(name):
    task = every_task.make(name, **ONE_LAYER, **({"target_scale": 3.0} if name == "regression" else {}))
    model = Model(task)
    pair = [TEXTS[3:6]] if name == "regression" else []
    inputs = model.preprocess(TEXTS[:3], *pair)
    found = model.as_keras()(inputs).numpy()
    if name == "tagging":
        real = inputs["padding_mask"][1]
        alone = {key: inputs[key][1][real][None] for key in ("input_ids", "segment_ids")}
        close(found[1][real], task.outputs(alone | {"length": np.int32([real.numpy().sum()])})["logits"][0])
    else:
        wanted = model.predict(TEXTS[:3], **({"text_pair": pair[0]} if pair else {}))
        close(found.squeeze(), wanted[{"classification": "logits", "regression": "score"}.get(name, "embedding")])


@pytest.mark.slow
def test_the_keras_model_is_fitted_saved_and_loaded(tmp_path):
    model = Model(every_task.make("classification", config={"n_layer": 1, "init_std": 0.1}))
    before = saving.values(model._task)
    mine = model.as_keras()
    inputs = model.preprocess(TEXTS)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    mine.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    mine.fit(inputs, Y.astype(int), batch_size=16, epochs=12, verbose=0)
    assert mine.evaluate(inputs, Y.astype(int), verbose=0)[1] > 0.9
    np.testing.assert_equal(saving.values(model._task), before)
    mine.save(tmp_path / "mine.keras")
    close(keras.saving.load_model(tmp_path / "mine.keras")(inputs), mine(inputs))


IN_ANOTHER_PROGRAM = """
import json, sys
sys.modules["xlnet_tf"] = None
import keras, numpy as np, tensorflow as tf, tensorflow_text
folder, texts, labels = sys.argv[1], tf.constant(json.loads(sys.argv[2])), np.array(json.loads(sys.argv[3]))
plain = keras.layers.TFSMLayer(f"{folder}/1")(texts)["logits"]
layer = keras.layers.TFSMLayer(f"{folder}/1", call_training_endpoint="train", trainable=True)
with tf.GradientTape() as tape:
    noisy = layer(texts, training=True)["logits"]
    loss = tf.reduce_sum(noisy[:, 0])
gradients = tape.gradient(loss, layer.trainable_weights)
# No seed reaches the export's dropout. So the run is gentle and short: near a loss of 0, Adam may jump away again.
keras.utils.set_random_seed(0)
text = keras.Input((), dtype="string")
mine = keras.Model(text, keras.layers.Dense(1)(layer(text)["logits"]))
mine.compile(keras.optimizers.Adam(0.003), keras.losses.BinaryCrossentropy(from_logits=True))
losses = mine.fit(texts, labels, batch_size=16, epochs=6, verbose=0).history["loss"]
mine.save(f"{folder}/mine.keras")
loaded = keras.saving.load_model(f"{folder}/mine.keras", safe_mode=False)
loaded.export(f"{folder}/mine", verbose=False)
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], f"{folder}/mine")
    signature = graph.signature_def["serving_default"]
    [given], [taken] = signature.inputs.values(), signature.outputs.values()
    served = session.run(taken.name, {given.name: json.loads(sys.argv[2])})
print(json.dumps({
    "plain": plain.numpy().tolist(), "noisy": noisy.numpy().tolist(), "losses": losses,
    "gradients": [g is not None and bool(tf.reduce_any(tf.convert_to_tensor(g) != 0)) for g in gradients],
    "trained": layer(texts)["logits"].numpy().tolist(), "mine": mine(texts).numpy().tolist(), "served": served.tolist(),
    "signature": layer._reloaded_obj.signatures["serving_default"](text=texts)["logits"].numpy().tolist(),
}))
"""


@pytest.mark.slow
def test_an_export_is_fine_tuned_by_a_program_without_this_package(tmp_path):
    model = Model(every_task.make("classification", config={"init_std": 0.1}))
    model.export(tmp_path)
    found = support.python(IN_ANOTHER_PROGRAM, tmp_path, support.json.dumps(TEXTS), Y.astype(int).tolist())
    close(found["plain"], model.predict(TEXTS)["logits"])
    assert not np.allclose(found["noisy"], found["plain"], atol=1e-3)
    assert found["gradients"] == [True] * (len(model._task.weights) - 1)  # all but the query stream's
    assert found["losses"][-1] < found["losses"][0] / 2
    close(found["signature"], found["trained"])
    close(found["served"], found["mine"])


def test_callbacks_hear_of_each_epoch_and_can_stop_the_run(tmp_path):
    heard = []
    flipped = {"text": TEXTS[64:], "label": ~Y[64:]}  # so that its loss only gets worse
    stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    callbacks = [stopping, keras.callbacks.CSVLogger(tmp_path / "log.csv")]
    callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, _: heard.append(batch + 1)))
    rows = {"text": TEXTS[:64], "label": Y[:64]}
    settings = LEARNS | {"model_dir": tmp_path / "run", "log_steps": 50}
    model = xlnet_tf.fine_tune(rows, flipped, callbacks=callbacks, **settings)
    lines = list(csv.DictReader((tmp_path / "log.csv").open()))
    assert [int(line["step"]) for line in lines] == heard == list(range(4, 4 * len(lines) + 1, 4))
    assert len(lines) == stopping.best_epoch + 3 < 15
    close(model.results["eval_loss"], min(float(line["val_loss"]) for line in lines), 1e-6)
    assert model.predict(TEXTS)["label"].dtype == bool
    again = xlnet_tf.fine_tune(rows, flipped, callbacks=[keras.callbacks.EarlyStopping(patience=2)], **settings)
    np.testing.assert_equal(saving.values(again._task), saving.values(model._task))


@pytest.mark.slow
def test_mlflows_callback_records_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    mlflow = pytest.importorskip("mlflow")
    rows = {"text": TEXTS, "label": MOODS}
    with mlflow.start_run() as run:
        model = xlnet_tf.fine_tune(rows, callbacks=[mlflow.keras.MlflowCallback()], eval_fraction=0.25, **LEARNS)
    recorded = mlflow.get_run(run.info.run_id).data
    assert recorded.params["optimizer_learning_rate"] == "0.01"
    assert recorded.metrics["val_loss"] == pytest.approx(model.results["eval_loss"])
    with mlflow.start_run() as run:
        xlnet_tf.fine_tune(rows, callbacks=[mlflow.keras.MlflowCallback(False, log_every_n_steps=20)], **LEARNS)
    assert sorted(x.step for x in mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")) == [20, 40, 60]


class Predicts(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.model.predict([])


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (keras.callbacks.ReduceLROnPlateau(), "ReduceLROnPlateau cannot work in this loop. The rate follows"),
        (Predicts(), "Predicts cannot work in this loop, since it needs `model.predict`"),
        (keras.callbacks.EarlyStopping("val_accuracy"), "monitors val_accuracy.*give it evaluation rows"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_by_name(callback, message):
    with pytest.raises(XLNetError, match=message):
        xlnet_tf.fine_tune({"text": TEXTS[:64], "label": Y[:64]}, callbacks=[callback], **LEARNS)


def test_a_fit_of_the_same_shape_reuses_the_step_and_gets_the_same_model(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": Y * 7})
    other = LEARNS | {"seed": 3, "learning_rate": 0.008, "train_steps": 50}
    reuse._spare.clear()
    alone = xlnet_tf.fine_tune(frame, **other)
    [step] = reuse._spare
    traced = dict(step._functions)
    between = xlnet_tf.fine_tune(frame.rename(columns={"text": "review"}), model_dir=tmp_path, **LEARNS)
    assert xlnet_tf.load(tmp_path / "checkpoints/step-60")._task.lineage.reading.columns["text"] == "review"
    again = xlnet_tf.fine_tune(frame, **other)
    assert reuse._spare == [step]
    assert step._functions == traced
    np.testing.assert_equal(saving.values(again._task), saving.values(alone._task))
    assert between.history[-1]["loss"] != alone.history[-1]["loss"]

    assert accuracy_score(frame.label, alone.predict(frame)["label"]) > 0.9
    for twin in (pickle.loads(pickle.dumps(alone)), copy.deepcopy(alone)):
        np.testing.assert_equal(dict(twin.predict(TEXTS)), dict(alone.predict(TEXTS)))
        assert twin.history == alone.history


def test_each_fit_starts_afresh_and_keeps_its_own_run(tmp_path):
    estimator = XLNetClassifier(**LEARNS, model_dir=tmp_path, random_state=3).fit(TEXTS, Y)
    estimator.train_steps = 50
    assert clone(estimator).get_params()["train_steps"] == 50
    assert estimator.fit(TEXTS, ~Y).score(TEXTS, ~Y) > 0.9
    assert estimator.model_.history[-1]["step"] == 50
    assert [support.read_json(x / "settings.json")["seed"]["value"] for x in tmp_path.glob("fit-*")] == [3, 3]
    np.testing.assert_equal(saving.values(xlnet_tf.load(tmp_path)._task), saving.values(estimator.model_._task))
    with pytest.raises(XLNetError):
        estimator.set_params(train_steps=-1).fit(TEXTS, Y)
    with pytest.raises(NotFittedError):
        estimator.predict(TEXTS)


def test_triton_is_loaded_before_tensorflow(tmp_path, monkeypatch):
    """In the other order, the real one crashes the process."""
    (tmp_path / "triton.py").write_text("import sys; is_first = 'tensorflow' not in sys.modules")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert support.python("import json, xlnet_tf; xlnet_tf.load; import triton; print(json.dumps(triton.is_first))")


def test_rows_count_by_their_weights():
    estimator = XLNetClassifier(**LEARNS, dropout=0, dropatt=0).fit(["a day"] * 16, [5, 9] * 8, [3, 1] * 8)
    close(estimator.predict_proba(["a day"]), [[0.75, 0.25]], 0.02)
    assert estimator.predict(["a day"]).tolist() == [5]


@pytest.mark.slow
def test_the_estimators_work_in_scikit_learns_own_tools():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), XLNetClassifier(**LEARNS))
    assert accuracy_score(MOODS, cross_val_predict(pipeline, np.char.upper(TEXTS), MOODS, cv=3)) > 0.9
    calibrated = CalibratedClassifierCV(XLNetClassifier(**LEARNS), cv=2).fit(TEXTS, Y)
    assert calibrated.score(TEXTS, Y) > 0.9
    search = GridSearchCV(XLNetRegressor(**LEARNS), {"learning_rate": [0.0, 0.01]}, cv=2, n_jobs=2).fit(TEXTS, Y * 1e3)
    assert search.best_params_ == {"learning_rate": 0.01}
    assert pickle.loads(pickle.dumps(search)).score(TEXTS, Y * 1e3) > 0.8
    marks = np.stack([Y, ~Y, np.zeros_like(Y)], axis=1).astype(int)
    assert clone(XLNetClassifier(**LEARNS)).fit(pd.DataFrame({"x": TEXTS}), marks).score(TEXTS, marks) > 0.9


@pytest.mark.parametrize("kind", [XLNetClassifier, XLNetRegressor])
def test_scikit_learns_checks_that_need_no_numeric_input(kind):
    estimator = kind(**LEARNS)
    names = [
        "estimator_cloneable",
        "estimator_repr",
        "get_params_invariance",
        "set_params",
        "no_attributes_set_in_init",
        "estimators_unfitted",
    ]
    for name in [*names, "valid_tag_types", "mixin_order", "do_not_raise_errors_in_init_or_set_params"]:
        getattr(estimator_checks, f"check_{name}")(kind.__name__, estimator)
