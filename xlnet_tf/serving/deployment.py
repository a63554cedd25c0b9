"""What a deployment needs beside the numbered versions: TF Serving's configs, a Compose file and a card."""

import json
import logging
import os
import re
import shlex
import zlib
from typing import Any

from xlnet_tf import files, templating
from xlnet_tf.config import ExportConfig
from xlnet_tf.config.inference import ClientOptions
from xlnet_tf.errors import XLNetError
from xlnet_tf.serving.protocol import DEFAULT_MODEL, DEFAULT_SIGNATURE, GRPC_PORT, MAX_ROWS, REST_PORT
from xlnet_tf.serving.repository import versions

log = logging.getLogger(__name__)

IMAGE = "tensorflow/serving:2.20.0"
# Either flag turns XLA on for both kinds of device.
XLA_FLAGS = {"cpu": "--xla_cpu_compilation_enabled=true", "gpu": "--xla_gpu_compilation_enabled=true"}
# There is no --enable_batching. A server that merges requests fails those of different widths unless it pads them, and
# one that pads them dies of a request of the wrong rank.
SERVER_FLAGS = (
    f"--rest_api_timeout_in_ms={ClientOptions.timeout * 1000:.0f}",  # its own default is half our client's
    "--grpc_max_threads=256",  # its own default is 4 for each CPU, and it refuses the calls beyond those
)
_BATCHING = "batching.config"
# The CRC-32 of each compose.yaml and batching.config that an earlier release wrote. Those turned padding on.
_RELEASED_FILES = {0x6B87048B, 0x6F098774, 0x1F974AD4, 0x9CB42F07, 0xA414FA53, 0xAF4C008C, 0xDF79522E, 0xF2B01FAD}
_RELEASED_FILES |= {0xEED952A1, 0xD44135AD}
_CARDS = ("README.md", "MODEL_CARD.md")  # the second, where the first is the user's own
_HOME = f"/models/{DEFAULT_MODEL}"

_MODELS = f"""\
model_config_list {{
  config {{
    name: "{DEFAULT_MODEL}"
    base_path: "{_HOME}"
    model_platform: "tensorflow"
  }}
}}
"""
_GPU_RESERVATION = """\
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
"""


def _batching(device: str) -> str:
    """max_batch_size also limits one request. A large batch is safe, since the export works through it in chunks."""
    # A GPU takes about as long for many rows as for one, so it is worth waiting longer for them.
    wait, queue = (5000, 64) if device == "gpu" else (2000, 16)
    return f"""\
# Only for a server with --enable_batching, and only if every input that clients send has one value a row.
# Never add pad_variable_length_inputs: with it, one malformed request ends the server.
max_batch_size {{ value: {MAX_ROWS} }}
batch_timeout_micros {{ value: {wait} }}
max_enqueued_batches {{ value: {queue} }}
num_batch_threads {{ value: 2 }}
"""


def _compose(device: str, xla: bool) -> str:
    flags = [f"--model_config_file={_HOME}/models.config", *SERVER_FLAGS]
    if xla:
        flags.append(XLA_FLAGS[device])
    command = "".join(f"      - {flag}\n" for flag in flags)
    # TensorFlow turns oneDNN on by itself only on some processors, though it is faster on the others too.
    environment = '    environment:\n      TF_ENABLE_ONEDNN_OPTS: "1"\n' if device == "cpu" else ""
    image, reservation = (f"{IMAGE}-gpu", _GPU_RESERVATION) if device == "gpu" else (IMAGE, "")
    return f"""\
services:
  {DEFAULT_MODEL}:
    image: {image}
    command:
{command}    ports:
      - "127.0.0.1:{GRPC_PORT}:{GRPC_PORT}"
      - "127.0.0.1:{REST_PORT}:{REST_PORT}"
    volumes:
      - .:{_HOME}:ro
    restart: unless-stopped
{environment}{reservation}"""


def _server_files(device: str, xla: bool) -> dict[str, str]:
    return {"models.config": _MODELS, _BATCHING: _batching(device), "compose.yaml": _compose(device, xla)}


def _is_unedited(content: bytes) -> bool:
    """Whether a server's file is as this release or an earlier one wrote it."""
    for device in XLA_FLAGS:
        for xla in (False, True):
            if content.decode(errors="replace") in _server_files(device, xla).values():
                return True
    return zlib.crc32(content) in _RELEASED_FILES


