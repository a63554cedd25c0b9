"""What a run is about to train on, shown so that a misreading is seen before it costs anything."""

from xlnet_tf.config.choices import Choices
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.display import Display
from xlnet_tf.errors import listing
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.tokenizer import WORD_START

_ROWS = 3
_WIDTH = 110
_CHOSEN = (
    "train_steps",
    "train_batch_size",
    "accumulation_steps",
    "learning_rate",
    "warmup_steps",
    "max_seq_length",
    "long_documents",
    "summary_type",
)


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width * 2 // 3]} … {text[-width // 3 :]}"


def show_choices(display: Display, settings: Choices) -> None:
    if chosen := [f"{x} {settings[x]}" for x in _CHOSEN if settings.origins.get(x) in ("data", "model")]:
        display.say(f"Chosen for this data and this model: {', '.join(chosen)}.")


def show(display: Display, task: Supervised, data: Prepared) -> None:
    examples, pieces = data.examples, task.tokenizer.pieces
    spelled = {n: f" {pieces[n]}" for n in task.tokenizer.special}
    display.say("The first examples, as the model gets them:")
    for n in range(min(_ROWS, len(examples))):
        first = n * (examples.group or 1)
        ids = examples.tokens["input_ids"][examples.starts[first] :][: examples.lengths[first]].tolist()
        text = "".join(spelled.get(i, pieces[i]) for i in ids).replace(WORD_START, " ").strip()
        target = " ".join(task.target(data, n).split())
        display.say(f"  {_shortened(text, _WIDTH)}" + (f"  ->  {_shortened(target, 60)}" if target else ""))
    if names := {label_key(name): name for name in task.labels}:
        counts = [f"{names[label][:40]} {count:,}" for label, count in data.records.label_counts().most_common()]
        display.say(f"Labels: {listing(counts, 30)}.")
