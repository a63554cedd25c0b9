"""A client for TF Serving, and for `xlnet-tf serve`, over gRPC or REST."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from xlnet_tf.config.inference import ClientOptions
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.serving import protocol, transports
from xlnet_tf.serving.predictions import Predictions
from xlnet_tf.serving.transports import Arrays, Metadata, Specs

T = TypeVar("T")

_METADATA_SECONDS = 1.0  # for which the newest version is taken to be the same, to save a call before each prediction
_MOST_VERSIONS = 4  # that one prediction is begun on


class _VersionGone(XLNetError):
    pass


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


def _no_rows(outputs: Specs) -> Arrays:
    """Returns the answer to no rows. TF Serving's batching would hold such a request until another came."""
    answer = {}
    for name, spec in outputs.items():
        sizes = [size or 0 for size in spec.shape.as_list()[1:]] if spec.shape.rank else []
        answer[name] = np.zeros([0, *sizes], spec.dtype.as_numpy_dtype)
    return answer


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
        self.address = address
        self.model = model
        self.version = version
        self.batch_size = min(batch_size, protocol.MAX_ROWS)
        self.timeout = timeout
        self.retries = retries
        is_rest = address.startswith(("http://", "https://"))
        self._transport = (transports.Rest if is_rest else transports.Grpc)(address.removeprefix("grpc://"), model)
        self._served: Metadata | None = None
        self._asked_at = -math.inf
        self._labels: dict[int, tuple[str, ...]] = {}  # by version

    def close(self) -> None:
        self._transport.connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _retried(self, call: Callable[..., T], *arguments: Any) -> T:
        """Calls a transport with the arguments and with the seconds that are left."""
        deadline = time.monotonic() + self.timeout
        is_busy = False
        for attempt in range(self.retries + 1):
            pause = min(0.25 * 2 ** (attempt - 1), 4) if attempt else 0
            if time.monotonic() + pause >= deadline:
                break
            time.sleep(pause)
            try:
                return call(*arguments, max(deadline - time.monotonic(), 0.001))
            except transports.Unavailable as error:
                is_busy = error.is_busy
            except transports.Late:
                raise XLNetError(
                    f"{self.address} did not answer in {self.timeout:g} s. Allow longer, or send less."
                ) from None
            except transports.NotServed as error:
                raise _VersionGone(f"{self.address} does not serve the model {self.model!r}: {error}") from None
            except transports.Refused as error:
                raise XLNetError(f"{self.address} refused the request: {error}") from None
        require(not is_busy, f"{self.address} is overloaded. Send less at once, or try again later.")
        raise XLNetError(
            f"No server answers at {self.address}. Start one with `xlnet-tf serve EXPORT_DIR`. "
            f"gRPC is at HOST:{protocol.GRPC_PORT}, and REST at http://HOST:{protocol.REST_PORT}."
        )

    def _metadata(self, anew: bool) -> Metadata:
        if anew or self._served is None or time.monotonic() > self._asked_at + _METADATA_SECONDS:
            self._served = self._retried(self._transport.metadata, self.version)
            self._asked_at = time.monotonic()
        return self._served

    def status(self) -> dict[int, str]:
        """Each version's state, such as "AVAILABLE"."""
        versions = self._retried(self._transport.status, self.version)
        return {int(version.get("version", 0)): version["state"] for version in versions}

    def metadata(self) -> dict[str, dict[str, dict[str, str]]]:
        """For each signature, the type of each of its `inputs` and `outputs`."""

        def types(specs: Specs) -> dict[str, str]:
            return {name: spec.dtype.name for name, spec in specs.items()}

        signatures = self._metadata(anew=True).signatures
        return {name: {"inputs": types(x.inputs), "outputs": types(x.outputs)} for name, x in signatures.items()}

    def _batches(self, served: Metadata, signature: str, inputs: dict[str, list[Any]]) -> Iterator[Arrays]:
        """Yields one version's answers. It sends nothing that misfits the signature, which could end a server."""
        known = served.signatures
        require(signature in known, f"The model has no signature {signature!r}. It has: {listing(known)}.")
        wanted, outputs = known[signature]
        columns = protocol.checked_inputs(inputs, set(wanted))
        count = max(map(len, columns.values()))
        if not count:
            yield _no_rows(outputs)
        send = functools.partial(self._retried, self._transport.predict, served, signature)
        variable = [name for name, spec in outputs.items() if (spec.shape.rank or 0) > 1 and spec.shape[1] is None]
        for start in range(0, count, self.batch_size):
            rows = {name: values[start : start + self.batch_size] for name, values in columns.items()}
            batch = {name: _not_zero_width(x) for name, x in protocol.as_arrays(rows, wanted, start).items()}
            reply = send(batch)
            width = _own_width(batch, reply)
            yield reply | {name: reply[name][:, :width] for name in variable if reply[name].ndim > 1}

    def _predict_with(self, served: Metadata, signature: str, inputs: dict[str, list[Any]]) -> Predictions:
        answers = Predictions(protocol.joined(self._batches(served, signature, inputs)))
        answers.version = served.version
        if "probabilities" in answers and protocol.LABEL_NAMES in served.signatures:
            if served.version not in self._labels:
                places = list(range(answers["probabilities"].shape[1]))
                names = self._predict_with(served, protocol.LABEL_NAMES, {"index": places})["label"]
                self._labels[served.version] = tuple(names)
            answers.labels = self._labels[served.version]
        return answers

    def predict(
        self, text: Sequence[str] | None = None, *, signature: str = protocol.DEFAULT_SIGNATURE, **inputs: Sequence[Any]
    ) -> Predictions:
        """Returns an array for each output, with a row for each row of the inputs.

        One version answers all the rows: the result's `version`. If it is unloaded meanwhile, the next starts again.
        """
        given = inputs if text is None else {"text": text, **inputs}
        columns = {name: protocol.as_rows(values, name) for name, values in given.items()}  # a generator runs once
        for attempt in range(_MOST_VERSIONS - 1):
            served = self._metadata(anew=attempt > 0)
            with contextlib.suppress(_VersionGone):
                return self._predict_with(served, signature, columns)
        return self._predict_with(self._metadata(anew=True), signature, columns)
