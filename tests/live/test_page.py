"""The page of `report --html`, opened by file:// in each of the browsers that PAGE_BROWSERS names."""

import os
import re

import pytest
from selenium.webdriver import ActionChains, Keys

import page_recordings as recorded
from harness import PYTHON, TESTS, replay, wait_until
from page_browser import BROWSERS, Page, size_in

pytestmark = pytest.mark.xdist_group("browser")

MIB = 1 << 20
PEAK, LEFT = "At the peak", "Left by ended processes"
# The measures that the JSON profile has too.
FIELDS = {PEAK: "peak_space", LEFT: "inuse_space", "Bytes allocated": "alloc_space", "Allocations": "alloc_objects",
          "Short-lived": "short_lived"}


@pytest.fixture(scope="module", params=os.environ.get("PAGE_BROWSERS", "chromium").split())
def browser(request, tmp_path_factory):
    with BROWSERS[request.param](tmp_path_factory.mktemp("browser")) as driver:
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    yield lambda *arguments: Page(browser, tmp_path, *arguments)
    assert browser.execute_script("return window.errors") == []


@pytest.fixture
def phases(page):
    return page(recorded.phases())


@pytest.fixture
def crew(page):
    return page(recorded.crew())


def figure(measure, value):
    """As the page should write it. Python rounds as the text does."""
    if measure in ("Allocations", "Short-lived"):
        return f"{value:,}"
    unit = max(value.bit_length() - 1, 0) // 10
    return f"{value / 1024 ** unit:.1f} {' KMG'[unit]}iB" if unit else f"{value} B"


def total_of(shown):
    return size_in(shown.one("#flame button:first-child").text)


def first_line(shown):
    return next(iter(shown.table("lines")))


def line_ending(shown, end):
    (row,) = (row for title, row in shown.table("lines").items() if title.endswith(end))
    return row


def click_frame(shown, text):
    shown.all("#flame button")[shown.texts("#flame button").index(text)].click()


def open_details(shown, summary):
    """Returns the text, once the content has been made."""
    details = summary.find_element("xpath", "..")
    summary.click()
    wait_until(lambda: shown.run("return arguments[0].children.length > 1", details), "the content")
    return details.text


def test_the_head_and_the_timeline(phases):
    assert re.fullmatch(rf"{PYTHON} \S*phases.py\non \S+ · 20\d\d-.* UTC · process \d+ · traced for [\d.]+ s · it exited with status 3",
                        phases.one(".run").text)
    live, resident = map(size_in, phases.texts(".legend"))
    assert 32 * MIB < live < 48 * MIB and 32 * MIB < resident < 64 * MIB
    assert {"1 s", "20 MiB"} <= set(phases.texts(".chart .tick"))


def test_the_figures_of_a_job_with_processes_and_spikes_are_those_of_the_json(crew):
    profile, = replay(recorded.crew()).of_type("profile")
    assert crew.texts("span.legend") == [f"live, at most {figure(PEAK, profile['peak_space'])}",
                                         f"resident, at most {figure(PEAK, profile['peak_resident'])}"]
    for measure, field in FIELDS.items():
        crew.choose("measure", measure)
        assert crew.row_of(f"^all: {figure(measure, profile[field])} ") == 0
        lines = crew.table("lines")
        own = [entry for entry in profile["top"][field] if "installed" not in entry["origin"]]
        assert own
        for entry in own:
            title = os.path.basename("{file}:{line} {function}".format(**entry["origin"]))
            assert lines[title][measure] == figure(measure, entry["value"])
    crew.one("#all-processes").click()
    allocations = [int(row["Allocations"].replace(",", "")) for row in crew.table("processes").values()]
    assert len(allocations) == 14 and sum(allocations) == profile["alloc_objects"]


def test_a_range_shows_its_own_peak_and_whole_run_restores_the_first_view(crew):
    times, duration = recorded.crew_facts(), float(crew.one("#to").get_attribute("value"))

    def view():
        return crew.frames(), crew.table("lines"), crew.table("processes"), crew.one("#picked").text, crew.one("#to").get_attribute("value")

    first_view = view()
    assert first_line(crew).endswith("large_spike")

    crew.drag(times["small spike"] / duration, times["large spike"] / duration)
    assert crew.chosen("measure") == PEAK and first_line(crew).endswith("small_spike")
    assert 60 * MIB < total_of(crew) < 66 * MIB and crew.row_of("^large_spike") is None
    assert line_ending(crew, "innocent")["Grown"] == "371.0 KiB" and line_ending(crew, "innocent")[PEAK] == "0 B"
    assert crew.one(".selection").is_displayed()

    crew.type_range(times["large spike"], times["side by side"])
    assert line_ending(crew, "large_spike")[PEAK] == "190.0 MiB" and line_ending(crew, "innocent")[PEAK] == "371.0 KiB"

    crew.all("#flame .own")[-1].click()
    crew.choose("measure", "Grown")
    crew.one("#whole-run").send_keys(Keys.ENTER)
    assert view() == first_view and not crew.one(".selection").is_displayed()


