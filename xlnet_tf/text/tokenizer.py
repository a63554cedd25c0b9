"""The one tokenizer, in TensorFlow ops, so that training and serving cannot drift apart."""

import functools
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sentencepiece
import tensorflow as tf
from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.hardware import on_host
from xlnet_tf.text import normalize
from xlnet_tf.text.sentencepiece_op import SentencePiece

WORD_START = "▁"
UNKNOWN_CHARACTER = "⁇"  # in a converted WordPiece vocabulary, what each character that it lacks becomes
UNKNOWN_PIECES = ("<unk>", WORD_START + UNKNOWN_CHARACTER)
KEEPS_ACCENTS = "keeps-accents"  # the name that such a vocabulary gives itself
# Words in the name of a converted vocabulary, which say how its encoder lays out a row.
TWO_SEPARATORS = "two-separators"
CLS_IN_FIRST_SEGMENT = "cls-in-first-segment"  # so that a head's <cls> can tell the two texts of a pair apart
_BLANKS = [0x20, 0x200B, 0xFEFF, 0xFFFD]  # SentencePiece reads the last three as spaces too


class SpecialIds(NamedTuple):
    """The defaults are those of the released vocabularies."""

    cls: int = 3
    sep: int = 4
    pad: int = 5
    mask: int = 6
    eod: int = 7


