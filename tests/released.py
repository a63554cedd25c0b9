"""What a release offers, in the form of tests/fixtures/released.json."""

import inspect

import xlnet_tf
from xlnet_tf.cli.commands import COMMANDS


def flags():
    """Each command's flags, with their defaults."""
    return {name: command.parse([]).values for name, command in COMMANDS.items()}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[x.name, x.kind.name, "required" if x.default is x.empty else repr(x.default)] for x in found]


def calls():
    """The parameters of each public function, class and method. A property has none."""
    found = {}
    for name in xlnet_tf.__all__:
        value = getattr(xlnet_tf, name)
        found[name] = [] if name == "XLNetError" else parameters(value)
        for key, member in vars(value).items() if inspect.isclass(value) else ():
            if not key.startswith("_"):
                is_method = inspect.isfunction(member) or isinstance(member, classmethod)
                found[f"{name}.{key}"] = parameters(getattr(value, key)) if is_method else []
    return found
