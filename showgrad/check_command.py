"""`showgrad check`. It imports what it needs when it runs, so that --help is quick."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import showgrad as sg
from showgrad import options

_FILE_HELP = "Claims in a text file, LaTeX notes (.md, .tex), or file.py:backward (which imports that file)."


def _work(file: str) -> dict[str, Any]:
    """What FILE holds, as an argument of `sg.check`."""
    from showgrad.loading import member
    from showgrad.numeric.checking.texts import NOTES

    if file.endswith(".py") or file.rpartition(":")[0].endswith(".py"):
        return {"backward": member(file, default="backward")}
    return {"notes" if file.lower().endswith(NOTES) else "claims": Path(file)}


def check(
    model: options.Model,
    file: Annotated[str, Argument(metavar="FILE", help=_FILE_HELP, show_default=False)],
    shape: options.Shapes = None,
    constant: options.Constants = None,
    wrt: options.Wrt = None,
    size: options.Sizes = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="The precision of code: float32 or float64.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(metavar="SYMBOL=NAME", help="What a symbol in the notes is: U=W_hh.")
    ] = None,
    html: Annotated[
        Path | None, Option("--html", "--output", "-o", metavar="FILE", help="Write the notes, marked up.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Check your own gradient, and name what is wrong."""
    found = options.loaded(model, shape, constant)
    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints must not get into --json.
        result = sg.check(
            found,
            **_work(file),
            names=options.pairs("--name", name, "U=W_hh"),
            html=html,
            wrt=options.listed(wrt),
            sizes=options.sizes(size),
            dtype=dtype,
            seed=seed,
        )
    print(result.to_json() if as_json else result)
    if not result.ok:
        raise typer.Exit(1)
