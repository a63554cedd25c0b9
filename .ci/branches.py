"""Fails if the package has too many tangled functions. `make lint` runs it.

A function has one branch, and one more for each `if`, conditional expression, loop, `for` of a comprehension, `except`,
`and` and `or`.
"""

import ast
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "xlnet_tf"
TANGLED = 15  # branches. A function with more counts as tangled
MOST_TANGLED_FUNCTIONS = 10
MOST_BRANCHES = 20


def count_branches(function: ast.FunctionDef) -> int:
    count = 1
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.IfExp | ast.For | ast.While | ast.comprehension | ast.ExceptHandler):
            count += 1
        elif isinstance(node, ast.BoolOp):
            count += len(node.values) - 1
    return count


def tangled_functions() -> dict[str, int]:
    """Maps each tangled function's place and name to its count of branches."""
    tangled = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and count_branches(node) > TANGLED:
                tangled[f"{path.relative_to(PACKAGE.parent)}:{node.lineno} {node.name}"] = count_branches(node)
    return tangled


def main() -> None:
    tangled = tangled_functions()
    if len(tangled) <= MOST_TANGLED_FUNCTIONS and max(tangled.values(), default=0) <= MOST_BRANCHES:
        return
    lines = [f"{place}: {count} branches" for place, count in tangled.items()]
    rule = (
        f"At most {MOST_TANGLED_FUNCTIONS} functions may have over {TANGLED} branches, and none over {MOST_BRANCHES}."
    )
    sys.exit("\n".join([*lines, rule]))


if __name__ == "__main__":
    main()
