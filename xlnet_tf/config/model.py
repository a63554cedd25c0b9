"""The backbone's shape, its presets, and where a run's model comes from."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlnet_tf.config.fields import Settings, Trait, setting
from xlnet_tf.errors import listing, require

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16", "auto")


@dataclass(frozen=True, kw_only=True)
class XLNetConfig(Settings):
    """The backbone, under the 2019 names. The defaults are XLNet-Base."""

    n_token: int = setting(32000, "Rows in the embedding table. By default the vocabulary's size.", least=1)
    n_layer: int = setting(12, "The number of layers.", least=1)
    d_model: int = setting(768, "The hidden size.", least=1)
    n_head: int = setting(12, "The number of attention heads.", least=1)
    d_head: int = setting(64, "The size of an attention head.", least=1)
    d_inner: int = setting(3072, "The size of the feed-forward layer.", least=1)
    # GELU in its tanh form, as in 2019.
    ff_activation: str = setting("gelu", "The feed-forward activation.", choices=("gelu", "relu"))
    untie_r: bool = setting(True, "Give each layer its own attention biases.")
    d_embed: int = setting(0, least=0)  # a narrower embedding table, as in ALBERT; 0 is d_model
    share_layers: bool = setting(False, "All layers share their weights, as in ALBERT.")
    attn_type: str = setting(
        "bi", "Bidirectional or left-to-right attention. By default the checkpoint's.", choices=("bi", "uni")
    )
    same_length: bool = setting(False, "With left-to-right attention, every token sees equally far back.")
    clamp_len: int = setting(-1, "Clamp relative positions to this distance; -1 is no limit.")
    mem_len: int = setting(0, least=0)
    reuse_len: int = setting(0, least=0)  # 0 is the whole segment
    dropout: float = setting(0.1, "Dropout rate.", least=0)
    dropatt: float = setting(0.1, "Dropout rate of attention weights.", least=0)
    init: str = setting("normal", "The distribution of new weights.", choices=("normal", "uniform"))
    init_std: float = setting(0.02, "The standard deviation of the normal distribution.", least=0)
    init_range: float = setting(0.1, "The range of the uniform distribution.", least=0)
    # The BERT-family encoder that the weights descend from, if any, and the licence that it states.
    converted_from: str = ""
    source_license: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.d_model % 2 == 0, f"d_model must be even (half sines, half cosines), not {self.d_model}.")
        require(max(self.dropout, self.dropatt) < 1, "dropout and dropatt must be below 1.")
        if self.d_embed == self.d_model:
            object.__setattr__(self, "d_embed", 0)

    @classmethod
    def of_size(cls, size: str, **changes: Any) -> "XLNetConfig":
        """One of the presets: tiny, mini, small, base or large."""
        require(size in SIZES, f"The size must be one of {listing(SIZES)}, not {size!r}.")
        return dataclasses.replace(SIZES[size].config, **changes)


def provenance(config: XLNetConfig) -> dict[str, Any]:
    return {"converted_from": config.converted_from, "source_license": config.source_license}


class Size(NamedTuple):
    """A preset, with the settings that suit it when it starts from random weights."""

    config: XLNetConfig
    learning_rate: float
    batch_size: int
    seq_len: int
    vocab_size: int


SIZES = {
    "tiny": Size(XLNetConfig(n_layer=2, d_model=64, n_head=2, d_head=32, d_inner=256), 1e-3, 32, 64, 8000),
    "mini": Size(XLNetConfig(n_layer=4, d_model=128, n_head=4, d_head=32, d_inner=512), 5e-4, 32, 64, 8000),
    "small": Size(XLNetConfig(n_layer=6, d_model=256, n_head=4, d_inner=1024), 3e-4, 32, 128, 16000),
    "base": Size(XLNetConfig(), 1e-4, 32, 512, 32000),
    "large": Size(XLNetConfig(n_layer=24, d_model=1024, n_head=16, d_inner=4096), 5e-5, 32, 512, 32000),
}


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Settings):
    """The model that a run starts from, and how it computes."""

    init_checkpoint: str | None = setting(
        None,
        "A model folder or model_dir, a 2019 checkpoint or zip, or a Hugging Face folder or name. "
        "A BERT-family encoder is converted to an XLNet, once.",
    )
    model_config_path: str | None = setting(None, "The config, if it is not beside the checkpoint.")
    spiece_model_file: str | None = setting(None, "The vocabulary, if it is not beside the checkpoint.")
    uncased: bool = setting(False, "Lower-case all text.")
    keep_accents: bool | None = setting(
        None, "Do not strip accents and other marks. A new vocabulary keeps them by default."
    )
    head: str | None = setting(None, "Which of a 2019 checkpoint's heads to take, as in classification_imdb or squad.")
    predict_ckpt: str | None = setting(None, "The checkpoint to use, in place of the model in `model_dir=`.")
    model_size: str | None = setting(
        None, "Start from random weights, with a learning rate, warm-up and batch size that suit them.", choices=SIZES
    )
    vocab_size: int | None = setting(
        None, "Pieces in the vocabulary that is trained when none is given. The default suits the size."
    )
    embedding_size: int | None = setting(None, "Factorise the embedding table through this width, as in ALBERT.")
    keep_layers: int | None = setting(
        None,
        "Start from this many evenly spaced layers of `init_checkpoint=`, or else of `teacher=`.",
        Trait.ONLY_FOR_TRAINING,
        least=1,
    )
    recompute: bool = setting(
        False, "Gradient checkpointing: recompute activations in the backward pass, to save memory."
    )
    precision: str = setting(
        "float32",
        "The type of the activations. auto picks the fastest that the device has. Unless this is given, a CPU with "
        "bfloat16 arithmetic takes its training steps in that.",
        choices=PRECISIONS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.init_checkpoint and self.model_size), "Give `init_checkpoint=` or `model_size=`, not both.")
        require(not (self.keep_layers and self.model_size), "Give `keep_layers=` or `model_size=`, not both.")