def test_the_worker_that_grew_is_named_and_can_be_picked(crew):
    facts = recorded.crew_facts()
    crew.type_range(facts["side by side"], facts["in turn"])
    crew.choose("measure", "Grown")
    (title, row), (_, second), *_ = crew.table("processes").items()
    assert title.startswith(f"python3 {facts['grower']} ") and row["Grown"] == "41.0 MiB" and size_in(second["Grown"]) < MIB

    line, picker = crew.one(f".chart .process[data-pid='{facts['grower']}']"), crew.all("#processes tbody button")[0]
    assert line.rect["height"] > 20 and len(set(crew.texts(".chart .pid"))) > 2
    assert crew.run("return getComputedStyle(arguments[0]).stroke === getComputedStyle(arguments[1], '::before').backgroundColor",
                    line, picker)
    picker.click()
    assert crew.chosen("process") == f"python3 {facts['grower']}" and crew.row_of("^work .*: 41.0 MiB")
    assert crew.texts("span.legend")[0] == "live, at most 41.0 MiB"


def test_the_memory_of_a_process_that_has_ended_is_gone(crew):
    times = recorded.crew_facts()
    crew.type_range(times["in turn"], times["swap"])
    workers = line_ending(crew, " work")
    assert (workers[PEAK], workers["At the end"], workers["Grown"], workers[LEFT]) == ("50.0 MiB", "0 B", "0 B", "400.0 MiB")
    assert 50 * MIB < total_of(crew) < 56 * MIB


def test_growth_is_the_same_in_the_graph_and_the_table_when_stacks_shrink(crew):
    times = recorded.crew_facts()
    crew.type_range(times["swap"], times["end"])
    crew.choose("measure", "Grown")
    assert line_ending(crew, " load")["Grown"] == "9.0 MiB"
    assert crew.row_of(r"^all: 9.0 MiB \(57.\d MiB grew, 48.\d MiB shrank\)") == 0
    assert crew.row_of("^load_old .*: −48.0 MiB") and any(text.startswith("load_old") for text in crew.texts("#flame .shrunk"))


def test_recordings_are_told_apart_and_their_peaks_do_not_add_up(page):
    grown = page(recorded.growing_keeper())
    peak = total_of(grown)
    assert 35 * MIB < peak < 50 * MIB and grown.one("#by-line .first-writer").is_displayed()
    assert total_of(page(recorded.growing_keeper(), recorded.growing_keeper())) == peak

    shown = page(recorded.phases(), recorded.crew())
    assert [text[:12] for text in shown.texts(".chart text.recording")] == ["Recording 1:", "Recording 2:"]
    profile, = replay(recorded.phases(), recorded.crew()).of_type("profile")
    assert re.search(rf"{figure(PEAK, profile['peak_space'])} live at the peak, at [\d.]+ s of recording 2", shown.one("#picked").text)
    shown.choose("measure", LEFT)
    assert shown.row_of(f"^all: {figure(LEFT, profile['inuse_space'])}") == 0
    shown.choose("measure", PEAK)
    shown.choose("recording", "Recording 1")
    assert shown.row_of("^late") and shown.row_of("^large_spike") is None
    shown.one("#whole-run").click()
    shown.drag(0.2, 0.99, panel=0)
    assert shown.chosen("recording").startswith("Recording 1") and shown.one(".selection").is_displayed() and first_line(shown).endswith("late")


def test_a_killed_worker_is_in_the_summary(crew):
    victim = recorded.crew_facts()["victim"]
    assert f"process {victim}, was killed by SIGKILL\n1 process was killed" in crew.one("#summary").text
    crew.one("#all-processes").click()
    assert f"python3 {victim} was killed by SIGKILL" in crew.table("processes")


