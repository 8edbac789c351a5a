"""asyncio's tasks, thread pools, and Python's thread names and locals. `make test-modes` tries every Python."""

import json
import os
import subprocess

import pytest

from harness import PYTHON, TESTS, Report, from_conda, functions, let_run, passes_through, replay, tool, wait_until
from test_cases import without_count
from test_python import FREE_THREADED, WITH_GIL

TIMEOUT = 0.5
OPTIONS = ["--hang-timeout", TIMEOUT]
IS_FULL = "ALL_CASES" in os.environ
PYTHONS = WITH_GIL + FREE_THREADED
RUNTIMES = [*PYTHONS, "uvloop", "python-tasks"]


def some(name, every, *chosen):
    return pytest.mark.parametrize(name, every if IS_FULL else chosen)


def command(runtime, program, scenario):
    python = from_conda(f"python{runtime}") / "bin/python" if runtime[0].isdigit() else PYTHON
    return [python, TESTS / "programs" / program, scenario, runtime]


def start(lab, runtime, scenario, program="asyncio_tasks.py"):
    target = lab.start_ready(*command(runtime, program, scenario))
    target.send_line()
    target.await_text(target.out, "set:")
    let_run(target.pid, 0.3)
    return target


def inspect(lab, *arguments):
    result = tool("inspect", *OPTIONS, "--json", lab.directory / "report.jsonl", *arguments)
    report = Report((lab.directory / "report.jsonl").read_text())
    assert report.summary
    report.text, report.tool_status = result.stdout, result.returncode
    return report


def inspect_and_replay(lab, target, *options):
    report = inspect(lab, "--record", lab.directory / "trace.hw", *options, target.pid)
    replayed = replay(lab.directory / "trace.hw")
    assert without_count(replayed.findings) == without_count(report.findings)
    assert replayed.of_type("task") == report.of_type("task") and replayed.of_type("thread") == report.of_type("thread")
    return report


def dump_core(lab, target):
    subprocess.run(["gdb", "-batch", "-nx", "--readnever", "-p", str(target.pid), "-ex", f"gcore {lab.directory}/core"],
                   check=True, capture_output=True)
    return lab.directory / "core"


@some("runtime", RUNTIMES, "3.9", "3.14t", "uvloop")
def test_every_task_is_listed_with_its_wait(lab, runtime):
    target = start(lab, runtime, "every_wait")
    report = inspect_and_replay(lab, target)
    assert sorted(task["name"] for task in report.of_type("task")) == sorted(json.loads(target.out.read_text().split("set:")[1]))
    tasks = {task["name"]: task for task in report.of_type("task")}
    assert {name: task["waits_for"] for name, task in tasks.items()} == {
        name: "future" if name.startswith("Task-") else name.split()[0] for name in tasks}
    assert {task["tid"] for task in tasks.values()} == {target.pid}

    assert tasks["asyncio-lock"]["waits_on"] == tasks["task one"]["waits_on"] == ["future holder"]
    assert sorted(tasks["asyncio-semaphore"]["waits_on"]) == ["future first permit", "future second permit"]
    assert sorted(tasks["task gather"]["waits_on"]) == sorted(tasks["task any"]["waits_on"]) == ["future holder", "timer in a generator"]
    assert {name for name, task in tasks.items() if task.get("timed")} == {"task timed", "future under a timeout"}
    assert functions(tasks["timer in a generator"]["stack"]) == ["sleep", "rows", "iterate"]
    source = (TESTS / "programs/asyncio_tasks.py").read_text().splitlines()
    assert [source[frame["line"] - 1].strip() for frame in tasks["timer in a generator"]["stack"][1:]] == [
        "await asyncio.sleep(3600)", "async for _ in rows():"]
    assert runtime == "uvloop" or tasks["socket stream"]["peer"].startswith("127.0.0.1:")
    assert "100 tasks (Task-" in report.text and "waits for an asyncio lock held by future holder" in report.text
    assert report.findings == [] and "locals" not in tasks["future holder"]


