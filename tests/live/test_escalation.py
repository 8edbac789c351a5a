"""After a crash, the agent traces the program's next instances."""

import contextlib
import json
import shutil
import time
from pathlib import Path

import pytest

from agents import get, metric
from harness import PYTHON, breakpoints_in, passes_through, wait_until

DOUBLE_FREE = """
import ctypes
print("ready", flush=True)
input()
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
block = ctypes.c_void_p(libc.malloc(999))
libc.free(block)
libc.free(block)
"""
LOCKS_MEMORY_MAP = """
import os, sys
file = os.open(f"/proc/{sys.argv[1]}/clear_refs", os.O_WRONLY)
print("ready", flush=True)
while True:
    os.write(file, b"1")
"""
# It outlives the service in its root, so that the sentinel finds the service's file however late it looks.
SUPERVISOR = "import os, signal, subprocess; os.chroot('root'); subprocess.run(['/service', 'twice_later']); signal.pause()"


def counts(agent):
    return {finding["kind"]: finding["count"] for finding in map(json.loads, get(agent.port, "/findings").splitlines())}


def crash_once(agent, *argv, env=None):
    before = metric(agent.port, "findings_total")
    assert agent.launch(*argv, env=env).wait() == 134
    wait_until(lambda: metric(agent.port, "findings_total") > before, "the crash to be counted")


def start_traced(agent, *argv):
    """An instance that is traced by now, and waits for a line."""
    instance = agent.start_ready(*argv)
    agent.await_text(agent.err, f"process {instance.pid} is traced in full")
    return instance


def crash_traced(agent, *argv):
    before = metric(agent.port, "findings_total")
    instance = start_traced(agent, *argv)
    instance.send_line()
    assert instance.wait() == 134
    wait_until(lambda: metric(agent.port, "findings_total") > before, "the crash to be counted")


@pytest.mark.parametrize("place", ["host", "overlay"])
def test_a_crash_loop_is_counted_whole_and_its_second_crash_has_its_history(lab, watch, heap_bugs, place):
    if place == "overlay":
        (lab.directory / "lower").mkdir()
        shutil.copy(heap_bugs("glibc-static"), lab.directory / "lower/service")
    agent = watch()
    for run, is_traced in enumerate([False, True, True, True, False, False]):
        command = [heap_bugs(), "twice_later"]
        if place == "overlay":
            mount = f"mkdir -p root upper{run} work{run} && mount -t overlay none -o lowerdir=lower,upperdir=upper{run},workdir=work{run} root"
            command = ["unshare", "-m", "sh", "-c", f'{mount} && exec "$@"', "sh"]
            command += ["chroot", "root", "/service", "twice_later"] if is_traced else [PYTHON, "-c", SUPERVISOR]
        if is_traced:
            crash_traced(agent, *command)
        else:
            agent.launch(*command)
            wait_until(lambda: metric(agent.port, "findings_total") > run, "the crash to be counted")
    assert counts(agent) == {"allocator-abort": 3, "double-free": 3}
    assert passes_through(agent.await_finding("double-free")["alloc_stack"], "make", "twice_later")
    agent.await_text(agent.err, "3 instances were traced")
    assert (metric(agent.port, "escalations_total"), metric(agent.port, "escalated_executables")) == (1, 0)


def test_one_script_is_escalated_and_not_its_interpreter(lab, watch):
    for name in ("job.py", "other.py"):
        (lab.directory / name).write_text(DOUBLE_FREE)
    (lab.directory / "idle.py").write_text("print('ready', flush=True); input()")
    agent = watch("--budget", "0")
    crash_once(agent, PYTHON, "job.py")
    bystanders = [lab.start_ready(*agent.enter, PYTHON, "idle.py") for _ in range(4)]
    crash_once(agent, PYTHON, "other.py", env={"HEAPWARDEN_TRACE": "off"})
    crash_once(agent, PYTHON, "job.py", env={"HEAPWARDEN_TRACE": "off"})
    assert "double-free" not in counts(agent) and metric(agent.port, "escalations_total") == 1
    assert not any("[uprobes" in open(f"/proc/{bystander.pid}/maps").read() for bystander in bystanders)
    crash_traced(agent, PYTHON, "-X", "utf8", "-u", "job.py")
    assert agent.await_finding("double-free")["origin"]["file"].endswith("job.py")
    assert agent.err.read_text().count("is traced in full") == 1


