"""What the tasks with a language-model head share: the likelihood of tokens in a given order (equation 3)."""

import abc
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.data.pretraining.permutation import permutation_mask
from xlnet_tf.model.backbone import XLNet
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import LanguageModelHead
from xlnet_tf.model.memory import Memory
from xlnet_tf.text.tokenizer import UNKNOWN_PIECES, WORD_START, Tokenizer
from xlnet_tf.text.wordpiece import UNUSED_PREFIX

CONTEXT = -1  # the rank of a token that is given


class LanguageModel(abc.ABC):
    backbone: XLNet
    lm: LanguageModelHead
    replies: ClassVar[bool] = False  # whether it writes a text of its own, ending in <sep>, or more of its prompt

    @property
    @abc.abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @property
    def objective(self) -> str:
        return "causal" if self.backbone.config.attn_type == "uni" else "permutation"

    def prompt_ids(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer.encode(texts)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """[B, Q, D] to float32 [B, Q, V]."""
        return self.lm(self.backbone.embedding.logits(hidden))

    def logits_in_order(
        self, ids: tf.Tensor, real: tf.Tensor, rank: tf.Tensor, targets: tf.Tensor, seed: Seed = None, **memory: Any
    ) -> tuple[tf.Tensor, Memory]:
        """Logits at `targets`, [B, P, V], each given the context and the tokens of lower `rank`, [B, L].

        A causal model knows one order only. A masked one knows none: tokens not yet reached must be `<mask>`.
        """
        options = {"padding_mask": real, "seed": seed, "mem_len": 0, "reuse_len": 0} | memory
        if self.objective != "permutation":
            rows = tf.maximum(targets - 1, 0) if self.objective == "causal" else targets
            output = self.backbone(ids, rows=rows, **options)
            return self.logits(output.hidden), output.mems
        mask = permutation_mask(rank, rank > CONTEXT, tf.zeros_like(real), 0)
        output = self.backbone(ids, perm_mask=mask, targets=targets, rows=ids[:, :0], **options)
        return self.logits(output.query_hidden), output.mems

    def forbidden_logits(self, *allowed: int) -> np.ndarray:
        """What to add to logits, [V], so that no symbol but the `allowed` is chosen, and no id without a piece."""
        pieces = self.tokenizer.pieces
        symbols = {
            *UNKNOWN_PIECES,
            "<s>",
            "</s>",
            "<eop>",
            f"{WORD_START}<eop>",
            *(pieces[n] for n in self.tokenizer.special),
        }
        symbols.update(piece for piece in pieces if piece.startswith(UNUSED_PREFIX))
        forbidden_logits = np.full(self.backbone.config.n_token, -np.inf, np.float32)
        forbidden_logits[[n for n, piece in enumerate(pieces) if piece not in symbols or n in allowed]] = 0
        return forbidden_logits
