"""The prepared corpus: all the text as one stream of ids, whatever the batch, length or device count."""

import bisect
import copy
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config import TextOptions
from xlnet_tf.data.pretraining import shards
from xlnet_tf.data.readers import decoding, documents, prose
from xlnet_tf.errors import counted, listing, require
from xlnet_tf.text.tokenizer import Tokenizer, as_strings
from xlnet_tf.text.vocabulary import warn_of_unknown

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST, VOCABULARY = "corpus.json", "spiece.model"
SHARD_BYTES = 2**26  # of input files, which are never split
_CHUNK_CHARACTERS = 2**18


class Corpus:
    """Reads any stretch of a prepared corpus, holding only a few blocks in memory."""

    def __init__(self, folder: str, origin: str = "") -> None:
        self.origin = origin or folder  # for messages
        path = os.path.join(folder, MANIFEST)
        require(files.gfile.exists(path), f"{folder} holds no finished corpus. Run `xlnet-tf prepare` to its end.")
        self.folder, self.manifest = folder, files.read_versioned(path, FORMAT_VERSION)
        self._paths = [os.path.join(folder, name) for name in self.manifest["shards"]]
        counts = list(self.manifest["shards"].values())
        for shard, count in zip(self._paths, counts, strict=True):
            require(files.gfile.exists(shard) and shards.token_count(shard) == count, shards.damaged(shard))
        if files.is_remote(folder):
            # Rows read a few kilobytes at random positions, and a bucket sends up to 64 MB for each such read.
            log.info(f"Keeping a copy of {folder} ({4 * sum(counts) / 1e9:.1f} GB) in {files.cache_folder()}.")
            self._paths = [files.cached_copy(path) for path in self._paths]
        self._starts = [0, *itertools.accumulate(counts)]
        self._block = functools.lru_cache(maxsize=1024)(shards.read_block)
        self.span = range(self._starts[-1])

    def __len__(self) -> int:
        return len(self.span)

    def tokenizer(self) -> Tokenizer:
        return Tokenizer(os.path.join(self.folder, VOCABULARY), **self.manifest["tokenizer"])

    def tokenizer_for(self, models: Tokenizer | None) -> Tokenizer:
        """Its own, which must be the model's too."""
        own = self.tokenizer()
        require(
            models is None or (models.pieces, models.uncased) == (own.pieces, own.uncased),
            f"{self.folder} was prepared with another vocabulary or casing than the model's. "
            "Prepare it again, with the model's `spiece_model_file=`.",
        )
        return own

    def describe(self) -> str:
        return f"{len(self)} tokens with {_identity(list(self.manifest['shards']))}"

    def split(self, held_out: int) -> tuple["Corpus", "Corpus"]:
        """All but the last `held_out` tokens, and those."""
        first, second = copy.copy(self), copy.copy(self)
        first.span, second.span = self.span[:-held_out], self.span[-held_out:]
        return first, second

    def read(self, start: int, count: int) -> np.ndarray:
        """Entries as in `shards`. The corpus is a ring: its start follows its end."""
        parts = []
        while count:
            at = self.span[start % len(self)]
            shard = bisect.bisect_right(self._starts, at) - 1
            block, offset = divmod(at - self._starts[shard], shards.BLOCK)
            parts.append(self._block(self._paths[shard], block)[offset : offset + min(count, self.span.stop - at)])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def sample(self) -> np.ndarray:
        """The ids in all of a small corpus, or in 256 stretches of a large one."""
        starts = range(0, len(self), max(shards.BLOCK, len(self) // 256))
        return np.concatenate([self.read(start, min(shards.BLOCK, len(self) - start)) for start in starts]) >> 1

    def piece_counts(self, n_token: int) -> np.ndarray:
        return np.bincount(self.sample(), minlength=n_token)


def is_prepared(folder: str) -> bool:
    return files.gfile.exists(os.path.join(folder, MANIFEST))


def own_files(folder: str) -> list[str]:
    """What preparing has written in a folder."""
    names = files.list_folder(folder)
    own = [name for name in names if re.fullmatch(r"shard-\d+-\w+\.tokens|vocabulary-\w{24}\.model", name)]
    if own:
        own += [name for name in names if name in (MANIFEST, VOCABULARY)]
    return [os.path.join(folder, name) for name in own]


def check_destination(folder: str, vocabulary: str | None, setting: str) -> None:
    """Preparing writes a spiece.model, which must not replace one that a model needs."""
    path = os.path.join(folder, VOCABULARY)
    if not files.gfile.exists(path) or (vocabulary and files.read_bytes(vocabulary) == files.read_bytes(path)):
        return
    has_model = any(name.endswith("config.json") for name in files.list_folder(folder))
    require(
        path in own_files(folder) and not has_model,
        f"{path} is not a prepared corpus's own, and would be replaced. Choose another `{setting}=`.",
    )


def _identity(shard_names: list[str]) -> str:
    return f"digest {digest(shard_names)[:8]}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def file_digest(path: str) -> str:
    with files.open_binary(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _kind(path: str, encoding: str | None) -> str:
    """How a file is read. Where the suffix says it, shards keep the names that they were released with."""
    suffix, form = decoding.suffix(path), documents.form_of(path, encoding)
    return suffix if form is None or (form == "JSON Lines" and suffix in documents.JSON_SUFFIXES) else form


def _groups(paths: list[str]) -> Iterator[list[str]]:
    group, size = [], 0
    for path in paths:
        group.append(path)
        size += files.gfile.stat(path).length
        if size >= SHARD_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _parse_ids(path: str, lines: list[str], tokenizer: Tokenizer) -> tf.RaggedTensor:
    words = [line.split() for line in lines]
    wrong = [word for line in words for word in line if not (word.isdecimal() and int(word) < len(tokenizer))]
    require(
        not wrong,
        f"{path} holds {listing(wrong[:1])!r}, which is no id of this vocabulary. Is `from_raw_text=False` right?",
    )
    ids = tf.constant([int(word) for line in words for word in line], tf.int32)
    return tf.RaggedTensor.from_row_lengths(ids, list(map(len, words)))


def _entries(path: str, tokenizer: Tokenizer, options: TextOptions, found: set[str]) -> Iterator[np.ndarray]:
    sentences = prose.read_sentences(path, options, found)
    while True:
        chunk, size = [], 0
        while size < _CHUNK_CHARACTERS and (sentence := next(sentences, None)) is not None:
            chunk.append(sentence)
            size += len(sentence) + 16
        if not chunk:
            return
        ids = tokenizer.compiled(as_strings(chunk)) if options.from_raw_text else _parse_ids(path, chunk, tokenizer)
        entries, starts = ids.values.numpy() * 2, ids.row_starts().numpy()
        entries[starts[starts < len(entries)]] |= 1
        ends = starts[[sentence == prose.END_OF_DOCUMENT for sentence in chunk]]
        yield np.insert(entries, ends, tokenizer.special.eod * 2 + 1)


def _write_vocabulary(folder: str, proto: bytes) -> None:
    path = os.path.join(folder, VOCABULARY)
    if files.gfile.exists(path):
        if (earlier := files.read_bytes(path)) == proto:
            return
        # It may be the user's only copy, named as `spiece_model_file=` when the earlier corpus was prepared.
        files.write_bytes(kept := os.path.join(folder, f"vocabulary-{file_digest(path)[:24]}.model"), earlier)
        log.warning(f"The vocabulary that was {path} is now {kept}.")
    files.write_bytes(path, proto)


def _write_manifest(folder: str, tokenizer: Tokenizer, counts: dict[str, int]) -> None:
    """Makes these shards, with their counts of tokens, the folder's corpus. Any other shards are removed."""
    path = os.path.join(folder, MANIFEST)
    manifest = {"format_version": FORMAT_VERSION, "tokenizer": tokenizer.settings, "shards": counts}
    if files.gfile.exists(path) and (earlier := files.read_versioned(path, FORMAT_VERSION)) != manifest:
        # A shard of an earlier run that has lost its end must not pass for a shorter one.
        for name in counts.keys() & earlier["shards"].keys():
            require(counts[name] == earlier["shards"][name], shards.damaged(os.path.join(folder, name)))
        files.remove(path)
    if not files.gfile.exists(path):
        _write_vocabulary(folder, tokenizer.proto)
        files.write_json(path, manifest)
    for name in files.list_folder(folder):
        if name.startswith("shard-") and name.endswith(".tokens") and name not in counts:
            files.remove(os.path.join(folder, name))


def prepare(
    paths: list[str],
    folder: str,
    tokenizer: Tokenizer,
    options: TextOptions,
    task: int = 0,
    num_task: int = 1,
    resumed: str = "",
    overwrite: bool = False,
) -> Corpus | None:
    """Writes this task's share of the shards that are not there yet. Returns the corpus if it is then whole.

    A shard is named by its text and settings, so an edited file gets a new one, and a killed run loses one at most.
    `resumed` describes the corpus that a run has trained on so far. Any other text is refused before it replaces that.
    """
    require(0 <= task < num_task, f"`task=` must be from 0 to {num_task - 1}, since `num_task=` is {num_task}.")
    vocabulary = hashlib.sha256(tokenizer.proto).hexdigest()
    settings = [FORMAT_VERSION, vocabulary, tokenizer.settings, dataclasses.asdict(options)]
    groups = {}  # each shard's files, by its name
    for n, group in enumerate(_groups(paths)):
        contents = [(_kind(path, options.encoding), file_digest(path)) for path in group]
        groups[f"shard-{n:05}-{digest([settings, contents])}.tokens"] = group
    names = list(groups)
    require(
        not resumed or resumed.endswith(_identity(names)),
        f"The training data has changed: {listing(paths, 3, 200)} is not the text that the run began with. "
        "Put it back to resume, choose a new `model_dir=`, or start afresh with `overwrite=True`.",
    )
    path = os.path.join(folder, MANIFEST)
    if files.gfile.exists(path) and not overwrite:
        require(
            files.read_versioned(path, FORMAT_VERSION)["shards"].keys() <= set(names),
            f"{folder} holds a corpus of other text or settings. Choose another folder, or pass `overwrite=True` to "
            "replace it. Only what has changed is then tokenized again.",
        )
    found: set[str] = set()  # how the files turn out to be laid out
    for n, name in enumerate(names):
        if n % num_task == task and not files.gfile.exists(os.path.join(folder, name)):
            files.remove_partial(folder, f"shard-{n:05}-")
            entries = itertools.chain.from_iterable(_entries(x, tokenizer, options, found) for x in groups[name])
            shards.write_shard(os.path.join(folder, name), entries)
    if missing := sum(not files.gfile.exists(os.path.join(folder, name)) for name in names):
        log.info(f"Task {task} is done. {missing} of {len(names)} shards wait for the other tasks.")
        return None

    counts = {name: shards.token_count(os.path.join(folder, name)) for name in names}
    require(sum(counts.values()), f"There is no text in {listing(paths, 3, 200)}.")
    _write_manifest(folder, tokenizer, counts)
    how = "; ".join(sorted(found)) or "already prepared"
    log.info(f"Corpus {folder}: {sum(counts.values()):,} tokens from {counted(len(paths), 'file')} ({how}).")
    corpus = Corpus(folder, listing(paths, 3, 200))
    if found:
        warn_of_unknown(tokenizer, corpus.sample(), listing(paths, 3, 200))
    return corpus
