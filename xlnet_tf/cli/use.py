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
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.data.readers.tables import distinct_names
from xlnet_tf.display import printable
from xlnet_tf.errors import counted, require
from xlnet_tf.inference.explaining import Explanation
from xlnet_tf.tasks import registry
from xlnet_tf.weights import folder, hub

log = logging.getLogger(__name__)


class Row(NamedTuple):
    text: str
    others: dict[str, Any]  # the input's other columns


def _warn_of_empty(path: str, count: int) -> None:
    if count:
        log.warning(f"{path}: skipped {counted(count, 'empty text')}, for which the output has no row.")


def _file_rows(flags: Flags) -> Iterator[Row]:
    """Text files and JSON Lines are streamed. Other tables are read whole."""
    path, form = flags.input_file, documents.form_of(flags.input_file)
    if form in ("a table", "Parquet") or decoding.suffix(path) == "json":
        found = read_records(path, from_mapping(TableOptions, flags.values), Wanted(labelled=False, pair=False))
        blank = [n for n, row in enumerate(found.table.rows) if not any(row)]
        found = found.without(blank, "with nothing in it")
        _warn_of_empty(path, len(blank))
        for n, text in enumerate(found.inputs["text"]):
            require(text.strip(), f"{found.table.where(n)}: the text is empty.")
        names = distinct_names(found.table.names[: found.table.saved_width])
        for text, cells in zip(found.inputs["text"], found.table.rows, strict=True):
            yield Row(text, {name: x for name, x in zip(names, cells, strict=False) if name != found.columns["text"]})
        return
    with decoding.open_text(path, flags.encoding) as file:
        count = empty = 0
        plain = ((line, dict[str, Any]()) for line in file)
        for line, others in (
            documents.json_texts(path, file, flags.text_column or "text") if form == "JSON Lines" else plain
        ):
            count, empty = count + 1, empty + (not line.strip())
            if line.strip():
                yield Row(line.rstrip("\n"), others)
    require(count > empty, f"{path} is empty.")
    _warn_of_empty(path, empty)


def _row_batches(flags: Flags, size: int) -> Iterator[list[Row]]:
    """Opens the input at once, so that a mistake in it is found before the model is loaded."""
    require((flags.text is None) != (flags.input_file is None), "Give either --text or --input_file.")
    require(flags.input_file or flags.text.strip(), "The text is empty.")
    require(size >= 1, f"--batch_size must be at least 1, not {size}.")
    rows = _file_rows(flags) if flags.input_file else iter([Row(flags.text, {})])
    batches = iter(lambda: list(itertools.islice(rows, size)), [])
    return itertools.chain([next(batches)], batches)


def _batches(flags: Flags, size: int) -> Iterator[list[str]]:
    return ([row.text for row in rows] for rows in _row_batches(flags, size))


def _vectors(flags: Flags, model: api.Model, rows: list[Row]) -> np.ndarray:
    return model.embed([row.text for row in rows], layer=flags.layer, pooling=flags.pooling, normalize=flags.normalize)


def _embedded(flags: Flags, model: api.Model, rows: list[Row]) -> Iterator[dict[str, Any]]:
    vectors = _vectors(flags, model, rows)
    tokens = model.embed_tokens([row.text for row in rows], layer=flags.layer) if flags.tokens else None
    for n, row in enumerate(rows):
        line = {"text": row.text, "embedding": vectors[n].tolist()}
        if tokens:
            each = zip(tokens[n].pieces, tokens[n].offsets.tolist(), tokens[n].vectors.tolist(), strict=True)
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
    batches = _row_batches(flags, 256)
    model = load(flags)
    if flags.output_file:
        _write_vectors(flags, model, batches, to_array)
    else:
        _print_vectors(flags, model, batches)


def _line_count(flags: Flags) -> int | None:
    if decoding.suffix(flags.input_file) in ("json", "xlsx", "parquet"):
        return None
    with decoding.open_text(flags.input_file, flags.encoding) as file:
        return sum(bool(line.strip()) for line in file)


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
