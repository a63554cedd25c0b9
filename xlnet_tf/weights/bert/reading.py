"""A BERT, DistilBERT or XLM-RoBERTa model in a Hugging Face folder, perhaps with sentence-transformers' files."""

import hashlib
import logging
import os
import re
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.config import XLNetConfig
from xlnet_tf.config.inference import POOLINGS
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.weights import hub, huggingface
from xlnet_tf.weights.bert import vocabulary
from xlnet_tf.weights.bert.vocabulary import WHAT_WORKS, VocabularyFiles
from xlnet_tf.weights.source import Reader

log = logging.getLogger(__name__)

_MODEL_TYPES = ("bert", "distilbert", "xlm-roberta")
_CARD = "README.md"
_MODULES = "modules.json"
_POOLING = "1_Pooling/config.json"
_SENTENCE_SETTINGS = "sentence_bert_config.json"
_ACTIVATIONS = {"relu": "relu"} | dict.fromkeys(("gelu", *huggingface.TANH_GELUS), "gelu")
_DISTILBERT_KEYS = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}
# From any of the family's names for a weight to BERT's.
_RENAMES = {
    r"^(bert|distilbert|roberta)\.": "",
    r"^(encoder|transformer)\.layer\.": "layer.",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"attention\.q_lin": "attention.self.query",
    r"attention\.k_lin": "attention.self.key",
    r"attention\.v_lin": "attention.self.value",
    r"attention\.out_lin": "attention.output.dense",
    r"sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    r"output_layer_norm": "output.LayerNorm",
}


def is_encoder(folder: str, origin: str) -> bool:
    """Whether a Hugging Face folder holds an encoder, or an XLNet. Any other architecture is refused."""
    values = files.read_json_if_any(os.path.join(folder, hub.CONFIG))
    kind = values.get("model_type") or ("bert" if "type_vocab_size" in values else "xlnet")  # early uploads do not say
    require(
        kind in ("xlnet", *_MODEL_TYPES),
        f"{origin} is a model of type {kind!r}, which cannot become an XLNet. {WHAT_WORKS}",
    )
    return kind != "xlnet"


def download(name: str, folder: str) -> "BertEncoder":
    """The weights come last, once nothing else can refuse the encoder."""
    hub.fetch(name, *vocabulary.FILES)
    for filename in (*vocabulary.SETTINGS_FILES, _CARD):
        hub.fetch(name, filename)
    if hub.fetch(name, _MODULES):
        hub.fetch(name, _POOLING)
        hub.fetch(name, _SENTENCE_SETTINGS)
    encoder = BertEncoder(folder, origin=name, name=name)
    hub.fetch_weights(name)
    return encoder


