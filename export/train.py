"""Train a reference teacher or student on a pool of small pictures, and export its converged checkpoints.

python export/train.py cifar10.npz --recipe paper --out teacher
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import networks
import numpy as np
import torch
from torch import nn

import edge_teach
from edge_teach.pools.labels import class_names, class_positions


@dataclass(frozen=True)
class Recipe:
    network: Callable[[int, int], nn.Module]
    epochs: int
    checkpoints: int  # the last epoch and every second one before it


# All use the optimiser of the Transition Machine Teaching paper, which keeps epochs 190, 192, ..., 200.
RECIPES = {
    "paper": Recipe(networks.resnet18, 200, 6),
    "paper-mnist": Recipe(networks.resnet18, 100, 6),
    "small-teacher": Recipe(networks.resnet8, 15, 2),
    "small-student": Recipe(networks.small_cnn, 12, 1),
}
BATCH_SIZE = 100


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pool", help="NPZ, NPY or IDX with uint8 pictures, grey or with the colours last")
    parser.add_argument("--recipe", choices=RECIPES, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--epochs", type=int, help="in place of the recipe's")
    parser.add_argument("--checkpoints", type=int, help="in place of the recipe's")
    parser.add_argument(
        "--classes", type=lambda text: text.split(","), help="names for the labels, in rising order"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    recipe, pool = RECIPES[args.recipe], edge_teach.load_pool(args.pool)
    if (
        pool.y is None
        or len(pool.x.shape) < 3
        or pool.x.dtype != np.uint8
        or pool.x.shape[3:] not in ((), (1,), (3,))
    ):
        parser.error(f"{args.pool} must hold labels and uint8 pictures, grey or with the colours last")
    labels = class_names(pool.y)
    if args.classes and len(args.classes) != len(labels):
        parser.error(f"--classes must name the pool's {len(labels)} labels")
    if any(args.out.glob("epoch-*")):
        parser.error(f"{args.out} holds checkpoints already: give another --out")
    args.out.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(args.seed)
    x, y = _tensors(pool, labels)
    sample = x[:: max(len(x) // 5000, 1)] / 255
    mean, std = sample.mean((0, 2, 3), keepdim=True), sample.std((0, 2, 3), keepdim=True)
    stored = {
        "classes": args.classes or labels,
        "scale": 1 / 255,
        "mean": mean.flatten().tolist(),
        "std": std.flatten().tolist(),
    }
    module, epochs = recipe.network(x.shape[1], len(labels)), args.epochs or recipe.epochs
    kept = range(epochs, 0, -2)[: args.checkpoints or recipe.checkpoints]
    for epoch, loss in _train(module, x, y, mean, std, epochs):
        print(f"epoch {epoch}: loss {loss:.4f}", flush=True)
        if epoch in kept:
            path = args.out / f"epoch-{epoch:03}.onnx"
            torch.save(module.state_dict(), path.with_suffix(".pt"))
            edge_teach.export(module, (sample[:3] - mean) / std, path, **stored)
            if pool.test is not None and pool.test.y is not None:
                accuracy = edge_teach.predict(path, pool.test, classes=labels).accuracy
                print(f"{path}: test accuracy {accuracy:.2%}")


def _tensors(pool, labels):
    x = torch.tensor(pool.x).reshape(*pool.x.shape[:3], -1).permute(0, 3, 1, 2)
    return x, torch.tensor(class_positions(pool.y, labels))


def _train(module, x, y, mean, std, epochs):
    """SGD with a cosine schedule. Yields each epoch's number and mean loss."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    module.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for rows in torch.randperm(len(x)).tensor_split(-(-len(x) // BATCH_SIZE)):
            batch = ((_augmented(x[rows]) / 255 - mean) / std).to(device, memory_format=torch.channels_last)
            loss = nn.functional.cross_entropy(module(batch), y[rows].to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item() * len(rows)
        schedule.step()
        yield epoch, total / len(x)


def _augmented(x):
    """Colour pictures are shifted by up to an eighth, and half are mirrored. Grey ones may be digits."""
    if x.shape[1] == 1:
        return x
    height, width = x.shape[2:]
    margin = height // 8
    corners = torch.randint(2 * margin + 1, (len(x), 2)).tolist()
    padded = nn.functional.pad(x, [margin] * 4)
    x = torch.stack(
        [row[:, top : top + height, left : left + width] for row, (top, left) in zip(padded, corners)]
    )
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x, x.flip(3))


if __name__ == "__main__":
    main()
