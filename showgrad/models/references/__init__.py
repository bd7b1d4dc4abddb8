"""PyTorch's own versions of the catalog's entries, with which verification also compares them.

Each module of this package marks its functions with `@reference`. A reference takes the entry's inputs, as
tensors, and its constants, all by name.
"""

import functools
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from showgrad.derive.model import Model
from showgrad.models import catalog

F = TypeVar("F", bound=Callable[..., Any])

_references: dict[str, dict[str, Callable[..., Any]]] = {}


def reference(entry: str, title: str) -> Callable[[F], F]:
    """Mark a function as what PyTorch, under that title, has for a catalog entry."""

    def declare(function: F) -> F:
        _references.setdefault(entry, {})[title] = function
        return function

    return declare


def references_of(model: Model) -> dict[str, Callable[..., Any]]:
    """A model's references by title. A user's model has none, even under a name from the catalog."""
    if catalog.entry_of(model) is None:
        return {}
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    found = _references.get(model.name, {})
    return {title: functools.partial(function, **model.constants) for title, function in found.items()}
