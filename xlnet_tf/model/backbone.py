"""XLNet's backbone: Transformer-XL with two-stream self-attention (sections 2.3 and 2.4)."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.errors import require
from xlnet_tf.model import lora
from xlnet_tf.model.attention import RelativeBiases
from xlnet_tf.model.block import Block
from xlnet_tf.model.dropout import Seed, dropout, fresh_seed, split
from xlnet_tf.model.embedding import Embedding
from xlnet_tf.model.masks import Segment, View, make_view
from xlnet_tf.model.memory import Memory, as_memory, blank_memory, next_memory, reorder, rotation
from xlnet_tf.model.positions import position_table


class XLNetOutput(NamedTuple):
    """What was not asked for is empty, since Keras allows no None among a layer's outputs."""

    hidden: tf.Tensor  # [B, L, D], the content stream h; [B, Q, D] if `rows` were given
    query_hidden: tf.Tensor  # [B, P, D], the query stream g at the targets
    mems: Memory  # for the next segment
    hidden_states: tuple[tf.Tensor, ...]  # the embeddings, then each layer's output, [B, L, D]
    attentions: tuple[tf.Tensor, ...]  # each layer's content-stream weights, [B, N, L, K]


@keras.saving.register_keras_serializable(package="xlnet_tf")
class XLNet(keras.Model):
    """The backbone. With `recompute`, each layer's activations are computed again in the backward pass."""

    def __init__(self, config: XLNetConfig, *, recompute: bool = False, **kwargs: Any) -> None:
        super().__init__(**{"name": "xlnet", **kwargs})
        self.autocast = False  # ids given as floats must not be rounded to half precision
        self.config = config
        self.recompute = recompute
        self._stored_positions: Callable[..., list[tf.Tensor]] | None = None
        self.build(None)

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        c, dtype = self.config, self.dtype_policy
        distinct = 1 if c.share_layers else c.n_layer
        self.embedding = Embedding(c, dtype=dtype, name="embedding")
        self.blocks = [Block(c, dtype=dtype, name=f"layer_{n}") for n in range(distinct)]
        names = [f"biases_{n}" for n in range(distinct)] if c.untie_r else ["biases"]
        self.biases = [RelativeBiases(c, dtype=dtype, name=name) for name in names]

    def get_config(self) -> dict[str, Any]:
        own = {"config": dataclasses.asdict(self.config), "recompute": self.recompute}
        return own | {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "XLNet":
        options = dict(config)
        return cls(from_mapping(XLNetConfig, options.pop("config")), **options)

    def block(self, layer: int) -> tuple[Block, RelativeBiases]:
        return self.blocks[layer % len(self.blocks)], self.biases[layer % len(self.biases)]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Also takes its inputs as one dict, such as `Model.preprocess` gives."""
        first = arguments[0] if arguments else None
        if isinstance(first, Mapping):
            return super().__call__(
                first["input_ids"], **{k: x for k, x in first.items() if k != "input_ids"}, **keywords
            )
        require(
            not (isinstance(first, list | tuple) and any(len(getattr(x, "shape", ())) > 1 for x in first)),
            "XLNet does not take its inputs as a list. Name them, as in `backbone(ids, padding_mask=mask)`, "
            "or give the dict that `model.preprocess(texts)` returns.",
        )
        return super().__call__(*arguments, **keywords)

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor | None = None,
        padding_mask: tf.Tensor | None = None,
        mems: Any = None,
        perm_mask: tf.Tensor | None = None,
        targets: tf.Tensor | None = None,
        target_mapping: tf.Tensor | None = None,
        reversed_rows: tf.Tensor | None = None,
        rows: tf.Tensor | None = None,
        mem_len: int | None = None,
        reuse_len: int | None = None,
        return_hidden_states: bool = False,
        return_attentions: bool = False,
        seed: Seed = None,
        training: bool | None = None,
    ) -> XLNetOutput:
        """Reads one segment.

        Args:
            input_ids: [B, L].
            segment_ids: [B, L]. Without them the segment term is left out.
            padding_mask: [B, L], true on real tokens. Padding may stand on either side.
            mems: an earlier output's `mems`, or [B, M, D] for each layer.
            perm_mask: [B, L, L], true where position i may not attend to position j.
            targets: [B, P], the positions at which to run the query stream.
            target_mapping: [B, P, L], the same as one-hot rows.
            reversed_rows: [B], true for rows whose text runs backwards.
            rows: [B, Q], the only positions at which `hidden` is wanted. The last layer skips the rest.
            mem_len, reuse_len: in place of the config's.
            return_hidden_states, return_attentions: fill those fields of the output.
            seed: fixes dropout's masks, and turns dropout on.
            training: turns dropout on, with fresh masks unless `seed` is given.
        """
        c = self.config
        mem_len = c.mem_len if mem_len is None else mem_len
        reuse_len = c.reuse_len if reuse_len is None else reuse_len
        seed = fresh_seed() if training and seed is None else seed
        segment = Segment(
            _cast(input_ids, tf.int32),
            _cast(segment_ids, tf.int32),
            _cast(padding_mask, tf.bool),
            _cast(perm_mask, tf.bool),
        )
        segment.input_ids.set_shape([None, None])  # Keras's export traces each inner model with no rank
        batch, length = tf.unstack(tf.shape(segment.input_ids))
        memory = as_memory(c, mems, batch, self.compute_dtype)
        if target_mapping is not None:
            targets = tf.argmax(target_mapping, axis=-1)
        targets, rows = _cast(targets, tf.int32), _cast(rows, tf.int32)

        positions = None
        if segment.padding_mask is not None and (memory.states or mem_len):
            # Padding on the left would stand between the memory and the text, so move it to the right.
            lead = tf.argmax(tf.cast(segment.padding_mask, tf.int32), axis=1, output_type=tf.int32)
            segment, positions = reorder(segment, rotation(lead, length)), rotation(-lead, length)
            targets, rows = (x if x is None else tf.gather(positions, x, batch_dims=1) for x in (targets, rows))

        states, g, attentions = self._streams(
            segment, memory, targets, rows, _cast(reversed_rows, tf.bool), seed, return_attentions
        )
        if mem_len:
            new_memory = next_memory(memory, states[:-1], segment.padding_mask, mem_len, reuse_len)
        else:
            new_memory = blank_memory(c, batch, 0, self.compute_dtype)
        if positions is not None:
            whole = len(states) if rows is None else -1
            states[:whole] = [tf.gather(x, positions, batch_dims=1) for x in states[:whole]]
            attentions = [
                _move_back(x, positions, move_queries=n + 1 != c.n_layer or rows is None)
                for n, x in enumerate(attentions)
            ]
        hidden_states = tuple(states) if return_hidden_states else ()
        return XLNetOutput(states[-1], g, new_memory, hidden_states, tuple(attentions))

    def _streams(
        self,
        segment: Segment,
        memory: Memory,
        targets: tf.Tensor | None,
        rows: tf.Tensor | None,
        reversed_rows: tf.Tensor | None,
        seed: Seed,
        return_attentions: bool,
    ) -> tuple[list[tf.Tensor], tf.Tensor, list[tf.Tensor]]:
        """The content stream before and after each layer, the last query stream, and attention weights."""
        c = self.config
        h_seed, g_seed, r_seed, last_h_seed, last_g_seed, *layer_seeds = split(seed, 5 + c.n_layer)
        length = tf.shape(segment.input_ids)[1]
        keys = tf.shape(memory.mask)[1] + length if memory.states else length
        r = self.position_keys(keys, length, reversed_rows is not None, r_seed)
        view = functools.partial(make_view, c, segment, memory.mask)
        h_view, g_view = (view(None, sees_self=True), None if targets is None else view(targets, sees_self=False))

        h = dropout(self.embedding.tokens(segment.input_ids), c.dropout, h_seed)
        g = h[:, :0] if targets is None else dropout(self.embedding.queries(targets), c.dropout, g_seed)
        states, attentions = [h], []
        for n in range(c.n_layer):
            if n == c.n_layer - 1 and rows is not None:
                h_view = view(rows, sees_self=True)
            mems = memory.states[n] if memory.states else None
            layer = functools.partial(self._layer, n, mems, reversed_rows, h_view, g_view, layer_seeds[n])
            if self.recompute and not return_attentions:
                block, biases = self.block(n)
                h, g = _recomputed(layer, [*block.weights, *biases.weights, *lora.weights(block).values()], h, g, r[n])
            else:
                h, g, weights = layer(h, g, r[n])
                if return_attentions:
                    attentions.append(weights)
            states.append(h)
        states[-1] = dropout(h, c.dropout, last_h_seed)
        return states, g if targets is None else dropout(g, c.dropout, last_g_seed), attentions

    def _layer(
        self,
        n: int,
        mems: tf.Tensor | None,
        reversed_rows: tf.Tensor | None,
        h_view: View,
        g_view: View | None,
        seed: Seed,
        h: tf.Tensor,
        g: tf.Tensor,
        r: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """Both streams attend to the memory and the content stream of the layer below."""
        block, biases = self.block(n)
        h_seed, g_seed = split(seed, 2)
        if reversed_rows is not None:
            r = tf.where(reversed_rows[:, None, None, None], r[1:], r[:1])
        keys = block.rel_attn.keys(h if mems is None else tf.concat([mems, h], axis=1))._replace(r=r)
        if g_view is not None:
            g, _ = block(g, keys=keys, view=g_view, biases=biases.values(), seed=g_seed)
        if h_view.rows is not None:
            if h_view.rows.shape[1] == 0:
                return h[:, :0], g, None
            h = tf.gather(h, h_view.rows, batch_dims=1)
        h, weights = block(h, keys=keys, view=h_view, biases=biases.values(), seed=h_seed)
        return h, g, weights

    def position_keys(self, keys: Any, length: Any, both_ways: bool = False, seed: Seed = None) -> list[tf.Tensor]:
        """W_r R for each layer, [1 or 2, N, R, H]: projected once for each direction, not for each row."""

        def project() -> list[tf.Tensor]:
            table = tf.cast(position_table(self.config, keys, length, both_ways), self.compute_dtype)
            table = dropout(table, self.config.dropout, seed)
            return [block.rel_attn.r(table) for block in self.blocks]

        stored = None if both_ways or seed is not None else self._stored_positions
        r = project() if stored is None else stored(keys, length, project)
        return [r[n % len(r)] for n in range(self.config.n_layer)]

    @contextlib.contextmanager
    def stored_positions(self, reach: int, may_change: bool = False) -> Iterator[list[tf.Variable]]:
        """Functions traced in this context look up distances up to `reach`, and project only longer ones.

        Where the weights `may_change`, the tables are used only while they have not. Yields the variables that it made.
        """
        projected = self.position_keys(reach, reach)[: len(self.blocks)]
        tables = [tf.Variable(r, trainable=False, name=f"positions_{n}") for n, r in enumerate(projected)]

        def sample() -> tf.Tensor:
            """A row of each kernel, which any step of training moves. To compare all would be slow."""
            return tf.concat([tf.convert_to_tensor(block.rel_attn.r.kernel.value)[:1] for block in self.blocks], axis=0)

        original = tf.Variable(sample(), trainable=False, name="positions_source")

        def look_up(keys: tf.Tensor, length: tf.Tensor, project: Callable) -> list[tf.Tensor]:
            holds = keys <= reach
            if may_change:
                holds &= tf.reduce_all(tf.equal(sample(), original))
            return tf.cond(holds, lambda: [r[:, :, reach - keys : reach + length] for r in tables], project)

        self._stored_positions = look_up
        try:
            yield [*tables, original]
        finally:
            self._stored_positions = None


def _recomputed(layer: Callable, weights: list[keras.Variable], *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The weights go in as tensors, since TensorFlow cannot read a variable again in the gradient of a loop."""

    def run(*tensors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with keras.StatelessScope(list(zip(weights, tensors[len(inputs) :], strict=True))):
            return layer(*tensors[: len(inputs)])[:2]

    return tf.recompute_grad(run)(*inputs, *(tf.cast(tf.convert_to_tensor(w), tf.float32) for w in weights))


def _cast(x: Any, dtype: tf.DType) -> Any:
    return None if x is None else tf.cast(x, dtype)


def _move_back(weights: tf.Tensor, positions: tf.Tensor, move_queries: bool) -> tf.Tensor:
    """Attention weights, [B, N, Q, K], with the padding back where the caller had it."""
    length = tf.shape(positions)[1]
    own = tf.gather(weights[..., -length:], positions, axis=3, batch_dims=1)
    weights = tf.concat([weights[..., :-length], own], axis=3)
    return tf.gather(weights, positions, axis=2, batch_dims=1) if move_queries else weights
