"""The few batch shapes that compiled inference uses, since XLA compiles each shape anew."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Buckets:
    most_tokens: int  # in a batch
    rows: tuple[int, ...]  # the sizes of a batch, as far as `most_tokens` allows
    least_width: int
    least_fill: float  # fewer rows than this share of a batch go in smaller ones

    def widths(self, max_length: int) -> list[int]:
        """Powers of two, and then `max_length`."""
        powers = (self.least_width * 2**n for n in range(16))
        return [*(width for width in powers if width * 1.25 <= max_length), max_length]

    def width_for(self, length: int, max_length: int) -> int:
        """The first width that holds `length` tokens. Past `max_length`, it doubles."""
        width = next((width for width in self.widths(max_length) if width >= length), max_length)
        while width < length:
            width *= 2
        return width

    def row_counts(self, width: int) -> list[int]:
        return [max(1, min(rows, self.most_tokens // width)) for rows in self.rows]

    def rows_for(self, count: int, width: int) -> int:
        """The first batch size that holds `count` rows, or else `count`."""
        return next((rows for rows in self.row_counts(width) if rows >= count), count)

    def shapes(self, max_length: int) -> list[tuple[int, int]]:
        return sorted({(rows, width) for width in self.widths(max_length) for rows in self.row_counts(width)})


# A CPU pays for every padded token. An accelerator is idle in a small batch, and slow to compile.
CPU = Buckets(most_tokens=1024, rows=(1, 8), least_width=32, least_fill=0.5)
ACCELERATOR = Buckets(most_tokens=16384, rows=(1, 8, 64), least_width=64, least_fill=0.25)
