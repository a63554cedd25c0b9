"""The source encoder under transformers, with its own tokenizer and its usual heads."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.encoders.tasks import Benchmark, Rows

transformers.logging.set_verbosity_error()
_PART = 8  # rows of about one length are read together, so that little is padding
_MOST_ANSWER_TOKENS = 64


def mean_embeddings(name: str, texts: list[str], length: int) -> np.ndarray:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        rows = (tokenizer(text, truncation=True, max_length=length, return_tensors="pt") for text in texts)
        return np.stack([model(**row).last_hidden_state[0].mean(0).numpy() for row in rows])


class Classification:
    Model: Any = transformers.AutoModelForSequenceClassification

    def __init__(self, benchmark: Benchmark, training: Rows, test: Rows) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(benchmark.encoder)
        self.options = {"truncation": True, "max_length": benchmark.max_length}
        self.labels = sorted({x for row in training for x in row.get("tags", [row.get("label")])})
        self.model = self.Model.from_pretrained(benchmark.encoder, num_labels=self.output_count())
        # Only the rows of the table that are read are kept, which saves time and changes no result.
        used = {self.tokenizer.pad_token_id, *(n for row in training + test for n in self.encode(row)["input_ids"])}
        self.used = torch.tensor(sorted(used))
        table = self.model.get_input_embeddings().weight[self.used].detach()
        self.model.set_input_embeddings(torch.nn.Embedding.from_pretrained(table, freeze=False))

    def output_count(self) -> int:
        return max(len(self.labels), 2)

    def encode(self, row: dict[str, Any]) -> Any:
        return self.tokenizer(row["text"], row.get("text_pair"), **self.options)

    def loss(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> tuple[torch.Tensor, int]:
        """A sum, and its weight."""
        return -output.logits[n].log_softmax(-1)[self.labels.index(row["label"])], 1

    def answer(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> Any:
        return self.labels[output.logits[n].argmax()]

    def read(self, rows: Rows) -> Iterator[tuple[int, tuple]]:
        """Each row's number, with the arguments of `loss` and `answer`."""
        encoded = [self.encode(row) for row in rows]
        order = sorted(range(len(rows)), key=lambda n: len(encoded[n]["input_ids"]))
        for start in range(0, len(order), _PART):
            part = order[start : start + _PART]
            batch = dict(self.tokenizer.pad([dict(encoded[n]) for n in part], return_tensors="pt"))
            output = self.model(**batch | {"input_ids": torch.searchsorted(self.used, batch["input_ids"])})
            yield from ((n, (output, place, rows[n], encoded[n])) for place, n in enumerate(part))


class Tagging(Classification):
    Model = transformers.AutoModelForTokenClassification

    def encode(self, row: dict[str, Any]) -> Any:
        return self.tokenizer(row["tokens"], is_split_into_words=True)

    def _first_tokens(self, encoded: Any) -> dict[int, int]:
        return {word: n for n, word in reversed(list(enumerate(encoded.word_ids()))) if word is not None}

    def loss(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> tuple[torch.Tensor, int]:
        """As in our tagger, a word's later pieces are taught to be inside its entity."""
        first = self._first_tokens(encoded)
        tags = {
            token: row["tags"][word] if token == first[word] else row["tags"][word].replace("B-", "I-")
            for token, word in enumerate(encoded.word_ids())
            if word is not None
        }
        return -output.logits[n].log_softmax(-1)[list(tags), [*map(self.labels.index, tags.values())]].sum(), len(tags)

    def answer(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> Any:
        first = self._first_tokens(encoded)
        best = output.logits[n].argmax(-1)
        return [self.labels[best[first[word]]] if word in first else "O" for word in range(len(row["tokens"]))]


class QuestionAnswering(Classification):
    Model = transformers.AutoModelForQuestionAnswering

    def encode(self, row: dict[str, Any]) -> Any:
        return self.tokenizer(row["question"], row["context"], **self.options)

    def _passage(self, encoded: Any) -> list[int]:
        return [n for n, sequence in enumerate(encoded.sequence_ids()) if sequence == 1]

    def loss(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> tuple[torch.Tensor, int]:
        [answer] = row["answers"]
        start = answer["answer_start"]
        spans = {token: encoded.token_to_chars(token) for token in self._passage(encoded)}
        inside = [token for token, x in spans.items() if x.end > start and x.start < start + len(answer["text"])] or [0]
        size = len(encoded["input_ids"])
        starts, ends = (x[n, :size].log_softmax(-1) for x in (output.start_logits, output.end_logits))
        return -(starts[inside[0]] + ends[inside[-1]]) / 2, 1

    def answer(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> Any:
        passage = self._passage(encoded)
        scores = output.start_logits[n, passage, None] + output.end_logits[n, passage]
        allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(_MOST_ANSWER_TOKENS - 1)
        first, last = divmod(int(scores.masked_fill(~allowed, -torch.inf).argmax()), len(passage))
        return row["context"][encoded.token_to_chars(passage[first]).start : encoded.token_to_chars(passage[last]).end]


class Regression(Classification):
    def output_count(self) -> int:
        return 1

    def loss(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> tuple[torch.Tensor, int]:
        return (output.logits[n, 0] - float(row["label"])) ** 2, 1

    def answer(self, output: Any, n: int, row: dict[str, Any], encoded: Any) -> Any:
        return float(output.logits[n, 0])


_HEADS = {
    "classification": Classification,
    "regression": Regression,
    "tagging": Tagging,
    "question_answering": QuestionAnswering,
}


def fine_tune_and_predict(benchmark: Benchmark, training: Rows, test: Rows, seed: int) -> list[Any]:
    torch.manual_seed(seed)
    rng = random.Random(seed)
    head = _HEADS[benchmark.task_type](benchmark, training, test)

    def losses() -> Iterator[torch.Tensor]:
        for _ in range(benchmark.epochs):
            rows = rng.sample(training, len(training))
            for start in range(0, len(rows), benchmark.batch):
                parts = [head.loss(*arguments) for _, arguments in head.read(rows[start : start + benchmark.batch])]
                yield sum(total for total, _ in parts) / sum(weight for _, weight in parts)

    head.model.train()
    optimizer = torch.optim.AdamW(head.model.parameters(), benchmark.learning_rate, weight_decay=0.0, fused=True)
    warm_up = int(benchmark.steps * benchmark.warm_up)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warm_up, benchmark.steps)
    for loss in losses():
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    head.model.eval()
    with torch.no_grad():
        answers = {n: head.answer(*arguments) for n, arguments in head.read(test)}
    return [answers[n] for n in range(len(test))]
