"""The page of `report --html`, driven in Chromium."""

import re
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.select import Select

from harness import PYTHON, TESTS, replay, tool
from test_cases import build_case
from test_recordings import record

pytestmark = pytest.mark.xdist_group("browser")

MIB = 1 << 20
PHASES = """\
import copy, sys, time
kept = []
def early():
    kept.append(bytearray(8 << 20))
def late():
    kept.append(copy.copy(kept[0]))
    kept.append(bytearray(16 << 20))
early()
time.sleep(1.5)
late()
time.sleep(0.3)
sys.exit(3)
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--window-size=1300,2000",
                     "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


class Page:
    def __init__(self, browser, directory, *recordings):
        self.browser = browser
        assert tool("report", "--html", directory / "page.html", *recordings).returncode < 2
        browser.get((directory / "page.html").as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        (element,) = self.all(selector)
        return element

    def frames(self):
        """Each title, and its row."""
        return dict(self.browser.execute_script(
            "return [...document.querySelectorAll('#flame button')].map(b => [b.title, b.offsetTop / b.offsetHeight])"))

    def row_of(self, pattern):
        return min((row for title, row in self.frames().items() if re.search(pattern, title)), default=None)

    def first_cells(self):
        return [cell.text for cell in self.all("#lines td:first-child")[:3]]


@pytest.fixture
def page(browser, lab):
    yield lambda *recordings: Page(browser, lab.directory, *recordings)
    assert browser.get_log("browser") == []


@pytest.fixture
def phases(lab, page):
    (lab.directory / "phases.py").write_text(PHASES)
    return page(record(lab, PYTHON, "phases.py"))


def test_the_head_and_the_timeline(phases):
    assert re.fullmatch(rf"{PYTHON} phases.py\non \S+ · 20\d\d-.* UTC · process \d+ · traced for [\d.]+ s · it exited with status 3", phases.one(".run").text)
    live, resident = (float(re.search(r"at most ([\d.]+) MiB", legend.text)[1]) for legend in phases.all(".legend"))
    assert 32 < live < 48 and 32 < resident < 64
    ticks = [tick.text for tick in phases.all(".timeline .tick")]
    assert "1 s" in ticks and "20 MiB" in ticks


def test_search_zoom_and_each_view(lab, phases):
    phases.one("#search").send_keys("LATE ")
    assert phases.one("#matched").text.startswith("Matches: 24.0 MiB")
    assert sorted(button.text for button in phases.all("#flame .match")) == ["late phases.py:6", "late phases.py:7"]

    (late,) = (button for button in phases.all("#flame .own") if button.text == "late phases.py:6")
    late.click()
    assert phases.row_of("^early") is None and phases.row_of(r"^copy .*copy.py:\d+: 8.0 MiB") == phases.row_of("^late") + 1
    assert phases.browser.switch_to.active_element.size["width"] == pytest.approx(phases.one("#flame > div").size["width"], abs=1)

    phases.one("#own-only").click()
    assert phases.row_of("^copy") is None and (phases.row_of("^<module>.*phases"), phases.row_of("^late")) == (1, 2)
    phases.one("#inverted").click()
    assert (phases.row_of("^<module>.*phases"), phases.row_of("^late")) == (2, 1)
    phases.one("#own-only").click()
    assert phases.row_of("alloc ") == 1

    profile = replay(lab.directory / "trace0.hw").of_type("profile")[0]
    Select(phases.one("#measure")).select_by_value("allocations")
    assert phases.row_of(f"^all: {profile['alloc_objects']:,} ") == 0
    Select(phases.one("#measure")).select_by_value("allocated")
    assert phases.row_of(f"^all: {profile['alloc_space'] / MIB:.1f} MiB") == 0


def test_a_range_by_mouse_and_by_keyboard(phases):
    area, duration = phases.one(".overlay"), float(phases.one("#to").get_attribute("value"))
    width = area.size["width"]
    start = width * (duration - 1) / duration - width / 2
    drag = ActionChains(phases.browser).move_to_element_with_offset(area, start, 0).click_and_hold()
    drag.move_to_element_with_offset(area, width / 2 - 2, 0).release().perform()
    assert float(phases.one("#from").get_attribute("value")) == pytest.approx(duration - 1, abs=0.1)
    Select(phases.one("#measure")).select_by_value("allocated")
    assert phases.row_of("^early") is None and phases.row_of("^late .*:7: 16.0 MiB")

    phases.one("#whole-run").send_keys(Keys.ENTER)
    phases.one("#to").send_keys(Keys.CONTROL + "a", Keys.NULL, f"{duration - 1:.2f}", Keys.ENTER)
    assert phases.row_of("^late") is None and phases.row_of("^early .*: 8.0 MiB") and phases.one(".selection").is_displayed()


def test_the_keyboard_and_the_table(phases):
    def press(*keys):
        ActionChains(phases.browser).send_keys(*keys).perform()
        return phases.browser.switch_to.active_element.text

    phases.one("#own-only").send_keys(Keys.SPACE)
    phases.one("#search").click()
    assert press(Keys.TAB).startswith("all: ")
    assert press(Keys.DOWN, Keys.DOWN) == "late phases.py:7" and press(Keys.RIGHT, Keys.ENTER) == "late phases.py:6"
    assert phases.row_of("^early") is None and "phases.py:6: 8.0 MiB" in phases.one("#detail").text
    assert press(Keys.ESCAPE).startswith("all: ") and phases.row_of("^early")

    assert phases.first_cells()[0] == "phases.py:7 late"
    phases.one("[aria-sort] button").send_keys(Keys.ENTER)
    assert "phases.py:7 late" not in phases.first_cells() and phases.one("[aria-sort]").get_attribute("aria-sort") == "ascending"


def test_dark_mode_and_a_narrow_window(phases):
    def colour():
        return phases.all("#flame .own")[0].value_of_css_property("color")

    light = colour()
    phases.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    phases.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False})
    dark, overflow = colour(), phases.browser.execute_script("return document.documentElement.scrollWidth - innerWidth")
    phases.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    phases.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert light != dark and overflow <= 0


def test_findings_with_hostile_names(lab, page, heap_bugs, hangs):
    hostile = "</script><img src:x onerror:alert(1)><!--"
    subprocess.run(["objcopy", "-g", f"--redefine-sym=make={hostile}", heap_bugs(), lab.directory / "target"], check=True)
    heap, hang = record(lab, "./target", "twice", hostile), lab.directory / "hang.hw"
    lab.trace_hang("inspect", [hangs, "lock_order"], "deadlock", ["--record", hang, "--hang-timeout", "200ms"])
    shown = page(heap, hang)
    assert shown.all("img") == [] and shown.row_of("^" + re.escape(hostile))
    assert hostile in shown.all(".run")[0].text and "killed by SIGABRT" in shown.all(".run")[0].text and "still running" in shown.all(".run")[1].text
    assert [len(shown.all(f"svg.{name}")) for name in ("life", "graph", "timeline")] == [1, 1, 1]
    assert "twice" in shown.one("article:first-of-type > details[open]").text
    assert f"{replay(heap).summary['events']} allocations and frees" in shown.one("#summary").text


def test_a_recording_of_the_first_version(page):
    shown = page(TESTS / "samples/version-1.hw")
    assert shown.all("article") and shown.row_of("^all: ") == 0 and len(shown.all(".legend")) == 1


def test_a_device_has_its_chart_and_its_lines(lab, page):
    build_case("device-out-of-memory", lab.directory)
    recording = lab.directory / "trace.hw"
    lab.trace("run", [PYTHON, "main.py"], ["--light", "--record", recording])
    shown = page(recording)
    assert "cuda:0" in shown.one(".device h3").text and shown.one(".device path.live").size["height"] > 50
    assert re.search(r"At the end:\s+728.0 MiB at .*main.py:11", shown.one(".device").text)
    assert "is left from earlier steps" in shown.one("body").text
