"""edge-teach demo"""

from edge_teach.cli import options
from edge_teach.cli.output import print_json, progress_bar
from edge_teach.report.teaching import side_by_side


def demo(seed: int = options.SEED, as_json: bool = options.JSON) -> None:
    """Compare the methods on handwritten digits. It needs no download."""
    from edge_teach.workflows import demo as workflow

    with progress_bar() as progress:
        runs = [taught.record() for taught in workflow.demo(seed=seed, progress=progress)]
    if as_json:
        return print_json({"task": workflow.TASK, "runs": runs})
    print(workflow.TASK, side_by_side(runs), sep="\n")
