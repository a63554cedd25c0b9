"""Explanations, against leaving each word out of the text itself."""

import json

import numpy as np
import pytest
from scipy import special

from tests import every_task
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.inference import explaining

TEXT = "the old  film was quite awful"


def without(text, start, end):
    return text[:start] + text[end:]


@pytest.mark.parametrize("name", ["classification", "multi_label", "long_documents"])
def test_a_score_is_the_fall_in_log_odds_without_the_word(name):
    labels = {"labels": ("a", "neg", "pos")}
    model = Model(every_task.make(name, **labels, calibration_temperature=2.0))
    [found] = model.explain([TEXT], "neg")
    assert found.words == TEXT.split() == [TEXT[start:end] for start, end in found.offsets]
    probabilities = model.predict([TEXT, *(without(TEXT, *at) for at in found.offsets)])["probabilities"]
    log_odds = special.logit(probabilities[:, 1].astype(float))
    close(found.scores, log_odds[0] - log_odds[1:])
    close(found.prediction, probabilities[0, 1])
    assert model.explain([TEXT])[0].label == model.labels[probabilities[0].argmax()]


def test_both_texts_of_a_pair_are_explained_and_what_is_cut_scores_0():
    model = Model(every_task.make("regression", max_seq_length=32))
    [found, long] = model.explain([TEXT, "good " * 60], text_pair=["very good", "bad"])
    scores = model.predict([TEXT] * 3, text_pair=["very good", "good", "very"])["score"]
    close(found.pair.scores, scores[0] - scores[1:])
    assert (found.label, found.truncated, long.truncated) == (None, False, True)
    assert len(long.words) == 60
    assert long.scores[0] != 0 == long.scores[-1]


def test_chinese_words_are_the_vocabularys_pieces():
    text = "房间很干净, isn't it"
    starts, ends = [0, 0, 2, 3, 5, 7, 10, 11, 13], [0, 2, 3, 5, 6, 10, 11, 12, 15]
    numbers, offsets = explaining._words(text, starts, ends)
    assert [text[start:end] for start, end in offsets] == ["房间", "很", "干净", ",", "isn't", "it"]
    assert numbers == [0, 0, 1, 2, 3, 4, 4, 4, 5]


def test_the_command_and_the_notebook_keep_text_as_text(command, tmp_path):
    model, text = Model(every_task.make("classification")), "good <script>[red]\x1b[2J film"
    model.save(tmp_path / "m")
    [expected] = found = model.explain([text])
    assert "<script>" not in found._repr_html_()
    assert "&lt;" in found._repr_html_()
    shown = command("explain", init_checkpoint=tmp_path / "m", text=text)
    assert "[red]\\x1b[2J" in shown
    line = json.loads(command("explain", "json", init_checkpoint=tmp_path / "m", text=text).splitlines()[0])
    assert line["words"] == expected.words
    close(line["scores"], expected.scores)
    assert np.ptp(expected.scores) > 0


def test_what_cannot_be_explained_is_refused():
    with pytest.raises(XLNetError, match="not tagging"):
        Model(every_task.make("tagging")).explain(["a"])
    with pytest.raises(XLNetError, match="over the limit"):
        Model(every_task.make("long_documents")).explain(["good " * 40000])


@pytest.mark.parametrize("text", ["किताब अच्छी है", "கோயில் பெரியது", "cafe\u0301s ferme\u0301s"])
def test_a_vowel_sign_or_an_accent_does_not_end_a_word(text):
    starts = [n for n, character in enumerate(text) if character != " "]  # each is a piece
    _, offsets = explaining._words(text, starts, [n + 1 for n in starts])
    assert [text[start:end] for start, end in offsets] == text.split()
