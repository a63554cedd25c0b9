"""Draws masks.svg, from the functions that training uses."""

from pathlib import Path

import tensorflow as tf

from xlnet_tf import XLNetConfig
from xlnet_tf.data.pretraining.permutation import permutation_mask
from xlnet_tf.model.masks import Segment, make_view

WORDS, ORDER = ["New", "York", "is", "big"], [3, 2, 4, 1]
CELL = 48


def panel(title: str, masked: tf.Tensor, left: int, colour: str) -> list[str]:
    parts = [f'<text x="{left + 2 * CELL}" y="24" font-weight="bold">{title}</text>']
    for i, word in enumerate(WORDS):
        top = 64 + i * CELL
        parts.append(f'<text x="{left + i * CELL + CELL // 2}" y="54">{word}</text>')
        parts.append(f'<text x="{left - 10}" y="{top + 28}" text-anchor="end">{i + 1} {word}</text>')
        for j in range(len(WORDS)):
            fill = "#eef1f5" if masked[i, j] else colour
            parts.append(
                f'<rect x="{left + j * CELL}" y="{top}" width="{CELL - 3}" height="{CELL - 3}" fill="{fill}"/>'
            )
    return parts


def draw() -> str:
    rank, targets = tf.argsort([ORDER]), tf.ones([1, len(WORDS)], tf.bool)
    segment = Segment(rank, None, None, permutation_mask(rank, targets, ~targets, 0))
    content, query = (
        make_view(XLNetConfig(), segment, targets[:, :0], None, sees_self=x).masked[0, 0] for x in (True, False)
    )
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="620" height="296"',
        ' font-family="sans-serif" font-size="14" text-anchor="middle">',
        '<rect width="620" height="296" fill="white"/>',
        *panel("Content stream h", content, 80, "#2563c9"),
        *panel("Query stream g", query, 390, "#d9730d"),
        '<text x="310" y="282">A filled square: the word of that row may attend to the word of that column.</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    Path(__file__).with_name("masks.svg").write_text(draw())
