"""Options that several commands share."""

import typer

JSON = typer.Option(False, "--json", help="Print one JSON object and nothing else.")
SEED = typer.Option(0, help="The same seed gives the same result.")
THREADS = typer.Option(None, min=1, help="Threads to use.  [default: the usable cores]")
LABEL = typer.Option(
    None, metavar="COLUMN", help="A table's label column, by name or number from 1.  [default: the last]"
)
