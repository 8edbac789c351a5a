"""The target's output and status never change, nothing of ours stays, and no correct program is accused."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import PYTHON, ROOT, TOOL, breakpoints_in, compile_program, installed_library, passes_through, replay, tool, wait_until

pytestmark = pytest.mark.strict

CYCLES = int(os.environ.get("STRESS_CYCLES", 8))
BUSY_PYTHON = """
import sqlite3, sys, threading, zlib
def work():
    while listener.is_alive():
        rows = sqlite3.connect(":memory:").execute("select zeroblob(2000) union all select 1").fetchall()
        assert zlib.decompress(zlib.compress(rows[0][0])) == bytes(2000)
        rounds.write(b".")
        listener.join(0.001)
rounds = open("rounds", "ab", buffering=0)
print("ready", flush=True)
input()
listener = threading.Thread(target=input)
for thread in [listener] + [threading.Thread(target=work) for _ in range(3)]:
    thread.start()
"""


def leftovers():
    """The probe definitions, programs and maps of any heapwarden. A link would keep its program."""
    command = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events"
    listing = subprocess.run(["unshare", "-m", "sh", "-c", command], capture_output=True, text=True, check=True).stdout
    found = {line.split("/")[0][2:] for line in listing.splitlines() if "heapwarden" in line}
    # Each of our programs holds this map.
    maps = json.loads(subprocess.run(["bpftool", "-j", "map"], capture_output=True).stdout)
    return found | {item["id"] for item in maps if item.get("name") in ("tracer_b.rodata", "tracer_b.bss", "ring", "threads", "watched_events")}


def await_no_leftovers(before):
    """All that has come since must go. Some of it may be another test's, which only makes the wait longer."""
    newer = leftovers() - before
    wait_until(lambda: not leftovers() & newer, "the definitions, programs and maps to go")


@pytest.fixture
def churning(request, lab, build):
    """A busy threaded program that must be unharmed at the end of the test."""
    kind, before = getattr(request, "param", "glibc"), leftovers()
    argv = [PYTHON, "-c", BUSY_PYTHON] if kind == "python" else [build("busy.cc", *[f"-l{kind}"] * (kind != "glibc")), "until_told"]
    (lab.directory / "rounds").touch()
    target = lab.start_ready(*argv)
    target.send_line()
    yield target
    await_no_leftovers(before)
    assert breakpoints_in(target.pid) == 0
    target.send_line()
    assert (target.wait(), target.out.read_text(), target.err.read_text()) == (0, "ready\n", "")


each_busy_program = pytest.mark.parametrize("churning", ["glibc", "tcmalloc_minimal", "jemalloc", "mimalloc", "python"], indirect=True)


def await_rounds(target, count):
    """A busy program adds a byte to the file `rounds` after each stretch of work."""
    def rounds():
        return (target.out.parent / "rounds").stat().st_size
    goal = rounds() + count
    wait_until(lambda: rounds() >= goal, "the target to make progress")


@pytest.mark.disruptive
@each_busy_program
def test_attach_at_random_moments(lab, churning):
    """A session's length is measured in the target's calls and not in time, so a busy machine cannot leave it empty."""
    dice = random.Random(1)
    for cycle in range(CYCLES):
        tracer = lab.start_tool("attach", "--buffer", "4K" if cycle % 2 else "16M", churning.pid)
        await_rounds(churning, dice.randint(2, 20))
        assert (tracer.interrupt(), tracer.report().kinds) == (0, []), tracer.out.read_text()
        summary = tracer.report().summary
        assert summary["events"] + summary["lost"] > 10


@pytest.mark.disruptive
@each_busy_program
def test_a_loss_after_an_attach_accuses_nobody(lab, churning):
    """The target goes on past a stopped tracer once its pause has timed out, and then overruns the buffer."""
    tracer = lab.start_tool("attach", "--buffer", "4K", churning.pid)
    os.kill(tracer.pid, signal.SIGSTOP)
    await_rounds(churning, 200)
    os.kill(tracer.pid, signal.SIGCONT)
    await_rounds(churning, 20)
    assert (tracer.interrupt(), tracer.report().kinds) == (0, []), tracer.out.read_text()
    assert tracer.report().summary["lost"] > 0


