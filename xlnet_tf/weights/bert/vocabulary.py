"""An encoder's tokenizer files as a SentencePiece model with XLNet's symbols, in which each piece keeps its id."""

import os
from typing import Any, NamedTuple

from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.text import wordpiece
from xlnet_tf.text.tokenizer import Tokenizer, read_vocabulary
from xlnet_tf.text.wordpiece import Piece
from xlnet_tf.weights import hub_tokenizer
from xlnet_tf.weights.hub_tokenizer import PairLayout

FILES = ("tokenizer.json", "vocab.txt", "sentencepiece.bpe.model")  # the first that is there is read
SETTINGS_FILES = ("tokenizer_config.json", "added_tokens.json")
WHAT_WORKS = (
    "These work: an XLNet; BERT, DistilBERT, ELECTRA, MPNet, CamemBERT and XLM-RoBERTa; and the models built on them, "
    "such as sentence-transformers/all-MiniLM-L6-v2 or sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
)
# By XLNet's name for each: BERT's, and XLM-RoBERTa's.
_SYMBOLS = {"cls": ("[CLS]", "<s>"), "sep": ("[SEP]", "</s>"), "pad": ("[PAD]", "<pad>"), "mask": ("[MASK]", "<mask>")}
_BERT_TOKENIZERS = ("Bert", "DistilBert", "Electra", "MobileBert", "MPNet")
_LEAST_SHARE_WITH_CAPITALS = 0.02  # of a cased vocabulary's pieces. An uncased one has none but its symbols
_UNIGRAM_NORMALIZERS = {"Precompiled", "Replace", "Strip", "Lowercase"}  # the middle two only tidy spaces


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    rows: list[int]  # for each piece, the row of the encoder's table that it takes


