"""Python frames, the GIL, CUDA memory, `doctor PID` and --guard."""

import os

import pytest

from harness import PYTHON, Report, from_conda, functions, passes_through, tool
from test_cases import build_case

WITH_GIL = ["system", *(f"3.{minor}" for minor in range(9, 16))]
FREE_THREADED = ["3.13t", "3.14t"]

DOUBLE_FREE = """\
import ctypes, sys
native = ctypes.CDLL(sys.argv[1])
def créer():
    native.make()
def release(_):
    for step in range(2):
        if step:
            native.drop()
def steps():
    yield créer()
    yield list(map(release, [0]))
print("ready", flush=True)
input()
for _ in steps():
    pass
native.drop()
"""

GIL_DEADLOCK = """\
import ctypes, sys, threading, time
def worker():
    ctypes.CDLL(sys.argv[1]).take_lock()
    while True:
        time.sleep(0.01)
print("ready", flush=True)
input()
threading.Thread(target=worker).start()
time.sleep(0.3)
ctypes.PyDLL(sys.argv[1]).take_lock()
"""


def python_lines(stack):
    return [(frame["function"], frame["line"]) for frame in stack if frame.get("language") == "python"]


@pytest.fixture
def python(request):
    return PYTHON if request.param == "system" else from_conda(f"python{request.param}") / "bin/python"


@pytest.fixture
def script(lab, build):
    def write(python, text):
        (lab.directory / "script.py").write_text(text)
        return [python, "script.py", build("python_native.c", "-shared -fPIC")]
    return write


@pytest.mark.parametrize("python", WITH_GIL + FREE_THREADED, indirect=True)
@pytest.mark.parametrize("how", ["run", "attach"])
def test_lines_in_every_stack(lab, script, python, how):
    report = lab.trace(how, script(python, DOUBLE_FREE))
    finding = report.only("double-free")
    assert python_lines(finding["alloc_stack"]) == [("créer", 4), ("steps", 10), ("<module>", 14)]
    assert python_lines(finding["free_stack"]) == [("release", 8), ("steps", 11), ("<module>", 14)]
    assert python_lines(finding["stack"]) == [("<module>", 16)]
    assert passes_through(finding["free_stack"], "drop", "ffi_call", "release", "_PyEval", "steps", "<module>")
    assert "script.py:8 (Python)" in report.text and "_PyEval" not in report.text


def test_pymalloc_is_a_blind_spot_unless_it_is_off(lab):
    assert "pymalloc" in lab.trace("run", [PYTHON, "-c", "pass"]).summary["blind_spots"][0]
    assert lab.trace("run", [PYTHON, "-c", "pass"], env={"PYTHONMALLOC": "malloc"}).summary["blind_spots"] == []


@pytest.mark.parametrize("python", FREE_THREADED, indirect=True)
def test_lines_in_a_threads_own_copy_of_the_bytecode(lab, script, python):
    threaded = DOUBLE_FREE.split("for _ in steps")[0] + "import threading\nthreading.Thread(target=lambda: (list(steps()), native.drop())).start()"
    finding = lab.trace("run", script(python, threaded)).only("double-free")
    assert python_lines(finding["free_stack"])[:2] == [("release", 8), ("steps", 11)]


@pytest.mark.parametrize("python", ["3.13", "3.14", "3.13t"], indirect=True)
def test_the_interpreters_own_mimalloc(lab, python):
    report = lab.trace("run", [python, "-c", "import json, asyncio; json.dumps([{str(n): n} for n in range(20000)])"], env={"PYTHONMALLOC": "mimalloc"})
    assert (report.status, report.kinds) == (0, []) and "mimalloc" in report.summary["blind_spots"][0]


def test_leaks_with_different_stacks_stay_apart(lab):
    leaks = lab.trace("run", [PYTHON, "-c", "pass"], ["--leaks", "--record", "trace.hw"]).findings
    tool("export", "--format", "jsonl", "-o", lab.directory / "events", lab.directory / "trace.hw")
    stacks, live = {}, {}
    for record in Report((lab.directory / "events").read_text()).records:
        if record["type"] == "stack":
            stacks[record["id"]] = record["frames"]
        elif record["type"] in ("alloc", "free"):
            live[record["address"]] = record if record["type"] == "alloc" else None

    def callers(stack):
        return [frame for frame in stack if "/libc.so" not in frame.get("module", "")]
    assert len(leaks) > 2
    for leak in leaks:
        assert leak["size"] == sum(block["size"] for block in live.values() if block and callers(stacks[block["stack"]]) == callers(leak["stack"]))


def test_no_python(lab, script):
    finding = lab.trace("run", script(PYTHON, DOUBLE_FREE), ["--no-python"]).only("double-free")
    assert python_lines(finding["alloc_stack"]) == [] and "make" in functions(finding["alloc_stack"])


