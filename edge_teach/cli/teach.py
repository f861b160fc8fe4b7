"""edge-teach teach"""

from pathlib import Path
from typing import Optional

from typer import Argument, Option

import edge_teach
from edge_teach.cli import options
from edge_teach.cli.output import print_json, progress_bar
from edge_teach.report.teaching import teach_text


def teach(
    pool: Path = Argument(..., help="A LIBSVM, CSV, TSV, NPZ or IDX file."),
    method: str = Option("lst", help="lst, imt, lst-paper or sgd."),
    loss: Optional[str] = options.LOSS,
    teacher: Optional[Path] = options.TEACHER,
    student: Optional[Path] = Option(None, help="First weights, as .npy or a student.onnx.  [default: zero]"),
    label: Optional[str] = options.LABEL,
    test: Optional[Path] = options.TEST,
    lr: Optional[float] = options.LR,
    steps: Optional[int] = Option(None, help="Stop after this many steps.  [default: 20,000 with no target]"),
    until: Optional[float] = Option(
        None, metavar="DISTANCE", help="Stop at this |w - w*| / |w*|.  [default: 0.02 with no other stop]"
    ),
    until_loss: Optional[float] = Option(None, help="Stop at this mean loss on the pool."),
    until_accuracy: Optional[float] = Option(None, help="Stop at this accuracy on the pool, from 0 to 1."),
    raw: bool = options.RAW,
    out: Optional[Path] = Option(
        None, metavar="DIR", help="Write student.onnx, the lesson and the record here."
    ),
    bits: Optional[int] = Option(None, help="lst-paper's K.  [default: 9]"),
    tables: Optional[int] = Option(None, help="lst-paper's L.  [default: 300, or fewer on a large pool]"),
    form: Optional[str] = Option(None, help="lst-paper's Eq. 9: full or diagonal.  [default: by the width]"),
    seed: int = options.SEED,
    threads: Optional[int] = options.THREADS,
    root: Path = options.ROOT,
    board: Optional[str] = options.BOARD,
    rails: Optional[str] = options.RAILS,
    calibration: Optional[str] = options.CALIBRATION,
    as_json: bool = options.JSON,
) -> None:
    """Teach a linear student from a pool, one picked row a step."""
    keywords = {name: value for name, value in locals().items() if name != "as_json"}
    with progress_bar() as progress:
        taught = edge_teach.teach(**keywords, progress=progress)
    if as_json:
        return print_json(taught.record())
    print(teach_text(taught.record()))
    if out is not None:
        print(f"\nWrote {out}." + (f" Its earlier result is in {taught.earlier}." if taught.earlier else ""))
