"""What was released keeps working: every flag with its default, and every public parameter."""

import pytest

from tests import released
from tests.support import FIXTURES, read_json

RELEASED = read_json(FIXTURES / "released.json")
# `export_xla` was False, and is now None: that is False for every device but the GPU, which came later.
# `pooling` and `normalize` are None too: that is what they were, for every model but a sentence-transformers one.
DECIDED_LATER = {"export_xla", "pooling", "normalize"}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_keeps_its_default(command):
    expected = {name: None if name in DECIDED_LATER else x for name, x in RELEASED["flags"][command].items()}
    found = released.flags()[command]
    assert {name: found.get(name, "missing") for name in expected} == expected


def test_every_call_keeps_its_parameters():
    found = released.calls()
    for name, parameters in RELEASED["calls"].items():
        later = {"Model.export": {"xla"}, "Model.embed": DECIDED_LATER}.get(name, ())
        expected = [[*x[:2], "None"] if x[0] in later else x for x in parameters]
        old = {parameter[0] for parameter in expected}
        assert [x for x in found[name] if x[0] in old] == expected, name
        added = [x for x in found[name] if x[0] not in old]
        assert all(kind == "KEYWORD_ONLY" and default != "required" for _, kind, default in added), name
