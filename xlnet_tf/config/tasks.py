"""The settings of the tasks, which a model folder stores."""

import math
from dataclasses import dataclass

from xlnet_tf.config.fields import MAX_LENGTH, Settings, Trait, setting
from xlnet_tf.config.inference import POOLINGS
from xlnet_tf.config.reading import NONE
from xlnet_tf.errors import require

SUMMARY_TYPES = ("last", "first", "mean", "attn")
UNKNOWN_POOLING = "unknown"  # of a converted model whose source makes its vectors in a way that was not carried over
_THRESHOLD_HELP = (
    "With two classes, how far the second's logit must lead. For multi_label, the lowest logit of a label."
)


@dataclass(frozen=True, kw_only=True)
class PoolingSettings(Settings):
    """How `embed` makes one vector of a text. A sentence-transformers model brings its own."""

    pooling: str = setting("mean", choices=(*POOLINGS, UNKNOWN_POOLING))
    normalize: bool = False

    def known_pooling(self) -> str:
        require(
            self.pooling != UNKNOWN_POOLING,
            "The way in which this model's source makes one vector of a text could not be carried over, so its vectors "
            'would be other ones. It can be fine-tuned. For plain vectors of its states, give `pooling="mean"`.',
        )
        return self.pooling


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(PoolingSettings):
    max_seq_length: int = setting(512, least=5, most=MAX_LENGTH)


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    max_seq_length: int = setting(
        128, "The most tokens that the model reads at once. The data decides the default.", least=5, most=MAX_LENGTH
    )
    keep: str = setting("head", "The part to keep when a text is truncated.", choices=("head", "tail", "both"))


@dataclass(frozen=True, kw_only=True)
class LabellingSettings(TextSettings):
    labels: tuple[str, ...] = ()
    pair: bool = setting(
        False,
        "Whether the model reads pairs of texts. Needed only to export another library's model with no data.",
        Trait.FROM_THE_DATA,
    )
    summary_type: str = setting(
        "last",
        "How the tokens' states are pooled. last is the <cls> token. The model decides the default.",
        choices=SUMMARY_TYPES,
    )
    use_summ_proj: bool = setting(True, "Pass the summary through a tanh layer.")
    long_documents: bool = setting(
        False, "Read whole texts, in segments with memory between them. On by default where many would be cut."
    )
    max_segments: int | None = setting(
        None, "The most segments of a long document in training. By default all are read.", least=1
    )
    # The maximum of the segments' summaries; or, as new models have it, one summary of their mean state.
    segment_pooling: str = setting("max", choices=("max", "mean"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.long_documents and self.pair), "`long_documents=True` reads single texts, not pairs.")


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(LabellingSettings):
    # The linear layer's output is in standard units. These bring it to the user's.
    target_mean: float = 0.0
    target_scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class ConfidenceSettings(LabellingSettings):
    calibration_temperature: float | None = setting(None, tuned_by="calibrate")  # divides the logits
    min_probability: float | None = setting(
        None, "Below this probability, the output `confident` is false.", least=0, most=1, tuned_by="target_precision"
    )


@dataclass(frozen=True, kw_only=True)
class NamedLabelSettings(ConfidenceSettings):
    predict_threshold: float = setting(0.0, _THRESHOLD_HELP, Trait.FREE)
    class_weights: str = setting("", "Weights in the loss: `balanced`, or as in spam=3,ham=1.", Trait.ONLY_FOR_TRAINING)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.class_weights == NONE:
            object.__setattr__(self, "class_weights", "")


@dataclass(frozen=True, kw_only=True)
class MultiLabelSettings(NamedLabelSettings):
    # A logit for each label, added to `predict_threshold`.
    label_thresholds: tuple[float, ...] | None = setting(None, tuned_by="tune_thresholds")
    at_least_one_label: bool = setting(False, "", Trait.FREE)  # the likeliest, if none passes; as in its training rows


@dataclass(frozen=True, kw_only=True)
class ClassificationSettings(NamedLabelSettings):
    predict_threshold: float = setting(0.0, _THRESHOLD_HELP, Trait.FREE, Trait.ABOUT_THE_LABELS)
    positive_label: str = setting(
        "",
        "With two classes, the one that precision, recall, F1 and AUC are about. By default the second.",
        Trait.FREE,
        Trait.ABOUT_THE_LABELS,
    )
    class_means: str | None = setting(None, tuned_by="unfamiliar_rate")  # as `labelling/familiarity.py` writes them
    min_familiarity: float | None = setting(None, tuned_by="unfamiliar_rate")  # below it, `familiar` is false

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("predict_threshold", "positive_label"):
            require(len(self.labels) in (0, 2) or not getattr(self, name), f"`{name}=` needs two labels.")


@dataclass(frozen=True, kw_only=True)
class ChoiceSettings(ConfidenceSettings):
    max_qa_length: int = setting(128, "Multiple choice: the most tokens of a question with its option.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.long_documents, "`long_documents=True` does not go with multiple choice.")


@dataclass(frozen=True, kw_only=True)
class TaggingSettings(TextSettings):
    labels: tuple[str, ...] = ()
    valid_tags_only: bool = False  # decode with Viterbi; set where all the training sequences are valid
    splits_words: bool = setting(False, "", Trait.FREE)  # tag each piece; set where entities start or end inside words

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.keep == "head", "A tagger reads the whole of a long text, so `keep=` does not apply.")


@dataclass(frozen=True, kw_only=True)
class CompletionSettings(TextSettings):
    # It counts the <sep> that ends the completion.
    max_completion_length: int = setting(32, "Completion: the most tokens of a completion.", least=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.max_completion_length <= self.max_seq_length - 3,
            f"max_completion_length {self.max_completion_length} leaves no room for a prompt in max_seq_length "
            f"{self.max_seq_length}.",
        )


@dataclass(frozen=True, kw_only=True)
class ContrastiveSettings(TextSettings, PoolingSettings):
    temperature: float = setting(0.05, "Contrastive: the temperature of the loss.")
    min_score: float | None = setting(None, "Contrastive: train on the pairs with this score or more.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.temperature > 0, "`temperature=` must be above 0.")


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(Settings):
    max_seq_length: int = setting(512, "Tokens in a window, with the question.", least=8, most=MAX_LENGTH)
    max_query_length: int = setting(64, "The most tokens of a question.", least=1)
    doc_stride: int = setting(128, "Tokens between the starts of windows. Short windows lower the default.", least=1)
    max_answer_length: int = setting(64, "The most tokens of an answer.", Trait.FREE, least=1)
    n_best_size: int = setting(5, "Answers to list for each question.", Trait.FREE, least=1)
    start_n_top: int = setting(5, "The beam size for an answer's start.", Trait.FREE, least=1, most=100)
    end_n_top: int = setting(5, "The beam size for its end, for each start.", Trait.FREE, least=1, most=100)
    null_threshold: float | None = setting(
        None, "No answer where the no-answer logit is above this. By default the tuned one.", tuned_by="do_eval"
    )
    question_first: bool = False  # as a converted reader learned it. XLNet has the passage first

    def __post_init__(self) -> None:
        super().__post_init__()
        require(math.isfinite(self.null_threshold or 0), "`null_threshold=` must be a finite number.")
