"""A model of any task, as a Python program uses it."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf import display, files, hardware, outputs
from xlnet_tf.api import evaluating
from xlnet_tf.config import ExportConfig, TableOptions, TextOptions, XLNetConfig, from_mapping
from xlnet_tf.config.fields import declared, field_names
from xlnet_tf.config.inference import EmbedOptions, FillOptions, GenerateOptions, Sampling, ScoreOptions
from xlnet_tf.config.jobs import JobOptions
from xlnet_tf.config.schemas import Schema
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input, is_table, row_index
from xlnet_tf.data.readers.prose import corpus_location
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.inference.embedding import Embedder, TokenVectors
from xlnet_tf.inference.explaining import Explainer, Explanations
from xlnet_tf.inference.filling import Candidate, Filler
from xlnet_tf.inference.generation import Generator
from xlnet_tf.inference.preprocessing import preprocess
from xlnet_tf.inference.scoring import Score, Scorer
from xlnet_tf.inference.texts import checked
from xlnet_tf.model.backbone import XLNet
from xlnet_tf.outputs import Output
from xlnet_tf.runs import exporting
from xlnet_tf.serving import export, protocol
from xlnet_tf.serving.core import ChunkedCore
from xlnet_tf.serving.predictions import Predictions, typed_labels
from xlnet_tf.startup import quiet_tensorflow
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.keras_model import XLNetWithHead
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.qa.task import QuestionAnswering
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.training.evaluator import checked_finite
from xlnet_tf.weights import folder, past, saving

T = TypeVar("T")
Path = str | os.PathLike

_MOST_PADDED_BYTES = 2**22
_EVALUATE = Schema({"": [*declared(TableOptions), *declared(JobOptions, "eval_batch_size")]})


def _is_data(value: Any) -> bool:
    """Whether it is a table or the path of one, and not a list of texts."""
    if isinstance(value, str):  # a bare text is a mistake, even if a folder happens to have its name
        return bool(os.path.splitext(value)[1]) and (files.is_remote(value) or os.path.isfile(value))
    return isinstance(value, os.PathLike) or is_table(value)


def _calls(sizes: np.ndarray, most_rows: int | None) -> Iterator[slice]:
    """The rows for each call, from their texts' sizes. Outputs are padded to the longest, so it gets few others."""
    start = 0
    longest = 0
    for n, size in enumerate(sizes.tolist()):
        longest = max(longest, size)
        if n > start and (n - start == most_rows or (n - start + 1) * longest > _MOST_PADDED_BYTES):
            yield slice(start, n)
            start = n
            longest = size
    yield slice(start, None)


@contextlib.contextmanager
def _in_the_words_of_export() -> Iterator[None]:
    """`Model.export` takes the settings without their `export`, as in `force=`, so its refusals name them so too."""
    try:
        yield
    except XLNetError as error:
        names = re.compile(rf"\b({'|'.join(field_names(ExportConfig))})\b")

        def keyword(match: re.Match) -> str:
            return match[0].removeprefix("export_").removesuffix("_export")

        error.args = (names.sub(keyword, str(error)),)
        error.settings = tuple(names.sub(keyword, name) for name in error.settings)
        raise


def _from_files(contents: dict[str, bytes], precision: str) -> "Model":
    """Pickles name this function, so it stays here."""
    with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as home:
        for name, data in contents.items():
            files.write_bytes(os.path.join(home, os.path.basename(name)), data)
        return Model(registry.restore(folder.open_folder(home), precision=precision))


