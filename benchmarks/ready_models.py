"""Fine-tuned encoders, converted with their heads and not trained, beside their sources under transformers.

    python -m benchmarks.ready_models JOB [MODEL]

JOB is reader, sentiment, reranker, tagger or search. MODEL is a converted folder, to use in place of the hub's name.
The source's answers are kept in runs/ready_models. Needs XLNET_TF_TEST_DATA and the `bench` extra.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.encoders import tasks
from benchmarks.workloads import DATA

KEPT = Path("runs/ready_models")


def paragraphs() -> list[str]:
    return [paragraph["context"] for paragraph in tasks.read_paragraphs(DATA / "xquad/xquad.en.json")]


def questions() -> tasks.Rows:
    rows = []
    for n, paragraph in enumerate(tasks.read_paragraphs(DATA / "xquad/xquad.en.json")):
        for question in paragraph["qas"]:
            rows.append(question | {"context": paragraph["context"], "paragraph": n})
    return rows


def source_outputs(name: str, kind: str, *columns: list[str], **options: Any) -> Any:
    """Yields each row's encoding, with the outputs of the source for it."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name).eval()
    for texts in zip(*columns, strict=True):
        row = tokenizer(*texts, return_offsets_mapping=True, return_tensors="pt", **{"truncation": True} | options)
        with torch.inference_mode():
            yield row, model(**{name: row[name] for name in tokenizer.model_input_names})


# The reader


def source_answers(name: str) -> list[str]:
    """The best span of up to 30 tokens, in windows of 384 that overlap by 128, as such readers are decoded."""
    rows = questions()
    options = {"truncation": "only_second", "max_length": 384, "stride": 128, "return_overflowing_tokens": True}
    columns = ([row[column] for row in rows] for column in ("question", "context"))
    outputs = source_outputs(name, "QuestionAnswering", *columns, padding=True, **options)
    answers = []
    for row, (windows, logits) in zip(rows, outputs, strict=True):
        spans = []
        for n, offsets in enumerate(windows["offset_mapping"].tolist()):
            passage = [at for at, text in enumerate(windows.sequence_ids(n)) if text == 1]
            sums = (logits.start_logits[n, passage, None] + logits.end_logits[n, passage]).numpy()
            lengths = np.arange(len(passage)) - np.arange(len(passage))[:, None]
            start, end = np.unravel_index(np.where((lengths >= 0) & (lengths < 30), sums, -np.inf).argmax(), sums.shape)
            spans.append((sums[start, end], row["context"][offsets[passage[start]][0] : offsets[passage[end]][1]]))
        answers.append(max(spans)[1])
    return answers


def our_answers(model: Any) -> list[str]:
    rows = questions()
    return model.predict(**{name: [row[name] for row in rows] for name in ("question", "context")})["answer"].tolist()


def answer_f1(answers: list[str], _: Any) -> float:
    return tasks.score("question_answering", answers, questions())


# The classifier


def sentences() -> tasks.Rows:
    return tasks.read_tsv(DATA / "glue/SST-2/dev.tsv", text=0, label=1)


def source_labels(name: str) -> list[int]:
    outputs = source_outputs(name, "SequenceClassification", [row["text"] for row in sentences()])
    return [int(output.logits.argmax()) for _, output in outputs]


def our_labels(model: Any) -> list[int]:
    return model.predict([row["text"] for row in sentences()])["logits"].argmax(axis=1).tolist()


def accuracy(labels: list[int], _: Any) -> float:
    return 100 * float(np.mean([label == int(row["label"]) for label, row in zip(labels, sentences(), strict=True)]))


# Search, and the reranker


def source_nearest(name: str, count: int = 1) -> list[list[int]]:
    from sentence_transformers import SentenceTransformer

    return our_nearest(SentenceTransformer(name), count, "encode")


def our_nearest(model: Any, count: int = 1, method: str = "embed") -> list[list[int]]:
    asked, passages = (getattr(model, method)(texts) for texts in ([x["question"] for x in questions()], paragraphs()))
    return np.argsort(-asked @ passages.T, axis=1)[:, :count].tolist()


def recall(nearest: list[list[int]], _: Any) -> float:
    return 100 * float(np.mean([row["paragraph"] in found for row, found in zip(questions(), nearest, strict=True)]))


