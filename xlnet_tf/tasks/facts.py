"""What a task says about itself, so that no run, loop or exporter has to guess it."""

from dataclasses import dataclass
from typing import NamedTuple


class Recipe(NamedTuple):
    """How long and how fast to fine-tune. A small set gets more epochs, to reach `least_steps`, up to `most_epochs`."""

    batch_size: int
    epochs: int
    least_steps: int
    most_epochs: int
    rate_factor: float
    least_steps_a_label: int = 0  # with many classes, a batch has rows of only a few


FOR_TEXTS = Recipe(batch_size=16, epochs=3, least_steps=100, most_epochs=10, rate_factor=1, least_steps_a_label=4)
FOR_PAIRS = Recipe(batch_size=8, epochs=3, least_steps=200, most_epochs=10, rate_factor=0.7)
FOR_TOKENS = Recipe(batch_size=8, epochs=3, least_steps=500, most_epochs=20, rate_factor=2)
FOR_A_READY_READER = Recipe(batch_size=8, epochs=2, least_steps=1, most_epochs=2, rate_factor=0.2)
FOR_EMBEDDINGS = Recipe(batch_size=32, epochs=2, least_steps=50, most_epochs=5, rate_factor=0.5)


@dataclass(frozen=True, kw_only=True)
class Facts:
    # Its data
    reader: str = "texts"  # a key of READERS
    reader_settings: tuple[str, ...] = ()  # those of the `TableOptions` that only some readers take, columns aside
    row_parts: tuple[str, ...] = ()  # where a row is several examples, what each is called. The last name repeats
    prediction_files: tuple[str, ...] = ()  # the JSON files that it writes, in place of the usual tables

    # Its training
    recipe: Recipe = FOR_TOKENS
    recipe_for_pairs: Recipe | None = None  # in place of that, where the setting `pair` is on
    recipe_for_ready_models: Recipe | None = None  # or where an encoder came with a head for this task
    packs: bool = True  # the loss reaches the backbone through `read` alone, so short examples may share a row
    table_is_output_layer: bool = False  # every row of the embedding table gets a gradient
    starts_as_linear_model: bool = False  # its loss is the one that `labelling/head_start.py` fits a new head to
    can_be_distilled: bool = False  # it is a `Distillable`, whose loss for a teacher's outputs suits its own
    finds_label_errors: bool = False  # its review says how doubtful each label is

    # Its outputs
    per_token: tuple[str, ...] = ()  # the outputs that have the tokens on axis 1
    is_one_pass: bool = True  # `outputs` reads a segment with no loop, as ONNX and LiteRT need
