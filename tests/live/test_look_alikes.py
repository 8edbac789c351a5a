"""Correct programs that look like a crash, a leak, a deadlock or a misuse of CUDA, each beside the real bug."""

from pathlib import Path

import pytest

from harness import PYTHON, TESTS, wait_until

pytestmark = pytest.mark.strict

HIDDEN_PARTIES = TESTS / "programs/hidden_parties.py"
GATE = ["--leaks=unreachable"]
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


@pytest.mark.parametrize("scenario", ["unaligned", "unaligned_across_pages_of_a_block", "past_the_end", "evicted", "shared_and_protected", "huge_page"])
def test_an_odd_pointer_keeps_its_block_and_no_other(lab, build, scenario):
    free_huge_pages = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
    if scenario == "huge_page" and not (free_huge_pages.exists() and int(free_huge_pages.read_text())):
        pytest.skip("needs a free huge page of 2 MiB")
    report = lab.trace("run", [build("odd_pointers.c"), scenario, "and lose one"], GATE)
    assert report.only("leak")["size"] == 1234


def test_frames_below_a_coroutines_stack_keep_their_blocks(lab, build):
    report = lab.trace("run", [build("odd_pointers.c"), "coroutine_inside_the_stack"], ["--leaks"])
    assert report.only("leak")["reachable"] is True


def test_no_block_is_lost_while_managed_memory_may_point_at_it(lab, build):
    with_own_dev = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$0" managed']
    report = lab.trace("run", [*with_own_dev, build("odd_pointers.c")], GATE)
    assert 200 not in [finding["size"] for finding in report.findings]
    assert any("may lie in /dev/nvidia-uvm" in spot for spot in report.summary["blind_spots"])


def test_a_block_of_a_device_is_not_called_reachable(lab, build):
    report = lab.trace("run", [build("cuda_memory.c"), "left"], ["--leaks"])
    assert "reachable" not in report.only("leak")
    assert any("cuda's blocks are lost was not judged" in spot for spot in report.summary["blind_spots"])


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("scenario", ["set_device_first", "other_call_first"])
def test_a_child_may_use_cuda_again_where_its_parent_found_no_device(lab, build, how, scenario):
    stand_ins = TESTS / "cases/clean-cuda-version-before-fork"
    for driver, kinds in [(TESTS / "programs/cuda_without_device.c", []), (stand_ins / "driver.c", ["cuda-after-fork"])]:
        program = build("cuda_user.c", f"{stand_ins}/runtime.c {driver} -DcudaGetDevice=cudaGetDeviceCount")
        assert lab.trace(how, [program, scenario]).kinds == kinds