class VocabularyFiles:
    """Checks them at once, so that an encoder can be refused before its weights are downloaded."""

    def __init__(self, folder: str, origin: str, lower_case: bool = False, tokenizer_class: str = "Bert") -> None:
        """`lower_case` is for a sentence-transformers model that lower-cases text ahead of its tokenizer.

        `tokenizer_class` is the one that config.json names or implies.
        """
        self.origin = origin
        paths = [os.path.join(folder, name) for name in FILES]
        self.path = next(filter(files.gfile.exists, paths), "")
        require(self.path, f"{origin} has no vocabulary that can be converted ({listing(FILES)}). {WHAT_WORKS}")
        self.settings = files.read_json_if_any(os.path.join(folder, "tokenizer_config.json"))
        self.tokenizer_class = self.settings.get("tokenizer_class") or tokenizer_class
        self.kind = self.tokenizer_class.removesuffix("Fast").removesuffix("Tokenizer")
        self.description = files.read_json_if_any(paths[0])
        self.lower_case = lower_case or "Lowercase" in hub_tokenizer.normalizers(self.description)
        self.is_wordpiece = self._is_wordpiece()
        self.pieces = self._pieces()
        self.pair_layout = self._pair_layout()
        added = hub_tokenizer.added_tokens(folder, len(self.pieces))
        require(not added, f"{origin} has added tokens, which our tokenizer would split into pieces: {listing(added)}.")

    def _refusal(self, tokenizer: str) -> XLNetError:
        return XLNetError(f"{self.origin} has {tokenizer}, which has no SentencePiece form. {WHAT_WORKS}")

    def _is_wordpiece(self) -> bool:
        if splitter := self.settings.get("word_tokenizer_type"):
            raise self._refusal(f"the word splitter {splitter}")
        if self.path.endswith(".model"):
            return False
        if self.path.endswith(".txt"):
            if self.kind not in _BERT_TOKENIZERS:
                raise self._refusal(f"a {self.tokenizer_class}")
            return True
        model = self.description.get("model") or {}
        steps = set(hub_tokenizer.normalizers(self.description))
        if "merges" in model:
            raise self._refusal("a BPE tokenizer")
        if isinstance(model.get("vocab"), list) and steps <= _UNIGRAM_NORMALIZERS and not model.get("byte_fallback"):
            return False
        splitter = (self.description.get("pre_tokenizer") or {}).get("type")
        rules = (steps - {"Lowercase"}, splitter, model.get("continuing_subword_prefix"))
        if rules != ({"BertNormalizer"}, "BertPreTokenizer", "##"):
            raise self._refusal("a tokenizer with rules of its own")
        return True

    @property
    def _has_robertas_symbols(self) -> bool:
        return self.kind == "MPNet" or "[SEP]" not in self.pieces

    def _pair_layout(self) -> PairLayout:
        """The tokenizer decides it, whatever the model's type is: some BERTs have XLM-RoBERTa's."""
        usual = PairLayout(2, has_types=False) if self._has_robertas_symbols else PairLayout(1, has_types=True)
        layout = hub_tokenizer.pair_layout(self.description) or usual
        if layout.separators not in (1, 2):
            raise self._refusal(f"a tokenizer that puts {layout.separators} symbols between two texts")
        gives_types = "token_type_ids" in self.settings.get("model_input_names", ["token_type_ids"])
        return layout._replace(has_types=layout.has_types and gives_types)

    def _pieces(self) -> list[str]:
        if not self.is_wordpiece:
            return [x.piece for x in self._unigram_model().pieces]
        if self.description:
            pieces = {n: piece for piece, n in self.description["model"]["vocab"].items()}
            return [pieces.get(n, "") for n in range(max(pieces, default=-1) + 1)]
        files.refuse_lfs_pointer(self.path)
        # Not `splitlines`, which also splits at characters that some vocabularies have as pieces.
        lines = files.read_bytes(self.path).decode("utf-8-sig", "replace").removesuffix("\n").split("\n")
        return [line.removesuffix("\r") for line in lines]

    def _unigram_model(self) -> spm.ModelProto:
        if self.description:
            return hub_tokenizer.unigram_model(self.description)
        model = spm.ModelProto.FromString(read_vocabulary(self.path))
        # XLM-RoBERTa puts four symbols where SentencePiece has three, and CamemBERT puts four more ahead of those.
        unknown, start, end, *rest = model.pieces
        first = [start, Piece(piece="<pad>"), end, unknown]
        if self.kind == "Camembert":
            unused = [Piece(piece=f"{wordpiece.UNUSED_PREFIX}{n}>", type=Piece.UNUSED) for n in (0, 2, 4)]
            first = [unused[0], Piece(piece="<pad>"), unused[1], unknown, unused[2], start, end]
        pieces = [*first, *rest, Piece(piece="<mask>")]
        return spm.ModelProto(pieces=pieces, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec)

    def _id(self, symbol: str, *usual_names: str) -> int:
        named: Any = self.settings.get(f"{symbol}_token")
        usual_names = usual_names[::-1] if self._has_robertas_symbols else usual_names
        names = [named.get("content") if isinstance(named, dict) else named, *usual_names]
        known = [name for name in names if name in self.pieces]
        require(known, f"The vocabulary of {self.origin} lacks {usual_names[0]}. Is {self.path} whole?")
        return self.pieces.index(known[0])

    def _is_cased(self) -> bool:
        words = [piece for piece in self.pieces if piece.isalpha()]
        return sum(word != word.lower() for word in words) > _LEAST_SHARE_WITH_CAPITALS * len(words)

    def _cleaning(self) -> wordpiece.Cleaning:
        """As in transformers, tokenizer_config.json overrules tokenizer.json. If neither says, the pieces do."""
        normalizer = hub_tokenizer.normalizers(self.description).get("BertNormalizer", {})
        lower_case = self.settings.get("do_lower_case", normalizer.get("lowercase", not self._is_cased()))
        strip_accents = self.settings.get("strip_accents", normalizer.get("strip_accents"))
        return wordpiece.Cleaning(
            lower_case=bool(lower_case or self.lower_case),
            strip_accents=bool(lower_case if strip_accents is None else strip_accents),
            split_chinese=self.settings.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        )

    def convert(self, cls_in_first_segment: bool = False) -> Vocabulary:
        ids = {symbol: self._id(symbol, *names) for symbol, names in _SYMBOLS.items()}
        if self.is_wordpiece:
            cleaning = self._cleaning()
            model, rows = wordpiece.as_sentencepiece(self.pieces, self._id("unk", "[UNK]"), cleaning)
            uncased = cleaning.lower_case
        else:
            model = self._unigram_model()
            rows = list(range(len(self.pieces)))
            uncased = self.lower_case
        for symbol, n in ids.items():
            model.pieces[n].CopyFrom(Piece(piece=f"<{symbol}>", type=Piece.CONTROL))
        model.pieces.add(piece="<eod>", type=Piece.CONTROL)
        model.pieces.add(piece="<eop>", type=Piece.USER_DEFINED)
        hub_tokenizer.name_layout(model, self.pair_layout.separators, cls_in_first_segment)
        # Accents are left to the model's own rules: XLNet's way of stripping them also changes other characters.
        tokenizer = Tokenizer(model.SerializeToString(), uncased, keep_accents=True)
        return Vocabulary(tokenizer, [*rows, ids["sep"], ids["sep"]])
