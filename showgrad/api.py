"""The public functions. Each loads the machinery behind it only when it is called."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from showgrad.derive import derivation
from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.formulas import Formula
from showgrad.numeric.derivatives import Asked, requested
from showgrad.numeric.files import check_writable, path_of, write_atomically
from showgrad.numeric.functions import FUNCTIONS

if TYPE_CHECKING:
    from showgrad.numeric.checking.result import Result
    from showgrad.numeric.kernel import Kernel
    from showgrad.numeric.layers.function import TorchFunction
    from showgrad.numeric.layers.module import TorchModule
    from showgrad.numeric.verification.verdict import Verdict


class Derivation(derivation.Derivation):
    """A model's backward pass. It prints as text, and displays as mathematics in a notebook."""

    def latex(self) -> str:
        """The forward and backward equations in LaTeX."""
        from showgrad import reports

        return reports.latex(self)

    def jacobian(self, name: str) -> Formula:
        """The derivative of the result with respect to an input: the result's axes, then the input's."""
        return Formula.of(super().jacobian(name), self, name)

    def hessian(self, name: str, other: str | None = None) -> Formula:
        """The second derivative of a scalar result: the axes of one input, then those of the other."""
        return Formula.of(super().hessian(name, other), self, name, other or name)

    def __str__(self) -> str:
        from showgrad import reports

        return reports.text(self)

    def __repr__(self) -> str:
        return f"<derivation of {self.model.name} with respect to {', '.join(self.wrt) or 'nothing'}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Mapping[str, Any]:
        from showgrad import reports

        return reports.notebook(self)


def model(function: Callable[..., Any] | None = None, /, **shapes: str) -> Any:
    """Declare the shape of each input of a forward function, as a decorator or by passing the function.

    >>> import showgrad as sg
    >>> @sg.model(x="B D", W="D H")
    ... def layer(x, W):
    ...     return sg.tanh(x @ W)
    """
    if function is None:
        return lambda written: Model(written, shapes)
    return Model(function, shapes)


def formula(text: Any, /, **shapes: str) -> Model:
    """Read a forward pass from text, in which the functions of the language go by their bare names.

    A scalar SymPy expression may stand in place of the text. Its symbols are scalars unless given a shape.

    >>> formula("sum((X @ w - y)**2)", X="n d", w="d", y="n").name
    'formula'
    """
    from showgrad.derive.reading.formula import formula as read

    return read(text, shapes, FUNCTIONS)


def substitute(model: Model, /, **values: float | str) -> Model:
    """The model with a number or a formula in place of each named value, and its equations simplified.

    >>> import showgrad as sg
    >>> plain = substitute(sg.catalog["gru"], z=0, r=1)
    >>> [each.target.name for each in plain.program.equations]
    ['h_tilde', 'h', 'y']
    """
    from showgrad.derive.substitution import substitute as rewritten

    return rewritten(differentiate(model).model, values, FUNCTIONS)


def differentiate(model: Model | Derivation, wrt: Iterable[str] | None = None) -> Derivation:
    """Derive the gradients with respect to the inputs `wrt`; by default all that have one."""
    if isinstance(model, derivation.Derivation):
        if wrt is None and isinstance(model, Derivation):
            return model
        return Derivation(model.model, model.wrt if wrt is None else wrt)
    if not isinstance(model, Model):
        hint = 'declare its shapes with sg.model(function, x="B D")'
        if isinstance(model, str):
            hint = "take one from sg.catalog, or read a formula with sg.formula"
        raise InputError(f"expected a model, not {type(model).__name__}: {hint}")
    return Derivation(model, wrt)


def kernel(
    model: Model | Derivation, backend: str = "compiled", wrt: Iterable[str] | None = None
) -> "Kernel":
    """Generate code for the value and the gradients: `compiled`, `numpy`, `torch` or `triton`."""
    from showgrad.numeric.kernel import Kernel

    return Kernel(differentiate(model, wrt), backend)


def torch_function(
    model: Model | Derivation, backend: str | None = None, wrt: Iterable[str] | None = None
) -> "TorchFunction":
    """The model as a function of tensors, whose backward pass under autograd is the derived kernel.

    By default CPU tensors go to the `compiled` back end, and all others to `torch`.
    """
    from showgrad.numeric.layers.function import TorchFunction

    return TorchFunction(differentiate(model, wrt), backend)


def torch_module(model: "Model | Derivation | TorchFunction", /, **parameters: Any) -> "TorchModule":
    """An `nn.Module` that holds the given inputs as its parameters, and is called with the others."""
    from showgrad.numeric.layers.function import TorchFunction
    from showgrad.numeric.layers.module import TorchModule

    return TorchModule(model if isinstance(model, TorchFunction) else torch_function(model), parameters)


