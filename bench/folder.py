"""Time `edge-teach select` on a folder of pictures beside a DataLoader and vmap script, and print Markdown.

    python bench/folder.py [--threads N] [--cases small,photos] [--repeats N]

Each is a whole process, held to the same N cores. The script runs at its best batch size, and on several
cores at the better of no workers and one for each core. Memory is the peak of the process together with its
workers' own pages.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil
from tables import header, row

KEEP = 0.2
# Without these, glibc hands each large tensor back to the kernel, which slows the script down.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


@dataclass(frozen=True)
class Case:
    title: str
    rows: int
    distinct: int
    size: tuple
    endings: tuple
    network: str
    resize: int
    crop: int


CASES = {
    "small": Case(
        "32 × 32 PNG and JPEG, ResNet-8", 10_000, 10_000, (32, 32), ("png", "jpg"), "resnet8", 32, 32
    ),
    "photos": Case("12-megapixel JPEG, MobileNet", 100, 20, (4000, 3000), ("jpg",), "mobilenet", 110, 96),
}


def peak_bytes(process="self"):
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])


def measured(command, cores, environment=None):
    """Seconds and peak bytes."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, command)],
        stdout=subprocess.DEVNULL,
        env={**{k: v for k, v in os.environ.items() if k not in ALLOCATOR}, **(environment or {})},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):  # it may end at any moment
            workers = process.children() if len(cores) > 1 else []
            theirs = sum(worker.memory_full_info().uss for worker in workers)
            peak = max(peak, peak_bytes(process.pid), process.memory_info().rss + theirs)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - began, peak


def best_batch_size(model, x, y):
    from folder_peer import scorer

    def row_s(size):
        began = time.perf_counter()
        score(x[:size], y[:size])
        return (time.perf_counter() - began) / size

    score = scorer(model)
    return min((8, 16, 32, 64, 128), key=lambda size: min(row_s(size) for _ in range(3)))


def prepare(case, folder, threads):
    """Write the pictures and the teacher, and return the script's settings."""
    import folder_pictures
    import torch

    torch.set_num_threads(threads)
    folder_pictures.write_folder(folder / "pool", case.rows, case.distinct, case.size, case.endings)
    teacher = folder_pictures.write_teacher(folder / "teacher.onnx", case.network, case.resize, case.crop)
    size = min(best_batch_size(*teacher), case.rows // (6 * threads))  # each worker gets several batches
    weights = str(folder / "teacher.pt")
    return {**asdict(case), "threads": threads, "keep": KEEP, "batch_size": size, "weights": weights}


def compare(case, folder, cores, repeats):
    settings = prepare(case, folder, len(cores))

    def script(workers):
        (folder / "settings.json").write_text(json.dumps({**settings, "workers": workers}))
        paths = [folder / name for name in ("pool", "settings.json", "script.npz")]
        return measured([Path(__file__).with_name("folder_peer.py"), *paths], cores, ALLOCATOR)

    command = ["-m", "edge_teach", "select", folder / "pool", "--teacher", folder / "teacher.onnx"]
    command += ["--keep", KEEP, "--out", folder / "run", "--threads", len(cores), "--provider", "cpu"]
    ours = min(measured(command, cores) for _ in range(repeats))
    choices = [0, len(cores)] if len(cores) > 1 else [0]
    theirs = min(script(workers) for workers in choices * repeats)
    with np.load(folder / "run/scores.npz") as a, np.load(folder / "script.npz") as b:
        difference = np.median(np.abs(a["scores"] / b["scores"] - 1))
    if difference > 1e-3:
        raise SystemExit(f"The scores differ by {difference:.0e}, so the two did not do the same job.")
    row(
        f"{case.rows:,} of {case.title}",
        len(cores),
        *(f"{seconds:.1f}" for seconds, _ in (ours, theirs)),
        f"**{theirs[0] / ours[0]:.1f}x**",
        *(f"{peak / 1e6:.0f}" for _, peak in (ours, theirs)),
        f"**{ours[1] / theirs[1]:.2f}**",
        f"{difference:.0e}",
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cases", type=lambda text: text.split(","), default=list(CASES))
    parser.add_argument("--repeats", type=int, default=1, help="the fastest of them counts")
    args, cores = parser.parse_args(argv), sorted(os.sched_getaffinity(0))
    if set(args.cases) - set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    if not 1 <= args.threads <= len(cores):
        parser.error(f"--threads goes from 1 to {len(cores)} here")
    sides = [f"{who}, {unit}" for unit in ("s", "MB") for who in ("edge-teach", "Script")]
    header("Folder", "Threads", *sides[:2], "Faster by", *sides[2:], "Share of memory", "Scores differ by")
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            compare(CASES[name], Path(folder), cores[: args.threads], args.repeats)


if __name__ == "__main__":
    main()