def candidates() -> list[tuple[dict[str, Any], list[int]]]:
    """Every fourth question, with the ten paragraphs that MiniLM finds for it under sentence-transformers."""
    nearest = kept("candidates", lambda: source_nearest(tasks.ENGLISH, 10))
    return list(zip(questions(), nearest, strict=True))[::4]


def candidate_pairs() -> tuple[list[str], list[str]]:
    texts = paragraphs()
    rows = candidates()
    return [row["question"] for row, found in rows for _ in found], [texts[n] for _, found in rows for n in found]


def source_scores(name: str) -> list[float]:
    return [float(output.logits) for _, output in source_outputs(name, "SequenceClassification", *candidate_pairs())]


def our_scores(model: Any) -> list[float]:
    asked, passages = candidate_pairs()
    return model.predict(asked, text_pair=passages)["score"].tolist()


def reciprocal_rank(scores: list[float], _: Any) -> float:
    ranks = []
    for (row, found), own in zip(candidates(), np.reshape(scores, (-1, 10)), strict=True):
        order = [found[n] for n in np.argsort(-own)]
        ranks.append(order.index(row["paragraph"]) + 1 if row["paragraph"] in order else np.inf)
    return float(np.mean(1 / np.array(ranks)))


# The tagger


def wikipedia_sentences() -> list[str]:
    return [sentence for text in paragraphs() for sentence in re.split(r"(?<=[a-z]{2}\.) (?=[A-Z])", text)]


def source_entities(name: str) -> list[list]:
    """Each word has the tag of its first piece."""
    import transformers

    tags = transformers.AutoConfig.from_pretrained(name).id2label
    entities: list[list] = []
    for n, (row, output) in enumerate(source_outputs(name, "TokenClassification", wikipedia_sentences())):
        before = ""
        for word in sorted(set(row.word_ids()) - {None}):
            prefix, _, kind = tags[int(output.logits[0, row.word_to_tokens(word).start].argmax())].partition("-")
            start, end = row.word_to_chars(word)
            if kind and (prefix == "B" or kind != before):
                entities.append([n, kind, start, end])
            elif kind:
                entities[-1][3] = end
            before = kind
    return entities


def our_entities(model: Any) -> list[list]:
    found = model.predict(wikipedia_sentences())
    entities = []
    for n, count in enumerate(found["count"]):
        entities += [[n, *(found[name][n, k] for name in ("labels", "starts", "ends"))] for k in range(count)]
    return entities


def entity_f1(entities: list[list], theirs: list[list]) -> float:
    return 2 * len(set(map(tuple, entities)) & set(map(tuple, theirs))) / (len(entities) + len(theirs))


class Job(NamedTuple):
    name: str
    source: Callable[[str], Any]
    ours: Callable[[Any], Any]
    score: Callable[[Any, Any], float]  # of some answers, given the source's


JOBS = {
    "reader": Job("distilbert/distilbert-base-cased-distilled-squad", source_answers, our_answers, answer_f1),
    "sentiment": Job("distilbert/distilbert-base-uncased-finetuned-sst-2-english", source_labels, our_labels, accuracy),
    "reranker": Job("cross-encoder/ms-marco-MiniLM-L6-v2", source_scores, our_scores, reciprocal_rank),
    "tagger": Job("dslim/bert-base-NER", source_entities, our_entities, entity_f1),
    "search": Job("sentence-transformers/all-mpnet-base-v2", source_nearest, our_nearest, recall),
}


def kept(name: str, compute: Callable[[], Any]) -> Any:
    path = KEPT / f"{name}.json"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def compare(title: str, folder: str | None = None) -> None:
    import xlnet_tf

    job = JOBS[title]
    ours = job.ours(xlnet_tf.load(folder or job.name))
    theirs = kept(title, lambda: job.source(job.name))
    print(f"{job.name}: {job.score(ours, theirs):.3f} converted, {job.score(theirs, theirs):.3f} under transformers")


if __name__ == "__main__":
    if sys.argv[1:2] not in [[title] for title in JOBS]:
        sys.exit(__doc__)
    compare(*sys.argv[1:])
