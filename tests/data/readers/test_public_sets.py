"""Real data sets are read whole, by name and unaided alike."""

import pytest

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import named_tasks
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.labels import label_ids
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tags import read_tagged

GLUE = ["CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI"]


@pytest.mark.parametrize("folder", GLUE)
def test_glue_has_a_row_for_each_line(shared, folder):
    paths = list((shared / "data/glue" / folder).glob("*.tsv"))
    assert paths
    for path in paths:
        split, _, part = path.stem.partition("_")
        name = f"mnli_{part or 'matched'}" if folder == "MNLI" else folder.lower()
        found = named_tasks.read_split(name, str(path.parent), split, labelled=split != "test")
        lines = len(path.read_bytes().rstrip(b"\r\n").split(b"\n"))
        assert len(found) == lines - (folder != "CoLA" or split == "test")
        if found.labels and folder != "STS-B":
            assert label_ids(found.labels, named_tasks.named_task(name).labels, str).min() == 0 or len(found) < 3
        if split == "dev" and folder in ("SST-2", "RTE", "QNLI", "STS-B", "WNLI"):
            unaided = read_records(str(path), TableOptions(), Wanted(True))
            assert (unaided.inputs, unaided.labels) == (found.inputs, found.labels)


def test_the_other_sets(shared):
    def counts(read, *names):
        return [len(read(str(shared / "data" / name), TableOptions(), Wanted(True))) for name in names]

    splits = ("train", "dev", "test")
    assert counts(READERS["label_lists"], *(f"goemotions/{x}.tsv" for x in splits)) == [43410, 5426, 5427]
    assert counts(read_records, *(f"chnsenticorp/{x}.tsv" for x in splits)) == [9600, 1200, 1200]
    wnut = ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    assert counts(read_tagged, *(f"wnut17/{name}" for name in wnut)) == [3394, 1009, 1287]
    imdb = [named_tasks.read_split("imdb", str(shared / "data/aclImdb"), x, labelled=True) for x in ("train", "dev")]
    assert list(map(len, imdb)) == [400, 200]
    assert not any("<br />" in text for text in imdb[0].inputs["text"])
    race = [named_tasks.read_split("race", str(shared / "data/RACE"), x, labelled=True) for x in ("train", "dev")]
    assert sum(len(set(x.table.lines)) for x in race) == 450
    assert set(race[1].labels) == {0, 1, 2, 3}


def test_yelp(tmp_path):
    (tmp_path / "test.csv").write_text('"5","Good, \\""very\\"" good"\n"1","Bad"\n')
    found = named_tasks.read_split("yelp5", str(tmp_path), "dev", labelled=True)
    assert (found.inputs["text"], found.labels) == (['Good, "very" good', "Bad"], ["5", "1"])
