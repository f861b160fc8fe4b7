"""RAPL, the energy counters of Intel and AMD processors."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from edge_teach.boards import sysfs
from edge_teach.energy.rail import Fault, Rail, reader

UPDATE_S = 0.001


def find(root: Path) -> Iterator[Rail | Fault]:
    # intel-rapl-mmio repeats these zones, so the pattern leaves it out.
    zones = sorted(root.glob("sys/class/powercap/intel-rapl:*"))
    names = {zone.name: sysfs.text(zone / "name") or zone.name for zone in zones}
    platform = "psys" if "psys" in names.values() else None
    for zone in zones:
        name, package = names[zone.name], names.get(zone.name.rpartition(":")[0])
        range_uj = sysfs.number(zone / "max_energy_range_uj")
        # The memory's zone is filed under a package, but is no part of the package's count.
        parent = package if package and name != "dram" else platform
        yield Rail(
            f"{package}/{name}" if package else name,
            "rapl",
            zone / "energy_uj",
            reader(zone / "energy_uj", 1e-6),
            counter=True,
            wraps_j=range_uj * 1e-6 if range_uj else None,
            lag_s=UPDATE_S,
            parent=None if name == "psys" else parent,
        )
