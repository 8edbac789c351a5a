"""Correct programs that look like a crash, a leak, a deadlock or a misuse of CUDA, each beside the real bug."""

import pytest


@pytest.mark.parametrize("scenario,status,kinds", [("survives", 0, []), ("dies", 139, ["allocator-abort"]),
                                                   ("gives_up", 1, ["allocator-abort"]), ("crashes_later", 139, ["crash"])])
def test_a_fault_in_the_allocator_counts_only_if_the_process_dies_of_it(lab, build, scenario, status, kinds):
    report = lab.trace("run", [build("protected_heap.c"), scenario])
    assert report.kinds == kinds and report.status in (status, 128 - status)
