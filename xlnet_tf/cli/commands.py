"""Every command. Nothing here imports TensorFlow."""

from typing import Any

from xlnet_tf.cli.flags import Command
from xlnet_tf.config import DeviceConfig, TableOptions, inference, schemas
from xlnet_tf.config.fields import Setting, declared
from xlnet_tf.config.model import ModelOptions
from xlnet_tf.config.schemas import Schema


def _flag(name: str, default: Any, help: str) -> Setting:
    """One that only a command has. `default` may be a type, for a flag with no default."""
    return (
        Setting(name, default, None, help) if isinstance(default, type) else Setting(name, type(default), default, help)
    )


_TEXT = _flag("text", str, "One text. The flag's name may be left out.")
_TABLES = [*declared(TableOptions, "text_column"), *schemas.TABLES]


def _use(name: str, summary: str, example: str, *options: Setting, model: str = "xlnet/xlnet-base-cased") -> Command:
    groups = {
        "Model": [*schemas.SOURCE, *declared(ModelOptions, "precision")],
        "Input and output": [
            _TEXT,
            _flag("input_file", str, "A text a line, JSON Lines, or any table."),
            *_TABLES,
            _flag("json", False, "Print a JSON object for each text."),
        ],
        "Options": list(options),
    }
    return Command(summary, f"COMMAND --init_checkpoint={model} {example}", f"use:{name}", Schema(groups), "text")


_CONVERT = {
    "From": [*schemas.SOURCE, *declared(ModelOptions, "head")],
    "Adapting a BERT-family encoder": schemas.CONVERSION,
    "To": [
        _flag("output_dir", str, "The folder to write."),
        Setting("format", str, "native", "The format to write.", ("native", "huggingface")),
        Setting("overwrite", bool, False, "Keep no copy of a model that the folder already holds."),
    ],
}
_SERVE = [
    _flag("export_dir", str, "The folder that holds the numbered versions. The flag's name may be left out."),
    _flag("builtin", False, "Use the built-in server even where TF Serving is installed."),
    *declared(inference.ServerOptions),
]
_QUERY = {
    "What to ask": [
        _TEXT,
        _flag("text_pair", str, "The second text of a pair."),
        _flag("question", str, "A question."),
        _flag("context", str, "The passage that the question is about."),
        _flag("options", str, "The options of a multiple-choice question, with | between."),
        _flag("input_file", str, "A text a line, or a table with a column for each input."),
        *_TABLES,
        *declared(TableOptions, "text_pair_column", "question_column", "context_column", "option_columns"),
        _flag("signature", "serving_default", "The signature to call."),
        _flag("status", False, "Print each version's state instead."),
        _flag("metadata", False, "Print the signatures instead."),
    ],
    "Server": [*declared(inference.ClientOptions), *declared(inference.ServerOptions, "model_name")],
}

_CHOSEN_IN_TRAINING = (
    *("train_batch_size", "learning_rate", "warmup_steps", "accumulation_steps", "precision", "xla"),
    *("dropout", "dropatt", "clamp_len", "init", "init_std", "init_range"),
)
_CHOSEN_IN_PRETRAINING = (*_CHOSEN_IN_TRAINING, "weight_decay", "adam_epsilon", "mem_len")
_CHOSEN_IN_FINE_TUNING = (
    *_CHOSEN_IN_TRAINING,
    *("train_steps", "log_steps", "lr_layer_decay_rate", "max_seq_length", "max_qa_length", "max_completion_length"),
    *("summary_type", "long_documents", "segment_pooling", "max_segments", "calibrate", "doc_stride"),
)
_USUAL_IN_TRAINING = (
    *("init_checkpoint", "model_size", "model_dir", "overwrite", "epochs", "train_steps", "train_batch_size"),
    *("learning_rate", "seed", "precision", "accumulation_steps", "export_dir", "export_format", "export_precision"),
)
_USUAL_IN_FINE_TUNING = (
    *_USUAL_IN_TRAINING,
    *("do_train", "do_eval", "do_predict", "train_file", "eval_file", "predict_file", "predict_dir"),
    *("max_seq_length", "keep_best", "lora_rank", "baseline"),
)