REPORTS = {
    "processes": (lambda: [recorded.crew()], "Most blocks freed within a millisecond"),
    "memory": (lambda: [recorded.keeper()], "from glibc"),
    "growth": (lambda: [recorded.growing_keeper()], "by the line that first wrote to them"),
    "resources": (lambda: ["--full-stacks", recorded.keeper()], "in shared memory files"),
    "inspect": (lambda: [recorded.ranks()], "ranks 3 and 4 of 5 are missing"),
    "job": (lambda: [recorded.ranks(), recorded.guilty_ranks()], "is in load_batch"),
    "tasks": (lambda: [recorded.tasks()], "asyncio has"),
    "aborts": (lambda: [recorded.aborts()], "which nothing catches"),
    "related": (lambda: [recorded.related()], "was running exit here"),
    "device": (lambda: [recorded.device()], "is left from earlier steps"),
    "diff": (lambda: ["--diff", recorded.phases(), recorded.crew()], "What grew:"),
    "version-1": (lambda: ["--group-by", "stack", TESTS / "samples/version-1.hw"], "Heap profile"),
}


@pytest.mark.parametrize("name", REPORTS)
def test_the_page_displays_every_line_of_the_text_and_fits_a_telephone(page, name):
    arguments, expected = REPORTS[name]
    shown = page(*arguments())
    shown.show_in_frame(420, "light")
    assert expected in shown.text and shown.missing_lines() == []
    assert shown.run("return document.documentElement.scrollWidth - innerWidth") <= 0


def test_holders_are_a_tree_that_opens(page):
    shown = page(recorded.keeper())
    history = replay(recorded.keeper()).of_type("holder")[0]
    branch = shown.one("#holders > details > details[open]")
    assert branch.text.startswith("__main__.trainer 2 holders") and "bytearray" not in branch.text
    text = open_details(shown, shown.all("#holders .holder > summary")[0])
    assert history["path"] == "__main__.trainer.history" and history["message"] in text and history["hint"] in text
    assert f"{figure(PEAK, history['contents'][0]['bytes'])} 30 × bytearray" in " ".join(text.split())


def test_the_ranks_of_a_job(page):
    shown = page(recorded.ranks(), recorded.guilty_ranks())
    assert [text.split(", at")[0] for text in shown.texts("#ranks summary")] == [
        "Rank 3: outside any collective", "Rank 4: in all_reduce", "Ranks 0–2: in all_reduce"]
    assert re.search(r"#\d+ load_batch ", open_details(shown, shown.all("#ranks summary")[0]))
    assert "Ranks 3–4: in no recording" in page(recorded.ranks()).one("#ranks").text


@pytest.mark.parametrize("recording,party", [("pipe", "process"), ("mutexes", "thread"), ("tasks", "task")])
def test_a_hang_is_drawn_as_a_cycle_and_shows_each_stack_once(page, recording, party):
    path = getattr(recorded, recording)()
    shown, blocked = page(path), replay(path).findings[0]["blocked"]
    first, second = (f"{party} {waiter['name' if party == 'task' else 'tid']}" for waiter in blocked[:2])
    assert shown.texts(".party text:first-of-type")[:2] == [first, second]
    assert shown.texts(".edge title")[:2] == [f"{first} waits for {second}", f"{second} waits for {first}"]
    stacks = shown.texts("article .stack")
    assert len(stacks) == len(set(stacks)) == len(blocked) == len(shown.all(".party"))
    repeated = shown.all("#threads .repeated > .stack")
    assert len(repeated) >= len(blocked) and not any(stack.is_displayed() for stack in repeated)


def test_a_device_has_its_chart_and_its_lines(page):
    shown = page(recorded.device())
    assert "cuda:0" in shown.one(".device h3").text and shown.one(".device path.live").size["height"] > 50
    assert re.search(r"At the end:\s+728.0 MiB\s+\S*main.py:11", open_details(shown, shown.one(".device summary")))


def test_lines_are_exact_and_all_can_be_reached(page):
    shown = page(recorded.lines())
    lines = shown.table("lines")
    assert (lines["images/util.py:5 load"][PEAK], lines["sounds/util.py:5 load"][PEAK]) == ("3.0 MiB", "5.0 MiB")
    assert {"load images/util.py:5", "load sounds/util.py:5"} <= set(shown.texts("#flame button"))
    # One line has 4,096 stacks, of which only some are whole, and one lies deeper than a probe looks.
    assert lines["lines.py:19 spread"]["Allocations"] == "4,096" and shown.row_of(r"^\(smaller stacks\)")
    assert lines["lines.py:23 deepest"][PEAK] == "7.0 MiB" and shown.row_of(r"^\(callers unknown\): 7.0 MiB") == 1

    assert len(lines) == 100 and "zz_last.py:150 <module>" not in lines
    for _ in ("ascending", "descending"):
        shown.all("#lines th button")[0].click()
    assert first_line(shown) == "zz_last.py:150 <module>"
    shown.one("#all-lines").click()
    assert sum(title.startswith("zz_last.py") for title in shown.table("lines")) == 150

    assert len(shown.all("article")) == 20 and "only by --json" not in shown.one("body").text
    smaller = len(replay(recorded.lines()).findings) - 20
    assert len(open_details(shown, shown.one("#smaller-leaks > summary")).splitlines()) == 1 + smaller


