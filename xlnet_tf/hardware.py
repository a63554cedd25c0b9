"""What this machine computes on, and the precision that suits it."""

import contextlib
import functools
import logging
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from xlnet_tf import cuda
from xlnet_tf.config import PRECISIONS
from xlnet_tf.errors import listing, require

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable)
HOST = "/device:CPU:0"
_CPU_INFO = pathlib.Path("/proc/cpuinfo")
_LEAST_WIDTH_FOR_BFLOAT16 = 256  # in a narrower model, the casts cost most of what the products save


def default_device_type() -> str:
    """Where TensorFlow puts a model that is made outside any strategy."""
    return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"


def repays_compiling(device_type: str) -> bool:
    """With oneDNN, a CPU's ordinary kernels train as fast as XLA's, in less memory, and take batches of any shape."""
    return device_type != "CPU" or not _pywrap_util_port.IsMklEnabled()


@functools.cache
def warn_of_gpu_trouble() -> None:
    if not tf.config.list_physical_devices("GPU") and cuda.expects_gpu():
        log.warning(
            f"There is an NVIDIA driver, but TensorFlow finds no GPU, and will use the CPU. {cuda.why_no_gpu()}"
        )
    built_for = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    newest = max((int(name.rpartition("_")[2].rstrip("af")) // 10 for name in built_for), default=None)
    major, minor = max(compute_capabilities())
    if newest and major > newest:
        log.warning(
            f"This TensorFlow has no kernels for a GPU of compute capability {major}.{minor}. The driver compiles them "
            "at the first step, which can take half an hour, and may fail with CUDA_ERROR_INVALID_PTX. "
            "docs/devices.md says what to do."
        )


def compute_capabilities() -> list[tuple[int, int]]:
    """Of the GPUs in use."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [found.get("compute_capability", (0, 0)) for found in details] or [(0, 0)]


def choose_precision(precision: str, device_type: str) -> str:
    """Settles `auto`: bfloat16 on a TPU and from Ampere on, float16 on Volta and Turing, and otherwise float32."""
    require(precision in PRECISIONS, f"precision must be one of {listing(PRECISIONS)}, not {precision!r}.")
    capability = min(compute_capabilities()) if device_type == "GPU" else (0, 0)
    has_bfloat16 = device_type == "TPU" or capability >= (8, 0)
    if precision == "auto":
        if has_bfloat16:
            return "mixed_bfloat16"
        return "mixed_float16" if capability >= (7, 0) else "float32"
    if precision == "mixed_bfloat16" and device_type == "GPU" and not has_bfloat16:
        log.warning("This GPU has no bfloat16 arithmetic, so it will be slow. The precision `auto` picks a fast one.")
    return precision


def cpu_has_bfloat16() -> bool:
    """Whether TensorFlow multiplies in it with this processor's own instructions. Imitated, it is far slower."""
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    return _pywrap_util_port.IsMklEnabled() and ("avx512_bf16" in flags or "amx_bf16" in flags)


def training_precision(device_type: str, d_model: int, xla: bool) -> str:
    """What a training step computes in by default. XLA's products on a CPU are float32 in any case."""
    is_faster = device_type == "CPU" and not xla and d_model >= _LEAST_WIDTH_FOR_BFLOAT16 and cpu_has_bfloat16()
    return "mixed_bfloat16" if is_faster else "float32"


@contextlib.contextmanager
def exact_products() -> Iterator[None]:
    """Keeps a GPU from rounding the inputs of float32 products to TF32, which may swap two near-equal scores."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def gpu_memory() -> int:
    """Returns the bytes that the smallest GPU has, or may use if a limit was set. 0 where that is not known."""
    sizes = cuda.memory_sizes()
    for gpu in tf.config.get_visible_devices("GPU"):
        parts = tf.config.get_logical_device_configuration(gpu) or ()
        sizes += [int(part.memory_limit * 2**20) for part in parts if part.memory_limit]
    return min(sizes, default=0)


def _placed(device: str | None, function: F) -> F:
    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        with tf.device(device):
            return function(*arguments, **keywords)

    return cast(F, run)


def on_host(function: F) -> F:
    """For work on text. Left to itself, TensorFlow would move it to a GPU and back between each two string ops."""
    return _placed(HOST, function)


def on_any_device(function: F) -> F:
    """For the model, where it is called from inside `on_host`."""
    return _placed(None, function)
