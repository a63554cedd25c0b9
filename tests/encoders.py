"""A tiny BERT with random weights in a Hugging Face folder, and BERT in NumPy as the right answer."""

import json
import string

import numpy as np
import safetensors.numpy

from tests.support import BAD, FILLER, GOOD, Path

WIDTH, HEADS, LAYERS, INNER, POSITIONS = 16, 2, 2, 32, 40
LETTERS = string.ascii_lowercase + string.digits
PIECES = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, "，", "中", "文", *LETTERS]
PIECES += [f"##{x}" for x in (*LETTERS, "ing", "ab", "bcd", "中", ",")] + ["cafe", "play"]
PIECES += [word for word in FILLER + GOOD + BAD if word not in PIECES]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(PIECES),
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "intermediate_size": INNER,
    "max_position_embeddings": POSITIONS,
    "hidden_act": "gelu_new",
}


def random_weights(seed=0, positions=0.1):
    """`positions` scales the position and token-type embeddings, beside words of size 1."""
    rng = np.random.default_rng(seed)
    weights = {
        "embeddings.word_embeddings.weight": rng.normal(0, 1, (len(PIECES), WIDTH)),
        "embeddings.position_embeddings.weight": rng.normal(0, positions, (POSITIONS, WIDTH)),
        "embeddings.token_type_embeddings.weight": rng.normal(0, positions, (2, WIDTH)),
    }
    norms = ["embeddings.LayerNorm"]
    shapes = {f"attention.self.{x}": (WIDTH, WIDTH) for x in ("query", "key", "value")}
    shapes |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (INNER, WIDTH)}
    shapes |= {"output.dense": (WIDTH, INNER)}
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
        for name, shape in shapes.items():
            weights[f"{layer}.{name}.weight"] = rng.normal(0, 0.15, shape)
            weights[f"{layer}.{name}.bias"] = rng.normal(0, 0.3, shape[0])
    for name in norms:
        weights[f"{name}.weight"] = rng.normal(1, 0.2, WIDTH)
        weights[f"{name}.bias"] = rng.normal(0, 0.3, WIDTH)
    return {name: value.astype(np.float32) for name, value in weights.items()}


def write(folder, weights=None, pooling=None, **config):
    """With `pooling`, it is a sentence-transformers model that normalizes."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n", encoding="utf-8")
    (folder / "README.md").write_text("---\nlanguage: en\nlicense: mit\n---\n# A model\n")
    safetensors.numpy.save_file(weights or random_weights(), folder / "model.safetensors")
    if pooling:
        paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [{"type": f"sentence_transformers.models.{x}", "path": path} for x, path in paths.items()]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        modes = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens"}
        chosen = {f"pooling_mode_{key}": mode == pooling for mode, key in modes.items()}
        (folder / "1_Pooling/config.json").write_text(json.dumps(chosen | {"include_prompt": True}))
    return folder


def write_with_head(folder, architecture, outputs, positions=0.1, labels=None, **config):
    """Returns the folder and the weights. `architecture` is as TokenClassification."""
    rng = np.random.default_rng(1)
    weights = random_weights(positions=positions)
    last = "qa_outputs" if architecture == "QuestionAnswering" else "classifier"
    for name, count in (("pooler.dense", WIDTH), (last, outputs)):
        weights[f"{name}.weight"] = rng.normal(0, 0.3, (count, WIDTH)).astype(np.float32)
        weights[f"{name}.bias"] = rng.normal(0, 0.3, count).astype(np.float32)
    config |= {"architectures": [f"BertFor{architecture}"], "id2label": labels and dict(enumerate(labels))}
    return write(folder, weights, **config), weights


def dense(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def bert_states(weights, ids, token_types):
    """The last layer's, [L, D], for one row in BERT's own order."""

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": token_types}
    h = norm("embeddings", sum(weights[f"embeddings.{name}_embeddings.weight"][list(x)] for name, x in rows.items()))
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        q, k, v = (
            dense(weights, f"{layer}.attention.self.{x}", h).reshape(len(h), HEADS, -1)
            for x in ("query", "key", "value")
        )
        odds = np.exp(np.einsum("inh,jnh->nij", q, k) / np.sqrt(WIDTH / HEADS))
        mixed = np.einsum("nij,jnh->inh", odds / odds.sum(-1, keepdims=True), v).reshape(h.shape)
        h = norm(f"{layer}.attention.output", h + dense(weights, f"{layer}.attention.output.dense", mixed))
        x = dense(weights, f"{layer}.intermediate.dense", h)
        x = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
        h = norm(f"{layer}.output", h + dense(weights, f"{layer}.output.dense", x))
    return h
