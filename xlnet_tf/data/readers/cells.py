"""A table's cells. Each is the text that was typed, or a list or dict of such cells."""

import ast
import json
import re
import warnings
from typing import Any

_NUMPY_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=[^)]+)?\)", re.DOTALL)
_NUMPY_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d*)?""")


class _Missing(str):
    """It reads as an empty text. A reader to which an empty text means something can tell it from one."""


MISSING = _Missing()  # JSON's null, an absent key, or pandas' NaN


def as_cell(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return [as_cell(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_cell(item) for key, item in value.items()}
    if value is None or value != value:  # NaN is how pandas marks a missing value
        return MISSING
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _python_literal(text: str) -> Any:
    text = _NUMPY_ARRAY.sub(r"\1", text)
    if text.startswith("[") and not _NUMPY_ITEM.sub("", text[1:-1]).strip():  # NumPy writes no commas
        text = f"[{', '.join(_NUMPY_ITEM.findall(text))}]"
    with warnings.catch_warnings(action="ignore"):  # about backslashes
        return ast.literal_eval(text)


def parsed(cell: Any) -> Any:
    """The list or dict that JSON, pandas or NumPy wrote into a cell. Any other cell stays as it is."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    text = text.replace(",\xa0", ", ")  # as copied from a web page
    for parse in (json.loads, _python_literal):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict):
            return as_cell(value)
    return cell


def is_flat_list(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(item, str) for item in cell)


def described(cell: Any) -> str:
    """For a message about a structure that stands where it should not."""
    kind = "list" if isinstance(cell, list) else "JSON object"
    return f"a {kind}, {json.dumps(cell, ensure_ascii=False)[:80]}"
