"""Runs with awkward names, and reading their reports without a browser."""

from html.parser import HTMLParser

import numpy as np
from blobs import blobs, evidence
from PIL import Image

import edge_teach

CLASSES = ["<script>alert(1)", "$\\frac{a$ {{7*7}}", "=猫 \u202e\x1b"]
SHOWN = [*CLASSES[:2], "=猫 \\u202e\\x1b"]
FILE = '"><img src=x onerror=alert(2)>\udcff'


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], []
        self.feed(path.read_text("utf-8"))
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


def selected_pictures(folder, **options):
    """Each picture is of one grey, which is its row's number."""
    x, _, labels = blobs((30,) * 3, 0.15)
    order = np.argsort(np.array(CLASSES)[labels], kind="stable")
    for row, label in enumerate(labels[order]):
        (folder / "pool" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (300, 200), row).save(folder / "pool" / CLASSES[label] / f"{row:02}{FILE}.png")
    scores = evidence(x[order], labels[order])
    scores.classes[:] = CLASSES
    return edge_teach.select(folder / "pool", scores=scores, keep=0.3, out=folder / "run", **options)