@pytest.mark.parametrize("python", WITH_GIL, indirect=True)
def test_the_gil_is_a_lock(lab, script, python):
    blocked = lab.trace_hang("inspect", script(python, GIL_DEADLOCK), "deadlock", ["--hang-timeout", "300ms"]).only("deadlock")["blocked"]
    assert {thread["waits_for"]: python_lines(thread["stack"])[0] for thread in blocked} == {"mutex": ("<module>", 10), "gil": ("worker", 5)}


@pytest.mark.parametrize("name,lines", [
    ("heap-double-free-at-exit", {"stack": "self.destroy(self.handle)", "free_stack": "lib.session_close", "alloc_stack": "lib.session_open"}),
    ("heap-late-tcmalloc", {"stack": "engine_start", "alloc_stack": "engine_start", "load_stack": "libengine.so"}),
    ("heap-two-static-libstdcxx", {"stack": "binding_fail"})])
def test_cases_show_their_line(lab, name, lines):
    build_case(name, lab.directory)
    finding, = lab.trace("run", [PYTHON, "train.py"]).findings
    source = (lab.directory / "train.py").read_text().splitlines()
    for key, text in lines.items():
        assert text in source[next(frame["line"] for frame in finding[key] if frame.get("file", "").endswith("train.py")) - 1]


def test_cuda_memory(lab, build):
    program = build("cuda_memory.c")
    assert lab.trace("run", [program, "twice"]).only("double-free")["allocator"] == "cuda"
    finding = lab.trace("run", [program, "pinned_to_free"]).only("allocator-mismatch")
    assert (finding["allocator"], finding["freed_by"]) == ("cuda", "glibc")
    assert lab.trace("run", [program, "correct"]).kinds == []


@pytest.mark.parametrize("scenario", ["graph", "from_the_driver", "reset"])
def test_cuda_memory_that_comes_and_goes_otherwise(lab, build, scenario):
    report = lab.trace("run", [build("cuda_memory.c"), scenario], ["--leaks"])
    assert (report.status, report.kinds) == (0, []) and "cuda" in report.summary["allocators"]


def test_cuda_double_free_after_a_graph(lab, build):
    assert lab.trace("run", [build("cuda_memory.c"), "graph_then_twice"]).only("double-free")["allocator"] == "cuda"


def test_doctor_sees_hazards_before_the_crash(lab):
    def checkup(*libraries):
        loads = "".join(f"ctypes.CDLL('{library}');" for library in libraries)
        result = tool("doctor", lab.start_ready(PYTHON, "-c", f"import ctypes; {loads} print('ready', flush=True); input()").pid)
        assert result.returncode == 0
        return result.stdout

    build_case("heap-late-tcmalloc", lab.directory)
    build_case("heap-two-static-libstdcxx", lab.directory)
    assert "0 hazards" in checkup("./libhelper.so")
    assert "libengine.so uses tcmalloc" in checkup("./libhelper.so", "./libengine.so")
    assert "2 copies of libstdc++" in checkup("./libbinding.so")


def test_guard_names_the_writer(lab):
    build_case("heap-overflow-into-free-chunk", lab.directory)
    assert "--guard 'storage::AllocWeights'" in lab.trace("run", ["./storage"]).only("heap-corruption")["hint"]
    for how in ("run", "attach"):
        finding = lab.trace(how, ["./storage"], ["--guard", "AllocWeights"]).only("heap-corruption")
        assert functions(finding["write_stack"])[0].startswith("ReorderPadded") and finding["size"] == 147456


@pytest.mark.parametrize("flags", ["", "-ltcmalloc_minimal"])
def test_guard_accuses_no_correct_program(lab, build, flags):
    report = lab.trace("run", [build("api_bugs.cc", flags), "correct"], ["--guard", "correct"])
    assert (report.status, report.kinds) == (0, []) and "matched no allocation" not in report.text


@pytest.mark.parametrize("scenario,kinds", [("usable", []), ("exact_then_over", ["heap-corruption"])])
def test_guard_knows_where_a_block_ends(lab, heap_bugs, scenario, kinds):
    report = lab.trace("run", [heap_bugs(), scenario], ["--guard", "make"])
    assert report.kinds == kinds and all(passes_through(finding["write_stack"], "fill_too_much") for finding in report.findings)


def test_guard_on_numpy(lab):
    report = lab.trace("run", [PYTHON, "-c", "import numpy; numpy.zeros(3).fill(1)"], ["--guard", "_multiarray_umath"])
    assert (report.status, report.kinds) == (0, []) and "matched no allocation" not in report.text


def test_guard_says_what_it_cannot_watch(lab, heap_bugs):
    assert "four at a time" in lab.trace("run", [heap_bugs(), "leaks"], ["--guard", "make"]).text
    result = tool("run", "--guard", "make", "--", heap_bugs(), "leaks", env={**os.environ, "HEAPWARDEN_WITHOUT": "hardware watchpoints"})
    assert "no hardware watchpoints" in result.stderr
