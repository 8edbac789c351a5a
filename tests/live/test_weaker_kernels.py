"""What older kernels lack, and no BPF at all, forced on this one. test_kernels.py has the real ones."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, TOOL, Report, installed_library, let_run, passes_through, tool, wait_until
from test_cases import CASES, build_case, check_case, matches

WITHOUT_PAUSES = "BPF dynamic pointers"
LOAD_AND_WAIT = """
import _ctypes, ctypes, shutil, sys, time

def has_breakpoints(source):
    code = next(line for line in open("/proc/self/maps") if "library.so" in line and "r-x" in line).split()
    start, end = (int(number, 16) for number in code[0].split("-"))
    return ctypes.string_at(start, end - start) != open(source, "rb").read()[int(code[2], 16):][:end - start]

library = ctypes.CDLL(shutil.copyfile(sys.argv[1], "./library.so"))
while not has_breakpoints(sys.argv[1]):
    time.sleep(0.05)
_ctypes.dlclose(library._handle)
ctypes.CDLL(shutil.copyfile(sys.argv[2], "./library.so"))
print(has_breakpoints(sys.argv[2]))
"""


@pytest.fixture
def without_pauses(monkeypatch):
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", WITHOUT_PAUSES)


def cases_that_end():
    """A finding is whole only if the tracer keeps up with the program, so those cases get the processors to themselves."""
    for name, case in CASES.items():
        if "run" in case["start"] and case["native"] != "hang":
            yield pytest.param(name, marks=[pytest.mark.alone] if case["expect"] else [])


@pytest.mark.parametrize("name", cases_that_end())
def test_case_without_pauses(lab, without_pauses, name):
    """No thread can wait for the tracer, so the buffer has room for all that a case sends, however late that is read."""
    build_case(name, lab.directory)
    check_case(lab, name, "run", ["--buffer", "256M"])


@pytest.mark.disruptive
def test_a_static_program_that_is_gone_before_its_first_record_is_read_has_names(lab, without_pauses, heap_bugs):
    command = ["sh", "-c", 'echo ready; read line; "$0" twice </dev/null; echo done', heap_bugs("glibc-static")]
    tracer = lab.start_tool("run", "--", *command)
    tracer.await_text(tracer.out, "ready")
    os.kill(tracer.pid, signal.SIGSTOP)
    tracer.send_line()
    tracer.await_text(tracer.out, "done")
    os.kill(tracer.pid, signal.SIGCONT)
    tracer.wait()
    finding, = tracer.whole_report().findings
    assert passes_through(finding["stack"], "drop", "twice")


@pytest.mark.alone
def test_a_dropped_reference_is_only_a_cause_that_fits_without_the_whole_heap(lab, without_pauses):
    case = CASES["uaf-borrowed-reference-dropped"]
    build_case("uaf-borrowed-reference-dropped", lab.directory)
    finding = lab.trace("run", case["run"], ["--buffer", "256M"], case["env"]).only("use-after-free")
    assert passes_through(finding.get("free_stack") or finding["other_free_stack"], "select_field")


@pytest.mark.parametrize("feature", [WITHOUT_PAUSES, "per-process task iterators"])
def test_doctor_and_the_report_say_what_is_weaker(feature):
    environment = {**os.environ, "HEAPWARDEN_WITHOUT": feature}
    doctor, run = tool("doctor", env=environment), tool("run", "--guard", "main", "--", "ls", env=environment)
    assert doctor.returncode == 0 and "cannot pause a thread" in doctor.stdout and "--guard" in doctor.stdout
    assert "--guard watches nothing" in run.stderr and "nothing wrong in what could be seen" in run.stderr


@pytest.mark.alone
def test_an_allocator_that_is_probed_late_accuses_nobody(lab, without_pauses):
    shutil.copy(installed_library("libmimalloc.so"), lab.directory / "unforeseen.so")
    script = "import ctypes, time; mi = ctypes.CDLL('./unforeseen.so'); mi.mi_malloc.restype = ctypes.c_void_p; end = time.time() + 2\n" \
             "early = mi.mi_malloc(50)\n" \
             "while time.time() < end: mi.mi_free(ctypes.c_void_p(mi.mi_malloc(50)))\n" \
             "mi.mi_free(ctypes.c_void_p(early))"
    report = lab.trace("run", [PYTHON, "-c", script])
    assert (report.status, report.kinds) == (0, [])
    assert any("unforeseen.so was probed a moment after" in text for text in report.summary["blind_spots"])


def test_a_library_loses_its_probes_before_it_is_rewritten(lab, without_pauses, build):
    report = lab.trace("run", [PYTHON, "-c", LOAD_AND_WAIT, build("own_allocator.c", "-shared -fPIC"), build("cuda_memory.c", "-shared -fPIC")])
    assert (report.status, report.stdout) == (0, "False\n")


@pytest.mark.disruptive
def test_a_python_that_dies_before_it_is_read_is_said_to_lack_its_lines(lab, without_pauses):
    target, tracer = lab.begin("attach", ["sh", "-c", f"echo ready; read line; read line; exec {PYTHON} -c 'import ctypes; ctypes.string_at(0)'"])
    os.kill(tracer.pid, signal.SIGSTOP)
    target.send_line()
    wait_until(lambda: ") Z " in Path(f"/proc/{target.pid}/stat").read_text(), "the crash")
    os.kill(tracer.pid, signal.SIGCONT)
    tracer.wait()
    assert tracer.report().kinds == ["crash"] and any("no Python lines" in text for text in tracer.report().summary["blind_spots"])


@pytest.mark.disruptive
def test_stacks_that_are_cut_short_for_want_of_room_are_said_to_be(lab, without_pauses, busy):
    assert not any("cut short" in text for text in lab.trace("attach", [busy, "nothing"]).summary["blind_spots"])
    tracer = lab.run_past_stopped_tracer([busy, "eight_threads"])
    assert tracer.wait() == 0 and any("cut short" in text for text in tracer.report().summary["blind_spots"])


@pytest.mark.alone
def test_a_fork_inside_ones_own_initializer(lab, without_pauses, hangs):
    assert passes_through(lab.trace("run", [hangs, "fork_in_constructor"]).only("fork-in-init")["stack"], "fork", "dlopen")


def cases_to_inspect():
    """Without BPF a thread has a stack only while it sleeps, so one that polls must not wait for a processor."""
    return [pytest.param(name, marks=[pytest.mark.alone] if name == "fork-prepare-handler-polls" else [])
            for name, case in CASES.items() if "inspect" in case["start"]]


@pytest.mark.parametrize("name", cases_to_inspect())
def test_a_user_inspects_their_own_process(lab, open_directory, name):
    case = {**CASES[name], **CASES[name].get("on_inspect", {})}
    build_case(name, open_directory)
    as_user = ["env", "-C", open_directory, *AS_NOBODY]
    open_directory.chmod(0o777)
    target = lab.start_ready(*as_user, *case["run"])
    target.send_line()
    let_run(target.pid, 1)
    inspector = lab.start(*as_user, shutil.copy(TOOL, open_directory), "inspect", "--json", "-", *case.get("options", []), target.pid)
    inspector.wait()
    report = Report(inspector.out.read_text())
    assert any("without BPF" in text for text in report.summary["blind_spots"])
    assert set(report.kinds) <= {expected["kind"] for expected in case["expect"]} | set(case.get("allow", []))
    # Another user's process might hold the pipe too.
    threads_in_cycle_over_pipe = {"hang-sibling-keeps-pipe-open": 2, "hang-join-before-queue-is-read": 5}
    if name in threads_in_cycle_over_pipe:
        assert any("cannot be proved" in text for text in report.summary["blind_spots"])
        assert len(report.of_type("thread")) == threads_in_cycle_over_pipe[name]
        return
    for expected in case["expect"]:
        assert any(all(matches(finding, *item) for item in expected.items()) for finding in report.findings), inspector.err.read_text()
