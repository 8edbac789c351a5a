"""Programs that end themselves: live, replayed, light, under the agent and from core files."""

import json
import shutil
import subprocess

import pytest

from agents import metric
from harness import PYTHON, ROOT, TESTS, compile_program, functions, installed_library, passes_through, replay, tool, wait_until
from test_crashes import dump_core, inspect_core

NEGATIVE = "rows must not be negative"
# For each way of aborts.cc: the cause, the user's function, the type of the exception and the message.
WAYS = {
    "uncaught": ("uncaught-exception", "check_rows", "std::out_of_range", NEGATIVE),
    "own_type": ("uncaught-exception", "own_type", "ParseError", "bad token in line 12"),
    "literal": ("uncaught-exception", "literal", "char const*", "no rows"),
    "integer": ("uncaught-exception", "integer", "int", None),
    "on_thread": ("uncaught-exception", "check_rows", "std::out_of_range", NEGATIVE),
    "in_noexcept": ("exception-leaves-noexcept", "check_rows", "std::out_of_range", NEGATIVE),
    "rethrown": ("uncaught-exception", "check_rows", "std::out_of_range", NEGATIVE),
    "joinable": ("joinable-thread", "joinable", None, None),
    "pure_virtual": ("pure-virtual-call", "Shape::describe", None, None),
    "empty_rethrow": ("empty-rethrow", "empty_rethrow", None, None),
    "terminates": ("terminate", "terminates", None, None),
    "assertion": ("assertion", "assertion", None, 'rows >= 0 && "no rows"'),
    "fortify": ("fortify", "fortify", None, "*** buffer overflow detected ***: terminated"),
    "stack_check": ("stack-check", "stack_check", None, "*** stack smashing detected ***: terminated"),
    "plain": ("abort", "plain", None, None),
    "raises": ("raise", "raises", None, None),
    "handler_raises": ("assertion", "handler_raises", None, "rows > 1"),
    "handler_returns": ("assertion", "handler_returns", None, "rows > 2"),
    "handler_exits": ("assertion", "handler_exits", None, "rows > 3"),
}
# Only the history of the heap has the line of a throw whose frames are gone.
UNWOUND = {"in_noexcept", "rethrown"}
RUNTIMES = {"libstdc++": ("g++", ""), "libc++": ("clang++", "-stdlib=libc++")}


@pytest.fixture
def aborts(build):
    return lambda runtime: build("aborts.cc", f"-fstack-protector-strong {RUNTIMES[runtime][1]}", RUNTIMES[runtime][0])


def check_way(way, finding, has_history=False, can_call=True):
    cause, function, exception_type, message = WAYS[way]
    assert (finding["kind"], finding["abort_cause"], finding.get("exception_type")) == ("abort", cause, exception_type), way
    if way != "own_type" or can_call:
        assert finding.get("abort_message") == message, way
        assert (message or "") in finding["message"]
    origin = finding["origin"]
    allowed = [function] if has_history or way not in UNWOUND else [function, way]
    assert origin["function"].split("(")[0] in allowed and origin["file"].endswith("aborts.cc"), way


def check_all_ways(findings, output, ways=WAYS, **abilities):
    way_of = {int(pid): way for way, pid in (line.split() for line in output.splitlines()[1:])}
    assert {"survives", "killed", "launcher"} <= set(way_of.values())
    assert sorted(way_of[finding["pid"]] for finding in findings) == sorted(ways)
    for finding in findings:
        assert finding["count"] == 1
        check_way(way_of[finding["pid"]], finding, **abilities)


@pytest.mark.parametrize("runtime,how,options", [("libstdc++", "attach", []), ("libc++", "run", []), ("libstdc++", "run", ["--light"])])
def test_every_way_live_and_replayed(lab, aborts, runtime, how, options):
    live = lab.trace(how, [aborts(runtime), "all"], ["--record", "trace.hw", *options])
    check_all_ways(live.findings, live.stdout, has_history=not options)
    assert replay(lab.directory / "trace.hw").findings == live.findings
    assert f"ERROR: abort: check_rows throws std::out_of_range, which nothing catches: {NEGATIVE}\n  at aborts.cc:" in live.text

    (lab.directory / "accepted").write_text("abort:handler_\n")
    kept = replay("--suppressions", lab.directory / "accepted", lab.directory / "trace.hw")
    assert len(kept.findings) == len(WAYS) - 3
    tool("report", "--sarif", "out.sarif", "--html", "out.html", "trace.hw", cwd=lab.directory)
    results = json.loads((lab.directory / "out.sarif").read_text())["runs"][0]["results"]
    assert [result["ruleId"] for result in results] == ["abort"] * len(WAYS)
    assert NEGATIVE in (lab.directory / "out.html").read_text()


