import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public test data. Tests that use it are skipped without it."""
    if not os.environ.get("EDGE_TEACH_DATA"):
        pytest.skip("EDGE_TEACH_DATA is not set")
    return Path(os.environ["EDGE_TEACH_DATA"]).resolve()


@pytest.fixture(scope="session")
def cli():
    """Run ``edge-teach`` in a process of its own."""

    def run(*args, **options):
        command = [sys.executable, "-m", "edge_teach", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run
