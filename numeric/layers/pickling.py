"""A model in a pickle. Its equations are stored, so a lambda, a closure or a formula loads anywhere."""

import pickle
from dataclasses import replace
from typing import Any

import sympy

from showgrad.derive.errors import ModelError
from showgrad.derive.model import Model

_KEPT = ("name", "doc", "shapes", "specs")


def _absent(*_: Any, **__: Any) -> Any:
    raise ModelError("a pickle holds a model's equations and not its function; use the original model")


def dumps(model: Model) -> bytes:
    kept = {name: getattr(model, name) for name in _KEPT}
    return pickle.dumps((kept, replace(model.reading, frozen=_absent)))


def loads(stored: bytes) -> Model:
    with sympy.evaluate(False):  # SymPy would multiply out 0.1 * (a - b), which then rounds differently.
        kept, reading = pickle.loads(stored)
    model = Model.__new__(Model)
    vars(model).update(kept, written=_absent, constants={}, _read=reading)
    return model
