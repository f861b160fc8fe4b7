"""edge-teach bench"""

from pathlib import Path
from typing import List, Optional

from typer import Argument, Option

import edge_teach
from edge_teach.cli import options
from edge_teach.cli.output import print_json, progress_bar
from edge_teach.errors import EdgeTeachError
from edge_teach.report.text import wrote


def bench(
    pool: Path = Argument(..., help="A LIBSVM, CSV, TSV, NPZ or IDX file."),
    method: Optional[str] = Option(
        None, metavar="A,B", help="Of lst, imt, lst-paper, sgd and numpy-imt.  [default: lst,imt,sgd]"
    ),
    preset: Optional[str] = Option(None, metavar="lst-paper", help="The LST paper's experiment on a TX2."),
    until: Optional[float] = Option(
        None, metavar="DISTANCE", help="The goal.  [default: imt's distance after 1,000 steps]"
    ),
    until_loss: Optional[float] = Option(None, help="A mean loss on the pool as the goal."),
    until_accuracy: Optional[float] = Option(None, help="An accuracy on the pool as the goal, from 0 to 1."),
    steps: Optional[int] = Option(
        None, help="Give up on a method after this many steps.  [default: 100,000]"
    ),
    loss: Optional[str] = options.LOSS,
    teacher: Optional[Path] = options.TEACHER,
    label: Optional[str] = options.LABEL,
    features: Optional[List[str]] = options.FEATURES,
    drop: Optional[List[str]] = options.DROP,
    missing: Optional[List[str]] = options.MISSING,
    test: Optional[Path] = options.TEST,
    lr: Optional[float] = options.LR,
    raw: bool = options.RAW,
    bits: Optional[int] = Option(None, help="lst-paper's K."),
    tables: Optional[int] = Option(None, help="lst-paper's L."),
    repeats: int = Option(3, help="Rounds, each of which measures idle and every method."),
    settle: Optional[float] = Option(
        None, metavar="SECONDS", help="Run this long before each window.  [default: 2 or more with a meter]"
    ),
    window: Optional[float] = Option(
        None, metavar="SECONDS", help="Measure for this long.  [default: 10 or more with a meter, else 0.2]"
    ),
    out: Optional[Path] = Option(None, metavar="DIR", help="Write the record, its CSV and the report here."),
    seed: int = options.SEED,
    threads: int = Option(1, help="Threads for NumPy. The compiled loops use one."),
    root: Path = options.ROOT,
    board: Optional[str] = options.BOARD,
    rails: Optional[str] = options.RAILS,
    calibration: Optional[str] = options.CALIBRATION,
    as_json: bool = options.JSON,
    as_csv: bool = Option(False, "--csv", help="Print CSV, a row for each method."),
) -> None:
    """Compare the methods: steps, time and joules to the same goal."""
    keywords = {name: value for name, value in locals().items() if not name.startswith("as_")}
    if as_json and as_csv:
        raise EdgeTeachError("--json and --csv both use standard output. Give one of them.")
    from edge_teach.report.bench import bench_text
    from edge_teach.report.bench_csv import bench_csv

    with progress_bar() as progress:
        result = edge_teach.bench(**keywords, progress=progress)
    if as_json:
        print_json(result.record())
    elif as_csv:
        print(bench_csv(result.record()), end="")
    else:
        print(bench_text(result) + ("" if out is None else f"\n\n{wrote(out, result.earlier)}"))
