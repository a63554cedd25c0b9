"""A BERT-family model in a Hugging Face folder, perhaps with sentence-transformers' files."""

import functools
import hashlib
import os
import re
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf import files
from xlnet_tf.config import XLNetConfig
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.weights import hub, huggingface
from xlnet_tf.weights.bert import sentence_model, vocabulary
from xlnet_tf.weights.bert.vocabulary import WHAT_WORKS, VocabularyFiles
from xlnet_tf.weights.source import Reader

# By the model's type, the tokenizer that it has unless it names another.
_TOKENIZERS = dict.fromkeys(("bert", "distilbert", "electra"), "Bert")
_TOKENIZERS |= {"mpnet": "MPNet", "camembert": "Camembert", "xlm-roberta": "XLMRoberta"}
_COUNT_POSITIONS_FROM_PADDING = ("mpnet", "camembert", "xlm-roberta")
_CARD = "README.md"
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
    r"^(bert|distilbert|electra|mpnet|roberta)\.": "",
    r"^(encoder|transformer)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"attention\.(q_lin|attn\.q)": "attention.self.query",
    r"attention\.(k_lin|attn\.k)": "attention.self.key",
    r"attention\.(v_lin|attn\.v)": "attention.self.value",
    r"attention\.(out_lin|attn\.o)": "attention.output.dense",
    r"sa_layer_norm|attention\.LayerNorm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    r"output_layer_norm": "output.LayerNorm",
}


def is_encoder(folder: str, origin: str) -> bool:
    """Whether a Hugging Face folder holds an encoder, or an XLNet. Any other architecture is refused."""
    values = files.read_json_if_any(os.path.join(folder, hub.CONFIG))
    kind = values.get("model_type") or ("bert" if "type_vocab_size" in values else "xlnet")  # early uploads do not say
    require(
        kind in ("xlnet", *_TOKENIZERS),
        f"{origin} is a model of type {kind!r}, which cannot become an XLNet. {WHAT_WORKS}",
    )
    return kind != "xlnet"


def download(repository: hub.Repository) -> "BertEncoder":
    """The weights come last, once nothing else can refuse the encoder."""
    repository.fetch(*vocabulary.FILES)
    for filename in (*vocabulary.SETTINGS_FILES, _CARD):
        repository.fetch(filename)
    sentence_model.download(repository)
    encoder = BertEncoder(repository.folder, origin=repository.location, name=repository.location)
    if sentence_model.MODULES in repository.unknown:
        encoder.pooling = sentence_model.unknown_pooling(encoder.origin, f"may have a {sentence_model.MODULES}")
    repository.fetch_weights()
    return encoder


def _in_berts_words(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


class Dense(NamedTuple):
    kernel: np.ndarray  # [inputs, outputs]
    bias: np.ndarray


class BertEncoder:
    """`origin` is what the user called it. `name` is what the converted model records, so it holds no local path."""

    def __init__(self, folder: str, origin: str, name: str) -> None:
        self.folder = folder
        self.origin = origin
        given = self._json(hub.CONFIG)
        values = {_DISTILBERT_KEYS.get(key, key): value for key, value in given.items() if value is not None}
        self._refuse_variants(values)
        self.values = values  # of its config.json, under BERT's keys
        self.model_type: str = values.get("model_type", "bert")
        self.epsilon: float = values.get("layer_norm_eps", 1e-12)
        is_roberta = self.model_type in _COUNT_POSITIONS_FROM_PADDING
        self.first_position: int = values.get("pad_token_id", 1) + 1 if is_roberta else 0
        self.max_length: int = min(values.get("max_position_embeddings", 512) - self.first_position, 512)
        self.config = self._config(values, name)
        lower_case = bool(self._json(sentence_model.SETTINGS).get("do_lower_case"))
        tokenizer_class = values.get("tokenizer_class", _TOKENIZERS[self.model_type])
        self.vocabulary = VocabularyFiles(folder, origin, lower_case, tokenizer_class)
        self.pooling = sentence_model.read_pooling(folder, origin)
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

    @functools.cached_property
    def checksum(self) -> str:
        """Of the files that decide the converted weights and vocabulary."""
        settings = (hub.CONFIG, *vocabulary.SETTINGS_FILES, sentence_model.SETTINGS)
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

    def dense(self, name: str, inputs: int, outputs: int) -> Dense:
        kernel = self.weight(f"{name}.weight", outputs, inputs).T  # PyTorch stores [outputs, inputs]
        return Dense(kernel, self.weight(f"{name}.bias", kernel.shape[1]))

    def other_parts(self) -> list[str]:
        """The names of the heads that it holds. BERT's pooler is none."""
        own = {"embeddings", "embeddings_project", "relative_attention_bias", "layer", "pooler"}
        return sorted({name.partition(".")[0] for name in self.tensors} - own)
