"""`xlnet-tf serve`."""

import contextlib
import logging
import os
import shlex
import shutil
import signal
import threading

from xlnet_tf import files
from xlnet_tf.cli.flags import Flags
from xlnet_tf.errors import require
from xlnet_tf.serving import deployment
from xlnet_tf.serving.repository import require_versions
from xlnet_tf.serving.server import Server

log = logging.getLogger(__name__)

_EVERY_INTERFACE = ("0.0.0.0", "::", "[::]")


def _official_command(program: str, flags: Flags) -> list[str]:
    base = flags.export_dir if files.is_remote(flags.export_dir) else os.path.abspath(flags.export_dir)
    command = [program, f"--model_name={flags.model_name}", f"--model_base_path={base}", f"--port={flags.port}"]
    return [*command, f"--rest_api_port={flags.rest_port}", *deployment.SERVER_FLAGS, deployment.XLA_FLAGS["cpu"]]


def run(flags: Flags) -> None:
    require(flags.export_dir, "Name the export: xlnet-tf serve EXPORT_DIR")
    require(0 < flags.max_request_mb < 2048, "--max_request_mb must be above 0 and below 2048.")
    require_versions(flags.export_dir)
    if not flags.builtin:
        program = shutil.which("tensorflow_model_server")
        if program and flags.host in _EVERY_INTERFACE:
            command = _official_command(program, flags)
            log.info(f"Starting {shlex.join(command)}")
            os.execv(program, command)
        reason = "listens on every interface, which takes --host=0.0.0.0" if program else "is not on the PATH"
        log.info(f"Starting the built-in server, meant for development. (tensorflow_model_server {reason}.)")
    limit = int(flags.max_request_mb * 2**20)
    with Server(flags.export_dir, flags.model_name, flags.host, flags.port, flags.rest_port, limit) as server:
        stopped = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopped.set())
        log.info(
            f"Serving version {server.models.version} of {flags.export_dir}: gRPC at {flags.host}:{server.port}, "
            f"REST at http://{flags.host}:{server.rest_port}/v1/models/{flags.model_name}. Ctrl-C stops it."
        )
        with contextlib.suppress(KeyboardInterrupt):
            stopped.wait()
