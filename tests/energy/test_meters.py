"""The meters on replicas. A test with a link reproduces what that report describes."""

import errno
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import replicas
from simulation import VirtualClock

from edge_teach.energy.meter import open_meter
from edge_teach.energy.window import window
from edge_teach.errors import EdgeTeachError


def measured(root, clock=None, seconds=10, **options):
    meter = replace(open_meter(root, **options), clock=clock or VirtualClock(), period_s=0.05)
    with window(meter) as measurement:
        meter.clock.sleep(seconds)
    return measurement


@pytest.fixture
def nvml(monkeypatch):
    """Install an NVML with one GPU. A query that is not given is not supported."""

    class NVMLError(Exception):
        pass

    def unsupported(handle):
        raise NVMLError("Not Supported")

    def install(root, millijoules=unsupported, milliwatts=unsupported):
        replicas.write(root, {"proc/driver/nvidia/version": 1})
        module = SimpleNamespace(
            NVMLError=NVMLError,
            nvmlInit=lambda: None,
            nvmlDeviceGetCount=lambda: 1,
            nvmlDeviceGetHandleByIndex=lambda index: index,
            nvmlDeviceGetTotalEnergyConsumption=millijoules,
            nvmlDeviceGetPowerUsage=milliwatts,
        )
        monkeypatch.setitem(sys.modules, "pynvml", module)

    return install


@pytest.mark.parametrize("name", [name for name, spec in replicas.BOARDS.items() if spec.total_w])
def test_each_boards_total_and_rails(name, tmp_path):
    spec, m = replicas.BOARDS[name], measured(replicas.build(name, tmp_path))
    assert m.energy_j == pytest.approx(10 * spec.total_w)
    rails = {rail: mw / 100 for chip in spec.chips.values() for rail, mw in chip if mw is not None}
    assert m.rails_j == pytest.approx({**rails, "VIN": 168.02} if name == "thor" else rails)
    assert "the module" in m.covers


@pytest.mark.parametrize(
    ("board", "rails"),
    [("nano", "POM_5V_IN,POM_5V_CPU"), ("agx-orin", "VDDQ_VDD2_1V8AO,VIN_SYS_5V0"), ("thor", "VIN,VDD_GPU")],
)
def test_a_sub_rail_is_never_added_to_its_parent(board, rails, tmp_path):
    """github.com/rbonghi/jetson_stats/issues/51"""
    with pytest.raises(EdgeTeachError, match="already includes"):
        open_meter(replicas.build(board, tmp_path), rails=rails)


def test_a_users_profile_cannot_count_a_known_sub_rail_twice(tmp_path):
    profile = 'name = "Mine"\n[power]\ntotal = ["VDD_IN", "VDD_SYS_CPU"]\nlag_s = 0.4'
    root = replicas.write(replicas.build("tx2", tmp_path), {"mine.toml": profile})
    with pytest.raises(EdgeTeachError, match="VDD_IN already includes VDD_SYS_CPU"):
        open_meter(root, board=root / "mine.toml")


def test_a_rail_is_matched_by_its_whole_name(tmp_path):
    """github.com/rbonghi/jetson_stats/issues/344"""
    root = replicas.build("agx-orin", tmp_path)
    assert open_meter(root).total == ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]
    with pytest.raises(EdgeTeachError, match=r"no rail named IN\..*VIN_SYS_5V0"):
        open_meter(root, rails="IN")


def test_a_dead_channel_is_skipped_unless_the_total_needs_it(tmp_path):
    """github.com/alumet-dev/alumet/issues/212"""
    root = replicas.build("agx-orin", tmp_path)
    replicas.write(root, {"sys/class/hwmon/hwmon1/in3_label": "SPARE"})
    assert measured(root).mean_power_w == pytest.approx(6.755)
    replicas.write(root, {"sys/class/hwmon/hwmon0/curr2_input": ""})
    assert measured(root).energy_j is None
    assert "VDD_CPU_CV cannot be read" in measured(root).reason


def test_a_board_without_a_sensor_gives_time_only(tmp_path):
    """github.com/waveshare/UPS-Power-Module/issues/6"""
    m = measured(replicas.build("nano-2gb", tmp_path))
    assert (m.duration_s, m.energy_j, m.mean_power_w) == (10, None, None)
    assert "No power sensor" in m.reason and "2GB" in m.reason


def test_an_nvml_that_gives_no_power_is_not_a_meter(tmp_path, nvml):
    """github.com/HazyResearch/intelligence-per-watt/issues/40"""
    for root in (replicas.build("orin-nano", tmp_path / "orin"), tmp_path / "bare"):
        nvml(root)
    assert measured(tmp_path / "orin").mean_power_w == pytest.approx(4.825)
    assert "Not Supported" in measured(tmp_path / "bare").reason


