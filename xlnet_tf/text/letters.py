"""Which characters make up a word."""

import re
import unicodedata

# Chinese, Japanese, Thai, Lao, Burmese and Khmer put no spaces between words, so there a piece counts as one.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Python's \w leaves out accents and vowel signs that are characters of their own, as in Hindi.
_MARKS = "".join(x for x in map(chr, range(0xFE00)) if unicodedata.category(x) in ("Mn", "Mc"))
LETTER = rf"(?:(?![{UNSPACED}])[\w{_MARKS}])"
WORD = re.compile(rf"{LETTER}+|\S")  # or a punctuation mark, or a character of a script without spaces
