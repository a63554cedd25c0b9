"""What a job is asked to do, with which data, and where its results go."""

from dataclasses import dataclass

from xlnet_tf.config.fields import Settings, Trait, setting
from xlnet_tf.errors import require

LEAST_ROWS_TO_TUNE = 100  # evaluation rows, for a run that trains to fit anything on them without being asked


@dataclass(frozen=True, kw_only=True)
class JobOptions(Settings):
    do_train: bool = setting(False, "Train.")
    do_eval: bool = setting(False, "Evaluate. Without `eval_file=`, a part of the training file is held out.")
    do_predict: bool = setting(False, "Write a prediction for each row.")
    model_dir: str | None = setting(None, "Where the model, checkpoints and logs go. The same command resumes there.")
    overwrite: bool = setting(False, "Delete the run in `model_dir=` and start again.", Trait.ONLY_FOR_TRAINING)
    predict_format: str = setting(
        "csv",
        "The prediction file's format. jsonl and parquet keep each cell as it is, and add all probabilities.",
        choices=("csv", "jsonl", "parquet"),
    )
    predict_dir: str | None = setting(None, "Where predictions go. By default `model_dir=`.")
    export_dir: str | None = setting(None, "Export the model to this folder, as its next numbered version.")
    eval_all_ckpt: bool = setting(False, "Evaluate every checkpoint in `model_dir=`, and use the best.")
    eval_batch_size: int = setting(128, "The batch size in evaluation.", least=1)
    predict_batch_size: int = setting(128, "The batch size in prediction.", least=1)


@dataclass(frozen=True, kw_only=True)
class TuningOptions(Settings):
    """What to fit on the evaluation rows, and store with the model."""

    calibrate: bool = setting(
        False,
        "Calibrate the probabilities on the evaluation rows, by temperature scaling. A run that trains does so "
        f"by default, if it evaluates on at least {LEAST_ROWS_TO_TUNE} rows.",
        Trait.INHERITED,
        Trait.ASKS_FOR_EVALUATION,
    )
    target_precision: float | None = setting(
        None,
        "Choose the lowest `min_probability=` that reaches this precision on the evaluation rows.",
        Trait.INHERITED,
        Trait.ASKS_FOR_EVALUATION,
        least=0,
        most=1,
    )
    tune_thresholds: bool = setting(
        False,
        "Multi-label: tune a threshold for each label on the evaluation rows, if that beats a shared one.",
        Trait.INHERITED,
        Trait.ASKS_FOR_EVALUATION,
    )
    unfamiliar_rate: float | None = setting(
        None,
        "The share of ordinary texts that may be marked as unlike the training data, by the output `familiar`.",
        Trait.INHERITED,
        Trait.ASKS_FOR_EVALUATION,
        least=0,
        most=1,
    )
    retune: bool = False  # tune again what a task tunes unasked, though the model has a value for it
    calibrates_unasked: bool = False
    shares_threshold: bool = False  # multi-label: fit one threshold for all labels

    @property
    def requested(self) -> list[str]:
        names = ("calibrate", "target_precision", "tune_thresholds")
        asked = [name for name in names if getattr(self, name) is not None and getattr(self, name) is not False]
        return [*asked, "unfamiliar_rate"] if self.unfamiliar_rate else asked