def test_a_native_stack_that_is_cut_short_says_so(page):
    shown = page(recorded.recursion())
    assert shown.row_of(r"^\(callers unknown\): 2.0 MiB") == 1 and shown.row_of(r"^main .*: 1.0 MiB")
    assert shown.row_of(r"^\(frames left out\): 1.0 MiB") and line_ending(shown, " descend")[PEAK] == "3.0 MiB"


def test_a_mapping_that_was_never_written_does_not_head_the_profile(page):
    shown = page(recorded.recursion())
    assert first_line(shown).endswith(" descend") and shown.texts("span.legend")[0] == "live, at most 3.0 MiB"
    assert "peak 3.0 MiB live" in shown.text


def test_a_frame_is_found_as_it_is_displayed(phases):
    phases.type_into("search", "LATE ")
    assert phases.one("#matched").text.startswith("Matches: 24.0 MiB")
    assert sorted(phases.texts("#flame .match")) == ["late phases.py:15", "late phases.py:16"]
    for search in ("late phases.py:16", "phases.py:16 late", "phases.py:16 in late"):
        phases.type_into("search", search)
        assert phases.texts("#flame .match") == ["late phases.py:16"]


def test_a_zoom_lasts_through_each_layout(phases):
    click_frame(phases, "late phases.py:15")
    assert phases.row_of("^early") is None and phases.row_of(r"^copy .*copy.py:\d+: 8.0 MiB") == phases.row_of("^late") + 1
    assert phases.browser.switch_to.active_element.size["width"] == pytest.approx(phases.one("#flame > div").size["width"], abs=1)
    zoomed = phases.frames()

    phases.one("#inverted").click()
    assert phases.row_of("^all within late .*:15: 8.0 MiB") == 0 and phases.row_of("alloc ") == 1 and phases.row_of("^early") is None
    phases.one("#own-only").click()
    assert phases.row_of("^copy") is None and (phases.row_of("^<module>.*phases"), phases.row_of("^late")) == (2, 1)
    phases.one("#inverted").click()
    assert (phases.row_of("^<module>.*phases"), phases.row_of("^late")) == (1, 2)
    phases.one("#own-only").click()
    assert phases.frames() == zoomed
    phases.one("#zoom-out").click()
    assert phases.row_of("^early")


def test_the_keyboard_and_the_table(phases):
    def press(*keys):
        ActionChains(phases.browser).send_keys(*keys).perform()
        return phases.browser.switch_to.active_element.text

    phases.one("#own-only").send_keys(Keys.SPACE)
    phases.all("#flame button")[0].send_keys(Keys.DOWN)
    assert press(Keys.DOWN) == "late phases.py:16" and press(Keys.RIGHT, Keys.ENTER) == "late phases.py:15"
    assert phases.row_of("^early") is None and "phases.py:15: 8.0 MiB" in phases.one("#detail").text
    assert press(Keys.ESCAPE).startswith("all: ") and phases.row_of("^early")

    assert first_line(phases) == "phases.py:16 late"
    phases.one("[aria-sort] button").send_keys(Keys.ENTER)
    assert first_line(phases) != "phases.py:16 late" and phases.one("[aria-sort]").get_attribute("aria-sort") == "ascending"


def test_a_narrow_table_shows_the_chosen_figure_in_light_and_dark(phases):
    backgrounds = set()
    for scheme in ("light", "dark"):
        phases.show_in_frame(420, scheme)
        backgrounds.add(phases.all("#flame .own")[0].value_of_css_property("background-color"))
        phases.choose("measure", "Bytes allocated")
        _, cell = (cell for cell in phases.all("#lines tbody tr:first-child td") if cell.is_displayed())
        assert cell.text == "16.0 MiB" and cell.rect["x"] + cell.rect["width"] <= 420
    assert len(backgrounds) == 2


def test_findings_with_hostile_names(page):
    shown = page(recorded.hostile(), recorded.mutexes())
    assert shown.all("img") == [] and shown.row_of("^" + re.escape(recorded.HOSTILE)) and shown.missing_lines() == []
    crashed, stuck = shown.texts(".run")
    assert recorded.HOSTILE in crashed and "killed by SIGABRT" in crashed and "still running" in stuck
    assert [len(shown.all(name)) for name in (".life li", "svg.graph", "svg.chart")] == [3, 1, 1]
    assert "__libc_start" in open_details(shown, shown.all("article .all-frames > summary")[0])
