"""`xlnet-tf embed`, `fill`, `score` and `generate`: a model on `--text`, or on each text of `--input_file`."""

import contextlib
import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from xlnet_tf import api, files, outputs
from xlnet_tf.cli import console
from xlnet_tf.cli.convert import load
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import TableOptions, from_mapping
from xlnet_tf.config.inference import Sampling
from xlnet_tf.data.readers import decoding, documents
from xlnet_tf.data.readers.records import Wanted, read_records
from xlnet_tf.display import printable
from xlnet_tf.errors import counted, require
from xlnet_tf.tasks import registry
from xlnet_tf.weights import folder, huggingface

log = logging.getLogger(__name__)


def _file_texts(flags: Flags) -> Iterator[str]:
    """Text files and JSON Lines are streamed. Other tables are read whole."""
    path, form = flags.input_file, documents.form_of(flags.input_file)
    if form in ("a table", "Parquet") or decoding.suffix(path) == "json":
        found = read_records(path, from_mapping(TableOptions, flags.values), Wanted(labelled=False, pair=False))
        for n, text in enumerate(found.inputs["text"]):
            require(text.strip(), f"{found.table.where(n)}: the text is empty.")
        yield from found.inputs["text"]
        return
    with decoding.open_text(path, flags.encoding) as file:
        count = empty = 0
        for line in documents.json_texts(path, file, flags.text_column or "text") if form == "JSON Lines" else file:
            count, empty = count + 1, empty + (not line.strip())
            if line.strip():
                yield line.rstrip("\n")
    require(count > empty, f"{path} is empty.")
    if empty:
        log.warning(f"{path}: skipped {counted(empty, 'empty text')}, for which the output has no row.")


def _batches(flags: Flags, size: int) -> Iterator[list[str]]:
    """Opens the input at once, so that a mistake in it is found before the model is loaded."""
    require((flags.text is None) != (flags.input_file is None), "Give either --text or --input_file.")
    require(flags.input_file or flags.text.strip(), "The text is empty.")
    require(size >= 1, f"--batch_size must be at least 1, not {size}.")
    texts = _file_texts(flags) if flags.input_file else iter([flags.text])
    batches = iter(lambda: list(itertools.islice(texts, size)), [])
    return itertools.chain([next(batches)], batches)


def _embedded(flags: Flags, model: api.Model, texts: list[str]) -> Iterator[dict[str, Any]]:
    vectors = model.embed(texts, layer=flags.layer, pooling=flags.pooling)
    tokens = model.embed_tokens(texts, layer=flags.layer) if flags.tokens else None
    for n, text in enumerate(texts):
        line = {"text": text, "embedding": vectors[n].tolist()}
        if tokens:
            each = zip(tokens[n].pieces, tokens[n].offsets.tolist(), tokens[n].vectors.tolist(), strict=True)
            line["tokens"] = [{"piece": piece, "start": at[0], "end": at[1], "embedding": x} for piece, at, x in each]
        yield line


def _inputs(flags: Flags) -> list[str]:
    paths = [flags.input_file, flags.init_checkpoint, flags.model_config_path, flags.spiece_model_file]
    if flags.init_checkpoint:
        names = (folder.CONFIG, folder.VOCABULARY, *huggingface.WEIGHT_FILES)
        paths += [os.path.join(flags.init_checkpoint, name) for name in names]
    return list(filter(None, paths))


def embed(flags: Flags) -> None:
    to_array = (flags.output_file or "").endswith(".npy")
    require(not (to_array and flags.tokens), "--tokens needs JSON Lines: an array has no room for them.")
    if flags.output_file:
        outputs.check([outputs.Output("output_file", flags.output_file, "file")], _inputs(flags))
    batches, model, done = _batches(flags, 256), load(flags), 0

    def write_header(file: Any) -> None:
        # NumPy pads its header, so that it can be written again once the number of rows is known.
        file.seek(0)
        shape = (done, model.config.d_model)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})

    with contextlib.ExitStack() as stack:
        if flags.output_file:
            out = stack.enter_context(open(stack.enter_context(files.publishing(flags.output_file)), "wb"))
            shows_bar = flags.input_file and console.terminal().has_bars
            update = stack.enter_context(console.terminal().bar("Embedding", _line_count(flags) if shows_bar else None))
        if to_array:
            write_header(out)
        for texts in batches:
            if to_array:
                out.write(model.embed(texts, layer=flags.layer, pooling=flags.pooling).astype("<f4").tobytes())
            elif flags.output_file:
                out.writelines(json.dumps(line).encode() + b"\n" for line in _embedded(flags, model, texts))
            else:
                for line in _embedded(flags, model, texts):
                    if flags.json or flags.tokens:
                        console.show_json(line)
                    else:
                        print(" ".join(f"{x:.6g}" for x in line["embedding"]))
            done += len(texts)
            if flags.output_file:
                update(done)
        if to_array:
            write_header(out)
    if flags.output_file:
        log.info(f"Wrote {counted(done, 'vector')} to {flags.output_file}.")


def _line_count(flags: Flags) -> int | None:
    if decoding.suffix(flags.input_file) in ("json", "xlsx", "parquet"):
        return None
    with decoding.open_text(flags.input_file, flags.encoding) as file:
        return sum(bool(line.strip()) for line in file)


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
