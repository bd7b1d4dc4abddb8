"""The catalog: forward functions and nothing else.

Each group is one module, whose functions marked `@entry` are listed in the order written. To add a group,
write its module and name it in `GROUPS`. PyTorch's own version of an entry goes in `references/`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.signature import nearest

F = TypeVar("F", bound=Callable[..., Any])

GROUPS = {
    "activations": "Activations",
    "losses": "Losses",
    "regularisation": "Regularisation",
    "networks": "Networks",
    "recurrent": "Recurrent",
    "modern": "Normalisation and attention",
}
"""Each group's module, and its title."""


class UnknownModel(InputError, KeyError):
    """The catalog has no entry of that name."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass
class Entry:
    """A forward function with its shapes. It is not read until its model is asked for."""

    function: Callable[..., Any]
    shapes: Mapping[str, str]

    @property
    def group(self) -> str:
        return self.function.__module__.rpartition(".")[2]

    @cached_property
    def model(self) -> Model:
        return Model(self.function, self.shapes)


_declared: list[Entry] = []


def entry(**shapes: str) -> Callable[[F], F]:
    """List a function in the catalog. It stays a plain function, which other entries may call."""

    def declare(function: F) -> F:
        _declared.append(Entry(function, shapes))
        return function

    return declare


class Catalog(Mapping[str, Model]):
    """A read-only mapping of names to models."""

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        for group in GROUPS:
            import_module(f"{__name__}.{group}")
        return {each.function.__name__: each for group in GROUPS for each in _declared if each.group == group}

    def entry_of(self, model: Model) -> Entry | None:
        """The entry that a model is, perhaps with other constants. A user's namesake is not one."""
        found = self.entries.get(model.name)
        same = found and found.function.__code__ is model.written.__code__ and found.shapes == model.shapes
        return found if same else None

    def __getitem__(self, name: str) -> Model:
        if name not in self.entries:
            raise UnknownModel(f"the catalog has no model {name!r}{nearest(str(name), self.entries)}")
        return self.entries[name].model

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<catalog of {', '.join(self)}>"


catalog = Catalog()
