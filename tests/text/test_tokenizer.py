import functools
import types
import unicodedata

import keras
import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import VOCABULARY, prose, read_jsonl
from xlnet_tf import Tokenizer, XLNetError
from xlnet_tf.text import layout, normalize
from xlnet_tf.text.tokenizer import SpecialIds
from xlnet_tf.text.vocabulary import train_vocabulary

awkward = st.sampled_from([*" \t\n`',.519aZΣσßİ한글ﬁ½\u0301\u200b\ufeff\x00\x85🙂明天，", "   ", "19,", "good"])
texts = st.lists(awkward | st.characters(codec="utf-8"), max_size=20).map("".join)


def test_the_2019_ids(shared, english):
    paths = {"en": english, "zh": shared / "data/hf_chinese-xlnet-base/spiece.model"}
    open_tokenizer = functools.cache(Tokenizer)
    cases = read_jsonl(shared / "reference/tokens.jsonl")
    assert len(cases) == 36
    for case in cases:
        tokenizer = open_tokenizer(paths[case["vocabulary"]], case["uncased"], case["keep_accents"])
        assert tokenizer.encode([case["text"]]) == [case["ids"]], case["text"]
        assert tokenizer.tokenize_with_offsets(tf.constant([case["text"]])).ids.to_list() == [case["ids"]]


@settings(max_examples=150)
@given(texts, st.booleans(), st.booleans())
@example("ΟΔΟΣ ΣΑΣ. Σ ΑΣ́ ''' ````", True, False)
def test_normalising_is_what_python_does(text, uncased, keep_accents):
    expected = " ".join(text.split()).replace("``", '"').replace("''", '"')
    if not keep_accents:
        expected = "".join(c for c in unicodedata.normalize("NFKD", expected) if not unicodedata.combining(c))
    expected = expected.lower() if uncased else expected
    found = normalize.encode(normalize.normalize(tf.constant([text]), uncased, keep_accents)[0])
    assert found.numpy()[0].decode().split() == expected.split()


def spans(tokenizer, texts):
    pieces = tokenizer.tokenize_with_offsets(tf.constant(texts))
    return [list(zip(*row, strict=True)) for row in zip(*(x.to_list() for x in pieces), strict=True)]


def test_offsets_point_into_the_text_as_given(english):
    text = "  Zoe\u0308  ﬁve ``x'' in 1987, 한국어"
    [found] = spans(Tokenizer(english), [text])
    shown = [text[start:end] for _, start, end in found if end > start]
    assert shown == ["Zoe\u0308", "ﬁve", "``", "x", "''", "in", "1987", ",", "한국어"]


@settings(max_examples=60)
@given(st.lists(texts, min_size=1, max_size=3))
def test_offsets_are_in_order_and_cover_the_letters(tokenizer, texts):
    for text, found, ids in zip(texts, spans(tokenizer, texts), tokenizer.encode(texts), strict=True):
        assert [piece for piece, _, _ in found] == ids
        assert all(0 <= start <= end <= len(text) for _, start, end in found)
        assert [start for _, start, _ in found] == sorted(start for _, start, _ in found)
        covered = {n for _, start, end in found for n in range(start, end)}
        assert {n for n, c in enumerate(text) if c.isascii() and c.isalnum()} <= covered
        assert spans(tokenizer, [text]) == [found]


def test_a_comma_after_a_digit_is_a_piece_of_its_own(tokenizer):
    assert any(piece[-2:-1].isdigit() and piece.endswith(",") for piece in tokenizer.pieces)
    [ids] = tokenizer.encode(["In 19, we saw 35, 70,"])
    assert [tokenizer.pieces[i] for i in ids if "," in tokenizer.pieces[i]] == [","] * 3
    assert tokenizer.decode(ids) == "In 19, we saw 35, 70,"


def test_it_survives_reseeding_and_bad_bytes():
    tokenizer = Tokenizer(VOCABULARY)
    keras.utils.set_random_seed(1)
    assert tokenizer.tokenize(tf.constant([b"good \xff\xfe day"])).to_list() == tokenizer.encode(["good day"])
    assert tokenizer.encode([]) == []


def test_a_trained_vocabulary_has_xlnets_symbols():
    trained = train_vocabulary(prose(200).splitlines(), 5000)
    assert trained.pieces[:9] == ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    assert len(trained) < 5000
    assert trained.special.sep not in trained.encode(["a <sep> day"])[0]
    assert train_vocabulary(prose(200).splitlines(), 5000).proto == trained.proto
    with pytest.raises(XLNetError, match="Raise `vocab_size=`"):
        train_vocabulary(["".join(map(chr, range(0x4E00, 0x4E60)))], 40)


def test_special_ids_are_read_from_the_vocabulary(tmp_path):
    def train(symbols):
        options = {"vocab_size": 60, "hard_vocab_limit": False, "control_symbols": symbols, "minloglevel": 2}
        lines = iter(prose(50).splitlines())
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_prefix=tmp_path / "v", **options)
        return Tokenizer(tmp_path / "v.model")

    assert train(["<eod>", "<mask>", "<pad>", "<sep>", "<cls>"]).special == (7, 6, 5, 4, 3)
    with pytest.raises(XLNetError, match="lacks XLNet's symbols <cls>"):
        train(["<sep>"])


@given(st.integers(0, 14), st.integers(0, 14), st.integers(6, 20), st.integers(1, 2))
def test_a_pair_is_cut_one_token_at_a_time_from_the_longer(first, second, length, separators):
    a, b = list(range(10, 10 + first)), list(range(30, 30 + second))
    tokenizer = types.SimpleNamespace(special=SpecialIds(), separators=separators, cls_segment=2)
    row = layout.fit(tokenizer, [tf.ragged.constant([x], tf.int32, ragged_rank=1) for x in (a, b)], length)
    while len(a) + len(b) > length - 2 - separators:
        (a if len(a) > len(b) else b).pop()
    assert row.input_ids.to_list() == [[*a, *[4] * separators, *b, 4, 3]]
    assert row.segment_ids.to_list() == [[0] * (len(a) + 1) + [1] * (len(b) + separators) + [2]]
    assert row.truncated[0] == (first + second > length - 2 - separators)


@pytest.mark.parametrize(("keep", "kept"), [("head", [0, 1, 2, 3]), ("tail", [6, 7, 8, 9]), ("both", [0, 7, 8, 9])])
def test_which_part_is_kept(keep, kept):
    assert layout.cut(tf.ragged.range([10, 2]), 4, keep).to_list() == [kept, [0, 1]]
