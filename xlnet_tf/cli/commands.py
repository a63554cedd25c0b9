"""Every command, with its own flags. Nothing here imports TensorFlow."""

from xlnet_tf.cli import flag_groups as shared
from xlnet_tf.cli.flags import Command, Flag

_PRETRAIN = Command(
    "pretrain XLNet on raw text, or continue pretraining; export an encoder.",
    "COMMAND --input_glob='books/*.txt' --model_size=mini --model_dir=runs/mini --train_steps=2000",
    "pretrain",
    {
        "Text": [
            *shared.TEXT_FILES,
            Flag("corpus_dir", str, "A corpus from `xlnet-tf prepare`; or, with --input_glob, where to prepare one."),
            Flag("record_info_dir", str, "Folders of 2019 records, with commas between, in place of text."),
            Flag("record_cores", int, "The TPU cores that bi_data records were made for. By default 1, or 8 on a TPU."),
            Flag("eval_glob", str, "Held-out text. By default the corpus's last 2%, up to 65,536 tokens."),
            Flag("do_train", bool, "Train. On by default, where there is text to train on."),
            Flag("do_eval", True, "Measure the held-out loss, first and last and at --eval_steps."),
            Flag("eval_batches", 256, "The most batches, of 8 rows, in one evaluation."),
        ],
        "Objective": [
            Flag("objective", ("permutation", "causal", "masked"), "XLNet's, Transformer-XL's or BERT's."),
            Flag("pair_loss", ("none", "next_sentence", "sentence_order"), "A second loss: BERT's or ALBERT's."),
            Flag("seq_len", int, "Tokens in a row. The default suits the size."),
            Flag("reuse_len", int, "Tokens that a row moves on by, and adds to the memory. By default half."),
            Flag("mem_len", int, "Tokens of memory; 0 turns it off. By default three quarters of --seq_len."),
            Flag("eval_mem_len", int, "Tokens of memory in evaluation."),
            Flag("perm_size", int, "Permute within blocks of this size. By default each part is one block."),
            Flag("num_predict", int, "Targets in a row. By default one in six; 15% for masked."),
            Flag("bi_data", True, "Half of the rows read the text backwards."),
            Flag("use_spans", True, "Choose targets in spans, not one by one."),
            Flag("span_unit", ("word", "piece"), "What a span's length counts. The 2019 code counted pieces."),
            Flag("mask_alpha", 6, "A span of n has a context of n * mask_alpha / mask_beta."),
            Flag("mask_beta", 1, "See --mask_alpha."),
        ],
        "Model": [
            *shared.MODEL,
            Flag(
                "n_layer", int, "Layers. This and the next change a --model_size, or else the 2019 script's defaults."
            ),
            Flag("d_model", int, "Width."),
            Flag("n_head", int, "Attention heads."),
            Flag("d_head", int, "Width of a head."),
            Flag("d_inner", int, "Width of the feed-forward layer."),
            Flag("ff_activation", (None, "gelu", "relu"), "The feed-forward activation."),
            Flag("untie_r", bool, "Give each layer its own attention biases."),
            Flag("n_token", int, "Rows in the embedding table. By default the vocabulary's size."),
            Flag("embedding_size", int, "Factorise the embedding table through this width, as in ALBERT."),
            Flag("share_layers", False, "All layers share their weights, as in ALBERT."),
            Flag("same_length", False, "With one-way attention, every token sees equally far back."),
        ],
        "Training": shared.changed(
            shared.TRAINING, train_steps=100000, train_batch_size=16, learning_rate=1e-4, min_lr_ratio=0.001
        ),
        "Devices and memory": shared.DEVICES,
        "Export": shared.EXPORT,
    },
    [
        *shared.RETIRED,
        shared.NUM_PASSES,
        Flag("track_mean", bool, "the logged loss is always the mean since the last line"),
        Flag("summary_type", str, "a summary is chosen when fine-tuning"),
        Flag("d_embed", int, "the 2019 model never read it either. For a narrower table, see --embedding_size"),
    ],
)

