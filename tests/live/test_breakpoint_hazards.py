"""A process gets breakpoints only while it executes its code directly, and as the file has it."""

import contextlib
import ctypes
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import TOOL, Report, breakpoints_in, installed_library, passes_through, tool, wait_until

pytestmark = pytest.mark.strict

JEMALLOC = "-Wl,--no-as-needed,-z,now -ljemalloc"


def why_no_probes(report):
    reason, = (spot for spot in report.summary["blind_spots"] if "gets no probes" in spot)
    return reason


@contextlib.contextmanager
def thread_held(tid):
    """Unlike a signal, ptrace stops one thread alone."""
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(seize, tid, None, None) == 0 and ptrace(interrupt, tid, None, None) == 0
    os.waitpid(tid, 0)
    try:
        yield
    finally:
        ptrace(detach, tid, None, None)


def assert_unharmed_and_unaccused(report):
    assert (report.status, report.stdout, report.kinds) == (0, "ready\ndone\n", []), report.text
    assert "no findings" not in report.text


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("action,flags,reason", [
    ("mremap", "", "in place of the code of libc"),
    ("memfd", "", "in place of the code of libc"),
    ("mremap", "-l:libjemalloc_pic.a -lm", "in place of the code of own_code"),
    ("copy-back", JEMALLOC, "in place of the code of libjemalloc"),
    ("unmap-and-copy-back", JEMALLOC, "in place of the code of libjemalloc"),
    ("read", "", "maps the code of libc"),
    ("read", "-static", "maps the code of own_code"),
    ("writable", "", "writable"),
    ("hook", "", "writable"),
])
def test_a_traced_process_turns_to_its_own_code(lab, build, how, action, flags, reason):
    report = lab.trace(how, [build("own_code.c", flags), action, "after"])
    assert_unharmed_and_unaccused(report)
    assert reason in why_no_probes(report)


@pytest.mark.parametrize("action,reason", [("read", "as data"), ("writable", "writable"), ("hook", "has changed the code")])
def test_attach_to_a_process_that_has_done_so(lab, build, action, reason):
    report = lab.trace("attach", [build("own_code.c"), action, "before"])
    assert_unharmed_and_unaccused(report)
    assert reason in why_no_probes(report)


def test_mapping_calls_that_concern_no_probe_change_nothing(lab, build):
    report = lab.trace("run", [build("own_code.c"), "jit", "after", "double-free"])
    assert report.kinds == ["double-free"] and not report.summary["blind_spots"]


@pytest.mark.parametrize("how", ["run", "attach"])
def test_a_process_without_probes_is_still_watched_for_crashes(lab, build, how):
    report = lab.trace(how, [build("own_code.c"), "writable", "before", "double-free"])
    assert report.status == 128 + signal.SIGABRT and len(report.findings) == 1
    assert "main" in [frame["function"] for frame in report.findings[0]["stack"]]
    assert how == "attach" or "heapwarden run" not in report.findings[0]["hint"]


def test_the_report_says_when_a_breakpoint_has_killed(lab, build):
    report = lab.trace("run", [build("own_code.c"), "unannounced", "after"])
    assert report.status == 128 + signal.SIGTRAP
    assert report.only("crash")["message"].startswith("heapwarden has killed this process")


def test_a_programs_own_trap_is_not_taken_for_ours(lab):
    report = lab.trace("run", ["sh", "-c", "kill -TRAP $$"])
    assert report.status == 128 + signal.SIGTRAP and "heapwarden has" not in report.text


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("translator", [["valgrind", "-q"], ["qemu-x86_64"]], ids=lambda argv: argv[0])
def test_binary_translators_under_another_name(lab, build, how, translator):
    disguised = shutil.copy(shutil.which(f"{translator[0]}.bin") or shutil.which(translator[0]), lab.directory / "tool")
    report = lab.trace(how, [disguised, *translator[1:], build("own_code.c"), "nothing", "after"])
    assert_unharmed_and_unaccused(report)
    assert why_no_probes(report)


@pytest.mark.parametrize("call", ["execv", "fexecve", "execveat", "descriptor"])
def test_each_kind_of_exec_is_examined_beforehand(lab, build, call):
    target, tracer = lab.begin("run", [build("launcher.c"), call, build("own_code.c", "-static -s"), "nothing", "after"])
    assert target.wait() == 0
    assert "no allocator or libc" in why_no_probes(tracer.report())
    report = lab.trace("run", [build("launcher.c"), call, build("own_code.c", "-static"), "nothing", "after", "double-free"])
    assert report.kinds == ["double-free"] and not report.summary["blind_spots"]


