"""The INA3221 through NVIDIA's IIO driver, on JetPack 4 and earlier."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from edge_teach.boards import sysfs
from edge_teach.energy.rail import Fault, Rail, reader


def find(root: Path) -> Iterator[Rail | Fault]:
    for folder in sorted(root.glob("sys/bus/i2c/drivers/ina3221x/*-*/iio[:_]device*")):
        for channel in range(3):
            try:
                name = sysfs.read(folder / f"rail_name_{channel}")
            except PermissionError as error:
                yield Fault(folder.parent.name, folder, error)
            except OSError:
                continue  # the channel is not wired
            else:
                if name not in ("", "NC", "(null)"):
                    yield Rail(name, "ina3221x", folder, reader(folder / f"in_power{channel}_input", 1e-3))
