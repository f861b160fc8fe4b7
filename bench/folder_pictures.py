"""Generated folders of ten classes, and a teacher for each: a network briefly trained on such scenes."""

import colorsys
import os

import numpy as np
import torch
from folder_peer import MEAN, STD, inputs, networks
from PIL import Image

import edge_teach

CLASSES = 10
_GRAIN = 0.08  # gives a JPEG as many bytes as a camera's
_STEPS = 120
_WRONG = 0.1  # of the labels


def scene(label, size, rng):
    """Blotches around the class's colour."""
    colour = 255 * np.array(colorsys.hsv_to_rgb(label / CLASSES, 0.5, 0.7)) + rng.normal(0, 4, 3)
    blotches = np.clip(colour + rng.normal(0, 30, (12, 16, 3)), 0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BILINEAR)


def write_folder(path, rows, distinct, size, endings):
    """Rows past the first ``distinct`` are hard links. Every fourth JPEG is a portrait, turned by EXIF."""
    rng, saved = np.random.default_rng(0), []
    grain = Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    for row in range(rows):
        truth, ending = row % CLASSES, endings[row // CLASSES % len(endings)]
        label = rng.integers(CLASSES) if rng.random() < _WRONG else truth
        saved.append(path / str(label) / f"{row:06}.{ending}")
        saved[row].parent.mkdir(parents=True, exist_ok=True)
        if row >= distinct:
            os.link(saved[row % distinct], saved[row])
            continue
        exif = Image.Exif()
        exif[0x0112] = 1 if row % 4 else 6
        picture = Image.blend(scene(truth, size, rng), grain, _GRAIN)
        picture.save(saved[row], **({"quality": 92, "exif": exif} if ending == "jpg" else {}))


def write_teacher(path, network, resize, crop):
    """As ``path``, for edge-teach, and beside it as a .pt file. Returns the network and a batch for it."""
    torch.manual_seed(0)
    rng, y = np.random.default_rng(1), torch.arange(1200) % CLASSES
    grey = Image.new("RGB", (crop, crop), "grey")  # what the grain shrinks to
    scenes = [scene(int(label), (resize * 4 // 3, resize), rng).crop(grey.getbbox()) for label in y]
    x = inputs(torch.tensor(np.stack([Image.blend(picture, grey, _GRAIN) for picture in scenes])))
    model = getattr(networks, network)()
    optimiser = torch.optim.Adam(model.parameters())
    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = 0.005 * (1 - step / _STEPS)
        rows = torch.randperm(len(y))[:20]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([x[:100]], model)
    model.eval()
    torch.save(model.state_dict(), path.with_suffix(".pt"))
    edge_teach.export(model, x[:3], path, resize=resize, crop=crop, scale=1 / 255, mean=MEAN, std=STD)
    return model, x, y
