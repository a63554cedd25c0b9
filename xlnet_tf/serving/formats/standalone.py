"""Runs the model in this folder without TensorFlow, and answers as its SavedModel would.

    pip install numpy sentencepiece onnxruntime    # or ai-edge-litert
    python predict.py TEXT [SECOND_TEXT]
    python predict.py QUESTION CONTEXT             # question answering
    python predict.py CONTEXT QUESTION OPTION...   # multiple choice
    python predict.py --batch ROWS.json            # a list of texts, or of lists of such arguments

`sentencepiece` breaks ties unlike the tokenizer that the model was trained with, so a few texts get other ids.
"""

import bisect
import itertools
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sentencepiece

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_MARKS = "".join(x for x in map(chr, range(0xFE00)) if unicodedata.category(x) in ("Mn", "Mc"))  # as Hindi's vowels
_LETTER = re.compile(rf"(?![{_UNSPACED}])[\w{_MARKS}]")
_BLANK = re.compile(r"__+|\b_|_\b|\0", re.ASCII)
_TAG = re.compile(r"([BIMESLU])[-_](.+)", re.IGNORECASE)

_MOST_TOKENS = 2048  # in one call to the runtime
_MOST_PADDING = 24  # tokens, which cost about as much as one more call

Answer = dict[str, Any]
Row = dict[str, np.ndarray]  # the runtime's inputs, as a batch of one


class Piece(NamedTuple):
    id: int
    start: int  # of its characters in the text. A lone word-start mark has none
    end: int


class Word(NamedTuple):
    first_piece: int
    start: int
    end: int


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _sigmoid(logits: Any) -> Any:
    return (1 + np.tanh(logits / 2)) / 2


def _window_starts(count: int, room: int, step: int) -> range:
    return range(0, max(count - room, 0) + step, step)


def _best_valid_tags(logits: np.ndarray, prefixes: list[str], kinds: list[str]) -> list[int]:
    """Viterbi's: a tag that continues an entity follows one of its own kind."""
    continues = np.array([prefix in ("I", "M", "E", "L") for prefix in prefixes])
    penalty = np.where(continues & (np.array(kinds)[:, None] != kinds), -1e30, 0)  # [previous, next]
    scores = np.where(continues, -1e30, logits[0])
    pointers = []
    for row in logits[1:]:
        pointers.append((scores[:, None] + penalty).argmax(axis=0))
        scores = (scores[:, None] + penalty).max(axis=0) + row
    path = [int(scores.argmax())]
    for previous in reversed(pointers):
        path.append(int(previous[path[-1]]))
    return path[::-1]


def _parse_tags(labels: list[str]) -> tuple[list[str], list[str]]:
    """Returns each tag's prefix and its kind, as B and PER. O has neither, and plain tags have no prefixes."""
    prefixes = []
    kinds = []
    for label in labels:
        match = _TAG.fullmatch(label)
        if not match and label.upper() != "O":
            return [""] * len(labels), labels
        prefixes.append(match[1].upper() if match else "")
        kinds.append(match[2] if match else "")
    return prefixes, kinds


def _entity_runs(words: list[Word], tags: list[int], prefixes: list[str], kinds: list[str]) -> list[list[int]]:
    """Returns the numbers of the words in each entity."""
    has_prefixes = any(prefixes)
    runs: list[list[int]] = []
    for n, tag in enumerate(tags):
        follows_a_space = n > 0 and words[n].start > words[n - 1].end
        if has_prefixes:
            follows_an_end = follows_a_space and prefixes[tags[n - 1]] in ("E", "S", "L", "U")
            begins = prefixes[tag] in ("B", "S", "U") or follows_an_end
        else:
            begins = follows_a_space
        if n == 0 or begins or kinds[tag] != kinds[tags[n - 1]]:
            runs.append([])
        runs[-1].append(n)
    return [run for run in runs if kinds[tags[run[0]]]]


