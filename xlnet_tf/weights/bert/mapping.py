"""The algebra that carries an encoder's weights into XLNet's layers.

The two blocks differ in their biases and their positions:

- The query bias becomes `r_w_bias`. Softmax ignores the key bias.
- Attention weights sum to 1, so the value and output biases only add a constant, c = bv Wo + bo. XLNet has neither,
  and gets the same from adding d to the layer's input, where d (I + Wv Wo) = c.
- A piece's embedding becomes its first state in the encoder, averaged over positions. Relative positions and segments
  start at zero, and are learned from the encoder.
"""

from typing import NamedTuple

import numpy as np

from xlnet_tf.weights.bert.reading import BertEncoder, Dense
from xlnet_tf.weights.bert.vocabulary import Vocabulary

Weights = dict[str, np.ndarray]

_RIDGE = 0.01  # keeps d small where I + Wv Wo is nearly singular; adaptation makes up for what that leaves
_ROWS_AT_ONCE = 2**14
_POSITION_QUERY_NOISE = 1.0  # in `r_r_bias`, so that a head can learn distances whatever its query holds
_TABLE_STD = 0.04


class Embeddings(NamedTuple):
    words: np.ndarray  # [V, E], by our ids
    positions: np.ndarray  # [max_length, E]
    token_types: np.ndarray  # [2, E], for the first text and the second
    gamma: np.ndarray
    beta: np.ndarray
    projection: Dense | None  # from E to D. Only a small ELECTRA has two widths
    distances: np.ndarray | None  # [2 max_length - 1, N], what MPNet adds to a score, from the key furthest ahead on


class Layer(NamedTuple):
    shared: Weights  # those that are the same in both models, by their names inside one of our layers
    query_bias: np.ndarray  # [N, H]
    constant: np.ndarray  # c, [D]


def _distance_scores(encoder: BertEncoder) -> np.ndarray:
    """MPNet has 16 buckets in each direction: one for each distance up to 7, and then ever wider ones up to 128."""
    distances = np.arange(1 - encoder.max_length, encoder.max_length)  # the query's position less the key's
    far = 8 + 2 * np.log2(np.maximum(np.abs(distances), 8) / 8)
    buckets = np.where(np.abs(distances) < 8, np.abs(distances), np.minimum(far.astype(int), 15)) + 16 * (distances < 0)
    return encoder.weight("relative_attention_bias.weight", 32, encoder.config.n_head)[buckets]


def read_embeddings(encoder: BertEncoder, vocabulary: Vocabulary) -> Embeddings:
    width = encoder.config.d_model
    projection = None
    if "embeddings_project.weight" in encoder.tensors:
        projection = encoder.dense("embeddings_project", -1, width)
        width = len(projection.kernel)
    positions = encoder.weight("embeddings.position_embeddings.weight", -1, width)
    token_types = np.zeros((1, width), np.float32)  # DistilBERT and MPNet have none, and XLM-RoBERTa one
    if (name := "embeddings.token_type_embeddings.weight") in encoder.tensors:
        token_types = encoder.weight(name, -1, width)
    second_type = min(1, len(token_types) - 1) if encoder.vocabulary.pair_layout.has_types else 0
    return Embeddings(
        words=encoder.weight("embeddings.word_embeddings.weight", encoder.config.n_token, width)[vocabulary.rows],
        positions=positions[encoder.first_position :][: encoder.max_length],
        token_types=token_types[[0, second_type]],
        gamma=encoder.weight("embeddings.LayerNorm.weight", width),
        beta=encoder.weight("embeddings.LayerNorm.bias", width),
        projection=projection,
        distances=_distance_scores(encoder) if encoder.model_type == "mpnet" else None,
    )


def read_layer(encoder: BertEncoder, n: int) -> Layer:
    c = encoder.config
    width = c.d_model

    def weight(name: str, *shape: int) -> np.ndarray:
        return encoder.weight(f"layer.{n}.{name}", *shape)

    output = weight("attention.output.dense.weight", width, width)  # PyTorch stores [outputs, inputs]
    kernels = {x[0]: weight(f"attention.self.{x}.weight", width, width).T for x in ("query", "key", "value")}
    shared = {
        f"rel_attn/{x}/kernel": w.reshape(width, c.n_head, c.d_head) for x, w in (kernels | {"o": output}).items()
    }
    shared |= {
        "rel_attn/layer_norm/gamma": weight("attention.output.LayerNorm.weight", width),
        "rel_attn/layer_norm/beta": weight("attention.output.LayerNorm.bias", width),
        "ff/layer_1/kernel": weight("intermediate.dense.weight", c.d_inner, width).T,
        "ff/layer_1/bias": weight("intermediate.dense.bias", c.d_inner),
        "ff/layer_2/kernel": weight("output.dense.weight", width, c.d_inner).T,
        "ff/layer_2/bias": weight("output.dense.bias", width),
        "ff/layer_norm/gamma": weight("output.LayerNorm.weight", width),
        "ff/layer_norm/beta": weight("output.LayerNorm.bias", width),
    }
    query_bias = weight("attention.self.query.bias", width).reshape(c.n_head, c.d_head)
    constant = output @ weight("attention.self.value.bias", width) + weight("attention.output.dense.bias", width)
    return Layer(shared, query_bias, constant)


