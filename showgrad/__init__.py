"""Write a forward pass once; get its derivation, fast kernels and a verdict against PyTorch.

Names are loaded on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_HOMES = {
    "showgrad.api": (
        "Derivation",
        "check",
        "differentiate",
        "formula",
        "kernel",
        "model",
        "report",
        "substitute",
        "torch_function",
        "torch_module",
        "verify",
    ),
    "showgrad.derive.errors": ("Error", "InputError", "ModelError", "ShapeError"),
    "showgrad.derive.model": ("Model",),
    "showgrad.models": ("catalog",),
    "showgrad.optimisers": ("SGD",),
    "showgrad.numeric.kernel": ("Kernel",),
    "showgrad.numeric.threads": ("set_threads",),
    "showgrad.numeric.verification.verdict": ("Verdict",),
}

if TYPE_CHECKING:
    from showgrad.api import Derivation as Derivation
    from showgrad.api import check as check
    from showgrad.api import differentiate as differentiate
    from showgrad.api import formula as formula
    from showgrad.api import kernel as kernel
    from showgrad.api import model as model
    from showgrad.api import report as report
    from showgrad.api import substitute as substitute
    from showgrad.api import torch_function as torch_function
    from showgrad.api import torch_module as torch_module
    from showgrad.api import verify as verify
    from showgrad.derive.errors import Error as Error
    from showgrad.derive.errors import InputError as InputError
    from showgrad.derive.errors import ModelError as ModelError
    from showgrad.derive.errors import ShapeError as ShapeError
    from showgrad.derive.model import Model as Model
    from showgrad.models import catalog as catalog
    from showgrad.numeric.functions import *  # noqa: F403
    from showgrad.numeric.kernel import Kernel as Kernel
    from showgrad.numeric.threads import set_threads as set_threads
    from showgrad.numeric.verification.verdict import Verdict as Verdict
    from showgrad.optimisers import SGD as SGD
else:

    def __dir__() -> list[str]:
        functions = import_module("showgrad.numeric.functions").FUNCTIONS
        return sorted([*functions, *(name for names in _HOMES.values() for name in names)])

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        home = next((module for module, names in _HOMES.items() if name in names), None)
        # `from showgrad import cli` asks here first, and should not load NumPy.
        if home is None and (
            not name.isidentifier()
            or name.startswith("_")
            or find_spec(f"showgrad.{name}")
            or name not in __dir__()
        ):
            raise AttributeError(f"module 'showgrad' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(home or "showgrad.numeric.functions"), name)
        return value
