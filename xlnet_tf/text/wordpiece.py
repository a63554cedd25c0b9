"""BERT's WordPiece vocabulary as a SentencePiece model that gives the same ids.

No scores make a unigram model take the longest match first, as WordPiece does. A character model whose pieces are all
user-defined symbols does just that. `word` becomes `▁word`, `##ing` becomes `ing`, and BERT's clean-up of text becomes
the model's normalization rules.
"""

import itertools
import string
import tempfile
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf.text.tokenizer import UNKNOWN_CHARACTER, WORD_START

Piece = spm.ModelProto.SentencePiece
UNUSED_PREFIX = "<unused "  # no text gives a piece with a space in it
_CONTINUATION = "##"
_PLANES_IN_USE = (range(1, 0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE1000))  # any other is <unk>
_CHINESE = (
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
    range(0xF900, 0xFB00),
    range(0x20000, 0x2A6E0),
    range(0x2A700, 0x2CEB0),
    range(0x2F800, 0x2FA20),
)


@dataclass(frozen=True)
class Cleaning:
    """What BERT does to text before it looks up pieces."""

    lower_case: bool
    strip_accents: bool
    split_chinese: bool = True

    def clean(self, character: str) -> str:
        category = unicodedata.category(character)
        if character in "\t\n\r" or category.startswith("Z"):
            return " "
        if category in ("Cc", "Cf", "Co") or character == "\ufffd":
            return ""
        text = character
        if self.strip_accents:
            text = "".join(x for x in unicodedata.normalize("NFD", text) if unicodedata.category(x) != "Mn")
        return text.lower() if self.lower_case else text

    def stands_alone(self, character: str) -> bool:
        """Whether it is a word by itself, with or without spaces around it."""
        if character in string.punctuation or unicodedata.category(character).startswith("P"):
            return True
        return self.split_chinese and any(ord(character) in block for block in _CHINESE)

    def can_give(self, wordpiece: str) -> bool:
        """Some pieces, such as `[unused0]` and `##,`, match no clean text."""
        text = wordpiece.removeprefix(_CONTINUATION)
        if not text or any(x in (" ", WORD_START, UNKNOWN_CHARACTER) or self.clean(x) != x for x in text):
            return False
        return len(wordpiece) == 1 or not any(map(self.stands_alone, text))


def _as_piece(wordpiece: str) -> str:
    return wordpiece.removeprefix(_CONTINUATION) if wordpiece.startswith(_CONTINUATION) else WORD_START + wordpiece


def _rules(cleaning: Cleaning, alphabet: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each character that changes, with what it becomes."""
    for character in map(chr, itertools.chain(*_PLANES_IN_USE)):
        text = " " if character == WORD_START else cleaning.clean(character)
        if any(x not in alphabet for x in text.strip()):
            text = f" {UNKNOWN_CHARACTER} "
        elif len(text) == 1 and cleaning.stands_alone(text):
            text = f" {text} "
        if text != character:
            yield character, text


def _compiled(rules: Iterator[tuple[str, str]]) -> bytes:
    sentencepiece.set_min_log_level(2)
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as file:
        for character, text in rules:
            file.write(f"{ord(character):X}\t{' '.join(f'{ord(x):X}' for x in text)}\n")
        file.flush()
        normalizer = sentencepiece.SentencePieceNormalizer(rule_tsv=file.name)
    return spm.ModelProto.FromString(normalizer.serialized_model_proto()).normalizer_spec.precompiled_charsmap


def as_sentencepiece(wordpieces: Sequence[str], unknown: int, cleaning: Cleaning) -> tuple[spm.ModelProto, list[int]]:
    """The model, in which each WordPiece keeps its id; and for each of its pieces, the id whose embedding it takes."""
    ids = {_as_piece(wordpiece): n for n, wordpiece in enumerate(wordpieces) if cleaning.can_give(wordpiece)}
    letters = {piece[-1]: n for piece, n in ids.items() if len(piece.removeprefix(WORD_START)) == 1}
    ids = {piece: n for piece, n in ids.items() if letters.keys() >= set(piece.removeprefix(WORD_START))}
    ids[WORD_START + UNKNOWN_CHARACTER] = unknown

    model = spm.ModelProto()
    model.trainer_spec.model_type = spm.TrainerSpec.CHAR
    model.normalizer_spec.precompiled_charsmap = _compiled(_rules(cleaning, letters))
    pieces = {n: piece for piece, n in ids.items()}
    for n in range(len(wordpieces)):
        if n in pieces:
            model.pieces.add(piece=pieces[n], type=Piece.USER_DEFINED)
        else:
            model.pieces.add(piece=f"{UNUSED_PREFIX}{n}>", type=Piece.UNUSED)

    added = {f"{WORD_START}<eop>": unknown}  # after a space, the longest match would otherwise split that symbol
    # With each letter both at a word's start and inside one, the longest match never meets a dead end.
    for letter, n in letters.items():
        forms = [WORD_START + letter] if cleaning.stands_alone(letter) else [WORD_START + letter, letter]
        added |= {piece: n for piece in forms if piece not in ids}
    for piece in added:
        model.pieces.add(piece=piece, type=Piece.USER_DEFINED)
    model.pieces.add(piece="<unk>", type=Piece.UNKNOWN)
    return model, [*range(len(wordpieces)), *added.values(), unknown]
