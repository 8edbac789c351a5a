"""Locks of multiprocessing, Rust and Abseil, busy threads, and waits for sockets and dead mounts.

With ALL_CASES=1 they run on each Python and with each start method."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, TESTS, TOOL, Report, installed_library, let_run, passes_through, replay, shared_program, threads_below, tool, wait_until
from test_python import FREE_THREADED, WITH_GIL, python  # noqa: F401

PROGRAM = TESTS / "programs/python_waits.py"
QUICKLY = ["--hang-timeout", "300ms"]
ALL_CASES = bool(os.environ.get("ALL_CASES"))
PYTHONS_WITH_GIL = WITH_GIL if ALL_CASES else ["system"]
PYTHONS = WITH_GIL + FREE_THREADED if ALL_CASES else ["system"]
METHODS = ["fork", "spawn", "forkserver"] if ALL_CASES else ["fork"]
ACQUIRED = [("acquired_in_both_orders_beside_a_sharer", "possible-hang", 2), ("join_under_a_global_lock", "deadlock", 1),
            ("acquired_in_both_orders", "deadlock", 2), ("rlocks_acquired_in_both_orders", "deadlock", 2)]
ABSEIL = "-std=c++17 -labsl_synchronization"


def line_with(comment):
    return next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith(f"# {comment}"))


def own_lines(thread):
    return [frame["line"] for frame in thread["stack"] if frame.get("file") == str(PROGRAM)]


def start(lab, *argv):
    target = lab.start_ready(*argv)
    target.send_line()
    let_run(target.pid, 0.3)
    return target


def inspect(lab, target, *options):
    """The report, whose threads and findings a replay has too."""
    recording = lab.directory / "trace.hw"
    result = tool("inspect", "--json", "-", "--record", recording, *QUICKLY, *options, target.pid)
    report, replayed = Report(result.stdout), replay(recording)
    assert report.summary and report.of_type("thread") == replayed.of_type("thread")
    assert [(finding["message"], finding["chain"]) for finding in report.findings] == [
        (finding["message"], finding["chain"]) for finding in replayed.findings]
    return report


def await_stillness(target, processes=1):
    """Until it has so many processes, and no main thread among them runs during a short while."""
    def switches():
        mains = [thread for thread in threads_below(target.pid) if f"Tgid:\t{thread.name}\n" in (thread / "status").read_text()]
        return [re.search(r"State:\t(\w)", status)[1] == "S" and status[status.index("voluntary_ctxt"):]
                for status in ((thread / "status").read_text() for thread in mains[1:] or mains)], len(mains)

    def is_still():
        before = switches()
        let_run(target.pid, 0.2)
        return before == switches() and all(before[0]) and before[1] >= processes

    wait_until(is_still, "the target to stand still")


def inspect_workers(lab, interpreter, name, method, workers=2):
    target = start(lab, interpreter, PROGRAM, name, method)
    await_stillness(target, 1 + workers + ["fork", "spawn", "forkserver"].index(method))
    return inspect(lab, target)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("python", PYTHONS, indirect=True)
def test_two_multiprocessing_locks_in_both_orders(lab, python, method):  # noqa: F811
    finding = inspect_workers(lab, python, "locks_in_both_orders", method).only("deadlock")
    one, other = finding["blocked"]
    assert (one["owner"], other["owner"]) == (other["tid"], one["tid"])
    assert own_lines(one)[0] == own_lines(other)[0] == line_with("takes the second lock")


@pytest.mark.parametrize("name,kind,workers", ACQUIRED if ALL_CASES else ACQUIRED[:2])
@pytest.mark.parametrize("python", PYTHONS, indirect=True)
def test_an_acquired_lock_is_proof_only_if_nobody_else_could_release_it(lab, python, name, kind, workers):  # noqa: F811
    finding = inspect_workers(lab, python, name, "fork", workers).only(kind)
    assert "multiprocessing lock held by" in " ".join(finding["chain"])


@pytest.mark.parametrize("python,method", [(version, method) for version in PYTHONS for method in METHODS]
                         if ALL_CASES else [("system", "forkserver")], indirect=["python"])
def test_a_join_before_the_queue_is_read(lab, python, method):  # noqa: F811
    finding = inspect_workers(lab, python, "join_before_the_queue_is_read", method, 3).only("deadlock")
    assert any(line_with("joins before it reads") in own_lines(thread) for thread in finding["blocked"])
    assert "full pipe" in " ".join(finding["chain"])


def test_the_parent_heads_a_cycle_even_if_its_workers_have_lower_pids():
    """The pids are those of a namespace of our own, which ends with the tracer."""
    choose_pids = "echo {} >/proc/sys/kernel/ns_last_pid; exec "
    job = choose_pids.format(100) + f"{PYTHON} {PROGRAM} join_before_the_queue_is_read fork"
    tracer = choose_pids.format(5000) + shlex.join([TOOL, "run", "--light", "--json", "-", "--hang-timeout", "1s", "--duration", "8s", "--",
                                                    "timeout", "9", "sh", "-c", job])
    output = subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", tracer], input="\n", capture_output=True, text=True).stdout
    finding = Report("\n".join(line for line in output.splitlines() if line.startswith("{"))).only("deadlock")
    assert line_with("joins before it reads") in own_lines(finding["blocked"][0])


@pytest.mark.parametrize("python", PYTHONS, indirect=True)
def test_a_gate_a_slow_holder_and_a_full_queue_are_no_hang(lab, python):  # noqa: F811
    report = inspect_workers(lab, python, "idle_locks", "fork", 5)
    waits = [thread["waits_for"] for thread in report.of_type("thread")]
    assert (report.kinds, waits.count("multiprocessing-lock"), waits.count("semaphore")) == ([], 2, 1)


def waits_of(report):
    return sorted(thread["waits_for"] for thread in report.of_type("thread"))


def test_locks_of_rust(lab):
    subprocess.run(["/usr/bin/rustc", "-g", "-O", TESTS / "programs/rust_locks.rs"], cwd=lab.directory, check=True)
    hung, slow = start(lab, "./rust_locks"), start(lab, "./rust_locks", "slow")
    await_stillness(hung)
    report = inspect(lab, hung)
    assert waits_of(report) == ["condition", "join", "rust-mutex", "rust-rwlock"]
    chain = " ".join(report.only("deadlock")["chain"])
    assert re.search(r"revalue.*?Rust Mutex \(`\S*ACCOUNTS", chain) and re.search(r"transfer.*?Rust RwLock \(`\S*RATES", chain)
    report = inspect(lab, slow)
    assert "rust-mutex" in waits_of(report) and report.kinds == []


def test_locks_of_abseil(lab):
    program = shared_program("other_locks.cc", ABSEIL)
    hung, idle = start(lab, program, "both_orders"), start(lab, program, "idle")
    report = inspect(lab, hung)
    assert waits_of(report) == ["absl-mutex", "absl-mutex", "condition", "condition"]
    chain = report.only("deadlock")["chain"]
    assert any("Transfer" in line and "absl::Mutex (`rates`)" in line for line in chain)
    assert any("Revalue" in line and "absl::Mutex (`accounts`)" in line for line in chain)
    report = inspect(lab, idle)
    assert (waits_of(report), report.kinds) == (["condition", "condition"], [])


def test_all_threads_on_one_unknown_lock(lab):
    finding = inspect(lab, start(lab, shared_program("other_locks.cc", ABSEIL), "own_lock")).only("possible-hang")
    assert passes_through(finding["blocked"][0]["stack"], "TakeOwnLock")


@pytest.mark.parametrize("name,comment,how", [("backtrack", "backtracks", "inspect"), ("backtrack", "backtracks", "run"),
                                              ("sleep_with_the_gil", "sleeps with the lock", "inspect")])
@pytest.mark.parametrize("python", PYTHONS_WITH_GIL, indirect=True)
def test_one_call_starves_the_others_of_the_gil(lab, python, name, comment, how):  # noqa: F811
    recording = lab.directory / "trace.hw"
    options = [*QUICKLY, "--record", recording, *(["--light"] if how == "run" else [])]
    finding = lab.trace_hang(how, [python, PROGRAM, name], "possible-hang", options).only("possible-hang")
    holder, waiter = finding["blocked"]
    assert own_lines(holder)[0] == line_with(comment) and holder["gil_held"] >= 0.3
    assert waiter["waits_for"] == "gil" and passes_through(waiter["stack"], "heartbeat")
    assert replay(recording).only("possible-hang")["message"] == finding["message"]


@pytest.mark.parametrize("python", PYTHONS, indirect=True)
def test_a_busy_thread_is_shown_where_it_stays(lab, python):  # noqa: F811
    report = inspect(lab, start(lab, python, PROGRAM, "count_alone"), "--hang-timeout", "5s")
    busy = report.of_type("thread")[0]
    assert 0 < busy["processor_percent"] <= 100 and busy["places"][0]["line"] == line_with("counts")
    assert own_lines(busy)[0] == line_with("counts") and report.kinds == []


@pytest.mark.parametrize("name", ["multiply", "count_in_two_threads"])
def test_honest_work_is_no_finding(lab, name):
    target = start(lab, PYTHON, PROGRAM, name)
    if name == "multiply":
        target.await_text(target.out, "multiplying")
    tracer = lab.start_tool("attach", "--light", *QUICKLY, "--duration", "1.2s", target.pid)
    assert (tracer.wait(), tracer.whole_report().kinds) == (0, [])
    report = inspect(lab, target, "--hang-timeout", "2s")
    assert report.kinds == [] and any("places" in thread for thread in report.of_type("thread"))


def test_sockets_have_their_addresses_and_queues(lab):
    target = start(lab, PYTHON, PROGRAM, "sockets", lab.directory)
    target.await_text(target.out, "ports")
    let_run(target.pid, 0.5)
    server, writer, reader = (f"127.0.0.1:{port}" for port in target.out.read_text().split()[2:])
    threads = [thread for thread in inspect(lab, target).of_type("thread") if "sockets" in thread]
    by_address = {thread["sockets"][0].get("local"): {**thread, **thread["sockets"][0]} for thread in threads}
    assert by_address[server]["state"] == "listening"
    assert by_address[writer]["peer"] == server and by_address[writer]["unsent"] > 0
    assert f"tcp {writer} to {server}, " in by_address[writer]["message"]
    assert (by_address[reader]["peer"], by_address[reader]["unread"], by_address[reader]["unsent"]) == (server, 0, 0)
    assert (by_address[None]["peer"], by_address[None]["unsent"]) == (f"{lab.directory}/socket", len("unheard"))


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="needs FUSE")
def test_a_dead_mount_is_named_and_does_not_hold_us_up(lab):
    """The outer server takes each request and then waits for the inner one. Not even SIGKILL ends such a wait."""
    files, inner, outer, link = (lab.directory / name for name in ("files", "inner", "the share", "link"))
    for directory in (files, inner, outer):
        directory.mkdir()
    link.symlink_to(outer)
    shutil.copy(PROGRAM, files)
    shutil.copy(installed_library("libanl.so.1"), files / "library.so")
    for name in ("data", "pages"):
        (files / name).write_bytes(bytes(8192))
    keeper = lab.start_ready("unshare", "--mount", "sh", "-c", "echo ready; exec cat")
    enter = ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"]
    servers = []
    for source, point in ((files, inner), (inner, outer)):
        servers.append(lab.start(*enter, "bindfs", "-f", "--multithreaded", source, point))
        wait_until(lambda: Path(f"/proc/{keeper.pid}/mountinfo").read_text().count(f" {lab.directory}/") == 2 * len(servers), "the mount")
    target = start(lab, *enter, PYTHON, outer / PROGRAM.name, "files", outer, link)
    target.await_text(target.out, "opened")
    os.kill(servers[0].pid, signal.SIGSTOP)
    try:
        target.send_line()
        wait_until(lambda: len(list(threads_below(target.pid))) == 3, "its threads")
        let_run(target.pid, 0.3)
        threads = inspect(lab, target).of_type("thread")
        text = tool("inspect", target.pid)
    finally:
        os.kill(servers[0].pid, signal.SIGCONT)
    assert [thread["path"] for thread in threads] == [f"{outer}/{name}" for name in ("data", "missing", "pages")]
    assert all(thread["mount"]["point"] == str(outer) and thread["mount"]["unresponsive"] for thread in threads)
    assert (threads[0]["system_call"], threads[2]["waits_for"], threads[2]["uninterruptible"]) == ("read", "page", True)
    assert f"read of {outer}/data, on the mount {outer} (fuse" in text.stdout
    assert "lies on a mount that does not answer" in text.stdout + text.stderr