class Pieces(NamedTuple):
    """Ids, and the characters `text[start:end]` behind each. A lone word-start mark covers none."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


def read_vocabulary(path: str) -> bytes:
    files.refuse_lfs_pointer(path)
    proto = files.read_bytes(path)
    try:
        require(sentencepiece.SentencePieceProcessor(model_proto=proto).get_piece_size(), "empty")
    except (RuntimeError, OSError, ValueError):
        raise XLNetError(f"{path} is not a SentencePiece model, or is cut short.") from None
    return proto


class Tokenizer:
    """Gives the 2019 code's ids. `path` names a SentencePiece model, or is the bytes of one.

    By default accents are kept only if the vocabulary was trained here with them.
    """

    def __init__(
        self, path: str | os.PathLike | bytes, uncased: bool = False, keep_accents: bool | None = None
    ) -> None:
        self.proto = path if isinstance(path, bytes) else read_vocabulary(os.fspath(path))
        trainer = spm.ModelProto.FromString(self.proto).trainer_spec
        self.uncased = uncased
        self.keep_accents = trainer.model_prefix == KEEPS_ACCENTS if keep_accents is None else keep_accents
        # The package only reads pieces here. It breaks ties unlike the op, so it must not encode.
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=self.proto)
        self.pieces: list[str] = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))
        symbols = [f"<{name}>" for name in SpecialIds._fields]
        missing = [symbol for symbol in symbols if symbol not in self.pieces]
        require(
            not missing, f"The vocabulary lacks XLNet's symbols {listing(missing)}. Train one with `xlnet-tf prepare`."
        )
        self.unknown_id: int = self._processor.unk_id()
        self.special = SpecialIds(*map(self.pieces.index, symbols))
        self.separators = 2 if TWO_SEPARATORS in trainer.model_prefix else 1  # between the texts of a pair
        self.cls_segment = 0 if CLS_IN_FIRST_SEGMENT in trainer.model_prefix else 2
        # As a converted WordPiece vocabulary does.
        self.takes_longest_match = trainer.model_type == spm.TrainerSpec.CHAR
        self.op = SentencePiece(self.proto)
        self._commas, self._comma_tails = self._digit_comma_table()

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    def settings(self) -> dict[str, bool]:
        return {"uncased": self.uncased, "keep_accents": self.keep_accents}

    @property
    def layout(self) -> dict[str, int]:
        """What a program that makes its own rows must know."""
        return {"separators": self.separators, "cls_segment": self.cls_segment}

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """A list of ids for each text, with no special ids."""
        require(not isinstance(texts, str), "encode takes a list of texts; put the one text in a list.")
        require(not hasattr(texts, "columns"), "encode takes a list of texts; give one column of the table.")
        return self.compiled(as_strings(texts)).to_list()

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([int(i) for i in ids])

    @functools.cached_property
    def compiled(self) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(self.tokenize, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    @on_host
    def normalized(self, texts: tf.Tensor) -> tf.Tensor:
        return normalize.cleaner(self.uncased, self.keep_accents)(texts)

    @on_host
    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """string [B] to int32 [B, None]."""
        return self._commas.apply(self.op.tokenize(self.normalized(texts)))[0]

    @on_host
    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """The pieces joined up, in core ops."""
        texts = tf.constant([piece.replace(WORD_START, " ") for piece in self.pieces])
        joined = tf.strings.reduce_join(
            ids.with_values(tf.gather(texts, tf.minimum(ids.values, len(self) - 1))), axis=1
        )
        return tf.strings.strip(tf.strings.regex_replace(joined, " +", " "))

    def _reported_spans(self, clean: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
        """The ids, and where each starts and ends in `clean.values`, from the bytes that the op reports."""
        ids, starts, ends = self.op.tokenize_with_offsets(normalize.encode(clean))
        widths = 1 + tf.searchsorted([0x80, 0x800, 0x10000], clean.values, side="right")
        bytes_before = tf.pad(tf.cumsum(widths), [[1, 0]])
        base = tf.gather(bytes_before, tf.gather(clean.row_splits, normalize.row_numbers(ids)))
        start, end = (tf.searchsorted(bytes_before, base + tf.cast(x.values, tf.int32)) for x in (starts, ends))
        return ids, start, end

    def _counted_spans(self, clean: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
        """The same, by counting letters. The op misplaces user-defined pieces, and the spaces that a rule adds."""
        ids = self.op.tokenize(normalize.encode(clean))
        letters = tf.constant([0 if x == "<unk>" else len(x.removeprefix(WORD_START)) for x in self.pieces])
        # The model's rules take one character at a time, so each gives alone the letters that it gives in a text.
        characters, which = tf.unique(clean.values)
        alone = self.op.tokenize(tf.strings.unicode_encode(characters[:, None], "UTF-8"))
        of_character = tf.math.unsorted_segment_sum(
            tf.gather(letters, alone.values), normalize.row_numbers(alone), alone.nrows()
        )
        up_to_character = tf.cumsum(tf.gather(of_character, which))
        of_piece = tf.gather(letters, ids.values)
        up_to_piece = tf.cumsum(of_piece)
        start = tf.searchsorted(up_to_character, up_to_piece - of_piece, side="right")
        end = tf.searchsorted(up_to_character, up_to_piece) + 1
        return ids, start, tf.where(of_piece > 0, end, start)

    @on_host
    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        clean, source = normalize.normalize(texts, self.uncased, self.keep_accents)
        ids, start, end = self._counted_spans(clean) if self.takes_longest_match else self._reported_spans(clean)

        # The parts of a piece that the digit-comma rule splits are measured back from its end.
        ids, piece, entry = self._commas.apply(ids)
        start, end = tf.gather(start, piece), tf.gather(end, piece)
        tails = tf.gather(self._comma_tails, entry + 1)
        start, end = tf.maximum(start, end - tails[:, 0]), tf.maximum(start, end - tails[:, 1])

        # Leave out blanks at either end, and step back to the text as it was given.
        solid = tf.reduce_all(tf.not_equal(clean.values[:, None], _BLANKS), axis=1)
        solid_before = tf.pad(tf.cumsum(tf.cast(solid, tf.int32)), [[1, 0]])
        given = normalize.decode(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")).row_splits
        source = tf.concat([source, given[-1:]], axis=0)
        solid_source = tf.concat([tf.boolean_mask(source[:-1], solid), given[-1:]], axis=0)
        first, stop = tf.gather(solid_before, start), tf.gather(solid_before, end)
        start, last = tf.gather(solid_source, first), tf.gather(solid_source, tf.maximum(stop - 1, 0))
        # A piece ends where the next character that was kept begins, so it holds its accents.
        end = tf.gather(source, tf.minimum(tf.searchsorted(source, last, side="right"), tf.size(source) - 1))
        end = tf.where(stop > first, end, start)
        row_start, row_end = (tf.gather(given, normalize.row_numbers(ids) + n) for n in (0, 1))
        offsets = (ids.with_values(tf.cast(tf.minimum(x, row_end) - row_start, tf.int32)) for x in (start, end))
        return Pieces(ids, *offsets)

    def _digit_comma_table(self) -> tuple[normalize.Table, np.ndarray]:
        """How each piece like "▁1987," splits; and how far before its end each part starts and ends."""
        whole = 2**20
        mapping, tails = {}, [(whole, 0)]
        ids = [i for i, piece in enumerate(self.pieces) if piece[-1] == "," and piece[-2:-1].isdigit()]
        stems = tf.constant([self.pieces[i][:-1].replace(WORD_START, "") for i in ids], tf.string)
        for i, stem in zip(ids, self.op.tokenize(stems).to_list(), strict=True):
            parts = [self.pieces[part] for part in stem]
            if not self.pieces[i].startswith(WORD_START):
                parts[0] = parts[0].removeprefix(WORD_START)
            parts = [*filter(None, parts), ","]
            mapping[i] = [self._processor.piece_to_id(part) for part in parts]
            after = [len("".join(parts[n + 1 :])) for n in range(len(parts))]
            tails += zip([whole, *after[:-1]], after, strict=True)
        return normalize.Table.of(mapping), np.array(tails, np.int32)


def as_strings(texts: Iterable[str]) -> tf.Tensor:
    """Lone surrogates, which JSON can hold and UTF-8 cannot, become question marks."""
    try:
        return tf.constant([text.encode(errors="replace") for text in texts], tf.string)
    except AttributeError:
        raise XLNetError("Every text must be a str.") from None
