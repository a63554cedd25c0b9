"""A client for TF Serving, and for `xlnet-tf serve`, over gRPC or REST."""

import contextlib
import functools
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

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

from xlnet_tf.config.inference import ClientOptions
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving import protocol

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


class _Unavailable(Exception):
    """Worth another try."""

    def __init__(self, is_busy: bool = False) -> None:
        super().__init__()
        self.is_busy = is_busy


class _Late(Exception):
    pass


class _Refused(Exception):
    def __init__(self, message: str, not_found: bool) -> None:
        super().__init__(message)
        self.not_found = not_found


class _Grpc:
    def __init__(self, address: str, model: str, version: int | None) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.initial_reconnect_backoff_ms", 200)]
        self.connection = grpc.insecure_channel(address, [*options, ("grpc.max_reconnect_backoff_ms", 1000)])
        self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.connection)
        self._spec = {"name": model} | ({} if version is None else {"version": {"value": version}})

    def _call(self, method: Callable, request: Any, seconds: float) -> Any:
        try:
            return method(request, timeout=seconds)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise _Unavailable(is_busy="queue" in error.details()) from None
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise _Late from None
            raise _Refused(error.details(), error.code() == grpc.StatusCode.NOT_FOUND) from None

    def status(self, seconds: float) -> dict[str, Any]:
        method = model_service_pb2_grpc.ModelServiceStub(self.connection).GetModelStatus
        reply = self._call(method, get_model_status_pb2.GetModelStatusRequest(model_spec=self._spec), seconds)
        return json_format.MessageToDict(reply, preserving_proto_field_name=True)

    def signatures(self, seconds: float) -> dict[str, Any]:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=self._spec, metadata_field=["signature_def"]
        )
        packed = self._call(self._predictions.GetModelMetadata, request, seconds).metadata["signature_def"]
        definitions = get_model_metadata_pb2.SignatureDefMap.FromString(packed.value)
        return json_format.MessageToDict(definitions, preserving_proto_field_name=True)["signature_def"]

    def predict(self, signature: str, inputs: Arrays, types: dict[str, tf.DType], seconds: float) -> Arrays:
        request = predict_pb2.PredictRequest(model_spec=self._spec | {"signature_name": signature})
        for name, value in inputs.items():
            request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
        outputs = self._call(self._predictions.Predict, request, seconds).outputs
        return {name: tf.make_ndarray(value) for name, value in outputs.items()}


class _Rest:
    def __init__(self, address: str, model: str, version: int | None) -> None:
        self.connection = requests.Session()
        self._url = f"{address.rstrip('/')}/v1/models/{urllib.parse.quote(model, safe='')}"
        self._url += "" if version is None else f"/versions/{version}"

    def _call(self, route: str, seconds: float, key: str, body: Any = None) -> Any:
        try:
            reply = self.connection.request("POST" if body else "GET", self._url + route, json=body, timeout=seconds)
        except requests.Timeout:
            raise _Late from None
        except requests.RequestException:
            raise _Unavailable from None
        if reply.status_code in (429, 502, 503):
            raise _Unavailable(is_busy=reply.status_code == 429 or "queue" in reply.text)
        try:
            content = reply.json()
            if reply.ok:
                return content[key]
            raise _Refused(content["error"], reply.status_code == 404)
        except (ValueError, KeyError, TypeError):
            raise _Refused(f"its reply (HTTP {reply.status_code}) is not TF Serving's", False) from None

    def status(self, seconds: float) -> dict[str, Any]:
        return {"model_version_status": self._call("", seconds, "model_version_status")}

    def signatures(self, seconds: float) -> dict[str, Any]:
        return self._call("/metadata", seconds, "metadata")["signature_def"]["signature_def"]

    def predict(self, signature: str, inputs: Arrays, types: dict[str, tf.DType], seconds: float) -> Arrays:
        body = {
            "signature_name": signature,
            "inputs": {name: protocol.readable(x).tolist() for name, x in inputs.items()},
        }
        outputs = self._call(":predict", seconds, "outputs", body)
        outputs = outputs if len(types) > 1 else dict.fromkeys(types, outputs)  # a single output loses its name
        return {name: protocol.from_json(outputs[name], dtype) for name, dtype in types.items()}


def _has_variable_width(tensor: dict[str, Any]) -> bool:
    axes = tensor.get("tensor_shape", {}).get("dim", [])
    return len(axes) > 1 and int(axes[1].get("size", 0)) == -1


def _not_zero_width(x: np.ndarray) -> np.ndarray:
    """TF Serving's batching cannot pad an empty tensor, and would fail every request that it merged with this one."""
    if x.ndim == 2 and not x.shape[1]:
        return np.full((len(x), 1), b"" if x.dtype == object else 0, x.dtype)
    return x


