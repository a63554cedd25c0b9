"""The pages that a run writes, from `templates/`. Every value is escaped, unless a template says otherwise."""

from typing import Any

import jinja2
from markupsafe import Markup

from xlnet_tf.display import printable

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("xlnet_tf"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def _code_block(text: str) -> Markup:
    """Markdown shows indented lines as they are, so they need no escaping, and must have none."""
    return Markup("\n".join(f"    {line}" for line in text.splitlines()))


_ENVIRONMENT.filters["code_block"] = _code_block
_ENVIRONMENT.filters["printable"] = printable


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**values)
