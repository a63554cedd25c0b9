"""Every flag, call and parameter that was released can still be named."""

import functools
import inspect

import pytest

import xlnet_tf
from tests.support import FIXTURES, read_json
from xlnet_tf.cli.commands import COMMANDS

RELEASED = read_json(FIXTURES / "released.json")


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_still_there(command):
    assert set(RELEASED["flags"][command]) <= COMMANDS[command].schema.settings.keys()


def test_every_call_takes_its_parameters_and_needs_no_more():
    for name, released in RELEASED["calls"].items():
        member = functools.reduce(getattr, name.split("."), xlnet_tf)
        if released["positional"] or released["keywords"]:
            signature = inspect.signature(member)
            assert list(signature.parameters)[: len(released["positional"])] == released["positional"], name
            assert set(released["keywords"]) <= signature.parameters.keys(), name
            signature.bind(*released["positional"], **dict.fromkeys(released["keywords"]))
