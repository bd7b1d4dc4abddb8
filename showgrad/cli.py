"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import showgrad as sg
from showgrad import options
from showgrad.book.command import book
from showgrad.check_command import check
from showgrad.derive.errors import Error, InputError
from showgrad.numeric.files import check_writable, path_of, write_atomically

if TYPE_CHECKING:
    from showgrad.api import Derivation
    from showgrad.numeric.verification.verdict import Verdict

NOT_PASSED, BAD_INPUT = 1, 2
_NEGATED = re.compile(r"-(?!-).*[(@*+]|-[^-o].*/")
"""A formula such as -sum(y * log(p)) is not an option, but -oout/lstm is."""

app = typer.Typer(
    help="Write a forward pass once; get its derivation, fast kernels and a verdict against PyTorch.",
    epilog="Exit status: 0 passed, 1 failed or inconclusive, 2 bad input.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"showgrad {sg.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _derivation(
    model: str, shape: options.Shapes, constant: options.Constants, wrt: options.Wrt
) -> "Derivation":
    return sg.differentiate(options.loaded(model, shape, constant), options.listed(wrt))


def _style(name: options.Names, **style: Any) -> dict[str, Any]:
    """Report options, refused now and not after a long verification."""
    from showgrad.reports.style import Style

    style["names"] = options.pairs("--name", name, "W_xh=U")
    Style.of(**style)
    return style


def _say(text: object) -> None:
    """Print what is not the command's result."""
    print(text, file=sys.stderr)


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _kernel_file(path: Path, name: str) -> Path:
    """Where a kernel goes, given a file or a folder."""
    from showgrad.loading import is_imported

    if not path.suffix or os.path.isdir(path):
        path /= f"{name}_kernel.py"
    if is_imported(path):
        raise InputError(f"{path} holds the model, and would be lost; write the kernel to another file")
    check_writable(path)
    return path


def _finish(verdicts: Iterable["Verdict"]) -> None:
    if not all(each.ok for each in verdicts):
        raise typer.Exit(NOT_PASSED)


@app.command()
def report(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")] = Path(),
    shape: options.Shapes = None,
    constant: options.Constants = None,
    wrt: options.Wrt = None,
    detail: Annotated[str, Option(metavar="brief|full", help="full adds the working in indices.")] = "brief",
    notation: options.Notation = None,
    time: options.Time = None,
    name: options.Names = None,
    jacobian: options.Jacobians = None,
    hessian: options.Hessians = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The report's title.")] = None,
    fragment: Annotated[bool, Option("--fragment", help="Leave the preamble out of the .tex file.")] = False,
    figures: Annotated[bool, Option(help="Draw the figures.")] = True,
    backend: options.Backends = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Verify a model, and write its report, kernel and verdict.

    The files are NAME.tex, NAME.pdf, NAME.html, NAME_kernel.py and NAME.json.
    A kernel that failed is not written.
    """
    from showgrad import results

    derivation = _derivation(model, shape, constant, wrt)
    style = _style(
        name, detail=detail, notation=notation, time=time, title=title, fragment=fragment, figures=figures
    )
    stem, output = derivation.model.name, path_of(output)
    kernel_file = _kernel_file(output / f"{stem}_kernel.py", stem)
    backends = options.listed(backend)
    asked: dict[str, Any] = {"jacobian": jacobian, "hessian": hessian}
    style |= asked
    verdict = sg.verify(derivation, backend=backends and ["numpy", *backends], seed=seed, **asked)
    rendered = results.render(derivation, (".tex", ".pdf", ".html"), verdict, **style)
    files = {output / f"{stem}{suffix}": content for suffix, content in rendered.items()}
    if verdict.status != "failed":
        files[kernel_file] = sg.kernel(derivation, "numpy").source.encode()
    files[output / f"{stem}.json"] = f"{verdict.to_json()}\n".encode()
    write_atomically(files)
    if as_json:
        print(verdict.to_json())
    else:
        print(verdict, "", *(f"Wrote {path}" for path in files), sep="\n")
    if kernel_file not in files:
        earlier = f"; {kernel_file} is from an earlier run" if kernel_file.exists() else ""
        _say(f"No kernel was written{earlier}.")
    _finish([verdict])


@app.command("list")
def list_(as_json: options.Json = False) -> None:
    """List the catalog."""
    import inspect

    from showgrad.models import GROUPS, catalog
    from showgrad.numeric.verification import tables

    entries = [
        {
            "name": name,
            "group": GROUPS[each.group],
            "summary": inspect.getdoc(each.function),
            "shapes": each.shapes,
        }
        for name, each in catalog.entries.items()
    ]
    rows = ([str(each[key]) for key in ("name", "group", "summary")] for each in entries)
    print(json.dumps(entries, indent=2) if as_json else tables.text(("Name", "Group", "Model"), rows))


@app.command()
def show(
    model: options.Model,
    shape: options.Shapes = None,
    constant: options.Constants = None,
    wrt: options.Wrt = None,
    notation: options.Notation = None,
    time: options.Time = None,
    name: options.Names = None,
    jacobian: options.Jacobians = None,
    hessian: options.Hessians = None,
    latex: Annotated[bool, Option("--latex", help="Print LaTeX.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a model's forward and backward equations."""
    from showgrad import reports

    derivation, style = _derivation(model, shape, constant, wrt), _style(name, notation=notation, time=time)
    style |= {"jacobian": jacobian, "hessian": hessian}
    if as_json:
        forms = {"text": reports.text(derivation, **style), "latex": reports.latex(derivation, **style)}
        _print_json({"model": derivation.model.name, "wrt": derivation.wrt, **forms})
    else:
        print((reports.latex if latex else reports.text)(derivation, **style).rstrip())


@app.command()
def kernel(
    model: options.Model,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="A .py file or a folder. By default, print."),
    ] = None,
    backend: Annotated[
        str, Option(metavar="NAME", help="Only numpy's code runs without showgrad.")
    ] = "numpy",
    shape: options.Shapes = None,
    constant: options.Constants = None,
    wrt: options.Wrt = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Verify a model's kernel, and give its code unless it failed."""
    made = sg.kernel(_derivation(model, shape, constant, wrt), backend)
    path = None if output is None else _kernel_file(path_of(output), made.model.name)
    verdict = sg.verify(made, seed=seed)
    source = None if verdict.status == "failed" else made.source
    if source is None:
        path = None
    elif path:
        write_atomically({path: source.encode()})
    if as_json:
        _print_json({"source": source, "path": path and str(path), "verdict": verdict.to_dict()})
    else:
        _say(f"{verdict.model}: passed" if verdict.ok else verdict)
        if source is None:
            _say("No kernel was written.")
        else:
            print(f"Wrote {path}" if path else source.rstrip())
    _finish([verdict])


@app.command()
def verify(
    models: Annotated[
        list[str] | None, Argument(metavar="MODEL...", help=options.MODEL_HELP, show_default=False)
    ] = None,
    everything: Annotated[bool, Option("--all", help="The whole catalog.")] = False,
    shape: options.Shapes = None,
    constant: options.Constants = None,
    wrt: options.Wrt = None,
    backend: options.Backends = None,
    dtype: options.Dtypes = None,
    device: options.Device = "cpu",
    size: options.Sizes = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare derivations and kernels with PyTorch, mpmath and SymPy."""
    names = [*(models or ()), *(sg.catalog if everything else ())]
    if not names:
        raise InputError("name a model to verify, or pass --all")
    asked: dict[str, Any] = {"backend": options.listed(backend), "dtype": options.listed(dtype)}
    asked |= {"device": device, "sizes": options.sizes(size), "seed": seed}
    if everything and not (models or shape or constant or wrt):
        from showgrad.verifying import verified

        found = verified(names, **asked)
    else:
        derivations = [_derivation(name, shape, constant, wrt) for name in names]
        found = (sg.verify(each, **asked) for each in derivations)
    verdicts, several = [], len(names) > 1
    for verdict in found:
        verdicts.append(verdict)
        if not as_json:
            print(f"{verdict.model}: passed" if several and verdict.ok else verdict, flush=True)
    if as_json and several:
        _print_json([each.to_dict() for each in verdicts])
    elif as_json:
        print(verdicts[0].to_json())
    elif several:
        print(f"{sum(each.ok for each in verdicts)} of {len(verdicts)} passed")
    _finish(verdicts)


app.command()(check)


@app.command()
def bench(
    model: options.Model,
    shape: options.Shapes = None,
    constant: options.Constants = None,
    size: options.Sizes = None,
    dtype: Annotated[str, Option(metavar="NAME", help="float32 or float64.")] = "float32",
    backend: options.Backends = None,
    as_json: options.Json = False,
) -> None:
    """Time a model's kernels beside PyTorch."""
    from showgrad.numeric.bench import Disagreement
    from showgrad.numeric.bench import bench as timed

    found = options.loaded(model, shape, constant)
    try:
        result = timed(found, sizes=options.sizes(size), dtype=dtype, backends=options.listed(backend))
    except Disagreement as error:
        _say(f"showgrad: {error}")
        raise typer.Exit(NOT_PASSED) from None
    print(result.to_json() if as_json else result)


app.command()(book)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A terminal that lacks a symbol should still show the rest.
            stream.reconfigure(errors="backslashreplace")
    given = sys.argv[1:] if arguments is None else arguments
    try:
        app([f" {each}" if _NEGATED.match(each) else each for each in given], prog_name="showgrad")
    except Error as error:
        _say(f"showgrad: {error}")
        sys.exit(BAD_INPUT)
    except (OSError, MemoryError) as error:  # As when the output goes to a full disk.
        _say(f"showgrad: {type(error).__name__}: {error}")
        sys.exit(BAD_INPUT)
