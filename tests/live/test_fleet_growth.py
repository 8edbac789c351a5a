"""The agent's growth profile, as pprof reads it, and the stacks of a kill for memory."""

import os
import re
import signal
import subprocess
import time

import pytest

from agents import get, metric
from harness import PYTHON, replay, wait_until
from test_recordings import PPROF

MIB = 1 << 20


def growth(lab, agent, *options):
    """Bytes in and below each function."""
    (lab.directory / "growth.pb.gz").write_bytes(get(agent.port, "/debug/pprof/growth"))
    top = subprocess.run([PPROF, "-top", "-symbolize=none", "-unit=B", *options, lab.directory / "growth.pb.gz"], capture_output=True, text=True, check=True)
    return {name: int(size) for size, name in re.findall(r"(\d+)B +\S+%  ([^%]*?)(?: \(inline\))?$", top.stdout, re.MULTILINE)}


@pytest.mark.parametrize("way", ["keep_blocks", "fill_mapping", "fill_huge_pages", "fill_huge_pages_backwards", "read_into_buffer"])
def test_what_stays_is_scaled_to_bytes_and_what_passes_is_left_out(lab, watch, build, way):
    agent = watch("--escalations", "0")
    target = agent.launch(build("growing.c"), "touch_briefly", way)
    target.await_text(target.out, "done")
    wait_until(lambda: growth(lab, agent).get(way, 0) > 50 * MIB, "the samples")
    found = growth(lab, agent)
    # A huge page is noticed only by the next fault of the same loop. Others keep the samples that their addresses had before.
    assert found[way] < 66 * MIB and found.get("touch_briefly", 0) < (9 if way.endswith("backwards") else 2) * MIB
    assert (found.get("[first write to a heap page]", 0) > 50 * MIB) == (way == "keep_blocks")


def test_samples_have_labels_and_python_lines_and_outlast_a_new_sentinel(lab, watch):
    agent, container = watch("--sentinel-life", "1", "--escalations", "0"), "ef" * 32
    inner = agent.cgroup / "train.service" / f"docker-{container}.scope"
    inner.mkdir(parents=True)
    (lab.directory / "job.py").write_text("import time\ndef keep_batches():\n    for _ in range(100):\n        kept.append(b'x' * (1 << 20))\n"
                                          "        time.sleep(0.02)\nkept = []\nkeep_batches()\nprint('ready', flush=True)\ninput()")
    target = lab.start_ready("sh", "-c", f"echo 0 >{inner}/cgroup.procs; exec {PYTHON} job.py")
    time.sleep(2.5)
    for label in (f"container={container}", "unit=train.service", "process=python3", f"pid=^{target.pid}$"):
        assert 70 * MIB < growth(lab, agent, f"-tagfocus={label}")["keep_batches"] < 105 * MIB
    assert growth(lab, agent, "-tagfocus=unit=other") == {}
    target.send_line()
    wait_until(lambda: growth(lab, agent) == {}, "it to leave the profile")


@pytest.mark.parametrize("budget", ["0", "1"])
def test_a_kill_for_memory_has_the_stacks_that_grew(lab, watch, build, small_cgroup, budget):
    agent = watch("--budget", budget, "--spool", "spool", within=small_cgroup)
    target = agent.launch(build("growing.c"), "allocate_and_wait", "allocate_for_ever")
    wait_until(lambda: budget == "0" or "allocate_and_wait" in growth(lab, agent), "the agent to read its code")
    target.send_line()
    finding = agent.await_finding("out-of-memory")
    assert finding["limit"] == 128 * MIB and finding["process"] == "growing" and bool(finding["growth"]) == (budget == "1")
    assert "was spent" not in agent.err.read_text() and "no names" not in agent.err.read_text()
    if budget == "1":
        assert finding["origin"]["function"] == "allocate_for_ever" and sum(entry["bytes"] for entry in finding["growth"]) > 100 * MIB
        assert replay(*lab.directory.glob("spool/*.hw")).only("out-of-memory")["growth"] == finding["growth"]


@pytest.mark.disruptive
def test_a_kill_that_comes_before_the_agent_has_read_the_code_says_so(watch, build, small_cgroup):
    agent = watch(within=small_cgroup)
    os.kill(agent.pid, signal.SIGSTOP)
    assert agent.launch(build("growing.c"), "allocate_for_ever").wait() == 128 + signal.SIGKILL
    os.kill(agent.pid, signal.SIGCONT)
    assert agent.await_finding("out-of-memory")["process"] == "growing"
    agent.await_text(agent.err, "growing was killed before its code could be read")


def test_a_crash_of_a_sampled_python_has_its_line(lab, watch):
    agent = watch("--escalations", "0")
    (lab.directory / "job.py").write_text("import ctypes, time\nkept = [(b'x' * (1 << 20), time.sleep(0.02)) for _ in range(30)]\nctypes.string_at(8)")
    agent.launch(PYTHON, "job.py")
    origin = agent.await_finding("crash")["origin"]
    assert origin["file"].endswith("job.py") and origin["line"] == 3


def test_a_storm_of_faults_is_not_sampled_beyond_the_budget_and_a_kill_says_so(watch, build, small_cgroup):
    agent = watch("--budget", "0.01", "--escalations", "0", within=small_cgroup, env={"HEAPWARDEN_WITHOUT": "large savings"})
    for _ in range(2):
        agent.launch(PYTHON, "-c", "import mmap\nwhile True:\n    mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE).write(bytes(1 << 20))")
    wait_until(lambda: metric(agent.port, "unsampled_seconds_total") > 0, "a rest")
    agent.launch(build("growing.c"), "allocate_for_ever")
    agent.await_finding("out-of-memory")
    assert "growth of growing has no stacks, as the budget" in agent.err.read_text()


def test_a_spent_budget_is_not_blamed_for_a_kill_that_lacks_no_stacks(watch, small_cgroup):
    agent = watch("--budget", "0.01", "--escalations", "0", within=small_cgroup, env={"HEAPWARDEN_WITHOUT": "large savings"})
    agent.launch(PYTHON, "-c", "import mmap\nwhile True:\n    mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE).write(bytes(1 << 20))")
    wait_until(lambda: metric(agent.port, "unsampled_seconds_total") > 0, "a rest")
    # Shared memory is not sampled at any budget.
    agent.launch(PYTHON, "-c", "import mmap\narea = mmap.mmap(-1, 1 << 30)\nwhile True:\n    area.write(bytes(4096))")
    agent.await_finding("out-of-memory")
    assert "was spent" not in agent.err.read_text()
