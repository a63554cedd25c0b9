"""What a run is about to train on, shown so that a misreading is seen before it costs anything."""

from xlnet_tf.config.choices import Choices
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.display import Display
from xlnet_tf.errors import listing
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.tokenizer import WORD_START

_ROWS = 3
_WIDTH = 110
_MOST_PARTS = 10
_CHOSEN = {
    "train_steps": "{:,} steps",
    "train_batch_size": "batches of {}",
    "accumulation_steps": "each in {} parts",
    "learning_rate": "a peak rate of {:g}",
    "warmup_steps": "warm-up until step {:,}",
    "max_seq_length": "{} tokens at once",
    "summary_type": "{} pooling",
}


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width * 2 // 3]} … {text[-width // 3 :]}"


def show_choices(display: Display, settings: Choices) -> None:
    names = [name for name in _CHOSEN if settings.origins.get(name) in ("data", "model")]
    if names:
        chosen = ", ".join(_CHOSEN[name].format(settings[name]) for name in names)
        display.say(f"Chosen for this data and this model: {chosen}.")


def _as_read(task: Supervised, examples: Examples, example: int) -> str:
    """Each text of a pair is shortened by itself, so that both are seen."""
    pieces = task.tokenizer.pieces
    spelled = {n: f" {pieces[n]}" for n in task.tokenizer.special}
    ids = examples.tokens["input_ids"][examples.starts[example] :][: examples.lengths[example]].tolist()
    text = "".join(spelled.get(i, pieces[i]) for i in ids).replace(WORD_START, " ").strip()
    return "<sep>".join(_shortened(part, _WIDTH) for part in text.split("<sep>"))


def _row_lines(task: Supervised, data: Prepared, row: int) -> list[str]:
    group = data.examples.group or 1
    lines = [_as_read(task, data.examples, row * group + member) for member in range(group)]
    if names := task.facts.row_parts:
        lines = [f"{names[min(n, len(names) - 1)]}: {line}" for n, line in enumerate(lines)]
        lines = [line for line in lines if not line.endswith(": <sep> <cls>")][:_MOST_PARTS]  # it only fills the row up
    if target := " ".join(task.target(data, row).split()):
        if names:
            lines.append("")
        lines[-1] += f"  ->  {_shortened(target, 2 * _WIDTH)}"
    return lines


def show(display: Display, task: Supervised, data: Prepared) -> None:
    display.say("The first examples, as the model gets them:")
    for row in range(min(_ROWS, len(data.examples))):
        for n, line in enumerate(_row_lines(task, data, row)):
            display.say(f"    {line}" if n else f"  {line}")
    if names := {label_key(name): name for name in task.labels}:
        counts = [f"{names[label][:40]} {count:,}" for label, count in data.records.label_counts().most_common()]
        display.say(f"Labels: {listing(counts, 30)}.")
