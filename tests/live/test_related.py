"""What else bears on a death: other threads, the end of the process, a wrapped index, the processor, a second copy of
a function. Live, replayed, light, under the agent and from core files."""

import json
import re
import subprocess

import pytest

from harness import PYTHON, TESTS, passes_through, replay, tool, wait_until
from test_cases import build_case
from test_crashes import dump_core, inspect_core

# For each way of deaths.cc: its kind, a pattern for its message, and the reason and the stack of its related thread.
WAYS = {
    "fault_beside_exit": ("crash", "^while another thread runs exit, poll_settings", ("exit", "close_settings", "exit")),
    "abort_beside_exit": ("abort", "^while another thread runs exit, check_settings", ("exit", "close_settings", "exit")),
    "fault_in_exit": ("crash", "^during exit, flush_log writes through a null pointer", None),
    "same_container": ("crash", "^first_cell reads through a null pointer$", ("same-container", "add_row")),
    "other_container": ("crash", "^first_cell reads through a null pointer$", None),
    "others_block": ("crash", "^do_job reads", ("allocated", "make_job")),
    "freed_by_other": ("double-free", "^freed_by_other", ("freed", "release")),
    "parallel_region": ("crash", "^sum_in_parallel", ("parallel-region", "sum_in_parallel", "parallel_region")),
    "signed_index": ("crash", r"a 32-bit index into a (block of 8.0 GiB from make_matrix|mapping of 8.0 GiB) has overflowed$", None),
    "unsigned_index": ("crash", r"a 32-bit index into a (block of 400 \w+ from make_matrix|mapping of .*) has gone below zero$", None),
    "stale_beside_large": ("crash", "where nothing is mapped$", None),
    "trap": ("crash", "which is a deliberate trap$", None),
    "missing_extension": ("crash", "it needs (XOP|AVX-512|SME), which (this processor lacks|its processor has refused)$", None),
}
NEED_HISTORY = {"others_block", "freed_by_other"}


@pytest.fixture
def deaths(build):
    return build("deaths.cc", "-fopenmp")


def check_way(way, finding, has_history=False):
    if way in NEED_HISTORY and not has_history:
        assert "related" not in finding, way
        return
    kind, message, related = WAYS[way]
    assert finding["kind"] == kind and re.search(message, finding["message"]), (way, finding["message"])
    assert [thread["why"] for thread in finding.get("related", [])] == ([related[0]] if related else []), way
    if related:
        thread, = finding["related"]
        assert passes_through(thread["stack"], *related[1:]) and thread["tid"] != finding["tid"], way
    if way.endswith("_index"):
        assert passes_through(finding["alloc_stack"], "make_matrix") == has_history


def check_all_ways(findings, output, has_history=False):
    way_of = {int(pid): way for way, pid in (line.split() for line in output.splitlines()[1:])}
    assert sorted(way_of[finding["pid"]] for finding in findings) == sorted(WAYS)
    for finding in findings:
        check_way(way_of[finding["pid"]], finding, has_history)


@pytest.mark.parametrize("options", [[], ["--light"]], ids=["full", "light"])
def test_every_way_live_and_replayed(lab, deaths, options):
    live = lab.trace("run", [deaths, "all"], ["--record", "trace.hw", *options])
    check_all_ways(live.findings, live.stdout, has_history=not options)
    assert replay(lab.directory / "trace.hw").findings == live.findings
    assert "this processor lacks" in live.text
    assert re.search(r"Thread \d+ was running exit here:\n(    #.*\n)*    #\d+ +exit ", live.text)
    assert "Take one lock on both sides" in live.text

    tool("report", "--sarif", "out.sarif", "--html", "out.html", "trace.hw", cwd=lab.directory)
    results = json.loads((lab.directory / "out.sarif").read_text())["runs"][0]["results"]
    assert any("started the parallel region" in stack["message"]["text"] for result in results for stack in result["stacks"])


def test_the_agent_sees_them_too(watch, deaths):
    agent = watch("--budget", "0")
    target = agent.launch(deaths, "all")
    assert target.wait() == 0
    wait_until(lambda: len(agent.report().findings) == len(WAYS), "all findings")
    check_all_ways(agent.report().findings, target.out.read_text())


@pytest.mark.parametrize("way", ["fault_beside_exit", "same_container", "parallel_region", "unsigned_index", "missing_extension"])
def test_from_a_core(lab, deaths, way):
    finding = inspect_core(dump_core(lab, [deaths, way])).only("crash")
    check_way(way, finding)
    assert "this processor" not in finding["message"]


def test_a_daemon_thread_while_python_exits(lab, build):
    script, library = TESTS / "programs/daemon_thread.py", build("daemon_worker.cc", "-shared -fPIC")
    command = "; ".join(f"{PYTHON} {script} {way} {library}" for way in ("wants_gil", "faults"))
    report = lab.trace("run", ["sh", "-c", command], ["--light"])
    assert report.kinds == ["abort", "crash"]
    for finding in report.findings:
        assert finding["message"].startswith("while Python shuts down, ") and "daemon threads" in finding["hint"]
        assert [thread["why"] for thread in finding["related"]] == ["python-finalization"]
    assert re.search(r"#\d+ +pthread_exit ", report.text) and "pymalloc" not in report.text and "PYTHONMALLOC" not in report.text

    # The main thread waits for the others inside Py_FinalizeEx, and nothing is being shut down yet.
    finding = lab.trace("run", [PYTHON, script, "no_daemon", library], ["--light"]).only("crash")
    assert finding["message"].startswith("encode reads") and "related" not in finding


def test_pythons_pools_are_mentioned_for_a_fault_in_the_interpreter(lab):
    script = "import ctypes; ctypes.pythonapi.PyObject_Repr(ctypes.c_void_p(1 << 40))"
    assert "PYTHONMALLOC=malloc" in inspect_core(dump_core(lab, [PYTHON, "-c", script])).only("crash")["hint"]


def test_a_second_copy_counts_only_if_its_code_differs(lab):
    build_case("crash-two-versions-one-symbol", lab.directory)
    finding = inspect_core(dump_core(lab, [PYTHON, "job.py"])).only("crash")
    assert finding["message"].endswith("libwire.so.2 calls libgraph.so's copy of wire::EncodedSize, and not its own")

    # Now both have one version, and the caller passes a message without a schema.
    (lab.directory / "remote.cc").write_text('#include "wire.h"\nextern "C" int SendTicket() { return wire::Serialize({}).size(); }\n')
    build = "g++ -O2 -shared -fPIC -DWIRE_VERSION=2"
    subprocess.run(f"{build} graph.cc wire.cc -o libgraph.so && {build} remote.cc -L. -l:libwire.so.2 -Wl,-rpath,$PWD -o libremote.so",
                   shell=True, check=True, cwd=lab.directory)
    finding = inspect_core(dump_core(lab, [PYTHON, "job.py"])).only("crash")
    assert finding["stack"][0]["module"].endswith("libgraph.so") and "copy" not in finding["message"]
