"""The command line. It imports the rest only once a command runs, so ``--help`` is quick."""

import gc
import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from dtransx.cluster.startup import gc_paused_for_imports
from dtransx.errors import InputError, RunError
from dtransx.pipeline import commands as using
from dtransx.store.faults import room_for_libraries

app = typer.Typer(
    help="Train knowledge graph embeddings on a laptop or a Dask cluster, and predict links.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file of settings.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE", help="Settings to change, such as groups.0.nodes=4."),
]


@contextmanager
def _saying_how_to_go_on(what: str, overwrite: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        advice = "the same command " + (f"starts the new {what} again" if overwrite else "resumes")
        print(f"stopped; {getattr(stop, '__notes__', [advice])[-1]}", file=sys.stderr)
        raise typer.Exit(1) from None


@app.command()
def run(
    config: Config,
    overrides: Overrides = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in the output folder.")
    ] = False,
) -> None:
    """Train and evaluate, or resume; print the metrics."""
    with _saying_how_to_go_on("run", overwrite):
        with gc_paused_for_imports():
            from dtransx.pipeline.stages import run as run_stages

        model = run_stages(config, overrides or (), overwrite=overwrite)
    print(json.dumps(model.metrics, indent=2))


@app.command()
def search(
    config: Config,
    overrides: Overrides = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Begin a new search. Earlier winners' runs stay.")
    ] = False,
) -> None:
    """Compare settings on validation triples, or resume; test the best."""
    with _saying_how_to_go_on("search", overwrite):
        with gc_paused_for_imports():
            from dtransx.pipeline.search_request import missing_extra

            if problem := missing_extra():
                raise InputError(problem)
            from dtransx.pipeline.search import search as run_search

        result = run_search(config, overrides or (), overwrite=overwrite)
    print(json.dumps(result, indent=2))


@app.command()
def check(config: Config, overrides: Overrides = None) -> None:
    """Show how the data is read and laid out; train nothing."""
    from dtransx.pipeline.check import check as describe

    print("\n".join(describe(config, overrides or ())))


for _command in (using.evaluate, using.predict, using.explain, using.similar, using.export):
    app.command()(_command)


def _interrupt(*_: object) -> None:
    """Unwind, which stops the cluster. Dask would log each abandoned wait with a traceback."""
    logging.disable()
    raise KeyboardInterrupt


def main() -> None:
    gc.set_threshold(100_000)  # a short command is mostly imports, which leave no garbage
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels in any script, in any locale
    try:
        with room_for_libraries():
            status = app(standalone_mode=True)
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except SystemExit as stop:
        status = stop.code
        if status == 130:  # how typer reports an interrupt
            print("stopped", file=sys.stderr)
            status = 1
    gc.freeze()  # or Python would search all that was imported once more on its way out
    sys.exit(status)
