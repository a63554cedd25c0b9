"""From a BERT-family encoder to an XLNet: carry the weights over, distil the rest, and measure the agreement."""

import dataclasses
import itertools
import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xlnet_tf import hardware
from xlnet_tf.config import TextOptions, TrainConfig, XLNetConfig
from xlnet_tf.config.jobs import ConversionOptions
from xlnet_tf.data.adaptation import AdaptationData, Texts, held_out_examples
from xlnet_tf.data.readers import prose
from xlnet_tf.data.readers.docstrings import read_docstrings
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.model.bert import Bert
from xlnet_tf.model.parts import named_weights
from xlnet_tf.tasks.adaptation import Adaptation
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import reservoir_sample
from xlnet_tf.training.devices import local_device
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.loop import Interrupted, Loop
from xlnet_tf.training.watch import watching
from xlnet_tf.weights import saving
from xlnet_tf.weights.bert import mapping
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.source import Source

RECIPE_VERSION = 1  # a part of the cache's key: raise it with any change to what a conversion gives
_RATE_AT_WIDTH_384 = 1e-4
_MOST_SENTENCES = 50_000
_LEAST_TOKENS = 5000
_LEAST_AGREEMENT = 0.8  # of the tokens' states, on each kind of text
_KINDS = {"sentences": "Sentences", "pairs": "Pairs", "long": "Long texts"}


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


def _as_source(encoder: BertEncoder, config: XLNetConfig, tokenizer: Tokenizer, weights: mapping.Weights) -> Source:
    return Source(
        origin=encoder.origin,
        config=config,
        tensors={name: value.view for name, value in weights.items()},
        task={"name": Adaptation.name, "max_seq_length": encoder.max_length, **vars(encoder.pooling)},
        vocabulary=tokenizer.proto,
        text=tokenizer.settings,
    )


def unadapted(encoder: BertEncoder) -> Adaptation:
    """The XLNet with all that algebra can give it, beside its teacher."""
    vocabulary = encoder.vocabulary.convert()
    require(
        max(vocabulary.rows) < encoder.config.n_token,
        f"The vocabulary of {encoder.origin} has more pieces than its embedding table has rows.",
    )
    # A longer distance than the encoder has is never taught, so it counts as the longest that is.
    config = dataclasses.replace(encoder.config, n_token=len(vocabulary.rows), clamp_len=encoder.max_length - 1)
    embeddings = mapping.read_embeddings(encoder, vocabulary)
    layers = [mapping.read_layer(encoder, n) for n in range(config.n_layer)]
    teacher = Bert(config, encoder.max_length, encoder.epsilon)
    weights = mapping.teacher_weights(embeddings, layers)
    for name, weight in named_weights(teacher).items():
        weight.assign(weights[name])
    task = Adaptation(config, vocabulary.tokenizer, teacher)
    saving.assign(task, mapping.student_weights(embeddings, layers, vocabulary, encoder.epsilon))
    return task


def placeholder(encoder: BertEncoder) -> Source:
    """A conversion in all but its weights' values, for a worker that will get those from the chief."""
    task = unadapted(encoder)
    return _as_source(encoder, task.config, task.tokenizer, saving.values(task))


def _train(task: Adaptation, texts: Texts, steps: int, display: Display) -> None:
    devices = local_device()
    config = TrainConfig(
        train_steps=steps,
        train_batch_size=1,
        learning_rate=_RATE_AT_WIDTH_384 * 384 / task.config.d_model,
        warmup_steps=steps // 20,
        decay_method="wsd",
        log_steps=50,
        save_steps=0,
        xla=hardware.repays_compiling(devices.kind),
    )
    # The pieces that the prose lacks must stay in step with those that it has, so only these two rows change.
    special = task.tokenizer.special
    rows = np.array([special.cls, special.sep])
    data = AdaptationData(texts, task.max_length)
    precision = hardware.training_precision(devices.kind, task.config.d_model, config.xla)
    loop = Loop(task, data, config, devices, None, table_rows=rows, rate_factor=task.rate_factor, precision=precision)
    try:
        with watching(display, 0, steps, "Converting") as loop.observer:
            loop.run()
    except Interrupted:
        raise Interrupted("Stopped. Nothing of the conversion is kept.") from None


def _check_agreement(task: Adaptation, texts: Texts, origin: str, display: Display) -> None:
    evaluator = Evaluator(task, local_device(), batch_size=8, xla=False)
    rows = []
    for kind, examples in held_out_examples(texts, task.max_length).items():
        cosines = task.evaluate(evaluator, examples)
        rows.append((_KINDS[kind], cosines["tokens"], cosines["mean"]))
    display.say("Agreement with the encoder on held-out text, as a cosine:")
    display.table(("Texts", "Each token's state, centred", "The mean state"), rows)
    title, worst, _ = min(rows, key=lambda row: row[1])
    require(
        worst >= _LEAST_AGREEMENT,
        f"The conversion of {origin} is poor, and was not kept: on {title.lower()} its tokens' states agree with the "
        f"encoder's to {worst:.3f}, and {_LEAST_AGREEMENT} is needed. Try `xlnet-tf convert` with more `train_steps=`, "
        "or with text in the encoder's language as `input_glob=`.",
    )


def adapt(encoder: BertEncoder, options: ConversionOptions, text: TextOptions, display: Display) -> Source:
    task = unadapted(encoder)
    texts = _read_prose(options.input_glob, text, task.tokenizer)
    _train(task, texts.training, options.train_steps or ConversionOptions.DEFAULT_STEPS, display)
    _check_agreement(task, texts.held_out, encoder.origin, display)
    return _as_source(encoder, task.config, task.tokenizer, mapping.with_small_table(saving.values(task)))
