"""The newest version of an export, loaded into a Session as TF Serving loads it."""

import logging
import os
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  (registers the SentencePiece ops)
from google.protobuf.message import DecodeError
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, prediction_log_pb2

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving.protocol import DEFAULT_SIGNATURE, MAX_ROWS

log = logging.getLogger(__name__)

WARM_UP = "assets.extra/tf_serving_warmup_requests"
DESCRIPTION = "assets.extra/model.json"
_MAX_WIDTH = 4096
_MAX_CELLS = 2**24


class BadRequest(XLNetError):
    pass


class NoSuchSignature(BadRequest):
    pass


class HarmfulRequest(BadRequest):
    """Where TF Serving merges requests, such a one hangs, fails the others, or ends the server."""


class NotFound(XLNetError):
    pass


def versions(export_dir: str) -> list[int]:
    return sorted(int(name) for name in files.list_folder(export_dir) if name.isascii() and name.isdigit())


class Servable:
    """One version. Its Session closes when the last request that holds it ends."""

    def __init__(self, folder: str, version: int = 0) -> None:
        self.version = version
        converted = {"model.onnx", "model.tflite"} & set(files.list_folder(folder))
        require(
            not converted, f"it holds {listing(converted)}, and only a SavedModel can be served. See its predict.py"
        )
        with tf.Graph().as_default() as graph:
            self._session = tf.compat.v1.Session(graph=graph)
            loaded = tf.compat.v1.saved_model.loader.load(self._session, ["serve"], folder)
        self.signatures = {name: x for name, x in loaded.signature_def.items() if not name.startswith("__")}

    def input_types(self, signature: str) -> dict[str, tf.DType]:
        if (signature or DEFAULT_SIGNATURE) not in self.signatures:
            raise NoSuchSignature(
                f"No signature {signature[:60]!r}. The model has: {listing(sorted(self.signatures))}."
            )
        return {
            name: tf.as_dtype(x.dtype) for name, x in self.signatures[signature or DEFAULT_SIGNATURE].inputs.items()
        }

    def check_names(self, signature: str, names: set[str]) -> None:
        if names != set(wanted := self.input_types(signature)):
            raise BadRequest(
                f"The inputs must be named {listing(sorted(wanted))}. Given: {listing(sorted(names)) or 'none'}."
            )

    def predict(self, signature: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.check_names(signature, set(inputs))
        definition = self.signatures[signature or DEFAULT_SIGNATURE]
        for name, value in inputs.items():
            if value.ndim != (rank := len(definition.inputs[name].tensor_shape.dim)):
                raise HarmfulRequest(f"{name} must have {rank} axes, with the batch first, and has {value.ndim}.")
            # A signature that flags long rows cuts them too, so fewer of them may be wider.
            most_width = _MAX_CELLS // max(len(value), 1) if "invalid" in definition.outputs else _MAX_WIDTH
            if len(value) > MAX_ROWS or max(value.shape[1:], default=0) > most_width:
                raise BadRequest(f"{name} has shape {value.shape}. The limit is {MAX_ROWS:,} rows of {most_width:,}.")
        if len({len(value) for value in inputs.values()}) > 1:
            raise BadRequest("All inputs must have the same number of rows.")
        feeds = {definition.inputs[name].name: value for name, value in inputs.items()}
        try:
            return self._session.run({name: output.name for name, output in definition.outputs.items()}, feeds)
        except tf.errors.InvalidArgumentError as error:
            raise BadRequest(error.message[-300:]) from None

    def warm_up(self, folder: str) -> None:
        if files.gfile.exists(path := os.path.join(folder, WARM_UP)):
            for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
                request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
                self.predict(
                    request.model_spec.signature_name, {k: tf.make_ndarray(v) for k, v in request.inputs.items()}
                )


def _reason(error: BaseException) -> str:
    """TensorFlow wraps the cause of a failed load in errors that say little."""
    while error.__context__:
        error = error.__context__
    return " ".join(str(getattr(error, "message", error)).split())[:300]


def _state(folder: str) -> list[Any]:
    paths = sorted(os.path.join(home, name) for home, _, names in files.gfile.walk(folder) for name in names)
    return [(path, (stat := files.gfile.stat(path)).length, stat.mtime_nsec) for path in paths]


class Repository:
    def __init__(self, export_dir: str, name: str) -> None:
        self.export_dir, self.name = export_dir, name
        self._failed: dict[int, list[Any]] = {}  # the state of each one's files at the time
        require_versions(export_dir)
        if not (servable := self._newest_good(None)):
            raise XLNetError(f"No version in {export_dir} loads.")
        self._current = servable

    @property
    def version(self) -> int:
        return self._current.version

    def _newest_good(self, current: Servable | None) -> Servable | None:
        for version in reversed(versions(self.export_dir)):
            if current and version == current.version:
                break
            folder = os.path.join(self.export_dir, str(version))
            # One that failed may have been half copied, so it is tried again once its files have changed.
            if (state := _state(folder)) == self._failed.get(version):
                continue
            try:
                servable = Servable(folder, version)
                servable.warm_up(folder)
                return servable
            except (tf.errors.OpError, OSError, RuntimeError, ValueError, DecodeError) as error:
                self._failed[version] = state
                log.warning(f"{folder} does not load, so it is skipped until its files change: {_reason(error)}")
        return current

    def refresh(self) -> None:
        """The old version answers until the new one is loaded and warm."""
        servable = self._newest_good(self._current)
        if servable and servable is not self._current:
            self._current = servable
            log.info(f"Now serving version {servable.version}.")

    def find(self, name: str, version: int | None) -> Servable:
        current = self._current
        if not name:
            raise BadRequest("The request names no model.")
        if name != self.name or version not in (None, current.version):
            asked = name[:60] if version is None else f"{name[:60]}, version {version}"
            raise NotFound(f"No model {asked}. This server has {self.name}, version {current.version}.")
        return current

    def status(self, name: str, version: int | None) -> get_model_status_pb2.GetModelStatusResponse:
        reply = get_model_status_pb2.GetModelStatusResponse()
        reply.model_version_status.add(version=self.find(name, version).version, state="AVAILABLE").status.SetInParent()
        return reply

    def metadata(self, name: str, version: int | None) -> get_model_metadata_pb2.GetModelMetadataResponse:
        servable, reply = self.find(name, version), get_model_metadata_pb2.GetModelMetadataResponse()
        reply.model_spec.name, reply.model_spec.version.value = name, servable.version
        reply.metadata["signature_def"].Pack(get_model_metadata_pb2.SignatureDefMap(signature_def=servable.signatures))
        return reply


def require_versions(export_dir: str) -> None:
    is_version = files.gfile.exists(os.path.join(export_dir, "saved_model.pb"))
    hint = "Name the folder above it." if is_version else "Write one with `export_dir=`."
    require(versions(export_dir), f"{export_dir} holds no numbered SavedModel. {hint}")
