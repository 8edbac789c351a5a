"""A thread is in the middle of a call, or waits for the tracer, while another allocates or ends the process."""

import os
import signal
import time

import pytest

from allocator_options import OWN_INTERFACES


@pytest.fixture(scope="module")
def midway(build):
    return build("midway.c")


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
def test_a_fault_that_the_exit_cuts_short_is_no_crash(lab, midway, how):
    report = lab.trace(how, [midway, "exit_during_a_page_fault"])
    assert (report.status, report.kinds, report.summary["blind_spots"]) == (0, [], [])


def test_the_agent_takes_it_for_no_crash_either(watch, midway, heap_bugs):
    agent = watch("--budget", "0")
    assert agent.launch(midway, "exit_during_a_page_fault").wait() == 0
    assert agent.launch(heap_bugs(), "twice").wait() == 134
    agent.await_finding("allocator-abort")
    assert (agent.interrupt(), agent.report().kinds) == (0, ["allocator-abort"])


@pytest.mark.disruptive
def test_a_malloc_during_the_exit_is_no_damage(lab, midway):
    target, tracer = hold_up(lab, [midway, "malloc_during_the_exit"], "allocated")
    os.kill(tracer.pid, signal.SIGCONT)
    assert (target.wait(), tracer.wait(), tracer.report().kinds) == (0, 0, [])


@pytest.mark.parametrize("scenario", ["malloc_during_an_aligned_call", "free_during_a_neighbours_call", "free_during_a_trim"])
def test_a_call_during_another_is_no_damage(lab, midway, scenario):
    report = lab.trace("run", [midway, scenario])
    assert (report.status, report.kinds) == (0, [])


@pytest.mark.parametrize("allocator", OWN_INTERFACES)
def test_threads_that_trade_blocks_until_the_exit(lab, build, allocator):
    report = lab.trace("run", [build("resizing.c", *OWN_INTERFACES[allocator]), "1", "100", "together"])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 100000


@pytest.mark.disruptive
def test_a_killed_thread_waits_no_longer(lab, midway):
    target, tracer = hold_up(lab, [midway, "one_fork"], "forking")
    os.kill(target.pid, signal.SIGKILL)
    assert target.wait() == 137
    os.kill(tracer.pid, signal.SIGCONT)
    assert (tracer.wait(), tracer.report().kinds) == (0, [])
    assert "did not answer in time" not in tracer.out.read_text()


@pytest.mark.disruptive
def test_a_fork_that_waits_for_the_tracer_is_no_hang(lab, midway):
    target, tracer = hold_up(lab, [midway, "one_fork"], "forking", ["--hang-timeout", "1s"])
    time.sleep(3)
    os.kill(tracer.pid, signal.SIGCONT)
    assert (target.wait(), tracer.wait(), tracer.report().kinds) == (0, 0, [])


# Meanwhile the kernel lets no tracer set or remove a probe.
@pytest.mark.alone
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_fork_that_sleeps_in_the_kernel_is_no_hang(lab, build, compiler):
    """The two C libraries use different system calls for it. The program also fails if we touch its absent page."""
    kernel_headers = f"-idirafter /usr/include -idirafter /usr/include/{os.uname().machine}-linux-gnu"
    report = lab.trace("run", [build("slow_fork.c", kernel_headers, compiler)], ["--hang-timeout", "200ms"])
    assert (report.status, report.kinds) == (0, [])


@pytest.mark.parametrize("flags", ["", "-ltcmalloc_minimal"])
def test_a_block_that_a_vfork_child_has_used_is_no_damage(lab, build, flags):
    report = lab.trace("run", [build("vfork_reuse.c", flags)])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] >= 8
