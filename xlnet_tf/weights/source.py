"""What any model on disk looks like once it is opened, and how its weights go into a model."""

import logging
import re
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from xlnet_tf.config import XLNetConfig
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.errors import listing, require
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights.judgement import Judgement

log = logging.getLogger(__name__)

BACKBONE = "xlnet/"
Reader = Callable[[], np.ndarray]  # one weight, read only when needed, so that a load holds one copy


def vocabulary_checksum(tokenizer: Tokenizer) -> str:
    """Of the pieces in their order, which is what the embeddings depend on."""
    return format(zlib.crc32("\n".join(tokenizer.pieces).encode()), "08x")


@dataclass
class Source:
    origin: str
    config: XLNetConfig
    tensors: dict[str, Reader]  # under our names
    task: dict[str, Any]  # the name and settings of the task whose head this holds
    lineage: Lineage = field(default_factory=Lineage)
    judgement: Judgement = field(default_factory=Judgement)
    vocabulary: bytes | None = None
    vocabulary_checksum: str | None = None  # of the one that it was trained with, if it says
    text: dict[str, bool] = field(default_factory=dict)  # the tokenizer's settings
    left: list[str] = field(default_factory=list)  # weights that have no place here, under their own names
    other_heads: list[str] = field(default_factory=list)  # that a 2019 checkpoint could be opened with
    added_tokens: list[str] = field(default_factory=list)  # that its tokenizer had beside the vocabulary

    def tokenizer(self, **changes: bool) -> Tokenizer | None:
        if self.vocabulary is None:
            return None
        tokenizer = Tokenizer(self.vocabulary, **self.text | changes)
        require(
            len(tokenizer) <= self.config.n_token,
            f"The vocabulary has {len(tokenizer):,} pieces, but the embedding table of {self.origin} has "
            f"{self.config.n_token:,} rows. Give the vocabulary that it was trained with, by `spiece_model_file=`.",
        )
        require(
            self.vocabulary_checksum in (None, vocabulary_checksum(tokenizer)),
            f"{self.origin} was trained with another vocabulary, so its answers would be wrong. "
            "Put its own spiece.model back, or name that with `spiece_model_file=`.",
        )
        return tokenizer

    def backbone_tensors(self) -> dict[str, Reader]:
        return {name: read for name, read in self.tensors.items() if name.startswith(BACKBONE)}

    def checksum(self) -> str:
        """Identifies the weights, wherever and however they are stored."""
        total = 0
        for name in sorted(self.tensors):
            total = zlib.crc32(np.ascontiguousarray(self.tensors[name](), np.float32).data, total)
        return f"{total:08x}"

    def with_layers(self, count: int) -> "Source":
        """A shallower model, of evenly spaced layers from the first to the last."""
        layers = self.config.n_layer
        require(count <= layers, f"`keep_layers={count}` is more than the {layers} layers of {self.origin}.")
        config = replace(self.config, n_layer=count)
        if config.share_layers:
            return replace(self, config=config)
        kept, tensors = np.linspace(0, layers - 1, count).round().astype(int).tolist(), {}
        for name, read in self.tensors.items():
            if not (match := re.fullmatch(r"(xlnet/(?:layer|biases)_)(\d+)(/.*)", name)):
                tensors[name] = read
            elif int(match[2]) in kept:
                tensors[f"{match[1]}{kept.index(int(match[2]))}{match[3]}"] = read
        log.info(f"Keeping {len(kept)} of the {layers} layers of {self.origin}. By index: {listing(kept, 24)}.")
        return replace(self, config=config, tensors=tensors)

    def load_into(self, weights: dict[str, keras.Variable], *, may_be_fresh: bool, skip: Collection[str] = ()) -> None:
        """Assigns the weights, and says what was taken, what starts fresh and what was left."""
        taken = [name for name in weights if name in self.tensors and name not in skip]
        fresh = [name for name in weights if name not in taken]
        missing = [name for name in fresh if name.startswith(BACKBONE)]
        require(
            not missing,
            f"{self.origin} lacks the backbone weights {listing(missing, 3)}. Is it an XLNet, and is this its config?",
        )
        unplaced = [name for name in self.tensors if name.startswith(BACKBONE) and name not in weights]
        require(
            not unplaced,
            f"{self.origin} has backbone weights that its config has no place for: {listing(unplaced, 3)}. "
            "Give the config that it was trained with, by `model_config_path=`.",
        )
        require(may_be_fresh or not fresh, self.without_head(fresh))
        for name in taken:
            value, shape = self.tensors[name](), tuple(weights[name].shape)
            require(
                value.shape == shape,
                f"{self.origin}: {name} has shape {value.shape}, where the config and the task need {shape}. "
                "Give the config and the task that it was trained with.",
            )
            weights[name].assign(value.astype(np.float32, copy=False))
        left = [name for name in self.tensors if name not in taken] + self.left
        message = f"Loaded {self.origin}: {_groups(taken)} ({len(taken)} tensors)."
        if fresh:
            message += f" Newly initialized: {_groups(fresh)}."
        if left:
            message += f" Unused: {_groups(left)}."
        log.info(message)

    def without_head(self, fresh: Iterable[str]) -> str:
        if self.other_heads:
            ways = ("squad" if head == "squad" else f"classify --head={head}" for head in self.other_heads)
            return (
                f"{self.origin} has no trained head that fits this command. For one that it has, use: "
                f"{listing((f'`{way}`' for way in ways), width=200)}. Or train a new one, with `do_train=True`."
            )
        return (
            f"{self.origin} has no trained head for this task (it lacks {_groups(fresh)}), so its answers would be "
            "random. Fine-tune it first."
        )


def _groups(names: Iterable[str]) -> str:
    tops = (re.split(r"[/.]", name.removeprefix("model/"))[0] for name in names)
    return listing(dict.fromkeys("backbone" if f"{top}/" == BACKBONE else top for top in tops), 12)
