"""A process ends while its threads are busy, or while they wait for the tracer."""

import os
import signal
import time

import pytest


@pytest.fixture(scope="module")
def endings(build):
    return build("endings.c")


def hold_up(lab, argv, text, options=()):
    """Returns the target, which has said `text` and waits, and its stopped tracer."""
    target = lab.start_ready(*argv)
    tracer = lab.start_tool("attach", *options, target.pid)
    os.kill(tracer.pid, signal.SIGSTOP)
    target.send_line()
    target.await_text(target.out, text)
    time.sleep(0.3)
    assert not target.has_ended()
    return target, tracer


@pytest.mark.parametrize("how", ["run", "attach"])
def test_a_fault_that_the_exit_cuts_short_is_no_crash(lab, endings, how):
    report = lab.trace(how, [endings, "exit_during_a_page_fault"])
    assert (report.status, report.kinds, report.summary["blind_spots"]) == (0, [], [])


def test_the_agent_takes_it_for_no_crash_either(watch, endings, heap_bugs):
    agent = watch("--budget", "0")
    assert agent.launch(endings, "exit_during_a_page_fault").wait() == 0
    assert agent.launch(heap_bugs(), "twice").wait() == 134
    agent.await_finding("allocator-abort")
    assert (agent.interrupt(), agent.report().kinds) == (0, ["allocator-abort"])


def test_a_malloc_during_the_exit_is_no_damage(lab, endings):
    target, tracer = hold_up(lab, [endings, "malloc_during_the_exit"], "allocated")
    os.kill(tracer.pid, signal.SIGCONT)
    assert (target.wait(), tracer.wait(), tracer.report().kinds) == (0, 0, [])


def test_a_killed_thread_waits_no_longer(lab, endings):
    target, tracer = hold_up(lab, [endings, "one_fork"], "forking")
    os.kill(target.pid, signal.SIGKILL)
    assert target.wait() == 137
    os.kill(tracer.pid, signal.SIGCONT)
    assert (tracer.wait(), tracer.report().kinds) == (0, [])
    assert "did not answer in time" not in tracer.out.read_text()


def test_a_fork_that_waits_for_the_tracer_is_no_hang(lab, endings):
    target, tracer = hold_up(lab, [endings, "one_fork"], "forking", ["--hang-timeout", "1s"])
    time.sleep(3)
    os.kill(tracer.pid, signal.SIGCONT)
    assert (target.wait(), tracer.wait(), tracer.report().kinds) == (0, 0, [])