_CLASSIFY = Command(
    "fine-tune on labelled texts; evaluate, predict and export.",
    "COMMAND --init_checkpoint=xlnet/xlnet-base-cased --train_file=reviews.csv \\\n"
    "    --do_train --do_eval --epochs=3 --model_dir=runs/reviews --export_dir=runs/reviews/export",
    "classify",
    {
        "What to do": [
            Flag("do_train", False, "Train."),
            Flag("do_eval", False, "Evaluate. With no file for it, a part of the training file is held out."),
            Flag("do_predict", False, "Write a prediction for each row."),
            Flag("predict_dir", str, "Where predictions go. By default --model_dir."),
            Flag("predict_ckpt", str, "The checkpoint to use, in place of --model_dir's model."),
            Flag(
                "predict_threshold",
                0.0,
                "With two labels, how far the second's logit must lead; for multi_label, the least logit.",
            ),
            Flag("eval_all_ckpt", False, "Evaluate every checkpoint in --model_dir, and go on with the best."),
            Flag("eval_batch_size", 128, "Rows in a batch of evaluation."),
            Flag("predict_batch_size", 128, "Rows in a batch of prediction."),
        ],
        "Your own files": [
            Flag(
                "train_file",
                str,
                "CSV, TSV, JSON, JSON Lines, xlsx or CoNLL, perhaps gzipped; or a folder for each class.",
            ),
            Flag("eval_file", str, "Labelled rows to evaluate on."),
            Flag("predict_file", str, "Rows to label."),
            Flag("eval_fraction", 0.1, "The share that is held out where there is no --eval_file."),
            Flag("text_column", str, "By name, or by number from 1. Found unaided where it is clear."),
            Flag("text_pair_column", str, "The second text of a pair."),
            Flag("label_column", str, "The labels."),
            Flag("option_columns", str, "For multiple choice, with commas between."),
            *shared.TABLES,
        ],
        "Public data sets": [
            Flag(
                "task_name",
                str,
                "cola, sst-2, mrpc, sts-b, qqp, mnli_matched, mnli_mismatched, qnli, rte, wnli, imdb, yelp5 or race.",
            ),
            Flag("data_dir", str, "That data set's folder."),
            Flag("eval_split", "dev", "The split to evaluate and predict: dev or test."),
            Flag("high_only", False, "RACE: evaluate on the high-school part only."),
            Flag("middle_only", False, "RACE: evaluate on the middle-school part only."),
        ],
        "Task": [
            Flag(
                "task_type",
                str,
                "classification (the default), regression, multi_label, multiple_choice, tagging, completion "
                "or contrastive.",
            ),
            Flag("is_regression", False, "The same as --task_type=regression."),
            Flag(
                "pair",
                bool,
                "Whether the model reads pairs of texts. Needed only to export a foreign one with no data.",
            ),
            Flag("max_seq_length", 128, "The most tokens that the model reads at once."),
            Flag("keep", ("head", "tail", "both"), "The part of a longer text to keep."),
            Flag("long_documents", False, "Read whole texts, in segments with memory between them."),
            Flag("max_segments", 16, "The most segments of a long document in training."),
            Flag("max_qa_length", 128, "Multiple choice: the most tokens of a question with its option."),
            Flag("max_completion_length", 32, "Completion: the most tokens of a completion."),
            Flag("min_score", float, "Contrastive: train on the pairs with this score or more."),
            Flag("temperature", 0.05, "Contrastive: what the cosines are divided by."),
            Flag("class_weights", str, "`balanced`, or as in spam=3,ham=1."),
            Flag("summary_type", ("last", "first", "mean", "attn"), "How a text becomes one vector."),
            Flag("use_summ_proj", True, "Pass the summary through a tanh layer."),
            Flag("head", str, "Which of a 2019 checkpoint's heads to take. By default the task's name."),
            Flag("cls_scope", str, "The 2019 name of --head."),
        ],
        "Model": shared.MODEL,
        "Training": shared.TRAINING + shared.FINE_TUNING,
        "Devices and memory": shared.DEVICES,
        "Export": shared.EXPORT,
    },
    [*shared.RETIRED_IN_FINE_TUNING, shared.NUM_PASSES],
)

