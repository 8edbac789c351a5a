"""The fleet agent, always on a cgroup of the test's own."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest
import yaml

from agents import free_port, get, metric
from harness import PYTHON, ROOT, TESTS, TOOL, Report, breakpoints_in, compile_program, passes_through, replay, tool, wait_until
from test_cases import build_case
from test_forks import spinning_search
from test_commands import assert_refused
from test_recordings import PPROF

PROMETHEUS = ROOT / "build/deps/prometheus/usr/bin"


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
    assert agent.launch("sh", "-c", "(kill -ABRT $$); exit 1").wait() == 134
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


@pytest.mark.parametrize("scenario", ["prepare_polls", "prepare_spins", "child_handler_spins"])
def test_a_fork_handler_that_never_sleeps_for_long(watch, hangs, scenario):
    agent = watch("--budget", "0", "--hang-timeout", "400ms")
    agent.launch(hangs, scenario)
    assert passes_through(agent.await_finding("fork-deadlock")["blocked"][0]["stack"], "_handler", "fork", scenario)


def test_a_child_that_spins_in_openmp(lab, watch):
    agent = watch("--budget", "0", "--hang-timeout", "400ms")
    agent.launch(spinning_search(lab), env={"GOMP_SPINCOUNT": "infinite"})
    assert "libgomp" in agent.await_finding("fork-deadlock")["library"]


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


# Another tracer's removal of probes would keep a window's breakpoints in place for longer.
@pytest.mark.alone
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
    seen, estimated = (subprocess.check_output([PPROF, "-top", "-symbolize=none", "-unit=B", f"-sample_index={name}", lab.directory / "heap.pb.gz"], text=True)
                       for name in ("alloc_space", "estimated_alloc_space"))
    assert "make" in seen and int(re.search(r"of (\d+)B total", estimated)[1]) > 2 * int(re.search(r"of (\d+)B total", seen)[1])
    assert agent.interrupt() == 0 and agent.report().kinds == []


def test_a_window_that_leaves_a_process_alone_says_so_once(watch, heap_bugs):
    agent = watch("--budget", "50%")
    agent.launch("qemu-x86_64", heap_bugs(), "works")
    wait_until(lambda: metric(agent.port, "windows_total") >= 2, "two windows")
    assert agent.interrupt() == 0 and agent.err.read_text().count("gets no probes") == 1
    assert sum("gets no probes" in text for text in agent.report().summary["blind_spots"]) == 1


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


def test_three_agents_and_prometheus(lab, watch, heap_bugs, hangs, small_cgroup):
    agents, port = [watch("--escalations", "0", "--growth-window", "4", "--hang-timeout", "200ms") for _ in range(2)], free_port()
    agents.append(watch("--escalations", "0", "--growth-window", "4", within=small_cgroup))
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

    def fires(name):
        wait_until(lambda: query(f'ALERTS{{alertstate="firing", alertname="Heapwarden{name}"}}'), name)

    assert not query('ALERTS{alertname!="HeapwardenFinding"}')
    for _ in range(2):
        agents[0].launch(heap_bugs(), "twice")
    agents[1].launch(hangs, "lock_order")
    agents[2].launch(PYTHON, "-c", "kept = [b'x' * (1 << 20) for _ in range(999)]").wait()
    agents[2].launch(PYTHON, "-c", "import time; kept = [(b'x' * (1 << 18), time.sleep(0.2)) for _ in range(999)]")
    for name in ("CrashLoop", "Hang", "OutOfMemory", "SteadyGrowth", "NearsLimit"):
        fires(name)
    for panel in json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]:
        wait_until(lambda: query(panel["targets"][0]["expr"]), panel["title"])
    subprocess.run([PROMETHEUS / "promtool", "check", "metrics"], input=get(agents[2].port, "/metrics"), check=True)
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


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_other_local_users_need_the_token_for_stacks(lab, new_cgroup, host):
    (lab.directory / "token").write_text("s3cret\n")
    client = f"""
