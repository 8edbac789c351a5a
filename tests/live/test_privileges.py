"""The least capabilities, and what a target can make the tracer open."""

import os
import subprocess

import pytest

from conftest import STANDARD
from harness import AS_NOBODY, LEAST_CAPABILITIES, ROOT, TOOL, Report, compile_program, passes_through, with_only

pytestmark = pytest.mark.strict

WITH_TRACEFS = ["unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing; exec "$@"', "sh"]
WITHOUT_TRACEFS = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/tracing && exec "$@"', "sh"]
ALLOWS_PERFMON = int(open("/proc/sys/kernel/perf_event_paranoid").read()) <= 2


def attach_with(lab, capabilities, argv, mounts=WITH_TRACEFS):
    """To another user's process. Returns the tracer once it has ended."""
    target = lab.start_ready("sh", "-c", f'exec {" ".join(AS_NOBODY)} /proc/self/fd/3 "$@" 3<"$0"', *argv)
    tracer = lab.start(*mounts, *with_only(capabilities), TOOL, "attach", "--json", "-", target.pid)
    tracer.await_text(tracer.err, "heapwarden: ")
    tracer.await_text(tracer.err, "error" if tracer.has_ended() or "error" in tracer.err.read_text() else "tracing")
    target.send_line()
    tracer.wait()
    return tracer


@pytest.mark.parametrize("name", LEAST_CAPABILITIES)
def test_each_set_suffices(lab, heap_bugs, name):
    tracer = attach_with(lab, LEAST_CAPABILITIES[name], [heap_bugs(), "twice"], WITHOUT_TRACEFS if name == "any host" else WITH_TRACEFS)
    if name == "any host" or ALLOWS_PERFMON:
        report = Report(tracer.out.read_text())
        assert passes_through(report.only("double-free")["stack"], "drop", "twice") and report.summary["blind_spots"] == []
    else:
        assert "perf_event_paranoid" in tracer.err.read_text()


@pytest.mark.parametrize("name,missing", [(name, missing) for name, needed in LEAST_CAPABILITIES.items() for missing in needed])
def test_each_capability_is_asked_for_by_name(lab, busy, name, missing):
    if name != "any host" and not ALLOWS_PERFMON:
        pytest.skip("kernel.perf_event_paranoid is above 2, so this host is not a prepared one")
    tracer = attach_with(lab, set(LEAST_CAPABILITIES[name]) - {missing}, [busy, "eight_threads"])
    assert f"CAP_{missing.upper()}" in tracer.err.read_text()
    assert tracer.wait() in (0, 2), "a correct program was accused"


def test_the_unit_has_the_set_for_any_host():
    unit = (ROOT / "deploy/heapwarden.service").read_text()
    names = next(line for line in unit.splitlines() if line.startswith("CapabilityBoundingSet=")).split("=")[1].split()
    assert {name[4:].lower() for name in names} == {*LEAST_CAPABILITIES["any host"], "sys_nice", "setuid", "setgid", "kill", "lease"}


@pytest.mark.parametrize("trap", ["none", "fifo", "link out of the root", "name out of the root"])
def test_debug_link(lab, trap):
    """The target runs in a root of its own. Its debug file is outside, unless there is no trap."""
    root, name = lab.directory / "root", "aaaaaaaaaaaaaa.dbg"
    compile_program(lab.directory / "whole", "heap_bugs.c", f"{STANDARD} -static")
    root.mkdir()
    subprocess.run(f"objcopy --only-keep-debug whole {name} && objcopy -g --add-gnu-debuglink={name} whole root/target",
                   shell=True, check=True, cwd=lab.directory)
    # The kernel gives the program's path as it looks from outside.
    for directory in (root, root / root.relative_to("/")):
        directory.mkdir(parents=True, exist_ok=True)
        if trap == "none":
            os.link(lab.directory / name, directory / name)
        elif trap == "fifo":
            os.mkfifo(directory / name)
        elif trap == "link out of the root":
            os.symlink(lab.directory / name, directory / name)
    if trap == "name out of the root":
        os.rename(lab.directory / name, lab.directory / name[3:])
        (root / "target").write_bytes((root / "target").read_bytes().replace(name.encode(), b"../" + name[3:].encode()))
    frame = lab.trace("attach", ["chroot", "root", "/target", "twice"]).only("double-free")["stack"][1]
    assert frame["function"] == "drop" and ("file" in frame) == (trap == "none")


@pytest.mark.parametrize("kind", ["fifo", "device"])
def test_a_program_that_is_no_regular_file_is_not_opened(lab, kind):
    """The target tries to exec it. Opening a FIFO would release the writer that waits on it."""
    os.mkfifo(lab.directory / "pipe", 0o755)
    os.symlink("pipe" if kind == "fifo" else "/dev/zero", lab.directory / "program")
    writer = lab.start("sh", "-c", "echo ready; echo opened >pipe")
    writer.await_text(writer.out, "ready")
    report = lab.trace("run", ["env", "./program"])
    assert report.status == 126 and report.summary["blind_spots"] == [] and not writer.has_ended()
