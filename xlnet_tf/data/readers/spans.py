"""Entities that are marked by their characters, as annotation tools write them."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from xlnet_tf.data.readers import cells
from xlnet_tf.data.readers.tables import PLAIN_TABLES, Table
from xlnet_tf.errors import XLNetError, counted, require
from xlnet_tf.text.letters import WORD

log = logging.getLogger(__name__)

_OFFSETS = (("start", "end"), ("start_offset", "end_offset"), ("start_idx", "end_idx"), ("begin", "end"))
_KINDS = ("label", "labels", "type", "entity", "entity_group", "entity_type", "tag")


class Span(NamedTuple):
    start: int
    end: int  # exclusive
    kind: str
    text: str | None = None  # what the file says stands there


def _span(item: Any) -> Span:
    if isinstance(item, list):
        start, end, kind = item
        return Span(int(start), int(end), kind)
    start, end = next((item[a], item[b]) for a, b in _OFFSETS if a in item and b in item)
    kind = next(item[name] for name in _KINDS if name in item)
    return Span(int(start), int(end), kind[0] if isinstance(kind, list) else kind, item.get("text"))


def _cluener(cell: dict[str, Any]) -> Iterator[Span]:
    for kind, entities in cell.items():
        for text, ranges in entities.items():
            for start, last in ranges:
                yield Span(int(start), int(last) + 1, kind, text)


def parse(cell: Any) -> list[Span] | None:
    """None for a cell that holds something else."""
    cell = cells.parsed(cell) or []
    if isinstance(cell, dict) and isinstance(cell.get("entities"), list):  # spaCy's
        cell = cell["entities"]
    try:
        if isinstance(cell, dict):
            return list(_cluener(cell))
        found = [_span(item) for item in cell] if all(isinstance(item, list | dict) for item in cell) else None
    except (ValueError, TypeError, AttributeError, IndexError, StopIteration):
        return None
    return found if found is not None and all(isinstance(span.kind, str) for span in found) else None


def holds_spans(table: Table, column: int) -> bool:
    filled = (row[column] for row in table.rows if row[column] and row[column] not in ("[]", "{}"))
    first = [parse(cell) for cell in itertools.islice(filled, 200)]
    return bool(first) and first[0] is not None and any(first)


def _located(span: Span, text: str) -> Span | None:
    """Without the blanks at its ends. None if it is not in the text."""
    start, end = span.start, span.end
    if span.text and text[start:end].strip() != span.text.strip():
        # Some tools count in UTF-16, or give the last character as the end.
        found = [match.start() for match in re.finditer(re.escape(span.text), text)]
        if not found:
            return None
        start = min(found, key=lambda at: abs(at - span.start))
        end = start + len(span.text)
    if not (0 <= start < end <= len(text) and text[start:end].strip()):
        return None
    marked = text[start:end]
    return span._replace(start=end - len(marked.lstrip()), end=start + len(marked.rstrip()))


def _outermost(spans: Iterable[Span]) -> list[Span]:
    """Of two that overlap, the longer."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda x: (x.start - x.end, x.start, x.kind)):
        if not any(x.start < span.end and span.start < x.end for x in kept):
            kept.append(span)
    return kept


def splits_a_word(text: str, span: Span) -> bool:
    return any(edge and WORD.fullmatch(text, edge - 1, edge + 1) for edge in {span.start, span.end} - {len(text)})


def _require_character_offsets(table: Table, column: int, texts: list[str]) -> None:
    """Positions of words are all small, and as characters most of them would cut a word."""
    cuts = []
    for cell, text in zip(table.column(column), texts, strict=True):
        for span in parse(cell) or ():
            if span.end > len(WORD.findall(text)):
                return
            located = _located(span, text)
            cuts.append(not located or splits_a_word(text, located))
    require(
        2 * sum(cuts) <= len(cuts),
        f"{table.path}: the spans in {table.names[column]} seem to count words, and they must count characters. "
        f"Give a tag for each word instead, or each span's characters. {PLAIN_TABLES}",
    )


def read_spans(table: Table, column: int, texts: list[str]) -> list[list[Span]]:
    """Each row's spans, in order."""
    _require_character_offsets(table, column, texts)
    problems: dict[str, list[str]] = {}

    def note(problem: str, row: int, span: Span) -> None:
        problems.setdefault(problem, []).append(f"{table.unit} {table.lines[row]}, {span.kind} {span.start}:{span.end}")

    found = []
    for n, (cell, text) in enumerate(zip(table.column(column), texts, strict=True)):
        given = parse(cell)
        kept = set[Span]()
        if given is None:
            raise XLNetError(f"{table.where(n)}: {table.names[column]} holds no spans, as the other rows do.")
        for span in given:
            located = _located(span, text)
            if located is None:
                note("outside the text, or not in it, and left out", n, span)
            else:
                kept.add(located._replace(text=None))
                if not span.start <= located.start < located.end <= span.end:
                    note("at the wrong offset, and moved to the nearest match", n, span)
        found.append(sorted(kept))
        for span in sorted(kept.difference(_outermost(kept))):
            note("overlapping a longer one, so not learned, and counted as missed", n, span)
    for problem, places in problems.items():
        log.warning(f"{table.path}: {counted(len(places), 'span')} {problem}. The first: {places[0]}.")
    return found


def as_tags(text: str, spans: list[Span]) -> tuple[list[int], list[str]]:
    """Where each word starts, and its tag. A span that starts or ends inside a word splits it."""
    spans = _outermost(spans)
    edges = {edge for span in spans for edge in (span.start, span.end) if text[edge : edge + 1].strip()}
    starts = sorted({match.start() for match in WORD.finditer(text)} | edges)
    tags = dict.fromkeys(starts, "O")
    for span in spans:
        tags |= {at: f"I-{span.kind}" for at in range(span.start, span.end) if at in tags}
        tags[span.start] = f"B-{span.kind}"
    return starts, list(tags.values())
