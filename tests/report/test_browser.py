"""The reports in Chromium, wide and narrow."""

import os
import shutil

import pytest
from pages import SHOWN

import edge_teach

FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
disable-component-update disable-sync"""
LOOK = """
const all = name => [...document.querySelectorAll(name)], box = each => each.getBoundingClientRect();
const isCut = text => {
  const [inner, outer] = [box(text), box(text.closest("svg"))];
  return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
};
return {
  text: document.body.innerText,
  scripts: all("script, [onerror]").length,
  links: all("[src], [href], use").map(each => each.src || each.href.baseVal || each.href),
  pictures: all("img").map(each => each.naturalWidth),
  charts: all("svg").map(each => box(each).width),
  cut: all("svg text").filter(isCut).map(each => each.textContent),
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
};
"""


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["no-sandbox"] * is_root:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


def look(browser, page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(page.as_uri())
    seen = browser.execute_script(LOOK)
    assert browser.get_log("browser") == []  # where a request that the page's policy stopped would show
    assert all(link.startswith(("data:", "#")) for link in seen["links"])
    assert (seen["scripts"], seen["overflow"], seen["cut"]) == (0, 0, []) and min(seen["charts"]) > 250
    return seen


@pytest.mark.parametrize("width", [1280, 360])
def test_pages_fit_the_screen_and_names_stay_text(width, browser, taught, selected, tmp_path):
    teaching, selecting = (look(browser, folder / "report.html", width) for _, folder in (taught, selected))
    assert all(name in teaching["text"] and name in selecting["text"] for name in SHOWN)
    assert len(teaching["charts"]) == 4 and set(selecting["pictures"]) == {128}
    both = edge_teach.write_report([taught[1], selected[1]], out=tmp_path / "both.html")
    assert "<b>&run" in look(browser, both, width)["text"]
