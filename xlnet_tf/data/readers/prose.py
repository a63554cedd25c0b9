"""Pretraining text as a stream of sentences, in bounded memory, whatever the file's layout."""

import contextlib
import itertools
import json
import os
import re
import statistics
import tempfile
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TextIO

from xlnet_tf import files
from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers import decoding, documents
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms.folders import visible_files
from xlnet_tf.data.readers.memory import as_input, is_table
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.errors import listing, require
from xlnet_tf.outputs import outside

END_OF_DOCUMENT = ""
_CHUNK = 2**16  # longer lines and paragraphs are read in parts
_CLOSERS = "\"'”’」』）》)\\]_*"
_ABBREVIATIONS = r"(?<!\b[A-Z]\.)(?<!\b[MD]r\.)(?<!\bSt\.)(?<!\bMs\.)(?<!\bMrs\.)"
_SENTENCE_END = re.compile(rf"[.!?]{_ABBREVIATIONS}[{_CLOSERS}]*\s+(?=[^a-z])|[。！？]+[{_CLOSERS}]*")
_ENDS_LIKE_A_SENTENCE = re.compile(rf"[.!?:。！？：…][{_CLOSERS}\s]*$")
_LAYOUTS = {"sentences": "a sentence a line", "paragraphs": "a paragraph a line", "wrapped": "wrapped paragraphs"}


def find_files(patterns: str, without: Collection[str] = ()) -> list[str]:
    """The files that comma-separated globs, files and folders name. `without` has the job's own outputs."""
    found: list[str] = []
    for pattern in [patterns] if files.gfile.exists(patterns) else split_list(patterns):
        matches = files.matching(pattern)
        inside = [x for path in matches for x in (visible_files(path) if files.gfile.isdir(path) else [path])]
        if pattern not in inside:
            inside = outside(inside, without)
        require(inside, f"No file matches {pattern}.")
        found += inside
    return list(dict.fromkeys(found))


@contextlib.contextmanager
def corpus_location(title: str, corpus: Any, column: str | None) -> Iterator[str]:
    """A caller's glob or paths; or else a temporary file of its documents, which may be a table's text column."""
    if isinstance(corpus, str | os.PathLike):
        yield os.path.expanduser(corpus)
        return
    if isinstance(corpus, list | tuple) and corpus and all(isinstance(x, os.PathLike) for x in corpus):
        yield join_list(map(os.fspath, corpus))
        return
    if is_table(corpus):
        corpus = read_records(as_input(title, corpus), TableOptions(text_column=column), Wanted(False, False)).inputs[
            "text"
        ]
    with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as folder:
        with open(path := os.path.join(folder, f"{title}.jsonl"), "w") as file:
            for n, document in enumerate(corpus):
                require(
                    isinstance(document, str), f"{title}, document {n}: it is a {type(document).__name__}, not a str."
                )
                file.write(json.dumps(document) + "\n")
        yield path


def _lines(file: TextIO) -> Iterator[str]:
    """Lines without their ends. A very long one comes in parts, cut at a space."""
    rest = ""
    while chunk := file.readline(_CHUNK):
        line, rest = rest + chunk, ""
        if not line.endswith("\n") and len(chunk) == _CHUNK and (space := line.rfind(" ", -1024)) > 0:
            line, rest = line[:space], line[space:]
        yield line.rstrip("\n")
    if rest:
        yield rest


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WFA" and character > "\u2000"


def detect_layout(sample: list[str]) -> str:
    lines = [line.strip() for line in sample if line.strip()]
    # A wrapped line stops in mid-sentence, near one width, and the next line carries on.
    broken = [
        len(line)
        for line, after in itertools.pairwise(sample)
        if line.strip() and after.strip() and not _ENDS_LIKE_A_SENTENCE.search(line[-40:])
    ]
    if broken and len(broken) > len(lines) / 4:
        width = statistics.median(broken)
        if 20 <= width <= 130 and sum(abs(n - width) < width / 6 for n in broken) > 0.7 * len(broken):
            return "wrapped"
    several = sum(len(line) for line in lines if _SENTENCE_END.search(line[:-3]))
    return "paragraphs" if several > 0.4 * sum(map(len, lines)) else "sentences"


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Paragraphs, which end at an empty line or before an indented one. Chinese lines join without a space."""
    paragraph = ""
    for line in lines:
        text = line.strip()
        indented = line[0:1].isspace() and _ENDS_LIKE_A_SENTENCE.search(paragraph[-40:])
        if paragraph and (not text or indented or len(paragraph) > _CHUNK):
            yield paragraph
            paragraph = ""
        if text:
            joint = " " if paragraph and not (_is_wide(paragraph[-1]) and _is_wide(text[0])) else ""
            paragraph += joint + text
    yield paragraph


def split_sentences(paragraph: str) -> Iterator[str]:
    start = 0
    for end in (*(match.end() for match in _SENTENCE_END.finditer(paragraph)), len(paragraph)):
        if sentence := paragraph[start:end].strip():
            yield sentence
        start = end


def _document(lines: Iterator[str], layout: str) -> Iterator[str]:
    if layout == "sentences":
        yield from (line.strip() for line in lines)  # an empty line ends a document, as in 2019
    else:
        for paragraph in _unwrapped(lines) if layout == "wrapped" else lines:
            yield from split_sentences(paragraph)
    yield END_OF_DOCUMENT


def _parts(text: str) -> Iterator[str]:
    for line in decoding.split_lines(text):
        yield from re.findall(r".{1,32000}(?: |$)|.{1,32000}", line) if len(line) > _CHUNK else [line]


def all_sentences(paths: list[str], options: TextOptions) -> Iterator[str]:
    any_text = False
    for path in paths:
        for sentence in read_sentences(path, options):
            any_text = True
            yield sentence
    require(any_text, f"There is no text in {listing(paths, 3, 200)}.")


def _plain_text(path: str, options: TextOptions, found: set[str]) -> Iterator[str]:
    with decoding.open_text(path, options.encoding) as file:
        lines, sample, size = _lines(file), [], 0
        while size < 4 * _CHUNK and (line := next(lines, None)) is not None:
            sample.append(line)
            size += len(line) + 1
        layout = options.text_layout if options.from_raw_text else "sentences"
        layout = detect_layout(sample) if layout == "auto" else layout
        found.add(f"{decoding.encoding_name(file.encoding)}, {_LAYOUTS[layout]}")
        yield from _document(itertools.chain(sample, lines), layout)


def _documents(path: str, form: str, options: TextOptions, found: set[str]) -> Iterator[str]:
    found.add(form)
    layout = options.text_layout if options.from_raw_text else "sentences"
    for text in documents.texts(path, form, options):
        yield from _document(_parts(text), "paragraphs" if layout == "auto" else layout)


def read_sentences(path: str, options: TextOptions, found: set[str] | None = None) -> Iterator[str]:
    """Sentences, with one END_OF_DOCUMENT after each document. Adds the file's form to `found`."""
    found = set() if found is None else found
    form, previous = documents.form_of(path, options.encoding), END_OF_DOCUMENT
    for sentence in _documents(path, form, options, found) if form else _plain_text(path, options, found):
        if sentence or (previous and options.use_eod):
            yield sentence
        previous = sentence
