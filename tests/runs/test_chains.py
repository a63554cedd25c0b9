"""Whatever a user does with a model, in any order: its score stays true, it keeps its settings, and the gate agrees."""

import pickle
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import xlnet_tf
from tests import support
from tests.support import FILLER, MICRO, read_json
from xlnet_tf import cli

TRAINING_STEPS = ["continue", "add rows", "repeat rows", "distil", "resume", "tune", "set a threshold", "collapse"]
OTHER_STEPS = ["evaluate", "save and load", "pickle", "export"]
LEARNS_BY_HEART = MICRO | {"train_steps": 250, "train_batch_size": 64, "learning_rate": 0.02, "verbose": False}
LEARNS_BY_HEART |= {"dropout": 0, "dropatt": 0, "baseline": "none", "do_eval": True}
FIRST_GIVEN = {"text_column": "remark", "label_column": "mood", "group_column": "customer", "eval_fraction": 0.3}
FIRST_GIVEN |= {"label_names": ["no", "yes"], "skip_labels": ["unknown"], "keep": "tail", "max_seq_length": 192}
GIVEN_ANEW = {
    "tune": {"calibrate": True, "target_precision": 0.6},
    "set a threshold": {"min_probability": 0.8, "predict_threshold": 0},
    "collapse": {"predict_threshold": 99},  # so that it says "no" to every row
}


class Chain:
    """Each customer writes nearly the same text three times, with a random label. Only a leak can beat chance."""

    def __init__(self, home, seed, gate_passes):
        self.home = home
        self.rng = random.Random(seed)
        self.gate_passes = gate_passes
        self.given = dict(FIRST_GIVEN)
        self.rows = self.new_rows(70)
        self.call = {"model_dir": home / "first", "seed": seed} | FIRST_GIVEN
        self.train()

    def new_rows(self, customers):
        rows = []
        for _ in range(customers):
            words = " ".join(self.rng.choices(FILLER, k=8))
            shared = {"mood": self.rng.choice("01"), "customer": words, "text": "not this column"}
            rows += [shared | {"remark": f"{words} {last}"} for last in FILLER[:3]]
        return [*rows, rows[-1] | {"mood": "unknown"}]

    def train(self):
        self.model = xlnet_tf.fine_tune(self.rows, **LEARNS_BY_HEART | self.call)
        assert self.model.labels == ("no", "yes")
        assert "eval_seen_rows" not in self.model.results
        self.check_score(self.model.results["eval_accuracy"], customers=int(0.25 * 70))
        used = read_json(self.call["model_dir"] / "settings.json")
        assert {name: used[name]["value"] for name in self.given} == self.given
        if "min_probability" in self.given:
            assert "confident" in self.model.predict(["a day"])
        else:
            assert used["min_probability"]["origin"] == "default"

    def check_score(self, accuracy, customers):
        assert accuracy <= stats.binom.ppf(0.999, customers, 0.5) / customers

    def take_training_step(self, step, name):
        self.rows += {"add rows": self.new_rows(30), "repeat rows": self.rng.choices(self.rows, k=60)}.get(step, [])
        if step == "resume":
            self.call |= {"train_steps": self.call.get("train_steps", 250) + 20}
            return self.train()
        anew = GIVEN_ANEW.get(step, {})
        self.call = {"model_dir": self.home / name, "seed": self.rng.randrange(99), "train_steps": 100} | anew
        self.call["init_checkpoint"] = self.model
        if step == "distil":
            self.call |= {"teacher": self.model, "unlabelled_file": self.rows}
        if anew.keys() & {"min_probability", "target_precision"}:  # which replace each other
            self.given = {k: x for k, x in self.given.items() if k not in ("min_probability", "target_precision")}
        self.given |= anew
        return self.train()

    def take_other_step(self, step, name):
        if step == "evaluate":
            self.check_score(self.model.evaluate(self.new_rows(20))["eval_accuracy"], customers=20)
            self.model.evaluate(self.new_rows(1))
        elif step == "save and load":
            self.model.save(self.home / name)
            self.model = xlnet_tf.load(self.home / name)
        elif step == "pickle":
            self.model = pickle.loads(pickle.dumps(self.model))
        else:
            flags = {"model_dir": self.call["model_dir"], "export_dir": self.home / name, "export_tokens": False}
            status = cli.run(support.arguments("classify", **flags))
            assert (status == 0) == (self.home / name / "1").exists() == self.should_pass()

    def should_pass(self):
        return len(set(self.model.predict(self.rows)["label"])) > 1

    def check_gate(self, name):
        self.model.save(self.home / f"{name}-copy")
        models = [self.model, pickle.loads(pickle.dumps(self.model))]
        models += [xlnet_tf.load(self.home / f"{name}-copy"), xlnet_tf.load(self.call["model_dir"])]
        decisions = [self.gate_passes(lambda model=model: model.export(self.home / "none")) for model in models]
        assert decisions == [self.should_pass()] * 4
        assert self.should_pass() == (self.given.get("predict_threshold", 0) == 0)


@pytest.mark.slow
@settings(max_examples=3)
@example(["add rows", "tune", "pickle", "repeat rows", "resume", "export", "save and load", "distil"], 0)
@example(["collapse", "evaluate", "export", "save and load", "continue", "set a threshold", "pickle", "continue"], 0)
@given(st.lists(st.sampled_from(TRAINING_STEPS + OTHER_STEPS), min_size=3, max_size=4), st.integers(1, 99))
def test_any_chain_of_steps(tmp_path_factory, gate_passes, steps, seed):
    chain = Chain(tmp_path_factory.mktemp("chain"), seed, gate_passes)
    by_heart = chain.model.evaluate(chain.rows)
    assert by_heart["eval_accuracy"] > 0.75  # so a leak would show
    assert by_heart["eval_seen_rows"] == 210 - 63
    for number, step in enumerate(steps):
        (chain.take_training_step if step in TRAINING_STEPS else chain.take_other_step)(step, str(number))
        chain.check_gate(str(number))
