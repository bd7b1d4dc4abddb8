"""The command line's options, and how their text is read. This module loads nothing heavy."""

import ast
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from showgrad.derive.errors import InputError

if TYPE_CHECKING:
    from showgrad.derive import model

MODEL_HELP = "A catalog name, file.py:function (which imports that file), or a formula with --shape."

Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=SHAPE", help='An input\'s shape: W="m n".')
]
Constants = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A constant's value: eps=1e-3.")
]
Wrt = Annotated[list[str] | None, Option("--wrt", metavar="NAMES", help="Only these inputs' gradients: W,b.")]
Sizes = Annotated[list[str] | None, Option("--size", metavar="NAME=N", help="Fix a size: T=35.")]
Backends = Annotated[list[str] | None, Option("--backend", metavar="NAMES", help="Only these back ends.")]
Dtypes = Annotated[list[str] | None, Option("--dtype", metavar="NAME", help="Only float32, or only float64.")]
Device = Annotated[str, Option("--device", metavar="NAME", help="Where kernel and PyTorch run: cpu, cuda.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="The seed of the samples.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Notation = Annotated[
    str | None, Option("--notation", metavar="partial|bar", help="How gradients are written.")
]
Time = Annotated[
    str | None, Option("--time", metavar="subscript|superscript", help="Where the step t is written.")
]
Names = Annotated[list[str] | None, Option("--name", metavar="OLD=NEW", help="Print a name another way.")]
Jacobians = Annotated[
    list[str] | None, Option("--jacobian", metavar="NAME", help="Add the Jacobian in this input.")
]
Hessians = Annotated[
    list[str] | None, Option("--hessian", metavar="NAME", help="Add the Hessian in this input; w,b is mixed.")
]


def pairs(option: str, given: Iterable[str] | None, example: str) -> dict[str, str]:
    """Repeated NAME=VALUE options as a mapping."""
    found: dict[str, str] = {}
    for each in given or ():
        name, equals, value = (part.strip() for part in each.partition("="))
        if not (name and equals):
            raise InputError(f"{option} takes a name, = and a value, as in {option} {example}, not {each!r}")
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} twice: {found[name]!r} and {value!r}")
    return found


def listed(given: Iterable[str] | None) -> list[str] | None:
    """A repeated option, each use of which may hold several values between commas or spaces."""
    if not given:
        return None
    if not (words := " ".join(given).replace(",", " ").split()):
        raise InputError("an option that takes a list was given an empty one")
    return words


def sizes(given: Iterable[str] | None) -> dict[str, Any] | None:
    return {name: _literal(text) for name, text in pairs("--size", listed(given), "T=35").items()} or None


def loaded(text: str, shapes: Shapes, constants: Constants) -> "model.Model":
    """The model that MODEL, --shape and --set describe."""
    from showgrad.loading import load

    values = {name: _literal(value) for name, value in pairs("--set", constants, "eps=1e-3").items()}
    return load(text, pairs("--shape", shapes, 'W="m n"'), values)


def _literal(text: str) -> Any:
    """A Python literal; a bare word is text."""
    try:
        return ast.literal_eval(text.replace("−", "-"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
