"""Writing a task as a numbered version: a SavedModel that stock TF Serving can run, or an ONNX or LiteRT file."""

import dataclasses
import errno
import functools
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from xlnet_tf import files
from xlnet_tf.config import ExportConfig
from xlnet_tf.config.model import provenance
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.hardware import exact_products, on_any_device, on_host
from xlnet_tf.serving import checks, deployment, endpoints, gate, protocol
from xlnet_tf.serving.checks import sample_inputs
from xlnet_tf.serving.core import ChunkedCore, guarded
from xlnet_tf.serving.formats import FORMATS, standalone
from xlnet_tf.serving.formats.common import Runner, one_pass
from xlnet_tf.serving.repository import DESCRIPTION, WARM_UP, Servable, versions
from xlnet_tf.tasks.base import TEXTS, TOKENS, Core, Embeds, PoolsTexts, Signature, Task, Tensors, reach, rebuilt
from xlnet_tf.text import layout
from xlnet_tf.weights import saving
from xlnet_tf.weights.folder import VOCABULARY

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Task)
Request = tuple[str, dict[str, np.ndarray]]


class ExportScores(NamedTuple):
    """How an export in another format or precision scores, as its own runtime computes it."""

    results: Mapping[str, Any] = MappingProxyType({})
    is_below_float32: bool = False  # clearly, and by enough to matter


class Evidence(NamedTuple):
    """A model's scores, which its export records, and what a converted export can be compared with it by."""

    results: Mapping[str, Any] = MappingProxyType({})
    texts: Mapping[str, Sequence[Any]] = MappingProxyType({})  # some of the user's, as `serving_default` takes them
    score: Callable[[Runner], ExportScores] | None = None


class Published(NamedTuple):
    path: str
    results: dict[str, Any]


def plain_copy(task: T, dtype: str = "float32") -> T:
    """The same model outside any strategy, under this Keras dtype policy."""
    copy = rebuilt(task, dtype)
    saving.copy_weights(copy, task)
    return copy


def _label_names(labels: Sequence[str]) -> Signature:
    """TF Serving hands out no assets, so this is how a client learns the order of a version's labels."""

    @on_host
    def label_names(index: tf.Tensor) -> Tensors:
        is_known = (index >= 0) & (index < len(labels))
        return {"label": tf.gather([*labels, ""], tf.where(is_known, index, len(labels)))}

    return Signature(label_names, {"index": tf.TensorSpec([None], tf.int32)})


def _embed(task: PoolsTexts, core: Core) -> Signature:
    @on_host
    def embed(text: tf.Tensor) -> Tensors:
        row = task.encode({"text": text})
        return on_any_device(core)(layout.pad(row)) | {"truncated": row.truncated}

    return Signature(embed, {"text": TEXTS})


def signatures(task: Task, core: Core, config: ExportConfig, in_chunks: bool = False) -> dict[str, Signature]:
    """`in_chunks` is for an export. It bounds the memory of `embed`, as `core` does that of the others."""
    tokens = Signature(lambda **batch: guarded(task, core, batch), TOKENS)
    if not config.takes_text:
        return {"serving_default": tokens, "tokens": tokens}
    offered = task.signatures(core) | {"tokens": tokens}
    if not config.export_tokens:
        del offered["tokens"], offered["tokenize"]
    if isinstance(task, PoolsTexts) and task.inputs().keys() == {"text"}:
        # It is never compiled, which would double the shapes to warm up.
        chunked = ChunkedCore(task, device=config.export_device, function=task.embedding)
        offered["embed"] = _embed(task, chunked if in_chunks else task.embedding)
    if task.labels:
        offered[protocol.LABEL_NAMES] = _label_names(task.labels)
    return offered


def traced(signature: Signature) -> Any:
    specs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in signature.inputs.items()}
    return tf.function(signature.function, autograph=False).get_concrete_function(**specs)


def _write_warm_up(folder: str, requests: list[Request]) -> None:
    os.makedirs(os.path.dirname(os.path.join(folder, WARM_UP)))
    with tf.io.TFRecordWriter(os.path.join(folder, WARM_UP)) as writer:
        for name, inputs in requests:
            record = prediction_log_pb2.PredictionLog()
            record.predict_log.request.model_spec.signature_name = name
            for key, value in inputs.items():
                record.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(record.SerializeToString())


def _description(task: Task, config: ExportConfig, results: Mapping[str, Any]) -> dict[str, Any]:
    settings = dataclasses.asdict(task.settings)
    tokenizer = task.optional_tokenizer
    return {
        "format_version": 1,
        "format": config.export_format,
        "precision": config.export_precision,
        "task": task.name,
        "labels": settings.pop("labels", ()),
        "score": gate.recorded_score(results),
        "settings": settings,
        "long_documents": bool(task.long_documents or config.export_long_documents),
        "tokenizer": tokenizer.settings | tokenizer.layout if tokenizer else {},
    } | (provenance(task.config) if task.config.converted_from else {})


def load_tokens(folder: str, config: ExportConfig) -> Runner:
    """The `tokens` signature of a local export that has one."""
    if converter := FORMATS.get(config.export_format):
        return converter.load(os.path.join(folder, converter.FILE))
    return functools.partial(Servable(folder).predict, "tokens")