@some("runtime", RUNTIMES, "3.14")
def test_each_task_has_the_thread_of_its_loop(lab, runtime):
    report = inspect(lab, start(lab, runtime, "several_loops").pid)
    threads = {thread["tid"]: thread.get("name") for thread in report.of_type("thread")}
    assert {task["name"]: threads.get(task.get("tid")) for task in report.of_type("task")} == {
        "future main": "MainThread", "in the background": "background", "abandoned": None}
    assert "in a loop that no thread is running" in report.text and report.findings == []


def check_cycles(report, runtime):
    """The tasks that a scenario has not named are children of gather() or of a group."""
    found = sorted(sorted({task["name"].split()[0].split("-")[0] for task in finding["blocked"]}) for finding in report.findings)
    expected = [["backward", "behind", "forward"], ["reenter"], ["partner"], ["Task", "gatherer"], ["crawler"], ["transaction"], ["transfer"]]
    assert found == sorted(expected + [["Task", "group"]] * (runtime not in ("3.9", "3.10"))), report.text
    assert set(report.kinds) == {"possible-hang"}
    assert 'Task "forward", in take_both, waits for an asyncio lock held by backward.' in report.text
    assert "whose holder is not certain: it may be transfer 1" in report.text


@some("runtime", RUNTIMES, "3.10", "3.15")
def test_tasks_that_wait_for_each_other(lab, runtime):
    check_cycles(inspect_and_replay(lab, start(lab, runtime, "cycles")), runtime)


@some("runtime", RUNTIMES, "system")
def test_a_core_shows_tasks_and_their_cycles(lab, runtime):
    target = start(lab, runtime, "cycles")
    report = inspect(lab, "--locals", "--core", dump_core(lab, target))
    check_cycles(report, runtime)
    assert sorted(task["name"] for task in report.of_type("task")) == sorted(json.loads(target.out.read_text().split("set:")[1]))
    partner, = (task for task in report.of_type("task") if task["name"] == "partner 1")
    assert partner["locals"][0]["variables"] == {"index": "1", "tasks": "<list of 2>"}


@some("runtime", RUNTIMES, "system")
@some("how,options", [("run", []), ("run", ["--light"]), ("attach", [])], ("attach", ["--light"]))
def test_a_tracer_reports_each_cycle_once(lab, runtime, how, options):
    _, tracer = lab.begin(how, command(runtime, "asyncio_tasks.py", "cycles"), [*OPTIONS, *options])
    wait_until(lambda: len(tracer.report().findings) >= (7 if runtime in ("3.9", "3.10") else 8), "the cycles")
    let_run(tracer.pid, TIMEOUT)
    tracer.interrupt()
    report = tracer.whole_report()
    report.text = (tracer.err if how == "run" else tracer.out).read_text()
    check_cycles(report, runtime)
    assert {entry["count"] for entry in report.summary["counts"]} == {1}


@some("runtime", RUNTIMES, "3.12", "uvloop")
def test_a_task_that_blocks_its_loop(lab, runtime):
    report = inspect_and_replay(lab, start(lab, runtime, "blocked_task"))
    finding = report.only("possible-hang")
    assert passes_through(finding["stack"], "fetch_report", "handle_request")
    assert "has blocked an event loop" in finding["message"] and "2 other tasks cannot run" in finding["message"]
    assert 'task "request"' in finding["chain"][0]
    running, = (task for task in report.of_type("task") if task["waits_for"] == "nothing")
    assert running["name"] == "request" and functions(running["stack"])[-2:] == ["fetch_report", "handle_request"]


@some("runtime", RUNTIMES, "uvloop")
@some("how", ["inspect", "run", "attach"], "run")
def test_a_callback_that_computes_without_end(lab, runtime, how):
    report = lab.trace_hang(how, command(runtime, "asyncio_tasks.py", "blocked_callback"), "possible-hang", OPTIONS)
    assert report.only("possible-hang")["origin"]["function"] == "spin"


@some("runtime,scenario", [(runtime, scenario) for runtime in RUNTIMES for scenario in ("idle_server", "loaded_server", "one_thing_at_a_time")],
      ("system", "idle_server"), ("3.13", "loaded_server"))
