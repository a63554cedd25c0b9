"""What a run keeps of the model that it continues. Nothing here trains."""

import pandas as pd
import pytest

from tests import every_task
from tests.plans import chosen, plan, pretend_to_train
from tests.support import MICRO, close, reviews, write_csv, write_jsonl
from xlnet_tf import XLNetError, load
from xlnet_tf.config.choices import Choices
from xlnet_tf.runs.start import Continued, Fresh, Resumed, Used
from xlnet_tf.runs.train import build

HEADER = ("remark", "mood", "customer", "trust")
COLUMNS = {"text_column": "remark", "label_column": "mood"}
NAMES = ("neg", "mid", "pos")


def tickets(start, stop, moods=("0", "1", "2")):
    return [(f"the story of day {n}", moods[n % len(moods)], f"c{n // 5}", 1 + n % 2) for n in range(start, stop)]


@pytest.fixture
def family(tmp_path):
    """Plans a run on these rows, from the model of the run that it planned before."""
    models = [MICRO["init_checkpoint"]]

    def next_generation(rows, header=HEADER, **settings):
        path = rows if not isinstance(rows, list) else write_csv(tmp_path / f"{len(models)}.csv", rows, header)
        made = plan(do_train=True, train_file=path, init_checkpoint=models[-1], **settings)
        models.append(pretend_to_train(made, tmp_path / str(len(models))))
        return made

    next_generation.models = models
    return next_generation


def customers(prepared):
    return set(prepared.records.table.column(prepared.records.table.names.index("customer")))


def test_a_child_and_a_grandchild_keep_all_that_was_given_for_the_data_and_the_task(family):
    given = COLUMNS | {"group_column": "customer", "weight_column": "trust", "label_names": NAMES}
    given |= {"skip_labels": ("unknown",), "eval_fraction": 0.25, "calibrate": True, "min_probability": 0.7}
    given |= {"class_weights": "balanced", "max_seq_length": 192, "keep": "tail", "summary_type": "first"}
    family(tickets(0, 100), do_eval=True, learning_rate=0.5, **given)
    for start in (100, 200):
        rows = [*tickets(start, start + 100, ("0", "1", "2", "unknown")), ("the day " * 200, "1", "c0", 1)]
        made = family(rows, do_eval=True)
        assert chosen(made, *given) == [(value, "model") for value in given.values()]
        assert made.task.labels == NAMES
        assert customers(made.evaluation.data).isdisjoint(customers(made.training.rows[0]))
        assert (made.evaluation.tuning.calibrate, made.task.settings.calibration_temperature) == (True, None)
        assert made.settings["learning_rate"] != 0.5  # which is about a run, and not about its data or its task


def test_what_is_given_anew_wins_and_is_passed_on(family):
    family(tickets(0, 60), **COLUMNS, group_column="customer", class_weights="balanced", keep="tail")
    family(tickets(60, 120), group_column="none", class_weights="none", keep="both")
    made = family(tickets(120, 180), do_eval=True)
    assert (made.task.lineage.held_out.group_column, made.task.settings.class_weights) == (None, "")
    assert made.task.settings.keep == "both"


def test_a_threshold_and_the_request_for_one_replace_each_other(family):
    family(tickets(0, 60), **COLUMNS, min_probability=0.7)
    made = family(tickets(60, 120), do_eval=True, target_precision=0.9)
    assert (made.task.settings.min_probability, made.evaluation.tuning.target_precision) == (None, 0.9)
    assert family(tickets(120, 180), do_eval=True).evaluation.tuning.target_precision == 0.9
    with pytest.raises(XLNetError, match=r"`target_precision=0.9`, which must be fitted again.*`do_eval=True`"):
        family(tickets(180, 240))
    assert family(tickets(180, 240), min_probability=0.2).task.settings.min_probability == 0.2
    assert family(tickets(240, 300)).task.settings.min_probability == 0.2