def _warn_of_edited_file(path: str, content: bytes, missing_flag: str | None) -> None:
    advice = []
    if re.search(rb"(?m)^\s*pad_variable_length_inputs\s*:\s*true", content):
        advice.append("Remove pad_variable_length_inputs from it, or one malformed request can end the server.")
    if re.search(rb"--enable_batching(?!=false)", content):
        advice.append("It turns batching on, which is not safe for every client: see docs/serving.md.")
    if missing_flag:
        advice.append(f"Add {missing_flag} to it.")
    if advice:
        log.warning(f"{path} has your changes, so it was left. {' '.join(advice)}")


def _write_server_files(export_dir: str, config: ExportConfig) -> None:
    """They follow the newest version, unless the user has changed them."""
    compose = os.path.join(export_dir, "compose.yaml")
    before = files.read_bytes(compose) if files.gfile.exists(compose) else b""
    had_xla = any(flag.encode() in before for flag in XLA_FLAGS.values())  # an older version may still need it
    for name, text in _server_files(config.export_device, config.compiled or had_xla).items():
        path = os.path.join(export_dir, name)
        if not files.gfile.exists(path) or _is_unedited(content := files.read_bytes(path)):
            files.write_text(path, text)
            continue
        lacks_xla = path == compose and config.compiled and not had_xla
        _warn_of_edited_file(path, content, XLA_FLAGS[config.export_device] if lacks_xla else None)


def _card(
    version: int, task: dict[str, Any], functions: dict[str, Any], example: dict[str, Any], config: ExportConfig
) -> str:
    def shown(tensors: dict[str, Any]) -> str:
        shapes = {name: ", ".join(["batch", *(str(n or "n") for n in x.shape[1:])]) for name, x in tensors.items()}
        return ", ".join(f"`{name}` {tensors[name].dtype.name}[{shapes[name]}]" for name in sorted(tensors))

    def inputs(function: Any) -> dict[str, Any]:
        positional, named = function.structured_input_signature
        return {spec.name: spec for spec in positional} | named

    url = f"http://localhost:{REST_PORT}/v1/models/{DEFAULT_MODEL}:predict"
    arguments = ", ".join(f"{name}=tf.constant({value!r})" for name, value in example.items())
    return templating.render(
        "card.md",
        purpose="embeddings" if "embedding" in next(iter(functions.values())).structured_outputs else task["name"],
        version=version,
        signatures=[(name, shown(inputs(x)), shown(x.structured_outputs)) for name, x in functions.items()],
        labels=json.dumps(task["labels"], ensure_ascii=False) if task.get("labels") else "",
        curl=f"curl {url} -d {shlex.quote(json.dumps({'inputs': example}))}",
        call=f'print(model.signatures["{DEFAULT_SIGNATURE}"]({arguments}))',
        converted_from=task["converted_from"],
        source_license=task["source_license"],
        config=config,
        xla_flag=XLA_FLAGS[config.export_device],
    )


def card_path(export_dir: str) -> str:
    """The first of its names that no file of the user's has."""
    for path in (os.path.join(export_dir, name) for name in _CARDS):
        if not files.gfile.exists(path) or files.read_bytes(path).startswith(b"# XLNet for "):
            return path
    raise XLNetError(f"{export_dir} has files of your own named {' and '.join(_CARDS)}. Choose another `export_dir=`.")


def own_files(export_dir: str) -> list[str]:
    names = [*map(str, versions(export_dir)), *_server_files("cpu", xla=False)]
    return [card_path(export_dir), *(os.path.join(export_dir, name) for name in names)]


def last_version(export_dir: str) -> int:
    """The number on the card, which outlasts a version that was deleted to roll back."""
    paths = filter(files.gfile.exists, (os.path.join(export_dir, name) for name in _CARDS))
    found = (re.match(rb"# XLNet for \w+, version (\d+)", files.read_bytes(path)) for path in paths)
    return max((int(match[1]) for match in found if match), default=0)


def write(
    export_dir: str,
    version: int,
    task: dict[str, Any],
    functions: dict[str, Any],
    example: dict[str, Any],
    config: ExportConfig,
) -> None:
    if config.export_format == "saved_model":
        _write_server_files(export_dir, config)
    elif files.gfile.exists(os.path.join(export_dir, "models.config")):
        log.warning(f"TF Serving cannot load version {version}. Keep each format in an `export_dir=` of its own.")
    files.write_text(card_path(export_dir), _card(version, task, functions, example, config))