def test_a_correct_program_has_no_finding_in_three_timeouts(lab, runtime, scenario):
    target = start(lab, runtime, scenario)
    # On a busy machine a short callback can last for half a second.
    timeout = 4 * TIMEOUT if scenario == "loaded_server" else TIMEOUT
    tracer = lab.start_tool("attach", "--light", "--hang-timeout", timeout, target.pid)
    report = inspect(lab, "--hang-timeout", timeout, target.pid)
    let_run(tracer.pid, 3 * timeout)
    tracer.interrupt()
    assert report.of_type("task") and {task["pid"] for task in report.of_type("task")} == {target.pid}
    assert report.findings == [] and tracer.whole_report().findings == [], report.text


@some("runtime", PYTHONS, "system", "3.14")
def test_tasks_that_wait_for_their_own_full_pool(lab, runtime):
    report = inspect_and_replay(lab, start(lab, runtime, "full_pool", "python_pools.py"))
    finding = report.only("deadlock")
    assert finding["message"].startswith("load_page runs in a thread pool") and report.tool_status == 1
    assert {thread["name"]: thread["waits_for"] for thread in finding["blocked"]} == {
        "pages_0": "full-pool", "pages_1": "full-pool", "pages_2": "full-pool", "MainThread": "pool-task"}
    assert '"pages_1", in load_page' in report.text


@pytest.mark.skipif(not IS_FULL, reason="`make test-modes` runs these")
@pytest.mark.parametrize("how", ["inspect", "run", "attach"])
@pytest.mark.parametrize("scenario,function", [("partners", "await_partner"), ("full_pool", "load_page")])
def test_pool_deadlocks_in_every_mode(lab, how, scenario, function):
    report = lab.trace_hang(how, command("system", "python_pools.py", scenario), "deadlock", OPTIONS)
    assert report.only("deadlock")["origin"]["function"] == function


@some("runtime", PYTHONS, "system")
def test_a_full_pool_with_a_worker_that_will_go_on_is_no_finding(lab, runtime):
    report = inspect(lab, start(lab, runtime, "look_alikes", "python_pools.py").pid)
    assert [thread["waits_for"] for thread in report.of_type("thread")].count("full-pool") >= 2
    assert report.findings == []


@some("runtime", PYTHONS, "3.13t")
def test_locals_are_shown_only_when_asked_for(lab, runtime):
    target = start(lab, runtime, "variables", "python_pools.py")
    report = inspect_and_replay(lab, target, "--locals")
    thread, = (thread for thread in report.of_type("thread") if thread["name"].startswith("trainer"))
    variables, = (frame["variables"] for frame in thread["locals"] if frame["function"] == "train")
    assert variables == {
        "step": "-7", "shared": "<bytes of 3>", "loss": "0.30000000000000004", "tiny": "1e-09", "name": r"'é\x1b[2J\'\n'",
        "done": "False", "nothing": "None", "shape": "(3, 224)", "batch": "<list of 1000>", "long": f"'{'x' * 120}'...",
        "huge": "<int>", "password": "'hunter2'", "closure": "<function>"}
    assert "step = -7" in report.text and r'"trainer\x1b[2J"' in report.text and "\x1b" not in report.text
    from_core = inspect(lab, "--locals", "--core", dump_core(lab, target))
    assert thread["locals"] in [thread.get("locals") for thread in from_core.of_type("thread")]

    report = inspect_and_replay(lab, target)
    events = tool("export", "--format", "jsonl", "-o", "-", lab.directory / "trace.hw").stdout
    assert "thread-state" in events and "hunter2" not in report.text + json.dumps(report.records) + events


def test_the_agent_cannot_be_told_to_read_locals(lab):
    (lab.directory / "agent.conf").write_text("locals = true\n")
    for arguments in (["--locals"], ["--config", lab.directory / "agent.conf"]):
        result = tool("watch", "--check", *arguments)
        assert result.returncode == 2 and "locals" in result.stderr