def test_a_column_that_the_new_file_lacks_is_named_and_not_forgotten(family, capfd):
    family(tickets(0, 60), **COLUMNS, group_column="customer")
    capfd.readouterr()
    made = family([row[:2] for row in tickets(60, 120)], ("text", "mood"), do_eval=True)
    output = capfd.readouterr().err
    assert "--group_column=customer, and" in output
    assert "--text_column=remark, and" in output
    assert output.count("Read ") == 1
    assert made.training.rows[0].records.columns == {"text": "text", "label": "mood"}
    assert family(tickets(120, 180), do_eval=True).task.lineage.held_out.group_column == "customer"


def test_a_column_that_was_given_by_number_is_found_by_name(family):
    family(tickets(0, 60), text_column="1", label_column="2", group_column="3")
    made = family([row[::-1] for row in tickets(60, 120)], HEADER[::-1], do_eval=True)
    assert made.training.rows[0].records.columns == {"text": "remark", "label": "mood"}
    assert made.task.lineage.held_out.group_column == "customer"


@pytest.mark.parametrize("header", [("label", "id", "text"), None])
def test_a_number_from_a_file_with_no_header_misreads_no_other_file(family, header, tmp_path):
    rows = [(label if n % 9 else "unknown", text) for n, (text, label) in enumerate(reviews(60))]
    (tmp_path / "a.csv").write_text("".join(f"{label},{text}\n" for label, text in rows))
    family(tmp_path / "a.csv", label_column="1", text_column="2", skip_labels="unknown")
    if header:
        made = family([(label, f"T-{n}", text) for n, (label, text) in enumerate(rows)], header)
    else:
        (tmp_path / "a.csv").write_text("".join(f"{text},{label}\n" for label, text in rows))
        made = family(tmp_path / "a.csv")
    assert (made.task.labels, made.training.rows[0].records.inputs["text"][0]) == (("neg", "pos"), rows[1][1])


@pytest.mark.parametrize("anew", [{"text_column": "subject,remark"}, {"text_column": "remark"}, {"pair": False}])
def test_a_pair_can_become_one_text(family, anew):
    rows = [("a day", text, label) for text, label in reviews(20)]
    family(rows, ("subject", "remark", "mood"), text_column="subject", text_pair_column="remark", label_column="mood")
    assert list(family(rows, ("subject", "remark", "mood"), **anew).training.rows[0].records.inputs) == ["text"]


def test_a_threshold_that_was_given_to_load_is_passed_on(family):
    family(tickets(0, 60), **COLUMNS, do_eval=True, target_precision=0.9)
    family.models.append(family.models[-1].with_name("with a threshold"))
    load(family.models[-2], min_probability=0.8).save(family.models[-1])
    assert family(tickets(60, 120)).task.settings.min_probability == 0.8


def test_a_run_that_trains_longer_fits_again_what_was_tuned_since(own_run, command):
    command("classify", **own_run | {"do_train": False}, calibrate=True, min_probability=0.7)
    assert not plan(**own_run).evaluation.tuning.calibrate  # with no step left, the stored fit holds
    longer = plan(**own_run | {"train_steps": 90})
    assert (longer.evaluation.tuning.calibrate, longer.task.settings.min_probability) == (True, 0.7)


def test_a_public_set_is_tuned_on_again(tmp_path):
    for split in ("train", "dev"):
        rows = "".join(f"{text}\t{int(label == 'pos')}\n" for text, label in reviews(20))
        (tmp_path / f"{split}.tsv").write_text("sentence\tlabel\n" + rows)
    flags = {"task_name": "sst-2", "data_dir": tmp_path, "do_train": True, "do_eval": True}
    parent = pretend_to_train(plan(**MICRO, **flags, target_precision=0.8), tmp_path / "parent")
    assert plan(**flags, init_checkpoint=parent).evaluation.tuning.target_precision == 0.8


