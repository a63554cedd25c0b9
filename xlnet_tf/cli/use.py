"""`xlnet-tf embed`, `explain`, `fill`, `score` and `generate`: a model on `--text`, or on `--input_file`."""

import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from xlnet_tf import api, files, outputs
from xlnet_tf.api import evaluating
from xlnet_tf.cli import console
from xlnet_tf.cli.convert import load
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.config.inference import Sampling
from xlnet_tf.data.readers import decoding, documents
from xlnet_tf.display import printable
from xlnet_tf.errors import counted, require
from xlnet_tf.inference.explaining import Explanation
from xlnet_tf.tasks import registry
from xlnet_tf.weights import folder, hub

log = logging.getLogger(__name__)


class Row(NamedTuple):
    text: str
    others: dict[str, Any]  # the input's other columns


def _lines(path: str, encoding: str | None) -> Iterator[Row]:
    """Empty lines at the very end are no rows."""
    empty = 0
    with decoding.open_text(path, encoding) as file:
        for line in file:
            if not line.strip():
                empty += 1
                continue
            yield from [Row("", {})] * empty
            yield Row(line.rstrip("\n"), {})
            empty = 0


def _file_rows(flags: Flags) -> Iterator[Row]:
    form = documents.form_of(flags.input_file, flags.encoding)
    if form in (None, "WikiExtractor") and not flags.text_column:
        return _lines(flags.input_file, flags.encoding)
    rows = documents.of_rows(flags.input_file, form or "a table", from_mapping(TableOptions, flags.values))
    return itertools.starmap(Row, rows)


def _row_batches(flags: Flags, size: int, keeps_empty: bool) -> Iterator[list[Row]]:
    """Opens the input at once, so that a mistake in it is found before the model is loaded."""
    require((flags.text is None) != (flags.input_file is None), "Give either --text or --input_file.")
    require(flags.input_file or flags.text.strip(), "The text is empty.")
    require(size >= 1, f"--batch_size must be at least 1, not {size}.")
    rows = _counting_empty(flags, keeps_empty) if flags.input_file else iter([Row(flags.text, {})])
    batches = iter(lambda: list(itertools.islice(rows, size)), [])
    return itertools.chain([next(batches)], batches)


def _counting_empty(flags: Flags, keeps_empty: bool) -> Iterator[Row]:
    count = empty = 0
    for row in _file_rows(flags):
        count += 1
        empty += not row.text.strip()
        if keeps_empty or row.text.strip():
            yield row
    require(count > empty, f"{flags.input_file} is empty.")
    if empty:
        result = (
            "each gets a vector of zeros, so that the rows line up" if keeps_empty else "the output has no row for them"
        )
        log.warning(f"{flags.input_file} has {counted(empty, 'empty text')}: {result}.")


def _batches(flags: Flags, size: int) -> Iterator[list[str]]:
    return ([row.text for row in rows] for rows in _row_batches(flags, size, keeps_empty=False))


def _vectors(flags: Flags, model: api.Model, rows: list[Row]) -> np.ndarray:
    """An empty text gets zeros, which are near no other vector."""
    vectors = np.zeros((len(rows), model.config.d_model), np.float32)
    if filled := [n for n, row in enumerate(rows) if row.text.strip()]:
        texts = [rows[n].text for n in filled]
        vectors[filled] = model.embed(texts, layer=flags.layer, pooling=flags.pooling, normalize=flags.normalize)
    return vectors


def _embedded(flags: Flags, model: api.Model, rows: list[Row]) -> Iterator[dict[str, Any]]:
    vectors = _vectors(flags, model, rows)
    texts = [row.text for row in rows if row.text.strip()]
    by_token = iter(model.embed_tokens(texts, layer=flags.layer) if flags.tokens and texts else ())
    for n, row in enumerate(rows):
        line = {"text": row.text, "embedding": vectors[n].tolist()}
        if flags.tokens and row.text.strip():
            tokens = next(by_token)
            each = zip(tokens.pieces, tokens.offsets.tolist(), tokens.vectors.tolist(), strict=True)
            line["tokens"] = [{"piece": piece, "start": at[0], "end": at[1], "embedding": x} for piece, at, x in each]
        yield {f"input_{name}" if name in line else name: value for name, value in row.others.items()} | line


def _inputs(flags: Flags) -> list[str]:
    paths = [flags.input_file, flags.init_checkpoint, flags.model_config_path, flags.spiece_model_file]
    if flags.init_checkpoint:
        names = (folder.CONFIG, folder.VOCABULARY, *hub.WEIGHT_FILES)
        paths += [os.path.join(flags.init_checkpoint, name) for name in names]
    return list(filter(None, paths))


def _print_vectors(flags: Flags, model: api.Model, batches: Iterable[list[Row]]) -> None:
    for rows in batches:
        for line in _embedded(flags, model, rows):
            if flags.json or flags.tokens:
                console.show_json(line)
            else:
                print(" ".join(f"{x:.6g}" for x in line["embedding"]))


