"""From a BERT-family encoder to an XLNet: carry the weights over, distil the rest, and measure the agreement."""

import contextlib
import dataclasses
import itertools
import os
import random
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from xlnet_tf import files, hardware
from xlnet_tf.config import TextOptions
from xlnet_tf.config.jobs import ConversionOptions
from xlnet_tf.conversion import agreement, cache
from xlnet_tf.conversion.teaching import Teaching
from xlnet_tf.data.adaptation import Texts
from xlnet_tf.data.readers import prose
from xlnet_tf.data.readers.docstrings import read_docstrings
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.model.bert import Bert
from xlnet_tf.model.parts import named_weights
from xlnet_tf.tasks.adaptation.lessons import lesson_for
from xlnet_tf.tasks.adaptation.task import Adaptation
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import reservoir_sample
from xlnet_tf.training.devices import local_device
from xlnet_tf.weights import past, saving
from xlnet_tf.weights.bert import heads, mapping
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.source import Source

RECIPE_VERSION = 2  # a part of the cache's key: raise it with any change to what a conversion gives
_MOST_SENTENCES = 50_000
_LEAST_TOKENS = 5000


class Prose(NamedTuple):
    training: Texts
    held_out: Texts


def _sample(sentences: Iterable[str]) -> list[str]:
    """Runs of neighbours from all over a text of any size."""
    rng = random.Random(0)
    remaining = filter(None, sentences)
    size = 20
    every_run = iter(lambda: list(itertools.islice(remaining, size)), [])
    runs = reservoir_sample(every_run, _MOST_SENTENCES // size, rng)
    rng.shuffle(runs)
    return [sentence for run in runs for sentence in run]


def _read_prose(input_glob: str | None, options: TextOptions, tokenizer: Tokenizer) -> Prose:
    if input_glob:
        sentences: Iterable[str] = prose.all_sentences(prose.find_files(input_glob), options)
    else:
        sentences = (sentence for text, *_ in read_docstrings() for sentence in prose.split_sentences(text))
    ids = list(filter(None, tokenizer.encode(dict.fromkeys(_sample(sentences)))))
    tokens = sum(map(len, ids))
    require(
        tokens >= _LEAST_TOKENS and len(ids) >= 10,
        f"{input_glob or 'The standard library of this Python'} has {tokens:,} tokens in {len(ids):,} distinct "
        f"sentences, too few to adapt on. Give `input_glob=` with at least {_LEAST_TOKENS:,} tokens of prose.",
    )
    held = len(ids) // 10
    return Prose(Texts(ids[held:], tokenizer), Texts(ids[:held], tokenizer))


def _as_source(encoder: BertEncoder, task: Adaptation, weights: mapping.Weights) -> Source:
    settings = {"name": Adaptation.name, "max_seq_length": encoder.max_length, **vars(encoder.pooling)}
    if task.lesson:
        settings = task.lesson.head.task
    return Source(
        origin=encoder.origin,
        config=task.config,
        tensors={name: value.view for name, value in weights.items()},
        task=settings,
        lineage=past.unrecorded_lineage(settings["name"]),
        vocabulary=task.tokenizer.proto,
        text=task.tokenizer.settings,
    )


def unadapted(encoder: BertEncoder, precision: str = "float32") -> Adaptation:
    """The XLNet with all that algebra can give it, beside its teacher, which computes in this precision."""
    head = heads.read_head(encoder)
    vocabulary = encoder.vocabulary.convert(cls_in_first_segment=bool(head))
    require(
        max(vocabulary.rows) < encoder.config.n_token,
        f"The vocabulary of {encoder.origin} has more pieces than its embedding table has rows.",
    )
    # A longer distance than the encoder has is never taught, so it counts as the longest that is.
    config = dataclasses.replace(encoder.config, n_token=len(vocabulary.rows), clamp_len=encoder.max_length - 1)
    embeddings = mapping.read_embeddings(encoder, vocabulary)
    layers = [mapping.read_layer(encoder, n) for n in range(config.n_layer)]
    shape = dataclasses.replace(config, d_embed=embeddings.words.shape[1])
    teacher = Bert(shape, encoder.max_length, encoder.epsilon, embeddings.distances is not None, dtype=precision)
    weights = mapping.teacher_weights(embeddings, layers)
    for name, weight in named_weights(teacher).items():
        weight.assign(weights[name])
    weights = mapping.student_weights(embeddings, layers, vocabulary, encoder.epsilon)
    lesson = None
    if head:
        lesson = lesson_for(head, config, vocabulary.tokenizer)
        weights |= heads.our_weights(head)
    task = Adaptation(config, vocabulary.tokenizer, teacher, lesson)
    saving.assign(task, weights)
    return task


def placeholder(encoder: BertEncoder) -> Source:
    """A conversion in all but its weights' values, for a worker that will get those from the chief."""
    task = unadapted(encoder)
    return _as_source(encoder, task, saving.values(task))


@contextlib.contextmanager
def _work_folder(encoder: BertEncoder, texts: Texts, display: Display) -> Iterator[str | None]:
    """Where a conversion of this encoder on these texts is kept until it has succeeded. None if that cannot be."""
    if not cache.is_writable():
        yield None
        return
    of_texts = zlib.crc32(np.concatenate(texts.sentences).astype(np.int32).data)
    path = os.path.join(cache.home(), f"unfinished-{RECIPE_VERSION}-{encoder.checksum[:32]}-{of_texts:08x}")
    with cache.locked(path, encoder.origin, display):
        os.makedirs(path, mode=0o700, exist_ok=True)  # it may have learned from private text
        yield path
        files.remove(path)


def adapt(
    encoder: BertEncoder, options: ConversionOptions, text: TextOptions, display: Display, xla: bool | None = None
) -> Source:
    devices = local_device()
    xla = hardware.repays_compiling(devices.kind) if xla is None else xla
    task = unadapted(encoder, hardware.training_precision(devices.kind, encoder.config.d_model, xla))
    texts = _read_prose(options.input_glob, text, task.tokenizer)
    with _work_folder(encoder, texts.training, display) as work:
        teaching = Teaching(task, texts.training, devices, xla, work, display)
        is_new_work = teaching.teach(options.train_steps)
        shortfall = agreement.shortfall(task, texts.held_out, devices, display)
        if shortfall and not (is_new_work or options.train_steps):  # it is what the last try was refused for
            teaching.teach(2 * teaching.steps)
            shortfall = agreement.shortfall(task, texts.held_out, devices, display)
        kept = f"Its {teaching.steps:,} steps are kept in {work}, and the next try goes on from them. " if work else ""
        require(
            not shortfall,
            f"The conversion of {encoder.origin} is poor: {shortfall}. {kept}`xlnet-tf convert` also takes more "
            "`train_steps=`, or text in the encoder's language as `input_glob=`.",
        )
    return _as_source(encoder, task, mapping.with_small_table(saving.values(task)))