@pytest.mark.parametrize("runtime,way", [("libstdc++", "own_type"), ("libc++", "in_noexcept"), ("libc++", "assertion")])
def test_from_a_core(lab, aborts, runtime, way):
    check_way(way, inspect_core(dump_core(lab, [aborts(runtime), way])).only("abort"))


def test_the_agent_explains_and_counts_them(watch, aborts):
    agent = watch()
    # It sees signals, and not the exit of a handler.
    ways = [way for way in WAYS if way != "handler_exits"]
    for number, runtime in enumerate(RUNTIMES):
        target = agent.launch(aborts(runtime), "all")
        assert target.wait() == 0
        total = (number + 1) * len(ways)
        wait_until(lambda: len(agent.report().findings) >= total, "the findings")
        check_all_ways(agent.report().findings[number * len(ways):], target.out.read_text(), ways, can_call=False)
    assert metric(agent.port, 'findings_total{kind="abort"') == 2 * len(ways)


DYING_SCRIPT = """
import ctypes, faulthandler, sys
def fault():
    ctypes.string_at(8)
def fatal():
    ctypes.CDLL(None).PyEval_SaveThread()
def assertion():
    ctypes.CDLL(None)["__assert_fail"](b"size > 0", b"table.c", 7, b"resize")
def step(way):
    globals()[way]()
faulthandler.enable()
step(sys.argv[1])
"""


def python_lines(finding):
    return [(frame["function"], frame["line"]) for frame in finding["stack"] if frame.get("file", "").endswith("dying.py")]


def test_the_agent_has_the_lines_of_a_python_that_it_never_sampled(lab, watch):
    agent = watch("--budget", "0")
    others = [ROOT / f"build/deps/python{version}/bin/python3" for version in ("3.9", "3.10", "3.12", "3.13", "3.14", "3.14t", "3.15")]
    for number, python in enumerate([PYTHON, *(path for path in others if path.exists())]):
        way, line, kind = [("fault", 4, "crash"), ("assertion", 8, "abort")][number % 2]
        # The empty lines give each process a fingerprint of its own.
        (lab.directory / "dying.py").write_text("\n" * number + DYING_SCRIPT)
        agent.launch(python, "dying.py", way).wait()
        wait_until(lambda: len(agent.report().findings) > number, "the finding")
        finding = agent.report().findings[number]
        assert finding["kind"] == kind
        assert python_lines(finding) == [(way, line + number), ("step", 10 + number), ("<module>", 12 + number)], python


TWO_RUNTIMES = """
import ctypes
def load_first():
    return ctypes.CDLL("./libfirst.so")
def load_second():
    return ctypes.CDLL("./libsecond.so")
load_first().first()
load_second().second()
"""


def build_two_openmp_users(directory):
    """Each has a copy of LLVM's runtime under a name of its own, as two wheels would."""
    runtime = installed_library("libomp.so.5").read_bytes()
    for name, soname in (("first", "libomp.so.5"), ("second", "libomp-2.so")):
        (directory / soname).write_bytes(runtime.replace(b"libomp.so.5\0", soname.encode() + b"\0"))
        compile_program(directory / f"{name}.o", "openmp_user.c", f"-c -fPIC -fopenmp -DNAME={name}", "clang")
        subprocess.run(["gcc", "-shared", f"{name}.o", soname, f"-Wl,-rpath,{directory}", "-o", f"lib{name}.so"], cwd=directory, check=True)
    (directory / "two.py").write_text(TWO_RUNTIMES)


def test_rust_python_and_openmp(lab):
    build_two_openmp_users(lab.directory)
    (lab.directory / "dying.py").write_text(DYING_SCRIPT)
    commands = [f"{PYTHON} two.py", f"{PYTHON} dying.py fatal"]
    if shutil.which("rustc"):
        subprocess.run(["rustc", "-g", "-Cpanic=abort", TESTS / "programs/panics.rs"], cwd=lab.directory, check=True)
        commands += ["./panics", "./panics plainly"]
    openmp, python, *panics = lab.trace("run", ["sh", "-c", "; ".join(commands)], ["--light"], {"RUST_BACKTRACE": "0"}).findings

    assert openmp["abort_cause"] == "second-openmp" and openmp["origin"]["function"] == "second"
    assert "libomp-2.so (needed by libsecond.so), beside libomp.so.5 (needed by libfirst.so)" in openmp["message"]
    assert "load_second" in functions(openmp["load_stack"]) and "load_first" in functions(openmp["other_load_stack"])
    assert python["abort_cause"] == "python-fatal-error" and "GIL" in python["abort_message"]
    assert passes_through(python["stack"], "fatal", "step")
    expected = [("panics::pick", "index out of bounds: the len is 1 but the index is 5"), ("panics::give_up", "no shard is left")]
    assert [(panic["origin"]["function"], panic["abort_message"]) for panic in panics] == expected[:len(commands) - 2]
