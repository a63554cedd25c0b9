"""How a model is trained, on which devices, and how it is exported."""

from dataclasses import dataclass

from xlnet_tf.config.fields import MAX_LENGTH, Settings, Trait, setting
from xlnet_tf.errors import require

_PRECISIONS = {
    "saved_model": ("float32", "bfloat16", "float16"),
    "onnx": ("float32", "float16", "int8"),
    "litert": ("float32", "float16", "int8"),
}


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Settings):
    """The optimizer, its schedule, and how often the loop logs, evaluates and saves."""

    train_steps: int = setting(
        1000,
        "Steps to train for. In fine-tuning, the data decides the default.",
        Trait.SCHEDULE,
        Trait.BEGUN_WITH,
        Trait.NOT_COMPILED_IN,
        Trait.ONLY_FOR_TRAINING,
        least=1,
    )
    epochs: float | None = setting(
        None,
        "Passes over the data. It overrides `train_steps=`.",
        Trait.NOT_COMPILED_IN,
        Trait.ONLY_FOR_TRAINING,
        least=0,
    )
    train_batch_size: int = setting(
        8,
        "The global batch size, over all devices. The data and the model decide the default.",
        Trait.FIXED,
        Trait.BEGUN_WITH,
        least=1,
    )
    learning_rate: float = setting(
        1e-5,
        "The peak learning rate. The starting model decides the default.",
        Trait.SCHEDULE,
        Trait.BEGUN_WITH,
        Trait.NOT_COMPILED_IN,
        Trait.ONLY_FOR_TRAINING,
        least=0,
    )
    warmup_steps: int = setting(
        0,
        "Steps over which the learning rate rises from 0. A tenth of the run, where that is chosen for you.",
        Trait.SCHEDULE,
        Trait.BEGUN_WITH,
        Trait.NOT_COMPILED_IN,
        least=0,
    )
    decay_method: str = setting(
        "poly",
        "The learning rate's decay: poly is linear, cos is cosine, and wsd holds the peak before a linear decay.",
        Trait.SCHEDULE,
        choices=("poly", "cos", "wsd"),
    )
    min_lr_ratio: float = setting(0.0, "The final learning rate, as a fraction of the peak.", Trait.SCHEDULE, least=0)
    clip: float = setting(1.0, "Clip gradients to this global norm; 0 turns clipping off.", Trait.SCHEDULE, least=0)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", Trait.SCHEDULE, least=0)
    optimizer: str = setting(
        "adamw",
        "muon pretrains faster. It defaults to wsd decay, and to six times the rate of `model_size=`.",
        Trait.FIXED,
        choices=("adamw", "muon"),
    )
    adam_epsilon: float = setting(1e-8, "Adam's epsilon.", Trait.SCHEDULE)
    seed: int = setting(
        0,
        "The random seed for new weights, the order of the data and dropout.",
        Trait.FIXED,
        Trait.NOT_COMPILED_IN,
        least=0,
        most=2**31 - 1,
    )
    log_steps: int = setting(100, "Steps between log lines.", Trait.NOT_COMPILED_IN, least=1)
    eval_steps: int = setting(
        0, "Steps between evaluations; 0 is at the end only.", Trait.NOT_COMPILED_IN, Trait.ASKS_FOR_EVALUATION, least=0
    )
    save_steps: int = setting(
        1000, "Steps between checkpoints. The last step is always saved.", Trait.NOT_COMPILED_IN, least=0
    )
    max_save: int = setting(5, "Checkpoints to keep; 0 keeps all.", Trait.NOT_COMPILED_IN, least=0)
    lr_layer_decay_rate: float = setting(
        1.0, "Layer-wise decay: the factor from each layer to the one below it.", Trait.SCHEDULE, Trait.BEGUN_WITH
    )
    layer_decay_mode: str = setting(
        "rate",
        "What the decay scales: the learning rate; or gradients, as in 2019, which Adam mostly undoes.",
        Trait.SCHEDULE,
        Trait.BEGUN_WITH,
        choices=("gradient", "rate"),
    )
    freeze_layers: int = setting(0, "Do not train the embeddings and this many lower layers.", Trait.FIXED, least=0)
    lora_rank: int = setting(
        0,
        "Train only the head and LoRA adapters of this rank, by default with `recompute=True` and ten times the rate.",
        Trait.FIXED,
        Trait.ONLY_FOR_TRAINING,
        least=0,
        most=1024,
    )
    keep_best: bool = setting(
        False,
        "Evaluate while training, and end with the best step's model.",
        Trait.NOT_COMPILED_IN,
        Trait.ONLY_FOR_TRAINING,
        Trait.ASKS_FOR_EVALUATION,
    )
    best_metric: str = setting(
        "",
        "The metric that picks the best step. The default is the task's main metric.",
        Trait.FIXED,
        Trait.NOT_COMPILED_IN,
        Trait.ASKS_FOR_EVALUATION,
    )
    patience: int = setting(
        0,
        "Stop after this many evaluations with no new best. Implies `keep_best=True`.",
        Trait.NOT_COMPILED_IN,
        Trait.ONLY_FOR_TRAINING,
        Trait.ASKS_FOR_EVALUATION,
        least=0,
    )
    accumulation_steps: int = setting(
        1, "Accumulate gradients over this many parts of each batch, to save memory.", least=1
    )
    xla: bool = setting(
        True,
        "Use XLA to compile the training step and, on an accelerator, evaluation and prediction. "
        "On by default, except on a CPU with oneDNN.",
    )
    iterations: int = setting(1000, "The most steps in one call to a TPU.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epochs != 0, "`epochs=` must be above 0.")
        require(not (self.lora_rank and self.optimizer == "muon"), '`lora_rank=` does not go with `optimizer="muon"`.')
        require(self.adam_epsilon > 0, "`adam_epsilon=` must be above 0.")
        require(0 < self.lr_layer_decay_rate <= 1, "`lr_layer_decay_rate=` must be above 0 and at most 1.")

    @property
    def keeps_best(self) -> bool:
        return bool(self.keep_best or self.patience or self.best_metric)


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Settings):
    strategy: str = setting(
        "auto",
        "auto follows TF_CONFIG, `tpu=` and the GPUs that there are.",
        choices=("auto", "single", "mirrored", "multi_worker", "tpu"),
    )
    num_core_per_host: int | None = setting(
        None, "The most GPUs to use. As in 2019, it multiplies a fine-tuning batch.", least=0
    )
    cpu_devices: int = setting(0, "Split the CPU into this many devices, to rehearse a run on several.", least=0)
    worker_timeout: int = setting(600, "Seconds to wait for another worker before giving up; 0 is no limit.", least=0)
    use_tpu: bool = setting(False, "Use the TPU of this machine, or the one that `tpu=` names.")
    tpu: str | None = setting(None, "A TPU's name or address, or `local`.")
    tpu_zone: str | None = setting(None, "The TPU's zone.")
    gcp_project: str | None = setting(None, "The TPU's project.")
    master: str | None = setting(None, "The TPU's grpc:// address, in place of `tpu=`.")


