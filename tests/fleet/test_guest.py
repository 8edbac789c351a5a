"""The package under real systemd, and the image under podman, each watching a whole emulated host."""

import json
import subprocess

import pytest
import yaml

from guest import Guest
from harness import ROOT, passes_through
from images import agents_image, make_jobs

MIB = 1 << 20
PODMAN = "podman run --network=none --cgroup-manager=systemd --log-driver=k8s-file"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fleet")
    package = ROOT / subprocess.check_output(["make", "-s", "--no-print-directory", "deb"], cwd=ROOT, text=True).split()[-1]
    guest = Guest(directory, [*make_jobs(directory), package, agents_image(tmp_path_factory), ROOT / "deploy/node.conf"])
    try:
        guest.run("podman import -q /work/jobs.tar jobs")
        yield guest
    finally:
        guest.close()


class Agent:
    """One that listens on the guest's loopback, or on a pod's address."""

    def __init__(self, guest, url="http://127.0.0.1:9464", curl_options=""):
        self.guest, self.curl = guest, f"curl -s {curl_options} {url}"
        guest.wait_until(lambda: self.get("/healthz") == "ok\n", "the agent")

    def get(self, path):
        return self.guest.attempt(self.curl + path)[1]

    def findings(self, **labels):
        records = map(json.loads, self.get("/findings").splitlines())
        return [record for record in records if labels.items() <= record.items()]

    def await_finding(self, kind, **labels):
        return self.guest.wait_until(lambda: self.findings(kind=kind, **labels), f"{kind} with {labels}")[0]


def run_as_unit(guest, name, command, limit):
    guest.run(f"systemd-run --unit={name} -p MemoryMax={limit} -p MemorySwapMax=0 -E RANK=5 {command}")
    return {"unit": f"{name}.service"}


def run_in_container(guest, name, command, limit):
    return {"container": guest.run(f"{PODMAN} -d --name {name} --memory {limit} -e RANK=5 jobs {command}").split()[-1]}


def assert_names_each_death(agent, start, name):
    guest = agent.guest
    labels = {"host": "node-7", "rank": "5"}
    crash = agent.await_finding("allocator-abort", **start(guest, f"{name}-crash", "/work/heap_bugs twice", "1G"), **labels)
    assert "double free detected" in crash["allocator_message"] and crash["signal"] == 6 and crash["escalated"]
    assert passes_through(crash["stack"], "abort", "drop", "twice") and crash["count"] == 1
    hang = agent.await_finding("deadlock", **start(guest, f"{name}-hang", "/work/two_mutexes", "1G"), **labels)
    assert len(hang["blocked"]) == 2 and passes_through(hang["blocked"][0]["stack"], "take_both")
    kill = agent.await_finding("out-of-memory", **start(guest, f"{name}-kill", "/work/growing allocate_for_ever", "96M"), **labels)
    assert kill["growth"], agent.get("/metrics")
    assert kill["limit"] == 96 * MIB and kill["origin"]["function"] == "allocate_for_ever" and kill["growth"][0]["bytes"] > 48 * MIB


def assert_explains_a_crash_loop(agent, name, command):
    """The program waits for its input to end, as an emulated tracer is slow."""
    guest = agent.guest
    guest.run(f"systemd-run --unit={name} -p Restart=always -p RestartSec=100ms -p StartLimitBurst=4 -p StartLimitIntervalSec=1h {command}")
    guest.wait_until(lambda: "failed" in guest.attempt(f"systemctl is-failed {name}")[1], "the last restart")
    guest.wait_until(lambda: sum(finding["count"] for finding in agent.findings(process="heap_bugs")) == 4, "every crash to be counted")
    counts = {finding["kind"]: finding["count"] for finding in agent.findings(process="heap_bugs")}
    assert counts == {"allocator-abort": 1, "double-free": 3}
    assert passes_through(agent.findings(kind="double-free")[0]["free_stack"], "first_drop", "twice")


SLOW_CRASH = "/work/busybox sh -c '/work/busybox sleep 12 | /work/heap_bugs twice'"