@dataclass(frozen=True, kw_only=True)
class DataOptions(Settings):
    """The data of a fine-tuning job."""

    train_file: str | None = setting(
        None, "CSV, TSV, JSON, JSON Lines, xlsx, Parquet, CoNLL or fastText; a folder for each class; or a quoted glob."
    )
    eval_file: str | None = setting(None, "Labelled rows to evaluate on.", Trait.ASKS_FOR_EVALUATION)
    predict_file: str | None = setting(None, "Rows to label.")
    eval_fraction: float = setting(
        0.1,
        "The fraction of the training rows to hold out, without `eval_file=`.",
        Trait.INHERITED,
        Trait.ASKS_FOR_EVALUATION,
    )
    teacher: str | None = setting(
        None, "Distil this fine-tuned model: train on its outputs as well as on the labels.", Trait.ONLY_FOR_TRAINING
    )
    baseline: str | None = setting(
        None,
        "What to compare with: tfidf; frozen, a linear model of the starting model's vectors; none; or a model. By "
        "default the stronger of tfidf and frozen, or in distillation the teacher.",
        Trait.ASKS_FOR_EVALUATION,
    )
    unlabelled_file: str | None = setting(
        None, "More texts to train on, with the teacher's outputs only.", Trait.ONLY_FOR_TRAINING
    )
    find_label_errors: bool = setting(
        False,
        "Rank the training rows by how likely their label is wrong, in label_errors.csv. Trains `folds=` more models.",
    )
    folds: int = setting(3, "Folds of the cross-validation that finds label errors.", least=2)
    task_name: str | None = setting(
        None, "cola, sst-2, mrpc, sts-b, qqp, mnli_matched, mnli_mismatched, qnli, rte, wnli, imdb, yelp5 or race."
    )
    data_dir: str | None = setting(None, "The folder of the data set that `task_name=` names.")
    eval_split: str = setting("dev", "The split to evaluate and predict: dev or test.")
    high_only: bool = setting(False, "RACE: evaluate on the high-school part only.")
    middle_only: bool = setting(False, "RACE: evaluate on the middle-school part only.")
    task_type: str | None = setting(
        None,
        "classification, regression, multi_label, multiple_choice, tagging, completion or contrastive. "
        "By default classification, unless the data has tags, spans or lists of labels.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.eval_fraction < 1, "`eval_fraction=` must be between 0 and 1.")
        require(not (self.high_only and self.middle_only), "Give `high_only=True` or `middle_only=True`, not both.")


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Settings):
    """The data of a pretraining job."""

    input_glob: str | None = setting(
        None,
        "Text, JSON Lines, tables or WikiExtractor's output: files, folders or quoted patterns, with commas between.",
    )
    corpus_dir: str | None = setting(None, "A corpus from `xlnet-tf prepare`; or, with text, where to prepare one.")
    record_info_dir: str | None = setting(None, "Folders of 2019 records, with commas between, in place of text.")
    record_cores: int | None = setting(
        None, "The TPU cores that bi_data records were made for. By default what corpus_info.json says."
    )
    eval_glob: str | None = setting(None, "Held-out text. By default the corpus's last 2%, up to 65,536 tokens.")
    eval_batches: int = setting(256, "The most batches, of 8 rows, in one evaluation.", least=1)


@dataclass(frozen=True, kw_only=True)
class ConversionOptions(Settings):
    """How a BERT-family encoder is adapted. With either of these, the result is not cached."""

    input_glob: str | None = setting(None, "Text to adapt on, in place of the docstrings that come with Python.")
    train_steps: int | None = setting(
        None, "Steps to adapt for, of 512 tokens each. By default it goes on while that pays.", least=1
    )


@dataclass(frozen=True, kw_only=True)
class PrepareOptions(Settings):
    save_dir: str | None = setting(None, "Where the corpus goes.")
    overwrite: bool = setting(False, "Replace a corpus of other text or settings in `save_dir=`.")
    spiece_model_file: str | None = setting(None, "A vocabulary to use. Without one, one is trained.")
    sp_path: str | None = setting(None, "The 2019 name of `spiece_model_file=`.")
    vocab_size: int = setting(32000, "Pieces in the vocabulary to train.")
    num_task: int = setting(1, "How many processes share the work. They need a given vocabulary.")
    task: int = setting(0, "This process's number among `num_task=`, from 0.")
    split: str = setting(
        "train", "dev and test go to a folder of that name inside `save_dir=`.", choices=("train", "dev", "test")
    )