@pytest.mark.alone  # the second crash must come within the cooldown
def test_it_comes_again_after_the_cooldown(watch, heap_bugs):
    agent = watch("--escalations", "1", "--escalation-cooldown", "3")
    crash_once(agent, heap_bugs(), "twice")
    crash_traced(agent, heap_bugs(), "twice")
    agent.await_text(agent.err, "has ended")
    crash_once(agent, heap_bugs(), "twice")
    assert metric(agent.port, "escalations_total") == 1
    time.sleep(3)
    crash_once(agent, heap_bugs(), "twice")
    assert metric(agent.port, "escalations_total") == 2


def test_the_next_instance_gets_the_guard_that_names_the_writer(watch, heap_bugs):
    agent = watch("--budget", "0")
    command = [heap_bugs(), "overflow"]
    crash_once(agent, *command)
    # This one keeps the worker without the guard busy.
    survivor = start_traced(agent, *command)
    crash_traced(agent, *command)
    crash_traced(agent, *command)
    wait_until(lambda: any(finding.get("write_stack") for finding in agent.report().findings), "the writer")
    assert passes_through(next(filter(None, (finding.get("write_stack") for finding in agent.report().findings))), "overflow")
    assert breakpoints_in(survivor.pid) and "has ended" not in agent.err.read_text()
    survivor.kill()
    agent.await_text(agent.err, "3 instances were traced")


def test_a_start_is_noticed_while_the_memory_map_is_locked(lab, watch, heap_bugs):
    """Any tracer that sets a uprobe takes that lock, and so does a write to clear_refs."""
    agent = watch("--budget", "0", "--escalations", "8")
    command = [heap_bugs(), "twice"]
    crash_once(agent, *command)
    for _ in range(8):
        instance = lab.start(*agent.enter, "sh", "-c", 'read line && exec "$@"', "sh", *command)
        locker = lab.start_ready(PYTHON, "-c", LOCKS_MEMORY_MAP, instance.pid)
        instance.send_line()
        instance.await_text(instance.out, "ready")
        locker.kill()
        agent.await_text(agent.err, f"process {instance.pid} is traced in full")


def open_files(pid):
    files = {}
    with contextlib.suppress(FileNotFoundError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                files[int(link.name)] = str(link.readlink())
    return files


def guarded_workers(agent):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        children = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
        return [child for child in children if "--guard=" in Path(f"/proc/{child}/cmdline").read_text()]


def test_a_worker_probes_the_program_ahead_after_the_sentinel_has_changed(watch, heap_bugs):
    agent = watch("--budget", "0", "--sentinel-life", "2")
    crash_once(agent, heap_bugs(), "overflow")
    roots = {number for number, target in open_files(agent.pid).items() if target == "/"}
    wait_until(lambda: all(open_files(agent.pid).get(number) != "/" for number in roots), "the sentinel to close its roots")
    crash_traced(agent, heap_bugs(), "overflow")
    wait_until(lambda: any(str(heap_bugs()) in open_files(worker).values() for worker in guarded_workers(agent) or []),
               "the new worker to open the program")


def test_a_worker_reaches_its_own_memory_limit_before_the_cgroup_does(watch, build, small_cgroup):
    cgroup, enter, is_version_1 = small_cgroup
    (cgroup / ("memory.limit_in_bytes" if is_version_1 else "memory.max")).write_text(str(320 << 20))
    if not is_version_1:
        (cgroup / "memory.oom.group").write_text("1")
    # Version 1 has no such setting.
    agent = watch("--budget", "0", prefix=enter, env={"HEAPWARDEN_WITH": "group kills"} if is_version_1 else None)
    crash_once(agent, build("many_blocks.c"), "twice")
    target = start_traced(agent, build("many_blocks.c"), "keeps")
    target.send_line()
    agent.await_text(agent.err, "its tracer has failed")
    assert "oom_kill 0" in (cgroup / ("memory.oom_control" if is_version_1 else "memory.events")).read_text()
    assert get(agent.port, "/healthz") == b"ok\n" and not target.has_ended()


def test_it_ends_at_its_cost_and_leaves_the_program_running(watch, heap_bugs):
    agent = watch("--budget", "0", "--escalation-cost", "100ms")
    crash_once(agent, heap_bugs(), "twice")
    target = agent.launch(heap_bugs(), "works")
    agent.await_text(agent.err, "--escalation-cost")
    wait_until(lambda: metric(agent.port, "events_total") >= 25000, "its tracer to end")
    assert not target.has_ended()