class Model:
    """What `load`, `fine_tune` and `pretrain` return: a backbone with its head and its tokenizer."""

    def __init__(self, task: Task) -> None:
        self.results: dict[str, Any] = {}  # the last evaluation, as in eval_results.json
        self.history: list[dict[str, Any]] = []  # the lines of train_log.jsonl
        self._task = task
        self._on_gpu = hardware.default_device_type() == "GPU"  # there, inference is compiled
        self._tools: dict[tuple, Any] = {}

    def __repr__(self) -> str:
        return f"<xlnet_tf.Model for {self.task}: {self.config.n_layer} layers of width {self.config.d_model}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles, and is copied, as the files of its model folder."""
        with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as home:
            saving.write(self._task, path := os.path.join(home, "model"))
            contents = {name: files.read_bytes(os.path.join(path, name)) for name in files.list_folder(path)}
        return (
            _from_files,
            (contents, self.backbone.dtype_policy.name),
            {"results": self.results, "history": self.history},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of model folder 1 has its judgement among its results."""
        vars(self).update(state)
        if not self._task.judgement.refusals:
            self._task.judgement = past.judgement_of_folder_1(self.results)

    @property
    def task(self) -> str:
        return self._task.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self._task.labels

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

    def _tool(self, kind: Callable[..., T], *arguments: Any) -> T:
        """Each holds traced functions, so it is made once."""
        if (kind, arguments) not in self._tools:
            self._tools[kind, arguments] = kind(self._task, *arguments)
        return self._tools[kind, arguments]

    def _texts(self, texts: Any) -> list[str]:
        if _is_data(texts):
            texts = evaluating.read_texts(self._task, as_input("the table", texts), TableOptions()).inputs["text"]
        return checked(texts)

    def predict(self, text: Any = None, *, batch_size: int | None = None, **inputs: Any) -> Predictions:
        """What the export's `serving_default` gives: an array for each output, with a row for each row.

        Give texts, each of the signature's inputs by name, or a table, which is read by the columns that the model was
        trained with. `batch_size` bounds the rows in one call, and changes no result. `.to_pandas()` makes a DataFrame.
        """
        require(batch_size is None or batch_size >= 1, f"`batch_size=` must be at least 1, not {batch_size}.")
        specs, index = self._task.inputs(), row_index(text)
        if _is_data(text) and not inputs:
            inputs = evaluating.read_inputs(self._task, as_input("the table", text), TableOptions())
        elif text is not None:
            inputs = {"text": text, **inputs}
        columns = protocol.checked_inputs(inputs, set(specs))
        arrays = protocol.as_arrays(columns, specs)

        def answers(rows: slice) -> dict[str, np.ndarray]:
            outputs = self._answer(**{name: tf.constant(x[rows], specs[name].dtype) for name, x in arrays.items()})
            return checked_finite({name: x.numpy() for name, x in outputs.items()})

        sizes = np.fromiter(map(len, arrays.get("text", arrays.get("context", ()))), int)
        found = Predictions(protocol.joined(map(answers, _calls(sizes, batch_size))))
        found.labels = self.labels
        found.index = None if index is None or len(index) != len(sizes) else index  # words were merged to sentences
        if self.task == "classification" and (kind := self._task.lineage.reading.label_type):
            found["label"] = typed_labels(found["label"], self.labels, kind)
        return found

    def explain(
        self, texts: Any, label: str | int | None = None, *, text_pair: Iterable[str] | None = None
    ) -> Explanations:
        """For each text, a score for each word: how much the log-odds of `label` fall when the word is left out.

        `label` is by default the most probable one. In regression, a score is the word's effect on the prediction.
        """
        explainer = self._tool(Explainer)
        inputs = {"text": texts} if text_pair is None else {"text": texts, "text_pair": text_pair}
        if _is_data(texts) and text_pair is None:
            inputs = evaluating.read_inputs(self._task, as_input("the table", texts), TableOptions())
        columns = protocol.checked_inputs({name: checked(x) for name, x in inputs.items()}, set(self._task.inputs()))
        rows = explainer.encode([columns[name] for name in self._task.inputs()])
        evaluator = self._tool(evaluating.local_evaluator, JobOptions.eval_batch_size)
        return Explanations(explainer.explain(evaluator, row, None if label is None else str(label)) for row in rows)

    def best_answers(
        self, question: Iterable[str], context: Iterable[str], *, n_best_size: int | None = None
    ) -> list[list[dict[str, Any]]]:
        """Each question's best answers, as in nbest_predictions.json: `text`, `probability`, `start` and `end`."""
        task = self._task
        require(
            isinstance(task, QuestionAnswering),
            f"Only a question-answering model has best answers. This one's task is {self.task}.",
        )
        require(n_best_size is None or n_best_size >= 1, f"`n_best_size=` must be at least 1, not {n_best_size}.")
        assert isinstance(task, QuestionAnswering)
        table = as_input("the questions", {"question": checked(question), "context": checked(context)})
        data = task.prepare(READERS[task.facts.reader](table, TableOptions(), Wanted(labelled=False)))
        return task.run(self._tool(evaluating.local_evaluator, 32), data, n_best_size).n_best

    def evaluate(self, data: Any, **settings: Any) -> dict[str, Any]:
        """Scores the model as `--do_eval` does, but tunes nothing. Enough unseen rows also judge it for `export`.

        `data` is as in `fine_tune`, or for a pretrained model as in `pretrain`. `settings` are `eval_batch_size`, and
        those that say how to read a table, such as `label_column`.
        """
        values = _EVALUATE.defaults | _EVALUATE.checked(settings)
        evaluator = self._tool(evaluating.local_evaluator, from_mapping(JobOptions, values).eval_batch_size)
        with quiet_tensorflow():
            if isinstance(self._task, Supervised):
                options = from_mapping(TableOptions, values)
                self.results = evaluating.scores(self._task, evaluator, as_input("data", data), options).results
            elif isinstance(self._task, Pretraining):
                with corpus_location("data", data, values["text_column"]) as location:
                    self.results = evaluating.evaluate_text(
                        self._task, evaluator, location, from_mapping(TextOptions, values)
                    )
            else:
                raise XLNetError("A backbone with no head cannot be evaluated. Fine-tune it first.")
        return self.results

    def preprocess(self, texts: Any, text_pair: Any = None) -> dict[str, tf.Tensor]:
        """`input_ids`, `segment_ids` and `padding_mask`, which `backbone` takes as one dict. It works in `tf.data`.

        Rows are cut to the model's length, closed by `<sep>` and `<cls>`, and padded on the left, so `<cls>` is last.
        """
        return preprocess(self._task, [texts] if text_pair is None else [texts, text_pair])

    def as_keras(self) -> keras.Model:
        """A Keras model with a copy of the weights, head included: from the dict of `preprocess` to the logits."""
        return XLNetWithHead.of(self._task)

    def embed(
        self,
        texts: Iterable[str],
        *,
        layer: int = EmbedOptions.layer,
        pooling: str | None = EmbedOptions.pooling,
        normalize: bool | None = EmbedOptions.normalize,
    ) -> np.ndarray:
        """A vector for each text, of any length. `layer` 0 is the embeddings; `pooling` is mean, max or cls.

        By default the vector is the mean, and is not normalized. A sentence-transformers model brings its own choices.
        """
        own = from_mapping(PoolingSettings, vars(self._task.settings))
        pooling = own.known_pooling() if pooling is None else pooling
        normalize = own.normalize if normalize is None else normalize
        vectors = self._tool(Embedder, layer, self._on_gpu).sentences(self._texts(texts), pooling)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if normalize else vectors

    def embed_tokens(self, texts: Iterable[str], *, layer: int = EmbedOptions.layer) -> list[TokenVectors]:
        """For each text, its pieces with their character offsets and their vectors."""
        return self._tool(Embedder, layer, self._on_gpu).tokens(self._texts(texts))

    def fill(
        self,
        text: str,
        *,
        top_k: int = FillOptions.top_k,
        beam_size: int | None = FillOptions.beam_size,
        max_pieces: int = FillOptions.max_pieces,
    ) -> list[Candidate]:
        """The likeliest ways to fill all of the text's `<mask>` blanks together, best first."""
        return self._tool(Filler).fill(text, top_k, beam_size, max_pieces)

    def score(
        self, texts: Iterable[str], *, orders: int = ScoreOptions.orders, seed: int = ScoreOptions.seed
    ) -> list[Score]:
        """Each text's likelihood: from left to right, or as the mean over `orders` sampled orders."""
        return self._tool(Scorer).score(self._texts(texts), orders, seed)

    def generate(
        self, prompts: Iterable[str], *, batch_size: int = GenerateOptions.batch_size, first: int = 0, **sampling: Any
    ) -> list[str]:
        """What follows each prompt, without the prompt.

        `sampling` is any of max_new_tokens, temperature (0 is greedy), top_k, top_p, repetition_penalty, seed, filler
        and mode. In mode "frozen" the prompt is read once and cached; in "exact" all is read again for each token.
        A prompt's random numbers depend on the seed and on its number, which counts from `first`.
        """
        require(batch_size >= 1, f"batch_size must be at least 1, not {batch_size}.", "batch_size")
        settings, prompts = Sampling.of(sampling), self._texts(prompts)
        generator, texts = self._tool(Generator, self._on_gpu), []
        for n in range(0, len(prompts), batch_size):
            texts += generator.complete(prompts[n : n + batch_size], settings, first + n)
        return texts

    def generate_stream(self, prompt: str, **sampling: Any) -> Iterator[str]:
        """As `generate`, for one prompt, a piece at a time."""
        generator = self._tool(Generator, self._on_gpu)
        return (piece for [piece] in generator.stream(checked([prompt]), Sampling.of(sampling)))

    def save(self, path: Path, format: str = "native", *, overwrite: bool = False) -> None:
        """Writes a model folder: ours, or with `format="huggingface"` one that transformers opens.

        Another model at that path is kept beside it, as `PATH.replaced-N`, unless `overwrite` is true.
        """
        require(format in ("native", "huggingface"), f"format must be native or huggingface, not {format!r}.", "format")
        outputs.check([Output("path", os.fspath(path), "replaced folder")], [])
        task = (
            exporting.without_a_loop(self._task, "the Hugging Face format") if format == "huggingface" else self._task
        )
        saving.save(task, path, format, keep_replaced=not overwrite)

    def export(
        self,
        export_dir: Path,
        *,
        format: str = ExportConfig.export_format,
        eval: Any = None,
        inputs: str = ExportConfig.export_inputs,
        xla: bool | None = ExportConfig.export_xla,
        device: str = ExportConfig.export_device,
        precision: str = ExportConfig.export_precision,
        tokens: bool = ExportConfig.export_tokens,
        long_documents: bool | None = ExportConfig.export_long_documents,
        force: bool = ExportConfig.force_export,
    ) -> str:
        """Writes the next numbered version under `export_dir`, and returns its path.

        Args:
            format: saved_model, onnx or litert.
            eval: labelled data, on which the export is scored beside the model. Both go into `results`.
            device: the server's, cpu or gpu. By default only an export for a GPU is compiled.
            precision: float32 or float16; bfloat16 in a SavedModel, or int8 in the other formats.
            tokens: whether a SavedModel has the signatures `tokens` and `tokenize`.
            long_documents: embed the whole of a long text, as `embed` does. That is the default, unless the
                version in service cuts texts.
            force: publish even a version that would break the clients of the one before, that was judged to have
                learned nothing, or that scores clearly below its baseline or its float32 model.
        """
        with _in_the_words_of_export(), quiet_tensorflow():
            config = ExportConfig(
                export_format=format,
                export_inputs=inputs,
                export_xla=xla,
                export_device=device,
                export_precision=precision,
                export_tokens=tokens,
                export_long_documents=long_documents,
                force_export=force,
            )
            return self._export(os.fspath(export_dir), config, eval)

    def _export(self, export_dir: str, config: ExportConfig, data: Any) -> str:
        outputs.check([Output("export_dir", export_dir, "folder")], [])
        task = self._task if self.backbone.compute_dtype == "float32" else export.plain_copy(self._task)
        shown = display.for_python(True)
        if data is None:
            return exporting.publish(task, export_dir, config, self.results, shown).path
        if not isinstance(task, Supervised):
            raise XLNetError("Only the export of a fine-tuned model can be scored.")
        evaluator = evaluating.local_evaluator(task, JobOptions.eval_batch_size)
        scores = evaluating.scores(task, evaluator, as_input("eval", data), TableOptions())
        self._task.judgement = task.judgement  # which may be a copy's
        path, self.results = exporting.publish(
            task, export_dir, config, scores.results, shown, scores, scores.data.records
        )
        return path
