"""The flags that several commands share."""

from xlnet_tf.cli.flags import Flag
from xlnet_tf.config import PRECISIONS, SIZES


def changed(flags: list[Flag], **defaults: object) -> list[Flag]:
    return [flag._replace(default=defaults.get(flag.name, flag.default)) for flag in flags]


SOURCE = [
    Flag(
        "init_checkpoint",
        str,
        "A model folder or model_dir, a 2019 checkpoint or zip, or a Hugging Face folder or name.",
    ),
    Flag("model_config_path", str, "The config, if it is not beside the checkpoint."),
    Flag("spiece_model_file", str, "The vocabulary, if it is not beside the checkpoint."),
    Flag("uncased", False, "Lower-case all text."),
    Flag("keep_accents", False, "Do not strip accents."),
]
MODEL = [
    *SOURCE,
    Flag("model_size", (None, *SIZES), "Start from random weights, with a rate, warm-up and batch that suit them."),
    Flag("vocab_size", int, "Pieces in the vocabulary that is trained when none is given. The default suits the size."),
    Flag("attn_type", (None, "bi", "uni"), "Two-way or left-to-right attention. By default the checkpoint's."),
    Flag("dropout", 0.1, "Dropout rate."),
    Flag("dropatt", 0.1, "Dropout rate of attention weights."),
    Flag("clamp_len", -1, "Treat longer distances as this long."),
    Flag("init", ("normal", "uniform"), "How fresh weights are drawn."),
    Flag("init_std", 0.02, "The spread of normal weights."),
    Flag("init_range", 0.1, "The range of uniform weights."),
]
TRAINING = [
    Flag("model_dir", str, "Where the model, checkpoints and logs go. The same command resumes there."),
    Flag("train_steps", 1000, "Steps to train for."),
    Flag("epochs", float, "Passes over the data. It overrides --train_steps."),
    Flag("train_batch_size", 8, "Rows in a step, over all devices."),
    Flag("learning_rate", 1e-5, "The peak rate."),
    Flag("warmup_steps", 0, "Steps over which the rate rises from 0."),
    Flag("decay_method", ("poly", "cos"), "Linear or cosine decay."),
    Flag("min_lr_ratio", 0.0, "The last rate over the peak rate."),
    Flag("clip", 1.0, "The most that the gradient's norm may be; 0 is no limit."),
    Flag("weight_decay", 0.0, "AdamW's weight decay."),
    Flag("adam_epsilon", 1e-8, "Adam's epsilon."),
    Flag("seed", 0, "Fixes the weights, the order of the data and dropout."),
    Flag("log_steps", 100, "Steps between log lines."),
    Flag("eval_steps", 0, "Steps between evaluations; 0 is at the end only."),
    Flag("save_steps", 1000, "Steps between checkpoints. The last step is always saved."),
    Flag("max_save", 5, "Checkpoints to keep; 0 keeps all."),
]
FINE_TUNING = [
    Flag("lr_layer_decay_rate", 1.0, "Layer-wise decay: each layer gets this share of the one above it."),
    Flag("layer_decay_mode", ("gradient", "rate"), "What the decay scales: gradients, as in 2019, or the rate itself."),
    Flag("freeze_layers", 0, "Leave the embeddings and this many lower layers as they are."),
    Flag("keep_best", False, "Evaluate while training, and end with the best step's model."),
    Flag("best_metric", str, "The metric that picks the best step. The default is the task's own metric."),
    Flag("patience", 0, "Stop after this many evaluations with no new best. Implies --keep_best."),
]
PRECISION = Flag("precision", PRECISIONS, "The type of the activations. auto picks the fastest that the device has.")
CPU_DEVICES = Flag("cpu_devices", 0, "Split the CPU into this many devices, to rehearse a run on several.")
TPU = [
    Flag("use_tpu", False, "Use the TPU of this machine, or the one that --tpu names."),
    Flag("tpu", str, "A TPU's name or address, or `local`."),
    Flag("tpu_zone", str, "The TPU's zone."),
    Flag("gcp_project", str, "The TPU's project."),
    Flag("master", str, "The TPU's grpc:// address, in place of --tpu."),
]
DEVICES = [
    Flag(
        "strategy", ("auto", "single", "mirrored", "multi_worker", "tpu"), "auto heeds TF_CONFIG, --tpu and the GPUs."
    ),
    Flag("accumulation_steps", 1, "Split each batch into this many parts, to save memory."),
    Flag("recompute", False, "Compute activations again in the backward pass, to save memory."),
    PRECISION,
    Flag("use_bfloat16", False, "The same as --precision=mixed_bfloat16."),
    Flag("xla", True, "Compile the training step and, on an accelerator, evaluation and prediction."),
    Flag("num_core_per_host", int, "The most GPUs to use. As in 2019, it multiplies a fine-tuning batch."),
    CPU_DEVICES,
    Flag("worker_timeout", 600, "Seconds to wait for a silent worker before giving up."),
    *TPU,
    Flag("iterations", 1000, "The most steps in one call to a TPU."),
]
EXPORT = [
    Flag("export_dir", str, "Write the model there, as the next numbered SavedModel."),
    Flag("export_inputs", ("text", "ids"), "With ids, the export has core TensorFlow ops only."),
    Flag("export_device", ("cpu", "gpu"), "What the export's batch shapes and server files are made for."),
    Flag("export_precision", ("float32", "bfloat16", "float16"), "Of its weights and arithmetic. Outputs are float32."),
    Flag("export_xla", bool, "Compile the export; by default, only for a GPU. TF Serving then needs XLA turned on."),
]
ENCODING = Flag(
    "encoding", str, "Of the input files. By default a BOM, UTF-8, or the likelier of Windows-1252 and GB18030."
)
TABLES = [
    ENCODING,
    Flag("separator", str, "One character, or `tab`. Found unaided."),
    Flag("quoting", ("auto", "csv", "none"), "Whether quotes enclose fields, or are ordinary characters."),
    Flag("header", bool, "Whether the first row names the columns. Found unaided."),
    Flag("sheet", str, "The sheet of a workbook that has several."),
]
TEXT_FILES = [
    Flag("input_glob", str, "Text, gzip or JSON Lines: files, folders or quoted patterns, with commas between."),
    Flag(
        "text_layout",
        ("auto", "sentences", "paragraphs", "wrapped"),
        "What a line is. With sentences, an empty line ends a document.",
    ),
    Flag("text_column", "text", "The key that holds the text in JSON Lines."),
    Flag("use_eod", True, "End each document with <eod>."),
    ENCODING,
]

RETIRED = [
    Flag("num_hosts", int, "the hosts are found from the TPU or from TF_CONFIG"),
    Flag("logtostderr", bool, "messages always go to stderr"),
    Flag("alsologtostderr", bool, "messages always go to stderr"),
]
RETIRED_IN_FINE_TUNING = [
    *RETIRED,
    Flag("tpu_job_name", str, "the TPU's job is found by TensorFlow"),
    Flag("overwrite_data", bool, "features are built anew on every run"),
    Flag("output_dir", str, "features are not cached on disk"),
    Flag("shuffle_buffer", int, "all the examples are shuffled for each epoch"),
]
NUM_PASSES = Flag("num_passes", int, "every pass over the data is sampled afresh")