@pytest.mark.alone
@pytest.mark.parametrize("without,call", [("", "syscall"), ("BPF dynamic pointers", "execv")])
def test_a_static_program_waits_where_no_probe_can_pause_its_exec(lab, build, without, call):
    """The program maps libc at once, and exits with 3 if it finds a breakpoint there."""
    argv = [build("launcher.c"), call, build("reads_file.c", "-static -s"), installed_library("libc.so.6")]
    tracer = lab.start_tool("run", "--", *argv, env={"HEAPWARDEN_WITHOUT": without})
    assert tracer.wait() == 0 and "no allocator or libc" in why_no_probes(tracer.report())


@pytest.mark.alone
@pytest.mark.parametrize("action", ["mremap", "memfd", "read", "hook"])
def test_mapping_calls_wait_on_a_kernel_without_pauses(lab, build, monkeypatch, action):
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", "BPF dynamic pointers")
    assert_unharmed_and_unaccused(lab.trace("run", [build("own_code.c"), action, "after"]))


@pytest.mark.alone
def test_the_tracer_leaves_the_processor_of_a_thread_that_cannot_sleep(lab, build, monkeypatch):
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", "BPF dynamic pointers")
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two processors")
    others = allowed - {min(allowed)}
    target = lab.start_ready("taskset", "--cpu-list", min(allowed), build("own_code.c"), "mremap", "after")
    tracer = lab.start_tool("attach", target.pid)
    # The pause lasts its longest if nobody answers. This process must not be queued behind it either.
    os.sched_setaffinity(0, others)
    try:
        with thread_held(tracer.pid):
            target.send_line()
            wait_until(lambda: os.sched_getaffinity(tracer.pid) == others, "the tracer to be moved")
            wait_until(lambda: os.sched_getaffinity(tracer.pid) == allowed, "it to get the processor back")
    finally:
        os.sched_setaffinity(0, allowed)
    assert (target.wait(), tracer.wait()) == (0, 0)


@pytest.mark.parametrize("action", ["mremap", "memfd"])
def test_code_is_replaced_safely_where_the_tracer_gets_no_processor(lab, build, action):
    one_processor = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    run = lab.start(*one_processor, TOOL, "run", "--", build("own_code.c"), action, "after", env={"HEAPWARDEN_WITHOUT": "BPF dynamic pointers"})
    run.send_line()
    assert (run.wait(), run.out.read_text()) == (0, "ready\ndone\n")


def test_only_the_translator_loses_its_probes(lab, build):
    program = build("own_code.c")
    report = lab.trace("run", ["sh", "-c", f"valgrind -q /bin/true && exec {program} nothing after double-free"])
    assert report.only("double-free")["alloc_stack"] and "memcheck" in why_no_probes(report)


@pytest.mark.parametrize("without", ["", "BPF dynamic pointers"])
def test_an_abort_before_the_probes_have_come_is_explained(lab, build, heap_bugs, monkeypatch, without):
    """Nothing has told the tracer of libc. On a slow machine the probes may come first, and then prove the double free."""
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", without)
    result = tool("run", "--json=-", "--", build("launcher.c", "-static -s"), "execv", heap_bugs(), "twice")
    finding, = Report(result.stdout.replace("ready\n", "")).findings
    assert finding["kind"] in ("allocator-abort", "double-free") and passes_through(finding["stack"], "twice", "main")


def test_a_program_started_without_probes_gets_them(lab, build):
    argv = [build("launcher.c", "-static -s"), "execv", build("own_code.c"), "nothing", "after", "double-free"]
    tracer = lab.start_tool("run", "--", "sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *argv)
    tracer.await_text(tracer.out, "ready")
    pid = int((lab.directory / "pid").read_text())
    wait_until(lambda: breakpoints_in(pid), "the breakpoints")
    tracer.send_line()
    assert tracer.wait() == 128 + signal.SIGABRT
    assert len(tracer.report().findings) == 1 and "0.1 s without" in tracer.err.read_text()


def test_a_thread_waits_however_long_the_breakpoints_take_to_go(lab, build):
    target = lab.start_ready(build("own_code.c"), "read", "after")
    tracer = lab.start_tool("attach", target.pid)
    # They stay until this helper has closed its descriptors.
    children = Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split()
    helper, = (int(pid) for pid in children if "tidy" in Path(f"/proc/{pid}/comm").read_text())
    os.kill(helper, signal.SIGSTOP)
    try:
        target.send_line()
        wait_until(lambda: "tracing stop" in Path(f"/proc/{target.pid}/status").read_text(), "the thread to leave its probe")
    finally:
        os.kill(helper, signal.SIGCONT)
    assert (target.wait(), target.out.read_text()) == (0, "ready\ndone\n")
