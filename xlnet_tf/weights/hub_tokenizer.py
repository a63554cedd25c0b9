"""Between a SentencePiece model and the `tokenizer.json` that transformers 5 saves in its place."""

import base64
import math
import os
from typing import Any

from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf import files
from xlnet_tf.errors import require
from xlnet_tf.text.tokenizer import Tokenizer

_Piece = spm.ModelProto.SentencePiece
_CONTROL = ("<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>")


def read_tokenizer_json(path: str) -> tuple[bytes, dict[str, bool]]:
    """The SentencePiece model, and the tokenizer's settings."""
    content = files.read_json(path)
    unigram = content.get("model") or {}
    require(unigram.get("type") == "Unigram", f"{path} is not XLNet's kind of tokenizer. Give `spiece_model_file=`.")
    normalizer = content.get("normalizer") or {}
    steps = {step.get("type"): step for step in normalizer.get("normalizers", [normalizer])}
    model = spm.ModelProto()
    model.trainer_spec.model_type = spm.TrainerSpec.UNIGRAM
    if table := steps.get("Precompiled", {}).get("precompiled_charsmap"):
        model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    for n, (piece, score) in enumerate(unigram["vocab"]):
        # The file does not keep the kinds, but only symbols have a score of 0.
        kind = _Piece.CONTROL if piece in _CONTROL else _Piece.USER_DEFINED if score == 0 else _Piece.NORMAL
        model.pieces.add(piece=piece, score=score, type=_Piece.UNKNOWN if n == unigram.get("unk_id", 0) else kind)
    return model.SerializeToString(), {"uncased": "Lowercase" in steps, "keep_accents": "StripAccents" not in steps}


def added_tokens(folder: str, vocabulary: bytes | None) -> list[str]:
    """The tokens that transformers' `add_tokens` has put after the vocabulary's pieces."""

    def read(name: str) -> dict[str, Any]:
        return files.read_json(path) if files.gfile.exists(path := os.path.join(folder, name)) else {}

    ids = read("added_tokens.json")
    ids |= {token["content"]: token["id"] for token in read("tokenizer.json").get("added_tokens", ())}
    ids |= {
        token["content"]: int(n) for n, token in read("tokenizer_config.json").get("added_tokens_decoder", {}).items()
    }
    pieces = len(spm.ModelProto.FromString(vocabulary).pieces) if vocabulary else math.inf
    return [token for token, n in ids.items() if n >= pieces]


def tokenizer_config(tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "tokenizer_class": "XLNetTokenizer",
        "do_lower_case": tokenizer.uncased,
        "keep_accents": tokenizer.keep_accents,
        "remove_space": True,
        "padding_side": "left",
    }
