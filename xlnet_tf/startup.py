"""Importing and using TensorFlow without its chatter. TF_CPP_MIN_LOG_LEVEL=0 brings that back."""

import contextlib
import importlib
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Iterator

LOGGERS = ("tensorflow", "absl")
_HOLDER = """
import os
held = b""
while b"\\0" not in held and (more := os.read(0, 65536)):
    held += more
os.write(2, b"" if b"\\0" in held else held)
"""


def is_quiet() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """TensorFlow's libraries write there as they load, before any setting can reach them.

    Another process holds what they write, and shows it if this one dies: a native abort runs none of our code.
    """
    holder = subprocess.Popen([sys.executable, "-IS", "-c", _HOLDER], stdin=subprocess.PIPE, bufsize=0)
    assert holder.stdin is not None
    original = os.dup(2)
    os.dup2(holder.stdin.fileno(), 2)
    try:
        yield
        os.write(2, b"\0")
    finally:
        os.dup2(original, 2)
        os.close(original)
        holder.stdin.close()
        holder.wait()


def prefer_onednn() -> None:
    """TensorFlow turns it on only for some x86 processors, though it is faster on the others too."""
    if platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def load_triton_first() -> None:
    """PyTorch's CUDA build brings Triton. Loaded after TensorFlow, it mixes up their two LLVMs, and crashes."""
    if "tensorflow" not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")


def import_tensorflow() -> None:
    """A program that has imported it already keeps its own settings."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if is_quiet():
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with _held_stderr() if is_quiet() else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Drops its Python warnings, such as those about tracing, and leaves the caller's logging as it was."""
    root, loggers = logging.getLogger(), [logging.getLogger(name) for name in LOGGERS]
    # absl gives the root logger a handler if it finds none. This one prints what Python would print without any.
    stand_in = None if root.handlers else logging.lastResort

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or not is_quiet()

    with contextlib.ExitStack() as stack:
        if stand_in:
            root.addHandler(stand_in)
            stack.callback(root.removeHandler, stand_in)
        for logger in loggers:
            logger.addFilter(is_wanted)
            stack.callback(logger.removeFilter, is_wanted)
        yield
