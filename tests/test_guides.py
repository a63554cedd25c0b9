"""Each guide runs as written, on small stand-ins for its models and its files. The second version has its own test."""

import re
import shutil
from pathlib import Path

import pytest

from tests import every_task, support
from tests.guides import GUIDES, Shell, commands
from tests.support import MICRO, reviews, write_csv, write_jsonl
from xlnet_tf.weights import saving


def write_files():
    rows = reviews(120)
    words = [every_task.deciding_word(text) for text, _ in rows]
    write_csv("reviews.csv", rows)
    write_csv("new.csv", enumerate(["a good film", "a bad day"]), ("id", "text"))
    Path("news.txt").write_text("the film was good\n")
    tagged = [
        {"tokens": x.split(), "tags": ["B-mood" if word == y else "O" for word in x.split()]}
        for (x, _), y in zip(rows, words, strict=True)
    ]
    write_jsonl(Path("sentences.jsonl"), tagged)
    for suffix, part in (("", slice(12)), ("_dev", slice(12, 24))):
        asked = [(f"was {word}", text, word) for (text, _), word in zip(rows[part], words[part], strict=True)]
        write_csv(f"questions{suffix}.csv", asked, ("question", "context", "answer"))
        write_csv(f"pairs{suffix}.csv", [(text[:25], text) for text, _ in rows[part]], ("query", "passage"))
    long_rows = [(f"{text} " * 70, label) for text, label in rows]
    write_csv("long_reviews.csv", long_rows[:16])
    write_csv("long_dev.csv", long_rows[16:24])
    write_csv("long_new.csv", [[text] for text, _ in long_rows[:2]], ["text"])
    Path("books").mkdir()
    Path("books/a.txt").write_text(support.prose(3000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "last_answer"),
    [
        ("classifier", '"predictions"'),
        ("entities", '"entities"'),
        ("answers", '"answer"'),
        ("search", '"embedding"'),
        ("long-texts", '"truncated": false'),
        ("pretraining", '"probability"'),
    ],
)
def test_a_guide_ends_with_an_answer_from_a_server(name, last_answer, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write_files()
    # Where the hub would be asked for a model, a folder of that name is found first.
    shutil.copytree(MICRO["init_checkpoint"], "sentence-transformers/all-MiniLM-L6-v2")
    saving.save(every_task.make("question_answering"), "distilbert/distilbert-base-cased-distilled-squad")
    with Shell() as shell:
        for line in commands(GUIDES / f"{name}.md"):
            shell.run(line)
    assert last_answer in capfd.readouterr().out.splitlines()[-1]


def test_every_guide_is_run_and_linked():
    names = {page.stem for page in GUIDES.glob("*.md")}
    assert set(re.findall(r"docs/guides/([\w-]+)\.md", (support.ROOT / "README.md").read_text())) == names
    assert all(f'("{name}", ' in Path(__file__).read_text() for name in names - {"second-version"})
