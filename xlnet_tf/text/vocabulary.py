"""Training a SentencePiece vocabulary with XLNet's special symbols, and whether one fits a text."""

import collections
import io
import itertools
import logging
import math
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf.errors import XLNetError, require
from xlnet_tf.text import normalize
from xlnet_tf.text.tokenizer import KEEPS_ACCENTS, UNKNOWN_PIECES, WORD_START, Tokenizer, as_strings

log = logging.getLogger(__name__)

T = TypeVar("T")
_SAMPLE = 200_000  # stretches of text; bounds the trainer's memory, whatever the corpus
_MOST_UNKNOWN = 0.02  # of the tokens, before a warning
_CHECKED_TEXTS = 500
_SYMBOLS = '.()"-–£€'  # each is always a piece of its own
_STRETCH = re.compile(r".{1,400}(?:\s|$)|.{1,400}", re.DOTALL)


def reservoir_sample(items: Iterable[T], size: int, rng: random.Random) -> list[T]:
    kept = []
    for n, item in enumerate(items):
        if n < size:
            kept.append(item)
        elif (slot := rng.randrange(n + 1)) < size:
            kept[slot] = item
    return kept


def _sample(texts: Iterable[str]) -> list[str]:
    stretches = (match[0] for text in texts for match in _STRETCH.finditer(text))
    kept = reservoir_sample(stretches, _SAMPLE, random.Random(0))
    return [stretch for stretch in kept if stretch.strip()]


def _normalized(texts: list[str], uncased: bool, keep_accents: bool) -> Iterator[bytes]:
    chunks = (as_strings(texts[n : n + 4096]) for n in range(0, len(texts), 4096))
    clean = map(normalize.cleaner(uncased, keep_accents), chunks)
    return itertools.chain.from_iterable(chunk.numpy() for chunk in clean)


def _commonest_characters(texts: Iterable[bytes], most: int) -> str:
    """Those that may be pieces. The trainer sees each text once, so to it a completion of many rows is rare."""
    counts: collections.Counter[str] = collections.Counter()
    for text in texts:
        counts.update(unicodedata.normalize("NFKC", text.decode()))
    return "".join(x for x, _ in counts.most_common(most) if x.isprintable() and x not in f" {WORD_START}{_SYMBOLS}")


def train_vocabulary(texts: Iterable[str], size: int, uncased: bool = False, keep_accents: bool = True) -> Tokenizer:
    """A unigram vocabulary of `size` pieces, or fewer if the text cannot fill it."""
    require(size >= 32, f"vocab_size must be at least 32, not {size}.")
    sample = _sample(texts)
    require(sample, "There is no text to train a vocabulary from.")
    distinct = list(dict.fromkeys(sample))
    log.info(f"Training a vocabulary of {size:,} pieces on {sum(map(len, distinct)):,} characters.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_normalized(distinct, uncased, keep_accents),
            model_writer=model,
            model_type="unigram",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.99995,
            required_chars=_commonest_characters(_normalized(sample, uncased, keep_accents), size // 8),
            control_symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"],
            user_defined_symbols=["<eop>", *_SYMBOLS],
            num_threads=4,  # the result depends on the count, and all workers must agree
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            message = f"The text's characters alone need {needed[1]} pieces. Raise `vocab_size=` from {size}."
            raise XLNetError(message) from None
        raise XLNetError(f"No vocabulary could be trained from this text: {error}") from None
    proto = spm.ModelProto.FromString(model.getvalue())
    if keep_accents:
        proto.trainer_spec.model_prefix = KEEPS_ACCENTS
    tokenizer = Tokenizer(proto.SerializeToString(), uncased)
    if len(tokenizer) < size:
        log.info(f"The text is small, so the vocabulary has only {len(tokenizer):,} pieces.")
    return tokenizer


def warn_of_unknown(tokenizer: Tokenizer, ids: np.ndarray, where: str, row_starts: np.ndarray | None = None) -> None:
    """Of several rows, the worst one in a hundred is left out: an odd row says nothing about the vocabulary."""
    is_unknown = np.isin(ids, [n for n, piece in enumerate(tokenizer.pieces) if piece in UNKNOWN_PIECES])
    unknown = beyond_odd_rows = np.count_nonzero(is_unknown)
    total = ids.size - sum(np.count_nonzero(ids == n) for n in tokenizer.special)
    if row_starts is not None and len(row_starts) > 1:
        by_row = np.bincount(np.searchsorted(row_starts, np.flatnonzero(is_unknown), side="right"))
        beyond_odd_rows -= np.sort(by_row)[-math.ceil(len(row_starts) / 100) :].sum()
    if beyond_odd_rows > _MOST_UNKNOWN * total:
        log.warning(
            f"{where}: {unknown / total:.0%} of the tokens are <unk>, which stands for characters that the vocabulary "
            "lacks. Was it made for another language or, if it has no capitals, for `uncased=` text?"
        )


def require_known_script(tokenizer: Tokenizer, texts: Iterable[str], where: str) -> None:
    """It counts characters, since a whole sentence can be one <unk>."""
    sample = _sample(texts)
    sample = sample[:: len(sample) // _CHECKED_TEXTS + 1]
    pieces = tokenizer.tokenize_with_offsets(as_strings(sample))
    widths = (pieces.ends.values - pieces.starts.values).numpy()
    is_unknown = np.isin(pieces.ids.values, [n for n, piece in enumerate(tokenizer.pieces) if piece in UNKNOWN_PIECES])
    share = widths[is_unknown].sum() / max(widths.sum(), 1)
    require(
        share <= 0.5,
        f"{where}: the vocabulary lacks {share:.0%} of the characters, so the model could not read these texts. Start "
        'from one that knows their script, such as `init_checkpoint="sentence-transformers/paraphrase-multilingual-'
        'MiniLM-L12-v2"`, or from random weights and a new vocabulary, with `model_size=` alone.',
    )
