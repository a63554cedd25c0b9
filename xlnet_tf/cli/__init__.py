"""The command line: the only package that sees a flag, prints or exits."""

import contextlib
import errno
import gc
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator

import xlnet_tf
from xlnet_tf.cli import console
from xlnet_tf.cli.commands import COMMANDS
from xlnet_tf.errors import XLNetError, listing, require

log = logging.getLogger(__name__)

OUT_OF_MEMORY = (
    "Out of memory. To train the same model in less, raise --accumulation_steps, add --recompute, or use "
    "--precision=mixed_bfloat16 or mixed_float16. Otherwise lower the batch size or the length."
)


def main(command: str | None = None) -> None:
    """`command` is fixed for the three scripts, and otherwise the first argument."""
    program = os.path.basename(sys.argv[0]) if command else None
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:], program))


def run(arguments: list[str], program: str | None = None) -> int:
    """Returns the exit status."""
    console.show_messages()
    try:
        execute(arguments, program)
    except KeyboardInterrupt as stop:
        log.warning(str(stop) or "Stopped.")
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        log.error(message)
        return 1
    return 0


def execute(arguments: list[str], program: str | None = None) -> None:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        return print(xlnet_tf.__version__)
    if name in ("--help", "-h", "help"):
        lines = [f"  {name:<10}{command.summary[0].upper()}{command.summary[1:]}" for name, command in COMMANDS.items()]
        return print(
            "\n".join(["xlnet-tf COMMAND [flags]", "", *lines, "", "xlnet-tf COMMAND --help lists its flags."])
        )
    require(name in COMMANDS, f"Unknown command {name!r}. The commands are: {listing(COMMANDS, 20)}.")
    command = COMMANDS[name]
    if {"--help", "-h", "--helpfull", "--helpshort"} & set(rest):
        return print(command.help(program or f"xlnet-tf {name}"))
    flags = command.parse(rest)
    for flag in command.retired:
        if flag.name in flags.given:
            log.info(f"--{flag.name} has no effect: {flag.help}.")
    start_tensorflow()
    module, _, function = command.module.partition(":")
    getattr(importlib.import_module(f"xlnet_tf.cli.{module}"), function or "run")(flags)


def explain(error: Exception) -> str | None:
    """A short message for what the user or the machine caused. None for a fault of ours, which keeps its traceback."""
    if isinstance(error, XLNetError):
        return str(error)
    text = str(getattr(error, "message", error)).strip()
    if "No space left" in text or "quota exceeded" in text or getattr(error, "errno", 0) == errno.ENOSPC:
        return "The disk is full. Checkpoints already written are unharmed: free some space, and run the same command."
    kind = type(error).__name__  # by name, since TensorFlow may not be loaded
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else text
    if isinstance(error, MemoryError) or kind == "ResourceExhaustedError" or "Out of memory" in text:
        return OUT_OF_MEMORY
    if "File system scheme" in text:
        return f"{text}. This TensorFlow cannot reach such paths: see docs/devices.md."
    if not type(error).__module__.startswith("tensorflow"):
        return None
    if os.environ.get("TF_CONFIG") and ("ollective" in text or kind in ("UnavailableError", "DeadlineExceededError")):
        return "Another worker has stopped, or cannot be reached. Start all of them again to resume."
    if kind in ("PermissionDeniedError", "FailedPreconditionError", "NotFoundError") and "\n" not in text:
        return text
    return None


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """TensorFlow's libraries write there as they load, before any setting can reach them."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """TensorFlow's import leaves very many objects and little garbage. Each collection would visit them all."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def start_tensorflow() -> None:
    """Imports it quietly, unless TF_CPP_MIN_LOG_LEVEL asks for its messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with _held_stderr(), _uncollected() if "tensorflow" not in sys.modules else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
