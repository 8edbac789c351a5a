"""The target's output and status never change, nothing of ours stays, and no correct program is accused."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from conftest import STANDARD
from harness import ROOT, TOOL, breakpoints_in, compile_program, replay, tool, wait_until

CYCLES = int(os.environ.get("STRESS_CYCLES", 12))


def definitions():
    command = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events"
    listing = subprocess.run(["unshare", "-m", "sh", "-c", command], capture_output=True, text=True, check=True).stdout
    return {line.split("/")[0][2:] for line in listing.splitlines() if "heapwarden" in line}


@pytest.fixture
def churning(lab, busy):
    """A busy threaded program that must be unharmed at the end of the test."""
    before = definitions()
    target = lab.start_ready(busy, "until_told")
    target.send_line()
    yield target
    wait_until(lambda: definitions() <= before, "the probe definitions to go")
    assert breakpoints_in(target.pid) == 0
    target.send_line()
    assert (target.wait(), target.err.read_text()) == (0, "")


@pytest.mark.parametrize("buffer", ["16M", "4K"])
def test_attach_at_random_moments(lab, churning, buffer):
    dice = random.Random(1)
    for _ in range(CYCLES):
        tracer = lab.start_tool("attach", "--buffer", buffer, "--duration", f"{dice.randint(1, 100)}ms", churning.pid)
        assert (tracer.wait(), tracer.report().kinds) == (0, []), tracer.out.read_text()


def test_tracer_killed_at_random_moments(lab, churning):
    dice = random.Random(2)
    for _ in range(CYCLES):
        tracer = lab.start(TOOL, "attach", churning.pid)
        time.sleep(dice.uniform(0.05, 0.4))
        tracer.kill()
    assert not churning.has_ended()


def test_tracer_stopped(lab, churning):
    tracer = lab.start_tool("attach", churning.pid)
    os.kill(tracer.pid, signal.SIGSTOP)
    time.sleep(8)
    os.kill(tracer.pid, signal.SIGCONT)
    tracer.await_text(tracer.out, "did not answer in time")
    assert (tracer.interrupt(), tracer.report().kinds) == (0, [])


def test_two_tracers(lab, churning):
    tracers = [lab.start_tool("attach", "--duration", "1", churning.pid) for _ in range(2)]
    for tracer in tracers:
        assert (tracer.wait(), tracer.report().kinds) == (0, [])
        assert tracer.report().summary["events"] > 0


def test_only_the_target_has_breakpoints(lab, busy, churning):
    bystander = lab.start_ready(busy, "nothing")
    tracer = lab.start_tool("attach", churning.pid)
    assert breakpoints_in(churning.pid) > 0 and breakpoints_in(bystander.pid) == 0
    assert breakpoints_in(lab.start_ready(busy, "nothing").pid) == 0
    tracer.interrupt()
    assert breakpoints_in(churning.pid) == 0


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("scenario", ["eight_threads", "forks_among_threads", "odd_control_flow", "under_seccomp"])
def test_hard_programs(lab, busy, scenario, how):
    report = lab.trace(how, [busy, scenario])
    assert (report.status, report.kinds, report.summary["lost"]) == (0, [], 0)


def test_longjmp_out_of_an_allocators_own_new(lab, build):
    report = lab.trace("run", [build("busy.cc", "-ltcmalloc_minimal"), "odd_control_flow"])
    assert (report.status, report.kinds, report.summary["lost"]) == (0, [], 0)


def test_losses_are_counted_and_said(lab, busy):
    report = lab.trace("run", [busy, "eight_threads"], ["--buffer", "4K"])
    assert (report.status, report.kinds) == (0, [])
    assert report.summary["lost"] > 0 and report.summary["blind_spots"]
    assert "events lost" in report.text and "no findings" not in report.text


@pytest.mark.parametrize("without", ["", "inherited reads"])
def test_a_relatives_exit_takes_no_probes_away(lab, busy, without):
    recording = lab.directory / "trace.hw"
    tool("run", "--record", recording, "--", busy, "family", env={**os.environ, "HEAPWARDEN_WITHOUT": without})
    profile = replay(recording).records[-2]
    assert profile["top"]["alloc_objects"][0]["value"] == 30 * 100


@pytest.mark.parametrize("allocator", ["glibc", "musl", "tcmalloc", "jemalloc", "mimalloc", "tbb"])
def test_without_return_probes(heap_bugs, allocator):
    result = tool("run", "--", heap_bugs(allocator), "resize_freed", env={**os.environ, "HEAPWARDEN_WITHOUT": "return probes under seccomp"})
    assert "reallocates a 200-byte block" in result.stderr and "1 error and 0 warnings" in result.stderr


def test_go_with_cgo(lab):
    (lab.directory / "main.go").write_text("""package main
// #include <stdlib.h>
import "C"
import "sync"
func main() {
    var group sync.WaitGroup
    for i := 0; i < 20; i++ {
        group.Add(1)
        go func() { defer group.Done(); for j := 0; j < 500; j++ { C.free(C.malloc(64)) } }()
    }
    group.Wait()
}
""")
    settings = {"GOCACHE": str(ROOT / "build/deps/go-cache"), "GO111MODULE": "off", "CGO_ENABLED": "1", "GOROOT": ""}
    assert lab.start("/usr/bin/go", "build", "main.go", env=settings).wait() == 0
    report = lab.trace("run", ["./main"])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] >= 20000


@pytest.mark.parametrize("trap", ["fifo", "link out of the root"])
def test_hostile_debug_link(lab, trap):
    (lab.directory / "root").mkdir()
    compile_program(lab.directory / "whole", "heap_bugs.c", f"{STANDARD} -static")
    subprocess.run("objcopy --only-keep-debug whole target.dbg && objcopy -g --add-gnu-debuglink=target.dbg whole root/target",
                   shell=True, check=True, cwd=lab.directory)
    os.mkfifo(lab.directory / "root/target.dbg") if trap == "fifo" else os.symlink(lab.directory / "target.dbg", lab.directory / "root/target.dbg")
    (lab.directory / "root" / str(lab.directory)[1:] / "root").mkdir(parents=True)
    os.link(lab.directory / "root/target.dbg", lab.directory / "root" / str(lab.directory)[1:] / "root/target.dbg", follow_symlinks=False)
    stack = lab.trace("attach", ["chroot", "root", "/target", "twice"]).only("double-free")["stack"]
    assert stack[1]["function"] == "drop" and "file" not in stack[1]


def test_on_one_cpu(lab, heap_bugs):
    result = subprocess.run(["taskset", "-c", "0", TOOL, "run", "--", "env", heap_bugs("tcmalloc"), "twice"], input="\n", capture_output=True, text=True)
    assert "double-free" in result.stderr and "blind spot" not in result.stderr


def test_under_gdb(lab, heap_bugs):
    report = lab.trace("run", ["gdb", "-q", "-nx", "-batch", "-ex", "break twice", "-ex", "run", "-ex", "continue", "--args", heap_bugs(), "twice"])
    assert "twice () at" in report.stdout and "SIGABRT" in report.stdout
    assert "double-free" in report.kinds


def test_program_rewritten_in_place(lab, heap_bugs, build):
    shutil.copy(heap_bugs("glibc-static"), lab.directory / "target")
    other = build("api_bugs.cc", "-static")
    report = lab.trace("run", ["sh", "-c", f"./target leaks && cp {other} target && ./target correct </dev/null"])
    assert (report.status, report.kinds) == (0, [])
    assert any("rewritten in place" in spot for spot in report.summary["blind_spots"])