def _query_bias_after(shift: np.ndarray, layer: Layer) -> np.ndarray:
    """The bias that leaves the queries as they were, when `shift` is added to the layer's input."""
    return layer.query_bias - np.tensordot(shift, layer.shared["rel_attn/q/kernel"], 1)


def teacher_weights(embeddings: Embeddings, layers: list[Layer]) -> Weights:
    """For `model.bert.Bert`."""
    weights = {
        "bert/words": embeddings.words,
        "bert/positions": embeddings.positions,
        "bert/token_types": embeddings.token_types,
        "bert/layer_norm/gamma": embeddings.gamma,
        "bert/layer_norm/beta": embeddings.beta,
    }
    if embeddings.projection:
        weights["bert/projection/kernel"], weights["bert/projection/bias"] = embeddings.projection
    if embeddings.distances is not None:
        weights["bert/distances"] = embeddings.distances
    for n, layer in enumerate(layers):
        own = {"constant": layer.constant, "rel_attn/query_bias": _query_bias_after(layer.constant, layer)}
        weights |= {f"bert/layer_{n}/{name}": value for name, value in (layer.shared | own).items()}
    return weights


def _input_shift(layer: Layer) -> np.ndarray:
    """d. The layer norm that follows ignores what is added to all features alike, so that part need not be matched."""
    value, output = (layer.shared[f"rel_attn/{x}/kernel"].reshape(len(layer.constant), -1) for x in "vo")
    identity = np.eye(len(value))
    effect = identity + value @ output.T
    effect -= effect.mean(axis=1, keepdims=True)
    return np.linalg.solve(effect @ effect.T + _RIDGE * identity, effect @ layer.constant).astype(np.float32)


def _mean_first_states(embeddings: Embeddings, words: np.ndarray, positions: np.ndarray, epsilon: float) -> np.ndarray:
    """The mean over `positions` of LayerNorm(word + position + type 0), without forming [V, P, D]."""
    positions = positions + embeddings.token_types[0]
    positions = positions - positions.mean(axis=1, keepdims=True)
    words = words - words.mean(axis=1, keepdims=True)
    squares = np.square(words).sum(axis=1, keepdims=True) + 2 * words @ positions.T + np.square(positions).sum(axis=1)
    shares = 1 / np.sqrt(np.maximum(squares, 0) / words.shape[1] + epsilon) / len(positions)
    return (words * shares.sum(axis=1, keepdims=True) + shares @ positions) * embeddings.gamma + embeddings.beta


def _table(embeddings: Embeddings, cls: int, epsilon: float) -> np.ndarray:
    """The encoder's [CLS] is always first, and no other token is."""
    table = np.empty_like(embeddings.words)
    later = embeddings.positions[1:]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        table[rows] = _mean_first_states(embeddings, embeddings.words[rows], later, epsilon)
    table[[cls]] = _mean_first_states(embeddings, embeddings.words[[cls]], embeddings.positions[:1], epsilon)
    return table @ embeddings.projection.kernel + embeddings.projection.bias if embeddings.projection else table


def student_weights(embeddings: Embeddings, layers: list[Layer], vocabulary: Vocabulary, epsilon: float) -> Weights:
    """XLNet's, before adaptation."""
    special = vocabulary.tokenizer.special
    rng = np.random.default_rng(0)
    shifts = [_input_shift(layer) for layer in layers]
    table = _table(embeddings, special.cls, epsilon)
    table += shifts[0]
    weights = {"xlnet/embedding/table": table, "xlnet/embedding/mask_emb": table[special.mask].copy()}
    for n, layer in enumerate(layers):
        query_bias = _query_bias_after(shifts[n], layer)
        noise = rng.normal(0, _POSITION_QUERY_NOISE, (2, *query_bias.shape)).astype(np.float32)
        own = {
            "rel_attn/r/kernel": np.zeros_like(layer.shared["rel_attn/q/kernel"]),
            "rel_attn/seg_embed": np.zeros((2, *query_bias.shape), np.float32),
        }
        if n + 1 < len(layers):
            own["ff/layer_norm/beta"] = layer.shared["ff/layer_norm/beta"] + shifts[n + 1]
        weights |= {f"xlnet/layer_{n}/{name}": value for name, value in (layer.shared | own).items()}
        weights[f"xlnet/biases_{n}/r_w_bias"] = query_bias
        weights[f"xlnet/biases_{n}/r_r_bias"] = query_bias + noise[0]
        weights[f"xlnet/biases_{n}/r_s_bias"] = query_bias + noise[1]
    return weights


def with_small_table(weights: Weights) -> Weights:
    """The same function, with a table as small as a trained one's, so that it can serve as the output layer.

    The first layer's queries and keys are scaled back up, and its layer norm undoes the rest.
    """
    table = weights["xlnet/embedding/table"]
    scale = np.float32(_TABLE_STD / np.sqrt(table[:_ROWS_AT_ONCE].var(axis=0).mean()))
    smaller = {name: weights[name] * scale for name in ("xlnet/embedding/table", "xlnet/embedding/mask_emb")}
    larger = {name: weights[name] / scale for name in (f"xlnet/layer_0/rel_attn/{x}/kernel" for x in "qk")}
    return weights | smaller | larger
