"""Time edge_teach.score beside PyTorch's ways to per-example gradient norms, and print Markdown.

    python bench/scoring.py [--threads N] [--models ResNet-8,MLP]

Each peer runs at its best batch size. edge-teach runs at the size that it picks itself.
"""

from __future__ import annotations

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scoring_peers import PEERS, loop

import edge_teach

sys.path.insert(0, str(Path(__file__).parents[1] / "export"))
import networks

# Without these, glibc hands each large tensor back to the kernel, which slows the peers down.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
MODELS = {  # factory, a row's shape, rows in the pool
    "ResNet-18": (networks.resnet18, (3, 32, 32), 64),
    "ResNet-8": (networks.resnet8, (3, 32, 32), 512),
    "MobileNet": (networks.mobilenet, (3, 96, 96), 256),
    "1-D CNN": (networks.m5, (1, 8000), 2048),
    "ViT": (networks.ViT, (3, 32, 32), 128),
    "MLP": (networks.mlp, (784,), 32768),
    "ResNet-8 folded": (networks.resnet8, (3, 32, 32), 512),
    "MobileNet folded": (networks.mobilenet, (3, 96, 96), 256),
}
REPEATS = 3


def best_time(peer, x, y):
    """Seconds a row, and the batch size. That doubles until it stops paying, or a batch takes a second."""
    times, size = [], 1
    while size <= len(x):
        samples, end = [], time.perf_counter() + 0.3
        while len(samples) <= REPEATS or time.perf_counter() < end:  # the first warms the allocator up
            start = time.perf_counter()
            peer(x[:size], y[:size])
            samples.append(time.perf_counter() - start)
        times.append((min(samples) / size, size))
        if min(samples) > 1 or (len(times) > 3 and min(times)[0] > 0.98 * min(times[:-3])[0]):
            break
        size *= 2
    return min(times)


def settled(factory, shape):
    """Random weights, with BatchNorm statistics that keep activations in range, as training does."""
    model = factory()
    with torch.no_grad():
        for _ in range(30):
            model(torch.randn(4, *shape))
    return model.eval()


def fold_batch_norms(model):
    """As in the models that converters hand out, where each convolution has a bias in its place."""
    for pair in list(model.modules()):
        if isinstance(pair, torch.nn.Sequential) and isinstance(pair[-1], torch.nn.BatchNorm2d):
            pair[0] = torch.nn.utils.fuse_conv_bn_eval(pair[0], pair.pop(1)).requires_grad_()


def compare(name, path, threads):
    factory, shape, count = MODELS[name]
    torch.manual_seed(0)
    model, x, y = settled(factory, shape), torch.randn(count, *shape), torch.randint(10, (count,))
    if name.endswith("folded"):
        fold_batch_norms(model)
    edge_teach.export(model, x, path)
    runs = [
        edge_teach.score((x.numpy(), y.numpy()), teacher=path, provider="cpu", threads=threads)
        for _ in range(REPEATS)
    ]
    ours = min(runs, key=lambda run: run.row_latency_s)
    peers = {}
    for peer_name, make in PEERS.items():
        peer = make(model)
        np.testing.assert_allclose(peer(x[:4], y[:4]).detach(), ours.scores[:4], rtol=2e-2, err_msg=peer_name)
        peers[peer_name] = best_time(peer, x, y)
    errors = np.abs(ours.scores[:64] / loop(model.double())(x[:64].double(), y[:64]).numpy() - 1)
    cells = [
        f"{seconds * 1e3:.3g} ({size})"
        for seconds, size in [(ours.row_latency_s, ours.batch_size), *peers.values()]
    ]
    gain = min(peers.values())[0] / ours.row_latency_s
    return [name, *cells, f"**{gain:.2f}x**", f"{np.median(errors):.0e}", f"{np.quantile(errors, 0.99):.0e}"]


def peak_memory(path, count, threads):
    """Bytes, for the whole command on a memory-mapped pool, with the allocator as it comes."""
    np.save(
        path.with_name("x.npy"), np.random.default_rng(0).random((count, *MODELS["ResNet-18"][1]), np.float32)
    )
    np.save(path.with_name("y.npy"), np.arange(count) % 10)
    # Linux starts a child's peak at its parent's size, so a small process stands between.
    watch = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
        "stdout=subprocess.DEVNULL); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    command = [
        sys.executable,
        "-c",
        watch,
        sys.executable,
        "-m",
        "edge_teach",
        "score",
        path.with_name("x.npy"),
    ]
    command += [
        "--teacher",
        path,
        "--out",
        path.with_name("scores.npy"),
        "--provider",
        "cpu",
        "--threads",
        str(threads),
    ]
    return int(
        subprocess.check_output(command, env={k: v for k, v in os.environ.items() if k not in ALLOCATOR})
    )


def main():
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, **ALLOCATOR})
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--models", type=lambda text: text.split(","), default=list(MODELS))
    args = parser.parse_args()
    if set(args.models) - set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}")
    torch.set_num_threads(args.threads)
    warnings.filterwarnings("ignore", "Full backward hook")
    header = [
        "ms a row (batch size)",
        "edge-teach",
        *PEERS,
        "Over the fastest",
        "Median error",
        "99th percentile",
    ]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:
            print(
                "| " + " | ".join(compare(name, Path(folder, f"{name}.onnx"), args.threads)) + " |",
                flush=True,
            )
        if "ResNet-18" in args.models:
            peaks = (
                f"{peak_memory(Path(folder, 'ResNet-18.onnx'), n, args.threads) / 1e6:.0f} MB for {n:,} rows"
                for n in (100, 1500)
            )
            print(f"\nPeak memory of `edge-teach score` with ResNet-18: {', '.join(peaks)}.")
    from edge_teach.runtime import VERSION

    print(
        f"\nThreads: {args.threads}. ONNX Runtime {VERSION}, torch {torch.__version__}, {platform.machine()}."
    )


if __name__ == "__main__":
    main()