def _chunks(lengths: list[int]) -> Iterator[list[int]]:
    """Numbers of rows that are about equally long, longest first, so that a batch of them has little padding."""
    chunk: list[int] = []
    padding = 0
    for n in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        width = lengths[chunk[0] if chunk else n]
        padding += width - lengths[n]
        if chunk and (padding > _MOST_PADDING or width * (len(chunk) + 1) > _MOST_TOKENS):
            yield chunk
            chunk, padding = [], 0
        chunk.append(n)
    if chunk:
        yield chunk


def _stacked(rows: list[Row]) -> Row:
    """The first row is the longest."""
    batch = {name: np.zeros((len(rows), *x.shape[1:]), np.int32) for name, x in rows[0].items()}
    for n, row in enumerate(rows):
        batch["length"][n] = length = row["length"][0]
        batch["input_ids"][n, :length] = row["input_ids"]
        batch["segment_ids"][n, :length] = row["segment_ids"]
    return batch


class Predictor:
    def __init__(self, folder: Path) -> None:
        self.description = json.loads((folder / "assets.extra/model.json").read_text(encoding="utf-8"))
        self.settings = self.description["settings"]
        self.labels = self.description["labels"]
        self.length = self.settings.get("max_seq_length", self.settings.get("seq_len"))
        self.separators = self.description["tokenizer"].get("separators", 1)  # between the texts of a pair
        self.cls_segment = self.description["tokenizer"].get("cls_segment", 2)
        self.vocabulary = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
        if self.description["format"] == "onnx":
            import onnxruntime

            session = onnxruntime.InferenceSession(folder / "model.onnx")
            names = [output.name for output in session.get_outputs()]
            self.run = lambda **batch: dict(zip(names, session.run(names, batch), strict=True))
        else:
            from ai_edge_litert.interpreter import Interpreter

            interpreter = Interpreter(str(folder / "model.tflite"), num_threads=os.cpu_count())
            self.run = interpreter.get_signature_runner("tokens")

    # From text to ids

    def _cleaned(self, text: str) -> str:
        """The text as the model reads it."""
        rules = self.description["tokenizer"]
        text = re.sub(r"\s", " ", re.sub("``|''", '"', text))
        if not (rules["keep_accents"] or text.isascii()):
            text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        return text.lower() if rules["uncased"] else text

    def _sources(self, text: str) -> list[int]:
        """Where each character of the cleaned text came from."""
        return [match.start() for match in re.finditer("``|''|.", text, re.DOTALL) for _ in self._cleaned(match[0])]

    def _split(self, piece: str) -> list[str]:
        """As in 2019, "1987," is split before its comma."""
        if not (piece.endswith(",") and piece[-2:-1].isdigit()):
            return [piece]
        parts = self.vocabulary.encode(piece[:-1].replace("▁", ""), out_type=str)
        if not piece.startswith("▁"):
            parts[0] = parts[0].removeprefix("▁")
        return [*filter(None, parts), ","]

    def _spellings(self, clean: str) -> list[str]:
        return [part for piece in self.vocabulary.encode(clean, out_type=str) for part in self._split(piece)]

    def pieces(self, text: str) -> list[Piece]:
        clean = self._cleaned(text)
        sources = [*self._sources(text), len(text)]
        normalized, offsets = self.vocabulary.normalize(clean, with_offsets=True)
        letters = [sources[at] for character, at in zip(normalized, offsets, strict=False) if character != "▁"]
        edges = [*(sources[at] for at in offsets), len(text)]
        found = []
        done = 0
        for piece in self._spellings(clean):
            size = len(piece.replace("▁", ""))
            start = letters[done] if done < len(letters) else len(text)
            done += size
            end = edges[bisect.bisect_right(edges, letters[done - 1])] if size else start
            found.append(Piece(self.vocabulary.piece_to_id(piece), start, end))
        return found

    def tokenize(self, text: str) -> list[int]:
        return self.vocabulary.piece_to_id(self._spellings(self._cleaned(text)))

    def _cut(self, ids: list[int], most: int, keep: str | None = None) -> list[int]:
        size = min(len(ids), most)
        head = {"head": size, "tail": 0, "both": size // 4}[keep or self.settings.get("keep", "head")]
        return ids[:head] + ids[len(ids) - size + head :]

    def _row(self, *parts: list[int]) -> Row:
        """A batch of one row, `A <sep> [B <sep>] <cls>`."""
        sep, cls = self.vocabulary.piece_to_id(["<sep>", "<cls>"])
        closed = [[*part, sep] for part in parts]
        if len(parts) == 2 and self.separators == 2:
            closed[1].insert(0, sep)
        ids = [*itertools.chain(*closed), cls]
        segments = [number for number, part in enumerate(closed) for _ in part] + [self.cls_segment]
        row = {"input_ids": ids, "segment_ids": segments, "length": len(ids)}
        return {name: np.array([values], np.int32) for name, values in row.items()}

    def _room(self, texts: int) -> int:
        """How many tokens the symbols leave in a row with this many texts."""
        return self.length - (texts - 1) * self.separators - 2

    def _fitted(self, parts: list[list[int]]) -> Row:
        sizes = list(map(len, parts))
        while sum(sizes) > self._room(len(parts)):
            sizes[0 if sizes[0] > sizes[-1] else -1] -= 1
        return self._row(*map(self._cut, parts, sizes))

    def encode(self, *texts: str) -> Row:
        """A text or a pair, cut to the model's length."""
        return self._fitted([self.tokenize(text) for text in texts])

    def _numbers(self, rows: list[Row]) -> list[Answer]:
        """The runtime's outputs for each row. Those that have an entry for each token may end in padding."""
        found: list[Answer] = [{} for _ in rows]
        for chunk in _chunks([int(row["length"][0]) for row in rows]):
            outputs = self.run(**_stacked([rows[n] for n in chunk]))
            for place, n in enumerate(chunk):
                found[n] = {name: values[place] for name, values in outputs.items() if name != "invalid"}
        return found

    # From numbers to an answer

    def _confident(self, probability: float) -> Answer:
        least = self.settings["min_probability"]
        return {} if least is None else {"confident": probability >= least}

    def _sureness(self, probabilities: np.ndarray, best: Any) -> Answer:
        return {"probability": probabilities[best], "probabilities": probabilities} | self._confident(
            probabilities[best]
        )

    def _calibrated(self, logits: np.ndarray) -> np.ndarray:
        return logits / (self.settings["calibration_temperature"] or 1)

    def _class(self, logits: np.ndarray) -> Answer:
        probabilities = _softmax(self._calibrated(logits))
        best = np.argmax([logits[0] + self.settings["predict_threshold"], *logits[1:]])
        return {"label": self.labels[best]} | self._sureness(probabilities, best)

    def _labels(self, logits: np.ndarray) -> Answer:
        probabilities = _sigmoid(self._calibrated(logits))
        given = logits > np.add(self.settings["label_thresholds"] or 0, self.settings["predict_threshold"])
        if self.settings.get("at_least_one_label") and not given.any():
            given[logits.argmax()] = True
        found = {"labels": ",".join(itertools.compress(self.labels, given)), "probabilities": probabilities}
        return found | self._confident(np.where(given, probabilities, 1 - probabilities).min())

    def _decoded(self, numbers: Answer) -> Answer:
        task = self.description["task"]
        if task == "regression":
            return {"score": numbers["logits"][0]}
        if task == "multi_label":
            return self._labels(numbers["logits"])
        if task != "classification":
            return {}
        least = self.settings.get("min_familiarity")
        return self._class(numbers["logits"]) | ({} if least is None else {"familiar": numbers["familiarity"] >= least})

    def _of_texts(self, rows: list[Sequence[str]]) -> list[Answer]:
        count = 2 if self.settings.get("pair") else 1
        if any(len(texts) != count for texts in rows):
            raise ValueError(f"This model takes {'a pair of texts' if count == 2 else 'one text'}.")
        tokenized = [[self.tokenize(text) for text in texts] for texts in rows]
        answers = []
        for parts, numbers in zip(tokenized, self._numbers(list(map(self._fitted, tokenized))), strict=True):
            truncated = sum(map(len, parts)) > self._room(count)
            answers.append(numbers | {"truncated": truncated} | self._decoded(numbers))
        return answers

    def _choice(self, context: str, question: str, *options: str) -> Answer:
        passage = self.tokenize(context)
        parts = _BLANK.split(question)
        room = self._room(2)
        rows = []
        truncated = False
        for option in options:
            whole = self.tokenize(option.join(parts) if len(parts) > 1 else f"{question} {option}")
            asked = self._cut(whole, min(self.settings["max_qa_length"], room), "tail")
            kept = self._cut(passage, room - len(asked))
            truncated |= len(kept) + len(asked) < len(passage) + len(whole)
            rows.append(self._row(kept, asked))
        scores = [numbers["logits"][0] for numbers in self._numbers(rows)]
        probabilities = _softmax(self._calibrated(np.array(scores)))
        best = probabilities.argmax()
        found = {"choice": best, "label": options[best], "logits": scores}
        return found | {"truncated": truncated} | self._sureness(probabilities, best)

    def _piece_logits(self, ids: list[int]) -> np.ndarray:
        """Each piece's, from the window in which it is most central."""
        room = self._room(1)
        margin = room // 4
        step = room - 2 * margin
        rows = [self._row(ids[at : at + room]) for at in _window_starts(len(ids), room, step)]
        windows = [found["logits"] for found in self._numbers(rows)]
        numbers = [min(max(n - margin, 0) // step, len(windows) - 1) for n in range(len(ids))]
        return np.array([windows[number][n - number * step] for n, number in enumerate(numbers)])

    def _words(self, pieces: list[Piece]) -> list[Word]:
        """Joins pieces into words, wherever a letter follows a letter with no space between them."""
        words: list[Word] = []
        last_character = ""
        for n, piece in enumerate(pieces):
            if piece.end <= piece.start:
                continue
            spelling = self.vocabulary.id_to_piece(piece.id).strip("▁")
            are_letters = _LETTER.match(last_character) and _LETTER.match(spelling)
            shares_a_character = words and piece.start < words[-1].end  # as the pieces of ½ do
            if shares_a_character or (
                are_letters and piece.start <= words[-1].end and not self.settings["splits_words"]
            ):
                words[-1] = words[-1]._replace(end=piece.end)
            else:
                words.append(Word(n, piece.start, piece.end))
            last_character = spelling[-1:]
        return words

    def _entities(self, text: str) -> Answer:
        """A word has the tag of its first piece. An entity's score is the mean probability of its words' tags."""
        pieces = self.pieces(text)
        words = self._words(pieces)
        logits = self._piece_logits([piece.id for piece in pieces])
        logits = logits[[word.first_piece for word in words]].reshape(len(words), len(self.labels))
        prefixes, kinds = _parse_tags(self.labels)
        is_constrained = self.settings["valid_tags_only"] and words
        tags = _best_valid_tags(logits, prefixes, kinds) if is_constrained else logits.argmax(axis=1).tolist()
        found: Answer = {"entities": [], "labels": [], "starts": [], "ends": [], "scores": []}
        for run in _entity_runs(words, tags, prefixes, kinds):
            start = words[run[0]].start
            end = words[run[-1]].end
            found["entities"].append(text[start:end])
            found["labels"].append(kinds[tags[run[0]]])
            found["starts"].append(start)
            found["ends"].append(end)
            found["scores"].append(np.mean([_softmax(logits[n])[tags[n]] for n in run]))
        return found | {"count": len(found["entities"])}

    def _span(self, question: str, context: str) -> Answer:
        """A span counts only in the window where its start has the most context."""
        settings = self.settings
        pieces = self.pieces(context)
        whole = self.tokenize(question)
        asked = whole[: min(settings["max_query_length"], self._room(2) * 3 // 4)]
        room = self._room(2) - len(asked)
        firsts = _window_starts(len(pieces), room, min(room, settings["doc_stride"]))
        ends = list(itertools.accumulate((piece.end * (piece.end > piece.start) for piece in pieces), max))

        def surroundings(first: int, token: int) -> int:
            size = min(room, len(pieces) - first)
            return 100 * min(token - first, first + size - 1 - token) + size if 0 <= token - first < size else -1

        before = len(asked) + self.separators if settings.get("question_first") else 0  # tokens ahead of the passage
        best = (-np.inf, 0, 0)
        null_odds = np.inf
        for first in firsts:
            window = [piece.id for piece in pieces[first : first + room]]
            [beam] = self._numbers([self._row(asked, window) if before else self._row(window, asked)])
            null_odds = min(null_odds, float(beam["cls_logits"]))
            starts = list(zip(beam["start_top_index"] - before, beam["start_top_log_probs"], strict=True))
            spans = [
                (start, beam["end_top_index"][k] - before, log_prob + beam["end_top_log_probs"][k])
                for n, (start, log_prob) in enumerate(starts)
                for k in range(n * settings["end_n_top"], (n + 1) * settings["end_n_top"])
                if max(firsts, key=lambda x: surroundings(x, first + start)) == first
            ]
            last_resorts = [(start, start, log_prob - np.float32(1e4)) for start, log_prob in starts]
            for start, end, score in spans + last_resorts:
                is_valid = 0 <= start <= end < len(window) and end - start < settings["max_answer_length"]
                if is_valid and score > best[0] and pieces[first + start].start < ends[first + end]:
                    best = (score, pieces[first + start].start, ends[first + end])
        answers = settings["null_threshold"] is None or null_odds <= settings["null_threshold"]
        start, end = best[1:] if answers else (0, 0)
        found = {"answer": context[start:end], "start": start, "end": end, "score": np.exp(best[0])}
        return found | {"no_answer_probability": _sigmoid(null_odds), "truncated": len(asked) < len(whole)}

    def predict_batch(self, rows: Iterable[str | Sequence[str]]) -> list[Answer]:
        """What `predict` gives for each row, which is a text, or a list of its arguments."""
        arguments: list[Sequence[str]] = [[row] if isinstance(row, str) else row for row in rows]
        are_rows = all(isinstance(row, list | tuple) and all(isinstance(x, str) for x in row) for row in arguments)
        if isinstance(rows, str | dict) or hasattr(rows, "columns") or not are_rows:
            raise ValueError("A batch is a list of rows, and each row is a text or a list of texts.")
        by_row: Any = {"multiple_choice": self._choice, "tagging": self._entities, "question_answering": self._span}
        answer = by_row.get(self.description["task"])
        answers = [answer(*row) for row in arguments] if answer else self._of_texts(arguments)
        return [{name: np.asarray(value).tolist() for name, value in found.items()} for found in answers]

    def predict(self, *texts: str) -> Answer:
        """The outputs of `serving_default`, for one row."""
        return self.predict_batch([texts])[0]


def main(arguments: list[str]) -> None:
    """Prints a line of JSON for each row."""
    is_batch = arguments[:1] == ["--batch"]
    if not arguments or (is_batch and len(arguments) != 2):
        sys.exit(__doc__)
    try:
        rows = json.loads(Path(arguments[1]).read_bytes()) if is_batch else [arguments]
        answers = Predictor(Path(__file__).parent).predict_batch(rows)
    except json.JSONDecodeError as error:
        sys.exit(f"{arguments[1]} must hold one list in JSON. {error}")
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    sys.stdout.writelines(json.dumps(answer) + "\n" for answer in answers)


if __name__ == "__main__":
    main(sys.argv[1:])
