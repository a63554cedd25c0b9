"""Texts with `<mask>` blanks in them."""

import tensorflow as tf

from xlnet_tf.errors import require
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import WORD_START, Tokenizer

BLANK = "<mask>"


def tokenize(tokenizer: Tokenizer, texts: tf.Tensor) -> tf.RaggedTensor:
    """The ids, with the mask's id for each blank.

    SentencePiece never reads `<mask>` from text, but always reads `<eop>` as one piece, so that stands in for it. The
    text after a blank is then split as it would be after a word.
    """
    require("<eop>" in tokenizer.pieces, "Filling blanks needs a vocabulary with XLNet's <eop> symbol.")
    stand_ins = [n for n, x in enumerate(tokenizer.pieces) if x.removeprefix(WORD_START) == "<eop>"]
    lone_mark = [n for n, x in enumerate(tokenizer.pieces) if x == WORD_START]
    texts = tf.strings.regex_replace(tf.strings.unicode_transcode(layout.clip(texts), "UTF-8", "UTF-8"), "<eop>", " ")
    ids = tokenizer.tokenize(tf.strings.regex_replace(texts, BLANK, "<eop>"))
    is_blank = tf.reduce_any(tf.equal(ids.values[:, None], stand_ins), axis=1)
    # The piece that fills a blank brings its own word-start mark.
    spare = tf.reduce_any(tf.equal(ids.values[:, None], lone_mark), axis=1) & tf.roll(is_blank, -1, 0)
    return layout.keep_where(ids.with_values(tf.where(is_blank, tokenizer.special.mask, ids.values)), ~spare)
