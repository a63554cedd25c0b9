"""Training on a teacher's outputs."""

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from scipy import special

import xlnet_tf
from tests import every_task
from tests.support import MICRO, QUICK, close, reviews, write_csv
from xlnet_tf import Model, Tokenizer
from xlnet_tf.api.evaluating import local_evaluator
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.weights import saving


def divergence(teacher, student):
    return 4 * special.rel_entr(special.softmax(teacher / 2, -1), special.softmax(student / 2, -1)).sum(-1)


@pytest.mark.parametrize("name", ["classification", "multi_label", "regression"])
def test_the_loss_is_half_the_labels_and_half_the_teachers_or_all_the_teachers(name):
    task = every_task.make(name)
    [batch] = every_task.training_data(name, task, 4).batches(range(1), range(4))
    logits = task.outputs(batch)["logits"].numpy()
    teacher = np.random.default_rng(0).normal(0, 3, logits.shape).astype(np.float32)
    if name == "multi_label":
        soft = divergence(*(np.stack([x, 0 * x], -1) for x in (teacher, logits))).mean(-1)
    else:
        soft = divergence(teacher, logits) if name == "classification" else np.square(teacher - logits)[:, 0]
    hard = task.losses(logits, batch).numpy()
    taught = batch | {"teacher": teacher, "has_label": np.array([True, True, False, False])}
    close(task.loss(taught, {}, None).total, (hard[:2] + soft[:2]).sum() / 2 + soft[2:].sum(), 1e-3)


def test_a_tagger_is_taught_word_by_word_across_vocabularies_and_windows():
    teacher, student = every_task.make("tagging", seed=1), every_task.make("tagging", max_seq_length=9)
    student.optional_tokenizer = Tokenizer(student.tokenizer.proto, uncased=True)
    texts = ["The GOOD Old Film was a Story", "we saw the river and then the house was quite new and very long"]
    records = READERS["tags"](as_input("rows", {"text": texts}), TableOptions(), Wanted(False))
    theirs, ours = teacher.prepare(records), student.prepare(records)
    assert len(theirs.extra[0].tags) > len(ours.extra[0].tags)
    outputs = teacher.teacher_outputs(teacher.run(local_evaluator(teacher, 8), theirs), theirs)
    own = student.teacher_outputs(student.run(local_evaluator(student, 8), ours), ours)
    examples = student.with_teacher(ours, outputs, ours.examples)
    loss = student.loss(examples.batch(np.arange(len(examples)), 9), {}, None)
    assert loss.weight == len(outputs) == sum(len(text.split()) for text in texts)
    close(loss.total, divergence(outputs, own).sum(), 1e-2)


@pytest.mark.slow
def test_a_student_learns_from_unlabelled_text_and_resumes_without_the_teachers_work(trained, command, tmp_path):
    flags = QUICK | {"train_file": write_csv(tmp_path / "few.csv", reviews(2)), "model_dir": tmp_path / "run"}
    unlabelled = write_csv(tmp_path / "texts.csv", [[text] for text, _ in reviews(200, seed=8)], ["text"])
    flags |= {"teacher": trained, "unlabelled_file": unlabelled, "save_steps": 70}
    command("classify", **flags)
    test, student = write_csv(tmp_path / "test.csv", reviews(60, seed=9)), xlnet_tf.load(tmp_path / "run")
    assert student.evaluate(test)["eval_accuracy"] > 0.9  # two labels show two of the six deciding words
    tf.io.gfile.rmtree(tmp_path / "run/checkpoints/step-80")
    output = command("classify", **flags)
    assert "The teacher's outputs are read from" in output
    assert f"Loaded {trained}" not in output
    np.testing.assert_equal(saving.values(xlnet_tf.load(tmp_path / "run")._task), saving.values(student._task))

    # As an earlier release left them: under another checksum. The teacher's new outputs differ in their last bits.
    cache = tmp_path / "run/teacher_outputs.safetensors"
    safetensors.numpy.save_file({f"0{name}": x for name, x in safetensors.numpy.load_file(cache).items()}, cache)
    assert "Resuming from step 80" in command("classify", **flags, eval_batch_size=7)


@pytest.mark.slow
def test_a_student_starts_from_evenly_spaced_layers_of_its_teacher():
    teacher = Model(every_task.make("classification", config={"n_layer": 5}))
    rows = [{"text": text, "label": label} for text, label in reviews(8)]
    settings = {"train_steps": 1, "learning_rate": 0, "xla": False, "verbose": False}
    student = xlnet_tf.fine_tune(rows, teacher=teacher, keep_layers=3, unlabelled_file=["a day"], **settings)
    ours, theirs = saving.values(student._task), saving.values(teacher._task)
    assert student.config.n_layer == 3
    for name, value in ours.items():
        source = name.replace("_2/r", "_4/r").replace("xlnet/layer_2/", "xlnet/layer_4/")
        source = source.replace("biases_1/", "biases_2/").replace("xlnet/layer_1/", "xlnet/layer_2/")
        np.testing.assert_array_equal(value, theirs[source])


@pytest.mark.parametrize(
    ("teacher", "settings", "message"),
    [
        ("encoder", {}, "must be fine-tuned"),
        ("classification", {"task_type": "regression"}, "is for classification, not for regression"),
        ("classification", {}, "The teacher lacks the labels other"),
        (None, {"unlabelled_file": ["a day"]}, "needs a `teacher=`"),
        (None, {"keep_layers": 1, "init_checkpoint": None}, "needs an `init_checkpoint=`"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(teacher, settings, message):
    rows = [{"text": text, "label": label} for text, label in [*reviews(4), ("a day", "other")]]
    with pytest.raises(xlnet_tf.XLNetError, match=message):
        xlnet_tf.fine_tune(rows, teacher=teacher and Model(every_task.make(teacher)), **MICRO | settings)