def _own_width(request: Arrays, reply: Arrays) -> int | None:
    """TF Serving's batching returns outputs as wide as the widest request that it merged."""
    for name in ("count", "length"):
        if name in reply:
            return int(reply[name].max(initial=0))
    return max((x.shape[1] for x in request.values() if x.ndim == 2), default=None)


class Client(contextlib.AbstractContextManager):
    """`address` is HOST:PORT for gRPC, or http://HOST:PORT for REST.

    `timeout` is the deadline in seconds for one batch, with its retries. An unreachable or busy server is tried again.
    """

    def __init__(
        self,
        address: str = ClientOptions.server,
        model: str = protocol.DEFAULT_MODEL,
        *,
        version: int | None = None,
        batch_size: int = ClientOptions.batch_size,
        timeout: float = ClientOptions.timeout,
        retries: int = ClientOptions.retries,
    ) -> None:
        require(
            batch_size >= 1 and timeout > 0 and retries >= 0,
            "batch_size and timeout must be above 0, and retries 0 or more.",
        )
        self.address, self.model = address, model
        self.batch_size, self.timeout, self.retries = batch_size, timeout, retries
        rest = address.startswith(("http://", "https://"))
        self._transport = (_Rest if rest else _Grpc)(address.removeprefix("grpc://"), model, version)
        self._signatures: dict[str, Any] | None = None
        self._variable: dict[str, list[str]] = {}  # each signature's outputs whose width depends on the request

    def close(self) -> None:
        self._transport.connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _retried(self, call: Callable[[float], T]) -> T:
        deadline, is_busy = time.monotonic() + self.timeout, False
        for attempt in range(self.retries + 1):
            pause = min(0.25 * 2 ** (attempt - 1), 4) if attempt else 0
            if time.monotonic() + pause >= deadline:
                break
            time.sleep(pause)
            try:
                return call(max(deadline - time.monotonic(), 0.001))
            except _Unavailable as error:
                is_busy = error.is_busy
            except _Late:
                raise XLNetError(
                    f"{self.address} did not answer in {self.timeout:g} s. Allow longer, or send less."
                ) from None
            except _Refused as error:
                problem = f"does not serve the model {self.model!r}" if error.not_found else "refused the request"
                raise XLNetError(f"{self.address} {problem}: {error}") from None
        require(not is_busy, f"{self.address} is overloaded: its queue is full. Send less at once, or try again later.")
        raise XLNetError(
            f"No server answers at {self.address}. Start one with `xlnet-tf serve EXPORT_DIR`. "
            f"gRPC is at HOST:{protocol.GRPC_PORT}, and REST at http://HOST:{protocol.REST_PORT}."
        )

    def status(self) -> dict[int, str]:
        """Each version's state, such as "AVAILABLE"."""
        return {
            int(x.get("version", 0)): x["state"] for x in self._retried(self._transport.status)["model_version_status"]
        }

    def metadata(self) -> dict[str, dict[str, dict[str, str]]]:
        """For each signature, the type of each of its `inputs` and `outputs`."""

        def types(tensors: dict[str, Any]) -> dict[str, str]:
            return {
                name: tf.as_dtype(protocol.DATA_TYPES.Value(x["dtype"])).name for name, x in sorted(tensors.items())
            }

        found = sorted(self._retried(self._transport.signatures).items())
        self._variable = {
            name: [output for output, tensor in x["outputs"].items() if _has_variable_width(tensor)]
            for name, x in found
        }
        self._signatures = {
            name: {side: types(x[side]) for side in ("inputs", "outputs")}
            for name, x in found
            if not name.startswith("__")
        }
        return self._signatures

    def _batches(self, signature: str, inputs: dict[str, Sequence[Any]]) -> Iterator[Arrays]:
        known = self._signatures or self.metadata()
        require(signature in known, f"The model has no signature {signature!r}. It has: {listing(known)}.")
        wanted, outputs = (
            {name: tf.as_dtype(x) for name, x in known[signature][side].items()} for side in ("inputs", "outputs")
        )
        columns = protocol.checked_inputs(inputs, set(wanted))
        for start in range(0, max(1, *map(len, columns.values())), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = {name: protocol.from_lists(x[rows], wanted[name], name, start) for name, x in columns.items()}
            batch = {name: _not_zero_width(x) for name, x in batch.items()}
            reply = self._retried(functools.partial(self._transport.predict, signature, batch, outputs))
            width = _own_width(batch, reply)
            yield reply | {name: reply[name][:, :width] for name in self._variable[signature] if reply[name].ndim > 1}

    def predict(
        self, text: Sequence[str] | None = None, *, signature: str = protocol.DEFAULT_SIGNATURE, **inputs: Sequence[Any]
    ) -> Arrays:
        """An array for each output, with a row for each row of the inputs."""
        parts = list(self._batches(signature, inputs if text is None else {"text": text, **inputs}))
        return protocol.joined(parts)
