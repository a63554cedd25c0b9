"""The value of each setting of a run, and where it came from."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    pinned: frozenset[str] = frozenset()  # those that no suggestion changes: the given ones, and a resumed run's own
    usual: Mapping[str, Any] = field(default_factory=dict)  # what each would be if it were not pinned

    @classmethod
    def of(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> "Choices":
        return cls({}, {}).suggest("default", defaults).pin("given", given)

    def __getitem__(self, name: str) -> Any:
        """None for a setting that this kind of run does not have."""
        return self.values.get(name)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if self.origins[name] == "given"}

    def suggest(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """These values, except where one is pinned."""
        choices = self.settle(origin, {name: value for name, value in values.items() if name not in self.pinned})
        return dataclasses.replace(choices, usual=MappingProxyType({**self.usual, **values}))

    def pin(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """As `suggest`, and no later suggestion changes them."""
        new = {name: value for name, value in values.items() if name not in self.pinned or origin == "given"}
        return dataclasses.replace(self.settle(origin, new), pinned=self.pinned.union(new))

    def settle(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """These values, even for pinned settings. One that was given still counts as given."""
        origins = {name: origin for name in values if self.origins.get(name) != "given"}
        return dataclasses.replace(
            self,
            values=MappingProxyType({**self.values, **values}),
            origins=MappingProxyType({**self.origins, **origins}),
        )

    def completed(self, section: Any) -> "Choices":
        """With the values that a dataclass of settings has derived for itself."""
        fields = dataclasses.asdict(section)
        return self.suggest("default", {name: value for name, value in fields.items() if self[name] is None})

    def without(self, *names: str) -> "Choices":
        values = MappingProxyType({name: x for name, x in self.values.items() if name not in names})
        origins = MappingProxyType({name: self.origins[name] for name in values})
        return Choices(values, origins, self.pinned.difference(names), self.usual)

    def section(self, cls: type[T]) -> T:
        return from_mapping(cls, self.values)

    def as_json(self) -> dict[str, Any]:
        return {name: {"value": self.values[name], "origin": self.origins[name]} for name in sorted(self.values)}