@pytest.fixture
def fresh_guest(guest):
    yield guest
    guest.attempt("systemctl stop heapwarden '*-hang.service'; podman rm -a -f -t 2")


@pytest.fixture
def unit(fresh_guest):
    fresh_guest.run("dpkg -i /work/heapwarden_*.deb && systemctl restart heapwarden")
    return Agent(fresh_guest)


def test_the_package_through_its_life(fresh_guest):
    guest = fresh_guest

    def main_pid():
        return guest.run("systemctl show -P MainPID heapwarden").strip()

    guest.run("dpkg -i /work/heapwarden_*.deb && systemctl enable --now heapwarden")
    Agent(guest)
    first = main_pid()
    assert guest.run("systemctl show -P MemoryMax heapwarden").strip() == str(1 << 30)
    assert "NoNewPrivs:\t1" in guest.run(f"cat /proc/{first}/status")
    guest.run("cp /etc/heapwarden.conf /run/good.conf && echo 'budget = lots' >>/etc/heapwarden.conf")
    assert guest.attempt("systemctl reload heapwarden")[0] != 0
    guest.run("cp /run/good.conf /etc/heapwarden.conf && systemctl reload heapwarden")
    guest.wait_until(lambda: "reloaded" in guest.run("journalctl -u heapwarden -o cat"), "the reload")
    assert main_pid() == first
    guest.run("dpkg -i /work/heapwarden_*.deb")
    Agent(guest)
    assert main_pid() not in (first, "0")
    log = guest.run("journalctl -u heapwarden -o cat")
    assert log.count("error") == 1 and "needs a percentage" in log and "blind spot" not in log
    guest.run("dpkg -r heapwarden")
    guest.wait_until(lambda: guest.attempt("pgrep heapwarden")[0], "its processes to end")


@pytest.mark.parametrize("start", [run_as_unit, run_in_container])
def test_the_unit_names_each_death(unit, start):
    assert_names_each_death(unit, start, start.__name__)
    assert {finding["kind"] for finding in unit.findings()} == {"allocator-abort", "deadlock", "out-of-memory"}


def test_a_units_crash_loop(unit):
    assert_explains_a_crash_loop(unit, "loop", "/bin/sh -c 'sleep 12 | /work/heap_bugs twice'")


def test_a_containers_crash_loop(unit):
    assert_explains_a_crash_loop(unit, "container-loop", f"{PODMAN} --rm jobs {SLOW_CRASH}")


def test_commands_find_a_container_by_its_id(unit):
    container = run_in_container(unit.guest, "stuck", "/work/two_mutexes", "1G")["container"]
    status, output = unit.guest.attempt(f"heapwarden inspect --hang-timeout 1 --container {container[:12]}")
    assert status == 1 and "take_both" in output


def test_the_image_with_the_daemonsets_privileges(fresh_guest):
    guest = fresh_guest
    pod = yaml.safe_load((ROOT / "deploy/daemonset.yaml").read_text())["spec"]["template"]["spec"]
    container, = pod["containers"]
    assert pod["hostPID"] and container["securityContext"] == {"privileged": True, "readOnlyRootFilesystem": True}
    assert int(guest.run("stat -c %s /work/image.tar")) < 40 * MIB
    guest.run("podman load -q -i /work/image.tar && mkdir -p /var/lib/heapwarden && echo 'webhook = http://127.0.0.1:9' >>/work/node.conf")
    guest.run("podman run -d --name agent --network=host --pid=host --privileged --read-only --memory 1G --hostname the-pod -v /var/lib/heapwarden:/spool "
              f"-v /work/node.conf:/config/heapwarden.conf:ro {container['image']} {' '.join(container['args'])}")
    agent = Agent(guest)
    assert_names_each_death(agent, run_in_container, "image")
    guest.run("podman restart -t 20 agent")
    assert_explains_a_crash_loop(Agent(guest), "image-loop", f"{PODMAN} --rm jobs {SLOW_CRASH}")
