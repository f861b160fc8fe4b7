"""`select` on a folder of class folders, as a PyTorch user would write it: a DataLoader and torch.func vmap.

    python bench/folder_peer.py FOLDER SETTINGS.json OUT.npz

One pass gives each picture's squared gradient norm, logits and features. Rows whose label the teacher rejects
are set aside, and k-means medoids of each class are kept. It fits no model of the noise, so it does a little
less than edge-teach. It leaves torchvision out, whose ImageFolder makes these same calls and takes a second
more to import.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import cross_entropy

sys.path.insert(0, str(Path(__file__).parents[1] / "export"))
import networks

MEAN, STD = 0.5, 0.25


class Folder(torch.utils.data.Dataset):
    def __init__(self, path, resize, crop):
        classes = sorted(Path(path).iterdir())
        self.rows = [(file, n) for n, folder in enumerate(classes) for file in sorted(folder.iterdir())]
        self.resize, self.crop = resize, crop

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        file, label = self.rows[row]
        with Image.open(file) as picture:
            ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode != "RGB":
            picture = picture.convert("RGB")
        if picture.size != (self.crop, self.crop):
            size = [self.resize * side // min(picture.size) for side in picture.size]
            left, top = (round((side - self.crop) / 2) for side in size)
            picture = picture.resize(size, Image.Resampling.BILINEAR)
            picture = picture.crop((left, top, left + self.crop, top + self.crop))
        return np.array(picture), label


def inputs(pixels):
    return (pixels.permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / STD


def scorer(model):
    """f(x, y) gives a batch's scores, logits and features."""
    body, head = model[:-1], model[-1]
    parameters = [{name: p.detach() for name, p in part.named_parameters()} for part in (body, head)]

    def loss(parameters, x, y):
        features = torch.func.functional_call(body, parameters[0], (x[None],))
        logits = torch.func.functional_call(head, parameters[1], (features,))
        return cross_entropy(logits, y[None]), (logits[0], features[0])

    def one(x, y):
        gradients, outputs = torch.func.grad(loss, has_aux=True)(parameters, x, y)
        norms = [torch.linalg.vector_norm(g) for part in gradients for g in part.values()]
        return (torch.stack(norms).square().sum(), *outputs)

    return torch.func.vmap(one)


def medoids(points, count):
    centres = points[torch.randperm(len(points))[:count]]
    for _ in range(6):
        nearest = torch.cdist(points, centres).argmin(1)
        sizes = torch.bincount(nearest, minlength=len(centres))[:, None]
        means = torch.zeros_like(centres).index_add_(0, nearest, points) / sizes
        centres = torch.where(sizes > 0, means, centres)
    return torch.cdist(centres, points).argmin(1).unique()


def main(folder, settings, out):
    settings = json.loads(Path(settings).read_text())
    torch.set_num_threads(settings["threads"])
    model = getattr(networks, settings["network"])().eval()
    model.load_state_dict(torch.load(settings["weights"]))
    pool, score = Folder(folder, settings["resize"], settings["crop"]), scorer(model)
    loader = torch.utils.data.DataLoader(pool, settings["batch_size"], num_workers=settings["workers"])
    batches = [(y, *score(inputs(x), y)) for x, y in loader]
    labels, scores, logits, features = map(torch.cat, zip(*batches))
    agrees, kept = logits.argmax(1) == labels, []
    classes = labels[agrees].unique()
    for label in classes:
        rows = torch.nonzero(agrees & (labels == label))[:, 0]
        points = features[rows] / features[rows].var(0, correction=0).sum().sqrt().clamp(min=1e-9)
        points = torch.column_stack([points, scores[rows].argsort().argsort() / len(rows)])
        kept.append(rows[medoids(points, int(settings["keep"] * len(pool)) // len(classes))])
    np.savez(out, rows=torch.cat(kept), scores=scores, logits=logits, features=features)


if __name__ == "__main__":
    main(*sys.argv[1:])