@dataclass(frozen=True, kw_only=True)
class ExportConfig(Settings):
    export_format: str = setting(
        "saved_model", "onnx and litert take token ids, and run without TensorFlow.", choices=tuple(_PRECISIONS)
    )
    export_inputs: str = setting(
        "text", "What the export takes. With ids, it needs no tensorflow-text.", choices=("text", "ids")
    )
    export_device: str = setting(
        "cpu",
        "The server's device, which decides the batch shapes and the server's config files.",
        choices=("cpu", "gpu"),
    )
    export_precision: str = setting(
        "float32",
        "The type of the exported weights. bfloat16 needs saved_model; int8 needs onnx or litert.",
        choices=("float32", "bfloat16", "float16", "int8"),
    )
    export_xla: bool | None = setting(
        None, "Compile the export; by default, only for a GPU. TF Serving then needs XLA turned on."
    )
    export_long_documents: bool | None = setting(
        None,
        "Embed the whole of a long text, in segments, as `xlnet-tf embed` does. On by default for a SavedModel, "
        "unless the version in service cuts texts.",
    )
    export_tokens: bool = setting(True, "Include the signatures `tokens` and `tokenize` in the export.")
    force_export: bool = setting(
        False, "Publish even a version that would break clients, has learned nothing or scores too low."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.export_tokens or self.takes_text, "`export_tokens=False` leaves nothing in an export that takes ids."
        )
        form, precisions = self.export_format, _PRECISIONS[self.export_format]
        others = " or ".join(f'`export_format="{x}"`' for x in _PRECISIONS if self.export_precision in _PRECISIONS[x])
        require(self.export_precision in precisions, f'`export_precision="{self.export_precision}"` needs {others}.')
        if form != "saved_model":
            for name in ("export_xla", "export_long_documents"):
                require(not getattr(self, name), f'`{name}=True` does not go with `export_format="{form}"`.')
            require(
                self.export_device == "cpu", f"`export_device=` is for a SavedModel. For {form}, the runtime chooses."
            )

    @property
    def takes_text(self) -> bool:
        return self.export_inputs == "text" and self.export_format == "saved_model"

    @property
    def is_converted(self) -> bool:
        """Whether its numbers may differ from the model's by more than rounding."""
        return (self.export_format, self.export_precision) != ("saved_model", "float32")

    @property
    def compiled(self) -> bool:
        return self.export_device == "gpu" if self.export_xla is None else self.export_xla


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(Settings):
    """The objective and the shape of a pretraining row. None is derived from `seq_len`, as the paper's is."""

    objective: str = setting(
        "permutation",
        "The pretraining objective: XLNet's, Transformer-XL's or BERT's.",
        choices=("permutation", "causal", "masked"),
    )
    seq_len: int = setting(512, "The sequence length. The default depends on `model_size=`.", least=8, most=MAX_LENGTH)
    reuse_len: int = setting(None, "Tokens that each step adds to the memory. By default half of `seq_len=`.", least=0)
    mem_len: int = setting(None, "Tokens of memory; 0 turns it off. By default three quarters of `seq_len=`.", least=0)
    eval_mem_len: int = setting(None, "Tokens of memory in evaluation.", Trait.FREE, least=0)
    perm_size: int = setting(None, "Permute within blocks of this size. By default each part is one block.", least=1)
    num_predict: int = setting(
        None, "Tokens to predict in each sequence. By default one in six; 15% for masked.", least=1
    )
    bi_data: bool = setting(True, "Read the text backwards in half of each batch.")
    use_spans: bool = setting(True, "Choose targets in spans, not one by one.")
    span_unit: str = setting(
        "word", "What a span's length counts. The 2019 code counted pieces.", choices=("word", "piece")
    )
    mask_alpha: int = setting(6, "A span of n has a context of n * mask_alpha / mask_beta.", least=1)
    mask_beta: int = setting(1, "See `mask_alpha=`.", least=1)
    pair_loss: str = setting(
        "none", "A second loss: BERT's or ALBERT's.", choices=("none", "next_sentence", "sentence_order")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        length, causal = self.seq_len, self.objective == "causal"
        share = 0.15 if self.objective == "masked" else self.mask_beta / self.mask_alpha
        self._derive("mem_len", length * 3 // 4)
        self._derive("eval_mem_len", self.mem_len)
        self._derive("reuse_len", length if causal else min(length // 2, length - 5))
        self._derive("perm_size", length)
        self._derive("num_predict", min(max(1, round(length * share)), length - 3))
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
