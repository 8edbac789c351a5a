"""Correct programs that look like a crash, a leak, a deadlock or a misuse of CUDA, each beside the real bug."""

import pytest

from harness import PYTHON, TESTS, wait_until

HIDDEN_PARTIES = TESTS / "programs/hidden_parties.py"
HANGS = ("deadlock", "fork-deadlock", "possible-hang")


@pytest.mark.parametrize("scenario,status,kinds", [("survives", 0, []), ("dies", 139, ["allocator-abort"]),
                                                   ("gives_up", 1, ["allocator-abort"]), ("crashes_later", 139, ["crash"])])
def test_a_fault_in_the_allocator_counts_only_if_the_process_dies_of_it(lab, build, scenario, status, kinds):
    report = lab.trace("run", [build("protected_heap.c"), scenario])
    assert report.kinds == kinds and report.status in (status, 128 - status)


def first_hang(lab, *arguments):
    _, tracer = lab.begin("run", [PYTHON, HIDDEN_PARTIES, *arguments], ["--hang-timeout", "0.4s"])
    wait_until(lambda: set(HANGS) & set(tracer.report().kinds) or tracer.has_ended(), "a hang")
    return tracer.report().findings[0]


@pytest.mark.parametrize("name", ["pipe", "reopened_pipe", "sockets", "selected_sockets", "sockets_and_threads", "flock"])
def test_a_deadlock_is_proved_only_if_all_holders_are_known(lab, name):
    assert first_hang(lab, name, "known")["kind"] == "deadlock"
    finding = first_hang(lab, name, "hidden")
    assert finding["kind"] == "possible-hang" and "still in a message" in finding["message"]


def test_the_holder_of_a_mutex_in_another_pid_namespace_is_not_taken_for_dead(lab):
    ended = lab.start("true")
    ended.wait()
    finding = first_hang(lab, "mutex_held_in_another_namespace", "hidden", ended.pid)
    assert finding["kind"] == "possible-hang" and "another container" in finding["message"]
