"""--light and --start-after: sessions that go without the probes on malloc and free."""

import os
import re
import shlex

import pytest

from harness import let_run, passes_through, replay, tool, wait_until
from test_cases import CASES, build_case, check_case

# A finding of these kinds names a block's allocation or free.
NEED_HISTORY = {"double-free", "invalid-free", "heap-corruption", "use-after-free", "allocator-mismatch", "api-mismatch"}


def needs_history(case):
    return any(finding.get("kind") in NEED_HISTORY or "alloc_stack" in finding for finding in case["expect"])


def cases_without_history():
    """`make test-modes` runs them all."""
    runs = [(name, how) for name, case in CASES.items() for how in case["start"]
            if name.startswith(("crash-", "fork-", "hang-")) and how in ("run", "attach") and not needs_history(case)]
    return runs if "ALL_CASES" in os.environ else [("fork-static-guard-held", "attach")]


@pytest.mark.parametrize("name,how", cases_without_history())
def test_case_without_history(lab, name, how):
    build_case(name, lab.directory)
    check_case(lab, name, how, ["--light"])


GROWS_AND_ABORTS = """
import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def keep():
    return b"x" * (96 << 20)
def drop_twice():
    block = ctypes.c_void_p(libc.malloc(200))
    libc.free(block)
    libc.free(block)
kept = keep()
print("ready", flush=True)
input()
input()
drop_twice()
"""


def test_light_shows_growth_and_names_the_command_for_the_history(lab):
    recording = lab.directory / "trace.hw"
    (lab.directory / "it's here.py").write_text(GROWS_AND_ABORTS)
    command = ["/usr/bin/python3", "it's here.py"]
    target, tracer = lab.begin("run", command, ["--light", "--record", recording])
    target.await_text(target.out, "ready")
    wait_until(lambda: any(growth["bytes"] > 90 << 20 for growth in replay(recording).of_type("growth")), "the growth to be seen")
    target.send_line()
    assert target.wait() == 134
    report = tracer.whole_report()
    finding = report.only("allocator-abort")
    assert passes_through(finding["stack"], "free", "drop_twice") and report.summary["events"] == 0
    assert shlex.split(finding["hint"].partition("heapwarden run -- ")[2]) == command
    growth = max(report.of_type("growth"), key=lambda record: record["bytes"])
    assert passes_through(growth["stack"], "keep") and growth["bytes"] > 90 << 20
    assert replay(recording).findings == report.findings


SLOW_MODULE = """
print("importing", flush=True)
input()
"""
CHURNS_THEN_FREES_TWICE = """
import ctypes, threading
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
is_done = threading.Event()
def churn():
    while not is_done.wait(0.001):
        for block in [libc.malloc(40) for _ in range(20)]:
            libc.free(ctypes.c_void_p(block))
threads = [threading.Thread(target=churn) for _ in range(3)]
for thread in threads:
    thread.start()
import slow_module
input()
is_done.set()
for thread in threads:
    thread.join()
def make():
    return ctypes.c_void_p(libc.malloc(200))
block = make()
libc.free(block)
libc.free(block)
"""


def test_tracing_starts_after_the_imports_among_busy_threads(lab):
    (lab.directory / "slow_module.py").write_text(SLOW_MODULE)
    (lab.directory / "job.py").write_text(CHURNS_THEN_FREES_TWICE)
    tracer = lab.start_tool("run", "--start-after", "imports", "--", "/usr/bin/python3", "job.py")
    tracer.await_text(tracer.out, "importing")
    let_run(tracer.pid, 1)
    assert "followed from here on" not in tracer.err.read_text()
    tracer.send_line()
    tracer.await_text(tracer.err, "followed from here on")
    tracer.send_line()
    assert tracer.wait() == 134
    assert passes_through(tracer.whole_report().only("double-free")["alloc_stack"], "make")


def test_a_start_that_never_came_is_no_all_clear():
    result = tool("run", "--start-after", "1h", "--", "true")
    assert "never followed" in result.stderr and "no findings" not in result.stderr


@pytest.mark.parametrize("options,words", [(["--light", "--leaks"], "--leaks follows allocations"),
                                           (["--light", "--start-after", "5"], "--start-after follows allocations"),
                                           (["--start-after", "soon"], "`imports` or a time")])
def test_options_that_contradict_each_other(options, words):
    result = tool("run", *options, "--", "true")
    assert result.returncode == 125 and words in result.stderr


WORKERS_IN_TURN = """import os, time
def work():
    kept = bytearray(b"x") * 50_000_000
    time.sleep(2.5)
    os._exit(0)
for _ in range(3):
    os.waitpid(os.fork() or work(), 0)
"""


def test_workers_that_ran_one_after_another_are_not_added_up():
    text = tool("run", "--light", "--top", "1", "--", "/usr/bin/python3", "-c", WORKERS_IN_TURN)
    text = text.stdout + text.stderr
    sizes = [float(size) for size in re.findall(r"([\d.]+) MiB", text)]
    assert "in work" in text and 40 < max(sizes) < 90 and "such processes" not in text and "take 0 B" not in text, text
