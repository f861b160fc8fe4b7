import pandas as pd
import pytest
from blobs import blobs
from pages import CLASSES, selected_pictures

import edge_teach


@pytest.fixture(scope="session")
def selected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selected")
    return selected_pictures(folder), folder / "run"


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    x, _, labels = blobs((50, 30, 20))
    table = pd.DataFrame(x[:, :3], columns=["</table>", "$b$", "長さ" * 60])
    folder = tmp_path_factory.mktemp("taught") / "<b>&run"
    return edge_teach.teach(table.assign(kind=[CLASSES[n] for n in labels]), steps=80, out=folder), folder
