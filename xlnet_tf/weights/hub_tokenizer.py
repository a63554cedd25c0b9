"""Between a SentencePiece model and the `tokenizer.json` that transformers 5 saves in its place."""

import base64
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from sentencepiece import sentencepiece_model_pb2 as spm

from xlnet_tf import files
from xlnet_tf.errors import require
from xlnet_tf.text.tokenizer import CLS_IN_FIRST_SEGMENT, TWO_SEPARATORS, WORD_START, Tokenizer
from xlnet_tf.text.wordpiece import UNUSED_PREFIX, Piece

_CONTROL = ("<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>")


def normalizers(description: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The steps of a tokenizer.json's normalizer, by type."""
    normalizer = description.get("normalizer") or {"normalizers": []}
    return {step.get("type"): step for step in normalizer.get("normalizers", [normalizer])}


class PairLayout(NamedTuple):
    separators: int  # between the two texts
    has_types: bool  # whether the second text has the token type 1


def pair_layout(description: dict[str, Any]) -> PairLayout | None:
    """What a tokenizer.json's post-processor does with two texts. None if it has none that says."""
    processor = description.get("post_processor") or {}
    if processor.get("type") != "TemplateProcessing":
        usual = {"BertProcessing": PairLayout(1, has_types=True), "RobertaProcessing": PairLayout(2, has_types=False)}
        return usual.get(processor.get("type", ""))
    texts = [n for n, item in enumerate(processor["pair"]) if "Sequence" in item]
    second = processor["pair"][texts[-1]]["Sequence"]
    return PairLayout(texts[-1] - texts[0] - 1, has_types=second["type_id"] == 1)


def name_layout(model: spm.ModelProto, separators: int, cls_in_first_segment: bool) -> None:
    """The layout is stored in the vocabulary, so that it goes wherever that does."""
    words = {TWO_SEPARATORS: separators == 2, CLS_IN_FIRST_SEGMENT: cls_in_first_segment}
    if any(words.values()):
        model.trainer_spec.model_prefix = " ".join(word for word, holds in words.items() if holds)


def _model(description: dict[str, Any], kind: int, scored: Iterable[tuple[str, float]], unknown: int) -> spm.ModelProto:
    model = spm.ModelProto()
    model.trainer_spec.model_type = kind
    if table := normalizers(description).get("Precompiled", {}).get("precompiled_charsmap"):
        model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    for n, (piece, score) in enumerate(scored):
        model.pieces.add(piece=piece, score=score, type=Piece.UNKNOWN if n == unknown else _piece_type(piece, score))
    return model


def _piece_type(piece: str, score: float) -> int:
    """The file does not keep it, but only symbols have a score of 0."""
    if piece in _CONTROL:
        return Piece.CONTROL
    if piece.startswith(UNUSED_PREFIX):
        return Piece.UNUSED
    return Piece.USER_DEFINED if score == 0 else Piece.NORMAL


def unigram_model(description: dict[str, Any]) -> spm.ModelProto:
    unigram = description["model"]
    return _model(description, spm.TrainerSpec.UNIGRAM, unigram["vocab"], unigram.get("unk_id", 0))


def read_tokenizer_json(path: str) -> tuple[bytes, dict[str, bool]]:
    """The SentencePiece model, and the tokenizer's settings."""
    description = files.read_json(path)
    stored = description.get("model") or {}
    if stored.get("type") == "WordPiece" and stored.get("continuing_subword_prefix") == "":  # as `write` has it
        ids = stored["vocab"]
        model = _model(description, spm.TrainerSpec.CHAR, ((x, 0.0) for x in sorted(ids, key=ids.get)), ids["<unk>"])
    else:
        is_unigram = stored.get("type") == "Unigram"
        require(is_unigram, f"{path} is not XLNet's kind of tokenizer. Give `spiece_model_file=`.")
        model = unigram_model(description)
    if pair := pair_layout(description):
        last = description["post_processor"].get("pair", [{}])[-1]
        name_layout(model, pair.separators, last == {"SpecialToken": {"id": "<cls>", "type_id": 0}})
    steps = normalizers(description)
    return model.SerializeToString(), {"uncased": "Lowercase" in steps, "keep_accents": "StripAccents" not in steps}


def piece_count(vocabulary: bytes) -> int:
    return len(spm.ModelProto.FromString(vocabulary).pieces)


def added_tokens(folder: str, pieces: int) -> list[str]:
    """The tokens that transformers' `add_tokens` has put after the vocabulary's pieces."""

    def read(name: str) -> dict[str, Any]:
        return files.read_json_if_any(os.path.join(folder, name))

    ids = read("added_tokens.json")
    ids |= {token["content"]: token["id"] for token in read("tokenizer.json").get("added_tokens", ())}
    ids |= {
        token["content"]: int(n) for n, token in read("tokenizer_config.json").get("added_tokens_decoder", {}).items()
    }
    return [token for token, n in ids.items() if n >= pieces]


def _layout(tokenizer: Tokenizer) -> dict[str, Any]:
    def sep(segment: int) -> dict[str, Any]:
        return {"SpecialToken": {"id": "<sep>", "type_id": segment}}

    def closed(text: str, segment: int) -> list[dict[str, Any]]:
        return [{"Sequence": {"id": text, "type_id": segment}}, sep(segment)]

    special = tokenizer.special
    opening = [sep(1)] * (tokenizer.separators - 1)
    cls = {"SpecialToken": {"id": "<cls>", "type_id": tokenizer.cls_segment}}
    symbols = {"<sep>": special.sep, "<cls>": special.cls}
    return {
        "type": "TemplateProcessing",
        "single": [*closed("A", 0), cls],
        "pair": [*closed("A", 0), *opening, *closed("B", 1), cls],
        "special_tokens": {name: {"id": name, "ids": [n], "tokens": [name]} for name, n in symbols.items()},
    }


def _description(tokenizer: Tokenizer) -> dict[str, Any]:
    """A tokenizer.json that does what this tokenizer does."""
    model = spm.ModelProto.FromString(tokenizer.proto)
    steps: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": x}, "content": '"'} for x in ("``", "''")]
    if not tokenizer.keep_accents:
        steps += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if tokenizer.uncased:
        steps.append({"type": "Lowercase"})
    if table := model.normalizer_spec.precompiled_charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()})
    if tokenizer.takes_longest_match:
        pieces = {
            "type": "WordPiece",
            "vocab": {piece: n for n, piece in enumerate(tokenizer.pieces)},
            "unk_token": "<unk>",
            "continuing_subword_prefix": "",
            "max_input_chars_per_word": 1000,
        }
    else:
        scored = [[x.piece, x.score] for x in model.pieces]
        pieces = {"type": "Unigram", "vocab": scored, "unk_id": tokenizer.unknown_id}
    word_starts = {"type": "Metaspace", "replacement": WORD_START, "prepend_scheme": "always"}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, word_starts]},
        "model": pieces,
        "post_processor": _layout(tokenizer),
        "decoder": word_starts,
    }


def write(folder: str, tokenizer: Tokenizer, is_converted: bool, of_the_task: dict[str, Any]) -> None:
    """transformers' XLNetTokenizer has the released vocabularies' rules built in, so a converted one goes without."""
    settings = {
        "tokenizer_class": "XLNetTokenizer",
        "do_lower_case": tokenizer.uncased,
        "keep_accents": tokenizer.keep_accents,
        "remove_space": True,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],  # transformers 5 leaves out the second
    }
    if is_converted:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        settings |= {f"{name}_token": f"<{name}>" for name in ("unk", "cls", "sep", "pad", "mask")}
        files.write_json(os.path.join(folder, "tokenizer.json"), _description(tokenizer), indent=None)
    files.write_json(os.path.join(folder, "tokenizer_config.json"), settings | of_the_task)
