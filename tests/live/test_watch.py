"""The fleet agent, always on a cgroup of the test's own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from harness import PYTHON, ROOT, TOOL, breakpoints_in, passes_through, replay, tool, wait_until
from test_cases import build_case
from test_commands import assert_refused
from test_recordings import PPROF

PROMETHEUS = ROOT / "build/deps/prometheus/usr/bin"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def get(port, path, **options):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", **options)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        return error.code


def metric(port, name):
    return sum(float(line.split()[-1]) for line in get(port, "/metrics").decode().splitlines() if line.startswith(f"heapwarden_{name}"))


@pytest.fixture
def watch(lab, new_cgroup):
    def start(*options):
        cgroup, enter = new_cgroup()
        port = free_port()
        agent = lab.start_tool("watch", "--cgroup", cgroup, "--listen", port, *options)
        agent.port, agent.cgroup, agent.enter = port, cgroup, enter

        def launch(*argv, env=None):
            target = lab.start(*enter, *argv, env=env)
            target.send_line()
            return target

        def await_finding(kind):
            wait_until(lambda: kind in agent.report().kinds or agent.has_ended(), kind)
            return next(finding for finding in agent.report().findings if finding["kind"] == kind)

        agent.launch, agent.await_finding = launch, await_finding
        return agent
    return start


def test_a_crash_then_a_restart_with_its_history(lab, watch, heap_bugs):
    agent = watch("--spool", "spool")
    assert agent.launch(heap_bugs(), "twice_later").wait() == 134
    first = agent.await_finding("allocator-abort")
    assert first["escalated"] and "traced in full" in first["hint"] and "double free detected" in first["allocator_message"]
    assert passes_through(first["stack"], "abort", "free", "drop", "main")

    wait_until(lambda: agent.launch(heap_bugs(), "twice_later").wait() and "double-free" in agent.report().kinds, "the history")
    second = agent.await_finding("double-free")
    assert passes_through(second["alloc_stack"], "make") and passes_through(second["free_stack"], "first_drop")
    assert agent.interrupt() == 0 and agent.report().summary["findings"] == 2
    spooled = replay(*sorted((lab.directory / "spool").glob("*.hw")))
    assert {finding["fingerprint"] for finding in spooled.findings} == {first["fingerprint"], second["fingerprint"]}


def test_a_crash_right_after_a_dlopen(lab, watch):
    build_case("heap-late-tcmalloc", lab.directory)
    agent = watch()
    agent.launch(PYTHON, "train.py")
    finding = agent.await_finding("allocator-abort")
    assert passes_through(finding["stack"], "engine::RegisterOperator") and "libtcmalloc" in finding["hint"]


def test_only_its_cgroup_and_only_real_crashes(lab, watch, heap_bugs, hangs):
    agent = watch("--budget", "0", "--hang-timeout", "200ms")
    outsider = lab.start_ready(heap_bugs(), "twice")
    outsider.send_line()
    assert outsider.wait() == 134
    assert agent.launch(PYTHON, "-c", "import os; os.abort()").wait() == 134
    for scenario in ("unrelated_crash", "spawn_in_once"):
        assert agent.launch(hangs, scenario).wait() == 0
    build_case("clean-child-waits-on-event", lab.directory)
    for idler in [agent.launch(hangs, "idle_child"), agent.launch(PYTHON, "main.py")]:
        assert idler.wait() == 0
    assert breakpoints_in(lab.start_ready(*agent.enter, heap_bugs(), "twice").pid) == 0
    assert agent.interrupt() == 0 and agent.report().only("crash")["region"] == "null"


def test_forks_and_hangs(watch, hangs):
    agent = watch("--hang-timeout", "500ms")
    agent.launch(hangs, "child_mutex", env={"RANK": "7", "SLURM_PROCID": "3"})
    finding = agent.await_finding("fork-deadlock")
    assert passes_through(finding["blocked"][0]["stack"], "lock_first") and finding["rank"] == "7"
    agent.launch(hangs, "fork_in_own_once_and_stay")
    assert passes_through(agent.await_finding("fork-in-init")["stack"], "fork", "forking_routine")


def test_a_musl_container_on_an_overlay(lab, watch, heap_bugs):
    for directory in ("lower/lib", "upper", "work", "root"):
        (lab.directory / directory).mkdir(parents=True)
    shutil.copy("/lib/ld-musl-x86_64.so.1", lab.directory / "lower/lib")
    shutil.copy(heap_bugs("musl"), lab.directory / "lower/service")
    agent, name, pod = watch(), "ab" * 32, "12345678-1234-1234-1234-123456789abc"
    inner = agent.cgroup / f"kubepods-pod{pod.replace('-', '_')}.slice" / f"cri-containerd-{name}.scope"
    inner.mkdir(parents=True)
    target = lab.start_ready("unshare", "-mpf", "sh", "-c", f"echo 0 >{inner}/cgroup.procs && mount -t overlay none -o "
                             "lowerdir=lower,upperdir=upper,workdir=work root && exec chroot root /service twice")
    wait_until(lambda: metric(agent.port, "watched_processes") == 1, "the agent to see it")
    target.send_line()
    finding = agent.await_finding("allocator-abort")
    assert passes_through(finding["stack"], "drop", "twice") and (finding["container"], finding["pod"]) == (name, pod)


def test_windows_feed_the_profile_within_the_budget(lab, watch, heap_bugs):
    agent = watch("--budget", "5%")
    target = agent.launch(heap_bugs(), "works")
    wait_until(lambda: metric(agent.port, "windows_total") >= 3, "three windows")
    # The target counts its traced calls itself, and the kernel its time. Only the price of a call is the agent's.
    lines = target.out.read_text().count("\n")
    wait_until(lambda: target.out.read_text().count("\n") > lines, "the target's count")
    traced_calls = 2 * int(target.out.read_text().split()[-1])
    cpu_time = int(Path(f"/proc/{target.pid}/schedstat").read_text().split()[0]) / 1e9
    price = metric(agent.port, "overhead_seconds_total") / metric(agent.port, "events_total")
    assert price > 500e-9 and 0 < traced_calls * price < 1.5 * 0.05 * cpu_time
    (lab.directory / "heap.pb.gz").write_bytes(get(agent.port, "/debug/pprof/heap"))
    assert "make" in subprocess.check_output([PPROF, "-top", "-symbolize=none", "-sample_index=alloc_space", lab.directory / "heap.pb.gz"], text=True)
    assert agent.interrupt() == 0 and agent.report().kinds == []


def test_a_wait_that_has_ended_lets_the_sentinel_start_afresh(watch, hangs):
    agent = watch("--budget", "0", "--hang-timeout", "200ms", "--sentinel-life", "4")

    def programs():
        return {line for path in Path(f"/proc/{agent.pid}/fdinfo").iterdir() if path.exists() for line in path.read_text().splitlines() if "prog_id" in line}
    first = programs()
    agent.launch(hangs, "slow_holder_that_stays")
    wait_until(lambda: agent.has_ended() or not programs() & first, "a new sentinel")
    assert agent.interrupt() == 0 and agent.report().kinds == []


def test_filters(lab, watch, heap_bugs):
    agent = watch("--only-name", "^wanted$", "--only-user", "root")
    targets = [lab.start_ready(*agent.enter, shutil.copy(heap_bugs(), lab.directory / name), "twice") for name in ("other", "wanted")]
    tracer = lab.start_tool("attach", "--cgroup", agent.cgroup, "--only-executable", "/other$")
    assert "tracing 1 process" in tracer.err.read_text() and tracer.interrupt() == 0
    wait_until(lambda: metric(agent.port, "watched_processes") == 1, "the agent to see it")
    for target in targets:
        target.send_line()
        target.wait()
    assert agent.await_finding("allocator-abort")["process"] == "wanted" and metric(agent.port, "findings_total") == 1


def test_three_agents_and_prometheus(lab, watch, heap_bugs):
    agents, port = [watch("--escalations", "0") for _ in range(3)], free_port()
    (lab.directory / "prometheus.yaml").write_text(yaml.dump({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"}, "rule_files": [str(ROOT / "deploy/alerts.yaml")],
        "scrape_configs": [{"job_name": "agents", "static_configs": [{"targets": [f"127.0.0.1:{agent.port}" for agent in agents]}]}]}))
    server = lab.start(PROMETHEUS / "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}")
    for agent in agents:
        agent.launch(heap_bugs(), "twice")
    fingerprint, = {agent.await_finding("allocator-abort")["fingerprint"] for agent in agents}
    server.await_text(server.err, "Server is ready")

    def query(expression):
        return json.loads(get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression})))["data"]["result"]

    wait_until(lambda: query("sum by (fingerprint) (heapwarden_findings_total) == 3"), "all three to be counted")
    wait_until(lambda: query(f'ALERTS{{alertstate="firing", fingerprint="{fingerprint}"}}'), "the alert")
    for panel in json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]:
        wait_until(lambda: query(panel["targets"][0]["expr"]), panel["title"])
    subprocess.run([PROMETHEUS / "promtool", "check", "metrics"], input=get(agents[0].port, "/metrics"), check=True)
    subprocess.run([PROMETHEUS / "promtool", "check", "rules", ROOT / "deploy/alerts.yaml"], check=True)
    assert json.loads(get(agents[0].port, "/findings"))["fingerprint"] == fingerprint
    assert [get(agents[0].port, "/healthz"), get(agents[0].port, "/nothing"), get(agents[0].port, "/metrics", method="DELETE")] == [b"ok\n", 404, 405]


def test_stacks_beyond_loopback_need_the_token(lab, new_cgroup):
    (lab.directory / "token").write_text("s3cret\r\n")
    client = f"""
