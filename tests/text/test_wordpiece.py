"""A WordPiece vocabulary as a SentencePiece model."""

import re

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests import encoders
from tests.encoders import PIECES
from xlnet_tf.text import blanks
from xlnet_tf.text.tokenizer import as_strings
from xlnet_tf.weights.bert.vocabulary import VocabularyFiles


@pytest.fixture(scope="module")
def uncased(tmp_path_factory):
    return VocabularyFiles(str(encoders.write(tmp_path_factory.mktemp("x") / "bert")), "bert").convert().tokenizer


def longest_match_first(text):
    for word in re.findall(r"[a-z]+|\S", text):
        prefix = ""
        while word:
            size = max(n for n in range(1, len(word) + 1) if prefix + word[:n] in PIECES)
            yield PIECES.index(prefix + word[:size])
            word = word[size:]
            prefix = "##"


@given(st.lists(st.sampled_from(["a", "b", "c", "d", "ing", "play", " ", ",", "-", "中", "，"]), max_size=12))
def test_the_longest_match_comes_first(uncased, parts):
    text = "".join(parts)
    expected = list(longest_match_first(text))
    assert uncased.encode([text]) == [expected]
    assert sentencepiece.SentencePieceProcessor(model_proto=uncased.proto).encode(text) == expected


@pytest.mark.parametrize(
    ("text", "pieces", "spans"),
    [
        ("xabcd", "x ##ab ##c ##d", "x ab c d"),  # not the fewest pieces
        ("CAFÉ,Playing", "cafe , play ##ing", "CAFÉ , Play ing"),
        ("中文，字字 good", "中 文 ， [UNK] [UNK] good", "中 文 ， 字 字 good"),
        ("❤\ufe0f go\u00adod\u00a0day", "[UNK] good day", "❤ go\u00adod day"),
        ("[SEP]", "[ s ##e ##p ]", "[ S E P ]"),  # a user's text holds no symbols
    ],
)
def test_berts_clean_up_and_the_offsets(uncased, text, pieces, spans):
    ids, starts, ends = (x.to_list()[1] for x in uncased.tokenize_with_offsets(as_strings(["a\0\0 b,", text, ""])))
    assert [PIECES[n] for n in ids] == pieces.split()
    assert [text[start:end] for start, end in zip(starts, ends, strict=True)] == spans.split(" ")


@given(
    st.lists(
        st.sampled_from(["<eop>", " ", "▁", "▁a", "⁇", "\0", "\U000f0000", "a", ","]) | st.characters(codec="utf-8")
    )
)
def test_no_text_moves_the_offsets_of_the_next(uncased, parts):
    pieces = uncased.tokenize_with_offsets(as_strings(["".join(parts), "playing, good"]))
    assert (pieces.starts.to_list()[1], pieces.ends.to_list()[1]) == ([0, 4, 7, 9], [4, 7, 8, 13])


def test_blanks(uncased):
    [ids] = blanks.tokenize(uncased, as_strings(["<mask> good <mask>, play<mask>"])).to_list()
    assert [PIECES[n] for n in ids] == ["[MASK]", "good", "[MASK]", ",", "play", "[MASK]"]


def test_a_cased_vocabulary_keeps_case_and_accents(tmp_path):
    folder = encoders.write(tmp_path / "bert")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    pieces = [*PIECES, "G", "##é"]  # with no "##G" or "é"
    (folder / "vocab.txt").write_bytes("\r\n".join(pieces).encode("utf-8-sig"))
    tokenizer, rows = VocabularyFiles(str(folder), "bert").convert()
    [ids] = tokenizer.encode(["Gé good éG"])
    assert [pieces[rows[n]] for n in ids] == ["G", "##é", "good", "##é", "G"]
