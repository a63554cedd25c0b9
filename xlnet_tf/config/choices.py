"""The value of each setting of a run, and where it came from."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from xlnet_tf.config.fields import field_names, from_mapping
from xlnet_tf.config.schemas import RUN_SECTIONS

T = TypeVar("T")
Origin = Literal["given", "model", "data", "default"]
_SHARED = frozenset(name for section in RUN_SECTIONS for name in field_names(section))


@dataclass(frozen=True)
class Choices:
    """The settings of one run. They never change: each method returns new ones.

    A name must be one of the run's own or of a shared section. Any other is a slip of ours, and raises KeyError.
    """

    values: Mapping[str, Any]
    origins: Mapping[str, Origin]
    pinned: frozenset[str] = frozenset()  # those that no suggestion changes: the given ones, and a resumed run's own
    usual: Mapping[str, Any] = field(default_factory=dict)  # what each would be if it were not pinned

    @classmethod
    def of(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> "Choices":
        return cls({}, {}).with_new(defaults).pin("given", given)

    def _require_known(self, *names: str) -> None:
        for name in names:
            if name not in self.values and name not in _SHARED:
                raise KeyError(f"This run has no setting {name!r}.")

    def __getitem__(self, name: str) -> Any:
        """A shared setting that this kind of run does not take is None."""
        self._require_known(name)
        return self.values.get(name)

    def origin(self, name: str) -> Origin:
        self._require_known(name)
        return self.origins.get(name, "default")

    def is_given(self, name: str) -> bool:
        return self.origin(name) == "given"

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if self.origins[name] == "given"}

    def with_new(self, defaults: Mapping[str, Any]) -> "Choices":
        """Adds those of these settings that the run does not have yet."""
        new = {name: value for name, value in defaults.items() if name not in self.values}
        return dataclasses.replace(
            self,
            values=MappingProxyType({**self.values, **new}),
            origins=MappingProxyType({**self.origins, **dict.fromkeys(new, "default")}),
            usual=MappingProxyType({**self.usual, **new}),
        )

    def suggest(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """Sets these values, except where a setting is pinned."""
        choices = self.settle(origin, {name: value for name, value in values.items() if name not in self.pinned})
        return dataclasses.replace(choices, usual=MappingProxyType({**self.usual, **values}))

    def pin(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """Sets values as `suggest` does, and pins them, so that no later suggestion changes them."""
        new = {name: value for name, value in values.items() if name not in self.pinned or origin == "given"}
        return dataclasses.replace(self.settle(origin, new), pinned=self.pinned.union(new))

    def settle(self, origin: Origin, values: Mapping[str, Any]) -> "Choices":
        """Sets these values, even for pinned settings. One that was given still counts as given."""
        self._require_known(*values)
        origins = {name: origin for name in values if self.origins.get(name) != "given"}
        return dataclasses.replace(
            self,
            values=MappingProxyType({**self.values, **values}),
            origins=MappingProxyType({**self.origins, **origins}),
        )

    def completed(self, section: Any) -> "Choices":
        """Fills in the values that a dataclass of settings has derived for itself."""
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
