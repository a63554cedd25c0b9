"""What a deployment needs beside the numbered versions: TF Serving's configs, a Compose file and a card."""

import json
import os
import re
import shlex
from typing import Any

from xlnet_tf import files
from xlnet_tf.serving.protocol import DEFAULT_MODEL, DEFAULT_SIGNATURE, GRPC_PORT, REST_PORT

IMAGE = "tensorflow/serving:2.20.0"
XLA_FLAG = "--xla_cpu_compilation_enabled=true"
BATCHING = "batching.config"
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
# max_batch_size also limits one request. A large batch is safe, since the export works through it in chunks.
_BATCHING = """\
max_batch_size { value: 1024 }
batch_timeout_micros { value: 2000 }
max_enqueued_batches { value: 16 }
num_batch_threads { value: 2 }
pad_variable_length_inputs: true
"""


def _compose(xla: bool) -> str:
    flags = [f"--model_config_file={_HOME}/models.config", "--enable_batching=true"]
    flags += [f"--batching_parameters_file={_HOME}/{BATCHING}", *[XLA_FLAG] * xla]
    command = "".join(f"      - {flag}\n" for flag in flags)
    return f"""\
services:
  {DEFAULT_MODEL}:
    image: {IMAGE}
    command:
{command}    ports:
      - "127.0.0.1:{GRPC_PORT}:{GRPC_PORT}"
      - "127.0.0.1:{REST_PORT}:{REST_PORT}"
    volumes:
      - .:{_HOME}:ro
    restart: unless-stopped
"""


def _card(version: int, task: dict[str, Any], functions: dict[str, Any], example: dict[str, Any], xla: bool) -> str:
    def shown(tensors: dict[str, Any]) -> str:
        shapes = {name: ", ".join(["batch", *(str(n or "n") for n in x.shape[1:])]) for name, x in tensors.items()}
        return ", ".join(f"`{name}` {tensors[name].dtype.name}[{shapes[name]}]" for name in sorted(tensors))

    def inputs(function: Any) -> dict[str, Any]:
        positional, named = function.structured_input_signature
        return {spec.name: spec for spec in positional} | named

    rows = (
        f"| `{name}` | {shown(inputs(function))} | {shown(function.structured_outputs)} |"
        for name, function in functions.items()
    )
    url = f"http://localhost:{REST_PORT}/v1/models/{DEFAULT_MODEL}:predict"
    purpose = "embeddings" if task["name"] in ("pretraining", "encoder") else task["name"]
    lines = [
        f"# XLNet for {purpose}, version {version}",
        "",
        "| Signature | Takes | Returns |",
        "|---|---|---|",
        *rows,
    ]
    if task.get("labels"):
        # Indented JSON, so that no label can act as Markdown or HTML.
        lines += [
            "",
            "The labels, in the order of the logits:",
            "",
            "    " + json.dumps(task["labels"], ensure_ascii=False),
        ]
    lines += [
        "",
        f"In this folder, run `docker compose up` or `xlnet-tf serve .`, and then call `{DEFAULT_SIGNATURE}`:",
    ]
    lines += ["", f"    curl {url} -d {shlex.quote(json.dumps({'inputs': example}))}"]
    arguments = ", ".join(f"{name}=tf.constant({value!r})" for name, value in example.items())
    program = [
        "import tensorflow as tf",
        *["import tensorflow_text  # registers the tokenizer's ops"] * ("tokenize" in functions),
        f'model = tf.saved_model.load("{version}")',
        f'print(model.signatures["{DEFAULT_SIGNATURE}"]({arguments}))',
    ]
    lines += ["", "Or from Python, in this folder:", "", *(f"    {line}" for line in program)]
    if xla:
        lines += ["", f"This version is compiled. TF Serving needs `{XLA_FLAG}`, or every call fails."]
    return "\n".join(lines) + "\n"


def last_version(export_dir: str) -> int:
    """The number on the card, which outlasts a version that was deleted to roll back."""
    paths = filter(files.gfile.exists, (os.path.join(export_dir, name) for name in _CARDS))
    found = (re.match(rb"# XLNet for \w+, version (\d+)", files.read_bytes(path)) for path in paths)
    return max((int(match[1]) for match in found if match), default=0)


def write(
    export_dir: str, version: int, task: dict[str, Any], functions: dict[str, Any], example: dict[str, Any], xla: bool
) -> None:
    """The card follows the newest version. The others are written only where the user has not changed them."""
    compose = os.path.join(export_dir, "compose.yaml")
    if files.gfile.exists(compose) and xla and files.read_bytes(compose) == _compose(False).encode():
        files.remove(compose)
    for name, text in {"models.config": _MODELS, BATCHING: _BATCHING, "compose.yaml": _compose(xla)}.items():
        if not files.gfile.exists(os.path.join(export_dir, name)):
            files.write_text(os.path.join(export_dir, name), text)
    card = os.path.join(export_dir, _CARDS[0])
    if files.gfile.exists(card) and not files.read_bytes(card).startswith(b"# XLNet for "):
        card = os.path.join(export_dir, _CARDS[1])
    files.write_text(card, _card(version, task, functions, example, xla))
