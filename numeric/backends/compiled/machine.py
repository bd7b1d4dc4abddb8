"""The processor that code is compiled for, and turning LLVM IR into functions that can be called."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from showgrad.numeric.cache import cached

ENTRY = "entry"
"""What a module calls its one function, or table of functions, that is used from outside."""

_lock = threading.RLock()
_addresses: dict[Hashable, int] = {}

if hasattr(os, "register_at_fork"):
    _reset = _lock._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset)


@cache
def processor() -> tuple[str, str]:
    """The processor's name and features: the host's, unless Numba's settings name others."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every platform.
            features = ""
    return name or llvm.get_host_cpu_name(), features


@cache
def vector_bytes() -> int:
    features = processor()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "pic" if "ppc" in target.name else "default"
    return target.create_target_machine(
        name, features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


_compiler = cache(_target)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())


@cache
def _fingerprint() -> str:
    """Everything besides a function's own key that affects its machine code."""
    folder = Path(__file__).parent
    sources = b"".join(
        path.read_bytes() for path in (*sorted(folder.glob("*.py")), folder.parent / "numpy_helpers.py")
    )
    interpreter = (sys.implementation.cache_tag, object.__basicsize__, tuple.__basicsize__)
    tools = (llvmlite.__version__, interpreter, llvm.get_process_triple(), processor())
    return f"{hashlib.blake2b(sources).hexdigest()}{tools}"


def _object_code(text: str, symbol: str) -> bytes:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = llvm.get_process_triple(), str(_compiler().target_data)
    for each in (*module.functions, *module.global_variables):
        if each.name == ENTRY:
            each.name = symbol
    module.verify()
    return bytes(_compiler().emit_object(module))


def standalone(text: str, function: str) -> str:
    """IR from Numba, reduced to one function that refers to nothing outside itself."""
    module = llvm.parse_assembly(text)
    for each in (*module.functions, *module.global_variables):
        if each.name == function:
            each.name = ENTRY
        elif not each.is_declaration:
            each.linkage = "internal"
    builder = llvm.create_pass_builder(_compiler(), llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    foreign = [
        each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")
    ]
    if foreign:
        raise RuntimeError(f"the compiled runtime depends on {', '.join(foreign)}")
    return str(module)


def address(key: Hashable, write: Callable[[], str]) -> int:
    """Where the `ENTRY` of the IR that `write` gives is loaded. The key's repr must determine the IR."""
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                full = f"{_fingerprint()}{key!r}"
                symbol = f"showgrad_{hashlib.blake2b(full.encode(), digest_size=16).hexdigest()}"
                code = cached(full, lambda: _object_code(write(), symbol))
                _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
                _engine().finalize_object()
                _addresses[key] = _engine().get_global_value_address(symbol)
    return _addresses[key]
