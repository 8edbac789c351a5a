"""Hangs on Python's locks and between processes, and what `inspect` shows of waits that are no hang."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import AS_NOBODY, PYTHON, ROOT, TESTS, Report, from_conda, let_run, replay, tool, wait_until
from test_python import FREE_THREADED, WITH_GIL, python  # noqa: F401

PROGRAM = TESTS / "programs/python_hangs.py"
TIMEOUT = 0.4
QUICKLY = ["--hang-timeout", f"{TIMEOUT}s"]


def line_with(comment):
    return next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith(f"# {comment}"))


def own_lines(stack):
    return [frame["line"] for frame in stack if frame.get("file") == str(PROGRAM)]


def hang(lab, name, kind, how="inspect", interpreter=PYTHON):
    """The one finding, which a replay has too."""
    recording = [] if how == "inspect" else ["--record", lab.directory / "trace.hw"]
    report = lab.trace_hang(how, [interpreter, PROGRAM, name], kind, [*QUICKLY, *recording])
    if recording:
        assert replay(recording[1]).only(kind)["chain"] == report.only(kind)["chain"]
    return report.only(kind)


def holder_of(lab):
    return int(re.search(r"holder (\d+)", lab.processes[0].out.read_text())[1])


@pytest.mark.parametrize("python", WITH_GIL[1:] + FREE_THREADED, indirect=True)
def test_locks_of_each_version(lab, python):  # noqa: F811
    cases = {"locks_in_both_orders": "takes the second lock", "rlocks_in_both_orders": "takes the second lock",
             "lock_taken_twice": "takes it again", "join_under_lock": "joins under the lock",
             "logging_under_lock": "logs under the lock", "import_joins_its_importer": "imports",
             "buffered_file_under_lock": "writes under the lock", "idle_waits": None, "idle_behind_a_busy_holder": None}
    targets = {name: lab.start_ready(python, PROGRAM, name) for name in cases}
    for target in targets.values():
        target.send_line()
    with ThreadPoolExecutor(len(targets)) as pool:
        list(pool.map(lambda target: let_run(target.pid, 1), targets.values()))
    for name, comment in cases.items():
        report = Report(tool("inspect", "--json", "-", "--hang-timeout", "100ms", targets[name].pid).stdout)
        assert report.of_type("thread") and report.kinds == (["deadlock"] if comment else []), name
        if comment:
            assert any(line_with(comment) in own_lines(thread["stack"]) for thread in report.findings[0]["blocked"]), name
            assert "heartbeat" not in " ".join(report.findings[0]["chain"])


@pytest.mark.parametrize("python", ["3.9", "system", "3.13", "3.14t"], indirect=True)
@pytest.mark.parametrize("name", ["lock_across_fork", "rlock_across_fork"])
def test_the_holder_at_a_fork_is_named_and_no_bystander(lab, name, python):  # noqa: F811
    finding = hang(lab, name, "fork-deadlock", "run", python)
    assert re.findall(r"[Tt]hread (\d+)", " ".join(finding["chain"][1:]))[0] == str(holder_of(lab))
    assert own_lines(finding["blocked"][0]["stack"])[0] == line_with("waits in the child")
    assert "pool" not in finding["message"] + " ".join(finding["chain"])


def test_a_holder_that_left_no_trace_is_one_of_the_candidates(lab):
    _, tracer = lab.begin("run", [PYTHON, PROGRAM, "acquired_lock_across_fork"], QUICKLY)
    wait_until(lambda: tracer.report().kinds or tracer.has_ended(), "a finding")
    (finding,) = tracer.report().findings
    assert "not certain" in finding["chain"][0] and f"the parent's thread {holder_of(lab)}" in finding["chain"][0]


def test_a_core_shows_the_same_deadlock(lab):
    live = hang(lab, "locks_in_both_orders", "deadlock")
    pid = lab.processes[0].pid
    subprocess.run(["gcore", "-o", lab.directory / "core", str(pid)], check=True, capture_output=True)
    report = Report(tool("inspect", "--json", "-", "--core", lab.directory / f"core.{pid}").stdout)
    assert report.only("deadlock")["chain"] == live["chain"]
    assert len(report.of_type("thread")) == 3


@pytest.mark.parametrize("name,words,how", [
    ("child_fills_its_pipe", "waits to write to a full pipe", "run"),
    ("both_read_a_unix_socket", "socket", "attach"),
    ("both_read_a_loopback_socket", "socket", "inspect"),
    ("child_has_cancelled_its_alarm", "waits to read from a pipe", "inspect"),
    ("parent_polls", "any of its descriptors", "inspect"),
    ("parent_epolls", "any of its descriptors", "inspect"),
    ("parent_selects", "any of its descriptors", "inspect"),
    ("parent_polls_a_pidfd", "waits to read from a pipe", "inspect"),
    ("child_wants_the_flock", "lock on a file", "inspect"),
    ("child_wants_the_record_lock", "lock on a file", "inspect")])
def test_a_cycle_of_processes(lab, name, words, how):
    finding = hang(lab, name, "deadlock", how)
    assert len({thread["pid"] for thread in finding["blocked"]}) == 2
    assert words in " ".join(finding["chain"])


def test_a_cycle_that_an_alarm_will_end_is_not_proved(lab):
    assert "alarm" in hang(lab, "child_reads_until_an_alarm", "possible-hang")["message"]


def test_a_shared_mutex_whose_holder_has_died(lab):
    assert "which has ended" in hang(lab, "holder_of_a_shared_mutex_dies", "deadlock")["chain"][0]


@pytest.mark.parametrize("how", ["run", "inspect"])
def test_a_shared_semaphore_after_a_child_was_killed(lab, how):
    finding = hang(lab, "holder_of_a_shared_semaphore_is_killed", "possible-hang", how)
    assert "killed by SIGKILL" in finding["message"] and "semaphore" in finding["chain"][0]


def assert_idle(lab, pid):
    """Under both commands, for more than three timeouts."""
    tracer = lab.start_tool("attach", *QUICKLY, "--duration", f"{4 * TIMEOUT}s", pid)
    assert (tracer.wait(), tracer.report().kinds) == (0, [])
    result = tool("inspect", *QUICKLY, pid)
    assert result.returncode == 0 and not re.search("ERROR|WARNING|no hang", result.stdout), result.stdout
    return result.stdout


@pytest.mark.parametrize("name", ["idle_pool", "idle_pool_with_a_slow_task", "idle_executors", "idle_asyncio_server", "idle_pipeline",
                                  "idle_with_a_timeout"])
def test_idle_programs(lab, name):
    target = lab.start_ready(PYTHON, PROGRAM, name)
    target.send_line()
    let_run(target.pid, 0.5)
    assert_idle(lab, target.pid)
    assert not target.has_ended()


def test_idle_nginx(lab):
    (lab.directory / "nginx.conf").write_text(
        f"daemon off; worker_processes 2; pid nginx.pid; error_log stderr notice; events {{}}\n"
        f"http {{ access_log off; {''.join(f'{n}_temp_path temp;' for n in ('client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'))}\n"
        f"server {{ listen unix:{lab.directory}/socket; }} }}")
    server = lab.start(ROOT / "build/deps/nginx/usr/sbin/nginx", "-e", "stderr", "-p", lab.directory, "-c", "nginx.conf")
    server.await_text(server.err, "start worker process ")
    assert "2 processes" in assert_idle(lab, server.pid)


def test_idle_postgres(lab, open_directory):
    programs = from_conda("postgres") / "bin"
    # Postgres refuses to run as root, yet must read its files, and the checkout may lie in a private directory.
    as_reader = [*AS_NOBODY, "--securebits=+no_setuid_fixup", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    subprocess.run([*as_reader, programs / "initdb", "--no-sync", open_directory / "data"], check=True, capture_output=True)
    server = lab.start(*as_reader, programs / "postgres", "-D", open_directory / "data", "-k", open_directory, "-h", "")
    server.await_text(server.err, "ready to accept connections")
    client = lab.start(programs / "psql", "-h", open_directory, "-U", "nobody", "-Atc", "select 'ready'", "-f", "-", "postgres")
    client.await_text(client.out, "ready")
    assert_idle(lab, server.pid)
    client.kill()
    assert server.interrupt() == 0


def test_the_one_that_differs_comes_first(lab):
    report = lab.trace_hang("inspect", [PYTHON, PROGRAM, "one_worker_differs"], None)
    threads = report.of_type("thread")
    assert sorted(own_lines(thread["stack"])[0] for thread in threads if "sleeps" in thread["message"]) == \
        [line_with("differs"), *4 * [line_with("is like the others")]]
    odd, alike = (report.text.index(f"python_hangs.py:{line_with(comment)}") for comment in ("differs", "is like the others"))
    assert odd < report.text.index("4 processes") < alike
    assert report.text.count(f"python_hangs.py:{line_with('is like the others')}") == 1
    assert report.tool_status == 0 and "does not rule out a hang" in report.text
