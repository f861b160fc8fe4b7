"""A command loads only the libraries that it needs: a TX2 is slow to import."""

import subprocess
import sys

import numpy as np
import pytest

import edge_teach

PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
import edge_teach.__main__
"""
MODELS = {"onnx", "onnxruntime", "torch"}


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("--help", {"numpy"}),
        ("teach pool.txt", {*MODELS, "pandas", "sklearn", "matplotlib", "PIL"}),
        ("select --scores scores.npy --keep 3 --prune 0", {*MODELS, "numba", "pandas", "matplotlib"}),
    ],
)
def test_what_a_command_leaves_unloaded(words, unwanted, tmp_path):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    (tmp_path / "pool.txt").write_text("".join(f"{a - b + c / 9} 1:{a} 2:{b}\n" for a, b, c in rows))
    np.save(tmp_path / "scores.npy", np.arange(9.0))
    given = [tmp_path / word if (tmp_path / word).is_file() else word for word in words.split()]
    command = [sys.executable, "-c", PROGRAM, *given]
    if words.startswith("teach"):  # compiling a kernel loads more than running one does
        subprocess.check_output(command)
    loaded = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "edge_teach.cli" in loaded and not unwanted.intersection(loaded)


def test_every_public_name_has_a_home():
    assert [getattr(edge_teach, name).__name__ for name in edge_teach.__all__] == edge_teach.__all__