COMMANDS = {
    "pretrain": Command(
        "pretrain XLNet on raw text, or continue pretraining; export an encoder.",
        "COMMAND --input_glob='books/*.txt' --model_size=mini --model_dir=runs/mini --train_steps=2000",
        "jobs:pretrain",
        schemas.PRETRAIN,
        chosen=_CHOSEN_IN_PRETRAINING,
        usual=(*_USUAL_IN_TRAINING, "input_glob", "corpus_dir", "eval_glob", "vocab_size", "objective", "seq_len"),
    ),
    "classify": Command(
        "fine-tune on labelled texts; evaluate, predict and export.",
        "COMMAND --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --train_file=reviews.csv \\\n"
        "    --do_train --do_eval --model_dir=runs/reviews --export_dir=runs/reviews/export",
        "jobs:classify",
        schemas.CLASSIFY,
        chosen=_CHOSEN_IN_FINE_TUNING,
        usual=(
            *_USUAL_IN_FINE_TUNING,
            *("text_column", "text_pair_column", "label_column", "group_column", "task_type", "class_weights"),
            *("calibrate", "find_label_errors"),
        ),
    ),
    "squad": Command(
        "fine-tune for extractive question answering; predict, score and export.",
        "COMMAND --init_checkpoint=xlnet/xlnet-base-cased --train_file=train-v2.0.json \\\n"
        "    --predict_file=dev-v2.0.json --do_predict --model_dir=runs/squad --export_dir=runs/squad/export",
        "jobs:squad",
        schemas.SQUAD,
        chosen=_CHOSEN_IN_FINE_TUNING,
        usual=(*_USUAL_IN_FINE_TUNING, "question_column", "context_column", "answer_column", "null_threshold"),
    ),
    "prepare": Command(
        "train a vocabulary and tokenize a corpus, ahead of pretraining.",
        "COMMAND --input_glob='books/*.txt' --vocab_size=8000 --save_dir=corpus/books",
        "jobs:prepare",
        schemas.PREPARE,
    ),
    "convert": Command(
        "turn an XLNet checkpoint or a BERT-family encoder into a model folder, ours or one for transformers.",
        "COMMAND --init_checkpoint=cased_L-12_H-768_A-12.zip --output_dir=models/base\n"
        "COMMAND --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --output_dir=models/mini",
        "convert:run",
        Schema(_CONVERT),
    ),
    "embed": _use(
        "embed",
        "turn texts of any length into vectors.",
        "--input_file=texts.txt --output_file=vectors.npy",
        _flag("output_file", str, "A .npy array, or else JSON Lines. By default the terminal."),
        *declared(inference.EmbedOptions),
        _flag("tokens", False, "Give each token's vector and offsets too."),
    ),
    "explain": _use(
        "explain",
        "show which words decide a prediction.",
        '--text="The plot is thin, but the acting is superb."',
        _flag("label", str, "The label to explain. By default the most probable one."),
        _flag("text_pair", str, "The second text, for a model of pairs."),
        *declared(TableOptions, "text_pair_column"),
        model="runs/reviews",
    ),
    "fill": _use(
        "fill",
        "fill all of a text's <mask> blanks together.",
        '--text="She moved to <mask> <mask> last year."',
        *declared(inference.FillOptions),
    ),
    "score": _use(
        "score",
        "give each text's log-likelihood and perplexity.",
        '--text="The ferry leaves at dawn."',
        *declared(inference.ScoreOptions),
        _flag("tokens", False, "Show each token's log-probability."),
    ),
    "generate": _use(
        "generate",
        "continue a prompt.",
        '--text="The ferry left at dawn, and" --top_p=0.9',
        _flag("greedy", False, "The same as --temperature=0."),
        *declared(inference.Sampling),
        *declared(inference.GenerateOptions),
    ),
    "serve": Command(
        "serve an export: with a small server for development, or on every interface with TF Serving.",
        "COMMAND runs/demo/export",
        "serve:run",
        Schema({"Flags": _SERVE}),
        "export_dir",
    ),
    "query": Command(
        "send texts to a server. A terminal gets a line for each, and a pipe JSON.",
        'COMMAND --text="Close the socket."\nCOMMAND --server=http://localhost:8501 --input_file=texts.txt',
        "query:run",
        Schema(_QUERY),
        "text",
    ),
    "demo": Command(
        "run the whole path on text that comes with Python.",
        "COMMAND",
        "demo:run",
        Schema({"Flags": [_flag("output_dir", "runs/demo", "Where the demo writes.")]}),
    ),
    "check": Command(
        "test this machine's GPUs or TPU with a tiny model, and print a report.",
        "COMMAND\nCOMMAND --tpu=local",
        "check:run",
        Schema({"Flags": declared(DeviceConfig, "use_tpu", "tpu", "tpu_zone", "gcp_project", "master", "cpu_devices")}),
    ),
}