_SQUAD = Command(
    "fine-tune for extractive question answering; predict, score and export.",
    "COMMAND --init_checkpoint=xlnet/xlnet-base-cased --train_file=train-v2.0.json \\\n"
    "    --predict_file=dev-v2.0.json --do_predict --model_dir=runs/squad --export_dir=runs/squad/export",
    "squad",
    {
        "What to do": [
            Flag("train_file", str, "SQuAD 1.1 or 2.0, or the JSON Lines of Hugging Face datasets."),
            Flag("predict_file", str, "Questions to answer. If they have answers, they are scored too."),
            Flag("eval_file", str, "Questions to score, in place of --predict_file."),
            Flag("do_train", bool, "Train. On by default where there is a --train_file."),
            Flag("do_eval", False, "Score the answers, and tune the no-answer threshold."),
            Flag("do_predict", False, "Write the answers."),
            Flag("do_prepro", False, "Only read and check the files. Training needs no such step."),
            Flag("predict_dir", str, "Where the answers go. By default --model_dir."),
            Flag("predict_batch_size", 32, "Windows in a batch of prediction."),
            shared.ENCODING,
        ],
        "Task": [
            Flag("max_seq_length", 512, "Tokens in a window, with the question."),
            Flag("max_query_length", 64, "The most tokens of a question."),
            Flag("doc_stride", 128, "Tokens between the starts of windows."),
            Flag("max_answer_length", 64, "The most tokens of an answer."),
            Flag("n_best_size", 5, "Answers to list for each question."),
            Flag("start_n_top", 5, "Starts that the beam keeps."),
            Flag("end_n_top", 5, "Ends that it keeps for each start."),
            Flag(
                "null_threshold", float, "No answer where the no-answer logit is above this. By default the tuned one."
            ),
            Flag("target_eval_key", "best_f1", "What --keep_best goes by."),
        ],
        "Model": shared.MODEL,
        "Training": shared.changed(
            shared.TRAINING + shared.FINE_TUNING,
            train_steps=8000,
            train_batch_size=48,
            learning_rate=3e-5,
            adam_epsilon=1e-6,
            lr_layer_decay_rate=0.75,
        ),
        "Devices and memory": shared.DEVICES,
        "Export": shared.EXPORT,
    },
    [
        *shared.RETIRED_IN_FINE_TUNING,
        Flag("num_proc", int, "features are built in seconds, by one process"),
        Flag("proc_id", int, "features are built in seconds, by one process"),
        Flag("summary_type", str, "the span head reads no summary"),
        Flag("init_global_vars", bool, "a 2019 checkpoint gives its weights only, never its optimizer's state"),
    ],
)

_AT_TRAINING = "it is chosen when training, since the corpus does not depend on it"
_PREPARE = Command(
    "train a vocabulary and tokenize a corpus, ahead of pretraining.",
    "COMMAND --input_glob='books/*.txt' --vocab_size=8000 --save_dir=corpus/books",
    "prepare",
    {
        "Text": [*shared.TEXT_FILES, Flag("save_dir", str, "Where the corpus goes.")],
        "Vocabulary": [
            Flag("spiece_model_file", str, "A vocabulary to use. Without one, one is trained."),
            Flag("sp_path", str, "The 2019 name of --spiece_model_file."),
            Flag("vocab_size", 32000, "Pieces in the vocabulary to train."),
            *shared.SOURCE[3:],
        ],
        "Sharing the work": [
            Flag("num_task", 1, "How many processes share the work. They need a given vocabulary."),
            Flag("task", 0, "Which of them this is, from 0."),
        ],
        "From 2019": [
            Flag("from_raw_text", True, "Turn off for lines of ids with spaces between."),
            Flag("split", ("train", "dev", "test"), "dev and test go to a folder of that name inside --save_dir."),
        ],
    },
    [
        *(Flag(name, bool, _AT_TRAINING) for name in ("use_tpu", "bi_data")),
        *(
            Flag(name, int, _AT_TRAINING)
            for name in "bsz_per_host num_core_per_host seq_len reuse_len mask_alpha mask_beta num_predict".split()  # noqa: SIM905
        ),
        Flag("pass_id", int, shared.NUM_PASSES.help),
    ],
)

_CONVERT = Command(
    "turn any XLNet checkpoint into a model folder, ours or one for transformers.",
    "COMMAND --init_checkpoint=cased_L-12_H-768_A-12.zip --output_dir=models/base",
    "convert",
    {
        "From": [
            *shared.SOURCE,
            Flag("head", str, "Which of a 2019 checkpoint's heads, as in classification_imdb or squad."),
        ],
        "To": [
            Flag("output_dir", str, "The folder to write."),
            Flag("format", ("native", "huggingface"), "Its format."),
        ],
    },
)


def _use(name: str, summary: str, example: str, *flags: Flag) -> Command:
    given = [
        Flag("text", str, "One text. It may be given bare."),
        Flag("input_file", str, "A text a line, JSON Lines, or any table."),
        Flag("text_column", str, "The column or key that holds the texts."),
        *shared.TABLES,
        Flag("json", False, "Print a JSON object for each text."),
    ]
    groups = {"Model": [*shared.SOURCE, shared.PRECISION], "Input and output": given, "Options": list(flags)}
    return Command(
        summary, f"COMMAND --init_checkpoint=xlnet/xlnet-base-cased {example}", f"use:{name}", groups, argument="text"
    )