def verify(
    model: "Model | Derivation | Kernel",
    *,
    backend: str | Iterable[str] | None = None,
    dtype: Any = None,
    device: Any = "cpu",
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    wrt: Iterable[str] | None = None,
    jacobian: Asked = None,
    hessian: Asked = None,
) -> "Verdict":
    """Compare the derivation and its kernels with PyTorch, mpmath and SymPy.

    By default every back end that runs on the device is tried, in float64 and float32. `sizes` fixes some
    or all of the named sizes; the others vary from sample to sample. Given a kernel, it tries that one.
    The formulas for the inputs that `jacobian` and `hessian` name are compared with `torch.func`.
    """
    from showgrad.models.references import references_of
    from showgrad.numeric.kernel import Kernel
    from showgrad.numeric.verification.derivatives import with_derivatives
    from showgrad.numeric.verification.verify import verify as run

    options = {"dtype": dtype, "device": device, "sizes": sizes, "seed": seed}
    if isinstance(model, Kernel):
        if backend is not None or wrt is not None:
            raise InputError("a kernel has its own backend and wrt; pass the model to choose others")
        given, derived = model, model.derivation
        options |= {"backend": given.backend, "kernel_of": lambda *_: given}
    else:
        derived = differentiate(model, wrt)
        options |= {"backend": backend}
    asked = requested(derived, jacobian, hessian)
    return with_derivatives(run(derived, references=references_of(derived.model), **options), derived, asked)


def check(
    model: Model | Derivation,
    *,
    claims: str | PathLike[str] | None = None,
    backward: Any = None,
    notes: str | PathLike[str] | None = None,
    names: Mapping[str, str] | None = None,
    html: str | PathLike[str] | None = None,
    wrt: Iterable[str] | None = None,
    sizes: Mapping[str, int] | None = None,
    dtype: Any = None,
    seed: int = 0,
) -> "Result":
    """Judge a gradient that you derived: `claims` line by line, the code `backward`, or LaTeX `notes`.

    `claims` is text or a path. `backward(dy, **inputs)` returns {input name: gradient} on NumPy arrays, or is
    a `torch.autograd.Function`; its `dtype` is found out unless you give it. `notes` is text or a path too;
    `names` maps their symbols to the model's, and `html` is where to write a marked-up copy.

    >>> check(formula("sum(w**2)", w="d"), claims="dw = 2 * w").ok
    True
    """
    from showgrad.numeric.checking.claims import check_claims
    from showgrad.numeric.checking.code import check_code

    derived = differentiate(model, wrt)
    if sum(each is not None for each in (claims, backward, notes)) != 1:
        raise InputError("give one of claims, backward and notes")
    if notes is None and (names or html):
        raise InputError("names and html are for LaTeX notes, in a .md or .tex file")
    if backward is not None:
        return check_code(derived.model, backward, derived.wrt, sizes, seed, dtype)
    if dtype is not None:
        raise InputError("dtype is for code; claims are judged in float64")
    if notes is not None:
        from showgrad.notes.markup import check_notes

        return check_notes(derived.model, notes, names, html, derived.wrt, sizes, seed)
    return check_claims(derived.model, claims, derived.wrt, sizes, seed)


def _verdict_for(derived: Derivation, given: "Verdict | bool") -> "Verdict | None":
    from showgrad.numeric.verification.verdict import Verdict

    if given is False or given is None:
        return None
    if given is True:
        return verify(derived)
    if not isinstance(given, Verdict):
        raise InputError(f"verdict must be True, False or the result of sg.verify, not {given!r}")
    if given.model != derived.model.name:
        raise InputError(f"this verdict is about {given.model}, not {derived.model.name}")
    return given


def report(
    model: Model | Derivation,
    path: str | PathLike[str],
    *,
    wrt: Iterable[str] | None = None,
    verdict: "Verdict | bool" = True,
    detail: str = "brief",
    jacobian: Asked = None,
    hessian: Asked = None,
    **style: Any,
) -> Path:
    """Write the derivation as `.tex`, `.pdf`, `.html` or `.md`, by the path's suffix.

    The model is verified first, and the report ends with the verdict. Pass a `verdict` that you already
    have to use that one, or False to leave it out. `jacobian` and `hessian` name inputs whose Jacobian or
    Hessian is shown and verified too; `hessian="w,b"` is a mixed block.
    """
    from showgrad import results
    from showgrad.reports.formats import check_suffix

    path, derived = path_of(path), differentiate(model, wrt)
    check_suffix(suffix := path.suffix.lower())
    check_writable(path)
    asked, style = requested(derived, jacobian, hessian), style | {"jacobian": jacobian, "hessian": hessian}
    found = _verdict_for(derived, verdict)
    if found is not None and asked:
        from showgrad.numeric.verification.derivatives import with_derivatives

        found = with_derivatives(found, derived, asked)
    write_atomically({path: results.render(derived, [suffix], found, detail=detail, **style)[suffix]})
    return path
