"""Choosing how many tokens a model reads, from its training texts. Short texts are packed, and pay nothing for it."""

import heapq
import math
import random
from collections.abc import Iterable, Sequence

from xlnet_tf.config import XLNetConfig
from xlnet_tf.config.choices import Choices
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Tokenizer

SHORTEST = 128  # tokens that a model reads at least, since later texts may be longer than its training texts
LONGEST = 512
SEGMENT = 128  # tokens of a long document that are read at once, with as many in memory
_MOST_ACTIVATIONS = 2048 * 12 * 1024  # that a device holds at once: about 2 GB, or 2,048 tokens of Base in rows of 128
_SCORES_PER_ACTIVATION = 6  # attention scores that take as much memory as one unit of a layer's width
_SAMPLED_TEXTS = 1000


def tokens_that_fit(config: XLNetConfig, keys: float) -> int:
    """Returns the most tokens to train on at once, if each attends to this many."""
    return int(_MOST_ACTIVATIONS / config.n_layer / (config.d_model + config.n_head * keys / _SCORES_PER_ACTIVATION))


def share_too_long(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    """Estimates the share of the texts that the longest row would cut."""
    sample = random.Random(0).sample(texts, min(len(texts), _SAMPLED_TEXTS))
    candidates = [text[: 20 * LONGEST] for text in sample if len(text.encode(errors="replace")) > LONGEST // 2]
    return sum(len(ids) + 2 > LONGEST for ids in tokenizer.encode(candidates)) / len(sample) if candidates else 0.0


def most_tokens(tokenizer: Tokenizer, rows: Iterable[Sequence[str]]) -> int:
    """Counts the tokens of the longest row's texts together. Only the rows with the most bytes are tokenized."""
    longest = heapq.nlargest(200, rows, key=lambda texts: sum(len(text.encode(errors="replace")) for text in texts))
    return max(map(len, tokenizer.encode(" ".join(texts)[: 20 * LONGEST] for texts in longest)))


def was_made_short(settings: Choices) -> bool:
    """Whether the starting model reads less than a rule would ever choose. Someone wanted that, so it stays."""
    return settings.origin("max_seq_length") == "model" and settings["max_seq_length"] < SHORTEST


def lengthened(settings: Choices, name: str, length: int) -> Choices:
    """Suggests a length, unless the starting model has a greater one."""
    is_enough = settings.origin(name) == "model" and settings[name] >= length
    return settings if is_enough else settings.suggest("data", {name: length})


def with_room_for(settings: Choices, tokenizer: Tokenizer, tokens: int, longest: int = LONGEST) -> Choices:
    """Suggests a `max_seq_length` that holds this many tokens of text, in steps of 64."""
    if was_made_short(settings):
        return settings
    length = math.ceil((tokens + layout.symbol_count(tokenizer, 2)) / 64) * 64
    return lengthened(settings, "max_seq_length", min(max(length, SHORTEST), longest))