def _write_converted(task: Task, folder: str, config: ExportConfig) -> dict[str, Any]:
    converter = FORMATS[config.export_format]
    os.makedirs(folder)
    converter.write(task, os.path.join(folder, converter.FILE), config.export_precision)
    if task.optional_tokenizer:
        files.write_bytes(os.path.join(folder, VOCABULARY), task.tokenizer.proto)
        shutil.copyfile(standalone.__file__, os.path.join(folder, "predict.py"))
    return {"tokens": one_pass(task).get_concrete_function()}


def _for_long_documents(task: Task) -> Task:
    if not isinstance(task, Embeds):
        raise XLNetError(f"`export_long_documents=True` is for models that embed texts, not for {task.name}.")
    return task.for_long_documents()


def _write_saved_model(model: Task, folder: str, config: ExportConfig) -> dict[str, Any]:
    text = config.takes_text
    task = model if config.export_precision == "float32" else plain_copy(model, config.export_precision)
    if config.export_long_documents:
        task = _for_long_documents(task)
    # Only the backing variables are tracked. With a Keras model in it, an export fails in the C++ loader.
    root = tf.__internal__.tracking.AutoTrackable()
    root.variables = root.trainable_variables = [weight.value for weight in task.weights.values()]
    if text:
        root.tokenizer = task.tokenizer.op
    endpoints.attach(root, task, text)
    with task.backbone.stored_positions(reach(task), may_change=True) as root.positions:
        core = ChunkedCore(task, config.compiled, config.export_device)
        offered = signatures(task, core, config, in_chunks=True)
        functions = {name: traced(signature) for name, signature in offered.items()}
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, folder, functions, options)
    requests = [(name, sample_inputs(task, signature.inputs)) for name, signature in offered.items()]
    servable = Servable(folder)
    in_memory = signatures(task, task.outputs, config)
    for name, inputs in requests:
        with exact_products():  # each of the two may be on either device
            wanted = in_memory[name].function(**tf.nest.map_structure(tf.constant, inputs))
            checks.require_same(servable.predict(name, inputs), wanted, name, config.is_converted)
    shapes = core.buckets.shapes(task.max_length) if config.compiled and config.export_tokens else []
    if config.compiled and not shapes:
        log.warning("With `export_tokens=False` there is no warm-up for each shape, so its first request compiles it.")
    _write_warm_up(folder, requests + [("tokens", sample_inputs(task, TOKENS, *shape)) for shape in shapes])
    return functions


def check(task: Task, config: ExportConfig) -> None:
    """Refuses, before any training, an export that could not be written."""
    if config.export_long_documents:
        _for_long_documents(task)
    if converter := FORMATS.get(form := config.export_format):
        what = "`long_documents=True`" if task.long_documents else f"the task {task.name}"
        require(
            task.facts.is_one_pass and not task.long_documents,
            f'`export_format="{form}"` does not go with {what}, which needs a loop.',
        )
        converter.require_packages()


def _judge_conversion(task: Task, folder: str, config: ExportConfig, evidence: Evidence) -> ExportScores:
    """Compares an export in another format or precision with the float32 model. Returns its scores."""
    if config.export_tokens:
        run = load_tokens(folder, config)
    else:  # the same weights in the same precision, as the export has no such signature
        rounded = one_pass(plain_copy(task, config.export_precision))

        def run(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: x.numpy() for name, x in rounded(**batch).items()}

    checks.require_near(run, task, evidence.texts, is_rounded=config.export_precision != "float32")
    return evidence.score(run) if evidence.score else ExportScores()


def export(task: Task, export_dir: str, config: ExportConfig, evidence: Evidence = Evidence()) -> Published:  # noqa: B008
    """Writes the next version under `export_dir`. The task must be float32, on one device."""
    check(task, config)
    results = dict(evidence.results)
    gate.check(task, export_dir, config)
    if config.export_long_documents is None and isinstance(task, Embeds) and config.export_format == "saved_model":
        config = dataclasses.replace(config, export_long_documents=not gate.cuts_long_texts(export_dir))
    converter = FORMATS.get(config.export_format)
    version = max([*versions(export_dir), deployment.last_version(export_dir)]) + 1
    path = os.path.join(export_dir, str(version))
    try:
        with files.publishing(path, last=converter.FILE if converter else "saved_model.pb", replace=False) as staged:
            functions = (_write_converted if converter else _write_saved_model)(task, staged, config)
            gate.refuse(gate.lost_signatures(functions, export_dir, config), config)
            if config.is_converted:
                scores = _judge_conversion(task, staged, config, evidence)
                results |= scores.results
                gate.refuse([gate.BELOW_FLOAT32] if scores.is_below_float32 else [], config)
            files.write_json(os.path.join(staged, DESCRIPTION), _description(task, config, results))
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise XLNetError(f"Another export took {path} meanwhile. Export again.") from None
        raise
    example = sample_inputs(task, task.inputs() if config.takes_text else TOKENS, rows=1)
    example = {name: protocol.readable(value).tolist() for name, value in example.items()}
    deployment.write(export_dir, version, saving.describe(task) | provenance(task.config), functions, example, config)
    size = sum(
        files.gfile.stat(os.path.join(home, x)).length for home, _, names in files.gfile.walk(path) for x in names
    )
    log.info(f"Exported {path} ({size / 1e6:,.1f} MB){'' if results else ', marked as unscored'}.")
    return Published(path, results)