import fcntl, http.client, os, socket, struct, subprocess, sys
with socket.socket() as handle:  # brings lo up
    fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))
agent = subprocess.Popen(sys.argv[1:] + ["--token-file", "token", "--cgroup", "{new_cgroup()[0]}"], stderr=subprocess.PIPE)
agent.stderr.readline()
for user, token in [(0, ""), (65534, ""), (65534, "s3cret")]:
    os.seteuid(user)
    for path in ["/metrics", "/healthz", "/findings", "/debug/pprof/heap", "/debug/pprof/growth"]:
        connection = http.client.HTTPConnection("{host}", 9464)
        connection.request("GET", path, headers={{"Authorization": "Bearer " + token}} if token else {{}})
        print(connection.getresponse().status, end=" ")
    print()
    os.seteuid(0)
agent.terminate()
"""
    run = lab.start("unshare", "-n", PYTHON, "-c", client, TOOL, "watch", "--listen", "[::1]:9464" if host == "::1" else "9464")
    assert run.wait() == 0, run.err.read_text()
    assert [line.split() for line in run.out.read_text().splitlines()] == [["200"] * 5, ["200"] * 2 + ["401"] * 3, ["200"] * 5]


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


def test_a_check_of_the_settings_starts_nothing(tmp_path):
    config = tmp_path / "agent.conf"
    for text, words in [("budget = lots", "percentage"), ("listen = here:80", "numeric"), ("suppressions = /none", "/none"),
                        ("otlp = collector:4318", "http or https"), ("webhook = file:///etc/passwd", "http or https")]:
        config.write_text(text)
        assert_refused(tool("watch", "--check", "--config", config), 2, words)
    assert tool("watch", "--check", "--listen", "9464", "--otlp", "http://127.0.0.1:9").returncode == 0


def test_the_operators_rules_are_the_plain_ones():
    _, rule = yaml.safe_load_all((ROOT / "deploy/monitoring.yaml").read_text())
    assert rule["spec"] == yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())


@pytest.mark.parametrize("name,kind", [("child_fills_its_pipe", "deadlock"), ("both_read_a_unix_socket", "deadlock"),
                                       ("locks_in_both_orders", "deadlock"), ("holder_of_a_shared_semaphore_is_killed", "possible-hang")])
def test_hangs_of_python_and_between_processes(watch, name, kind):
    agent = watch("--budget", "0", "--hang-timeout", "400ms")
    for idler in ("idle_pool", "idle_executors", "idle_asyncio_server", "idle_pipeline"):
        agent.launch(PYTHON, TESTS / "programs/python_hangs.py", idler)
    agent.launch(PYTHON, TESTS / "programs/python_hangs.py", name)
    agent.await_finding(kind)
    assert agent.interrupt() == 0 and agent.report().kinds == [kind]


def test_no_crash_is_lost_or_counted_twice_while_it_reopens(lab, watch, heap_bugs, hangs):
    agent = watch("--escalations", "0", "--hang-timeout", "100ms", "--sentinel-life", "700ms")
    agent.launch(hangs, "lock_order")
    agent.await_finding("deadlock")
    crashes = agent.launch("sh", "-c", f"for i in $(seq 60); do {heap_bugs()} twice </dev/null; sleep 0.05; done")
    while not crashes.has_ended():
        reloads = agent.err.read_text().count("reloaded")
        os.kill(agent.pid, signal.SIGHUP)
        wait_until(lambda: agent.err.read_text().count("reloaded") > reloads, "the reload")
        time.sleep(0.8)
    wait_until(lambda: metric(agent.port, "findings_total") >= 61, "every crash")
    assert sorted(json.loads(line)["count"] for line in get(agent.port, "/findings").splitlines()) == [1, 60]


def test_repeats_are_merged_beyond_the_hundredth_fingerprint(lab, watch):
    functions = range(105)
    (lab.directory / "many.c").write_text("#include <stdlib.h>\n" + "".join(
        f"__attribute__((noipa)) void bug{n}(void) {{ *(volatile int *){n} = 0; }}\n" for n in functions) +
        f"int main(int count, char **words) {{ (void (*[])(void)){{{', '.join(f'bug{n}' for n in functions)}}}[atoi(words[1])](); }}")
    program = compile_program(lab.directory / "many", lab.directory / "many.c")
    agent = watch("--spool", "spool")
    agent.launch("sh", "-c", f"for n in $(seq 0 104) $(seq 100 104); do {program} $n; sleep 0.02; done").wait()
    wait_until(lambda: metric(agent.port, "findings_total") == 110, "every crash")
    assert len(agent.report().findings) == len(list(lab.directory.glob("spool/*.json"))) == 105


@pytest.mark.parametrize("how", ["watch", "run"])
def test_an_abort_in_a_containers_first_process(lab, watch, heap_bugs, how):
    first = ["unshare", "-pf"]
    if how == "run":
        assert lab.trace("run", [*first, PYTHON, "-c", "import os; os.abort()"]).only("abort")["count"] == 1
        return
    agent = watch()
    agent.launch(*first, PYTHON, "-c", "import os; os.abort()").wait()
    agent.launch(*first, heap_bugs(), "twice", env={"RANK": "2"}).wait()
    finding = agent.await_finding("allocator-abort")
    assert "double free detected" in finding["allocator_message"] and (finding["signal"], finding["rank"]) == (signal.SIGABRT, "2")
    assert metric(agent.port, "findings_total") == 2 and agent.interrupt() == 0
    assert sorted(agent.report().kinds) == ["abort", "allocator-abort"]


def test_pod_and_host_names_from_inside_a_container(lab, new_cgroup, heap_bugs):
    """The node is a PID namespace with a /var/log of its own."""
    (scope, _), container, pod = new_cgroup(), "cd" * 32, "12345678-1234-1234-1234-123456789abc"
    inner = scope / f"pod{pod}" / container
    inner.mkdir(parents=True)
    script = f"""hostname node-7; mount -t tmpfs none /var/log; mkdir /var/log/containers
        touch /var/log/containers/train-0_research_worker-{container}.log
        unshare -mu sh -c 'hostname the-pod; umount /var/log; exec {TOOL} watch --cgroup {scope} --json found 2>log' &
        until grep -qs tracing log; do sleep 0.1; done
        sh -c 'echo 0 >{inner}/cgroup.procs; exec {heap_bugs()} twice' </dev/null
        until [ -s found ]; do sleep 0.1; done; kill $!; wait"""
    assert lab.start("unshare", "-mupf", "--mount-proc", "sh", "-c", script).wait() == 0
    finding = Report((lab.directory / "found").read_text()).only("allocator-abort")
    assert [finding[name] for name in ("host", "namespace", "pod_name", "container_name", "pod")] == ["node-7", "research", "train-0", "worker", pod]


def test_commands_find_a_container_by_its_id(lab, new_cgroup, heap_bugs):
    scope, name = new_cgroup()[0], secrets.token_hex(31)
    targets = []
    for ending in ("aa", "bb"):
        (scope / f"docker-{name}{ending}.scope").mkdir()
        targets.append(lab.start_ready("sh", "-c", f"echo 0 >{scope}/docker-{name}{ending}.scope/cgroup.procs; exec {heap_bugs()} twice"))
    for command, kind in [("memory", "memory"), ("inspect", "thread")]:
        assert {record["pid"] for record in Report(tool(command, "--json=-", "--container", f"containerd://{name}a").stdout).of_type(kind)} == {targets[0].pid}
    assert_refused(tool("memory", "--container", name), 2, "2 containers")
    assert_refused(tool("inspect", "--container", "my-job"), 2, "not the name")
    tracer = lab.start_tool("attach", "--container", f"{name}bb".upper())
    targets[1].send_line()
    assert tracer.wait() == 1 and tracer.report().only("double-free")["container"] == f"{name}bb"