@pytest.mark.parametrize("names", [None, NAMES])
def test_integer_labels_that_lack_a_class_keep_the_whole_output_layer(family, names):
    family(tickets(0, 60), **COLUMNS, label_names=names)
    parent = load(family.models[-1])
    made = family(tickets(60, 120, ("0", "2")))
    assert made.task.labels == parent.labels
    close(build(made).linear.kernel, parent._task.linear.kernel, 0)


def test_an_added_label_comes_last_and_an_integer_with_no_name_says_whose_names_they_are(family):
    family(tickets(0, 60, ("0", "1", "2", "zero")), **COLUMNS, label_names=NAMES, class_weights="pos=2")
    made = family(tickets(60, 120, ("0", "1", "2", "zero", "angry")))
    assert (made.task.labels, made.task.settings.class_weights) == ((*NAMES, "zero", "angry"), "pos=2")
    with pytest.raises(
        XLNetError, match=r'the label 3 has no name.*starting model brought `label_names="neg,mid,pos"`'
    ):
        family(tickets(120, 180, ("0", "3")))


def test_a_files_own_label_names_come_before_inherited_ones(family, tmp_path):
    import pyarrow.parquet

    family(tickets(0, 60), **COLUMNS, label_names=NAMES)
    table = pyarrow.Table.from_pandas(pd.DataFrame({"remark": ["a", "b", "c"], "mood": [0, 1, 2]}))
    features = '{"info": {"features": {"mood": {"names": ["pos", "mid", "neg"], "_type": "ClassLabel"}}}}'
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": features}), tmp_path / "a.parquet")
    made = family(tmp_path / "a.parquet")
    assert (made.training.rows[0].records.labels, made.task.labels) == (["pos", "mid", "neg"], NAMES)


def test_a_model_for_other_labels_passes_on_only_its_groups(family):
    family(tickets(0, 60), **COLUMNS, label_names=NAMES, group_column="customer", calibrate=True, do_eval=True)
    made = family(tickets(60, 120, ("sport", "art")), **COLUMNS)
    assert made.task.labels == ("art", "sport")
    assert made.task.lineage.given == COLUMNS | {"group_column": "customer"}


def test_a_column_for_each_label_keeps_the_task(family):
    rows = [(text, n % 2, int(n % 3 == 0)) for n, (text, _) in enumerate(reviews(30))]
    family(rows, ("text", "a", "b"), label_column="a,b")
    made = family(rows, ("text", "a", "b"))
    assert (made.task.name, made.training.rows[0].records.labels[:2]) == ("multi_label", [["b"], ["a"]])


@pytest.mark.parametrize("name", ["regression", "multiple_choice", "tagging", "completion", "contrastive"])
def test_every_task_is_continued_without_being_named_again(family, name, tmp_path):
    path = every_task.write_data(name, tmp_path)
    if name == "regression":
        path = write_jsonl(path, [{"text": text, "label": n / 4} for n, (text, _) in enumerate(reviews(20))])
    first = family(path, task_type=name, max_seq_length=192)
    assert family(path).task.settings == first.task.settings


def test_a_run_is_one_of_four_kinds(trained):
    path = trained.parent / "train.csv"
    assert type(plan(**MICRO, do_train=True, train_file=path).start) is Fresh
    assert type(plan(init_checkpoint=trained, do_train=True, train_file=path).start) is Continued
    assert type(plan(**MICRO, model_dir=trained, do_train=True, do_eval=True, train_file=path).start) is Resumed
    assert type(plan(model_dir=trained, do_eval=True, train_file=path).start) is Used


def test_a_misspelt_setting_raises():
    settings = Choices.of({"seed": 0}, {})
    assert settings["task_name"] is None  # which other kinds of run have
    for slip in (
        lambda: settings["sed"],
        lambda: settings.is_given("sed"),
        lambda: settings.suggest("data", {"sed": 1}),
    ):
        with pytest.raises(KeyError, match="no setting 'sed'"):
            slip()
    with pytest.raises(KeyError):
        settings["max_qa_length"]  # which is one task's
