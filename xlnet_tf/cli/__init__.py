"""The command line: the only package that sees a flag or exits."""

import dataclasses
import errno
import gc
import logging
import os
import pkgutil
import sys

import xlnet_tf
from xlnet_tf import startup
from xlnet_tf.cli import console
from xlnet_tf.cli.commands import COMMANDS
from xlnet_tf.cli.flags import Command, Flags, UnknownFlag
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
        return print(command.help(program or f"xlnet-tf {name}", full="--helpfull" in rest))
    flags = _parse(command, rest)
    start_tensorflow()
    pkgutil.resolve_name(f"xlnet_tf.cli.{command.function}")(flags)


def _parse(command: Command, arguments: list[str]) -> Flags:
    try:
        return command.parse(arguments)
    except UnknownFlag:
        if not (name := command.parse(arguments, known_only=True).given.get("task_type")):
            raise
        # A task may declare settings in its own file, which only TensorFlow's import can reach.
        start_tensorflow()
        from xlnet_tf.tasks.registry import TASKS

        if name not in TASKS:
            raise
        return dataclasses.replace(command, schema=command.schema.with_task(TASKS[name].Settings)).parse(arguments)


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


def start_tensorflow() -> None:
    """Imports it quietly, unless TF_CPP_MIN_LOG_LEVEL asks for its messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" not in sys.modules:
        # The import leaves very many objects and little garbage. Each collection would visit them all.
        gc.disable()
        startup.import_tensorflow()
        gc.freeze()
        gc.enable()
    if startup.is_quiet():
        for name in startup.LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)
