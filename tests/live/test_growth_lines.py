"""Which line gets the blame for growth: not a temporary's, not a reservation's, and not a library's own thread."""

import shutil

import pytest

from harness import PYTHON, breakpoints_in, replay, tool, wait_until

MIB = 1 << 20

TEMPORARY_FIRST = """
import time
answers = []
def render_page(): return len(b"x" * size)
def remember_answer(): answers.append(b"y" * size)
size = 4000
print("ready", flush=True); input()
while True:
    for _ in range(COUNT): render_page(); remember_answer()
    time.sleep(0.01)
"""

SPIKE = """
def load(): return b"x" * (40 << 20)
def join_tables(): return len(b"y" * (300 << 20))
print("ready", flush=True); input()
table = load(); join_tables()
print("done", flush=True); input()
"""

WORKERS = """
import ctypes, threading
library = ctypes.CDLL("./site-packages/workers")
def read_table(): library.fill_in_pool(100)
def multiply(): library.fill_with_openmp(100)
def only_sleep(): library.fill_in_background(50); threading.Event().wait(1)
print("ready", flush=True); input()
only_sleep(); read_table(); multiply()
print("done", flush=True); input()
"""

RESERVATION = """
import mmap
def reserve(): return mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)
def fill(): area = mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE); [area.write(bytes(4096)) for _ in range(4096)]; return area
print("ready", flush=True); input()
reserved, filled = reserve(), fill()
print("done", flush=True); input()
"""


def script(lab, text):
    (lab.directory / "job.py").write_text(text)
    return [PYTHON, "job.py"]


def by_function(lines):
    return {line["origin"]["function"]: line for line in lines if "origin" in line and not line["origin"].get("installed")}


def test_heap_growth_goes_to_the_line_whose_blocks_stay_and_the_probes_go_again(lab):
    recording = lab.directory / "trace.hw"
    target, tracer = lab.begin("memory", script(lab, TEMPORARY_FIRST.replace("COUNT", "10")), ["--duration", "100", "--record", recording])
    wait_until(lambda: breakpoints_in(target.pid) > 0, "allocations to be traced")
    wait_until(lambda: breakpoints_in(target.pid) == 0, "the tracing to end")
    assert tracer.interrupt() == 0
    growth = tracer.report().of_type("growth")
    assert growth[0]["origin"]["function"] == "remember_answer" and growth[0]["kept"] > 0.9 * sum(line["bytes"] for line in growth)
    assert "render_page" not in tracer.out.read_text() and replay(recording).of_type("growth") == growth


def test_without_probes_the_first_writer_of_a_heap_is_not_blamed_for_a_kill(lab, small_cgroup):
    argv = [*small_cgroup[1], *script(lab, TEMPORARY_FIRST.replace("COUNT", "300"))]
    target, tracer = lab.begin("memory", argv, ["--duration", "100", "--no-probes"])
    target.wait()
    tracer.wait()
    finding = tracer.report().only("out-of-memory")
    assert "origin" not in finding and "render_page" not in finding["message"]
    assert sum(line["first_written"] for line in finding["growth"]) > 100 * MIB
    text = tracer.out.read_text()
    assert text.index("Another line's blocks may be there now") < text.index("render_page") and "grew by" not in text


def test_the_first_writer_of_a_threads_arena_is_not_blamed_while_the_memory_map_is_locked(lab, build):
    target, tracer = lab.begin("memory", [build("locked_map.c"), "grow_in_thread"], ["--duration", "100", "--no-probes"])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    temporary = by_function(tracer.report().of_type("growth"))["make_temporary"]
    assert temporary.get("first_written", 0) > 0.95 * temporary["bytes"] > 10 * MIB


def test_a_spike_has_its_size_and_its_line(lab):
    recording = lab.directory / "trace.hw"
    target, tracer = lab.begin("memory", script(lab, SPIKE), ["--duration", "100", "--record", recording])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    memory, = tracer.report().of_type("memory")
    lines = by_function(memory["spike"]["growth"])
    assert memory["peak"] - memory["rss"] == pytest.approx(300 * MIB, rel=0.05)
    assert [lines[name]["bytes"] for name in ("join_tables", "load")] == pytest.approx([300 * MIB, 40 * MIB], rel=0.1)
    assert "join_tables" in tracer.out.read_text().split("had a peak of")[1].splitlines()[2]
    assert replay(recording).of_type("memory") == [memory]


@pytest.mark.alone
def test_a_librarys_threads_count_for_the_call_that_waits_for_them_and_for_no_other(lab, build):
    (lab.directory / "site-packages").mkdir()
    shutil.copy(build("workers.c", "-shared -fPIC -fopenmp"), lab.directory / "site-packages")
    target, tracer = lab.begin("memory", script(lab, WORKERS), ["--duration", "100", "--no-probes"])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    lines = by_function(tracer.report().of_type("growth"))
    assert lines["read_table"]["bytes"] > 70 * MIB and lines["read_table"]["origin"]["by_worker"]
    assert lines["multiply"]["bytes"] > 70 * MIB and lines.get("only_sleep", {"bytes": 0})["bytes"] < MIB
    assert "a library's worker threads" in tracer.out.read_text()


def test_a_mapping_counts_only_with_the_pages_that_it_uses(lab):
    recording = lab.directory / "trace.hw"
    target, tracer = lab.begin("attach", script(lab, RESERVATION), ["--record", recording])
    target.await_text(target.out, "done")
    tracer.interrupt()
    profile, = replay(recording).of_type("profile")
    for measure in ("peak_space", "inuse_space"):
        most = profile["top"][measure][0]
        assert most["origin"]["function"] == "fill" and most["value"] == pytest.approx(16 * MIB, rel=0.15)


WORKER_THAT_ENDS = """
import os, time
table = [bytearray(b"x") * 4000 for _ in range(20000)]
reader, writer = os.pipe()
if not os.fork():
    os._exit(len(os.read(reader, 1)))
print("ready", flush=True); input()
first = table[0]
os.write(writer, b"x"); os.wait(); time.sleep(2)
print("done", flush=True); input()
"""


def test_pages_that_an_ended_worker_no_longer_shares_are_not_growth(lab):
    target, tracer = lab.begin("memory", [PYTHON, "-c", WORKER_THAT_ENDS], ["--duration", "10m"])
    target.await_text(target.out, "done")
    tracer.interrupt()
    report = tracer.report()
    assert report.of_type("memory")[0]["rss"] > 70 * MIB
    assert sum(growth["bytes"] for growth in report.of_type("growth")) < 4 * MIB


def test_equal_lines_of_files_in_different_folders_stay_apart(lab):
    for folder, size in [("large", 30), ("small", 20)]:
        (lab.directory / folder).mkdir()
        (lab.directory / folder / "util.py").write_text(f"def load(): return b'x' * ({size} << 20)\n")
    code = "import large.util, small.util; kept = large.util.load(), small.util.load()"
    lab.trace("run", [PYTHON, "-c", code], ["--record", "trace.hw"])
    text = tool("report", lab.directory / "trace.hw").stdout
    assert "30.0 MiB  util.py:1 in load" in text and "20.0 MiB  util.py:1 in load" in text
