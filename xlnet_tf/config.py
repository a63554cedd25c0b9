"""Frozen, validated settings, and the size presets. Nothing here needs TensorFlow."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xlnet_tf.errors import XLNetError, listing, require

T = TypeVar("T")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16", "auto")


def at_least(settings: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        valid = isinstance(value, int | float) and least <= value < math.inf
        require(valid, f"{name} must be at least {least}, not {value!r}.")


def valid_length(settings: object, least: int, name: str = "max_seq_length") -> None:
    at_least(settings, least, name)
    length = getattr(settings, name)
    require(length <= MAX_LENGTH, f"{name} must be at most {MAX_LENGTH}, not {length}.")


def one_of(settings: object, name: str, *choices: str) -> None:
    value = getattr(settings, name)
    require(value in choices, f"{name} must be one of {listing(choices)}, not {value!r}.")


def from_mapping(cls: type[T], values: Mapping[str, Any]) -> T:
    """A dataclass from those of `values` that it has a field for. None leaves the default."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    given = {name: value for name, value in values.items() if name in names and value is not None}
    try:
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items()})
    except TypeError as error:
        raise XLNetError(f"A setting has the wrong type: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class XLNetConfig:
    """The backbone, under the 2019 names. The defaults are XLNet-Base."""

    n_token: int = 32000
    n_layer: int = 12
    d_model: int = 768
    n_head: int = 12
    d_head: int = 64
    d_inner: int = 3072
    ff_activation: str = "gelu"  # the tanh form, as in 2019
    untie_r: bool = True
    d_embed: int = 0  # a narrower embedding table, as in ALBERT; 0 is d_model
    share_layers: bool = False
    attn_type: str = "bi"
    same_length: bool = False
    clamp_len: int = -1
    mem_len: int = 0
    reuse_len: int = 0  # 0 is the whole segment
    dropout: float = 0.1
    dropatt: float = 0.1
    init: str = "normal"
    init_std: float = 0.02
    init_range: float = 0.1

    def __post_init__(self) -> None:
        at_least(self, 1, "n_token", "n_layer", "d_model", "n_head", "d_head", "d_inner")
        at_least(self, 0, "d_embed", "mem_len", "reuse_len", "dropout", "dropatt", "init_std", "init_range")
        one_of(self, "ff_activation", "gelu", "relu")
        one_of(self, "attn_type", "bi", "uni")
        one_of(self, "init", "normal", "uniform")
        require(self.d_model % 2 == 0, f"d_model must be even (half sines, half cosines), not {self.d_model}.")
        require(max(self.dropout, self.dropatt) < 1, "dropout and dropatt must be below 1.")
        if self.d_embed == self.d_model:
            object.__setattr__(self, "d_embed", 0)

    @classmethod
    def of_size(cls, size: str, **changes: Any) -> "XLNetConfig":
        """One of the presets: tiny, mini, small, base or large."""
        require(size in SIZES, f"The size must be one of {listing(SIZES)}, not {size!r}.")
        return dataclasses.replace(SIZES[size].config, **changes)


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

MAX_LENGTH = 16384  # attention over one row this long already takes a gigabyte for each head


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The optimizer, its schedule, and the loop's cadence."""

    train_steps: int = 1000
    train_batch_size: int = 8
    accumulation_steps: int = 1
    learning_rate: float = 1e-5
    warmup_steps: int = 0
    decay_method: str = "poly"
    min_lr_ratio: float = 0.0
    clip: float = 1.0
    weight_decay: float = 0.0
    adam_epsilon: float = 1e-8
    lr_layer_decay_rate: float = 1.0
    layer_decay_mode: str = "gradient"
    freeze_layers: int = 0
    seed: int = 0
    xla: bool = True
    iterations: int = 1  # steps in one call to the devices
    log_steps: int = 100
    eval_steps: int = 0
    save_steps: int = 0
    max_save: int = 5  # 0 keeps all
    best_metric: str = ""  # keep the checkpoint that is best by this
    patience: int = 0  # stop after this many evaluations with no new best

    def __post_init__(self) -> None:
        at_least(self, 1, "train_steps", "train_batch_size", "accumulation_steps", "iterations", "log_steps")
        at_least(self, 0, "learning_rate", "warmup_steps", "min_lr_ratio", "clip", "weight_decay", "seed")
        at_least(self, 0, "eval_steps", "save_steps", "max_save", "patience", "freeze_layers")
        one_of(self, "decay_method", "poly", "cos")
        one_of(self, "layer_decay_mode", "gradient", "rate")
        require(self.seed < 2**31, f"seed must be below {2**31}.")
        require(self.adam_epsilon > 0, "adam_epsilon must be above 0.")
        require(0 < self.lr_layer_decay_rate <= 1, "lr_layer_decay_rate must be above 0 and at most 1.")


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    export_inputs: str = "text"
    export_device: str = "cpu"
    export_precision: str = "float32"
    export_xla: bool | None = None  # None compiles for a GPU only

    def __post_init__(self) -> None:
        one_of(self, "export_inputs", "text", "ids")
        one_of(self, "export_device", "cpu", "gpu")
        one_of(self, "export_precision", "float32", "bfloat16", "float16")

    @property
    def takes_text(self) -> bool:
        return self.export_inputs == "text"

    @property
    def compiled(self) -> bool:
        return self.export_device == "gpu" if self.export_xla is None else self.export_xla


@dataclass(frozen=True, kw_only=True)
class PretrainConfig:
    """The objective and the shape of a pretraining row. None is derived from `seq_len`, as the paper's is."""

    objective: str = "permutation"
    seq_len: int = 512
    reuse_len: Any = None
    mem_len: Any = None
    eval_mem_len: Any = None
    perm_size: Any = None
    num_predict: Any = None
    bi_data: bool = True
    use_spans: bool = True
    span_unit: str = "word"
    mask_alpha: int = 6
    mask_beta: int = 1
    pair_loss: str = "none"

    def __post_init__(self) -> None:
        one_of(self, "objective", "permutation", "causal", "masked")
        one_of(self, "span_unit", "word", "piece")
        one_of(self, "pair_loss", "none", "next_sentence", "sentence_order")
        valid_length(self, 8, "seq_len")
        at_least(self, 1, "mask_alpha", "mask_beta")
        length, causal = self.seq_len, self.objective == "causal"
        share = 0.15 if self.objective == "masked" else self.mask_beta / self.mask_alpha
        self._derive("mem_len", length * 3 // 4)
        self._derive("eval_mem_len", self.mem_len)
        self._derive("reuse_len", length if causal else min(length // 2, length - 5))
        self._derive("perm_size", length)
        self._derive("num_predict", min(max(1, round(length * share)), length - 3))
        at_least(self, 0, "mem_len", "eval_mem_len", "reuse_len")
        at_least(self, 1, "perm_size", "num_predict")
        if causal:
            require(self.reuse_len == length, "The causal objective reuses the whole row: leave reuse_len out.")
            require(self.pair_loss == "none", "The causal objective has no pair of segments for a pair_loss.")
            return
        require(
            self.reuse_len <= length - 5,
            f"reuse_len {self.reuse_len} leaves no room for `A <sep> B <sep> <cls>` in seq_len {length}. "
            f"Make it at most {length - 5}.",
        )
        require(self.reuse_len or not (self.mem_len or self.eval_mem_len), "Memory needs a reuse_len above 0.")
        require(
            self.num_predict <= length - 3,
            f"num_predict {self.num_predict} is more than the {length - 3} text tokens in a row of seq_len "
            f"{length}. Leave it out for one target in six.",
        )

    def _derive(self, name: str, value: int) -> None:
        if getattr(self, name) is None:
            object.__setattr__(self, name, value)
