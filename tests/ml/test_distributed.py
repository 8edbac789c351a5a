"""Real torchrun and gloo, in network namespaces that stand for three hosts."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import TOOL, from_conda, let_run, replay, tool, wait_until

SCRIPT = Path(__file__).with_name("train_distributed.py")
RANKS_OF_HOSTS = {"node1": 2, "node2": 1, "node3": 1}
# heapwarden takes the host's name from process 1, unless it cannot get at that.
BECOME_HOST = "hostname $0 && mount -t tmpfs none /proc/1/ns && ip link set lo up && echo ready && exec sleep 1000"


def place(comment):
    return f"{SCRIPT.name}:" + str(next(i for i, line in enumerate(SCRIPT.read_text().splitlines(), 1) if line.endswith("# " + comment)))


def on(host, *argv):
    return ["nsenter", "--net", "--uts", "--mount", f"--wd={Path.cwd()}", "--target", str(host.pid), *map(str, argv)]


@pytest.fixture
def hosts(lab):
    (lab.directory / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"192.0.2.{i} {name}\n" for i, name in enumerate(RANKS_OF_HOSTS, 1)))
    switch, *hosts = [lab.start_ready("unshare", "--net", "--uts", "--mount", "sh", "-c", "mount --bind hosts /etc/hosts && " + BECOME_HOST, name)
                      for name in ["switch", *RANKS_OF_HOSTS]]
    subprocess.run(on(switch, "ip", "link", "add", "bridge0", "up", "type", "bridge"), check=True)
    for number, host in enumerate(hosts, 1):
        subprocess.run(on(switch, "ip", "link", "add", f"port{number}", "up", "master", "bridge0", "type", "veth",
                          "peer", "name", "eth0", "netns", host.pid), check=True)
        subprocess.run(on(host, "sh", "-c", f"ip address add 192.0.2.{number}/24 dev eth0 && ip link set eth0 up"), check=True)
    yield hosts
    # torchrun gives each rank a session of its own, and ends them only if it is asked to end.
    for launcher in lab.processes[len(hosts) + 1:]:
        launcher.interrupt()


def start_job(lab, hosts, fault):
    launchers = [lab.start(*on(host, from_conda("torch") / "bin/torchrun", "--nnodes", 3, "--node-rank", number, "--nproc-per-node", ranks,
                               "--master-addr", "node1", SCRIPT, fault), env={"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"})
                 for number, (host, ranks) in enumerate(zip(hosts, RANKS_OF_HOSTS.values()))]
    for launcher, ranks in zip(launchers, RANKS_OF_HOSTS.values()):
        wait_until(lambda: launcher.out.read_text().count("ready") == ranks or launcher.has_ended(), "the ranks")
        assert not launcher.has_ended(), launcher.err.read_text()
        let_run(launcher.pid, 0.5)
    return launchers


def gather(lab, hosts, launchers):
    """The hosts share their processes, so a name would find the ranks of all."""
    inspections = [lab.start(*on(host, TOOL, "inspect", "--hang-timeout", "2s", "--record", "-", launcher.pid))
                   for host, launcher in zip(hosts, launchers)]
    assert [inspection.wait() for inspection in inspections] == [0] * len(inspections)
    recordings = [inspection.out for inspection in inspections]
    text = tool("report", *recordings).stdout
    print(text)
    return replay(*recordings), "\n".join([line for line in text.splitlines() if line][:3])


@pytest.mark.parametrize("fault,words", [
    ("skipped", f"waits in barrier at {place('after the loop')}"),
    ("different", f"waits in broadcast at {place('other collective')}"),
    ("loader", f"is in load_batch at {place('loads')}, with a worker in Rows.__getitem__ at {place('stuck')}")])
def test_the_guilty_rank_and_line_come_first(lab, hosts, fault, words):
    report, first_lines = gather(lab, hosts, start_job(lab, hosts, fault))
    assert report.only("possible-hang")["message"] == f"rank 2, on node2, {words}; the other 3 wait in all_reduce at {place('reduces')}"
    assert report.findings[0]["message"] in first_lines


def test_a_rank_that_is_killed_with_its_host(lab, hosts):
    """gloo fails at once if the connections are closed, so the others hang only if that news does not get out."""
    launchers = start_job(lab, hosts, "killed")
    subprocess.run(on(hosts[1], "ip", "link", "set", "eth0", "down"), check=True)
    os.kill(int(re.findall(r"ready 2 (\d+)", launchers[1].out.read_text())[0]), signal.SIGKILL)
    _, first_lines = gather(lab, hosts[::2], launchers[::2])
    assert f"rank 2 of 4 is missing; the other 3 wait in all_reduce at {place('reduces')}" in first_lines
    assert "connections to 192.0.2.2, where no process was seen" in first_lines


def test_a_slow_rank_is_not_accused(lab, hosts):
    report, first_lines = gather(lab, hosts, start_job(lab, hosts, "slow"))
    assert report.findings == [] and "is not stuck" in first_lines and "rank 2" not in first_lines.splitlines()[0]
