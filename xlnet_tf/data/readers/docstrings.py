"""The demo's text: the docstrings of the running Python's standard library, read without importing it."""

import ast
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

_MODULES = {
    "networking": "socket socketserver ssl http urllib ftplib smtplib imaplib poplib ipaddress xmlrpc wsgiref",
    "numbers": "_pydecimal fractions statistics numbers random",
    "files": "_pyio os pathlib shutil tempfile glob fnmatch filecmp fileinput posixpath tarfile zipfile gzip bz2 lzma",
    "concurrency": "asyncio concurrent multiprocessing threading queue sched",
    "testing": "unittest doctest",
}
AREAS = {module: area for area, modules in _MODULES.items() for module in modules.split()}
_SKIPPED = {"test", "tests", "site-packages", "dist-packages", "idlelib", "lib2to3", "encodings", "turtledemo"}


def read_docstrings() -> Iterator[tuple[str, str, str | None]]:
    """Each distinct docstring on one line, with its file and, if its module has one, its area."""
    root, seen = Path(sysconfig.get_path("stdlib")), set()
    tops = [top for top in sorted(root.iterdir()) if top.name not in _SKIPPED]
    for path in (path for top in tops for path in (sorted(top.rglob("*.py")) if top.is_dir() else [top])):
        parts = path.relative_to(root).with_suffix("").parts
        if path.suffix != ".py" or _SKIPPED.intersection(parts):
            continue
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                words = (ast.get_docstring(node) or "").split()
                text = "".join(filter(str.isprintable, " ".join(words)))
                if len(words) >= 5 and text not in seen:
                    seen.add(text)
                    yield text, "/".join(parts), AREAS.get(parts[0])
