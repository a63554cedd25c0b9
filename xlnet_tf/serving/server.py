"""A small server for development, which speaks TF Serving's predict, status and metadata over gRPC and REST.

It refuses what TF Serving refuses, and also what would hurt TF Serving, so that a client can be rehearsed on it.
"""

import concurrent.futures
import contextlib
import json
import logging
import math
import re
import socket
import threading
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, predict_pb2
from werkzeug import exceptions, serving
from werkzeug.wrappers import Request, Response

from xlnet_tf.config.inference import ServerOptions
from xlnet_tf.errors import XLNetError
from xlnet_tf.serving import protocol
from xlnet_tf.serving.repository import BadRequest, HarmfulRequest, NoSuchSignature, NotFound, Repository, Servable

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = int(ServerOptions.max_request_mb * 2**20)
_RUNNING = 4  # requests in the model at once, which bounds its memory
_GRPC_CODES: dict[type, Any] = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    NoSuchSignature: grpc.StatusCode.FAILED_PRECONDITION,
}
_ROUTE = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d{1,18}))?(:predict|/metadata)?")


class _QuietHandler(serving.WSGIRequestHandler):
    timeout = 30  # seconds, so that a silent client cannot hold a thread

    def log(self, *_: Any) -> None: ...


def _columns_of(body: dict[str, Any], first_input: str) -> dict[str, Any]:
    """Returns a REST request's values by input. It may give rows, columns, or bare values for a single input."""
    values: Any = body.get("inputs", body.get("instances"))
    if "inputs" in body:
        return values if isinstance(values, dict) else {first_input: values}
    are_objects = isinstance(values, list) and values and isinstance(values[0], dict) and "b64" not in values[0]
    if not are_objects:
        return {first_input: values}
    if any(not isinstance(row, dict) or row.keys() != values[0].keys() for row in values):
        raise ValueError("all instances must have the same keys")
    return {key: [row[key] for row in values] for key in values[0]}