import fcntl, http.client, socket, struct, subprocess, sys
with socket.socket() as handle:  # a second address, in a network namespace that has only lo
    fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))
    fcntl.ioctl(handle, 0x8916, struct.pack("16sHH4s16x", b"lo:1", socket.AF_INET, 0, socket.inet_aton("192.0.2.1")))
agent = subprocess.Popen(sys.argv[1:] + ["--listen", "192.0.2.1:9464", "--token-file", "token", "--cgroup", "{new_cgroup()[0]}"], stderr=subprocess.PIPE)
agent.stderr.readline()
for path, token in [("/metrics", ""), ("/findings", ""), ("/debug/pprof/heap", "s3cre"), ("/findings", "s3cret")]:
    connection = http.client.HTTPConnection("192.0.2.1", 9464)
    connection.request("GET", path, headers={{"Authorization": "Bearer " + token}})
    print(connection.getresponse().status)
agent.terminate()
"""
    run = lab.start("unshare", "-n", PYTHON, "-c", client, TOOL, "watch")
    assert run.wait() == 0 and run.out.read_text().split() == ["200", "401", "401", "200"]


def test_reload_keeps_the_old_settings_if_the_new_are_bad(lab, watch, heap_bugs):
    config = lab.directory / "agent.conf"
    config.write_text("\ufeff# settings\r\n\r\n  spool = one # why\r\nescalations=0\r\n")
    agent = watch("--config", config)
    for text, answer in [("spool = two\nbudget = lots\n", "agent.conf:2"), ("spool = /dev/null/x\n", "cannot use")]:
        config.write_text(text)
        os.kill(agent.pid, signal.SIGHUP)
        agent.await_text(agent.err, answer)
    wait_until(lambda: agent.err.read_text().count("old settings") == 2, "the old settings")
    agent.launch(heap_bugs(), "twice")
    agent.await_finding("allocator-abort")
    assert len(list(lab.directory.glob("one/*.json"))) == 1

    (lab.directory / "one/notes.txt").write_text("not the agent's")
    (lab.directory / "one/20000101T000000Z-leak-0123456789abcdef.hw").write_bytes(bytes(200000))
    config.write_text("spool = one\nspool-limit = 100K\n")
    os.kill(agent.pid, signal.SIGHUP)
    agent.await_text(agent.err, "reloaded")
    agent.launch(heap_bugs(), "interior")
    wait_until(lambda: len(agent.report().findings) == 2, "the second finding")
    assert sorted(path.suffix for path in (lab.directory / "one").iterdir()) == [".hw", ".hw", ".json", ".json", ".txt"]


def test_bad_settings(new_cgroup):
    scope = ["watch", "--cgroup", new_cgroup()[0]]
    assert_refused(tool(*scope, "--listen", "somewhere:80"), 2, "numeric")
    assert_refused(tool(*scope, "--budget", "200"), 2, "percentage")
    assert_refused(tool(*scope, "--only-user", "no-such-user"), 2, "no user")


def test_the_daemonset_sees_the_hosts_processes():
    assert yaml.safe_load((ROOT / "deploy/daemonset.yaml").read_text())["spec"]["template"]["spec"]["hostPID"]
