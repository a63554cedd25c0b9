"""Our name for each weight, beside the 2019 code's and transformers'."""

from collections.abc import Iterator
from typing import NamedTuple

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.attention import Biases


class Name(NamedTuple):
    ours: str
    tf1: str
    hub: str = ""
    layer: int | None = None  # the 2019 code stacks this weight over layers
    linear: bool = False  # PyTorch stores this kernel transposed


def _dense(ours: str, tf1: str, hub: str) -> Iterator[Name]:
    yield Name(f"{ours}/kernel", f"{tf1}/kernel", f"{hub}.weight", linear=True)
    yield Name(f"{ours}/bias", f"{tf1}/bias", f"{hub}.bias")


def _norm(ours: str, tf1: str, hub: str) -> Iterator[Name]:
    yield Name(f"{ours}/layer_norm/gamma", f"{tf1}/LayerNorm/gamma", hub and f"{hub}.weight")
    yield Name(f"{ours}/layer_norm/beta", f"{tf1}/LayerNorm/beta", hub and f"{hub}.bias")


def backbone_names(config: XLNetConfig) -> Iterator[Name]:
    top = "model/transformer"
    yield Name("xlnet/embedding/table", f"{top}/word_embedding/lookup_table", "transformer.word_embedding.weight")
    yield Name("xlnet/embedding/mask_emb", f"{top}/mask_emb/mask_emb", "transformer.mask_emb")
    for n in range(config.n_layer):
        ours, tf1, hub = f"xlnet/layer_{n}", f"{top}/layer_{n}", f"transformer.layer.{n}"
        for x in "qkvor":
            yield Name(f"{ours}/rel_attn/{x}/kernel", f"{tf1}/rel_attn/{x}/kernel", f"{hub}.rel_attn.{x}")
        yield Name(f"{ours}/rel_attn/seg_embed", f"{top}/seg_embed", f"{hub}.rel_attn.seg_embed", n)
        for bias in Biases._fields:
            owner, layer = (f"biases_{n}", n) if config.untie_r else ("biases", None)
            yield Name(f"xlnet/{owner}/{bias}", f"{top}/{bias}", f"{hub}.rel_attn.{bias}", layer)
        for part in ("rel_attn", "ff"):
            yield from _norm(f"{ours}/{part}", f"{tf1}/{part}", f"{hub}.{part}.layer_norm")
        for part in ("layer_1", "layer_2"):
            yield from _dense(f"{ours}/ff/{part}", f"{tf1}/ff/{part}", f"{hub}.ff.{part}")


def head_names(tf1_logits: str = "", hub_logits: str = "logits_proj") -> Iterator[Name]:
    """The weights of every head. The last layer of a classifier has a name for each task."""
    yield Name("lm/bias", "model/lm_loss/bias", "lm_loss.bias")
    yield from _dense("logits", tf1_logits, hub_logits)

    summary = "model/sequnece_summary"  # so spelled in 2019
    yield from _dense("summary/projection", f"{summary}/summary", "sequence_summary.summary")
    yield Name("summary/summary_bias", f"{summary}/summary_bias")
    for x in "qkvo":
        yield Name(f"summary/attn/{x}/kernel", f"{summary}/abs_attn/{x}/kernel")
    yield from _norm("summary/attn", f"{summary}/abs_attn", "")

    yield from _dense("span/start", "start_logits/dense", "start_logits.dense")
    yield from _dense("span/end_hidden", "end_logits/dense_0", "end_logits.dense_0")
    yield from _norm("span", "end_logits", "end_logits.LayerNorm")
    yield from _dense("span/end", "end_logits/dense_1", "end_logits.dense_1")
    yield from _dense("span/answer_hidden", "answer_class/dense_0", "answer_class.dense_0")
    yield next(_dense("span/answer", "answer_class/dense_1", "answer_class.dense_1"))
