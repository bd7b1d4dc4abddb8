"""The `showgrad book` command. It imports what it needs when it runs, so that --help is quick."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from showgrad import options
from showgrad.numeric.files import check_writable, write_atomically

SUFFIXES = (".tex", ".pdf", ".html")


def book(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")] = Path(),
    detail: Annotated[str, Option(metavar="brief|full", help="full adds the working in indices.")] = "brief",
    notation: options.Notation = None,
    time: options.Time = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The book's title.")] = None,
    verify: Annotated[bool, Option(help="Verify each model.")] = True,
    backend: options.Backends = None,
    seed: options.Seed = 0,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Processes that verify. By default one a core, up to 4.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write the whole catalog as one document.

    The files are book.tex, book.pdf, book.html, and book.json with the verdicts.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from showgrad.book import building, contents
    from showgrad.reports import formats
    from showgrad.reports.style import Style
    from showgrad.verifying import verified

    style = Style.of(detail=detail, notation=notation, time=time, title=title)
    check_writable(output / "book.json")
    chapters = contents.CHAPTERS
    names = [name for chapter in chapters for name in chapter.models]
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(
            "", total=len(names) * (1 + verify) + len(chapters) + len(SUFFIXES), completed=-1
        )

        def starting(work: str) -> None:
            progress.update(task, advance=1, description=work)

        verdicts, files = {}, {}
        for verdict in verified(names if verify else [], jobs, backend=options.listed(backend), seed=seed):
            verdicts[verdict.model] = verdict
            starting(f"Verified {verdict.model}")
        document = building.document(verdicts, style, chapters, lambda title: starting(f"Writing {title}"))
        for suffix in SUFFIXES:
            starting(f"Typesetting book{suffix}")
            files[output / f"book{suffix}"] = formats.write(document, suffix)
        starting("Done")
    evidence = json.dumps([each.to_dict() for each in verdicts.values()], indent=2)
    files[output / "book.json"] = f"{evidence}\n".encode()
    write_atomically(files)
    doubtful = [each for each in verdicts.values() if not each.ok]
    tally = f"{len(verdicts) - len(doubtful)} of {len(verdicts)} models passed" if verify else "Not verified"
    print(
        evidence if as_json else "\n".join([*map(str, doubtful), tally, *(f"Wrote {path}" for path in files)])
    )
    if doubtful:
        raise typer.Exit(1)
