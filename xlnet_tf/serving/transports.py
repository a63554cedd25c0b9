"""The two ways to reach TF Serving, gRPC and REST, behind the same three calls."""

import urllib.parse
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc
import numpy as np
import requests
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from xlnet_tf.serving import protocol

Arrays = dict[str, np.ndarray]
Specs = dict[str, tf.TensorSpec]


class Unavailable(Exception):
    """The call is worth another try."""

    def __init__(self, is_busy: bool = False) -> None:
        super().__init__()
        self.is_busy = is_busy


class Late(Exception):
    pass


class Refused(Exception):
    pass


class NotServed(Refused):
    """The server has no such model, or no such version of it."""


class Signature(NamedTuple):
    inputs: Specs
    outputs: Specs


class Metadata(NamedTuple):
    version: int
    signatures: dict[str, Signature]


def _specs(tensors: dict[str, Any]) -> Specs:
    specs = {}
    for name, tensor in sorted(tensors.items()):
        shape = tensor.get("tensor_shape", {})
        sizes = [int(axis.get("size", 0)) for axis in shape.get("dim", [])]
        known = None if shape.get("unknown_rank") else [None if size < 0 else size for size in sizes]
        specs[name] = tf.TensorSpec(known, protocol.DATA_TYPES.Value(tensor["dtype"]))
    return specs


def _metadata(version: int, definitions: dict[str, Any]) -> Metadata:
    """From the signatures as JSON. Those that start with `__` are TensorFlow's own."""
    signatures = {}
    for name, definition in sorted(definitions.items()):
        if not name.startswith("__"):
            signatures[name] = Signature(_specs(definition["inputs"]), _specs(definition["outputs"]))
    return Metadata(version, signatures)


class Grpc:
    def __init__(self, address: str, model: str) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.initial_reconnect_backoff_ms", 200)]
        self.connection = grpc.insecure_channel(address, [*options, ("grpc.max_reconnect_backoff_ms", 1000)])
        self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.connection)
        self._model = model

    def _spec(self, version: int | None) -> dict[str, Any]:
        return {"name": self._model} | ({} if version is None else {"version": {"value": version}})

    def _call(self, method: Callable, request: Any, seconds: float) -> Any:
        try:
            return method(request, timeout=seconds)
        except grpc.RpcError as error:
            code = error.code()
            details = error.details() or ""
            if code == grpc.StatusCode.UNAVAILABLE:
                raise Unavailable(is_busy="queue" in details) from None
            # A server that has run out of threads gives the same code as one that finds a request too large.
            if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" not in details:
                raise Unavailable(is_busy=True) from None
            if code == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise Late from None
            raise (NotServed if code == grpc.StatusCode.NOT_FOUND else Refused)(details) from None

    def status(self, version: int | None, seconds: float) -> list[dict[str, Any]]:
        method = model_service_pb2_grpc.ModelServiceStub(self.connection).GetModelStatus
        reply = self._call(method, get_model_status_pb2.GetModelStatusRequest(model_spec=self._spec(version)), seconds)
        return json_format.MessageToDict(reply, preserving_proto_field_name=True)["model_version_status"]

    def metadata(self, version: int | None, seconds: float) -> Metadata:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=self._spec(version), metadata_field=["signature_def"]
        )
        reply = self._call(self._predictions.GetModelMetadata, request, seconds)
        packed = get_model_metadata_pb2.SignatureDefMap.FromString(reply.metadata["signature_def"].value)
        definitions = json_format.MessageToDict(packed, preserving_proto_field_name=True)["signature_def"]
        return _metadata(reply.model_spec.version.value, definitions)

    def predict(self, model: Metadata, signature: str, inputs: Arrays, seconds: float) -> Arrays:
        request = predict_pb2.PredictRequest(model_spec=self._spec(model.version) | {"signature_name": signature})
        for name, value in inputs.items():
            request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
        outputs = self._call(self._predictions.Predict, request, seconds).outputs
        return {name: tf.make_ndarray(value) for name, value in outputs.items()}


class Rest:
    def __init__(self, address: str, model: str) -> None:
        self.connection = requests.Session()
        self._url = f"{address.rstrip('/')}/v1/models/{urllib.parse.quote(model, safe='')}"

    def _call(self, version: int | None, route: str, seconds: float, key: str, body: Any = None) -> dict[str, Any]:
        """Returns the reply's JSON object, which must have this key."""
        url = self._url + ("" if version is None else f"/versions/{version}") + route
        try:
            reply = self.connection.request("POST" if body else "GET", url, json=body, timeout=seconds)
        except requests.Timeout:
            raise Late from None
        except requests.RequestException:
            raise Unavailable from None
        if reply.status_code in (429, 502, 503):
            raise Unavailable(is_busy=reply.status_code == 429 or "queue" in reply.text)
        try:
            content = reply.json()
            if reply.ok and key in content:
                return content
            raise (NotServed if reply.status_code == 404 else Refused)(content["error"])
        except (ValueError, KeyError, TypeError):
            raise Refused(f"its reply (HTTP {reply.status_code}) is not TF Serving's") from None

    def status(self, version: int | None, seconds: float) -> list[dict[str, Any]]:
        return self._call(version, "", seconds, "model_version_status")["model_version_status"]

    def metadata(self, version: int | None, seconds: float) -> Metadata:
        reply = self._call(version, "/metadata", seconds, "metadata")
        return _metadata(int(reply["model_spec"]["version"]), reply["metadata"]["signature_def"]["signature_def"])

    def predict(self, model: Metadata, signature: str, inputs: Arrays, seconds: float) -> Arrays:
        columns = {name: protocol.readable(values).tolist() for name, values in inputs.items()}
        body = {"signature_name": signature, "inputs": columns}
        outputs = self._call(model.version, ":predict", seconds, "outputs", body)["outputs"]
        specs = model.signatures[signature].outputs
        outputs = outputs if len(specs) > 1 else dict.fromkeys(specs, outputs)  # a single output loses its name
        return {name: protocol.from_json(outputs[name], spec.dtype) for name, spec in specs.items()}
