"""Distributed jobs, and what serves them: names for PIDs, recordings on stdout, and verdicts that come first."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, TESTS, TOOL, Report, let_run, on_terminal, replay, tool, wait_until

JOB = TESTS / "programs/job"
QUICKLY = ["--hang-timeout", "300ms"]


def start_host(lab, size, first, *roles):
    """The script has a name of its own, so that no other test's processes go by it."""
    script = lab.directory / f"job{os.getpid()}_{first}.py"
    shutil.copy(JOB / "ranks.py", script)
    host = lab.start_ready(PYTHON, script, size, first, *roles, env={"PYTHONPATH": str(JOB / "site-packages")})
    let_run(host.pid, 0.5)
    host.script = script.name
    return host


def first_lines(text):
    return "\n".join([line for line in text.splitlines() if line][:3])


def record(lab, *arguments):
    """Through a pipe, as over ssh."""
    result = subprocess.run([TOOL, "inspect", "--record", "-", *QUICKLY, *map(str, arguments)], capture_output=True, check=True)
    path = lab.directory / f"host{len(list(lab.directory.glob('*.hw')))}.hw"
    path.write_bytes(result.stdout)
    return path, result.stderr.decode()


def test_a_stuck_loader_is_named_on_its_host_and_among_all(lab):
    hosts = [start_host(lab, 5, 0, "reduce", "reduce", "reduce"), start_host(lab, 5, 3, "load_batch", "reduce")]
    (healthy, healthy_text), (guilty, guilty_text) = [record(lab, host.script) for host in hosts]
    assert "ranks 3 and 4 of 5 are missing; the other 3 wait in all_reduce" in first_lines(healthy_text)
    assert replay(healthy).findings == []
    assert "is in load_batch at" in first_lines(guilty_text) and f"{hosts[1].script}, rank 3" in guilty_text

    report = replay(healthy, guilty)
    name, host = hosts[1].script, os.uname().nodename
    assert report.only("possible-hang")["message"] == (f"rank 3, on {host}, is in load_batch at {name}:27, with a worker in read_row at {name}:21; "
                                                       f"rank 4, on {host}, waits in all_reduce at {name}:13; the other 3 wait in all_reduce at "
                                                       f"{hosts[0].script}:13")
    assert [group["ranks"] for group in report.of_type("job")[0]["groups"]] == [[3], [4], [0, 1, 2]]
    assert report.findings[0]["message"] in first_lines(tool("report", healthy, guilty).stdout)


def test_ranks_in_different_collectives(lab):
    host = start_host(lab, 3, 0, "reduce", "synchronize", "reduce")
    result = tool("inspect", *QUICKLY, host.pid)
    assert f"waits in barrier at {host.script}:17; the other 2 wait in all_reduce" in first_lines(result.stdout)
    assert "possible-hang: rank 1," in first_lines(result.stdout) and "still being sought" in result.stderr


@pytest.mark.parametrize("role", ["validate", "download"])
def test_a_rank_that_works_is_not_accused(lab, role):
    host = start_host(lab, 2, 0, "reduce", role)
    report = Report(tool("inspect", "--hang-timeout", "1s", "--json", "-", host.pid).stdout)
    job, = report.of_type("job")
    assert report.findings == [] and f"is in {role}" in job["message"] and "may only be slow" in job["hint"]


def test_a_dead_rank_whose_child_lives_on(lab):
    host = start_host(lab, 3, 0, "reduce", "reduce", "die")
    dead = host.out.read_text().split()[-1]
    wait_until(lambda: " Z " in Path(f"/proc/{dead}/stat").read_text(), "the rank's death")
    host.popen.kill()
    host.wait()
    finding = replay(record(lab, host.script)[0]).only("possible-hang")
    assert finding["message"].startswith("rank 2,") and "has died; the other 2 wait in all_reduce" in finding["message"]


def test_a_name_must_mean_one_process_or_one_job(lab):
    script = lab.directory / f"idle{os.getpid()}.py"
    script.write_text("print('ready', flush=True)\ninput()\n")
    assert "no running program or script has that name" in tool("doctor", script.name).stderr
    first = lab.start_ready(PYTHON, "-u", script)
    assert f"{first.pid} {script.name}, 1 thread" in tool("inspect", "--duration", "100ms", script.name).stdout
    assert [memory["pid"] for memory in Report(tool("memory", "--quick", "--json", "-", script).stdout).of_type("memory")] == [first.pid]
    second = lab.start_ready(PYTHON, script)
    for command in ("inspect", "attach", "memory", "doctor"):
        result = tool(command, script.name)
        assert result.returncode == 2 and result.stdout == ""
        assert all(f" {process.pid} {PYTHON} " in result.stderr for process in (first, second))


def test_a_recording_has_stdout_to_itself(lab):
    pid = lab.start("sleep", "1000").pid
    assert "binary data to the terminal" in on_terminal("inspect", "--record", "-", pid)
    assert "needs stdout to itself" in tool("inspect", "--record", "-", "--json", "-", pid).stderr
    assert "mixed with the command's output" in tool("run", "--record", "-", "--", "true").stderr


CALLS_ITSELF = """
import os, socket, sys
server = socket.create_server(("192.0.2.1", 0))
def ask():
    socket.create_connection(server.getsockname()).recv(1)
client = os.fork()
if not client:
    ask()
connection = server.accept()
print("ready", client, flush=True)
sys.stdin.read()
"""


def test_the_ends_of_a_connection_are_matched_across_recordings(lab):
    (lab.directory / "calls.py").write_text(CALLS_ITSELF)
    server = lab.start_ready("unshare", "--net", "sh", "-c", f"ip link set lo up && ip address add 192.0.2.1 dev lo && exec {PYTHON} calls.py")
    client = int(server.out.read_text().split()[1])
    let_run(server.pid, 0.2)
    of_client, of_server = (record(lab, pid)[0] for pid in (client, server.pid))
    assert replay(of_client).of_type("connection") == []
    wait = replay(of_client, of_server).of_type("connection")[0]
    assert (wait["pid"], wait["origin"]["function"], wait["peer"]["pid"]) == (client, "ask", server.pid)
    assert f"which is calls.py, process {server.pid}" in tool("report", of_client, of_server).stdout
