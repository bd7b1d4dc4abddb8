"""From the command line's MODEL to a model: a catalog name, `file.py:function`, or a formula."""

import contextlib
import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from showgrad import api
from showgrad.derive.errors import Error, InputError
from showgrad.derive.model import Model
from showgrad.derive.signature import nearest
from showgrad.models import catalog
from showgrad.numeric.files import path_of

_PREFIX = "showgrad_model_"


def load(text: str, shapes: Mapping[str, str], constants: Mapping[str, Any]) -> Model:
    """`shapes` declare the inputs of a formula or a plain function, and replace those that a model has."""
    text = text.strip()
    found: Any
    file, _, name = text.rpartition(":")
    if text in catalog:
        found = catalog[text]
    elif name.isidentifier() and (file.endswith(".py") or os.path.isfile(os.path.expanduser(file))):
        found = _from_file(path_of(file), name)
    elif text.endswith(".py"):
        found = _from_file(path_of(text), None)
    elif shapes:
        found, shapes = api.formula(text, **shapes), {}
    elif text.replace("-", "_").isidentifier():
        raise InputError(
            f"the catalog has no model {text!r}{nearest(text, catalog) or '; see showgrad list'}"
        )
    else:
        raise InputError(
            f"{text!r} is neither a catalog name nor file.py:function; "
            'a formula needs the shape of each input, as in --shape W="m n"'
        )
    if not isinstance(found, Model):
        if not shapes:
            raise InputError(
                f'{name} is a plain function: give the shape of each input, as in --shape x="B D"'
            )
        found = Model(found, shapes)
    elif shapes:
        found = Model(found, {**found.shapes, **shapes})
    model: Model = found.bind(**constants) if constants else found
    return model


def member(text: str, default: str) -> Any:
    """What `file.py:name` names. `file.py` alone means its `default`."""
    file, name = (text, default) if text.endswith(".py") else text.rsplit(":", 1)
    members = vars(_imported(path_of(file)))
    if name not in members:
        raise InputError(f"{file} has no {name}{nearest(name, members) or f'; write {file}:NAME'}")
    return members[name]


def is_imported(path: Path) -> bool:
    """Whether a file is one that the command line named and ran."""
    file = os.path.realpath(path)
    return any(name.startswith(_PREFIX) and each.__file__ == file for name, each in list(sys.modules.items()))


def _from_file(path: Path, name: str | None) -> Any:
    members = vars(_imported(path))
    models = [key for key, value in members.items() if isinstance(value, Model)]
    if name is None:
        if len(models) != 1:
            raise InputError(
                f"say which function of {path} is meant, as in {path}:{(models or ['function'])[0]}"
            )
        name = models[0]
    if name not in members:
        functions = [key for key, value in members.items() if inspect.isfunction(value)]
        raise InputError(f"{path} has no function {name}{nearest(name, models + functions)}")
    if not (name in models or inspect.isfunction(members[name])):
        raise InputError(f"{name} in {path} is a {type(members[name]).__name__}, not a function")
    return members[name]


def _imported(path: Path) -> ModuleType:
    """Run a file as a module. Whatever it is called, it shadows nothing, and it can import its neighbours."""
    try:
        source, file = path.read_bytes(), os.path.realpath(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    name = _PREFIX + hashlib.blake2b(os.fsencode(file) + source, digest_size=8).hexdigest()
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    sys.path.append(str(Path(file).parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # What it prints must not get into --json.
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        if isinstance(error, Error):
            raise
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        cause = error.msg if isinstance(error, SyntaxError) and not lines else error
        raise InputError(f"{path}{f':{line}' if line else ''}: {type(error).__name__}: {cause}") from None
    return module