def _in_berts_words(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


class BertEncoder:
    """`origin` is what the user called it. `name` is what the converted model records, so it holds no local path."""

    def __init__(self, folder: str, origin: str, name: str) -> None:
        self.folder = folder
        self.origin = origin
        given = self._json(hub.CONFIG)
        values = {_DISTILBERT_KEYS.get(key, key): value for key, value in given.items() if value is not None}
        self._refuse_variants(values)
        self.epsilon: float = values.get("layer_norm_eps", 1e-12)
        is_roberta = values.get("model_type") == "xlm-roberta"
        self.first_position: int = values.get("pad_token_id", 1) + 1 if is_roberta else 0
        self.max_length: int = min(values.get("max_position_embeddings", 512) - self.first_position, 512)
        self.config = self._config(values, name)
        lower_case = bool(self._json(_SENTENCE_SETTINGS).get("do_lower_case"))
        self.vocabulary = VocabularyFiles(folder, origin, lower_case, values.get("tokenizer_class"))
        self.pooling = self._pooling()
        self._tensors: dict[str, Reader] | None = None

    def _json(self, name: str) -> dict[str, Any]:
        return files.read_json_if_any(os.path.join(self.folder, name))

    def _refuse_variants(self, values: dict[str, Any]) -> None:
        positions = values.get("position_embedding_type", "absolute")
        activation = values.get("hidden_act", "gelu")
        differences = {
            f"{positions} positions": positions != "absolute",
            f"the activation {activation}": activation not in _ACTIVATIONS,
            "left-to-right attention": values.get("is_decoder"),
            "code of its own": "AutoModel" in values.get("auto_map", ()),
        }
        for difference, holds in differences.items():
            require(not holds, f"{self.origin} has {difference}, so it cannot become an XLNet. {WHAT_WORKS}")

    def _config(self, values: dict[str, Any], name: str) -> XLNetConfig:
        try:
            return XLNetConfig(
                n_token=values["vocab_size"],
                n_layer=values["num_hidden_layers"],
                d_model=values["hidden_size"],
                n_head=values["num_attention_heads"],
                d_head=values["hidden_size"] // values["num_attention_heads"],
                d_inner=values["intermediate_size"],
                ff_activation=_ACTIVATIONS[values.get("hidden_act", "gelu")],
                converted_from=name,
                source_license=self._license(),
            )
        except KeyError as error:
            raise XLNetError(f"The config.json of {self.origin} lacks {error}.") from None
        except (XLNetError, TypeError, ZeroDivisionError) as error:
            raise XLNetError(f"The config.json of {self.origin}: {error}") from None

    def _license(self) -> str:
        """From the front matter of its model card. Empty if that states none."""
        path = os.path.join(self.folder, _CARD)
        card = files.read_bytes(path).decode("utf-8-sig", "replace") if files.gfile.exists(path) else ""
        front_matter = re.match(r"\s*---\s(.*?)\n---", card, re.DOTALL)
        stated = front_matter and re.search(r"""^license:[\s\-\["']*(\w[\w.+-]*)(?!\S*:)""", front_matter[1], re.M)
        return stated[1] if stated else ""

    def _pooling(self) -> PoolingSettings:
        """How a sentence-transformers model makes one vector of a text."""
        path = os.path.join(self.folder, _MODULES)
        if not files.gfile.exists(path):
            return PoolingSettings()
        modules = re.findall(r'"type"\s*:\s*"[\w.]*?(\w+)"', files.read_bytes(path).decode(errors="replace"))
        pooling = self._json(_POOLING)
        modes = [re.sub("^pooling_mode_|_tokens?$", "", key) for key, value in pooling.items() if value is True]
        modes = [mode for mode in modes if mode != "include_prompt"]
        mode = str(pooling.get("pooling_mode") or " and ".join(modes) or "mean")
        lost = [f"{name} module" for name in modules if name not in ("Transformer", "Pooling", "Normalize")]
        if mode not in POOLINGS:
            lost.append(f"{mode} pooling")
        if lost:
            log.warning(f"XLNet has no place for the {listing(lost)} of {self.origin}, so `embed` gives other vectors.")
        return PoolingSettings(pooling=mode if mode in POOLINGS else "mean", normalize="Normalize" in modules)

    def checksum(self) -> str:
        """Of the files that decide the converted weights and vocabulary."""
        settings = (hub.CONFIG, *vocabulary.SETTINGS_FILES, _SENTENCE_SETTINGS)
        paths = [os.path.join(self.folder, name) for name in settings]
        total = hashlib.sha256()
        for path in filter(files.gfile.exists, [*paths, self.vocabulary.path, huggingface.weights_path(self.folder)]):
            with files.open_binary(path) as file:
                total.update(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
        return total.hexdigest()

    @property
    def tensors(self) -> dict[str, Reader]:
        """Under BERT's names."""
        if self._tensors is None:
            stored = huggingface.read_tensors(self.folder)
            self._tensors = {_in_berts_words(name): read for name, read in stored.items()}
            extra = f"layer.{self.config.n_layer}.output.dense.weight"
            require(extra not in self._tensors, f"{self.origin} has more layers than its config.json says.")
        return self._tensors

    def weight(self, name: str, *shape: int) -> np.ndarray:
        """-1 in `shape` is any size."""
        require(name in self.tensors, f"{self.origin} lacks the weight {name}. Is its config.json its own?")
        value = self.tensors[name]()
        fits = value.ndim == len(shape) and all(
            size in (-1, actual) for size, actual in zip(shape, value.shape, strict=True)
        )
        require(fits, f"{self.origin}: {name} has shape {value.shape}, where its config.json needs {shape}.")
        return value.astype(np.float32, copy=False)

    def heads(self) -> list[str]:
        """What it holds beside the embeddings and the layers."""
        return sorted({name.partition(".")[0] for name in self.tensors} - {"embeddings", "layer"})
