"""The command line. Each command has a file that parses, calls the library and prints."""

import gc
import logging
import os
import sys

import typer

from edge_teach import __version__
from edge_teach.cli import (
    bench,
    bundle,
    compare,
    demo,
    deploy,
    doctor,
    export,
    measure,
    predict,
    replay,
    report,
    score,
    select,
    teach,
)
from edge_teach.errors import EdgeTeachError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(demo.demo)
app.command()(teach.teach)
app.command()(replay.replay)
app.command()(bench.bench)
app.command(context_settings=measure.SETTINGS)(measure.measure)
app.command()(doctor.doctor)
app.command()(score.score)
app.command()(select.select)
app.command()(export.export)
app.command()(predict.predict)
app.command()(bundle.bundle)
app.command()(bundle.commission)
app.command()(deploy.deploy)
app.command()(compare.compare)
app.command()(report.report)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"edge-teach {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Pick the examples that a model learns from, on the device."""
    if context.invoked_subcommand != "measure":  # whose command must run as it would alone
        # Left to themselves, idle threads spin for tens of milliseconds after each product, and burn energy.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def main() -> None:
    logging.basicConfig(format="Warning: %(message)s")
    gc.set_threshold(50_000)  # imports make many objects, and little garbage
    try:
        app(prog_name="edge-teach")
    except (EdgeTeachError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # spares the last collections
