"""What a parent sees once a traced process has ended, and what it costs when many end together."""

import os
import signal
from pathlib import Path

import pytest

from harness import PYTHON, TESTS, TOOL, functions, passes_through, wait_until

SUPERVISOR = [PYTHON, TESTS / "programs/supervisor.py"]
OWN_MOUNTS = ["unshare", "--mount"]
# Threads on different processors may take the last place at the same moment.
MAY_RACE = 4


def assert_nothing_is_left(supervisor):
    assert supervisor.wait() == 0 and "nothing is left" in supervisor.out.read_text(), supervisor.err.read_text()


@pytest.mark.parametrize("flags,options", [("", []), ("-static", []), ("-static", ["chroot"])])
def test_locks_files_and_mounts_are_free_under_run(lab, build, flags, options):
    """A static program has probes of its own. The tracer is in the supervisor's mount namespace."""
    supervisor = lab.start(*OWN_MOUNTS, TOOL, "run", "--", *SUPERVISOR, build("service.c", flags), *options)
    supervisor.send_line()
    supervisor.wait()
    assert "nothing is left" in supervisor.out.read_text(), supervisor.err.read_text()
    assert "main writes through a null pointer" in supervisor.err.read_text()


@pytest.mark.parametrize("command", [["attach"], ["memory", "--duration", "600"]])
def test_the_same_from_another_mount_namespace(lab, build, command):
    supervisor = lab.start_ready(*OWN_MOUNTS, *SUPERVISOR, build("service.c"))
    lab.start_tool(*command, supervisor.pid)
    supervisor.send_line()
    assert_nothing_is_left(supervisor)


@pytest.mark.parametrize("options", [[], ["chroot"]])
def test_the_same_under_the_agent(lab, build, watch, options):
    agent = watch("--escalations", "0")
    supervisor = lab.start_ready(*agent.enter, *OWN_MOUNTS, *SUPERVISOR, build("service.c", "-static"), *options)
    supervisor.send_line()
    assert_nothing_is_left(supervisor)


def test_a_heap_that_is_too_large_to_copy_at_a_fault_is_a_blind_spot(lab, build):
    program = build("crashes.c")
    assert "only a part of the heap" not in lab.trace("run", [program, "null_read"]).text
    report = lab.trace("run", [program, "null_read"], ["--buffer", "1M"])
    assert "only a part of the heap" in report.text and functions(report.only("crash")["stack"])[0] == "peek"


@pytest.mark.disruptive
def test_the_copy_of_the_heap_is_enough_long_after_the_death(lab, build):
    target = lab.start_ready(build("crashes.c"), "spoil_link", env={"SIZE": "2000", "OFFSET": "8"})
    tracer = lab.start_tool("attach", target.pid)
    tracer.popen.send_signal(signal.SIGSTOP)
    target.send_line()
    assert target.wait() == 128 + signal.SIGSEGV
    tracer.popen.send_signal(signal.SIGCONT)
    tracer.wait()
    finding = tracer.report().only("use-after-free")
    assert finding["offset"] == 8 and passes_through(finding["alloc_stack"], "make", "spoil_link")
    assert "only a part of the heap" not in tracer.out.read_text()


def test_a_heap_that_other_threads_change_during_the_copy_is_not_accused(lab, build):
    report = lab.trace("run", ["sh", "-c", f"for i in $(seq 20); do {build('busy_fault.c')} 3; done"])
    assert set(report.kinds) == {"crash"}


def test_processes_that_exit_together_are_all_searched_for_leaks(lab, build):
    report = lab.trace("run", [build("together.c", "-O0"), 30], ["--leaks=unreachable"])
    assert report.only("leak")["blocks"] == 30 and "needed the tracer at once" not in report.text


@pytest.mark.disruptive
def test_only_a_few_threads_wait_at_once_and_the_rest_are_not_cleared(lab, build):
    """The tracer is stopped, so no pause ends. Without "many pauses", the limit is four threads."""
    target = lab.start_ready(build("together.c", "-O0"), 12, "wait")
    tracer = lab.start_tool("attach", "--leaks=unreachable", target.pid, env={"HEAPWARDEN_WITHOUT": "many pauses"})
    children = Path(f"/proc/{target.pid}/task/{target.pid}/children")
    target.send_line()
    target.await_text(target.out, "started")
    os.kill(tracer.pid, signal.SIGSTOP)
    target.send_line()
    wait_until(lambda: len(children.read_text().split()) <= 4 + MAY_RACE, "the others to go on")
    os.kill(tracer.pid, signal.SIGCONT)
    assert target.wait() == 0
    tracer.wait()
    text = tracer.out.read_text()
    assert "more than 4 threads needed the tracer at once" in text and "was not searched for lost blocks" in text
