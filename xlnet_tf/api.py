"""A model of any task, as a Python program uses it."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from xlnet_tf import files, hardware
from xlnet_tf.config import ExportConfig, XLNetConfig
from xlnet_tf.errors import listing, require
from xlnet_tf.inference.embedding import Embedder, TokenVectors
from xlnet_tf.inference.filling import Candidate, Filler
from xlnet_tf.inference.generation import Generator, Sampling
from xlnet_tf.inference.scoring import Score, Scorer
from xlnet_tf.inference.texts import checked
from xlnet_tf.model.backbone import XLNet
from xlnet_tf.serving import export, protocol
from xlnet_tf.serving.core import ChunkedCore
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights import folder, huggingface
from xlnet_tf.weights.opening import open_source

T = TypeVar("T")
Path = str | os.PathLike


class Model:
    """What `load` returns: a backbone with its head and its tokenizer."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._on_gpu = hardware.default_device_type() == "GPU"  # there, inference is compiled
        self._tools: dict[tuple, Any] = {}

    def __repr__(self) -> str:
        return f"<xlnet_tf.Model for {self.task}: {self.config.n_layer} layers of width {self.config.d_model}>"

    @property
    def task(self) -> str:
        return self._task.name

    @property
    def labels(self) -> tuple[str, ...]:
        return getattr(self._task.settings, "labels", ())

    @property
    def config(self) -> XLNetConfig:
        return self._task.config

    @property
    def backbone(self) -> XLNet:
        return self._task.backbone

    @property
    def tokenizer(self) -> Tokenizer:
        return self._task.tokenizer

    @functools.cached_property
    def _answer(self) -> Any:
        core = ChunkedCore(self._task, xla=True, device="gpu") if self._on_gpu else ChunkedCore(self._task)
        return export.traced(self._task.signatures(core)["serving_default"])

    def predict(self, text: Sequence[str] | None = None, **inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        """What the export's `serving_default` gives for these inputs: an array for each output, a row for each text."""
        specs = self._task.inputs()
        inputs = protocol.checked_inputs(inputs if text is None else {"text": text, **inputs}, set(specs))
        tensors = {name: tf.constant(protocol.from_lists(inputs[name], x.dtype), x.dtype) for name, x in specs.items()}
        for name, x in tensors.items():
            each = "a list of texts" if specs[name].shape.rank == 2 else "one value"
            require(x.shape.rank == specs[name].shape.rank, f"{name} must hold {each} for each row.")
        return {name: protocol.readable(x.numpy()) for name, x in self._answer(**tensors).items()}

    def _tool(self, kind: Callable[..., T], *arguments: Any) -> T:
        """Each holds traced functions, so it is made once."""
        if (kind, arguments) not in self._tools:
            self._tools[kind, arguments] = kind(self._task, *arguments)
        return self._tools[kind, arguments]

    def embed(self, texts: Iterable[str], *, layer: int = -1, pooling: str = "mean") -> np.ndarray:
        """A vector for each text, of any length. `layer` 0 is the embeddings; `pooling` is mean, max or cls."""
        return self._tool(Embedder, layer, self._on_gpu).sentences(texts, pooling)

    def embed_tokens(self, texts: Iterable[str], *, layer: int = -1) -> list[TokenVectors]:
        """For each text, its pieces with their character offsets and their vectors."""
        return self._tool(Embedder, layer, self._on_gpu).tokens(texts)

    def fill(self, text: str, *, top_k: int = 5, beam_size: int | None = None, max_pieces: int = 1) -> list[Candidate]:
        """The likeliest ways to fill all of the text's `<mask>` blanks together, best first."""
        return self._tool(Filler).fill(text, top_k, beam_size, max_pieces)

    def score(self, texts: Iterable[str], *, orders: int = 0, seed: int = 0) -> list[Score]:
        """Each text's likelihood: from left to right, or as the mean over `orders` sampled orders."""
        return self._tool(Scorer).score(texts, orders, seed)

    def generate(self, prompts: Iterable[str], *, batch_size: int = 8, first: int = 0, **sampling: Any) -> list[str]:
        """What follows each prompt, without the prompt.

        `sampling` is any of max_new_tokens, temperature (0 is greedy), top_k, top_p, repetition_penalty, seed, filler
        and mode. In mode "frozen" the prompt is read once and cached; in "exact" all is read again for each token.
        A prompt's random numbers depend on the seed and on its number, which counts from `first`.
        """
        require(batch_size >= 1, f"batch_size must be at least 1, not {batch_size}.")
        settings, prompts = Sampling.of(sampling), checked(prompts)
        generator, texts = self._tool(Generator, self._on_gpu), []
        for n in range(0, len(prompts), batch_size):
            texts += generator.complete(prompts[n : n + batch_size], settings, first + n)
        return texts

    def generate_stream(self, prompt: str, **sampling: Any) -> Iterator[str]:
        """As `generate`, for one prompt, a piece at a time."""
        generator = self._tool(Generator, self._on_gpu)
        return (piece for [piece] in generator.stream(checked([prompt]), Sampling.of(sampling)))

    def save(self, path: Path, format: str = "native") -> None:
        """Writes a model folder: ours, or with `format="huggingface"` one that transformers opens."""
        require(format in ("native", "huggingface"), f"format must be native or huggingface, not {format!r}.")
        if format == "native":
            return self._task.save(path)
        folder.check_replaceable(os.fspath(path))
        task, weights = self._task, {name: weight.numpy() for name, weight in self._task.weights.items()}
        with files.publishing(os.fspath(path), last=folder.CONFIG) as staged:
            huggingface.write_folder(staged, task.config, task.optional_tokenizer, task.description(), weights)

    def export(
        self,
        export_dir: Path,
        *,
        inputs: str = "text",
        xla: bool | None = None,
        device: str = "cpu",
        precision: str = "float32",
    ) -> str:
        """Writes the next numbered SavedModel under `export_dir`, and returns its path.

        `device` is the server's, cpu or gpu, and `precision` is float32, bfloat16 or float16. By default only an export
        for a GPU is compiled.
        """
        config = ExportConfig(export_inputs=inputs, export_xla=xla, export_device=device, export_precision=precision)
        task = self._task if self.backbone.compute_dtype == "float32" else self._task.plain_copy()
        return export.export(task, os.fspath(export_dir), config)


def load(
    source: Path,
    *,
    model_config_path: Path | None = None,
    spiece_model_file: Path | None = None,
    head: str | None = None,
    uncased: bool | None = None,
    keep_accents: bool | None = None,
    precision: str = "float32",
    **settings: Any,
) -> Model:
    """Opens a model folder or model_dir, a 2019 checkpoint or zip, or a Hugging Face folder or hub name.

    `head` picks one head of a 2019 checkpoint that has several, such as "classification_imdb" or "squad".
    `precision` is float32, mixed_bfloat16, mixed_float16 or auto. The weights and the outputs are float32 in all.
    `settings` replace the task's, as in a classifier's `max_seq_length=256` or `pair=True`. What was loaded is logged.
    """
    logger = logging.getLogger("xlnet_tf")
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logger.level or logging.INFO)
    hardware.warn_of_unused_gpu()
    precision = hardware.choose_precision(precision, hardware.default_device_type())
    config_path, vocabulary = (os.fspath(x) if x else None for x in (model_config_path, spiece_model_file))
    opened = open_source(os.fspath(source), config_path=config_path, vocabulary_path=vocabulary, head=head)
    if opened.task.get("name") in ("pretraining", "encoder"):
        require(not head, f"{opened.origin} has no head {head!r}. It has: {listing(opened.other_heads) or 'none'}.")
        if opened.other_heads:
            logger.info(
                f"No fine-tuned head is taken, as there are several. Name one as `head`: {listing(opened.other_heads)}."
            )
    text = {"uncased": uncased, "keep_accents": keep_accents}
    return Model(registry.restore(opened, settings, {name: x for name, x in text.items() if x is not None}, precision))