@pytest.mark.disruptive
def test_tracer_killed_at_random_moments(lab, churning):
    dice, before = random.Random(2), leftovers()
    for cycle in range(CYCLES // 4):
        tracer = lab.start_tool("attach", churning.pid) if cycle % 2 else lab.start(TOOL, "attach", churning.pid)
        assert not cycle % 2 or leftovers() - before
        time.sleep(dice.uniform(0, 0.3))
        tracer.kill()
    assert not churning.has_ended()


@pytest.mark.disruptive
def test_tracer_stopped_at_random_moments(lab, churning):
    dice = random.Random(3)
    for _ in range(CYCLES // 20 + 1):
        tracer = lab.start(TOOL, "attach", "--duration", "300ms", churning.pid)
        while not tracer.has_ended():
            time.sleep(dice.uniform(0, 0.1))
            tracer.popen.send_signal(signal.SIGSTOP)
            time.sleep(dice.uniform(0, 0.1))
            tracer.popen.send_signal(signal.SIGCONT)
        assert tracer.wait() == 0, tracer.out.read_text()


@pytest.mark.disruptive
def test_tracer_stopped_for_long(lab, churning):
    tracer = lab.start_tool("attach", churning.pid)
    os.kill(tracer.pid, signal.SIGSTOP)
    time.sleep(8)
    os.kill(tracer.pid, signal.SIGCONT)
    tracer.await_text(tracer.out, "did not answer in time")
    assert (tracer.interrupt(), tracer.report().kinds) == (0, [])


@pytest.mark.disruptive
@pytest.mark.parametrize("then", [signal.SIGKILL, signal.SIGCONT, signal.SIGSTOP], ids=lambda number: number.name)
@pytest.mark.parametrize("how", ["run", "attach"])
def test_tracer_fails_during_a_dlopen(lab, busy, how, then):
    before = leftovers()
    argv = ["sh", "-c", f"{busy} one_dlopen; echo status $?"] if how == "run" else [busy, "one_dlopen"]
    target = lab.start_ready(*([TOOL, "run", "--"] if how == "run" else []), *argv)
    tracer = target if how == "run" else lab.start_tool("attach", target.pid)
    os.kill(tracer.pid, signal.SIGSTOP)
    target.send_line()
    target.await_text(target.out, "loading")
    time.sleep(0.3)
    assert "loaded" not in target.out.read_text()
    os.kill(tracer.pid, then)
    if how == "run":
        wait_until(lambda: target.out.read_text() == "ready\nloading\nloaded\nstatus 0\n", "the target to end well")
    else:
        assert (target.wait(), target.out.read_text()) == (0, "ready\nloading\nloaded\n")
    os.kill(tracer.pid, signal.SIGCONT)
    assert tracer.wait() == (128 + then if then == signal.SIGKILL else 0)
    await_no_leftovers(before)


@pytest.mark.parametrize("when", ["before the attach", "while traced"])
def test_library_replaced_on_disk(lab, heap_bugs, when):
    """As an upgrade does it. The new file has other code at the probed offsets, and a newcomer runs it."""
    library, new = Path(shutil.copy(installed_library("libjemalloc.so"), lab.directory / "libjemalloc.so.2")), installed_library("libmimalloc.so")

    def replace():
        os.rename(shutil.copy(new, lab.directory), library)

    program = heap_bugs("jemalloc")
    shell = lab.start_ready("sh", "-c", f"{program} twice; {program} leaks </dev/null; echo status $?", env={"LD_LIBRARY_PATH": str(lab.directory)})
    target = subprocess.check_output(["pgrep", "-P", str(shell.pid)], text=True).strip()
    if when == "before the attach":
        replace()
    tracer = lab.start_tool("attach", shell.pid, target)
    if when == "while traced":
        replace()
    shell.send_line()
    assert (shell.wait(), shell.out.read_text(), tracer.wait()) == (0, "ready\nready\nstatus 0\n", 1)
    finding = tracer.report().only("double-free")
    assert finding["allocator"] == "jemalloc" and passes_through(finding["alloc_stack"], "malloc", "make")
    assert "mimalloc" in tracer.report().summary["allocators"]


@pytest.mark.disruptive
def test_two_tracers(lab, churning):
    tracers = [lab.start_tool("attach", churning.pid) for _ in range(2)]
    for tracer in tracers:
        await_rounds(churning, 100)
        assert (tracer.interrupt(), tracer.report().kinds) == (0, [])
        assert tracer.report().summary["events"] > 0


@pytest.mark.disruptive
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


@pytest.mark.parametrize("allocator", ["tcmalloc_minimal", "jemalloc"])
def test_longjmp_out_of_an_allocators_own_new(lab, build, allocator):
    report = lab.trace("run", [build("busy.cc", f"-l{allocator}"), "odd_control_flow"])
    assert (report.status, report.kinds, report.summary["lost"]) == (0, [], 0)


@pytest.mark.disruptive
def test_losses_are_counted_and_said(lab, busy):
    """A running tracer may keep up even with the least buffer, as threads wait for room. A stopped one cannot."""
    whole = lab.trace("attach", [busy, "eight_threads"]).summary
    tracer = lab.run_past_stopped_tracer([busy, "eight_threads"], ["--buffer", "4K"])
    assert (tracer.wait(), tracer.report().kinds) == (0, [])
    summary, text = tracer.report().summary, tracer.out.read_text()
    assert summary["lost"] > summary["events"] and summary["blind_spots"]
    # The record of a new stack is lost too, each time that it is tried.
    assert 0.99 < (summary["lost"] + summary["events"]) / whole["events"] < 2
    assert "events lost" in text and "no findings" not in text


@pytest.mark.parametrize("without", ["", "inherited reads"])
def test_a_relatives_exit_takes_no_probes_away(lab, busy, without):
    recording = lab.directory / "trace.hw"
    tool("run", "--record", recording, "--", busy, "family", env={**os.environ, "HEAPWARDEN_WITHOUT": without})
    profile = replay(recording).records[-2]
    assert profile["top"]["alloc_objects"][0]["value"] == 30 * 100


def test_an_exec_from_a_second_thread_loses_no_probes(lab, monkeypatch):
    """The scheduler swaps the events of relatives only if they share a processor."""
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", "inherited reads")
    program = compile_program(lab.directory / "chain", "../cases/clean-spawn-exec-chain/main.c")
    one_processor = {min(os.sched_getaffinity(0))}
    for _ in range(3):
        result = tool("run", "--record", lab.directory / "trace.hw", "--", program, preexec_fn=lambda: os.sched_setaffinity(0, one_processor))
        assert result.returncode == 0, result.stderr
        assert replay(lab.directory / "trace.hw").summary["events"] >= 7200


@pytest.mark.parametrize("allocator", ["glibc", "musl", "tcmalloc", "jemalloc", "mimalloc", "tbb"])
def test_without_return_probes(heap_bugs, allocator):
    result = tool("run", "--", heap_bugs(allocator), "resize_freed", env={**os.environ, "HEAPWARDEN_WITHOUT": "return probes under seccomp"})
    assert "reallocates a 200-byte block" in result.stderr and "1 error and 0 warnings" in result.stderr


@pytest.mark.parametrize("without,is_replaced", [("", True), ("return probes under shadow stacks", False)])
def test_no_return_address_is_replaced_where_a_shadow_stack_could_not_follow(build, without, is_replaced):
    result = tool("run", "--", build("return_address.c"), env={**os.environ, "HEAPWARDEN_WITHOUT": without})
    assert result.stdout == ("replaced\n" if is_replaced else "intact\n")


@pytest.mark.parametrize("flags,compiler", [("", "musl-gcc"), ("-ltcmalloc_minimal", None), ("-ljemalloc", None), ("-lmimalloc", None)])
def test_what_other_allocators_leave_in_freed_blocks_is_no_damage(lab, build, flags, compiler):
    """With seed 995 musl frees a group of slots that begins inside a freed block."""
    report = lab.trace("run", [build("resizing.c", flags, compiler), "960", "1000"])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 100000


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


def test_on_one_cpu(lab, heap_bugs):
    result = subprocess.run(["taskset", "-c", "0", TOOL, "run", "--", "env", heap_bugs("tcmalloc"), "twice"], input="\n", capture_output=True, text=True)
    assert "double-free" in result.stderr and "blind spot" not in result.stderr


def test_the_tracer_is_real_time_only_while_it_adds_probes(lab):
    script = "import ctypes; print('ready', flush=True); input(); ctypes.CDLL('libtbbmalloc.so.2'); print('loaded', flush=True); input()"
    target, tracer = lab.begin("attach", [PYTHON, "-c", script])
    target.await_text(target.out, "loaded")
    assert os.sched_getscheduler(tracer.pid) == os.sched_getscheduler(target.pid) == os.SCHED_OTHER


def test_under_gdb(lab, heap_bugs):
    report = lab.trace("run", ["gdb", "-q", "-nx", "-batch", "-ex", "break twice", "-ex", "run", "-ex", "continue", "--args", heap_bugs(), "twice"])
    assert "twice () at" in report.stdout and "SIGABRT" in report.stdout
    assert any("gdb starts is not traced" in spot for spot in report.summary["blind_spots"])


def test_program_rewritten_in_place(lab, heap_bugs, build):
    shutil.copy(heap_bugs("glibc-static"), lab.directory / "target")
    other = build("api_bugs.cc", "-static")
    report = lab.trace("run", ["sh", "-c", f"./target leaks && cp {other} target && ./target correct </dev/null"])
    assert (report.status, report.kinds) == (0, [])
    assert any("rewritten in place" in spot for spot in report.summary["blind_spots"])


def test_library_rewritten_between_two_loads(lab, build):
    script = """
import _ctypes, ctypes, shutil, sys
for source in sys.argv[1:]:
    library = ctypes.CDLL(shutil.copyfile(source, "./library.so"))
    code = next(line for line in open("/proc/self/maps") if "library.so" in line and "r-x" in line).split()
    start, end = (int(number, 16) for number in code[0].split("-"))
    print(ctypes.string_at(start, end - start) == open(source, "rb").read()[int(code[2], 16):][:end - start])
    _ctypes.dlclose(library._handle)
"""
    report = lab.trace("run", [PYTHON, "-c", script, build("own_allocator.c", "-shared -fPIC"), build("cuda_memory.c", "-shared -fPIC")])
    assert (report.status, report.stdout) == (0, "False\nTrue\n")
