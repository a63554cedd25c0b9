"""The value of each setting of a run, and where it came from."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from xlnet_tf.config.fields import from_mapping

T = TypeVar("T")
Origin = Literal["given", "model", "data", "default"]


@dataclass(frozen=True)
class Choices:
    """Never changed: each method returns new ones."""

    values: Mapping[str, Any]
    origins: Mapping[str, Origin]

    @classmethod
    def of(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> "Choices":
        return cls({}, {}).settle("default", defaults).settle("given", given)

    def __getitem__(self, name: str) -> Any:
        """None for a setting that this kind of run does not have."""
        return self.values.get(name)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if self.origins[name] == "given"}

    def suggest(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """These values, except where the user has given one."""
        return self.settle(origin, {name: x for name, x in values.items() if self.origins.get(name) != "given"})

    def settle(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """These values, whatever was given. A setting that was given still counts as given."""
        origins = {name: origin for name in values if self.origins.get(name) != "given"}
        return Choices(MappingProxyType({**self.values, **values}), MappingProxyType({**self.origins, **origins}))

    def completed(self, section: Any) -> "Choices":
        """With the values that a dataclass of settings has derived for itself."""
        fields = dataclasses.asdict(section)
        return self.suggest("default", {name: value for name, value in fields.items() if self[name] is None})

    def without(self, *names: str) -> "Choices":
        kept = [name for name in self.values if name not in names]
        values = {name: self.values[name] for name in kept}
        origins = {name: self.origins[name] for name in kept}
        return Choices(MappingProxyType(values), MappingProxyType(origins))

    def section(self, cls: type[T]) -> T:
        return from_mapping(cls, self.values)

    def as_json(self) -> dict[str, Any]:
        return {name: {"value": self.values[name], "origin": self.origins[name]} for name in sorted(self.values)}