class Server(contextlib.ExitStack):
    """Serves while the context lasts. A port of 0 takes any free one."""

    def __init__(
        self,
        export_dir: str,
        name: str = protocol.DEFAULT_MODEL,
        host: str = ServerOptions.host,
        port: int = protocol.GRPC_PORT,
        rest_port: int = protocol.REST_PORT,
        max_request_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        super().__init__()
        self.models, self.max_request_bytes = Repository(export_dir, name), max_request_bytes
        self._running = threading.Semaphore(_RUNNING)
        options = [("grpc.max_receive_message_length", max_request_bytes), ("grpc.so_reuseport", 0)]
        rpc = grpc.server(concurrent.futures.ThreadPoolExecutor(8), self._rpc_handlers(), options=options)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = self.enter_context(socket.create_server((host, rest_port), family=family, backlog=128))
            self.port = rpc.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        except (OSError, RuntimeError, OverflowError):
            self.close()
            raise XLNetError(
                f"Cannot listen on {host}, ports {port} and {rest_port}. Is a server running there?"
            ) from None
        self.rest_port = listener.getsockname()[1]
        rest = serving.make_server(
            host, 0, self._rest, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
        )
        stopped = threading.Event()

        def watch() -> None:
            while not stopped.wait(1):
                with contextlib.suppress(tf.errors.OpError):  # a file may vanish while it is looked at
                    self.models.refresh()

        # Closing waits for these threads and for running requests: one that is inside TensorFlow when Python exits
        # aborts the process.
        for _ in range(_RUNNING):
            self.callback(self._running.acquire)
        rpc.start()
        for target in (rest.serve_forever, watch):
            (thread := threading.Thread(target=target, daemon=True)).start()
            self.callback(thread.join)
        for stop in (stopped.set, rest.shutdown, lambda: rpc.stop(5).wait()):
            self.callback(stop)

    def _answer(self, servable: Servable, signature: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name, values in inputs.items():
            if not values.size:
                raise HarmfulRequest(f"{name} is empty. Send at least one row, and one entry in each.")
        with self._running:
            return servable.predict(signature, inputs)

    def _warn_if_harmful(self, error: Exception) -> None:
        if isinstance(error, HarmfulRequest):
            log.warning(f"Refused a request that could hang or stop TF Serving if its batching were on: {error}")

    # gRPC

    def _rpc_handlers(self) -> list[Any]:
        def method(message: Any, answer: Callable) -> Any:
            def handle(data: bytes, context: Any) -> bytes:
                try:
                    request = message.FromString(data)
                    spec = request.model_spec
                    version = spec.version.value if spec.HasField("version") else None
                    return answer(request, spec.name, version).SerializeToString()
                except (XLNetError, DecodeError) as error:
                    self._warn_if_harmful(error)
                    return context.abort(_GRPC_CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error))

            return grpc.unary_unary_rpc_method_handler(handle)

        metadata = method(get_model_metadata_pb2.GetModelMetadataRequest, lambda _, *spec: self.models.metadata(*spec))
        status = method(get_model_status_pb2.GetModelStatusRequest, lambda _, *spec: self.models.status(*spec))
        services = {
            "PredictionService": {
                "Predict": method(predict_pb2.PredictRequest, self._rpc_predict),
                "GetModelMetadata": metadata,
            },
            "ModelService": {"GetModelStatus": status},
        }
        return [grpc.method_handlers_generic_handler(f"tensorflow.serving.{name}", x) for name, x in services.items()]

    def _rpc_predict(self, request: Any, name: str, version: int | None) -> Any:
        servable, signature = self.models.find(name, version), request.model_spec.signature_name
        servable.check_names(signature, set(request.inputs))
        inputs = {}
        for key, dtype in servable.input_types(signature).items():
            tensor = request.inputs[key]
            # A short proto can claim a huge shape, which its last value is then repeated to fill.
            sizes = [dim.size for dim in tensor.tensor_shape.dim]
            held = len(tensor.string_val) if dtype == tf.string else self.max_request_bytes // 4
            if tensor.dtype != dtype.as_datatype_enum:
                raise HarmfulRequest(f"{key} must be a tensor of {dtype.name}.")
            if min(sizes, default=0) < 0 or math.prod(sizes) > held:
                raise BadRequest(f"{key} must hold all the values that its shape claims.")
            try:
                inputs[key] = tf.make_ndarray(tensor)
            except ValueError as error:
                raise BadRequest(f"{key}: {error}") from None
        outputs = self._answer(servable, signature, inputs)
        if unknown := set(request.output_filter) - set(outputs):
            raise BadRequest(f"No output {sorted(unknown)}.")
        reply = predict_pb2.PredictResponse()
        reply.model_spec.name, reply.model_spec.version.value = name, servable.version
        reply.model_spec.signature_name = signature or protocol.DEFAULT_SIGNATURE
        for key in request.output_filter or outputs:
            reply.outputs[key].CopyFrom(protocol.to_reply_proto(outputs[key]))
        return reply

    # REST

    def _rest(self, environment: Any, start_response: Any) -> Any:
        request, status = Request(environment), 200
        request.max_content_length = self.max_request_bytes + 1
        try:
            reply = self._route(request)
        except XLNetError as error:
            self._warn_if_harmful(error)
            reply, status = {"error": str(error)}, 404 if isinstance(error, NotFound) else 400
        except exceptions.HTTPException as error:
            reply, status = {"error": error.description}, error.code or 400
        response = Response(
            json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n", status, mimetype="application/json"
        )
        return response(environment, start_response)

    def _route(self, request: Request) -> dict[str, Any]:
        route = _ROUTE.fullmatch(request.path)
        if not route or request.query_string or request.method != ("POST" if route[3] == ":predict" else "GET"):
            raise BadRequest("Use POST /v1/models/NAME:predict, GET /v1/models/NAME or GET /v1/models/NAME/metadata.")
        name, version = route[1], int(route[2]) if route[2] else None
        if route[3] == ":predict":
            if (request.content_length or 0) > self.max_request_bytes or len(
                request.get_data()
            ) > self.max_request_bytes:
                raise exceptions.RequestEntityTooLarge(f"A request may be {self.max_request_bytes:,} bytes at most.")
            return self._rest_predict(request.get_data(), name, version)
        message = self.models.metadata(name, version) if route[3] else self.models.status(name, version)
        reply = json_format.MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        reply.get("metadata", {}).get("signature_def", {}).pop("@type", None)
        return reply

    def _rest_predict(self, data: bytes, name: str, version: int | None) -> dict[str, Any]:
        servable = self.models.find(name, version)
        try:
            body = json.loads(data)
            json.dumps(body, ensure_ascii=False).encode()  # which refuses a lone surrogate, as TF Serving does
            if not isinstance(body, dict) or ("instances" in body) == ("inputs" in body):
                raise ValueError('the body must be an object with either "instances" or "inputs"')
            signature = str(body.get("signature_name", ""))
            types = servable.input_types(signature)
            columns = _columns_of(body, first_input=next(iter(types)))
            servable.check_names(signature, set(columns))
            inputs = {key: protocol.from_json(value, types[key]) for key, value in columns.items()}
        except (ValueError, TypeError, RecursionError, RuntimeError) as error:
            raise BadRequest(f"Malformed request: {error}") from None
        answer = self._answer(servable, signature, inputs)
        outputs = {key: protocol.readable(values).tolist() for key, values in sorted(answer.items())}
        if len(outputs) == 1:  # a single output loses its name
            return {"predictions" if "instances" in body else "outputs": next(iter(outputs.values()))}
        if "instances" in body:
            return {
                "predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
            }
        return {"outputs": outputs}
