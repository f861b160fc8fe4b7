"""Linux hwmon: the INA3221 from JetPack 5 on, the INA238, and any chip with the standard files."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable, Iterator

from edge_teach.boards import sysfs
from edge_teach.energy.rail import Fault, Rail, reader

INA3221_CONVERSIONS_MS = (0.14, 0.204, 0.332, 0.588, 1.1, 2.116, 4.156, 8.244)


def find(root: Path) -> Iterator[Rail | Fault]:
    folders = [*root.glob("sys/class/hwmon/hwmon*"), *root.glob("sys/bus/i2c/drivers/ina*/*-*/hwmon/hwmon*")]
    for folder in sorted({folder.resolve() for folder in folders}):
        try:
            yield from _chip(folder)
        except PermissionError as error:
            yield Fault(folder.name, folder, error)


def _chip(folder: Path) -> Iterator[Rail]:
    files = set(os.listdir(folder))
    driver = sysfs.text(folder / "name") or folder.parents[2].name

    def channels(pattern: str) -> list[str]:
        return sorted(found[1] for found in (re.fullmatch(pattern, file) for file in files) if found)

    def name(kind: str, channel: str) -> str:
        labels = [f"{kind}{channel}_label", "label"] if channel == "1" else [f"{kind}{channel}_label"]
        unlabelled = driver if channel == "1" else f"{driver}-{channel}"
        return next((sysfs.read(folder / label) for label in labels if label in files), unlabelled)

    # Each channel is read one way: by its power file, else its energy counter, else volts times amps.
    powers = channels(r"power(\d+)_input")
    for channel in powers:
        yield Rail(name("power", channel), driver, folder, reader(folder / f"power{channel}_input", 1e-6))
    counters = [channel for channel in channels(r"energy(\d+)_input") if channel not in powers]
    for channel in counters:
        read = reader(folder / f"energy{channel}_input", 1e-6)
        yield Rail(name("energy", channel), driver, folder, read, counter=True)
    if powers or counters:
        return
    # An INA3221's fourth current is a sum of the other three, and its fourth voltage is a shunt's.
    wired = channels(r"curr([123])_input" if driver == "ina3221" else r"curr(\d+)_input")
    lag_s = _ina3221_lag_s(folder) if driver == "ina3221" else None
    for channel in wired:
        if f"in{channel}_input" in files and name("in", channel) != "NC":
            yield Rail(name("in", channel), driver, folder, _volts_times_amps(folder, channel), lag_s=lag_s)


def _volts_times_amps(folder: Path, channel: str) -> Callable[[], float]:
    volts, amps = (reader(folder / f"{kind}{channel}_input", 1e-3) for kind in ("in", "curr"))
    return lambda: volts() * amps()


def _ina3221_lag_s(folder: Path) -> float | None:
    """The number of averaged samples times the cycle through the enabled channels.

    ``update_interval`` is that product in older kernels and the cycle alone in newer ones, in whole
    milliseconds. The chip has few conversion times, so look for the one that explains it either way.
    """
    samples, interval_ms = sysfs.number(folder / "samples"), sysfs.number(folder / "update_interval")
    if samples is None:
        return None
    enabled = sum(sysfs.number(folder / f"in{channel}_enable") != 0 for channel in (1, 2, 3))
    for conversion_ms in INA3221_CONVERSIONS_MS:
        cycle_ms = 2 * enabled * conversion_ms
        if interval_ms in (round(cycle_ms), round(cycle_ms * samples)):
            return cycle_ms * samples / 1e3
    return None