_EMBED = _use(
    "embed",
    "turn texts of any length into vectors.",
    "--input_file=texts.txt --output_file=vectors.npy",
    Flag("output_file", str, "A .npy array, or else JSON Lines. By default the terminal."),
    Flag("layer", -1, "0 is the embeddings, and -1 the last layer."),
    Flag("pooling", ("mean", "max", "cls"), "How the tokens' vectors become one."),
    Flag("tokens", False, "Give each token's vector and offsets too."),
)
_FILL = _use(
    "fill",
    "fill all of a text's <mask> blanks together.",
    '--text="She moved to <mask> <mask> last year."',
    Flag("top_k", 5, "Candidates to show."),
    Flag("beam_size", int, "Candidates to keep while searching. By default 10, or --top_k."),
    Flag("max_pieces", 1, "The most pieces in one blank."),
)
_SCORE = _use(
    "score",
    "give each text's log-likelihood and perplexity.",
    '--text="The ferry leaves at dawn."',
    Flag("orders", 0, "Average over this many sampled orders; 0 is left to right."),
    Flag("seed", 0, "Fixes the orders."),
    Flag("tokens", False, "Show each token's log-probability."),
)
_GENERATE = _use(
    "generate",
    "continue a prompt.",
    '--text="The ferry left at dawn, and" --top_p=0.9',
    Flag("max_new_tokens", 64, "The most tokens to add."),
    Flag("greedy", False, "Always take the likeliest token."),
    Flag("temperature", 1.0, "Lower is tamer; 0 is greedy."),
    Flag("top_k", 0, "Sample from this many tokens; 0 is all."),
    Flag("top_p", 1.0, "Sample from the fewest tokens that hold this much probability."),
    Flag("repetition_penalty", 1.0, "Above 1, tokens already used are less likely."),
    Flag("seed", int, "Fixes the sampling."),
    Flag(
        "mode",
        ("frozen", "exact"),
        "frozen reads the prompt once, and caches it; exact reads all again for each token.",
    ),
    Flag("filler", str, "Text to put before a short prompt, in place of the built-in paragraph. It is never shown."),
    Flag("batch_size", 8, "Prompts to continue at once."),
)

_MODEL_NAME = Flag("model_name", "xlnet", "The name that the model is served under.")
_SERVE = Command(
    "serve an export: with TF Serving where it is installed, or else with a small server for development.",
    "COMMAND runs/demo/export",
    "serve",
    {
        "Flags": [
            Flag("export_dir", str, "The folder that holds the numbered versions. It may be given bare."),
            _MODEL_NAME,
            Flag("port", 8500, "For gRPC."),
            Flag("rest_port", 8501, "For REST."),
            Flag("builtin", False, "Use the built-in server even where TF Serving is installed."),
            Flag("host", "127.0.0.1", "The address that the built-in server listens on."),
            Flag("max_request_mb", 4.0, "The largest request that the built-in server takes."),
        ]
    },
    argument="export_dir",
)

_QUERY = Command(
    "send texts to a server, and print a JSON object for each.",
    'COMMAND --text="Close the socket."\nCOMMAND --server=http://localhost:8501 --input_file=texts.txt',
    "query",
    {
        "What to ask": [
            Flag("text", str, "One text. It may be given bare."),
            Flag("text_pair", str, "The second text of a pair."),
            Flag("question", str, "A question."),
            Flag("context", str, "The passage that the question is about."),
            Flag("options", str, "The options of a multiple-choice question, with | between."),
            Flag("input_file", str, "A text a line, or a table with a column for each input."),
            Flag("text_column", str, "By name, or by number from 1."),
            *shared.TABLES,
            Flag("signature", "serving_default", "The signature to call."),
            Flag("status", False, "Print each version's state instead."),
            Flag("metadata", False, "Print the signatures instead."),
        ],
        "Server": [
            Flag("server", "localhost:8500", "HOST:PORT for gRPC, or http://HOST:PORT for REST."),
            _MODEL_NAME,
            Flag("version", int, "By default the newest."),
            Flag("batch_size", 32, "Rows in a request."),
            Flag("timeout", 60.0, "Seconds for a request, with its retries."),
            Flag("retries", 3, "More tries at a server that cannot be reached."),
        ],
    },
    argument="text",
)

_DEMO = Command(
    "run the whole path on text that comes with Python.",
    "COMMAND",
    "demo",
    {"Flags": [Flag("output_dir", "runs/demo", "Where the demo writes.")]},
)

_CHECK = Command(
    "test this machine's GPUs or TPU with a tiny model, and print a report.",
    "COMMAND\nCOMMAND --tpu=local",
    "check",
    {"Flags": [*shared.TPU, shared.CPU_DEVICES]},
)

COMMANDS = {
    "pretrain": _PRETRAIN,
    "classify": _CLASSIFY,
    "squad": _SQUAD,
    "prepare": _PREPARE,
    "convert": _CONVERT,
    "embed": _EMBED,
    "fill": _FILL,
    "score": _SCORE,
    "generate": _GENERATE,
    "serve": _SERVE,
    "query": _QUERY,
    "demo": _DEMO,
    "check": _CHECK,
}