def _write_array_header(file: BinaryIO, rows: int, width: int) -> None:
    """NumPy pads its header, so that it can be written again once the number of rows is known."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})


def _write_vectors(flags: Flags, model: api.Model, batches: Iterable[list[Row]], to_array: bool) -> None:
    terminal = console.terminal()
    total = _line_count(flags) if flags.input_file and terminal.has_bars else None
    done = 0
    with (
        files.publishing(flags.output_file) as staged,
        open(staged, "wb") as file,
        terminal.bar("Embedding", total) as update,
    ):
        if to_array:
            _write_array_header(file, done, model.config.d_model)
        for rows in batches:
            if to_array:
                file.write(_vectors(flags, model, rows).astype("<f4").tobytes())
            else:
                file.writelines(json.dumps(line).encode() + b"\n" for line in _embedded(flags, model, rows))
            done += len(rows)
            update(done)
        if to_array:
            _write_array_header(file, done, model.config.d_model)
    log.info(f"Wrote {counted(done, 'vector')} to {flags.output_file}.")


def embed(flags: Flags) -> None:
    to_array = (flags.output_file or "").endswith(".npy")
    require(not (to_array and flags.tokens), "--tokens needs JSON Lines: an array has no room for them.")
    if flags.output_file:
        outputs.check([outputs.Output("output_file", flags.output_file, "file")], _inputs(flags))
    batches = _row_batches(flags, 256, keeps_empty=True)
    model = load(flags)
    if flags.output_file:
        _write_vectors(flags, model, batches, to_array)
    else:
        _print_vectors(flags, model, batches)


def _line_count(flags: Flags) -> int | None:
    if decoding.suffix(flags.input_file) in ("json", "xlsx", "parquet"):
        return None
    with decoding.open_text(flags.input_file, flags.encoding) as file:
        return sum(1 for _ in file)


def _as_json(found: Explanation) -> dict[str, Any]:
    line = found._asdict()
    if pair := line.pop("pair"):
        line["pair"] = _as_json(pair)
    return line


def _show_explanation(found: Explanation) -> None:
    """The strongest words are also listed, for where there is no colour."""
    console.terminal().shaded(found.heading(), found.shaded())
    scored = [pair for x in (found, found.pair) if x for pair in zip(x.words, x.scores, strict=True)]
    strongest = sorted(scored, key=lambda pair: -abs(pair[1]))[:5]
    cut = "  (the text was cut)" if found.truncated else ""
    print(printable("  " + "  ".join(f"{word} {score:+.2f}" for word, score in strongest) + cut))


def explain(flags: Flags) -> None:
    require(flags.text_pair is None or flags.text, "--text_pair goes with --text. For a file, see --text_pair_column.")
    model = load(flags)
    batches: Iterable[tuple[list[str], list[str] | None]]
    if flags.input_file and model._task.inputs().keys() == {"text", "text_pair"}:
        pairs = evaluating.read_inputs(model._task, flags.input_file, from_mapping(TableOptions, flags.values))
        batches = [(pairs["text"], pairs["text_pair"])]
    else:
        batches = ((texts, None if flags.text_pair is None else [flags.text_pair]) for texts in _batches(flags, 16))
    for texts, text_pair in batches:
        for found in model.explain(texts, flags.label, text_pair=text_pair):
            if flags.json:
                console.show_json(_as_json(found))
            else:
                _show_explanation(found)


def fill(flags: Flags) -> None:
    batches, model = _batches(flags, 1), load(flags)
    for [text] in batches:
        found = model.fill(text, top_k=flags.top_k, beam_size=flags.beam_size, max_pieces=flags.max_pieces)
        if flags.json:
            console.show_json({"text": text, "candidates": [candidate._asdict() for candidate in found]})
        else:
            console.terminal().table(("Probability", "Text"), [(f"{x.probability:.4g}", x.text) for x in found])


def score(flags: Flags) -> None:
    batches, model = _batches(flags, 1), load(flags)
    for [text] in batches:
        [found] = model.score([text], orders=flags.orders, seed=flags.seed)
        if flags.json:
            console.show_json({"text": text, **found._asdict()})
            continue
        summary = (
            f"log-likelihood {found.log_likelihood:.3f}  tokens {found.token_count}  perplexity {found.perplexity:.2f}"
        )
        print(f"{summary}  {printable(text[:60])}")
        if flags.tokens:
            console.terminal().table(
                ("Piece", "Log-probability"), list(zip(found.pieces, found.token_log_probs, strict=True))
            )


def generate(flags: Flags) -> None:
    options = dataclasses.asdict(from_mapping(Sampling, flags.values | ({"temperature": 0.0} if flags.greedy else {})))
    batches, model = _batches(flags, flags.batch_size), load(flags)
    replies = getattr(registry.TASKS[model.task], "replies", False)  # a reply is shown without its prompt
    if flags.text is not None and not flags.json:
        pieces = model.generate_stream(flags.text, **options)
        first = next(pieces, "")
        for piece in itertools.chain([first.lstrip() if replies else flags.text + first], pieces):
            print(printable(piece), end="", flush=True)
        return print()
    for n, prompts in enumerate(batches):
        texts = model.generate(prompts, batch_size=flags.batch_size, first=n * flags.batch_size, **options)
        for prompt, text in zip(prompts, texts, strict=True):
            if flags.json:
                console.show_json({"prompt": prompt, "text": text})
            else:
                print(printable(text if replies else prompt + text))
