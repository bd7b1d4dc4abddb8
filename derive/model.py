"""A forward function together with the equations that were read from it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from showgrad.derive.errors import InputError, ModelError
from showgrad.derive.program import Program
from showgrad.derive.reading.function import Reading, read
from showgrad.derive.reading.source import UndefinedName
from showgrad.derive.signature import Signature, Spec, nearest, parse_spec


class Model:
    """A forward function with declared shapes. Calling it runs the function as it was written.

    `specs` holds the inputs in the function's order, and `constants` its other parameters.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        shapes: Mapping[str, str],
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(function, Model):
            constants = {**function.constants, **(constants or {})}
            function = function.written
        if not inspect.isfunction(function):
            raise ModelError(f"a model must be a plain Python function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.written: Callable[..., Any] = function
        self.name: str = "model" if function.__name__ == "<lambda>" else function.__name__
        self.doc: str = inspect.getdoc(function) or ""
        self.shapes = dict(shapes)
        self.constants: dict[str, Any] = {**self._defaults(), **(constants or {})}
        parameters = inspect.signature(function).parameters
        self.specs: dict[str, Spec] = {name: self._spec(name) for name in parameters if name in shapes}
        try:
            self._read: Reading | None = self._reading()
        except UndefinedName:  # Perhaps a helper further down the file: try again at first use.
            self._read = None

    def _defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.written).parameters
        for name in self.shapes:
            if name not in parameters:
                raise ModelError(f"{self.name} has no parameter {name}{nearest(name, parameters)}")
        defaults = {}
        for name, parameter in parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD, parameter.POSITIONAL_ONLY):
                raise ModelError(
                    f"{self.name}: every parameter must be an ordinary named one, and {name} is not"
                )
            if name not in self.shapes:
                if parameter.default is parameter.empty:
                    raise ModelError(f'{self.name}: {name} has no shape; declare one, as in {name}="B D"')
                defaults[name] = parameter.default
        if not self.shapes:
            raise ModelError(f'{self.name} has no input; declare each one\'s shape, as in x="B D"')
        return defaults

    def _spec(self, name: str) -> Spec:
        text = self.shapes[name]
        if not isinstance(text, str):
            raise ModelError(f'{self.name}: the shape of {name} must be text such as "B D", not {text!r}')
        try:
            return parse_spec(text, self.constants)
        except ModelError as error:
            raise ModelError(f'{self.name}: {name}="{text}": {error}') from None

    def _reading(self) -> Reading:
        return read(self.written, self.specs, self.constants)

    @property
    def reading(self) -> Reading:
        if self._read is None:
            self._read = self._reading()
        return self._read

    @property
    def program(self) -> Program:
        """The forward equations as written. Its inputs match `specs`."""
        return self.reading.program

    @property
    def returns_tuple(self) -> bool:
        return self.reading.returns_tuple

    @property
    def library(self) -> str | None:
        """Whose meaning array methods have in this model: "numpy", "torch", or None if it doesn't matter."""
        return self.reading.library

    @property
    def signature(self) -> Signature:
        return self.reading.signature

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The function as written, taking the inputs by name, with the constants that it was read with."""
        return functools.partial(self.reading.frozen, **self.constants)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        bound = inspect.signature(self.written).bind_partial(*arguments, **named)
        return self.function(**bound.arguments)

    def bind(self, /, **constants: Any) -> "Model":
        """The same model with other constants."""
        for name in constants:
            if name not in self.constants:
                raise InputError(f"{self.name} has no constant {name}{nearest(name, self.constants)}")
        return Model(self.reading.frozen, self.shapes, {**self.constants, **constants})

    def __repr__(self) -> str:
        return f"<model {self.name}({', '.join(f'{name}={self.shapes[name]!r}' for name in self.specs)})>"
