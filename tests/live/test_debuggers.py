"""A debugger and a tracer in one process."""

import os
import re
import signal

import pytest

from harness import breakpoints_in, tool
from test_harm import await_no_leftovers, leftovers

GDB = ["gdb", "-q", "-nx", "-iex", "set debuginfod enabled off", "-iex", "set confirm off"]


def tell(gdb, commands, mark):
    os.write(gdb.popen.stdin.fileno(), f"{commands}\necho {mark}\\n\n".encode())
    gdb.await_text(gdb.out, mark)


def probed_addresses(pid):
    """Where the process's libc differs from the file."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        span, _, offset, *_, path = next(line for line in open(f"/proc/{pid}/maps") if "/libc.so" in line and "r-x" in line).split()
        start, end = (int(number, 16) for number in span.split("-"))
        stored = open(path, "rb").read()[int(offset, 16):]
        return [start + at for at, byte in enumerate(os.pread(memory.fileno(), end - start, start)) if byte != stored[at]]


@pytest.mark.disruptive
@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_trace_ends_under_a_debuggers_breakpoints(lab, busy, end):
    before = leftovers()
    target, bystander = (lab.start_ready(busy, "until_told") for _ in range(2))
    target.send_line()
    tracer = lab.start_tool("attach", target.pid, bystander.pid)
    addresses = probed_addresses(target.pid)
    gdb = lab.start(*GDB, "-p", target.pid)
    tell(gdb, "\n".join(["set breakpoint always-inserted on", *(f"break *{address}" for address in addresses)]), "inserted")
    tracer.popen.send_signal(end)
    tracer.wait()
    if end == signal.SIGTERM:
        assert "until the debugger has left" in tracer.err.read_text() and breakpoints_in(bystander.pid) == 0
    tell(gdb, "detach", "left")
    await_no_leftovers(before)
    assert len(addresses) > 10 and breakpoints_in(target.pid) == breakpoints_in(bystander.pid) == 0
    target.send_line()
    assert target.wait() == 0


# Another tracer's removal of probes would hold up ours, and ptrace cannot hold a thread that gdb has.
@pytest.mark.alone
@pytest.mark.parametrize("place", ["calloc", "*calloc", "*abort"])
def test_breakpoints_work_under_run(lab, build, place):
    commands = ["break main", "run", f"break {place}", "continue", "backtrace", "delete", "continue"]
    (lab.directory / "main.c").write_text("#include <stdlib.h>\nint main(void) { free(calloc(1, 8)); abort(); }")
    report = lab.trace("run", [*GDB, "-batch", *(f"-ex={command}" for command in commands), build(lab.directory / "main.c")])
    assert re.search(r"Breakpoint 2[.\d]*, ", report.stdout) and "SIGABRT" in report.stdout and "SIGTRAP" not in report.stdout
    assert report.kinds == [] and "so that its breakpoints work" in report.text


def test_no_attach_over_a_debuggers_breakpoint(lab, busy):
    target = lab.start_ready(busy, "until_told")
    gdb = lab.start(*GDB, "-p", target.pid)
    tell(gdb, "set breakpoint always-inserted on\nbreak *abort\nbreak *calloc", "inserted")
    result = tool("attach", "--duration", "100ms", target.pid)
    assert result.returncode == 2 and "debugger" in result.stderr
    tell(gdb, "detach", "left")
    assert breakpoints_in(target.pid) == 0


def test_a_system_call_tracer_takes_nothing_away(lab, heap_bugs):
    report = lab.trace("run", ["strace", "-o", os.devnull, heap_bugs(), "twice"])
    assert (report.kinds, report.summary["blind_spots"]) == (["double-free"], [])


def test_attach_to_what_a_debugger_has_started(lab, heap_bugs):
    gdb = lab.start_ready(*GDB, "-batch", "-ex=break twice", "-ex=run", "-ex=continue", "--args", heap_bugs(), "twice")
    tracer = lab.start_tool("attach", gdb.pid)
    gdb.send_line()
    assert (gdb.wait(), tracer.wait(), tracer.report().kinds) == (0, 1, ["double-free"])
    assert "twice () at" in gdb.out.read_text() and "SIGABRT" in gdb.out.read_text()