def test_a_counter_that_stands_still_is_not_zero_energy(tmp_path):
    """github.com/mlco2/codecarbon/issues/1316"""
    replicas.rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    m = measured(tmp_path)
    assert m.energy_j is None and "did not move" in m.reason


@pytest.mark.parametrize("board", ["tx2", "orin-nx", "rapl"])
def test_denied_is_told_from_absent(board, tmp_path, monkeypatch):
    """github.com/rbonghi/jetson_stats/issues/52. File modes do not bind root, so the refusal is mocked."""
    root = tmp_path / "a root"
    replicas.rapl_zone(root, "intel-rapl:0", "package-0") if board == "rapl" else replicas.build(board, root)
    real_open = os.open

    def refusing(path, *args):
        if os.path.basename(path).startswith(("rail_name", "in", "energy_uj")):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *args)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refusing)
        m = measured(root)
    assert m.energy_j is None
    assert f"sudo chmod -R a+rX '{root}/sys/" in m.reason


def test_rails_are_read_without_tegrastats_wherever_the_driver_puts_them(tmp_path, monkeypatch):
    """github.com/FindHao/tx-utils/issues/3"""
    monkeypatch.setenv("PATH", "")
    root = replicas.build("tx2", tmp_path)
    folder = replicas.tx2_rail(root, "VDD_IN").parent
    replicas.write(folder, {"rail_name_1": "VDD_CPU"}).rename(folder.with_name("iio_device"))
    m = measured(root)
    assert (m.energy_j, m.rails_j["VDD_SYS_CPU"]) == pytest.approx((31.4, 5.36))


def test_a_workstation_adds_package_memory_and_gpu_across_a_wrap(tmp_path, nvml):
    zones = {":0": ("package-0", 30), ":0:0": ("core", 20), ":0:1": ("dram", 4), ":1": ("psys", 50)}
    zones["-mmio:0"] = "package-0", 30

    def count():
        for zone, (name, watts) in zones.items():
            microjoules = round(262_100_000_000 + watts * 1e6 * clock.now()) % 262143328850
            replicas.rapl_zone(tmp_path, f"intel-rapl{zone}", name, microjoules)

    clock = VirtualClock(count)
    count()
    nvml(tmp_path, millijoules=lambda handle: round(70e3 * clock.now()))
    m = measured(tmp_path, clock, seconds=6)
    assert m.mean_power_w == pytest.approx(30 + 4 + 70)
    assert m.covers.startswith("package-0 + package-0/dram + gpu-0")
    with pytest.raises(EdgeTeachError, match="psys already includes package-0/core"):
        open_meter(tmp_path, rails="psys,package-0/core")


def test_a_gpu_without_a_counter_gives_power_and_says_what_is_left_out(tmp_path, nvml):
    nvml(tmp_path, milliwatts=lambda handle: 45_000)
    m = measured(tmp_path)
    assert m.energy_j == pytest.approx(450) and "without the processor" in m.covers


def test_other_hwmon_rails_are_used_only_when_named(tmp_path):
    replicas.hwmon_chip(tmp_path, "ina226", "1-0040", {"power1_input": 2_000_000})
    replicas.hwmon_chip(tmp_path, "ina226", "1-0041", {"power1_input": 3_000_000})
    assert "--rails, from: ina226@1-0040, ina226@1-0041" in measured(tmp_path).reason
    assert measured(tmp_path, rails="ina226@1-0041").mean_power_w == pytest.approx(3)


@pytest.mark.parametrize(("samples", "interval", "lag_s"), [(512, 430, 0.43), (512, 1, 0.43), (1, 7, 0.0066)])
def test_the_hwmon_lag_follows_the_driver_in_old_and_new_kernels(samples, interval, lag_s, tmp_path):
    root = replicas.build("orin-nx", tmp_path)
    replicas.write(root / "sys/class/hwmon/hwmon0", {"samples": samples, "update_interval": interval})
    assert open_meter(root).lag_s == pytest.approx(lag_s, rel=0.001)


def test_the_users_rails_profile_and_calibration(tmp_path):
    root = replicas.build("tx2", tmp_path)
    assert measured(root, rails="vdd_in, VDD_MUX").mean_power_w == pytest.approx(4.64)
    profile = 'name = "Kit"\n[power]\ntotal = ["VDD_MUX"]\nlag_s = 0\n[calibration]\ngain = 2\noffset_w = 1'
    board = replicas.write(tmp_path, {"kit.toml": profile}) / "kit.toml"
    assert measured(root, board=board).mean_power_w == pytest.approx(4)
    assert measured(root, calibration="1.1,0.2").energy_j == pytest.approx(10 * (1.1 * 3.14 + 0.2))
    for bad in ("1,1,0,2", "0,1", "nan,0", 1.1):
        with pytest.raises(EdgeTeachError, match="calibration"):
            open_meter(root, calibration=bad)
