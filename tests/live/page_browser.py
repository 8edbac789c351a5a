"""The browsers in which the tests open the page of `report --html`, and a page in one of them."""

import os
import re
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service as ChromiumService
from selenium.webdriver.firefox.service import Service as FirefoxService
from selenium.webdriver.support.select import Select

from harness import from_conda, tool

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def start_chromium(directory):
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--disable-gpu", "--disable-background-networking", "--window-size=1300,2000",
                     "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={directory}"):
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(service=ChromiumService(shutil.which("chromedriver")), options=options)


def start_firefox(directory):
    options = webdriver.FirefoxOptions()
    for argument in ("--headless", "--width=1300", "--height=2000"):
        options.add_argument(argument)
    options.set_preference("network.dns.disabled", True)
    driver = str(from_conda("geckodriver") / "bin/geckodriver")
    return webdriver.Firefox(service=FirefoxService(driver, log_path=str(directory / "geckodriver.log")), options=options)


BROWSERS = {"chromium": start_chromium, "firefox": start_firefox}


def size_in(text):
    """The first size that the text has, in bytes."""
    sign, number, unit = re.search(r"(−?)([\d.]+) (B|[KMG]iB)", text).groups()
    return float(number) * UNITS[unit] * (-1 if sign else 1)


class Page:
    """Opens the report of some recordings by file://. `text` is the text report of the same call."""

    def __init__(self, browser, directory, *arguments):
        self.browser, self.path = browser, directory / "page.html"
        result = tool("report", "--html", self.path, *arguments)
        assert result.returncode < 2, result.stderr
        self.text = result.stdout
        browser.get(self.path.as_uri())
        self.watch_for_errors()

    def watch_for_errors(self):
        """The script's last step adds <main>, so an error during loading leaves none."""
        assert self.all("main")
        self.run("window.errors = []; addEventListener('error', (event) => window.errors.push(event.message))")

    def show_in_frame(self, width, scheme):
        """A window cannot be as narrow as a telephone, but a frame can. It also passes on its colour scheme."""
        outer = self.path.with_name("frame.html")
        outer.write_text(f'<body style="margin: 0"><iframe src="{self.path.name}" width="{width}" height="1800" '
                         f'style="border: 0; color-scheme: {scheme}"></iframe>')
        self.browser.get(outer.as_uri())
        self.browser.switch_to.frame(0)
        self.watch_for_errors()

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        (element,) = self.all(selector)
        return element

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def choose(self, name, text):
        choice = Select(self.one(f"#{name}"))
        (option,) = (option for option in choice.options if text in option.text)
        choice.select_by_value(option.get_attribute("value"))

    def chosen(self, name):
        return Select(self.one(f"#{name}")).first_selected_option.text

    def type_into(self, name, text):
        field = self.one(f"#{name}")
        field.send_keys(Keys.CONTROL + "a")
        field.send_keys(text, Keys.ENTER)

    def type_range(self, start, end):
        self.type_into("from", f"{start:.3f}")
        self.type_into("to", f"{end:.3f}")

    def drag(self, start, end, panel=0):
        """From one share of the timeline's width to another."""
        area = self.all("#timeline .overlay")[panel]
        self.run("arguments[0].scrollIntoView({block: 'center'})", area)
        offsets = [round(area.size["width"] * (share - 0.5)) for share in (start, end)]
        actions = ActionChains(self.browser, duration=20).move_to_element_with_offset(area, offsets[0], 0).click_and_hold()
        actions.move_to_element_with_offset(area, offsets[1], 0).release().perform()

    def frames(self):
        """The title of each frame of the flame graph, and its row."""
        return self.run("return [...document.querySelectorAll('#flame button')].map((b) => [b.title, b.offsetTop / b.offsetHeight])")

    def row_of(self, pattern):
        return min((row for title, row in self.frames() if re.search(pattern, title)), default=None)

    def table(self, name):
        """Each row's cells by their headings, under the row's first cell."""
        headings, *rows = self.run("return [...document.getElementById(arguments[0]).rows].map((row) => "
                                   "[...row.cells].map((cell) => cell.textContent))", name)
        return {row[0]: dict(zip(headings[1:], row[1:])) for row in rows}

    def missing_lines(self):
        """The lines of the text report that the page does not display. Spaces and the program's name do not count."""
        self.run("for (const details of document.querySelectorAll('.repeated')) details.open = true")
        shown = "".join(self.run("return document.body.innerText").split())
        return [line for line in self.text.splitlines() if "".join(line.removeprefix("heapwarden: ").split()) not in shown]
